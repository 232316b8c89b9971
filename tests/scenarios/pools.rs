//! An origin with several servers.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use futures_util::future::{join_all, try_join_all};
use hickory_proto::op::Message;
use hickory_proto::rr::{Record, RecordType};
use rcgen::{CertificateParams, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::SingleCertAndKey;
use selvedge_net::tls;

use super::origins::deploy_servers;
use crate::lab::authority;
use crate::lab::{Gate, Lab, Origin, Reply, eventually, new_address, site};

/// Servers that answer with their letter. `settings` continues the origin's table, with `{a}` for a server's URL.
async fn pool(settings: &str) -> (Lab, [Origin; 3]) {
    let (lab, servers) = (Lab::new().await, [Origin::start().await, Origin::start().await, Origin::start().await]);
    let mut settings = settings.to_owned();
    for (server, letter) in servers.iter().zip(["a", "b", "c"]) {
        server.answer(move |_| Reply::ok(letter, &[]));
        settings = settings.replace(&format!("{{{letter}}}"), &format!("'{}'", server.url()));
    }
    deploy_servers(&lab.node, &lab.origin, &settings).await.ok();
    (lab, servers)
}

async fn letters(lab: &Lab, count: usize) -> String {
    let mut letters = String::new();
    for _ in 0..count {
        letters += &lab.text("/").await;
    }
    letters
}

#[tokio::test]
async fn turns_are_spread_evenly_by_weight() {
    let (lab, _servers) = pool("[{ url = {a}, weight = 3 }, {b}, { url = {c}, weight = 2 }]").await;
    assert_eq!(letters(&lab, 12).await, "acabcaacabca");
}

#[tokio::test]
async fn least_time_avoids_a_server_that_has_requests_waiting() {
    let (lab, servers) = pool("[{a}, {b}]\nbalance = 'least-time'").await;
    let gate = servers[0].gated(|_, gate| Reply::ok("a", &[]).after(gate));
    let slow = lab.get("/slow").later();
    servers[0].has_seen(1).await;
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    gate.open();
    slow.await.unwrap();
    assert_eq!(letters(&lab, 8).await, "bbbbbbbb");
}

#[tokio::test]
async fn a_sticky_client_keeps_its_server_and_only_a_failed_servers_clients_move() {
    for (key, header, prefix) in [("cookie:id", "cookie", "other=1; id="), ("header:X-User", "x-user", "")] {
        let (lab, servers) = pool(&format!("[{{a}}, {{b}}, {{c}}]\nsticky = '{key}'")).await;
        let all = async || {
            join_all((0..30).map(async |user| lab.get("/").header(header, &format!("{prefix}{user}")).await.text()))
                .await
        };
        let before = all().await;
        assert!(before == all().await && before.iter().collect::<BTreeSet<_>>().len() == 3);
        servers[1].answer(|_| Reply::status(503, "", &[]));
        all().await;
        assert!(before.iter().zip(all().await).all(|(was, is)| if was == "b" {
            is == "a" || is == "c"
        } else {
            *was == is
        }));
    }
    let (lab, _servers) = pool("[{a}, {b}, {c}]\nsticky = 'address'").await;
    assert_eq!(letters(&lab, 6).await.chars().collect::<BTreeSet<_>>().len(), 1);
}

#[tokio::test]
async fn a_failing_server_costs_no_safe_request_and_is_soon_left_alone() {
    let (lab, servers) = pool("[{a}, {b}]").await;
    servers[0].answer(|_| Reply::status(503, "", &[]));
    assert_eq!((lab.get("/").method("POST").await.status, servers[1].count()), (503, 0), "a POST was repeated");
    assert_eq!((letters(&lab, 10).await.as_str(), servers[0].count()), ("bbbbbbbbbb", 3));
}

#[tokio::test]
async fn neither_one_broken_page_nor_a_visitors_protocol_takes_a_server_out() {
    let (lab, servers) = pool("[{a}]\nbackup = 'spare'\n[origins.spare]\nservers = [{c}]").await;
    servers[0].answer(|seen| match (seen.method.as_str(), seen.target.as_str()) {
        ("PRI", _) => Reply::default().hang_up(),
        (_, target) => Reply::status(if target == "/broken" { 503 } else { 200 }, "a", &[]),
    });
    assert_eq!(letters(&lab, 1).await, "a");
    for _ in 0..5 {
        lab.get("/broken").method("POST").await;
        lab.get("/").method("POST").header("content-type", "application/grpc").body("call").await;
    }
    assert_eq!(letters(&lab, 2).await, "aa");
}

#[tokio::test]
async fn a_server_at_its_cap_is_passed_over_for_one_with_room() {
    let (lab, servers) = pool("[{a}, {b}]\nmax_connections = 2").await;
    let gate = servers[0].gated(|_, gate| Reply::ok("a", &[]).after(gate));
    let mut held = Vec::new();
    for count in 1..=2 {
        held.push(lab.get(&format!("/{count}")).later());
        servers[0].has_seen(count).await;
        assert_eq!(letters(&lab, 1).await, "b");
    }
    assert_eq!(letters(&lab, 4).await, "bbbb");
    gate.open();
    assert!(try_join_all(held).await.unwrap().iter().all(|answer| answer.text() == "a"));
}

#[tokio::test]
async fn probes_find_a_server_that_hangs_at_its_cap() {
    let settings = "[{a}]\nmax_connections = 1\nhealth = { path = '/up', interval_ms = 300 }";
    let (lab, servers) = pool(settings).await;
    let gate = Gate::default();
    let closed = gate.clone();
    servers[0].answer(move |seen| match seen.target.as_str() {
        "/up" => Reply::ok("", &[]),
        _ => Reply::ok("a", &[]).after(&closed),
    });
    let held = lab.get("/held").later();
    eventually("it is at its cap", async || servers[0].all().iter().any(|seen| seen.target == "/held")).await;
    servers[0].gated(|_, gate| Reply::ok("", &[]).after(gate));
    eventually("its probes fail", async || lab.node.log().contains("fails its health check")).await;
    gate.open();
    assert_eq!(held.await.unwrap().text(), "a");
}

#[tokio::test]
async fn retries_stay_within_their_budget() {
    let (lab, servers) = pool("[{a}, {b}, {c}]\nretry_budget = 10").await;
    servers.iter().for_each(|server| server.answer(|_| Reply::status(502, "", &[])));
    letters(&lab, 100).await;
    let asked: usize = servers.iter().map(Origin::count).sum();
    assert!((110..=120).contains(&asked), "{asked}");
}

#[tokio::test]
async fn probes_take_a_server_out_and_back_and_the_backup_serves_when_none_is_left() {
    let (lab, servers) = pool(
        "[{a}, {b}]\nbackup = 'spare'\nhealth = { path = '/up', interval_ms = 300 }\n[origins.spare]\nservers = [{c}]",
    )
    .await;
    let set = |at: usize, letter: &'static str, status| {
        servers[at].answer(move |seen| Reply::status(if seen.target == "/up" { status } else { 200 }, letter, &[]))
    };
    set(0, "a", 500);
    eventually("a is out", async || letters(&lab, 4).await == "bbbb").await;
    set(1, "b", 404);
    eventually("the backup serves", async || letters(&lab, 4).await == "cccc").await;
    set(0, "a", 200);
    eventually("a is back", async || letters(&lab, 4).await == "aaaa").await;
    assert!(servers[0].all().iter().all(|seen| seen.header("host") == "www.example.test"));
    assert!(servers[2].all().iter().all(|seen| seen.target != "/up"), "an origin was probed unasked");
}

