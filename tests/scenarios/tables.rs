//! Rows, families, scans, and tables as files.

use serde_json::{Value, json};

use crate::lab::{Backing, Depot, eventually};

crate::on_both!(rows_have_versions_conditions_counters_and_lifetimes, scans_page_across_tablets);

async fn rows_have_versions_conditions_counters_and_lifetimes(backing: Backing) {
    let depot = Depot::new(backing, 1).await;
    depot.run("table create t --family log,versions=2,compress --family brief,ttl=2s").await;
    let change = async |change: Value| depot.api.ok("post", "/v1/tables/t/changes", json!([change])).await[0].clone();
    let long = "repeat ".repeat(10_000);
    for (time, text) in [(20, "second"), (10, "first"), (30, &long)] {
        change(json!({"key": "a/../b", "set": {"log:line": text, "bytes": {"base64": "/wA="}}, "time": time})).await;
    }
    let history = depot.json("row get t a/../b --history").await;
    let expected =
        [("bytes", 30, json!({"base64": "/wA="})), ("log:line", 30, json!(long)), ("log:line", 20, json!("second"))];
    assert_eq!(
        history,
        json!(expected.map(|(column, time, value)| json!({"column": column, "time": time, "value": value})))
    );
    assert!(depot.json("table show t").await["parts"][0]["usage"]["bytes"].as_u64() < Some(500), "it is compressed");

    depot.run("row set t k name=Ada n+=5 --if name=").await;
    depot.node.operate("row set t k name=Bob n+=1 --if name=").await.fails_in_a_sentence(&["not as --if says"]);
    depot.node.operate("row set t k other=1 name+=1").await.fails_in_a_sentence(&["no whole number"]);
    depot.node.operate("row set t k typo:a=1").await.fails_in_a_sentence(&["no family \"typo\""]);
    assert!(change(json!({"key": "k", "add": {"n": i64::MAX}})).await["problem"].is_string());
    futures_util::future::join_all((0..50).map(|_| change(json!({"key": "k", "add": {"n": 2}})))).await;
    assert_eq!(depot.json("row get t k").await["cells"], json!({"name": "Ada", "n": "105"}));

    depot.run("row set t k brief:token=x name=").await;
    change(json!({"key": "session", "set": {"brief:token": "y"}})).await;
    eventually("they expire", async || depot.json("table show t").await["parts"][0]["usage"]["count"] == 2).await;
    assert_eq!(depot.json("row get t k").await["cells"], json!({"n": "105"}));
    depot.run("row delete t k").await;
    depot.node.operate("row get t k").await.fails_in_a_sentence(&["no row"]);
}

async fn scans_page_across_tablets(backing: Backing) {
    let depot = Depot::new(backing, 2).await;
    depot.run("table create t --split k3 --split k30 --split k55 --split x").await;
    let mut keys: Vec<_> = (0..2500).map(|number| format!("k{number}")).chain(["é".into(), "a".into()]).collect();
    depot
        .api
        .ok("post", "/v1/tables/t/changes", keys.iter().map(|key| json!({"key": key, "set": {"v": key}})).collect())
        .await;
    keys.sort();
    type Wanted = fn(&str) -> bool;
    let cases: [(&str, Wanted); 5] = [
        ("", |_| true),
        (" k3", |key| key.starts_with("k3")),
        (" --start k2999 --end k55", |key| ("k2999".."k55").contains(&key)),
        (" k5 --start k55", |key| key.starts_with("k5") && key >= "k55"),
        (" --start z --end b", |_| false),
    ];
    for (words, is_wanted) in cases {
        let listed = depot.json(&format!("row list t{words} --limit 9999")).await;
        let listed: Vec<_> = listed.as_array().unwrap().iter().map(|row| row["key"].as_str().unwrap()).collect();
        assert_eq!(listed, keys.iter().filter(|key| is_wanted(key)).collect::<Vec<_>>(), "{words}");
    }
    assert_ne!(depot.holder("tables/t", 0).await, depot.holder("tables/t", 1).await);
    depot.node.operate("table create t --split m").await.fails_in_a_sentence(&["splits cannot be changed"]);
}

