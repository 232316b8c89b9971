//! Owners within a PoP, shields in regions, and relays.

use std::collections::BTreeSet;

use futures_util::future::{join_all, try_join_all};
use http_body_util::BodyExt;
use rustix::process::Signal;

use super::origins::deploy_servers;
use crate::lab::{Answer, FRESH, Fleet, Gate, Node, Origin, PATIENCE, Reply, content, eventually, site};

struct Pop {
    control: Node,
    edges: Vec<Node>,
    origin: Origin,
}

impl Pop {
    async fn of(edges: usize) -> Self {
        let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
        let edges =
            join_all((0..edges).map(async |number| control.join("edge", &format!("e{number}"), "west").await)).await;
        control.deploy(site(&origin, "")).await.ok();
        // Each was ready when those before it could reach it, and now all must reach all.
        join_all((0..edges.len()).map(async |number| control.run(&["node", "wait", &format!("e{number}")]).await.ok()))
            .await;
        Self { control, edges, origin }
    }
}

/// The nodes that an answer came through, starting at the origin's end.
fn path(answer: &Answer) -> Vec<String> {
    answer
        .header("cache-status")
        .split(", ")
        .map(|member| member.split(';').next().unwrap().replace("selvedge-", ""))
        .collect()
}

#[tokio::test]
async fn a_thousand_clients_over_four_edges_cause_one_origin_request() {
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: Some(8192),
            ..rustix::process::getrlimit(rustix::process::Resource::Nofile)
        },
    )
    .unwrap();
    let pop = Pop::of(4).await;
    let gate = pop.origin.gated(|_, gate| Reply::chunked(&[FRESH]).chunk("one ").wait(gate).chunk("copy").chunk(""));
    let responses = try_join_all((0..1000).map(|client| pop.edges[client % 4].get("/cold").open())).await.unwrap();
    gate.open();
    let answers = try_join_all(responses.into_iter().map(Answer::read)).await.unwrap();
    assert!(answers.iter().all(|answer| answer.text() == "one copy"));
    assert_eq!(pop.origin.count(), 1);
}

#[tokio::test]
async fn each_object_has_one_owner_and_is_copied_to_other_edges_once_it_is_hot() {
    let (pop, mut owners) = (Pop::of(3).await, BTreeSet::new());
    for number in 0..24 {
        let answers = join_all(pop.edges.iter().map(|edge| edge.get(&format!("/{number}")).into_future())).await;
        let named: BTreeSet<_> = answers.iter().map(|answer| path(answer)[0].clone()).collect();
        assert_eq!(named.len(), 1, "{answers:?}");
        owners.extend(named);
    }
    assert_eq!((owners.len(), pop.origin.count()), (3, 24));

    let owner = path(&pop.edges[0].get("/warm").await)[0].clone();
    let other = &pop.edges[if owner == "e1" { 2 } else { 1 }];
    let mut statuses = Vec::new();
    for _ in 0..3 {
        statuses.push(other.get("/warm").await.cache_status());
    }
    assert_eq!(statuses, ["fwd=uri-miss; stored=?0", "fwd=uri-miss; stored", "hit"]);
    pop.control.purge(&["--url", "/warm"]).await.ok();
    assert_eq!(other.get("/warm").await.text(), "v26");
}

#[tokio::test]
async fn a_dead_or_hung_owner_costs_no_request() {
    let mut pop = Pop::of(3).await;
    pop.edges[1].kill().await;
    pop.edges[2].signal(Signal::STOP);
    let answers = join_all((0..20).map(|number| pop.edges[0].get(&format!("/{number}")).into_future())).await;
    assert!(answers.iter().all(|answer| answer.status == 200 && path(answer) == ["e0"]), "{answers:?}");
}

