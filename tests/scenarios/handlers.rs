//! Standard `wasi:http` handlers.

use crate::lab::{Lab, plugin, site_with};

async fn deploy(lab: &Lab, settings: &str) {
    let wasm = plugin("test-handler");
    let routes =
        format!("[[routes]]\npath = '/*'\nhandler = 'h'\n[plugins.h]\nwasm = '{}'\n{settings}", wasm.display());
    lab.node.deploy(site_with(&lab.origin, &routes)).await.ok();
}

async fn handler(settings: &str) -> Lab {
    let lab = Lab::new().await;
    deploy(&lab, settings).await;
    lab
}

#[tokio::test]
async fn an_instance_is_fresh_unless_reuse_is_on_and_a_trap_discards_it() {
    let lab = handler("").await;
    let four = async || [lab.text("/").await, lab.text("/").await, lab.text("/").await, lab.text("/").await];
    assert_eq!(four().await, ["1"; 4]);
    deploy(&lab, "reuse = true").await;
    assert_eq!(four().await, ["1", "1", "2", "2"]);
    assert_eq!([lab.get("/trap").await.status, lab.get("/trap").await.status], [500, 500]);
    assert_eq!(four().await, ["1", "1", "2", "2"]);
}

#[tokio::test]
async fn it_gets_the_request_and_nothing_of_the_node() {
    let lab = handler("").await;
    assert_eq!(lab.text("/describe?a").await, "Scheme::Http www.example.test /describe?a 127.0.0.1");
    assert_eq!(lab.get("/describe").h2(true).await.text(), "Scheme::Https www.example.test /describe 127.0.0.1");
    assert_eq!(lab.text("/grants").await, "0 0 false");
}

#[tokio::test]
async fn bodies_stream_both_ways() {
    let lab = handler("cpu_ms = 30000").await;
    let content: Vec<u8> = (0..3_000_000_u32).map(|at| (at % 241) as u8).collect();
    for h2 in [false, true] {
        assert_eq!(lab.get("/big").h2(h2).await.body.len(), 16 << 20);
        assert!(lab.get("/echo").h2(h2).method("POST").body(content.clone()).await.body == content);
        assert_eq!(lab.get("/big").h2(h2).method("HEAD").await.body.len(), 0);
    }
}

#[tokio::test]
async fn each_limit_stops_its_own_request() {
    let lab = handler("cpu_ms = 200\ntimeout_ms = 3000\nmemory_mb = 16").await;
    for (target, said) in
        [("/loop", "of CPU time"), ("/sleep", "out of time"), ("/silent", "no valid response"), ("/hog", "of memory")]
    {
        let failed = lab.get(target).await;
        assert!(failed.status == 500 && failed.text().contains(said), "{target}: {failed:?}");
    }
    deploy(&lab, "memory_mb = 80\ncpu_ms = 30000").await;
    assert_eq!(lab.get("/hog").await.status, 200);
}

#[tokio::test]
async fn an_unfinished_body_never_looks_whole_and_is_not_stored() {
    for reuse in [false, true] {
        let lab = handler(&format!("reuse = {reuse}")).await;
        for target in ["/cut", "/unfinished", "/unfinished-at-once"].repeat(2) {
            assert!(lab.get(target).fails().await && lab.get(target).h2(true).fails().await, "{target}");
        }
    }
}

#[tokio::test]
async fn requests_are_served_while_loops_run_on_every_worker() {
    let lab = handler("cpu_ms = 60000\ntimeout_ms = 600000").await;
    let loops: Vec<_> = (0..6).map(|_| lab.get("/loop").method("POST").later()).collect();
    for _ in 0..10 {
        assert_eq!(lab.text("/").await, "1");
    }
    assert!(loops.iter().all(|visit| !visit.is_finished()));
    loops.iter().for_each(tokio::task::JoinHandle::abort);
}

#[tokio::test]
async fn output_is_cached_until_the_plugin_changes_or_it_is_purged() {
    let lab = handler("").await;
    let first = lab.text("/random").await;
    deploy(&lab, "cpu_ms = 900").await;
    assert_eq!(lab.text("/random").await, first);
    deploy(&lab, "config = { edition = 2 }").await;
    let second = lab.text("/random").await;
    lab.purge(&["--url", "/random"]).await;
    assert!(second != first && lab.text("/random").await != second);
}
