//! Moving a live site here: certificates by DNS before the move, and `site check`.

use crate::lab::{HOST, Node, Origin, Pebble, Reply, Server, eventually, short, site, unbound};

/// The authority and the control plane ask a resolver that has everything from the fleet's DNS.
async fn fleet() -> (Node, Pebble, Origin, Server) {
    let mut node = Node::plan_serve("control,dns,edge", &["--allow-private", "127.0.0.0/8"]);
    let resolver = unbound(node.address, &[]).await;
    let socket = format!("{}:8053", resolver.address);
    node.arguments.extend(["--resolver".to_owned(), socket.clone()]);
    let (node, pebble) = tokio::join!(node.started(), Pebble::start(&socket, 86_400));
    (node, pebble, Origin::start().await, resolver)
}

#[tokio::test]
async fn a_hosted_zone_gives_certificates_and_wildcards_before_its_hosts_are_switched() {
    let (node, pebble, origin, _resolver) = fleet().await;
    node.import("example.test", "@ NS ns.example.\nwww A 192.0.2.1\n*.app CNAME www").await.ok();
    node.deploy(site(&origin, "").replace(HOST, "www.example.test', '*.app.example.test")).await.ok();
    let check = async || node.operate("site check lab").await;
    assert!(!check().await.status.success());
    pebble.enable(&node, &[]).await;
    for host in [HOST, "any.app.example.test"] {
        eventually("it is served", async || node.get("/").host(host).trusting(pebble.root()).attempt().await.is_ok())
            .await;
    }
    let said = check().await.ok();
    assert!(said.contains("it leads to 192.0.2.1") && said.contains("from CN=Pebble"), "{said}");
    assert!(short(node.address, "_acme-challenge.www.example.test TXT").await.is_empty());
    origin.answer(|_| Reply::status(500, "", &[]));
    let said = check().await;
    assert!(!said.status.success() && said.stdout.contains("it answers / with 500"), "{said:?}");
}

#[tokio::test]
async fn a_cname_in_outside_dns_is_enough_for_a_wildcard() {
    let (node, pebble, origin, _resolver) = fleet().await;
    node.operate("settings set platform_domain=cdn.test name_servers=ns.cdn.test").await.ok();
    // This zone stands in for the customer's provider. An alias hides the challenge that it would otherwise have.
    node.import("shop.test", "_acme-challenge CNAME ns.cdn.test.").await.ok();
    node.deploy(site(&origin, "").replace(HOST, "*.shop.test")).await.ok();
    pebble.enable(&node, &[]).await;
    let problem = async || node.json(&["certificate", "list", "lab"]).await[0]["problem"].to_string();
    let advice = "_acme-challenge.shop.test. CNAME shop.test._acme.cdn.test.";
    eventually("it tells what to add", async || problem().await.contains(advice)).await;
    node.import("shop.test", advice).await.ok();
    node.operate("certificate retry lab").await.ok();
    eventually("it is served", async || {
        node.get("/").host("a.shop.test").trusting(pebble.root()).attempt().await.is_ok()
    })
    .await;
}