#[tokio::test]
async fn files_are_read_as_spreadsheets_save_them_and_survive_an_export() {
    let depot = Depot::new(Backing::folder(), 1).await;
    let import = async |table: &str, file: &[u8]| {
        depot.node.write("file", file);
        depot.node.operate(&format!("table import {table} file")).await
    };
    let expected = "{\"key\":\"007\",\"name\":\"Zoë, \\\"Z\\\"\",\"sum\":\"=1+1\"}\n{\"key\":\"b\",\"name\":\"-5\"}";
    let files = [
        "key,name,sum\n007,\"Zoë, \"\"Z\"\"\",=1+1\nb,-5,\n",
        "\u{feff}\r\nid;name;sum;\r\n007;\"Zoë, \"\"Z\"\"\";'=1+1;\r\n;;;\r\nb;-5",
        "sep=;\rname;Key;sum\r\"Zoë, \"\"Z\"\"\";007;=1+1\r-5;b;\r",
        "key\tname\tsum\n007\t\"Zoë, \"\"Z\"\"\"\t=1+1\n\nb\t-5\n",
        "\u{feff}{\"key\": \"007\", \"name\": \"Zo\\u00eb, \\\"Z\\\"\", \"sum\": \"=1+1\"}\r\n\r\n{\"key\": \"b\", \"name\": -5, \"sum\": null}",
    ];
    for (number, file) in files.iter().enumerate() {
        import(&format!("t{number}"), file.as_bytes()).await.ok();
        assert_eq!(depot.run(&format!("table export t{number}")).await, expected, "{file}");
    }
    import("prices", b"\"[Item\ncode]\";Preis, EUR\r\na1;12,50").await.ok();
    import("prices", b"key|Preis, EUR|more\na1").await.ok();
    assert_eq!(depot.run("table export prices").await, r#"{"Preis, EUR":"12,50","key":"a1"}"#);
    let exported = depot.run("table export t0 --csv").await;
    assert!(exported.contains(",'=1+1\r\nb,-5,"), "a formula stays text: {exported}");
    depot.run("table create again").await;
    assert_eq!(depot.api.call("put", "/v1/tables/again/file", exported).await.1, json!({"rows": 2}));
    assert_eq!(depot.run("table export again").await, expected);

    let faults: [(&[u8], &str); 11] = [
        (b"key,a\nx,1\nx,2", "line 3: its key is that of line 2"),
        (b"key,a\nx,1\n,2", "line 3: its key is empty"),
        (b"key,a\nx,1\ny,1,5", "line 3: its cell 3 has no heading"),
        (b"key,a\nx,1\ny,Zo\xeb", "line 3: it is not UTF-8"),
        (b"key,a\r\n\r\nx,\"1\r\n\"\r\nx,2", "line 5: its key is that of line 3"),
        (b"key,a\nx,\"Hat\ny,\"Cap\"", "line 2: text follows a closing quote"),
        (b"Report\nkey,a\nx,1", "no title above it"),
        (b"key,a,a\nx,1,2", "\"a\" twice"),
        (b"key,a\nx,\"open\ny,2\n", "line 2: a quote is not closed"),
        (b"\xff\xfek\0e\0y\0", "not UTF-8"),
        (b"{\"key\": \"x\", \"a\": 1}\n{\"key\": ", "line 2: it is no JSON object"),
    ];
    for (file, words) in faults {
        import("t0", file).await.fails_in_a_sentence(&[words]);
    }
    assert_eq!(depot.run("table export t0").await, expected);
}

#[tokio::test]
async fn a_tenant_has_its_own_data_within_its_quotas() {
    let depot = Depot::new(Backing::folder(), 1).await;
    depot.run("table create t").await;
    depot.run("row set t k v=operator").await;
    depot.run("tenant create acme").await;
    depot.run("tenant set acme quotas.data_mb=1 quotas.partitions=3").await;
    let token = depot.run("token create --tenant acme --role owner").await;
    let own = async |line| depot.node.run_as(&token, line).await;
    own("row get t k").await.fails_in_a_sentence(&["there is no table t"]);
    own("table create t --split m").await.ok();
    own("table create u --split m").await.fails_in_a_sentence(&["quota of 3 partitions"]);
    own("bucket create b").await.ok();
    depot.node.write("large", crate::lab::content(2 << 20, 0));
    own("object put b large large").await.ok();
    eventually("it is full", async || own("object append b log a").await.stderr.contains("quota of stored data")).await;
    own("row set t k v=1").await.fails_in_a_sentence(&["quota of stored data"]);
    own("object delete b large").await.ok();
    eventually("it has room", async || own("row set t k v=1").await.status.success()).await;
    let limited = depot.run("token create --tenant acme --role deployer --site blog").await;
    depot.run("domain add acme.test --tenant acme").await;
    depot.node.write("site", "name = 'blog'\nhosts = ['acme.test']\nroutes = [{ path = '/*', bucket = 'b' }]");
    depot.node.run_as(&limited, "deploy site").await.fails(&["more rights to the bucket b"]);
    own("deploy site").await.ok();
    depot.node.run_as(&limited, "deploy site").await.ok();
    let repeating = depot.api.with_header("idempotency-key", "same");
    for key in ["one", "two", "two"] {
        repeating.ok("post", "/v1/tables/t/changes", json!([{"key": key, "add": {"n": 1}}])).await;
    }
    assert_eq!(depot.json("row get t two").await["cells"]["n"], "1");
    depot.api.ok("post", "/v1/tables/t/changes", json!([{"key": "big", "set": {"v": "x".repeat(1_000_000)}}])).await;
    let many = json!(vec![json!({"key": "big", "add": {"n": 1}}); 400]).to_string();
    assert_eq!(depot.api.call("post", "/v1/tables/t/changes", many).await.0, 422);
    depot.node.operate("tenant delete acme").await.fails_in_a_sentence(&["still has the bucket b"]);
}
