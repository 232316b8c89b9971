//! Three control nodes on three members of etcd, some of which die.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::lab::{Api, Etcd, Node, Origin, Output, Server, eventually, marked, plugin, selvedge, site, spec};

/// Deploys through the command line until it is told to stop. Returns each deploy that was acknowledged.
async fn write(
    admin: BTreeMap<String, String>,
    origin: &Origin,
    writer: usize,
    stop: &Cell<bool>,
) -> Vec<(u64, String)> {
    let (file, mut acknowledged) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    for number in (0..2000).take_while(|_| !stop.get()) {
        let note = format!("w{writer}-{number}");
        std::fs::write(&file, marked(origin, &note)).unwrap();
        let said = Output::of(selvedge(&["deploy", "--json", "--note", &note]).arg(file.path()).envs(&admin)).await;
        if let Ok(deployed) = serde_json::from_str::<Value>(&said.stdout) {
            acknowledged.push((deployed["version"].as_u64().unwrap(), note));
        }
    }
    acknowledged
}

/// Kills or pauses a control node, a member or both, and brings them back.
async fn harm(control: Option<&mut Node>, member: Option<&mut Server>, pauses: bool) {
    let away = Duration::from_millis(2500);
    let with_control = async |control: &mut Node| {
        if pauses {
            control.signal(Signal::STOP)
        } else {
            control.kill().await
        }
        sleep(away).await;
        if pauses { control.signal(Signal::CONT) } else { control.start().await }
    };
    let with_member = async |member: &mut Server| {
        if pauses {
            member.signal(Signal::STOP)
        } else {
            member.kill().await
        }
        sleep(away).await;
        if pauses { member.signal(Signal::CONT) } else { member.spawn() }
    };
    tokio::join!(join_all(control.into_iter().map(&with_control)), join_all(member.into_iter().map(&with_member)));
    sleep(away / 3).await;
}

#[tokio::test]
async fn no_acknowledged_write_is_lost_while_control_nodes_and_members_are_killed_paused_and_restarted() {
    let (mut etcd, origin, stop) = (Etcd::start().await, Origin::start().await, Cell::new(false));
    let mut controls = etcd.controls().await;
    let admins: Vec<_> = controls.iter().map(Node::admin).collect();
    let edges =
        join_all(controls.iter().zip(["e0", "e1", "e2"]).map(|(control, name)| control.join("edge", name, name))).await;
    let writers = join_all(admins.into_iter().enumerate().map(|(writer, admin)| write(admin, &origin, writer, &stop)));
    let faults = async {
        // Each control node and each member is killed once and paused once, so the leaders are too.
        let rounds = [(Some(0), None), (None, Some(0)), (Some(1), Some(1)), (Some(2), Some(2))];
        for (pauses, (control, member)) in rounds.into_iter().flat_map(|round| [(false, round), (true, round)]) {
            harm(control.map(|at| &mut controls[at]), member.map(|at| &mut etcd.members[at]), pauses).await;
        }
        stop.set(true);
    };
    let acknowledged = tokio::join!(writers, faults).0;
    assert!(acknowledged.iter().all(|own| own.len() > 3), "{acknowledged:?}");

    let history =
        async |control: &Node| control.json(&["history", "lab", "--limit", "1000"]).await.as_array().unwrap().clone();
    let versions = history(&controls[0]).await;
    assert!(history(&controls[1]).await == versions && history(&controls[2]).await == versions);
    let notes: BTreeMap<_, _> =
        versions.iter().map(|it| (it["number"].as_u64().unwrap(), it["made"]["note"].as_str().unwrap())).collect();
    assert!(notes.keys().copied().eq(1..=versions.len() as u64), "{notes:?}");
    assert!(versions.iter().all(|it| it["made"]["follows"].as_u64().unwrap_or(0) + 1 == it["number"]), "{versions:?}");
    assert_eq!(notes.values().collect::<BTreeSet<_>>().len(), notes.len(), "a retry was applied twice: {notes:?}");
    for (version, note) in acknowledged.concat() {
        assert_eq!(notes.get(&version), Some(&note.as_str()));
    }
    for edge in &edges {
        eventually("an edge converges", async || {
            edge.get("/").await.header("x-version") == *notes.values().last().unwrap()
        })
        .await;
    }
    eventually("all are ready", async || controls[1].run(&["status"]).await.ok().matches("ready").count() == 6).await;
}

