//! Certificates from ACME and by upload, and TLS sessions.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{HandshakeKind, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::lab::{Fleet, HOST, Lab, NameServer, Node, Origin, Pebble, authority, eventually, issue, site};

async fn listed(control: &Node) -> Value {
    control.json(&["certificate", "list", "lab"]).await
}

#[tokio::test]
async fn acme_gives_each_host_a_certificate_through_any_edge_and_renews_it() {
    let (fleet, names) = tokio::join!(Fleet::new(), NameServer::start());
    let (pebble, control) = (Pebble::start(&names.socket(), 30).await, &fleet.control);
    names.point(HOST, fleet.edges[0].address).await;
    names.point("example.test", fleet.edges[1].address).await;
    let hosts = format!("{HOST}', 'example.test', '*.example.test");
    control.deploy(site(&fleet.origin, "").replace(HOST, &hosts).replace("https_redirect = false", "")).await.ok();
    assert!(listed(control).await[0]["problem"].as_str().unwrap().contains("has not given an ACME account"));
    pebble.enable(control, &["--email", "ops@example.test"]).await;
    for (edge, host) in fleet.edges.iter().zip(["example.test", HOST]) {
        eventually("it is served", async || edge.get("/a").host(host).trusting(pebble.root()).attempt().await.is_ok())
            .await;
    }
    let first = listed(control).await;
    assert!(first[0]["source"] == "acme" && first[2]["problem"].as_str().unwrap().contains("wildcard"), "{first}");
    assert!(fleet.origin.all().iter().all(|seen| seen.target == "/a"));
    fleet.edges[0].get("/.well-known/acme-challenge/not-ours").await;
    assert_eq!(
        fleet.origin.last().target,
        "/.well-known/acme-challenge/not-ours",
        "it is not redirected to HTTPS either"
    );

    eventually("it is renewed", async || listed(control).await[0]["expires"].as_i64() > first[0]["expires"].as_i64())
        .await;
    assert_eq!(fleet.edges[0].get("/a").trusting(pebble.root()).await.status, 200);
    for (node, has_keys) in [(&fleet.edges[0], true), (&fleet.shield, false), (&fleet.dns, false), (control, false)] {
        let stored =
            ["node.redb", "control.redb"].map(|file| std::fs::read(node.dir().join(file)).unwrap_or_default()).concat();
        assert_eq!(String::from_utf8_lossy(&stored).contains("PRIVATE KEY"), has_keys);
        assert!(!node.log().contains("PRIVATE KEY"));
    }
}

#[tokio::test]
async fn a_host_that_fails_waits_says_why_and_orders_keep_to_the_pace() {
    let (lab, names) = tokio::join!(Lab::new(), NameServer::start());
    let (pebble, node) = (Pebble::start(&names.socket(), 86_400).await, &lab.node);
    let orders = || pebble.0.log().matches("Added order").count();
    pebble.enable(node, &["--orders-per-hour", "3"]).await;
    eventually("it fails", async || listed(node).await[0]["problem"].is_string()).await;
    let failed = listed(node).await[0].clone();
    assert!(failed["problem"].as_str().unwrap().contains("could not confirm the host"), "{failed}");
    assert!(failed["next_try"].as_i64().unwrap() > selvedge_model::now() + 30 && orders() == 1);
    assert_eq!(lab.get("/a").h2(true).await.status, 200, "the fleet's own certificate serves meanwhile");

    for host in [HOST, "a.test", "b.test", "c.test"] {
        names.point(host, node.address).await;
    }
    node.operate("certificate retry lab").await.ok();
    eventually("it succeeds", async || listed(node).await[0]["source"] == "acme").await;
    node.deploy(site(&lab.origin, "").replace(HOST, &format!("{HOST}', 'a.test', 'b.test', 'c.test"))).await.ok();
    let issued = async || listed(node).await.as_array().unwrap().iter().filter(|it| it["source"] == "acme").count();
    eventually("one more is issued", async || issued().await == 2).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!((orders(), issued().await), (3, 2));
}

