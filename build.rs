fn main() {
    // The program carries these folders, and cargo cannot see that a file has been added to one.
    for folder in ["sdk/rust/src", "sdk/templates", "sdk/wasi", "plugins/prebuilt", "src/dev/demo"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
