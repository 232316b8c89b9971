//! Zones to and from Knot.

use crate::lab::{KEY, Knot, Node, dig, eventually, short};

fn zone(serial: u32, hosts: u32, rest: &str) -> String {
    let host = |number: u32| format!("h{number} A {}\n", std::net::Ipv4Addr::from(0x0a00_0000 + number));
    let hosts: String = (0..hosts).map(host).collect();
    format!("$TTL 300\n@ SOA ns.example. hostmaster {serial} 3600 600 86400 60\n@ NS ns.example.\n{hosts}{rest}\n")
}

#[tokio::test]
async fn a_large_zone_comes_from_knot_and_follows_its_notifications() {
    let (node, mut knot) = (Node::control("control,dns", &[]).await, Knot::plan());
    knot.0.write("zone", &zone(1, 100_000, "gone MX 1 h1"));
    knot.start("big.test", node.address, "notify: peer, zonefile-load: difference").await;
    knot.has("h1.big.test", "10.0.0.1").await;
    let secret = KEY.rsplit(':').next().unwrap();
    node.write("right", format!("key \"shared\" {{\r\n\talgorithm hmac-sha256;\r\n\tsecret \"{secret}\";\r\n}};\r\n"));
    node.write("wrong", KEY.replace("c2V", "AAA"));
    let create = format!("zone create big.test --primary {}:8053 --key wrong", knot.0.address);
    node.operate(&create).await.fails(&["the transfer has failed"]);
    assert!(dig(node.address, &["h1.big.test"]).await.contains("SERVFAIL"));
    node.operate("zone transfer-key big.test right").await.ok();
    assert!(node.operate("zone refresh big.test").await.ok().contains("100003 records"));
    assert_eq!(short(node.address, "h99999.big.test").await, ["10.1.134.159"]);
    node.operate("record add big.test x A 192.0.2.1").await.fails_in_a_sentence(&["is a secondary"]);

    knot.reload(&zone(2, 100_000, "new CNAME h2")).await;
    eventually("it follows", async || short(node.address, "new.big.test").await == ["10.0.0.2", "h2.big.test."]).await;
    assert!(dig(node.address, &["gone.big.test", "MX"]).await.contains("NXDOMAIN"));
    assert!(knot.0.log().contains("started, serial 1 -> 2"), "only the difference has come: {}", knot.0.log());
    assert!(!node.operate("zone show big.test --json").await.ok().contains(secret));
}

#[tokio::test]
async fn a_large_zone_goes_to_a_listed_secondary_with_the_key_and_to_nobody_else() {
    let (node, mut knot) = (Node::control("control,dns", &[]).await, Knot::plan());
    node.import("big.test", zone(1, 100_000, "")).await.ok();
    let (own, list) = (knot.0.address.to_string(), format!("zone set big.test secondaries={}:8053", knot.0.address));
    node.operate(&list).await.fails_in_a_sentence(&["need a key"]);
    node.write("key", KEY);
    node.operate("zone transfer-key big.test key").await.ok();
    node.operate(&list).await.ok();
    knot.start("big.test", node.address, "master: peer").await;
    knot.has("h99999.big.test", "10.1.134.159").await;
    node.operate("record set big.test h5 A 192.0.2.5").await.ok();
    knot.has("h5.big.test", "192.0.2.5").await;

    let wrong = KEY.replace("c2V", "AAA");
    for (how, count) in [
        (&["-b", &own, "-y", KEY][..], 100_000),
        (&["-b", &own], 0),
        (&["-y", KEY], 0),
        (&["-b", &own, "-y", &wrong], 0),
    ] {
        assert_eq!(dig(node.address, &[how, &["big.test", "AXFR"]].concat()).await.matches("\tA\t").count(), count);
    }
}

#[tokio::test]
async fn a_secondary_refreshes_by_itself_and_expires_without_its_primary() {
    let (node, mut knot) = (Node::control("control,dns", &[]).await, Knot::plan());
    let brief = |serial, hosts| zone(serial, hosts, "").replace("3600 600 86400", "1 1 4");
    knot.0.write("zone", &brief(1, 1));
    knot.start("brief.test", node.address, "").await;
    knot.has("h0.brief.test", "10.0.0.0").await;
    node.write("key", KEY);
    node.operate(&format!("zone create brief.test --primary {}:8053 --key key", knot.0.address)).await.ok();
    knot.reload(&brief(2, 2)).await;
    let says = async |word| eventually(word, async || dig(node.address, &["h1.brief.test"]).await.contains(word)).await;
    says("10.0.0.1").await;
    knot.0.kill().await;
    says("SERVFAIL").await;
    assert!(node.operate("zone list").await.ok().contains("refused"));
    knot.0.spawn();
    says("10.0.0.1").await;
}
