//! Reaching origins: pools, failures, TLS, and the guard against private addresses.

use std::sync::Arc;

use rcgen::{CertificateParams, CertifiedIssuer, KeyPair};
use rustls::sign::SingleCertAndKey;
use selvedge_net::tls;
use tokio_rustls::TlsAcceptor;

use crate::lab::{Gate, Lab, Node, Origin, Reply, authority, new_address, site};

pub async fn deploy_servers(node: &Node, origin: &Origin, servers: &str) -> crate::lab::Output {
    node.deploy(site(origin, "").replace(&format!("['{}']", origin.url()), servers)).await
}

#[tokio::test]
async fn connections_are_reused_and_only_a_safe_request_is_repeated_when_one_breaks() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| if seen.reused { Reply::default().hang_up() } else { Reply::ok("", &[]) });
    for _ in 0..6 {
        assert_eq!(lab.get("/a").await.status, 200);
    }
    let before = lab.origin.count();
    assert!(before > 6, "no connection was reused");
    assert_eq!((lab.get("/a").method("POST").await.status, lab.origin.count()), (502, before + 1));
}

#[tokio::test]
async fn servers_take_turns_and_one_that_is_down_is_skipped() {
    let (lab, second) = (Lab::new().await, Origin::start().await);
    let servers = format!("['{}', 'http://{}:1', '{}']", lab.origin.url(), new_address(), second.url());
    deploy_servers(&lab.node, &lab.origin, &servers).await.ok();
    for _ in 0..12 {
        assert_eq!(lab.get("/a").method("POST").body("once").await.status, 200);
    }
    assert!(lab.origin.count() >= 3 && second.count() >= 3 && lab.origin.count() + second.count() == 12);
}

#[tokio::test]
async fn a_failing_origin_gives_502_or_504_and_the_visitor_learns_no_address() {
    let lab = Lab::new().await;
    lab.origin.answer(|seen| match seen.target.as_str() {
        "/garbage" => Reply::default().bytes("not HTTP\r\n\r\n"),
        "/switch" => Reply::head(101, &["Upgrade: other"]),
        "/stall" => Reply::chunked(&[]).chunk("half").wait(&Gate::default()),
        _ => Reply::default().wait(&Gate::default()),
    });
    assert_eq!([lab.get("/garbage").await.status, lab.get("/switch").await.status], [502, 502]);
    deploy_servers(&lab.node, &lab.origin, &format!("['{}']\ntimeout_ms = 300", lab.origin.url())).await.ok();
    assert_eq!(lab.get("/silent").await.status, 504);
    assert!(lab.get("/stall").fails().await);
    deploy_servers(&lab.node, &lab.origin, &format!("['http://{}:1']", new_address())).await.ok();
    let down = lab.get("/a").await;
    assert_eq!((down.status, down.text().as_str()), (502, "The origin cannot be reached.\n"));
}

#[tokio::test]
async fn an_origin_that_leads_back_to_the_site_is_a_loop() {
    let lab = Lab::new().await;
    deploy_servers(&lab.node, &lab.origin, &format!("['http://{}:8080']", lab.node.address)).await.ok();
    assert_eq!([lab.get("/a").await.status, lab.get("/a").method("POST").await.status], [508, 508]);
}

/// Its certificate is for `name`, or else for its own address.
pub async fn tls_origin(authority: &CertifiedIssuer<'_, KeyPair>, name: Option<&str>) -> Origin {
    let (address, key) = (new_address(), KeyPair::generate().unwrap());
    let params = CertificateParams::new([name.map_or(address.to_string(), str::to_owned)]).unwrap();
    let certified =
        tls::certified_key(&params.signed_by(&key, authority).unwrap().pem(), &key.serialize_pem()).unwrap();
    let config =
        tls::server().unwrap().with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    Origin::listen((address, 0).into(), Some(TlsAcceptor::from(Arc::new(config)))).await
}

#[tokio::test]
async fn an_https_origin_needs_a_trusted_certificate_for_its_own_name() {
    let (trusted, unknown) = (authority(), authority());
    let mut node = Node::plan_serve("control,edge", &["--allow-private", "127.0.0.0/8"]);
    let roots = node.home.path().join("roots.pem");
    std::fs::write(&roots, trusted.pem()).unwrap();
    node.environment.push(("SSL_CERT_FILE".into(), roots.display().to_string()));
    node.start().await;
    for (authority, name, status) in [(&trusted, None, 200), (&trusted, Some("other.test"), 502), (&unknown, None, 502)]
    {
        let origin = tls_origin(authority, name).await;
        deploy_servers(&node, &origin, &format!("['https://{}']", origin.address)).await.ok();
        assert_eq!((node.get("/a").await.status, origin.count()), (status, usize::from(status == 200)), "{name:?}");
    }
}

#[tokio::test]
async fn a_private_origin_is_refused_by_address_and_by_name_until_its_range_is_allowed() {
    let mut control = Node::plan_serve("control", &[]).started().await;
    let (edge, origin) =
        (control.join("edge", "west", "west").await, Origin::listen(([127, 0, 0, 1], 0).into(), None).await);
    control.deploy(site(&origin, "")).await.fails(&["site.toml:5:12", "private address", "--allow-private"]);

    deploy_servers(&control, &origin, &format!("['http://localhost:{}']", origin.address.port())).await.ok();
    let refused = edge.get("/a").await;
    assert_eq!(
        (refused.status, refused.text().as_str(), origin.count()),
        (502, "The origin's address is not allowed.\n", 0)
    );

    control.arguments.extend(["--allow-private".into(), "127.0.0.1".into()]);
    control.restart().await;
    control.run(&["node", "wait", "west"]).await.ok();
    assert_eq!([edge.get("/b").await.status, edge.get("/c").await.status], [200, 200]);

    control.arguments.truncate(control.arguments.len() - 2);
    control.restart().await;
    control.run(&["node", "wait", "west"]).await.ok();
    assert_eq!(
        [edge.get("/d").await.status, edge.get("/e").await.status],
        [502, 502],
        "pooled connections outlive the permission"
    );
}

#[tokio::test]
async fn the_fleets_own_listeners_are_closed_even_in_an_allowed_range() {
    let lab = Lab::new().await;
    for port in [8090, 8091] {
        let servers = format!("['https://{}:{port}']", lab.node.address);
        deploy_servers(&lab.node, &lab.origin, &servers).await.fails(&["fleet's own services"]);
    }
}
