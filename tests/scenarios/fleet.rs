//! Separate processes, some of which die.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::lab::{FRESH, Fleet, Gate, HOST, Node, Origin, Reply, dig, eventually, plugin, repository, site};

async fn steered(dns: &Node) -> BTreeSet<String> {
    dig(dns.address, &[HOST, "+short"]).await.lines().map(str::to_owned).collect()
}

fn addresses<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> BTreeSet<String> {
    nodes.into_iter().map(|node| node.address.to_string()).collect()
}

fn stamped(origin: &Origin) -> String {
    let wasm = repository().join("plugins/prebuilt/stamp.wasm");
    site(origin, &format!("plugins = ['stamp']\n[plugins.stamp]\nwasm = '{}'", wasm.display()))
}

#[tokio::test]
async fn the_main_path_works_across_five_processes_and_the_origin_is_asked_once() {
    let Fleet { control, dns, shield: _shield, edges, origin } = Fleet::new().await;
    control.deploy(stamped(&origin)).await.ok();
    assert_eq!(steered(&dns).await, addresses(&edges));

    let fetch = async |edge: &Node| edge.get("/a").h2(true).header("user-agent", "test").await;
    let (west, east) = (fetch(&edges[0]).await, fetch(&edges[1]).await);
    assert_eq!(
        west.header("cache-status"),
        "selvedge-shield; fwd=uri-miss; stored, selvedge-west; fwd=uri-miss; stored"
    );
    assert!(east.header("cache-status").starts_with("selvedge-shield; ") && east.text() == "v1");
    for edge in &edges {
        let again = fetch(edge).await;
        assert_eq!([again.text(), again.header("x-plugin"), again.cache_status()], ["v1", "seen", "hit"]);
    }

    control.deploy(site(&origin, "")).await.ok();
    for edge in &edges {
        let edited = fetch(edge).await;
        assert_eq!([edited.text(), edited.header("x-plugin")], ["v1", ""]);
    }
    assert_eq!(origin.count(), 1);

    assert!(control.purge(&["--url", &format!("https://{HOST}/a")]).await.ok().contains("on 5 nodes"));
    assert_eq!([fetch(&edges[0]).await.text(), fetch(&edges[1]).await.text()], ["v2", "v2"]);
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_shield_passes_on_the_visitors_request_and_the_origins_tags() {
    let fleet = Fleet::new().await;
    fleet.origin.number_with(&[FRESH, "Surrogate-Key: red"]);
    let fetch = async |edge: usize| fleet.edges[edge].get("/a%2fb?x=1").host("WWW.example.test:8443").h2(true).await;
    assert_eq!(fetch(0).await.header("surrogate-key"), "");
    let seen = fleet.origin.last();
    assert_eq!(
        [&seen.target, &seen.header("host"), &seen.header("x-forwarded-proto")],
        ["/a%2fb?x=1", "www.example.test:8443", "https"]
    );
    assert!(!seen.headers.keys().any(|name| name.as_str().starts_with("selvedge-")), "{seen:?}");

    assert_eq!(fetch(1).await.text(), "v1");
    fleet.control.purge(&["--tag", "red"]).await.ok();
    assert_eq!([fetch(1).await.text(), fetch(0).await.text()], ["v2", "v2"]);
}

#[tokio::test]
async fn a_dead_shield_costs_no_request_and_is_used_again_when_it_returns() {
    let mut fleet = Fleet::new().await;
    fleet.edges[0].get("/warm").await;
    fleet.shield.kill().await;
    for number in 0..10 {
        assert_eq!(fleet.edges[0].get(&format!("/{number}")).await.status, 200);
    }
    fleet.shield.spawn();
    fleet.control.run(&["node", "wait", "shield"]).await.ok();
    assert!(fleet.edges[0].get("/back").await.header("cache-status").starts_with("selvedge-shield"));
}

#[tokio::test]
async fn a_hung_shield_costs_no_request() {
    let fleet = Fleet::new().await;
    fleet.edges[0].get("/warm").await;
    fleet.shield.signal(Signal::STOP);
    assert_eq!(fleet.edges[0].get("/a").await.header("cache-status"), "selvedge-west; fwd=uri-miss; stored");
}

#[tokio::test]
async fn dns_drops_a_dead_or_hung_edge_without_the_control_plane() {
    let mut fleet = Fleet::new().await;
    fleet.control.kill().await;
    fleet.edges[0].signal(Signal::STOP);
    eventually("the hung edge leaves", async || steered(&fleet.dns).await == addresses([&fleet.edges[1]])).await;
    fleet.edges[0].signal(Signal::CONT);
    fleet.edges[1].kill().await;
    eventually("the edges swap", async || steered(&fleet.dns).await == addresses([&fleet.edges[0]])).await;
    fleet.edges[0].kill().await;
    eventually("all are named", async || steered(&fleet.dns).await == addresses(&fleet.edges)).await;
}

#[tokio::test]
async fn nodes_restart_from_their_last_good_configuration() {
    let mut fleet = Fleet::new().await;
    fleet.control.deploy(stamped(&fleet.origin)).await.ok();
    fleet.control.kill().await;
    fleet.dns.kill().await;
    fleet.dns.spawn();
    fleet.edges[0].restart().await;
    assert_eq!(fleet.edges[0].get("/a").h2(true).await.header("x-plugin"), "none");
    eventually("the DNS node serves", async || fleet.dns.log().matches("is serving").count() == 2).await;
    assert!(!steered(&fleet.dns).await.is_empty());

    fleet.control.start().await;
    fleet.control.run(&["node", "wait", "west"]).await.ok();
    assert!(fleet.control.deploy(site(&fleet.origin, "")).await.ok().contains("version 3"));
    assert_eq!(fleet.edges[0].get("/a").await.header("x-plugin"), "");
}

#[tokio::test]
async fn a_receipt_names_a_silent_node_which_catches_up_on_its_return() {
    let mut fleet = Fleet::new().await;
    assert_eq!([fleet.edges[0].get("/a").await.text(), fleet.edges[1].get("/a").await.text()], ["v1", "v1"]);
    fleet.edges[0].signal(Signal::STOP);
    fleet.edges[1].kill().await;
    let receipt = fleet.control.purge(&["--all"]).await.ok();
    assert!(receipt.contains("on 3 nodes") && receipt.contains("west") && receipt.contains("east"), "{receipt}");
    fleet.control.purge(&["--all", "--strict"]).await.fails(&["west", "east"]);
    fleet.control.deploy(stamped(&fleet.origin)).await.ok();

    fleet.edges[1].start().await;
    let restarted = fleet.edges[1].get("/a").await;
    assert_eq!([restarted.text(), restarted.header("x-plugin")], ["v2", "none"]);
    fleet.edges[0].signal(Signal::CONT);
    fleet.control.run(&["node", "wait", "west"]).await.ok();
    // It may not have heard from the shield yet, and then fetches for itself.
    assert!(["v2", "v3"].contains(&&*fleet.edges[0].get("/a").await.text()));
}

#[tokio::test]
async fn a_node_that_cannot_load_a_version_says_so_and_keeps_the_old_one_across_a_restart() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let mut edge = control.join("edge", "west", "west").await;
    control.deploy(site(&origin, "")).await.ok();
    std::fs::write(edge.dir().join("plugins"), "a file where the folder should be").unwrap();

    let filtered = site(&origin, &format!("plugins = ['p']\n[plugins.p]\nwasm = '{}'", plugin("stamp").display()));
    control.deploy(&filtered).await.fails(&["west", "plugin p"]);
    assert!(control.run(&["status"]).await.ok().contains("cannot load site lab"));
    edge.restart().await;
    let old = edge.get("/a").await;
    assert_eq!((old.status, old.header("x-plugin").as_str()), (200, ""));

    std::fs::remove_file(edge.dir().join("plugins")).unwrap();
    control.deploy(&filtered).await.ok();
    assert_eq!(edge.get("/a").await.header("x-plugin"), "none");
}

