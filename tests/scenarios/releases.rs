//! History, rollbacks, previews and canaries.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use crate::lab::{
    FRESH, Fleet, HOST, Lab, Node, Origin, Output, Reply, dig, eventually, marked, plugin, sampler, site,
};

async fn deploy(node: &Node, text: &str, flags: &str) -> Output {
    let name = format!("{}.toml", fastrand::u64(..));
    node.write(&name, text);
    node.operate(format!("deploy {name} {flags}").trim()).await
}

#[tokio::test]
async fn history_diff_dry_run_and_rollback_tell_and_undo_what_changed_without_showing_secrets() {
    let lab = Lab::new().await;
    let (node, version) = (&lab.node, async || lab.get("/a").await.header("x-version"));
    let text = |mark| marked(&lab.origin, mark) + &sampler("p", "secrets = { key = 'key' }");
    node.write("key", "hush-hush");
    deploy(node, &text("two"), "--note second").await.ok();
    node.write("key", "other-hush");
    let dry = deploy(node, &text("three"), "--dry-run").await.ok();
    for line in [
        "-x-version = \"two\"",
        "+x-version = \"three\"",
        "+key = \"(secret 2)\"",
        "It passes all checks, and would be version 3 of lab.",
    ] {
        assert!(dry.lines().any(|own| own == line), "{dry}");
    }
    assert_eq!(version().await, "two");
    deploy(node, &text("three").replace(&lab.origin.url(), "http://10.0.0.1"), "--dry-run")
        .await
        .fails(&["is a private address"]);

    deploy(node, &text("three"), "").await.ok();
    assert_eq!(node.operate("rollback lab").await.ok(), "Rolled lab back, as version 4, on 1 node.");
    assert_eq!((version().await.as_str(), lab.origin.count()), ("two", 1));
    assert_eq!(node.operate("diff lab --from 2").await.ok(), "Nothing differs.");
    let history = node.operate("history lab").await.ok();
    let rows: Vec<_> = history.lines().collect();
    assert!(
        rows[1].starts_with("4 (live)") && rows[1].ends_with("back to version 2") && rows[3].ends_with("second"),
        "{history}"
    );
    let told = [
        dry,
        node.operate("diff lab").await.ok(),
        node.operate("site show lab --version 3 --json").await.ok(),
        node.log(),
    ];
    assert!(told.iter().all(|text| !text.contains("hush")), "{told:?}");
    node.operate("rollback lab --to 9").await.fails_in_a_sentence(&["no version 9"]);
}

#[tokio::test]
async fn of_editors_who_began_from_the_same_version_only_one_gets_through() {
    let lab = Lab::new().await;
    let edits = join_all(
        ["a", "b", "c"].map(async |mark| deploy(&lab.node, &marked(&lab.origin, mark), "--if-version 1").await),
    )
    .await;
    let (won, lost): (Vec<_>, Vec<_>) = edits.into_iter().partition(|edit| edit.status.success());
    assert_eq!(won.len(), 1);
    lost.into_iter().for_each(|edit| edit.fails_in_a_sentence(&["version 1 was expected, but version 2 by"]));
    deploy(&lab.node, &site(&lab.origin, ""), "--if-version 0").await.fails_in_a_sentence(&["a new site was expected"]);
}

#[tokio::test]
async fn a_deploy_touches_no_other_sites_cache_or_connections() {
    let (lab, other) = (Lab::with(&[], "").await, Origin::start().await);
    let gate = lab.origin.gated(|seen, gate| match seen.target.as_str() {
        "/slow" => Reply::chunked(&[]).chunk("begun ").wait(gate).chunk("ended").chunk(""),
        _ => Reply::ok(format!("v{}", seen.number), &[FRESH]),
    });
    let (cached, slow) = (lab.text("/a").await, lab.get("/slow").h2(true).open().await.unwrap());
    // Each worker now has an idle connection.
    for _ in 0..4 {
        lab.get("/b").method("POST").await;
    }
    for mark in ["one", "two"] {
        lab.node.deploy(marked(&other, mark).replace("'lab'", "'other'").replace(HOST, "other.test")).await.ok();
    }
    lab.node.operate("site delete other").await.ok();
    gate.open();
    lab.get("/b").method("POST").await;
    assert!(lab.origin.last().reused && lab.text("/a").await == cached);
    assert_eq!(crate::lab::Answer::read(slow).await.unwrap().text(), "begun ended");
}

#[tokio::test]
async fn a_preview_has_its_own_address_and_cache_and_expires() {
    let fleet = Fleet::new().await;
    let (control, edge) = (&fleet.control, &fleet.edges[0]);
    control.operate("settings set preview_domain=try.test").await.ok();
    assert_eq!(edge.get("/a").h2(true).await.text(), "v1");
    let said = deploy(control, &marked(&fleet.origin, "new"), "--preview").await.ok();
    let host = said.split('/').nth(2).unwrap();
    assert!(
        host.starts_with("lab-")
            && host.ends_with(".try.test")
            && !dig(fleet.dns.address, &[host, "+short"]).await.is_empty(),
        "{said}"
    );
    let shown = edge.get("/a").host(host).h2(true).await;
    assert_eq!(
        [shown.text(), shown.header("x-version"), shown.header("x-robots-tag"), fleet.origin.last().header("host")],
        ["v2", "new", "noindex", HOST]
    );
    let live = edge.get("/a").h2(true).await;
    assert_eq!(
        [live.text(), live.header("x-version"), fleet.edges[1].get("/a").host(host).h2(true).await.text()],
        ["v1", "", "v2"]
    );
    control.purge(&["--url", &format!("https://{HOST}/a")]).await.ok();
    assert_eq!(edge.get("/a").host(host).h2(true).await.text(), "v3");

    let label = control.json(&["preview", "list", "lab"]).await[0]["label"].as_str().unwrap().to_owned();
    control.operate(&format!("preview delete lab {label}")).await.ok();
    assert_eq!(edge.get("/a").host(host).await.status, 404);
    let brief = deploy(control, &site(&fleet.origin, ""), "--preview --ttl 2s").await.ok();
    eventually("it expires", async || edge.get("/a").host(brief.split('/').nth(2).unwrap()).await.status == 404).await;
    assert_eq!(control.json(&["site", "list"]).await[0]["version"], 1);
}

