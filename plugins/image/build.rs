fn main() {
    // The codecs keep their tables on the stack, and need more than the workspace's 64 KiB.
    if std::env::var("CARGO_CFG_TARGET_FAMILY").is_ok_and(|family| family == "wasm") {
        println!("cargo::rustc-link-arg=-zstack-size=1048576");
    }
}
