//! Which edges and servers a client is sent to.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rustix::process::Signal;
use serde_json::json;
use tokio::net::TcpSocket;

use crate::lab::{Fleet, Gate, HOST, Node, Origin, Reply, dig, eventually, geoip, short, site};

/// How many of 200 answers have each address.
async fn shares(dns: &Node, host: &str, subnet: &str) -> BTreeMap<IpAddr, usize> {
    let mut shares = BTreeMap::new();
    for line in short(dns.address, &format!("+subnet={subnet} {}", [host; 200].join(" "))).await {
        *shares.entry(line.parse().unwrap()).or_default() += 1;
    }
    shares
}

async fn goes_only(dns: &Node, host: &str, subnet: &str, to: &[IpAddr]) {
    let is_so = async || {
        shares(dns, host, subnet).await.keys().eq(&to.iter().copied().collect::<std::collections::BTreeSet<_>>())
    };
    eventually(&format!("{host} from {subnet} goes to {to:?}"), is_so).await;
}

/// Some answers explore.
async fn goes_mostly(dns: &Node, subnet: &str, to: &Node) {
    let is_so = async || {
        let shares = shares(dns, HOST, subnet).await;
        shares.values().sum::<usize>() == 200 && shares.get(&to.address) > Some(&160)
    };
    eventually(&format!("{subnet} goes to {}", to.address), is_so).await;
}

async fn scope(dns: &Node, subnet: &str) -> String {
    let said = dig(dns.address, &[&format!("+subnet={subnet}"), HOST]).await;
    said.lines().find(|line| line.contains("CLIENT-SUBNET")).unwrap().rsplit('/').next().unwrap().to_owned()
}

#[tokio::test]
async fn rules_come_before_measurements_and_those_before_places() {
    let place = |latitude: f32, longitude: f32| json!({"location": {"latitude": latitude, "longitude": longitude}});
    let (seattle, boston) = (place(47.6, -122.3), place(42.4, -71.1));
    let file = geoip(&[("198.51.100.0/24", seattle.clone()), ("203.0.112.0/22", boston), ("127.9.0.0/16", seattle)]);
    let (dns, origin) =
        (Node::control("control,dns", &["--geoip", file.path().to_str().unwrap()]).await, Origin::start().await);
    let (west, east) = tokio::join!(dns.join("edge", "west", "west"), dns.join("edge", "east", "east"));
    dns.deploy(site(&origin, "")).await.ok();
    goes_only(&dns, HOST, "198.51.100.0/24", &[west.address, east.address]).await;
    dns.run(&["node", "set", "west", "location=37.8 -122.4"]).await.ok();
    dns.run(&["node", "set", "east", "location=40.7 -74.0"]).await.ok();
    for (subnet, edge) in [("198.51.100.0/24", &west), ("203.0.113.0/24", &east), ("127.9.9.0/24", &west)] {
        goes_mostly(&dns, subnet, edge).await;
    }
    assert_eq!([scope(&dns, "203.0.113.0/24").await, scope(&dns, "0.0.0.0/0").await], ["22", "0"]);
    let why = async |from| dns.operate(&format!("dns explain {HOST} --from {from}")).await.ok();
    assert!(why("203.0.113.9").await.contains("GeoIP database puts 203.0.113.9 at 42.4"));

    // The database is wrong about this network: it is no time at all from the east.
    for _ in 0..5 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.9.9.9:0".parse().unwrap()).unwrap();
        let mut stream = socket.connect((east.address, 8080).into()).await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut stream, b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
        tokio::io::AsyncReadExt::read_u8(&mut stream).await.unwrap();
    }
    goes_mostly(&dns, "127.9.9.0/24", &east).await;
    assert!(why("127.9.9.1").await.contains("edges have measured 127.9.9.0/24"));
    assert_eq!([scope(&dns, "127.9.9.0/24").await, scope(&dns, "127.9.200.0/24").await], ["24", "17"]);

    dns.run(&["settings", "set", "network_rules=127.9.0.0/16 west east,2001:db8::/32 east"]).await.ok();
    assert_eq!(shares(&dns, HOST, "127.9.9.0/24").await, [(west.address, 200)].into());
    assert_eq!(shares(&dns, HOST, "2001:db8:1::/48").await, [(east.address, 200)].into());
    assert_eq!([scope(&dns, "127.9.9.0/24").await, scope(&dns, "2001:db8:1::/48").await], ["16", "32"]);
    assert!(why("127.9.9.1").await.contains("a rule of the operator's"));
}

#[tokio::test]
async fn failover_needs_no_control_plane_and_all_are_named_when_all_look_dead() {
    let Fleet { mut control, dns, edges: [west, east], .. } = Fleet::new().await;
    control.run(&["settings", "set", "network_rules=0.0.0.0/0 west"]).await.ok();
    control.kill().await;
    let goes = async |to: &[&Node]| {
        goes_only(&dns, HOST, "192.0.2.0/24", &to.iter().map(|it| it.address).collect::<Vec<_>>()).await
    };
    goes(&[&west]).await;
    west.signal(Signal::STOP);
    goes(&[&east]).await;
    east.signal(Signal::STOP);
    goes(&[&west, &east]).await;
    west.signal(Signal::CONT);
    goes(&[&west]).await;
}