#[tokio::test]
async fn the_backup_takes_even_the_first_request_that_reaches_no_server() {
    let (lab, servers) =
        pool(&format!("['http://{}:1']\nbackup = 'spare'\n[origins.spare]\nservers = [{{c}}]", new_address())).await;
    assert_eq!(lab.get("/").method("POST").body("order").await.text(), "c");
    assert_eq!(servers[2].last().body, b"order");
}

#[tokio::test]
async fn no_more_connections_are_opened_than_the_cap() {
    let (lab, servers) = pool("[{a}]\nmax_connections = 2").await;
    let gate = servers[0].gated(|_, gate| Reply::ok("a", &[]).after(gate));
    let visits: Vec<_> = (0..12).map(|number| lab.get(&format!("/{number}")).later()).collect();
    servers[0].has_seen(2).await;
    gate.open();
    assert!(try_join_all(visits).await.unwrap().iter().all(|answer| answer.text() == "a"));
    assert_eq!(servers[0].all().iter().filter(|seen| !seen.reused).count(), 2);

    deploy_servers(&lab.node, &lab.origin, &format!("['{}']\nmax_connections = 1\ntimeout_ms = 500", servers[0].url()))
        .await
        .ok();
    servers[0].answer(|_| Reply::chunked(&["Content-Type: text/event-stream"]).wait(&Gate::default()));
    let _holder = lab.get("/events").open().await.unwrap();
    assert_eq!(lab.get("/next").await.status, 503);
}

