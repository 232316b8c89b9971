//! Store nodes that die, stand still, come back, or have the wrong object store.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::lab::{Backing, Depot, Node, Output, eventually, selvedge};

crate::on_both!(no_acknowledged_write_is_lost_or_doubled_when_owners_are_killed_and_paused);

async fn no_acknowledged_write_is_lost_or_doubled_when_owners_are_killed_and_paused(backing: Backing) {
    let depot = Depot::new(backing, 3).await;
    depot.run("table create t").await;
    depot.run("bucket create b").await;
    let (is_over, written) = (AtomicBool::new(false), AtomicU64::new(0));
    let write = async |writer: usize| {
        let mut counts = Vec::new();
        while !is_over.load(Relaxed) {
            let own = format!("{writer}-{}", counts.len());
            let changes = json!([{"key": "count", "add": {"n": 1}}, {"key": own, "add": {"n": 1}}]);
            counts.push(
                depot.api.ok("post", "/v1/tables/t/changes", changes).await[0]["counters"]["n"].as_u64().unwrap(),
            );
            assert_eq!(depot.api.call("post", "/v1/buckets/b/objects/log", format!("{own}\n")).await.0, 200);
            written.fetch_add(1, Relaxed);
        }
        counts
    };
    let goes_on = async || {
        let before = written.load(Relaxed);
        eventually("writes go on", async || written.load(Relaxed) > before + 60).await;
    };
    let faults = async {
        goes_on().await;
        let killed = depot.holder("tables/t", 0).await;
        depot.stores[killed].signal(Signal::KILL);
        goes_on().await;
        let paused = depot.holder("tables/t", 0).await;
        depot.stores[paused].signal(Signal::STOP);
        goes_on().await;
        assert!(![killed, paused].contains(&depot.holder("tables/t", 0).await));
        depot.stores[paused].signal(Signal::CONT);
        tokio::time::sleep(Duration::from_secs(1)).await;
        goes_on().await;
        is_over.store(true, Relaxed);
    };
    let mut counts = tokio::join!(join_all((0..8).map(write)), faults).0.concat();
    counts.sort_unstable();
    assert!(counts.iter().copied().eq(1..=written.load(Relaxed)), "{counts:?}");
    let rows = depot.run("table export t").await;
    assert_eq!([rows.lines().count() - 1, rows.matches("\"n\":\"1\"").count()], [counts.len(); 2]);
    let log = depot.run("object get b log").await;
    assert_eq!([log.lines().count(), log.lines().collect::<std::collections::BTreeSet<_>>().len()], [counts.len(); 2]);
}

#[tokio::test]
async fn data_needs_no_control_plane_and_purges_wait_for_it() {
    let Depot { node: mut control, mut stores, backing: _backing, .. } = {
        let depot = Depot::new(Backing::folder(), 1).await;
        depot.run("table create t").await;
        depot.deploy_user("tables = [{ name = 't', write = true }]").await;
        depot
    };
    let edge = control.join("edge", "west", "west").await;
    let (read, count) = (
        async || edge.get("/?do=get&in=t&key=a").await.text(),
        async || edge.get("/?do=count&in=t&key=a").method("POST").await.text(),
    );
    assert_eq!(read().await, "none");
    control.kill().await;
    assert_eq!(count().await, "1 1");
    stores[0].kill().await;
    stores[0].spawn();
    assert_eq!([count().await, read().await], ["2 2", "none"]);
    control.start().await;
    eventually("the purge has outlasted the restart", async || read().await == "2").await;
}

#[tokio::test]
async fn a_second_store_node_must_share_the_object_store_which_no_site_may_reach() {
    let depot = Depot::new(Backing::seaweed().await, 1).await;
    depot.run("table create t --split m").await;
    depot.run("row set t z v=1").await;
    let mut stranger = Node::plan_serve("store", &["--join", &depot.node.token("store").await]);
    stranger.spawn();
    eventually("it is refused", async || stranger.log().contains("give all store nodes the same --object-store")).await;
    let _second = depot.join("s1").await;
    eventually("it gets its share", async || depot.holder("tables/t", 0).await != depot.holder("tables/t", 1).await)
        .await;
    depot.run("node drain s0").await;
    eventually("it gets all", async || depot.holder("tables/t", 0).await + depot.holder("tables/t", 1).await == 2)
        .await;
    assert_eq!(depot.json("row get t z").await["cells"]["v"], "1");
    let site = format!(
        "[origins.a]\nservers = ['{}']\n[[routes]]\npath = '/*'\norigin = 'a'",
        depot.backing.endpoint.as_ref().unwrap()
    );
    depot.deploy(&site).await.fails(&["one of the fleet's own services"]);
}

#[tokio::test]
async fn a_restored_fleet_takes_over_tablets_that_have_newer_assignments() {
    let mut depot = Depot::new(Backing::folder(), 2).await;
    depot.run("table create t").await;
    depot.run("backup before").await;
    let first = depot.holder("tables/t", 0).await;
    depot.run(&format!("node drain s{first}")).await;
    eventually("it moves", async || depot.holder("tables/t", 0).await != first).await;
    depot.run("row set t k v=later").await;
    depot.node.kill().await;
    std::fs::remove_file(depot.node.dir().join("control.redb")).unwrap();
    Output::of(selvedge(&["restore"]).arg(depot.node.home.path().join("before")).args(&depot.node.arguments[1..]))
        .await
        .ok();
    depot.node.start().await;
    eventually("it is read", async || depot.node.operate("row get t k").await.stdout.contains("later")).await;
}