#[tokio::test]
async fn any_control_node_gives_a_receipt_for_all_nodes_and_takes_over_the_jobs() {
    let (etcd, origin) = (Etcd::start().await, Origin::start().await);
    let mut controls = etcd.controls().await;
    let edge = controls[0].join("edge", "west", "west").await;
    let padding = (0..900)
        .map(|number| format!("[[routes]]\npath = '/a/long/path/to/make/it/large/{number}'\norigin = 'main'\n"));
    let rest = format!(
        "{}[[routes]]\npath = '/*'\norigin = 'main'\nplugins = ['p']\n[plugins.p]\nwasm = '{}'",
        padding.collect::<String>(),
        plugin("stamp").display()
    );
    for (control, version) in controls.iter().zip(1..) {
        assert_eq!(
            control.deploy(crate::lab::site_with(&origin, &rest)).await.ok(),
            format!("Deployed version {version} of lab on 4 nodes.")
        );
    }
    assert_eq!(edge.get("/").await.header("x-plugin"), "none");
    assert!(
        std::fs::read_dir(etcd.objects().join("v1/values")).unwrap().count() >= 3,
        "a large site is in the object store"
    );

    let leader = controls.iter().position(|control| control.log().contains("now runs the fleet's jobs")).unwrap();
    controls[leader].write("site.toml", site(&origin, ""));
    controls[leader].kill().await;
    let lost = &controls[leader];
    lost.run(&["deploy", "site.toml", "--preview", "--ttl", "1"]).await.ok();
    eventually("another clears the preview away", async || lost.json(&["preview", "list", "lab"]).await == json!([]))
        .await;
    lost.run(&["node", "remove", &format!("c{leader}")]).await.ok();
    Output::of(&mut lost.command()).await.fails_in_a_sentence(&["has been removed"]);
    assert_eq!(lost.purge(&["--all", "--strict"]).await.ok(), "Applied purge 1 of lab on 3 nodes.");
}

#[tokio::test]
async fn without_a_quorum_writes_fail_clearly_while_serving_goes_on() {
    let (mut etcd, origin) = (Etcd::start().await, Origin::start().await);
    let controls = etcd.controls().await;
    let mut edge = controls[0].join("edge", "west", "west").await;
    controls[0].deploy(marked(&origin, "first")).await.ok();
    join_all(etcd.members[..2].iter_mut().map(|member| member.kill())).await;
    controls[0].deploy(marked(&origin, "lost")).await.fails(&["has no quorum", "all sites go on being served"]);
    let status = controls[0].run(&["status"]).await;
    assert!(status.stdout.contains("west"), "{status:?}");
    status.fails(&["nothing can be changed", "etcd has no quorum"]);
    edge.restart().await;
    assert_eq!(edge.get("/").await.header("x-version"), "first");

    etcd.members[0].spawn();
    eventually("a deploy works again", async || controls[1].deploy(marked(&origin, "second")).await.status.success())
        .await;
    eventually("the edge follows", async || edge.get("/").await.header("x-version") == "second").await;
}

#[tokio::test]
async fn a_control_node_that_has_missed_compacted_changes_reads_the_state_anew() {
    let (mut etcd, origin) = (Etcd::start().await, Origin::start().await);
    // It knows one member only, so it is cut off while that is down.
    let mut lonely = etcd.plan("lonely");
    *lonely.arguments.iter_mut().find(|word| word.contains(":2379")).unwrap() = etcd.urls().remove(0);
    let lonely = lonely.started().await;
    let edge = lonely.join("edge", "west", "west").await;
    let other = etcd.plan("other").started().await;
    other.deploy(marked(&origin, "first")).await.ok();
    Api::of(&other).ok("put", "/v1/sites/gone", spec("gone", "gone.test")).await;

    etcd.members[0].kill().await;
    etcd.has_quorum().await;
    _ = other.deploy(marked(&origin, "second")).await;
    eventually("the edge moves on", async || edge.get("/").await.header("x-version") == "second").await;
    lonely.signal(Signal::STOP);
    other.run(&["site", "delete", "gone"]).await.ok();
    let now = etcd.call("kv/range", json!({ "key": "AA==" })).await.unwrap()["header"]["revision"].clone();
    etcd.call("kv/compaction", json!({ "revision": now, "physical": true })).await.unwrap();
    etcd.members[0].spawn();
    sleep(Duration::from_secs(2)).await;
    lonely.signal(Signal::CONT);
    let listed = async || Api::of(&lonely).call("get", "/v1/sites", "").await.1;
    eventually("it has caught up", async || {
        listed().await.as_array().is_some_and(|all| all.len() == 1 && all[0]["version"] == 2)
    })
    .await;
    assert!(lonely.log().contains("reading the control state anew"));
}