/// Answers every name with the address that is in the cell, for one second.
async fn name_server(address: Arc<Mutex<IpAddr>>) -> String {
    let socket = tokio::net::UdpSocket::bind((new_address(), 0)).await.unwrap();
    let (own, mut packet) = (socket.local_addr().unwrap().to_string(), [0; 512]);
    tokio::spawn(async move {
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            let mut reply = Message::from_vec(&packet[..length]).unwrap().into_response();
            if reply.queries[0].query_type == RecordType::A {
                reply.answers.push(Record::from_rdata(
                    reply.queries[0].name.clone(),
                    1,
                    (*address.lock().unwrap()).into(),
                ));
            }
            socket.send_to(&reply.to_vec().unwrap(), client).await.unwrap();
        }
    });
    own
}

#[tokio::test]
async fn a_name_is_resolved_again_when_its_ttl_ends_although_connections_are_open() {
    let old = Origin::start().await;
    let (new, address) = (
        Origin::listen((new_address(), old.address.port()).into(), None).await,
        Arc::new(Mutex::new(old.address.ip())),
    );
    let lab = Lab::with(&["--resolver", &name_server(address.clone()).await], "").await;
    deploy_servers(&lab.node, &lab.origin, &format!("['http://origin.lab.example:{}']", old.address.port())).await.ok();
    old.answer(|_| Reply::ok("o", &[]));
    new.answer(|_| Reply::ok("n", &[]));
    assert_eq!(letters(&lab, 4).await, "oooo");
    *address.lock().unwrap() = new.address.ip();
    eventually("the new address is used", async || letters(&lab, 4).await == "nnnn").await;
}

#[tokio::test]
async fn an_origin_can_have_its_own_host_name_authority_and_client_certificate() {
    let (lab, ca) = (Lab::new().await, authority());
    let issue = |name: &str| {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ca).unwrap().pem(), key.serialize_pem())
    };
    let (server, client, mut roots) = (issue("inner.test"), issue("edge.test"), rustls::RootCertStore::empty());
    roots.add(ca.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider()).build().unwrap();
    let own = Arc::new(SingleCertAndKey::from(tls::certified_key(&server.0, &server.1).unwrap()));
    let config = tls::server().unwrap().with_client_cert_verifier(clients).with_cert_resolver(own);
    let origin = Origin::listen((new_address(), 0).into(), Some(Arc::new(config).into())).await;
    for (name, pem) in
        [("ca.pem", &ca.pem()), ("client.pem", &client.0), ("client.key", &client.1), ("other.key", &server.1)]
    {
        lab.node.write(name, pem.replace('\n', "\r\n"));
    }
    let deploy = async |rest: &str| {
        deploy_servers(
            &lab.node,
            &lab.origin,
            &format!("['https://{}']\nhost = 'shop.internal'\nsni = 'inner.test'\n{rest}", origin.address),
        )
        .await
    };

    deploy("ca = 'ca.pem'").await.ok();
    assert_eq!(lab.get("/a").await.status, 502);
    deploy("ca = 'client.key'").await.fails(&[":8:6", "no certificate"]);
    deploy("client_certificate = 'client.pem'\nclient_key = 'other.key'")
        .await
        .fails(&[":9:14", "not a certificate and its key"]);
    deploy("ca = 'ca.pem'\nclient_certificate = 'client.pem'\nclient_key = 'client.key'").await.ok();
    assert_eq!(lab.get("/a").await.status, 200);
    assert_eq!(
        [origin.last().header("host"), origin.last().header("x-forwarded-host")],
        ["shop.internal", "www.example.test"]
    );

    let shown = crate::lab::Api::of(&lab.node).call("get", "/v1/sites/lab", "").await.1;
    assert_eq!(shown["spec"]["origins"]["main"]["client_key"], "");
    let stored = std::fs::read(lab.node.dir().join("control.redb")).unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("PRIVATE KEY"));
}

#[tokio::test]
async fn the_sites_own_page_is_shown_for_our_errors_and_not_for_the_origins() {
    let lab = Lab::new().await;
    lab.node.write("down.html", "<h1>Back soon</h1>");
    lab.node.deploy(format!("error_page = 'down.html'\n{}", site(&lab.origin, ""))).await.ok();
    lab.origin
        .answer(|seen| if seen.target == "/own" { Reply::status(500, "own", &[]) } else { Reply::default().hang_up() });
    let down = lab.get("/a").await;
    assert_eq!(
        (down.status, down.text(), down.header("cache-control")),
        (502, "<h1>Back soon</h1>".into(), "no-store".into())
    );
    assert_eq!(lab.text("/own").await, "own");
}
