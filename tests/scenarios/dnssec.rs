//! Signed zones, as Unbound judges them.

use crate::lab::{HOST, KEY, Knot, Lab, Node, Server, dig, replies, short, unbound};

const ZONE: &str = "$TTL 300\n@ SOA ns hostmaster 1 3600 600 86400 60\n@ NS ns\n@ MX 10 Mail\nns A 192.0.2.53\n\
    *.wild TXT any\n*.hop CNAME ns\nalias CNAME www\nleaf.empty A 192.0.2.1\nold DNAME empty\nchild NS ns.example.\n";

/// Each with whether it has an answer.
const QUESTIONS: [(&str, bool); 14] = [
    ("example.test MX", true),
    ("example.test DNSKEY", true),
    ("example.test NS", true),
    ("NS.Example.Test A", true),
    ("a.b.wild.example.test TXT", true),
    ("a.hop.example.test A", true),
    ("leaf.old.example.test A", true),
    ("a.wild.example.test A", false),
    ("ns.example.test TXT", false),
    ("empty.example.test A", false),
    ("missing.example.test A", false),
    ("a.b.missing.example.test A", false),
    ("child.example.test DS", false),
    ("example.test A", false),
];

async fn validates(resolver: &Server, cases: &[(&str, bool)]) {
    let questions: Vec<_> = cases.iter().map(|(question, _)| (*question).to_owned()).collect();
    for ((question, has_answer), reply) in cases.iter().zip(replies(resolver.address, "+dnssec", &questions).await) {
        let is_valid = reply.contains("! qr rd ra ad") && reply.contains("ANSWER") == *has_answer;
        assert!(is_valid, "{question}: {reply}\n{}", resolver.log());
    }
}

#[tokio::test]
async fn unbound_validates_steered_names_and_denials_through_a_rollover() {
    let lab = Lab::new().await;
    let node = &lab.node;
    node.deploy(crate::lab::site(&lab.origin, "").replace("https_redirect = false", "")).await.ok();
    node.import("example.test", ZONE).await.ok();
    let add = async || node.json(&["zone", "key", "add", "example.test"]).await["zone"]["keys"].clone();
    let first = add().await[0].clone();
    let trusting = async |key: &serde_json::Value| unbound(node.address, &[key["ds"].as_str().unwrap()]).await;
    let steered = [
        (HOST, true),
        ("alias.example.test", true),
        ("www.example.test HTTPS", true),
        ("www.example.test AAAA", false),
    ];
    let (old, cases) = (trusting(&first).await, [&QUESTIONS[..], &steered].concat());
    validates(&old, &cases).await;
    assert_eq!(short(old.address, HOST).await, [node.address.to_string()]);
    assert!(dig(node.address, &["missing.example.test"]).await.contains("NXDOMAIN"), "without the DO bit");
    node.import("inner.example.test", "@ NS ns.example.\nwww A 192.0.2.8").await.ok();
    assert_eq!(short(old.address, "www.inner.example.test").await, ["192.0.2.8"], "an unsigned zone within it");

    let new = trusting(&add().await[1]).await;
    validates(&old, &cases).await;
    validates(&new, &cases).await;
    let remove = format!("zone key remove example.test {}", first["tag"]);
    node.operate(&remove).await.fails_in_a_sentence(&["parent's DS records"]);
    node.operate(&format!("{remove} --force")).await.ok();
    validates(&new, &cases).await;
    assert!(dig(trusting(&first).await.address, &[HOST]).await.contains("SERVFAIL"));
}

#[tokio::test]
async fn a_zone_that_its_primary_has_signed_stays_valid() {
    for policy in ["default", "hashed"] {
        let (node, mut knot) = (Node::control("control,dns", &[]).await, Knot::plan());
        knot.0.write("zone", ZONE);
        knot.start("example.test", node.address, &format!("dnssec-signing: on, dnssec-policy: {policy}")).await;
        knot.has("ns.example.test", "192.0.2.53").await;
        node.write("key", KEY);
        node.operate(&format!("zone create example.test --primary {}:8053 --key key", knot.0.address)).await.ok();
        let key = short(knot.0.address, "example.test DNSKEY").await.pop().unwrap();
        validates(&unbound(node.address, &[&format!("example.test. DNSKEY {key}")]).await, &QUESTIONS).await;
        node.operate("zone key add example.test").await.fails_in_a_sentence(&["signatures of their own"]);
    }
}
