//! Logs and traces.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::lab::{Api, Fleet, Lab, Node, Origin, PATIENCE, Reply, eventually, plugin, site};

const SECRET: &str = "hunter2hunter2";

#[tokio::test]
async fn following_shows_matching_lines_from_all_edges_as_text_and_without_credentials() {
    let Fleet { control, edges, origin, .. } = &Fleet::new().await;
    origin.answer(|seen| Reply::status(if seen.target.starts_with("/lost") { 404 } else { 200 }, "body", &[]));
    let token = control.json(&["token", "create", "--role", "viewer"]).await;
    let mut command = control.client(&["logs", "lab", "--follow", "--status", "4xx", "-n", "0"]);
    let mut child =
        command.env("SELVEDGE_TOKEN", token["secret"].as_str().unwrap()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (edge, name) in edges.iter().zip(["west", "east"]) {
        eventually("the line comes", async || {
            edge.get("/found").await;
            let visit =
                edge.get(&format!("/lost?signature={SECRET}")).header("cookie", SECRET).header("authorization", SECRET);
            visit.header("user-agent", "a\u{9b}31m").await;
            let Ok(line) = tokio::time::timeout(PATIENCE / 200, lines.next_line()).await else { return false };
            let line = line.unwrap().unwrap();
            assert!(
                line.contains("GET www.example.test/lost?signature= 404 4 B")
                    && !line.contains(['\u{9b}'])
                    && !line.contains(SECRET),
                "{line}"
            );
            line.contains(name)
        })
        .await;
    }
    let recent = control.operate("logs lab --node east --path /found --json").await.ok();
    assert!(
        recent.lines().count() > 0
            && recent.lines().all(|line| line.contains(r#""node":"east""#) && line.contains("/found"))
    );
    control.operate("logs lab --status teapot").await.fails_in_a_sentence(&["5xx"]);
    control.operate(&format!("token revoke {}", token["token"]["id"].as_str().unwrap())).await.ok();
    assert!(!tokio::time::timeout(PATIENCE, child.wait()).await.unwrap().unwrap().success());
}

/// Of all requests with this path, the items below `keys`.
fn collected(collector: &Origin, path: &str, keys: [&str; 3]) -> Vec<Value> {
    let bodies = collector
        .all()
        .into_iter()
        .filter(|seen| seen.target == path)
        .map(|seen| serde_json::from_slice::<Value>(&seen.body).unwrap());
    bodies.flat_map(|body| body[keys[0]][0][keys[1]][0][keys[2]].as_array().unwrap().clone()).collect()
}

#[tokio::test]
async fn lines_are_delivered_to_a_bucket_and_a_collector_and_what_is_refused_is_counted() {
    let (node, origin, collector) =
        (Node::control("control,edge,store", &[]).await, Origin::start().await, Origin::start().await);
    node.write("key", "Bearer k\r\n");
    let settings = format!(
        "plugins = ['p']\n[plugins.p]\nwasm = '{}'\n[otlp]\nurl = '{}/base'\nheaders.authorization = 'key'\n[logs]\nbucket = 'logs'\notlp = true",
        plugin("test-filter").display(),
        collector.url()
    );
    node.deploy(site(&origin, &settings)).await.fails(&["bucket create logs"]);
    node.operate("bucket create logs").await.ok();
    node.deploy(site(&origin, &settings)).await.ok();
    let lab = Lab { node, origin };
    for number in 0..20 {
        lab.get(&format!("/{number}?token={SECRET}"))
            .header("referer", &format!("https://u:{SECRET}@a.test/?{SECRET}"))
            .await;
    }
    lab.get("/").header("x-do", "trap").await;
    let (api, mut text) = (Api::of(&lab.node), String::new());
    eventually("the bucket has them", async || {
        text.clear();
        for object in api.get("/v1/buckets/logs/objects").await.as_array().unwrap() {
            text += &api
                .send("get", &format!("/v1/buckets/logs/objects/{}", object["name"].as_str().unwrap()), "")
                .await
                .text()
                .await
                .unwrap();
        }
        text.matches(r#""kind":"access""#).count() == 21
    })
    .await;
    assert!(
        text.contains(r#""kind":"plugin""#) && text.contains(r#""target":"/19?token=""#) && !text.contains(SECRET),
        "{text}"
    );
    let records = || collected(&collector, "/base/v1/logs", ["resourceLogs", "scopeLogs", "logRecords"]);
    eventually("the collector has them", async || records().len() == text.lines().count()).await;
    assert_eq!(
        [collector.last().header("authorization"), collector.last().header("content-type")],
        ["Bearer k", "application/json"]
    );

    collector.answer(|_| Reply::status(400, "", &[]));
    lab.get("/").await;
    eventually("it is counted", async || {
        api.get("/v1/sites/lab/report?seconds=170").await["total"]["counts"]["dropped_lines"] == 1
    })
    .await;
    assert_eq!(api.get("/v1/sites/lab/report?seconds=170").await["total"]["counts"]["traps"], 1);
}

#[tokio::test]
async fn a_trace_goes_on_from_the_visitors_through_edge_plugin_shield_and_origin() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let (Fleet { control, edges, origin, .. }, collector) = (&Fleet::new().await, Origin::start().await);
    let settings = format!(
        "plugins = ['p']\n[plugins.p]\nwasm = '{}'\n[otlp]\nurl = '{}'\n[traces]\none_in = 1",
        plugin("stamp").display(),
        collector.url()
    );
    control.deploy(site(origin, &settings)).await.ok();
    let answer = edges[0].get("/a").header("traceparent", &format!("00-{TRACE}-b7ad6b7169203331-01")).await;
    assert!(answer.headers.keys().all(|name| !name.as_str().starts_with("selvedge-")));
    let spans = || collected(&collector, "/v1/traces", ["resourceSpans", "scopeSpans", "spans"]);
    eventually("the spans come", async || !spans().is_empty()).await;
    let named =
        |start: &str| spans().into_iter().find(|span| span["name"].as_str().unwrap().starts_with(start)).unwrap();
    let [edge, plugin, shield, source] = ["GET", "plugin p", "shield", "origin"].map(named);
    assert!(spans().iter().all(|span| span["traceId"] == TRACE) && edge["parentSpanId"] == "b7ad6b7169203331");
    assert_eq!(
        [&plugin, &shield, &source].map(|span| &span["parentSpanId"]),
        [&edge, &edge, &shield].map(|span| &span["spanId"])
    );
    assert_eq!(origin.last().header("traceparent"), format!("00-{TRACE}-{}-01", source["spanId"].as_str().unwrap()));
}

#[tokio::test]
async fn a_visitor_who_gives_up_is_logged_and_a_later_tenant_of_the_same_name_sees_none_of_it() {
    let (node, origin) = (Node::control("control,edge,store", &[]).await, Origin::start().await);
    let _gate = origin.gated(|_, gate| Reply::ok("late", &[]).after(gate));
    let begin = async || {
        node.operate(&format!("tenant create acme --domain {}", crate::lab::HOST)).await.ok();
        node.operate(&format!("tenant set acme allow_private={}", origin.address)).await.ok();
        node.write("site.toml", site(&origin, ""));
        node.operate("deploy site.toml --tenant acme").await.ok();
    };
    begin().await;
    let visit = node.get("/%7Esigned.1.2.abc/a?c2VjcmV0c2VjcmV0cw==").method("POST");
    assert!(tokio::time::timeout(std::time::Duration::from_millis(500), visit.open()).await.is_err());
    let log = async || node.operate("logs lab --tenant acme").await.ok();
    eventually("it is logged", async || log().await.contains("/~signed./a 499 0 B")).await;
    node.operate("site delete lab --tenant acme").await.ok();
    node.operate("tenant delete acme").await.ok();
    begin().await;
    let requests = async |line: &str| -> u64 {
        let rows = node.json(&line.split(' ').collect::<Vec<_>>()).await;
        rows.as_array().unwrap().iter().filter_map(|row| row["requests"].as_u64()).sum()
    };
    eventually("it is billed", async || requests("usage --all").await == 1).await;
    assert_eq!((log().await, requests("usage --tenant acme").await), (String::new(), 0));
}
