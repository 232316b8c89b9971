//! Indexes of tables and buckets.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Backing, Depot, eventually, plugin};

crate::on_both!(eight_shards_rank_as_one_does, an_index_of_a_bucket_follows_it_and_its_page_is_purged);

/// Of words that are as unevenly frequent as real ones.
fn article(number: usize, random: &mut fastrand::Rng) -> Value {
    let mut words = |most: usize| {
        (0..random.usize(2..most)).map(|_| format!("w{} ", 300_f32.powf(random.f32()) as u32)).collect::<String>()
    };
    json!({"key": format!("a{number}"), "set": {"title": words(6), "body": words(120), "kind": format!("k{}", number % 7)}})
}

async fn ask(depot: &Depot, index: &str, query: &Value) -> Value {
    depot.api.ok("post", &format!("/v1/indexes/{index}/searches"), query.clone()).await
}

async fn eight_shards_rank_as_one_does(backing: Backing) {
    let (depot, random) = (Depot::new(backing, 3).await, &mut fastrand::Rng::with_seed(2027));
    depot.run("table create t --split a5").await;
    depot.api.ok("post", "/v1/tables/t/changes", (0..1500).map(|number| article(number, random)).collect()).await;
    for (name, shards) in [("one", 1), ("eight", 8)] {
        depot
            .run(&format!("index create {name} --table t --title title --text body --facets kind --shards {shards}"))
            .await;
    }
    // Replaced and deleted documents must not count in the statistics.
    let changes = (0..300)
        .map(|number| article(number * 3, random))
        .chain((1400..1500).map(|number| json!({"key": format!("a{number}"), "clear": true})));
    depot.api.ok("post", "/v1/tables/t/changes", changes.collect()).await;
    let count = async |index: &str| {
        depot.api.get(&format!("/v1/indexes/{index}")).await["parts"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["usage"]["count"].as_u64())
            .sum::<u64>()
    };
    eventually("both follow", async || count("one").await == 1400 && count("eight").await == 1400).await;

    let texts = ["w1", "w250", "w3 w40", "\"w1 w2\"", "w90 OR w91 OR w200", "w5 -w2", "w2 w3 w4 w7", ""];
    for (text, shape) in texts.into_iter().zip(["flat", "adaptive-tree", "fixed-tree"].into_iter().cycle()) {
        depot.run(&format!("settings set aggregation={shape}")).await;
        for more in [json!({}), json!({"offset": 3, "limit": 4, "filters": {"kind": ["k1", "k2"]}, "facets": ["kind"]})]
        {
            let query = more
                .as_object()
                .cloned()
                .map(|mut query| (query.insert("text".into(), text.into()), query).1)
                .unwrap()
                .into();
            // A snippet goes by the words that are rarest in its shard.
            let plain = |mut results: Value| {
                (
                    results["hits"].as_array_mut().unwrap().iter_mut().for_each(|hit| hit["snippet"] = Value::Null),
                    results,
                )
                    .1
            };
            let is_same = async || plain(ask(&depot, "one", &query).await) == plain(ask(&depot, "eight", &query).await);
            eventually(&format!("all replicas agree on {query}"), is_same).await;
            assert!(!ask(&depot, "eight", &query).await["hits"].as_array().unwrap().is_empty(), "{query}");
        }
    }
    let found = ask(&depot, "eight", &json!({"facets": ["kind"]})).await;
    assert_eq!((&found["total"], &found["facets"]["kind"][0]["count"]), (&json!(1400), &json!(200)));
}

