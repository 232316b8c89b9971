//! Plugins that use data, and the cache that knows what they have read.

use serde_json::{Value, json};

use crate::lab::{Backing, Depot, Node, eventually, plugin};

crate::on_both!(a_write_purges_on_every_edge_only_what_was_made_from_it, an_aggregator_maps_beside_each_tablet);

/// The text, and what tells this answer from one that is made anew.
async fn read(edge: &Node, query: &str) -> (String, String) {
    let answer = edge.get(&format!("/?do={query}")).await;
    (answer.text(), answer.header("x-run"))
}

async fn a_write_purges_on_every_edge_only_what_was_made_from_it(backing: Backing) {
    let depot = Depot::new(backing, 1).await;
    let west = depot.node.join("edge", "west", "west").await;
    for line in ["table create t", "bucket create b", "row set t a v=1", "row set t b v=1", "object append b file one"]
    {
        depot.run(line).await;
    }
    let bound = "tables = [{ name = 't', cache_seconds = 600 }]\nbuckets = 'b'";
    depot.deploy_user(bound).await;
    let pages =
        ["get&in=t&key=a", "get&in=t&key=b", "get&in=t&key=absent", "scan&in=t&n=9", "read&in=b&key=file", "list&in=b"];
    let all = async || {
        futures_util::future::join_all(
            [&depot.node, &west].into_iter().flat_map(|edge| pages.map(|page| read(edge, page))),
        )
        .await
    };
    let steps = [
        ("row set t a v=2", [0, 3], "2"),
        ("row set t absent v=3", [2, 3], "3"),
        ("object append b file two", [4, 5], "one\ntwo\n"),
    ];
    // The writes so far may still be on their way to the edges.
    depot.run("row set t b v=0").await;
    depot.run("object append b other x").await;
    eventually("all is settled", async || {
        all().await.iter().filter(|(text, _)| text == "0" || text.contains("other")).count() == 4
    })
    .await;
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    for (write, changing, text) in steps {
        let before = all().await;
        depot.run(write).await;
        eventually(write, async || all().await.chunks(6).all(|pages| pages[changing[0]].0 == text)).await;
        for (at, (before, after)) in before.iter().zip(all().await).enumerate() {
            assert_eq!(*before != after, changing.contains(&(at % 6)), "{write}: {}", pages[at % 6]);
        }
    }

    // Nothing is purged for a version that does not bind the table, so going back must not bring old pages back.
    depot.deploy_user("buckets = 'b'").await;
    depot.run("row set t a v=4").await;
    depot.run("rollback lab").await;
    assert_eq!(read(&west, pages[0]).await.0, "4");
}

#[tokio::test]
async fn many_writes_make_few_entries_in_the_purge_log() {
    let depot = Depot::new(Backing::folder(), 2).await;
    depot.run("table create t --split 3 --split 6").await;
    depot.run("table create unbound").await;
    depot.deploy_user("tables = 't'").await;
    let position = async || depot.json("purge lab --tag none").await["position"]["number"].as_u64().unwrap();
    depot.run("row set unbound a v=1").await;
    let (first, began) = (position().await, std::time::Instant::now());
    let write = async |writer: usize| {
        for _ in 0..40 {
            depot.api.ok("post", "/v1/tables/t/changes", json!([{"key": writer.to_string(), "add": {"v": 1}}])).await;
            read(&depot.node, &format!("get&in=t&key={writer}")).await;
        }
        eventually("the last one shows", async || read(&depot.node, &format!("get&in=t&key={writer}")).await.0 == "40")
            .await;
    };
    futures_util::future::join_all((0..9).map(write)).await;
    let entries = position().await - first - 1;
    assert!(first == 1 && entries <= began.elapsed().as_millis() as u64 / 50 + 1, "{entries} in {:?}", began.elapsed());
}

#[tokio::test]
async fn a_plugin_does_only_what_its_bindings_allow() {
    let depot = Depot::new(Backing::folder(), 1).await;
    for line in [
        "table create t --family main,versions=3",
        "table create kv",
        "table create ro",
        "table create other",
        "bucket create b",
    ] {
        depot.run(line).await;
    }
    let tables = "[{ name = 't', write = true, cache_seconds = 600 }, { name = 'kv', write = true }, 'ro', 'missing']";
    depot
        .deploy_user(&format!("tables = {tables}\nbuckets = [{{ name = 'b', write = true }}]\nsubrequests = 20"))
        .await;
    let cases = [
        ("get&in=t&key=n", "none"),
        ("count&in=t&key=n", "1 1"),
        ("count&in=t&key=n", "2 2"),
        ("history&in=t&key=n", "2"),
        ("claim&in=t&key=seat", "true"),
        ("claim&in=t&key=seat", "false"),
        ("key-value&in=kv", "Some([51]) 42 [(\"a\", Some([255])), (\"c\", None)] false [\"b\"]"),
        ("create&in=b&key=a.json", "application/json"),
        ("create&in=b&key=a.json", "error: the object \"a.json\" is not as the condition says"),
        ("append&in=b&key=a.json", "4"),
        ("range&in=b&key=a.json&n=6", "odybo"),
        ("delete&in=b&key=a.json", "gone"),
        ("read&in=b&key=a.json", "none"),
        ("count&in=ro&key=n", "error: the plugin lists the table ro without `write = true`"),
        ("get&in=other&key=n", "error: the plugin does not list the table other"),
        ("key-value&in=other", "error: Error::AccessDenied"),
        ("get&in=missing&key=n", "error: there is no table missing"),
        ("set-many&in=t&key=9999999&n=50", "50"),
        ("scan&in=t&n=1", "error: the call has used up its subrequests"),
    ];
    for (query, expected) in cases {
        assert_eq!(
            depot.node.get(&format!("/?do={query}")).method("POST").body("body").await.text(),
            expected,
            "{query}"
        );
    }
}