#[tokio::test]
async fn the_api_gets_a_public_name_and_certificate() {
    let (control, names) = tokio::join!(Node::control("control", &[]), NameServer::start());
    let (pebble, host) = (Pebble::start(&names.socket(), 86_400).await, "api.cdn.test");
    names.point(host, control.address).await;
    control.operate(&format!("settings set api_host={host}")).await.ok();
    pebble.enable(&control, &[]).await;
    let roots = reqwest::Certificate::from_pem_bundle(&std::fs::read(pebble.root()).unwrap()).unwrap();
    let customer = reqwest::Client::builder()
        .tls_certs_only(roots)
        .resolve(host, (control.address, 8090).into())
        .no_proxy()
        .build()
        .unwrap();
    let ask = async || {
        customer
            .get(format!("https://{host}:8090/v1/whoami"))
            .bearer_auth(&control.admin()["SELVEDGE_TOKEN"])
            .send()
            .await
    };
    eventually("a URL and a token are enough", async || ask().await.is_ok_and(|answer| answer.status() == 200)).await;
    assert!(control.operate("certificate list --api").await.ok().contains("Pebble"));
    control.deploy(site(&Origin::start().await, "").replace(HOST, host)).await.fails(&["is kept for the API"]);
}

#[tokio::test]
async fn an_uploaded_certificate_is_checked_served_and_never_returned() {
    let (lab, authority) = (Lab::new().await, authority());
    let ((chain, key), (stranger, other_key), node) =
        (issue(&authority, "*.example.test"), issue(&authority, "other.test"), &lab.node);
    let both = format!("\u{feff}Bag Attributes\n{key}\n{chain}{}", authority.pem()).replace('\n', "\r\n");
    for (name, text) in [
        ("ca", &authority.pem()),
        ("chain", &chain),
        ("both", &both),
        ("stranger", &stranger),
        ("other-key", &other_key),
    ] {
        node.write(name, text);
    }
    let upload = async |files| node.operate(&format!("certificate upload lab --chain {files}")).await;
    upload("chain --key other-key").await.fails_in_a_sentence(&["key is not that of"]);
    upload("stranger --key other-key").await.fails_in_a_sentence(&["covers none of", HOST]);
    upload("other-key").await.fails_in_a_sentence(&["holds no certificate"]);
    upload("both").await.ok();
    lab.deploy("").await;
    assert_eq!(lab.get("/a").trusting(node.home.path().join("ca")).await.status, 200);
    let told = listed(node).await;
    assert!(told[0]["source"] == "uploaded" && !told.to_string().contains("KEY"));
    node.operate("certificate delete lab").await.ok();
    assert_eq!(lab.get("/a").h2(true).await.status, 200);
}

#[tokio::test]
async fn a_session_resumes_on_the_other_edges_of_its_pop_only_and_not_after_a_removal() {
    let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
    let (first, mut second, far) = tokio::join!(
        control.join("edge", "a", "west"),
        control.join("edge", "b", "west"),
        control.join("edge", "c", "east")
    );
    control.deploy(site(&origin, "")).await.ok();
    second.restart().await;
    control.operate("node wait b").await.ok();
    let visitor = || {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&control.ca).unwrap()).unwrap();
        TlsConnector::from(Arc::new(
            selvedge_net::tls::client().unwrap().with_root_certificates(roots).with_no_client_auth(),
        ))
    };
    let resumes = async |visitor: &TlsConnector, edge: &Node| {
        let mut tls = visitor
            .connect(HOST.try_into().unwrap(), TcpStream::connect((edge.address, 8443)).await.unwrap())
            .await
            .unwrap();
        tls.write_all(format!("GET / HTTP/1.1\r\nhost: {HOST}\r\n\r\n").as_bytes()).await.unwrap();
        assert!(tls.read(&mut [0; 64]).await.unwrap() > 0);
        tls.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed)
    };
    let (one, other) = (visitor(), visitor());
    assert_eq!(
        [resumes(&one, &first).await, resumes(&one, &second).await, resumes(&one, &far).await],
        [false, true, false]
    );
    resumes(&other, &first).await;
    control.operate("node remove b").await.ok();
    assert!(!resumes(&other, &first).await);
}