async fn an_index_of_a_bucket_follows_it_and_its_page_is_purged(backing: Backing) {
    let depot = Depot::new(backing, 2).await;
    let page = b"<title>Tea &amp; <cake></title><nav>menu</nav><script>hidden()</script><p>Brew<b>ing</b> caf&eacute; &lt;tea&gt;</p><p>slowly";
    let mut files =
        vec![("food/tea time.html", &page[..]), ("notes.md", b"# Kettles\nThey boil slowly."), ("a.css", b"slowly")];
    files.push(("private.html", b"<meta name=ROBOTS content='NOINDEX'>slowly"));
    depot.publish(&files);
    depot.run("sync public pages").await;
    depot.run("index create pages --bucket pages --language English --shards 2").await;
    let keys = async |text: &str| {
        let hits = ask(&depot, "pages", &json!({ "text": text })).await["hits"].clone();
        hits.as_array()
            .unwrap()
            .iter()
            .map(|hit| hit["key"].as_str().unwrap().chars().next().unwrap())
            .collect::<String>()
    };
    let cases = [
        ("brewed CAFE", "f"),
        ("“boil slowly”", "n"),
        ("\"slowly boil\"", ""),
        ("slowly -kettle", "f"),
        ("menu OR hidden", ""),
        ("title:(", ""),
        ("*", ""),
    ];
    for (text, first_letters) in cases {
        assert_eq!(keys(text).await, first_letters, "{text}");
    }

    let settings =
        "indexes = 'pages'\nconfig = { index = 'pages', facets = ['folder'], per_page = 1, deadline_ms = 20000 }";
    depot
        .deploy(&format!(
            "[[routes]]\npath = '/*'\nhandler = 's'\n[plugins.s]\nwasm = '{}'\n{settings}",
            plugin("search").display()
        ))
        .await
        .ok();
    let get = async |query: &str| depot.node.get(&format!("/?{query}")).await;
    let html = get("q=tea+%22%3E%3Cb%3E%22+OR+tea").await.text();
    let expected = [
        "href=\"/food/tea%20time.html\">Tea &amp; &lt;cake&gt;</a>",
        "&lt;<mark>tea</mark>&gt;",
        "value=\"tea &quot;&gt;&lt;b",
        "food (1)",
    ];
    assert!(expected.iter().all(|part| html.contains(part)), "{html}");
    assert!(get("q=slowly").await.text().contains("href=\"?q=slowly&amp;page=2\""));
    let total =
        async || serde_json::from_slice::<Value>(&get("q=slowly&format=json").await.body).unwrap()["total"].clone();
    eventually("it is cached", async || {
        total().await == 2 && get("q=slowly&format=json").await.cache_status().ends_with("hit")
    })
    .await;
    depot.run("object delete pages notes.md").await;
    eventually("it is purged", async || total().await == 1).await;
    depot.node.operate("bucket delete pages").await.fails_in_a_sentence(&["the index pages follows it"]);
}

#[tokio::test]
async fn a_hung_node_is_hedged_or_costs_only_its_share_and_is_replaced() {
    let (mut depot, random) = (Depot::new(Backing::folder(), 4).await, &mut fastrand::Rng::with_seed(1));
    depot.run("table create t").await;
    depot.api.ok("post", "/v1/tables/t/changes", (0..200).map(|number| article(number, random)).collect()).await;
    depot.run("index create twice --table t --text body --shards 4").await;
    depot.run("index create once --table t --text body --shards 4 --replicas 1").await;
    depot.run("settings set aggregation=fixed-tree").await;
    depot.deploy_user("indexes = ['once', 'twice']").await;
    let edge = depot.node.join("edge", "west", "west").await;
    let sum = async |query: &str| edge.get(&format!("/sum?q=w1+OR+w2&{query}")).await;
    let whole = sum("in=once").await.text();
    assert!(whole.ends_with("from 4 of 4"), "{whole}");
    // The first node has another below it. Without the control plane, nobody replaces it.
    depot.node.kill().await;
    depot.stores[0].signal(Signal::STOP);
    assert_eq!(sum("in=twice").await.text(), whole);
    let partial = sum("in=once&quality=0.5&deadline=3000").await;
    assert!(partial.text().ends_with("from 3 of 4"), "{}", partial.text());
    assert_eq!([partial.header("aggregation-quality"), partial.header("cache-control")], ["0.75", "no-store"]);
    assert!([502, 504].contains(&sum("in=once&deadline=500").await.status));

    depot.node.start().await;
    let all = json!({"deadline_ms": 500}).to_string();
    eventually("its shard is built elsewhere", async || {
        depot.api.call("post", "/v1/indexes/once/searches", all.clone()).await.1["total"] == 200
    })
    .await;
}