#[tokio::test]
async fn a_site_keeps_to_a_few_edges_and_a_spare_takes_only_what_is_too_much() {
    let (dns, origin) = (Node::control("control,dns", &[]).await, Origin::start().await);
    let joins =
        [("a", "main"), ("b", "main"), ("c", "main"), ("spare", "far")].map(|(name, pop)| dns.join("edge", name, pop));
    let edges = futures_util::future::join_all(joins).await;
    dns.operate("node set spare spare=true").await.ok();
    dns.deploy(site(&origin, "")).await.ok();
    let (ask, spare) = (async || shares(&dns, HOST, "192.0.2.0/24").await, edges[3].address);
    eventually("two regular edges have it", async || ask().await.into_values().eq([200, 200])).await;
    assert!(!ask().await.contains_key(&spare));

    for name in ["a", "b", "c"] {
        dns.operate(&format!("node set {name} capacity=2")).await.ok();
    }
    eventually("the spare is used", async || {
        futures_util::future::join_all((0..10).map(|_| edges[0].get("/").into_future())).await;
        ask().await.contains_key(&spare)
    })
    .await;
}

#[tokio::test]
async fn the_platform_domain_has_its_name_servers_and_a_name_for_each_site() {
    let Fleet { control, dns, edges, origin, .. } = Fleet::new().await;
    control.operate("settings set platform_domain=cdn.test name_servers=ns1.cdn.test,ns2.cdn.test").await.ok();
    control.deploy(site(&origin, "").replace("https_redirect = false", "")).await.ok();
    let said = dig(dns.address, &["cdn.test", "NS"]).await;
    assert!(said.contains("ANSWER: 2") && said.contains(&format!("IN\tA\t{}", dns.address)), "{said}");
    assert!(short(dns.address, "cdn.test SOA").await[0].starts_with("ns1.cdn.test."));
    goes_only(&dns, "lab.cdn.test", "192.0.2.0/24", &edges.each_ref().map(|edge| edge.address)).await;
    assert!(short(dns.address, "lab.cdn.test HTTPS").await[0].starts_with("1 . alpn=\"h3,h2\" ipv4hint=127."));
    assert!(dig(dns.address, &["other.cdn.test"]).await.contains("NXDOMAIN"));
}

#[tokio::test]
async fn a_name_leads_to_a_customers_own_servers_by_health_weight_place_and_load() {
    let file = geoip(&[
        ("198.51.100.0/24", json!({"location": {"latitude": 35.0, "longitude": 139.0}})),
        ("203.0.113.0/24", json!({"location": {"latitude": 35.0, "longitude": 139.0}, "country": {"iso_code": "KR"}})),
    ]);
    let node = Node::control("control,dns,edge", &["--geoip", file.path().to_str().unwrap()]).await;
    let (first, second) = tokio::join!(Origin::start(), Origin::start());
    let [one, two] =
        [&first, &second].map(|origin| url::Url::parse(&origin.url()).unwrap().host_str().unwrap().parse().unwrap());
    let deploy = async |balance: &str| {
        let servers = format!(
            "[{{ url = '{}', weight = 3, location = '50 8', countries = ['KR'] }}, {{ url = '{}', location = '34 135' }}]",
            first.url(),
            second.url()
        );
        let pool = format!(
            "{servers}\nnames = 'app.test'\nbalance = '{balance}'\nhealth = {{ path = '/up', interval_ms = 300 }}"
        );
        node.deploy(site(&first, "").replace(&format!("['{}']", first.url()), &pool)).await.ok();
    };
    let goes = async |subnet, to: &[IpAddr]| goes_only(&node, "app.test", subnet, to).await;
    deploy("weighted").await;
    eventually("three in four", async || (130..170).contains(&shares(&node, "app.test", "0").await[&one])).await;
    first.answer(|_| Reply::ok("", &["Server-Load: 1.2"]));
    eventually("a full one gets little", async || shares(&node, "app.test", "0").await.get(&one) < Some(&30)).await;
    first.answer(|_| Reply::ok("", &[]));

    deploy("geographic").await;
    goes("198.51.100.0/24", &[two]).await;
    goes("203.0.113.0/24", &[one]).await;

    deploy("latency").await;
    first.answer(|_| {
        let (gate, reply) = (Gate::default(), Reply::head(200, &["Content-Length: 0"]));
        let reply = reply.after(&gate);
        tokio::spawn(async move { (tokio::time::sleep(std::time::Duration::from_millis(100)).await, gate.open()) });
        reply
    });
    goes("0", &[two]).await;

    deploy("failover").await;
    goes("0", &[one]).await;
    first.answer(|_| Reply::status(503, "", &[]));
    goes("0", &[two]).await;
    eventually("edges agree", async || node.get("/a").await.status == 200).await;
    assert!(
        node.operate("dns explain app.test").await.ok().contains(&format!("{} fails its health check", first.url()))
    );
    second.answer(|_| Reply::status(503, "", &[]));
    goes("0", &[one, two]).await;
}