/// Keeps visiting both edges for as long as the command runs.
async fn under_load(fleet: &Fleet, target: &str, command: impl Future<Output = Output>) -> Output {
    let visit = async {
        for number in 0..100_000 {
            fleet.edges[number % 2].get(target).await;
        }
    };
    tokio::select! { said = command => said, () = visit => panic!("the canary never ends") }
}

#[tokio::test]
async fn a_canary_in_one_pop_has_a_cache_of_its_own_and_is_promoted() {
    let fleet = Fleet::new().await;
    let ([west, east], control) = (&fleet.edges, &fleet.control);
    assert_eq!(west.get("/a").await.text(), "v1");
    let (text, seen) = (marked(&fleet.origin, "new"), async |edge: &Node, target| {
        let answer = edge.get(target).await;
        format!("{} {}", answer.text(), answer.header("x-version"))
    });
    let watching = async {
        eventually("it is on trial", async || west.get("/b").await.header("x-version") == "new").await;
        let own = seen(west, "/a").await;
        assert!(own.ends_with(" new") && own != "v1 new" && seen(east, "/a").await == "v1 ", "{own}");
        assert_ne!(west.get("/c").await.text(), east.get("/c").await.text());
        deploy(control, &text, "").await.fails_in_a_sentence(&["version 2 is on trial"]);
        assert!(control.operate("canary status lab").await.ok().contains("is on trial in west"));
        control.operate("canary promote lab").await.ok();
    };
    let (said, ()) = tokio::join!(deploy(control, &text, "--canary west --watch 1h"), watching);
    assert!(said.ok().starts_with("Promoted version 2 of lab"));
    assert_eq!([seen(west, "/a").await, seen(east, "/a").await], ["v1 new"; 2]);

    let said = under_load(
        &fleet,
        "/a",
        deploy(control, &marked(&fleet.origin, "next"), "--canary east --watch 3 --min-requests 5"),
    )
    .await;
    assert!(said.ok().starts_with("Promoted version 3") && seen(west, "/a").await == "v1 next");
}

#[tokio::test]
async fn a_canary_that_fails_traps_or_is_not_visited_is_rolled_back_with_a_failure() {
    let (fleet, broken) = (Fleet::new().await, Origin::start().await);
    let control = &fleet.control;
    broken.answer(|_| Reply::status(500, "", &[]));
    let trapping = format!(
        "plugins = ['p']\n[plugins.p]\nwasm = '{}'\n[[rules]]\nrequest_headers.set = {{ x-do = 'trap' }}",
        plugin("test-filter").display()
    );
    for (text, words) in [(site(&broken, ""), "errors in"), (site(&fleet.origin, &trapping), "plugin failures in")] {
        under_load(&fleet, "/a", deploy(control, &text, "--canary west --watch 1h"))
            .await
            .fails_in_a_sentence(&["has been rolled back", words]);
        assert_eq!(fleet.edges[0].get("/a").await.text(), "v1");
    }
    deploy(control, &site(&fleet.origin, ""), "--canary --watch 1").await.fails_in_a_sentence(&["it had 0 requests"]);
    deploy(control, &site(&fleet.origin, ""), "--canary mars")
        .await
        .fails_in_a_sentence(&["no edge is in a PoP named mars"]);

    std::fs::remove_dir_all(fleet.edges[1].dir().join("plugins")).unwrap();
    std::fs::write(fleet.edges[1].dir().join("plugins"), "a file where the folder should be").unwrap();
    let unloadable =
        site(&fleet.origin, &format!("plugins = ['p']\n[plugins.p]\nwasm = '{}'", plugin("stamp").display()));
    deploy(control, &unloadable, "--canary").await.fails_in_a_sentence(&["east cannot load it"]);
    assert_eq!(control.deploy(site(&fleet.origin, "")).await.ok(), "Deployed version 6 of lab on 5 nodes.");
    assert!(
        control.operate("rollback lab").await.ok().contains("as version 7")
            && control.operate("history lab").await.ok().contains("back to version 1")
    );
}

#[tokio::test]
async fn a_share_of_the_visitors_gets_the_canary_and_each_stays_with_one_version() {
    let lab = Lab::with(&["--trusted-proxy", "127.0.0.1/32"], "").await;
    let chosen = async || {
        let mut chosen = BTreeSet::new();
        for visitor in 0..200 {
            let answer = lab.get("/a").header("x-forwarded-for", &format!("203.0.113.{visitor}")).await;
            chosen.extend((answer.header("x-version") == "new").then_some(visitor));
        }
        chosen
    };
    let watching = async {
        eventually("it is on trial", async || !chosen().await.is_empty()).await;
        let first = chosen().await;
        assert!((30..70).contains(&first.len()) && chosen().await == first, "{}", first.len());
        lab.node.operate("canary stop lab").await.ok();
    };
    let text = marked(&lab.origin, "new");
    tokio::join!(deploy(&lab.node, &text, "--canary 25% --watch 1h"), watching).0.fails_in_a_sentence(&["stopped it"]);
    assert!(chosen().await.is_empty());
}