async fn an_aggregator_maps_beside_each_tablet(backing: Backing) {
    let depot = Depot::new(backing, 3).await;
    depot.run("table create t --split k2 --split k4 --split k6 --split z").await;
    depot
        .api
        .ok(
            "post",
            "/v1/tables/t/changes",
            (0..5000).map(|n| json!({"key": format!("k{n}"), "set": {"v": n.to_string()}})).collect(),
        )
        .await;
    depot.deploy_user("tables = 't'").await;
    let sum = async |query: &str| depot.node.get(&format!("/sum?in=t&{query}")).await;
    for shape in ["flat", "adaptive-tree"] {
        depot.run(&format!("settings set aggregation={shape}")).await;
        assert_eq!(sum(shape).await.text(), "12497500 from 5 of 5");
    }
    assert_eq!(sum("key=k499").await.text(), "50444 from 1 of 1");
    depot.run("row set t zero v=word").await;
    eventually("the whole is purged", async || sum("flat").await.status == 502).await;
    assert_eq!(sum("quality=0.8").await.text(), "12497500 from 4 of 5");
    assert!(depot.run("plugin logs lab").await.contains("partition 4 does not contribute: invalid digit"));
}

#[tokio::test]
async fn a_profile_comes_from_the_visitors_row() {
    let depot = Depot::new(Backing::folder(), 1).await;
    for line in
        ["table create users", "row set users ada plan=pro", "row set users bob plan=pro", "row set users eve plan=odd"]
    {
        depot.run(line).await;
    }
    depot.deploy_user("profile = 'plan'\n[profile]\nplan = { from = 'table:users/plan', key = 'cookie:user', values = ['free', 'pro'] }").await;
    let visit = async |user: &str| depot.node.get("/").header("cookie", &format!("user={user}")).await;
    let (ada, bob) = (visit("ada").await, visit("bob").await);
    assert_eq!(
        [ada.text(), bob.header("x-run"), bob.header("cache-control")],
        ["pro", &ada.header("x-run"), "private, max-age=600"]
    );
    assert_eq!([visit("eve").await.text(), visit("nobody").await.text(), visit("").await.text()], ["none"; 3]);
    depot.run("row set users ada plan=free").await;
    eventually("it changes", async || visit("ada").await.text() == "free").await;
    assert_eq!(visit("bob").await.header("x-run"), ada.header("x-run"));
}

#[tokio::test]
async fn collect_appends_each_beacon_as_one_line() {
    let depot = Depot::new(Backing::folder(), 1).await;
    depot.run("bucket create events").await;
    let settings = "buckets = [{ name = 'events', write = true }]\nconfig = { bucket = 'events', max_bytes = 40, origins = ['https://a.test'] }";
    depot
        .deploy(&format!(
            "[[routes]]\npath = '/*'\nhandler = 'c'\n[plugins.c]\nwasm = '{}'\n{settings}",
            plugin("collect").display()
        ))
        .await
        .ok();
    let long = "x".repeat(41);
    for (origin, body, status) in
        [("a", "{\r\n\"n\": 1e400}", 204), ("a", "two\n\"lines\"", 204), ("b", "{}", 403), ("a", &long, 413)]
    {
        let visit = depot.node.get("/hit").method("POST").header("origin", &format!("https://{origin}.test"));
        assert_eq!(visit.body(body.to_owned()).await.status, status);
    }
    assert_eq!(depot.node.get("/hit").await.status, 405);
    let mut stored = String::new();
    for object in depot.json("object list events").await.as_array().unwrap() {
        stored += &(depot.run(&format!("object get events {}", object["name"].as_str().unwrap())).await + "\n");
    }
    let (first, second) = stored.split_once('\n').unwrap();
    assert!(first.ends_with("\"path\":\"/hit\",\"country\":null,\"data\":{  \"n\": 1e400}}"), "{first}");
    assert_eq!(serde_json::from_str::<Value>(second).unwrap()["data"], "two\n\"lines\"");
}
