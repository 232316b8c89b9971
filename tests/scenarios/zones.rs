//! Hosted zones: their answers beside NSD's, editing them, and whose they are.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::lab::{HOST, Lab, Node, dig, nsd, replies, short};

const HEAD: &str = "$TTL 300\n@ SOA ns hostmaster 7 3600 600 86400 60\n@ NS ns\nns A 192.0.2.53\n";

/// From so few labels, names often lie above, below and beside each other.
fn some_name(random: &mut Rng, depth: usize) -> String {
    (0..random.usize(1..=depth)).map(|_| ["a", "b", "c", "*"][random.usize(..4)]).collect::<Vec<_>>().join(".")
}

fn generated(random: &mut Rng) -> String {
    let owners: BTreeSet<_> = (0..14).map(|_| some_name(random, 3)).collect();
    let mut text = HEAD.to_owned();
    for owner in &owners {
        let (number, other) = (random.u8(..), some_name(random, 3));
        let is_leaf = !owners.iter().any(|below| below.ends_with(&format!(".{owner}")));
        text += &match random.u8(..9) {
            0 | 1 => format!("{owner} 120 CNAME {other}\n"),
            2 if !owner.starts_with('*') => format!("{owner} NS ns.{owner}\n NS ns.example.\nns.{owner} A 192.0.2.9\n"),
            3 if is_leaf && !owner.starts_with('*') => format!("{owner} DNAME target.example.\n"),
            4 => format!("{owner} MX {number} {other}\n TXT \"{number}\" \"two words\"\n"),
            5 => format!("{owner} TYPE65280 \\# 1 {number:02x}\n SRV 1 2 {number} {other}\n"),
            6 => format!("{owner} CNAME outside.example.\n"),
            _ => format!("{owner} A 192.0.2.{number}\n A 198.51.100.1\n AAAA 2001:db8::{number}\n"),
        };
    }
    text
}

