//! Saved contexts, shell completions and man pages.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use tokio::process::Command;

use crate::lab::{Node, Output, selvedge};

#[tokio::test]
async fn login_saves_a_context_that_later_commands_use() {
    let ((one, other), home) =
        (tokio::join!(Node::control("control", &[]), Node::control("control", &[])), TempDir::new().unwrap());
    let command = |line: &str| {
        let mut command = selvedge(&line.split(' ').collect::<Vec<_>>());
        command.env("HOME", home.path()).current_dir(&home);
        command
    };
    let run = async |line: &str| Output::of(&mut command(line)).await;
    let login = async |node: &Node, name: &str, token: &str| {
        node.write("token", format!("{token}\r\n"));
        let mut login = command(&format!("login {}:8090 --name {name} --ca {}", node.address, node.ca.display()));
        Output::of(login.stdin(std::fs::File::open(node.home.path().join("token")).unwrap())).await
    };
    run("site list").await.fails_in_a_sentence(&["selvedge login"]);
    login(&one, "one", "wrong").await.fails_in_a_sentence(&["does not accept this token"]);
    other.operate("tenant create acme").await.ok();
    login(&one, "one", &one.admin()["SELVEDGE_TOKEN"]).await.ok();
    login(&other, "other", &other.operate("token create --tenant acme --role viewer").await.ok()).await.ok();
    std::fs::remove_file(&other.ca).unwrap();
    assert!(
        run("whoami").await.ok().contains("tenant acme")
            && run("whoami --context one").await.ok().contains("tenant operator")
    );
    run("context use one").await.ok();
    run("status").await.ok();
    assert!(!run("context list --json").await.ok().contains("selvedge-api"));
    run("context remove one").await.ok();
    run("status").await.fails_in_a_sentence(&["no control plane is known"]);
    run("status --context one").await.fails_in_a_sentence(&["no context is named one"]);
    assert_eq!(
        home.path().join(".config/selvedge/contexts.toml").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = Output::of(&mut selvedge(&["completions", "bash"])).await.ok();
    let (file, ask) = (
        tempfile::NamedTempFile::new().unwrap(),
        "COMP_WORDS=(selvedge deploy --ca); COMP_CWORD=2; _selvedge selvedge --ca deploy",
    );
    std::fs::write(&file, format!("{script}\n{ask}\necho \"${{COMPREPLY[@]}}\"")).unwrap();
    assert_eq!(Output::of(Command::new("bash").arg(file.path())).await.ok(), "--canary");
}

#[tokio::test]
async fn each_command_has_a_man_page() {
    let folder = tempfile::tempdir().unwrap();
    Output::of(selvedge(&["man", "pages"]).current_dir(&folder)).await.ok();
    let page = std::fs::read_to_string(folder.path().join("pages/selvedge-node-token.1")).unwrap();
    assert!(page.contains(".SH SYNOPSIS") && page.contains("roles"), "{page}");
}
