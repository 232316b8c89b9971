//! Flags, and the one sentence that each common mistake gets.

use crate::lab::{Node, Output, new_address, selvedge};

#[tokio::test]
async fn a_port_or_folder_in_use_gets_one_sentence() {
    let planned = Node::plan(&["dev"]);
    let taken = std::net::TcpListener::bind((planned.address, 8443)).unwrap();
    Output::of(&mut planned.command())
        .await
        .fails_in_a_sentence(&[&format!("HTTPS on {}:8443", planned.address), "in use"]);
    drop(taken);

    let running = planned.started().await;
    Output::of(&mut running.command()).await.fails_in_a_sentence(&["in use"]);
    let same_folder = ["dev", "--listen", &new_address().to_string(), "--dir", &running.dir().display().to_string()];
    Output::of(&mut selvedge(&same_folder)).await.fails_in_a_sentence(&["another selvedge process"]);
}

#[tokio::test]
async fn a_wrong_token_address_or_authority_gets_one_sentence() {
    let (node, other) = tokio::join!(Node::control("control", &[]), Node::control("control", &[]));
    let nobody = format!("https://{}:8090", new_address());
    let cases: [(&str, &str, &[&str]); 6] = [
        ("SELVEDGE_TOKEN", "wrong", &["does not accept this token", "SELVEDGE_TOKEN"]),
        ("SELVEDGE_TOKEN", &other.admin()["SELVEDGE_TOKEN"], &["does not accept this token"]),
        ("SELVEDGE_TOKEN", "", &["SELVEDGE_TOKEN is not set"]),
        ("SELVEDGE_URL", &nobody, &["cannot reach the control plane", &nobody]),
        ("SELVEDGE_URL", "localhost:8090", &["should look like"]),
        ("SELVEDGE_CA", &other.admin()["SELVEDGE_CA"], &["SELVEDGE_CA"]),
    ];
    for (variable, value, words) in cases {
        Output::of(node.client(&["status"]).env(variable, value)).await.fails_in_a_sentence(words);
    }
    Output::of(selvedge(&["status"]).current_dir(&node.home)).await.fails_in_a_sentence(&["admin.env"]);
    node.run(&["node", "wait", "nobody", "--timeout", "1"]).await.fails_in_a_sentence(&["has not joined"]);
}

#[tokio::test]
async fn flags_win_over_the_environment_which_wins_over_the_file() {
    let mut node = Node::plan(&["serve", "--config", "etc/node.toml", "--name", "control-flag"]);
    std::fs::create_dir(node.home.path().join("etc")).unwrap();
    let file = node.home.path().join("etc/node.toml");
    std::fs::write(&file, "rolse = 'control'").unwrap();
    Output::of(&mut node.command()).await.fails(&["node.toml:1:1", "did you mean `roles`?"]);

    let settings =
        "roles = 'control, edge'\nname = 'file'\npop = 'file'\nport_offset = 8000\nallow_private = ['10.0.0.0/8']\n";
    std::fs::write(&file, format!("\u{feff}{}", settings.replace('\n', "\r\n"))).unwrap();
    node.environment = [("SELVEDGE_NAME", "variable"), ("SELVEDGE_POP", "variable")]
        .map(|(key, value)| (key.into(), value.into()))
        .into();
    node.start().await;
    let status = node.run(&["status"]).await.ok();
    assert!(status.contains("control-flag  control,edge  variable"), "{status}");
    assert_eq!(node.get("/").await.status, 404);
}

#[tokio::test]
async fn flags_that_cannot_work_are_refused_before_anything_starts() {
    let cases: [(&[&str], &str); 6] = [
        (&["--listen", "127.0.0.1"], "--roles"),
        (&["--roles", "egde"], "the roles are control,dns,edge,shield"),
        (&["--roles", "edge", "--listen", "0.0.0.0"], "--public"),
        (&["--roles", "edge", "--listen", "127.0.0.1", "--public", "::"], "not a wildcard"),
        (&["--roles", "edge", "--listen", "127.0.0.1", "--allow-private", "10.0.0.0/8"], "belong on the control node"),
        (&["--roles", "edge", "--listen", "127.0.0.1", "--port-offset", "65500"], "at most 64682"),
    ];
    for (flags, words) in cases {
        Output::of(selvedge(&["serve"]).args(flags)).await.fails(&[words]);
    }
}

#[tokio::test]
async fn a_folder_from_a_newer_release_is_refused_and_left_as_it_is() {
    let mut node = Node::control("control", &[]).await;
    node.kill().await;
    let path = node.dir().join("identity.json");
    std::fs::write(&path, r#"{"format": 99}"#).unwrap();
    Output::of(&mut node.command()).await.fails_in_a_sentence(&["format 99", "upgrade"]);
    assert_eq!(std::fs::read_to_string(path).unwrap(), r#"{"format": 99}"#);
}
