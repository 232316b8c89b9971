//! Tables, buckets and indexes through the JavaScript and Python SDKs, with their real toolchains.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::lab::{Backing, Depot, HOST, Node, Output, SLOW, eventually, repository};

const WORLD: &str = "package local:plugin;
world plugin {
    include sdk;
    export wasi:http/incoming-handler@0.2.12;
    export selvedge:plugin/aggregator@0.1.1;
}
";

const SITE: &str = "[[routes]]
path = '/gather/*'
aggregator = 'p'
[[routes]]
path = '/*'
handler = 'p'
[plugins.p]
wasm = 'p/p.wasm'
tables = [{ name = 't', write = true }, 'missing']
buckets = [{ name = 'b', write = true }]
indexes = 'i'
subrequests = 20
";

/// For the project's own site, whose plugin lists no data.
const TESTS: &str = r#"[[tests]]
url = "/refused"
expect = { body = '["denied","denied","denied","misuse","misuse","misuse","misuse"]' }
"#;

/// What each path answers, in this order.
const ANSWERS: [(&str, &str); 17] = [
    ("/write", r#"[true, false, true, true, true]"#),
    ("/count", r#"["5", "-2", "1152921504606846974"]"#),
    ("/many", r#"[[[true, null], [false, "invalid"]], "invalid"]"#),
    ("/get", r#"[["é", null, "", null], [255], [null, "m"]]"#),
    ("/history", r#"[["n", true, "1152921504606846974"], ["n", true, "-2"]]"#),
    ("/scan", r#"[["k1", "k2", "k3", "k4", "k5"], ["k2", "k3"]]"#),
    // All the rows, one at a time, take more subrequests than the plugin has.
    ("/lazy", r#"["p0", "denied"]"#),
    ("/put", r#"["application/json", "text/x-own", 5, ["conflict", "conflict", "conflict"]]"#),
    ("/append", r#"[0, 3]"#),
    ("/read", r#"[["hello", "ell", "lo"], 6]"#),
    ("/list", r#"[["a.json", "log"], ["log"], ["a.json"]]"#),
    ("/delete", r#"[null, null]"#),
    (
        "/search",
        r#"[[5, 2, true], [["kind", "odd", 3], ["kind", "even", 2]], ["k2", "T2", {"kind": "even"}, true, true]]"#,
    ),
    ("/refused", r#"["denied", "missing", "invalid", "misuse", "misuse", "misuse", "misuse"]"#),
    ("/gather/rows", r#"[["T2", "T3", "T4"], 2]"#),
    ("/gather/bytes", r#"[[255], 1]"#),
    ("/gather/hits", r#"[["k1", "k2", "k4", "k5"], 2]"#),
];

/// Builds `p/p.wasm`, which is a handler and an aggregator.
async fn build_and_test(node: &Node, language: &str, stock: &str, source: &str) {
    node.run(&["plugin", "new", "p", "--lang", language, "--kind", "handler"]).await.ok();
    node.write(&format!("p/{source}"), std::fs::read(repository().join("tests/stock").join(stock)).unwrap());
    node.write("p/wit/world.wit", WORLD);
    node.write("p/tests.toml", TESTS);
    let tools = Output::within(SLOW, &mut Command::new(repository().join("scripts/plugin-tools"))).await.ok();
    let path = format!("{}:{}", tools.trim(), std::env::var("PATH").unwrap());
    let own = std::env::vars().filter(|(name, _)| !name.starts_with("SELVEDGE_"));
    Output::within(SLOW, node.client(&["plugin", "test", "p"]).envs(own).env("PATH", path)).await.ok();
}

async fn a_plugin_uses_tables_buckets_and_indexes(language: &str, stock: &str, source: &str) {
    let depot = Depot::new(Backing::folder(), 1).await;
    build_and_test(&depot.node, language, stock, source).await;
    depot.run("table create t --family main,versions=2 --split k3").await;
    depot.run("bucket create b").await;
    let article = |n: usize| {
        let kind = ["even", "odd"][n % 2];
        json!({"key": format!("k{n}"), "set": {"title": format!("T{n}"), "body": format!("red w{n}"), "kind": kind}})
    };
    let rows = (1..=5).map(article).chain((0..30).map(|n| json!({"key": format!("p{n}"), "set": {"v": "1"}})));
    depot.api.ok("post", "/v1/tables/t/changes", rows.collect()).await;
    depot.run("index create i --table t --prefix k --title title --text body --facets kind --shards 2").await;
    eventually("the index has the rows", async || {
        depot.api.ok("post", "/v1/indexes/i/searches", json!({"text": "red"})).await["total"] == 5
    })
    .await;
    depot.node.write("site.toml", format!("name = 'lab'\nhosts = ['{HOST}']\nhttps_redirect = false\n{SITE}"));
    Output::within(SLOW, &mut depot.node.client(&["deploy", "site.toml"])).await.ok();

    for (path, expected) in ANSWERS {
        let answer = depot.node.get(path).await;
        let Ok(got) = serde_json::from_str::<Value>(&answer.text()) else {
            panic!("{path}: {answer:?}\n{}", depot.run("plugin logs lab").await);
        };
        assert_eq!(got, serde_json::from_str::<Value>(expected).unwrap(), "{path}");
    }
}

#[tokio::test]
async fn in_javascript() {
    a_plugin_uses_tables_buckets_and_indexes("js", "sdk_data.js", "src/index.js").await;
}

#[tokio::test]
async fn in_python() {
    a_plugin_uses_tables_buckets_and_indexes("python", "sdk_data.py", "app.py").await;
}
