//! Purges on one node.

use crate::lab::{FRESH, Gate, HOST, Lab, Reply, site};

#[tokio::test]
async fn each_kind_of_purge_removes_just_what_it_names() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| {
        let tags = match seen.target.as_str() {
            "/a" => "Surrogate-Key: red  Blue",
            "/b" => "Cache-Tag: green, blue",
            _ => "X-None: blue",
        };
        Reply::ok(seen.number.to_string(), &[FRESH, tags])
    });
    let targets = ["/a", "/b", "/dir/c", "/d", "/d?q", "/caf%C3%A9"];
    let snapshot = async || {
        let mut bodies = Vec::new();
        for target in targets {
            let (plain, secure) = (lab.get(target).await, lab.get(target).h2(true).await);
            assert_eq!(plain.header("surrogate-key") + &secure.header("cache-tag"), "");
            bodies.push([plain.text(), secure.text()]);
        }
        bodies
    };
    let url = format!("HTTP://{}:8080/d#top", HOST.to_uppercase());
    let cases: [(&[&str], &[&str]); 7] = [
        (&["--tag", "blue"], &["/a", "/b"]),
        (&["--tag", "re"], &[]),
        (&["--prefix", "/dir/*"], &["/dir/c"]),
        (&["--url", &url], &["/d"]),
        (&["--url", "/café", "--tag", "green"], &["/b", "/caf%C3%A9"]),
        (&["--prefix", "/d?"], &["/d?q"]),
        (&["--all"], &targets),
    ];
    let mut before = snapshot().await;
    for (how, gone) in cases {
        lab.purge(how).await;
        let after = snapshot().await;
        for (at, target) in targets.iter().enumerate() {
            let changed = [0, 1].map(|scheme| after[at][scheme] != before[at][scheme]);
            assert_eq!(changed, [gone.contains(target); 2], "{how:?} on {target}");
        }
        before = after;
    }
}

#[tokio::test]
async fn a_soft_purge_revalidates_and_a_hard_one_does_not() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.header("if-none-match").as_str() {
        "" => Reply::ok(format!("v{}", seen.number), &[FRESH, "ETag: \"a\""]),
        _ => Reply::head(304, &[]),
    });
    lab.get("/a").await;
    lab.purge(&["--all", "--soft"]).await;
    assert_eq!([lab.text("/a").await, lab.text("/a").await], ["v1", "v1"]);
    assert_eq!(lab.origin.count(), 2);
    lab.purge(&["--all"]).await;
    assert_eq!(lab.text("/a").await, "v3");
}

#[tokio::test]
async fn a_fetch_in_flight_cannot_undo_a_purge() {
    let (lab, gate) = (Lab::new().await, Gate::default());
    let held = gate.clone();
    lab.origin.answer(move |seen| match seen.number {
        1 => Reply::chunked(&[FRESH, "Surrogate-Key: red"]).wait(&held).chunk("old").chunk(""),
        _ => Reply::ok("new", &[FRESH, "Surrogate-Key: red"]),
    });
    let early = lab.get("/a").later();
    lab.origin.has_seen(1).await;
    lab.purge(&["--tag", "red"]).await;
    assert_eq!(lab.text("/a").await, "new");
    gate.open();
    assert_eq!([early.await.unwrap().text(), lab.text("/a").await], ["old", "new"]);
}

#[tokio::test]
async fn a_purge_touches_no_other_site() {
    let lab = Lab::new().await;
    lab.node.deploy(site(&lab.origin, "").replace("'lab'", "'other'").replace("www.", "other.")).await.ok();
    let other = async || lab.get("/a").host("other.example.test").await.text();
    assert_eq!(other().await, "v1");
    lab.purge(&["--all"]).await;
    assert_eq!(other().await, "v1");
    lab.node
        .purge(&["--url", "https://other.example.test/a"])
        .await
        .fails_in_a_sentence(&["not one of the site's hosts"]);
    lab.node.run(&["purge", "nowhere", "--all"]).await.fails_in_a_sentence(&["no site named nowhere"]);
    lab.node.purge(&["--prefix", "images"]).await.fails(&["like /images/"]);
    lab.node.purge(&[]).await.fails(&["--url"]);
}

#[tokio::test]
async fn a_prefix_that_names_a_parameter_outside_the_key_still_purges() {
    let lab = Lab::with_rules("cache.key.ignore_query = 'utm_*'").await;
    assert_eq!(lab.text("/a?utm_source=ad").await, "v1");
    lab.purge(&["--prefix", "/a?utm_"]).await;
    assert_eq!(lab.text("/a?utm_source=ad").await, "v2");
}