#[tokio::test]
async fn a_control_node_that_does_not_fit_the_others_is_refused() {
    let (etcd, elsewhere) = (Etcd::start().await, tempfile::TempDir::new().unwrap());
    let first = etcd.plan("first").started().await;
    std::fs::write(elsewhere.path().join("key"), "ab".repeat(32)).unwrap();
    let cases = [
        ("--object-store", Some(format!("file://{}", elsewhere.path().display())), "does not share the object store"),
        ("--object-store", None, "does not share the object store"),
        ("--master-key", Some(format!("{}/key", elsewhere.path().display())), "master key is not the one"),
        ("--master-key", None, "share a --master-key"),
        ("--name", Some("first".to_owned()), "already has a node named first"),
    ];
    for (flag, value, words) in cases {
        let mut node = etcd.plan("second");
        let at = node.arguments.iter().position(|word| word == flag).unwrap();
        node.arguments.splice(at..at + 2, value.into_iter().flat_map(|value| [flag.to_owned(), value]));
        Output::of(&mut node.command()).await.fails_in_a_sentence(&[words]);
    }
    let reaching = site(&Origin::start().await, "") + &format!("[origins.etcd]\nservers = '{}'", etcd.urls()[0]);
    first.deploy(reaching).await.fails(&["one of the fleet's own services"]);
}

#[tokio::test]
async fn etcd_may_want_a_client_certificate_or_a_password() {
    let (by_certificate, by_password) = tokio::join!(Etcd::with_tls(true), Etcd::with_tls(false));
    let plan = |etcd: &Etcd, flags: &[(&str, &str)]| {
        let mut node = etcd.plan("control");
        let files = [("--etcd-ca", "ca.pem")].iter().chain(flags);
        node.arguments.extend(files.map(|(flag, file)| format!("{flag}={}", etcd.members[0].path(file))));
        node
    };
    by_password.has_quorum().await;
    let setup = [
        ("user/add", json!({"name": "root", "password": "other"})),
        ("user/add", json!({"name": "cdn", "password": "pass word"})),
        ("role/add", json!({"name": "cdn"})),
        // From /selvedge/ to /selvedge0.
        (
            "role/grant",
            json!({"name": "cdn", "perm": {"permType": "READWRITE", "key": "L3NlbHZlZGdlLw==", "range_end": "L3NlbHZlZGdlMA=="}}),
        ),
        ("user/grant", json!({"user": "cdn", "role": "cdn"})),
        ("user/grant", json!({"user": "root", "role": "root"})),
        ("enable", json!({})),
    ];
    for (path, body) in setup {
        by_password.call(&format!("auth/{path}"), body).await.expect(path);
    }
    let with_password = |file: &str, text: &str| {
        std::fs::write(by_password.members[0].path(file), text).unwrap();
        let mut node = plan(&by_password, &[("--etcd-password-file", file)]);
        node.arguments.push("--etcd-user=cdn".to_owned());
        node
    };
    let refused = async |node: Node, words| Output::of(&mut node.command()).await.fails(&[words]);
    let works = async |node: Node| {
        let node = node.started().await;
        Api::of(&node).ok("put", "/v1/sites/a", spec("a", "a.test")).await
    };
    tokio::join!(
        refused(plan(&by_certificate, &[]), "etcd has no quorum or cannot be reached"),
        refused(with_password("wrong", "guess"), "authentication failed"),
        works(plan(&by_certificate, &[("--etcd-cert", "cert.pem"), ("--etcd-key", "key.pem")])),
        works(with_password("right", "\u{feff}pass word\r\n")),
    );
}