#[tokio::test]
async fn a_body_goes_on_from_the_origin_when_its_shield_dies_unless_it_has_changed() {
    let mut fleet = Fleet::new().await;
    fleet.origin.answer(|seen| match (seen.number, seen.target.as_str()) {
        (1 | 2, _) => Reply::chunked(&[FRESH]).chunk("one ").wait(&Gate::default()),
        (_, "/same") => Reply::chunked(&[FRESH]).chunk("on").chunk("e two").chunk(""),
        _ => Reply::chunked(&[FRESH]).chunk("uno dos").chunk(""),
    });
    let mut responses =
        try_join_all(["/same", "/changed"].map(|target| fleet.edges[0].get(target).open())).await.unwrap();
    for response in &mut responses {
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "one ");
    }
    fleet.shield.kill().await;
    let rest = join_all(responses.into_iter().map(Answer::read)).await;
    assert!(rest[0].as_ref().unwrap().text() == "two" && rest[1].is_err(), "{rest:?}");
    assert_eq!(fleet.edges[0].get("/same").await.text(), "one two");
}

#[tokio::test]
async fn a_slow_origin_causes_no_bypass_and_a_slow_shield_does() {
    let fleet = Fleet::new().await;
    let gate = fleet.origin.gated(|_, gate| Reply::ok("late", &[FRESH]).after(gate));
    let waiting = fleet.edges[0].get("/slow").later();
    // Longer than it takes to find a node dead.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    gate.open();
    assert_eq!(
        (path(&waiting.await.unwrap()), fleet.origin.count()),
        (vec!["shield".to_owned(), "west".to_owned()], 1)
    );

    eventually("the shield is found slow", async || {
        fleet.shield.signal(Signal::STOP);
        tokio::time::sleep(std::time::Duration::from_millis(1000)).await;
        fleet.shield.signal(Signal::CONT);
        fleet.edges[0].log().contains("shield is slow")
    })
    .await;
    assert_eq!(path(&fleet.edges[0].get("/other").await), ["west"]);
}

#[tokio::test]
async fn uncacheable_traffic_takes_the_short_way_and_a_write_still_reaches_the_shields_copy() {
    let fleet = Fleet::new().await;
    let [west, east] = &fleet.edges;
    assert_eq!(west.get("/a").await.text(), "v1");
    assert_eq!(path(&west.get("/a").method("POST").await), ["west"]);
    assert_eq!([west.get("/a").await.text(), east.get("/a").await.text()], ["v3", "v3"]);

    fleet.origin.number_with(&["Cache-Control: private"]);
    assert_eq!(path(&west.get("/mine").header("authorization", "me").await), ["west"]);
    assert_eq!([path(&west.get("/b").await).len(), path(&west.get("/b").await).len()], [2, 1]);
}

#[tokio::test]
async fn an_edge_prefers_its_own_regions_shields_and_shares_objects_among_them_by_weight() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let (mut light, mut heavy, _far) = tokio::join!(
        control.join_with("shield", "light", &["--region", "eu", "--weight", "1"]),
        control.join_with("shield", "heavy", &["--region", "eu", "--weight", "1000000"]),
        control.join_with("shield", "far", &["--region", "us", "--weight", "1000000000"]),
    );
    let edge = control.join_with("edge", "paris", &["--region", "eu"]).await;
    control.deploy(site(&origin, "")).await.ok();
    let mut number = 0;
    let mut shield = async || {
        number += 1;
        path(&edge.get(&format!("/{number}")).await)[0].clone()
    };
    assert_eq!([shield().await, shield().await, shield().await], ["heavy"; 3]);
    heavy.kill().await;
    eventually("the other takes over", async || shield().await == "light").await;
    light.kill().await;
    eventually("the other region takes over", async || shield().await == "far").await;
}

#[tokio::test]
async fn rules_hold_at_the_shield_too() {
    let fleet = Fleet::new().await;
    fleet.control.deploy(site(&fleet.origin, "[[rules]]\ncache = { ttl = 600, key.headers = ['x-team'] }")).await.ok();
    fleet.origin.number_with(&[]);
    let fetch = async |edge: usize, team| fleet.edges[edge].get("/a").header("x-team", team).await.text();
    assert_eq!(
        [fetch(0, "a").await, fetch(1, "a").await, fetch(1, "b").await, fetch(0, "b").await],
        ["v1", "v1", "v2", "v2"]
    );
}

