//! The Debian package, unpacked outside the checkout.

use tokio::process::Command;

use crate::lab::{Output, SLOW, eventually, new_address, repository};

#[tokio::test]
async fn the_packaged_program_serves_with_its_sample_configuration_and_makes_a_plugin() {
    let folder = tempfile::tempdir().unwrap();
    let shell = |line: &str| {
        let mut command = Command::new("bash");
        command.args(["-ec", line]).current_dir(&folder).env("DPKG_DEB_COMPRESSOR_TYPE", "none").kill_on_drop(true);
        command.env("SCRIPT", repository().join("scripts/package")).env("BINARY", env!("CARGO_BIN_EXE_selvedge"));
        command
    };
    Output::within(SLOW, &mut shell(r#"dpkg-deb --extract "$("$SCRIPT" . "$BINARY")" root"#)).await.ok();
    Output::of(&mut shell("root/usr/bin/selvedge plugin new hello")).await.ok();
    let shared = ["man/man1/selvedge-serve.1.gz", "bash-completion/completions/selvedge", "doc/selvedge/copyright"];
    let mut files = shared.map(|file| format!("root/usr/share/{file}")).into_iter().chain(["hello/site.toml".into()]);
    assert_eq!(files.find(|file| !folder.path().join(file).exists()), None);

    let own = format!("--dir state --listen {} --port-offset 8000 --workers 1 --disk-mb 0", new_address());
    let serve = format!("exec root/usr/bin/selvedge serve --config root/etc/selvedge/selvedge.toml {own} 2>log");
    let _node = shell(&serve).spawn().unwrap();
    eventually("it has all roles", async || {
        let said = Output::of(&mut shell("set -a; . state/admin.env; root/usr/bin/selvedge status")).await;
        said.stdout.contains("control,dns,edge,shield,store")
    })
    .await;
}
