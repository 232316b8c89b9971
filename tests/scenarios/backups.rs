//! Backups, the move from one control node to three, and a folder from an earlier release.

use tokio::process::Command;

use crate::lab::{Etcd, Node, Origin, Output, eventually, marked, plugin, repository, selvedge};

async fn restore(file: &std::path::Path, node: &Node) -> Output {
    Output::of(selvedge(&["restore"]).arg(file).args(&node.arguments[1..])).await
}

#[tokio::test]
async fn a_backup_moves_a_running_fleet_from_one_control_node_to_three_and_back() {
    let (mut single, origin, etcd) = tokio::join!(Node::control("control", &[]), Origin::start(), Etcd::start());
    let edge = single.join("edge", "west", "west").await;
    let text = |mark| {
        marked(&origin, mark).replace("origin = 'main'", "origin = 'main'\nplugins = ['p']")
            + &format!("[plugins.p]\nwasm = '{}'", plugin("stamp").display())
    };
    single.deploy(text("first")).await.ok();
    single.deploy(text("second")).await.ok();
    single.operate("tenant create acme").await.ok();
    let customer = single.operate("token create --tenant acme --role viewer").await.ok();
    assert_eq!(edge.get("/a").await.text(), "v1");
    single.operate("backup one.backup").await.ok();
    let file = single.home.path().join("one.backup");
    let saved = std::fs::read_to_string(&file).unwrap();
    assert!(!saved.contains("PRIVATE KEY") && !saved.contains(&customer));
    single.kill().await;

    // The first of the three has the old node's address and folder, so the edge finds it.
    single.arguments.extend(etcd.flags());
    Output::of(&mut single.command()).await.fails_in_a_sentence(&["whose state is not there"]);
    restore(&file, &single).await.fails_in_a_sentence(&["master key is not the one"]);
    std::fs::copy(single.dir().join("master.key"), etcd.master_key()).unwrap();
    restore(&file, &single).await.ok();
    restore(&file, &single).await.fails_in_a_sentence(&["there is a fleet there already"]);
    let ((), second, _third) =
        tokio::join!(single.start(), etcd.plan("second").started(), etcd.plan("third").started());
    second.operate("node wait west").await.ok();
    single.kill().await;
    second.operate("rollback lab").await.ok();
    eventually("the edge follows", async || edge.get("/a").await.header("x-version") == "first").await;
    assert_eq!(edge.get("/a").await.text(), "v1", "its cache has outlived the move");
    second.run_as(&customer, "whoami").await.ok();

    second.operate("backup three.backup").await.ok();
    let key = etcd.master_key().display().to_string();
    let alone = Node::plan_serve("control,edge", &["--name", "alone", "--master-key", &key]);
    restore(&second.home.path().join("three.backup"), &alone).await.ok();
    let alone = alone.started().await;
    let answer = alone.get("/a").await;
    assert_eq!([answer.header("x-version"), answer.header("x-plugin")], ["first", "none"]);
    assert!(alone.operate("audit").await.ok().contains("deployed version 1 of site lab"));
}

#[tokio::test]
async fn a_backup_that_is_not_whole_is_refused_and_one_with_other_line_ends_is_not() {
    let control = Node::control("control", &[]).await;
    control.operate("backup whole").await.ok();
    let (text, key) =
        (std::fs::read_to_string(control.home.path().join("whole")).unwrap(), control.dir().join("master.key"));
    let target = Node::plan_serve("control", &["--master-key", key.to_str().unwrap()]);
    let attempt = async |text: String| {
        control.write("copy", text);
        restore(&control.home.path().join("copy"), &target).await
    };
    attempt(text[..text.rfind("{\"end").unwrap()].to_owned()).await.fails_in_a_sentence(&["cut short"]);
    attempt(text.replacen("operator", "operatos", 1)).await.fails_in_a_sentence(&["damaged"]);
    attempt(text.replacen("\"format\":1", "\"format\":9", 1)).await.fails_in_a_sentence(&["needs a newer selvedge"]);
    attempt("name = 'lab'".to_owned()).await.fails_in_a_sentence(&["not a Selvedge backup"]);
    assert!(!target.dir().exists());
    attempt(format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).await.ok();
}

#[tokio::test]
async fn a_folder_with_the_first_state_format_opens_whole() {
    let _origin = Origin::listen("127.179.0.2:8070".parse().unwrap(), None).await;
    let mut node = Node::plan_serve("control,edge", &["--allow-private", "127.0.0.0/8"]);
    std::fs::create_dir(node.dir()).unwrap();
    Output::of(
        Command::new("tar")
            .arg("-xzf")
            .arg(repository().join("tests/data/state-format-1.tar.gz"))
            .current_dir(node.dir()),
    )
    .await
    .ok();
    let token = node.admin()["SELVEDGE_TOKEN"].clone();
    node.start().await;
    let answer = node.get("/a").h2(true).await;
    assert_eq!([answer.header("x-version"), answer.header("x-plugin")], ["second", "none"]);
    assert_eq!(node.get("/private/a").await.status, 403);
    assert_eq!(node.run_as(&token, "purge lab --all").await.ok(), "Applied purge 2 of lab on 1 node.");
    node.run_as(&token, "rollback lab").await.ok();
    assert_eq!(node.get("/a").await.header("x-version"), "");
    assert_eq!(node.json(&["token", "list"]).await.as_array().unwrap().len(), 1);
}