#[tokio::test]
async fn an_origin_behind_a_pop_is_reached_only_through_that_pop() {
    let mut fleet = Fleet::new().await;
    deploy_servers(&fleet.control, &fleet.origin, &format!("['{}']\nvia = 'east'", fleet.origin.url())).await.ok();
    let west = &fleet.edges[0];
    assert_eq!(west.get("/a").await.text(), "v1");
    west.get("/b").method("PUT").body("upload").await;
    assert_eq!((fleet.origin.last().method.as_str(), fleet.origin.last().body.as_slice()), ("PUT", &b"upload"[..]));
    assert_eq!(west.get("/c").method("HEAD").await.header("content-length"), "2");
    super::tunnels::check_websocket(west, &fleet.origin).await;

    fleet.edges[1].kill().await;
    let asked = fleet.origin.count();
    assert_eq!((fleet.edges[0].get("/d").await.status, fleet.origin.count()), (502, asked));
}

#[tokio::test]
async fn a_soft_purge_is_not_undone_by_the_stale_copy_of_a_parent() {
    let fleet = Fleet::new().await;
    let lasting = "Cache-Control: max-age=600, stale-while-revalidate=60, stale-if-error=60";
    fleet.origin.answer(move |seen| match seen.number {
        1 => Reply::ok("old", &[lasting, "ETag: \"a\""]),
        2 => Reply::status(503, "", &[]),
        _ => Reply::ok("new", &[lasting]),
    });
    fleet.edges[0].get("/a").await;
    fleet.control.purge(&["--all", "--soft"]).await.ok();
    for edge in fleet.edges.iter().rev() {
        eventually("the new copy comes", async || {
            let answer = edge.get("/a").await;
            assert!(!answer.headers.keys().any(|name| name.as_str().starts_with("selvedge")));
            answer.text() == "new"
        })
        .await;
    }
}

#[tokio::test]
async fn a_write_reaches_the_hot_copies_of_its_pop() {
    let pop = Pop::of(3).await;
    for writer in &pop.edges {
        let mut old = String::new();
        for edge in pop.edges.iter().cycle().take(9) {
            old = edge.get("/a").await.text();
        }
        writer.get("/a").method("PUT").body("new").await;
        for edge in &pop.edges {
            assert_ne!(edge.get("/a").await.text(), old);
        }
    }
}

#[tokio::test]
async fn a_client_that_stalls_holds_up_no_other_on_an_edge_that_does_not_own_the_object() {
    let pop = Pop::of(2).await;
    pop.origin.answer(|_| Reply::ok(content(48 << 20, 1), &[FRESH]));
    for edge in &pop.edges {
        let (stalled, eager) = tokio::join!(edge.get("/film").open(), edge.get("/film").into_future());
        assert!(eager.body == content(48 << 20, 1));
        assert!(Answer::read(stalled.unwrap()).await.unwrap().body == eager.body);
        pop.control.purge(&["--all"]).await.ok();
    }
}

#[tokio::test]
async fn early_hints_come_through_a_shield_before_the_origin_has_its_answer() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let fleet = Fleet::new().await;
    let gates = [Gate::default(), Gate::default()];
    let [first, second] = gates.clone();
    fleet.origin.answer(move |_| {
        let early = Reply::head(103, &["Link: </a.css>"]).wait(&first);
        let early = early.bytes("HTTP/1.1 103 Early Hints\r\nLink: </b.css>\r\n\r\n").wait(&second);
        early.bytes(format!("HTTP/1.1 200 OK\r\n{FRESH}\r\nContent-Length: 9\r\n\r\nthe\npage\n"))
    });
    let mut stream = tokio::net::TcpStream::connect((fleet.edges[0].address, 8080)).await.unwrap();
    stream.write_all(b"GET /a HTTP/1.1\r\nHost: www.example.test\r\n\r\n").await.unwrap();
    let mut lines = BufReader::new(stream).lines();
    let mut gates = gates.iter();
    for wanted in ["link: </a.css>", "link: </b.css>", "page"] {
        while tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap() != wanted {}
        gates.next().inspect(|gate| gate.open());
    }
    let hit = fleet.edges[0].get("/a").await;
    assert_eq!([hit.text(), hit.header("link"), path(&hit).join(" ")], ["the\npage\n", "", "shield west"]);
    assert_eq!(fleet.origin.count(), 1);
}
