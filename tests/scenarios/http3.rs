//! HTTP/3, with our own client and with others'.

use rustix::process::Signal;
use tokio::process::Command;

use crate::lab::{
    HOST, Lab, Node, Origin, Output, Reply, SLOW, VERSION, content, quic, repository, short, site, trusting,
};

#[tokio::test]
async fn the_cache_scenarios_hold_over_http_2_and_3() {
    for version in ["2", "3"] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(
            ["caching", "collapsing", "compression", "purging", "slices", "rfc"]
                .map(|module| format!("scenarios::{module}::")),
        );
        let said =
            Output::within(SLOW, command.args(["--test-threads", "3"]).env(VERSION, version).kill_on_drop(true)).await;
        assert!(said.status.success() && said.stdout.matches("... ok").count() > 30, "HTTP/{version}: {}", said.stdout);
    }
}

#[tokio::test]
async fn aioquic_and_ngtcp2_fetch_over_it_and_clients_are_told_of_it() {
    let (node, origin) = (Node::control("control,dns,edge", &[]).await, Origin::start().await);
    origin.answer(|seen| Reply::ok(format!("{} {}", seen.header("via"), String::from_utf8_lossy(&seen.body)), &[]));
    node.deploy(site(&origin, "").replace("https_redirect = false", "")).await.ok();
    let (address, tools) = (
        node.address.to_string(),
        Output::within(SLOW, &mut Command::new(repository().join("scripts/python-tools"))).await.ok(),
    );
    let mut aioquic = Command::new(format!("{tools}/../bin/python"));
    aioquic.arg(repository().join("tests/stock/over_http3.py")).arg(&address).arg(&node.ca).args([HOST, "/a", "hello"]);
    assert_eq!(Output::of(&mut aioquic).await.ok(), "200\n3 selvedge hello");

    // It names the server that it dials, unless that is an address.
    node.deploy(site(&origin, "").replace(HOST, "localhost").replace("'lab'", "'other'")).await.ok();
    let mut ngtcp2 = Command::new("gtlsclient");
    ngtcp2.args(["-q", "--exit-on-all-streams-close", "--download=.", &address, "8443", "https://localhost/file"]);
    Output::of(ngtcp2.current_dir(&node.home)).await.ok();
    assert_eq!(std::fs::read_to_string(node.home.path().join("file")).unwrap(), "3 selvedge ");

    let (visit, record) = (|| node.get("/").host("www.example.test:8443").h2(true), format!("{HOST} HTTPS"));
    assert_eq!(visit().await.header("alt-svc"), "h3=\":8443\"; ma=86400");
    assert!(short(node.address, &record).await[0].contains("alpn=\"h3,h2\""));
    node.operate("settings set announce_http3=false").await.ok();
    assert!(
        visit().await.header("alt-svc").is_empty() && short(node.address, &record).await[0].contains("alpn=\"h2\"")
    );
}

#[tokio::test]
async fn bodies_go_both_ways_a_broken_one_shows_and_a_stopping_edge_finishes_its_answers() {
    let mut lab = Lab::new().await;
    lab.origin.answer(|seen| Reply::ok(&seen.body, &[]));
    let upload = content(5 << 20, 1);
    assert_eq!(lab.get("/").h3().method("POST").body(upload.clone()).await.body, upload);
    assert!(lab.get("/").h3().method("POST").header("content-length", "9").body("short").fails().await);
    lab.origin.answer(|_| Reply::chunked(&[]).chunk("part").hang_up());
    assert!(lab.get("/broken").h3().fails().await);

    let (gate, count) =
        (lab.origin.gated(|_, gate| Reply::ok(content(1 << 20, 2), &[]).after(gate)), lab.origin.count());
    let answer = lab.get("/slow").h3().later();
    lab.origin.has_seen(count + 1).await;
    lab.node.signal(Signal::TERM);
    crate::lab::eventually("it drains", async || lab.node.log().contains("finishing")).await;
    gate.open();
    assert!(answer.await.unwrap().body == content(1 << 20, 2) && lab.node.exit().await.success());
}

#[tokio::test]
async fn a_head_that_would_never_end_is_refused_at_once() {
    let lab = Lab::new().await;
    let connection = quic::connect(lab.node.address, trusting(&lab.node.ca).unwrap(), HOST).await.unwrap();
    let (mut request, _answer) = connection.open_bi().await.unwrap();
    request.write_all(&[1, 0xbf, 0xff, 0xff, 0xff]).await.unwrap();
    assert!(request.write_all(&content(4 << 20, 0)).await.is_err());
    assert_eq!(lab.get("/").h3().await.text(), "v1");
}
