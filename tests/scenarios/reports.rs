//! Reports, usage and metrics.

use std::process::Stdio;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::lab::{
    Api, FRESH, HOST, Node, Origin, Reply, dig, eventually, marked, new_address, repository, sampler, site, site_with,
};

const PHONE: &str = "Mozilla/5.0 (iPhone) Mobile";

async fn used(api: &Api) -> Value {
    api.get("/v1/usage").await.as_array().unwrap().iter().find(|row| row["site"] == "lab").cloned().unwrap_or_default()
}

/// Returns the bytes of the bodies.
async fn visit(edge: &Node, count: usize) -> u64 {
    let (client, mut bytes) = (reqwest::Client::builder().no_proxy().build().unwrap(), 0);
    for number in 0..count {
        let request = client.request(
            if number % 50 == 7 { http::Method::HEAD } else { http::Method::GET },
            format!("http://{}:8080/{}", edge.address, number % 300),
        );
        let request = if number % 90 == 1 { request.header("range", "bytes=2-9") } else { request };
        bytes += request.header("host", HOST).send().await.unwrap().bytes().await.unwrap().len() as u64;
    }
    bytes
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn usage_equals_the_clients_own_count_although_the_control_node_is_killed_and_an_edge_stops() {
    let (mut control, origin) = (Node::control("control,store", &[]).await, Origin::start().await);
    origin.answer(|seen| match seen.target[1..].parse::<usize>().unwrap() {
        0 => Reply::status(404, "gone", &[]),
        100 => Reply::chunked(&[]).chunk("in two ").chunk("pieces").chunk(""),
        200 => Reply::ok(vec![b'x'; 300_000], &[FRESH]),
        size => Reply::ok(vec![b'x'; size * 3], &[FRESH]),
    });
    let mut edges = join_all(["a", "b", "c"].map(|name| control.join("edge", name, "one"))).await;
    control.deploy(site(&origin, "")).await.ok();
    let round = async |edges: &[Node], each| {
        join_all(edges.iter().chain(edges).map(|edge| visit(edge, each))).await.into_iter().sum::<u64>()
    };
    let mut bytes = round(&edges, 8000).await;
    let (more, ()) = tokio::join!(round(&edges, 4000), control.kill());
    edges[0].signal(Signal::TERM);
    edges[0].exit().await;
    edges[0].start().await;
    bytes += more + tokio::join!(round(&edges, 4700), control.start()).0;
    let api = Api::of(&control);
    eventually("all is counted", async || used(&api).await["requests"].as_u64() >= Some(100_200)).await;
    // Nodes send again what they have not heard to be stored.
    control.restart().await;
    bytes += round(&edges, 1).await;
    let api = Api::of(&control);
    eventually("the rest is counted", async || used(&api).await["requests"].as_u64() >= Some(100_206)).await;
    let row = used(&api).await;
    assert_eq!([&row["requests"], &row["bytes"]], [100_206, bytes]);
    for seconds in [3600, 7 * 86_400, 31 * 86_400] {
        eventually("reports agree", async || {
            api.get(&format!("/v1/sites/lab/report?seconds={seconds}")).await["total"]["counts"]["bytes"] == bytes
        })
        .await;
    }
    let file = control.operate("usage --csv").await.ok();
    assert!(
        file.starts_with("month,tenant,site,requests,bytes,")
            && file.contains(&format!(",operator,lab,100206,{bytes},")),
        "{file}"
    );
}

#[tokio::test]
async fn a_report_has_tiers_origins_plugins_names_and_the_audience() {
    let (control, origin) = (Node::control("control,store,dns,shield", &[]).await, Origin::start().await);
    let (west, east) = tokio::join!(control.join("edge", "west", "west"), control.join("edge", "east", "east"));
    let routes =
        "[[routes]]\npath = '/t*'\norigin = 'main'\nplugins = ['p']\n[[routes]]\npath = '/*'\norigin = 'main'\n";
    control.deploy(site_with(&origin, &(routes.to_owned() + &sampler("p", "")))).await.ok();
    for (edge, target) in [(&west, "/a?k=1"), (&west, "/a?k=1"), (&east, "/a?k=1"), (&east, "/t")] {
        edge.get(target).header("user-agent", PHONE).await;
    }
    dig(control.address, &[HOST]).await;
    control.operate(&format!("explain http://{HOST}/a?k=1")).await.ok();
    let api = Api::of(&control);
    let expected = json!({"requests": 4, "status_2xx": 4, "hits": 1, "misses": 3, "shield_hits": 1, "shield_misses": 2, "origin_requests": 2, "dns_queries": 1});
    for (seconds, step) in [(170, 1), (600, 60)] {
        let mut report = Value::Null;
        eventually("all nodes have reported", async || {
            report = api.get(&format!("/v1/sites/lab/report?seconds={seconds}")).await;
            expected.as_object().unwrap().iter().all(|(metric, count)| report["total"]["counts"][metric] == *count)
        })
        .await;
        let points = report["points"].as_array().unwrap();
        assert_eq!(points.iter().filter_map(|point| point["counts"]["requests"].as_u64()).sum::<u64>(), 4);
        assert!(report["step"] == step && report["total"]["latency_ms"]["p99"].as_f64() > Some(0.0), "{report}");
    }
    let report = control.json(&["report", "lab"]).await;
    assert_eq!(
        [&report["urls"][0], &report["devices"][0]],
        [&json!({"name": "/a", "count": 3}), &json!({"name": "mobile", "count": 4})]
    );
    assert!(report["plugins"][0]["name"] == "p" && report["plugins"][0]["count"].as_u64() > Some(0));
    assert!(control.operate("report lab --last 30d").await.ok().contains("shield hits"));
    control.operate("usage --month 2027-13").await.fails_in_a_sentence(&["2027-01"]);
    assert_eq!(control.json(&["usage", "--month", "1999-1"]).await, json!([]));
}

#[tokio::test]
async fn promtool_accepts_the_metrics_which_are_all_that_the_dashboard_uses_and_no_site_can_reach() {
    let (listener, origin) = (format!("{}:9464", new_address()), Origin::start().await);
    let node = Node::control("control,edge", &["--metrics", &listener]).await;
    node.deploy(marked(&origin, "1")).await.ok();
    node.get("/").await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let read = async |path: &str| {
        client
            .get(format!("http://{listener}/{path}"))
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    eventually("it is counted", async || read("metrics").await.contains("selvedge_requests_total{status=\"2xx\"} 1\n"))
        .await;
    assert_eq!([read("healthz").await, read("readyz").await], ["alive\n", "ready\n"]);
    let page = read("metrics").await;
    let mut promtool =
        tokio::process::Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).await.unwrap();
    assert!(promtool.wait().await.unwrap().success() && !page.contains("lab"));
    let dashboard = std::fs::read_to_string(repository().join("docs/grafana.json")).unwrap();
    let names: Vec<_> = dashboard
        .split(|it: char| it != '_' && !it.is_alphanumeric())
        .filter(|word| word.starts_with("selvedge_") || word.starts_with("process_"))
        .collect();
    assert!(names.len() > 10 && names.iter().all(|name| page.contains(&format!("\n{name}"))), "{names:?}");
    node.deploy(site(&origin, &format!("[monitors.m]\nurl = 'http://{listener}/metrics'")))
        .await
        .fails(&["fleet's own services"]);
    node.operate("usage").await.fails_in_a_sentence(&["store nodes"]);
}
