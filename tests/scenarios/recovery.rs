//! Folders that are restored, copied or damaged, and machines that run out of things.

use rustix::process::{Resource, Rlimit, Signal, prlimit};
use selvedge_model::Digest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::lab::{Fleet, HOST, Node, Origin, Output, dig, eventually, new_address, plugin, site};

async fn copy(from: impl AsRef<std::ffi::OsStr>, to: impl AsRef<std::ffi::OsStr>) {
    Output::of(Command::new("cp").args(["-a", "--sparse=always"]).arg(from).arg(to)).await.ok();
}

async fn pair() -> (Node, Node, Origin) {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let edge = control.join_with("edge", "west", &["--disk-mb", "32"]).await;
    control.deploy(site(&origin, "")).await.ok();
    (control, edge, origin)
}

#[tokio::test]
async fn purges_still_work_after_the_control_state_is_put_back_to_an_older_copy() {
    let (mut control, edge, _origin) = pair().await;
    let (state, backup) = (control.dir().join("control.redb"), control.home.path().join("backup"));
    edge.get("/a").await;
    control.kill().await;
    copy(&state, &backup).await;
    control.start().await;
    control.run(&["node", "wait", "west"]).await.ok();
    assert_eq!(edge.get("/a").await.text(), "v1", "a mere restart keeps the caches");
    for _ in 0..3 {
        control.purge(&["--all"]).await.ok();
    }
    assert_eq!(edge.get("/a").await.text(), "v2");

    control.kill().await;
    copy(&backup, &state).await;
    control.start().await;
    control.run(&["node", "wait", "west"]).await.ok();
    assert_eq!(edge.get("/a").await.text(), "v3");
    control.purge(&["--all", "--strict"]).await.ok();
    assert_eq!(edge.get("/a").await.text(), "v4");
}

#[tokio::test]
async fn a_copy_of_a_nodes_folder_cannot_take_its_place_while_it_runs() {
    let (control, edge, _origin) = pair().await;
    let mut twin = Node::plan_serve("edge", &["--disk-mb", "32"]);
    copy(edge.dir(), twin.dir()).await;
    twin.spawn();
    eventually("it is turned away", async || twin.log().contains("another process is running as node west")).await;
    assert!(control.run(&["status"]).await.ok().contains(&format!("{}  ", edge.address)));
}

#[tokio::test]
async fn a_node_mends_a_damaged_copy_and_finds_a_control_node_that_has_moved() {
    let (mut control, mut edge, _origin) = pair().await;
    edge.kill().await;
    control.kill().await;
    let (old, new) = (control.address.to_string(), new_address());
    control.arguments.iter_mut().filter(|word| **word == old).for_each(|word| *word = new.to_string());
    std::fs::remove_file(control.dir().join("admin.env")).unwrap();
    control.start().await;

    std::fs::File::options().write(true).open(edge.dir().join("node.redb")).unwrap().set_len(5000).unwrap();
    let token = control.token("edge").await;
    edge.arguments.iter_mut().filter(|word| word.starts_with("selvedge-join")).for_each(|word| word.clone_from(&token));
    edge.start().await;
    assert_eq!(edge.get("/a").await.status, 200);
}

#[tokio::test]
async fn a_damaged_stored_plugin_is_uploaded_again() {
    let (control, edge, origin) = pair().await;
    let stored = control
        .dir()
        .join(format!("objects/v1/plugins/operator/{}", Digest::of(std::fs::read(plugin("stamp")).unwrap())));
    std::fs::create_dir_all(stored.parent().unwrap()).unwrap();
    std::fs::write(stored, "damaged").unwrap();
    control
        .deploy(site(&origin, &format!("plugins = ['p']\n[plugins.p]\nwasm = '{}'", plugin("stamp").display())))
        .await
        .ok();
    assert_eq!(edge.get("/a").await.header("x-plugin"), "none");
}

#[tokio::test]
async fn writes_work_again_once_a_disk_error_has_passed_and_a_closed_log_stops_nothing() {
    let mut node = Node::plan_serve("control,edge", &["--allow-private", "127.0.0.0/8", "--disk-mb", "0"]);
    node.wrapper = ["bash", "-c", "trap '' XFSZ; exec \"$0\" \"$@\" 2> >(true)"].map(str::to_owned).into();
    let (mut node, origin) = (node.started().await, Origin::start().await);
    node.deploy(site(&origin, "")).await.ok();
    let limit_files_to =
        |bytes| prlimit(Some(node.id()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    limit_files_to(Some(1));
    node.purge(&["--all"]).await.fails_in_a_sentence(&["control plane failed"]);
    limit_files_to(None);
    node.purge(&["--all", "--strict"]).await.ok();
    node.signal(Signal::TERM);
    assert!(node.exit().await.success());
}

#[tokio::test]
async fn dns_leaves_out_an_edge_that_cannot_accept_or_has_not_loaded_the_site() {
    let fleet = Fleet::new().await;
    let named = async |host| dig(fleet.dns.address, &[host, "+short"]).await;
    std::fs::write(fleet.edges[0].dir().join("plugins"), "a file where the folder should be").unwrap();
    let other = site(&fleet.origin, &format!("plugins = ['p']\n[plugins.p]\nwasm = '{}'", plugin("stamp").display()));
    fleet.control.deploy(other.replace("'lab'", "'other'").replace("www.", "other.")).await.fails(&["west"]);
    eventually("west is left out", async || named("other.example.test").await == fleet.edges[1].address.to_string())
        .await;
    assert_eq!(named(HOST).await.lines().count(), 2);

    prlimit(Some(fleet.edges[1].id()), Resource::Nofile, Rlimit { current: Some(1), maximum: Some(1) }).unwrap();
    let _waiting = TcpStream::connect((fleet.edges[1].address, 8080)).await.unwrap();
    eventually("east is left out", async || named(HOST).await == fleet.edges[0].address.to_string()).await;
}

#[tokio::test]
async fn with_a_drain_delay_an_edge_leaves_dns_before_it_stops_taking_connections() {
    let fleet = Fleet::new().await;
    let mut leaving = fleet.control.join_with("edge", "leaving", &["--drain-delay", "600"]).await;
    leaving.signal(Signal::TERM);
    eventually("it leaves", async || dig(fleet.dns.address, &[HOST, "+short"]).await.lines().count() == 2).await;
    let mut stream = TcpStream::connect((leaving.address, 8080)).await.unwrap();
    stream.write_all(format!("GET / HTTP/1.1\r\nHost: {HOST}\r\n\r\n").as_bytes()).await.unwrap();
    let mut status = [0; 12];
    stream.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    leaving.signal(Signal::TERM);
    assert!(leaving.exit().await.success());
}