#[tokio::test]
async fn answers_are_those_of_nsd_on_generated_zones() {
    let random = &mut Rng::with_seed(2027);
    let zones: Vec<_> = (0..20).map(|number| (format!("z{number}.test"), generated(random))).collect();
    let (node, peer) = tokio::join!(Node::control("control,dns", &[]), nsd(&zones));
    let mut statuses = BTreeSet::new();
    for (zone, text) in &zones {
        node.import(zone, text).await.ok();
        let kinds = ["A", "AAAA", "MX", "TXT", "CNAME", "NS", "SRV", "DS", "DNAME", "TYPE65280"];
        let mut questions: Vec<_> =
            (0..150).map(|_| format!("{}.{zone} {}", some_name(random, 4), kinds[random.usize(..10)])).collect();
        questions.extend(["SOA", "A", "TXT"].map(|kind| format!("{zone} {kind}")));
        let (own, theirs) = tokio::join!(replies(node.address, "", &questions), replies(peer.address, "", &questions));
        for ((question, own), theirs) in questions.iter().zip(own).zip(theirs) {
            // Servers may choose which addresses they add to an answer, but not to a referral.
            let required = |reply: &str| {
                let is_referral = reply.lines().any(|line| line.starts_with("AUTHORITY") && line.contains(" NS "));
                reply
                    .lines()
                    .filter(|line| is_referral || !line.starts_with("ADDITIONAL"))
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            assert!(required(&own) == required(&theirs), "{question}\n{own}\n\nNSD:\n{theirs}\n\n{text}");
            statuses.insert(own.lines().take(2).collect::<String>());
        }
    }
    assert_eq!(statuses.len(), 3, "answers, denials and referrals: {statuses:?}");
}

#[tokio::test]
async fn records_are_edited_as_people_type_them_and_outlast_the_control_plane() {
    let mut control = Node::control("control", &[]).await;
    let mut dns = control.join("dns", "dns", "core").await;
    control.operate("zone create shop.test").await.fails_in_a_sentence(&["no name_servers"]);
    control.operate("settings set name_servers=ns1.cdn.test,ns2.cdn.test").await.ok();
    control.operate("zone create Shop.Test.").await.ok();
    let record = async |words: &[&str]| control.run(&[&["record", words[0], "shop.test"], &words[1..]].concat()).await;
    record(&["add", "www", "a", "192.0.2.1", "192.0.2.2", "--ttl", "1h"]).await.ok();
    record(&["add", "@", "MX", "10 mail.example.com"]).await.ok();
    record(&["add", "shop.test", "TXT", "v=spf1 a; \"x\" -all", &"k".repeat(300)]).await.ok();
    record(&["remove", "www", "A", "192.0.2.1"]).await.ok();
    record(&["remove", "www", "A", "192.0.2.1"]).await.fails_in_a_sentence(&["no such record"]);
    record(&["add", "www", "CNAME", "other"]).await.fails_in_a_sentence(&["CNAME"]);
    record(&["add", "www", "A", "192.0.2"]).await.fails_in_a_sentence(&["192.0.2"]);
    record(&["set", "www", "A", "192.0.2.3"]).await.ok();
    let listed = record(&["list", "www"]).await.ok();
    assert!(listed.lines().last().unwrap().split_whitespace().eq(["www.shop.test.", "3600", "A", "192.0.2.3"]));
    control.import("deep.www.shop.test", "@ TXT nested").await.ok();

    control.kill().await;
    dns.kill().await;
    dns.spawn();
    let is_up = async || tokio::net::TcpStream::connect((dns.address, 8053)).await.is_ok();
    crate::lab::eventually("it serves", async || {
        is_up().await && short(dns.address, "www.shop.test").await == ["192.0.2.3"]
    })
    .await;
    assert_eq!(short(dns.address, "shop.test MX").await, ["10 mail.example.com."]);
    assert_eq!(short(dns.address, "shop.test NS").await, ["ns1.cdn.test.", "ns2.cdn.test."]);
    let long = format!("\"{}\" \"{}\"", "k".repeat(255), "k".repeat(45));
    assert_eq!(short(dns.address, "shop.test TXT").await, [&long, r#""v=spf1 a; \"x\" -all""#]);
    assert_eq!(short(dns.address, "deep.www.shop.test TXT").await, ["\"nested\""]);

    control.start().await;
    control.operate("node wait dns").await.ok();
    control.operate("zone delete shop.test").await.ok();
    assert!(dig(dns.address, &["www.shop.test"]).await.contains("REFUSED"));
}

#[tokio::test]
async fn steering_replaces_only_a_hosts_addresses() {
    let Lab { node, origin: _origin } = Lab::new().await;
    let (own, edge) = (async |question| short(node.address, question).await, node.address.to_string());
    node.import("example.test", HEAD).await.ok();
    assert_eq!(own(HOST).await, [edge.as_str()], "a host that the zone has no address for is steered");
    let zone = format!("{HEAD}www A 192.0.2.1\n AAAA 2001:db8::1\n MX 10 mail\nmail A 192.0.2.25");
    node.import("example.test", &zone).await.ok();
    assert_eq!(own(HOST).await, ["192.0.2.1"]);
    assert!(node.operate("dns explain www.example.test").await.ok().contains("it is not steered"));
    node.operate("zone steer example.test mail.example.test").await.fails_in_a_sentence(&["not a host of"]);
    node.operate("zone steer example.test www.example.test").await.ok();
    node.import("example.test", zone + "\nnew A 192.0.2.7").await.ok();
    assert_eq!(own(HOST).await, [edge]);
    assert!(own("www.example.test AAAA").await.is_empty());
    assert_eq!(own("www.example.test MX").await, ["10 mail.example.test."]);
    node.operate("zone steer example.test www.example.test --off").await.ok();
    assert_eq!(own("www.example.test AAAA").await, ["2001:db8::1"]);
}

#[tokio::test]
async fn a_tenant_has_zones_only_in_its_domains_and_within_its_quota() {
    let node = Node::control("control,dns", &[]).await;
    let operator = crate::lab::Api::of(&node);
    let tenant = serde_json::json!({"name": "acme", "domains": ["acme.test"]});
    operator.ok("post", "/v1/tenants", tenant).await;
    node.operate("tenant set acme quotas.zones=1 quotas.zone_records=4").await.ok();
    let token = node.operate("token create --tenant acme --role owner").await.ok();
    node.write("small", HEAD);
    node.write("large", format!("{HEAD}$GENERATE 1-9 h$ A 192.0.2.$"));
    let import = async |rest| node.run_as(&token, &format!("zone import {rest}")).await;
    import("rival.test small").await.fails_in_a_sentence(&["not in one of your domains"]);
    import("test small").await.fails_in_a_sentence(&["not in one of your domains"]);
    import("acme.test large").await.fails_in_a_sentence(&["line 5", "up to 4 records"]);
    import("acme.test small").await.ok();
    import("sub.acme.test small").await.fails_in_a_sentence(&["1 zones"]);
    node.run_as(&token, "zone set acme.test primaries=10.0.0.1").await.fails_in_a_sentence(&["10.0.0.1"]);
}

#[tokio::test]
async fn a_backup_has_the_zones_and_their_keys() {
    let node = Node::control("control,dns", &[]).await;
    node.import("shop.test", HEAD).await.ok();
    node.operate("zone key add shop.test").await.ok();
    node.operate("backup all").await.ok();
    let key = node.dir().join("master.key").display().to_string();
    let other = Node::plan_serve("control,dns", &["--name", "other", "--master-key", &key]);
    let mut restore = crate::lab::selvedge(&["restore"]);
    crate::lab::Output::of(restore.arg(node.home.path().join("all")).args(&other.arguments[1..])).await.ok();
    let other = other.started().await;
    other.operate("node wait other").await.ok();
    for question in ["ns.shop.test", "shop.test DNSKEY"] {
        let answer = short(other.address, question).await;
        assert!(answer.len() == 1 && answer == short(node.address, question).await, "{answer:?}");
    }
}

#[tokio::test]
async fn a_wildcard_site_has_the_hosts_that_exist_for_their_mail() {
    let Lab { node, origin } = Lab::new().await;
    node.deploy(crate::lab::site(&origin, "").replace(HOST, "*.example.test")).await.ok();
    node.operate("settings set name_servers=ns.cdn.test").await.ok();
    let zone = format!("{HEAD}www A 192.0.2.1\nshop MX 1 www\n_dmarc.blog TXT v\n");
    assert!(node.import("example.test", zone).await.stderr.contains("@ NS ns.cdn.test"));
    node.operate("zone steer example.test *.example.test").await.ok();
    assert_eq!(short(node.address, HOST).await, ["192.0.2.1"]);
    node.operate("zone steer example.test www.example.test").await.ok();
    for host in ["www", "shop", "blog"] {
        assert_eq!(short(node.address, &format!("{host}.example.test")).await, [node.address.to_string()]);
    }
    node.run(&["record", "add", "example.test", "h", "HTTPS", "1 svc.example.net alpn=h2"]).await.ok();
    assert!(short(node.address, "h.example.test HTTPS").await[0].starts_with("1 svc.example.net. "));
}

#[tokio::test]
async fn a_small_file_cannot_generate_more_than_the_quota() {
    let node = Node::control("control", &[]).await;
    node.operate("tenant create acme --domain acme.test").await.ok();
    node.operate("tenant set acme quotas.zone_records=5000").await.ok();
    for line in ["$GENERATE 0-4294967295 x TSIG x".to_owned(), format!("$GENERATE 1-4000 x$ TXT {}", "a".repeat(900))] {
        node.write("file", format!("@ NS ns.example.\n{line}"));
        node.operate("zone import acme.test file --tenant acme")
            .await
            .fails_in_a_sentence(&["line 2", "may have up to"]);
    }
}