#[tokio::test]
async fn sigterm_finishes_the_requests_in_progress_and_takes_no_more() {
    let (mut fleet, gate) = (Fleet::new().await, Gate::default());
    let held = gate.clone();
    fleet.origin.answer(move |_| Reply::chunked(&[FRESH]).chunk("one ").wait(&held).chunk("two").chunk(""));
    let _idle = tokio::net::TcpStream::connect((fleet.edges[0].address, 8080)).await.unwrap();
    let visits = [false, true].map(|h2| fleet.edges[0].get("/a").h2(h2).later());
    fleet.origin.has_seen(2).await;

    for node in [&fleet.edges[0], &fleet.shield, &fleet.control] {
        node.signal(Signal::TERM);
    }
    eventually("the edge leaves DNS", async || steered(&fleet.dns).await == addresses([&fleet.edges[1]])).await;
    assert!(fleet.edges[0].get("/b").attempt().await.is_err());
    gate.open();
    for visit in visits {
        assert_eq!(visit.await.unwrap().text(), "one two");
    }
    assert!(fleet.edges[0].exit().await.success() && fleet.shield.exit().await.success());
    assert!(fleet.control.exit().await.success());
}

#[tokio::test]
async fn status_shows_what_each_node_has_served() {
    let fleet = Fleet::new().await;
    for _ in 0..3 {
        fleet.edges[0].get("/a").await;
    }
    eventually("the counts arrive", async || {
        let status = fleet.control.run(&["status"]).await.ok();
        let west: Vec<_> = status.lines().find(|line| line.starts_with("west")).unwrap().split_whitespace().collect();
        west[1..3] == ["edge", "west"]
            && west[4] == "3"
            && west[5] != "0"
            && west[10..12] == ["100", env!("CARGO_PKG_VERSION")]
            && west[13] == "ready"
    })
    .await;
}
