//! Other people's name servers, and reading what `dig` prints.

use std::net::IpAddr;

use maxminddb_writer::Database;
use maxminddb_writer::paths::IpAddrWithMask;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{Output, Server, dig, eventually};

/// For transfers, as `dig -y` takes it.
pub const KEY: &str = "hmac-sha256:shared:c2VsdmVkZ2UgdGVzdHMgc2hhcmUgdGhpcyBzZWNyZXQh";

/// The data of the answers to the words of `question`, sorted.
pub async fn short(server: IpAddr, question: &str) -> Vec<String> {
    let said = dig(server, &["+short"].into_iter().chain(question.split(' ')).collect::<Vec<_>>()).await;
    let mut lines: Vec<_> = said.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// For each question: its status and flags, then its sections with their records sorted.
pub async fn replies(server: IpAddr, flags: &str, questions: &[String]) -> Vec<String> {
    let words = ["+noall +comments +answer +authority +additional +nocookie", flags].into_iter();
    let words: Vec<_> = words.chain(questions.iter().map(String::as_str)).flat_map(str::split_whitespace).collect();
    let tidy = |reply: &str| {
        let (mut section, mut lines) = ("", Vec::new());
        for line in reply.lines() {
            if let Some((_, status)) = line.split_once("status: ") {
                lines.push(format!(" {}", &status[..status.find(',').unwrap()]));
            } else if let Some(flags) = line.strip_prefix(";; flags: ") {
                lines.push(format!("! {}", &flags[..flags.find(';').unwrap()]));
            } else if let Some(name) = line.strip_suffix(" SECTION:") {
                section = &name[3..];
            } else if !line.is_empty() && !line.starts_with(';') {
                lines.push(format!("{section} {}", line.split_whitespace().collect::<Vec<_>>().join(" ")));
            }
        }
        lines.sort();
        // In a loop of aliases, NSD repeats one.
        lines.dedup();
        lines.join("\n")
    };
    let replies: Vec<_> = dig(server, &words).await.split(";; Got answer:").skip(1).map(tidy).collect();
    assert_eq!(replies.len(), questions.len());
    replies
}

pub fn geoip(networks: &[(&str, Value)]) -> NamedTempFile {
    let (mut database, file) = (Database::default(), NamedTempFile::new().unwrap());
    database.metadata.binary_format_major_version = 2;
    for (network, record) in networks {
        let record = database.insert_value(record).unwrap();
        database.insert_node(network.parse::<IpAddrWithMask>().unwrap(), record);
    }
    database.write_to(&file).unwrap();
    file
}

/// Each zone is a name and a file's text.
pub async fn nsd(zones: &[(String, String)]) -> Server {
    let mut server = Server::new();
    let mut settings = format!(
        "server:\n ip-address: {}@8053\n username: \"\"\n zonesdir: \"{}\"\n pidfile: \"\"\n database: \"\"\n \
        zonelistfile: list\n xfrdfile: state\n xfrdir: .\n minimal-responses: yes\n confine-to-zone: yes\n \
        rrl-ratelimit: 0\nremote-control:\n control-enable: no\n",
        server.address,
        server.path("")
    );
    for (name, text) in zones {
        server.write(name, text);
        settings += &format!("zone:\n name: {name}\n zonefile: {name}\n");
    }
    server.write("nsd.conf", &settings);
    server.run("nsd -d -c nsd.conf".to_owned(), 8053).await;
    server
}

/// It validates, caches nothing, and asks `authority` for everything. `anchors` are DS or DNSKEY records.
pub async fn unbound(authority: IpAddr, anchors: &[&str]) -> Server {
    let mut server = Server::new();
    let anchors: String = anchors.iter().map(|anchor| format!(" trust-anchor: \"{anchor}\"\n")).collect();
    let settings = format!(
        "server:\n interface: {}@8053\n username: \"\"\n chroot: \"\"\n directory: \"{}\"\n pidfile: \"\"\n \
        use-syslog: no\n do-not-query-localhost: no\n local-zone: test. nodefault\n cache-max-ttl: 0\n \
        val-log-level: 2\n trust-anchor-signaling: no\n{anchors}\
        forward-zone:\n name: .\n forward-addr: {authority}@8053\n",
        server.address,
        server.path("")
    );
    server.write("unbound.conf", &settings);
    server.run("unbound -d -c unbound.conf".to_owned(), 8053).await;
    server
}

/// It has one zone, which it exchanges with the remote `peer` under [`KEY`].
pub struct Knot(pub Server);

impl Knot {
    pub fn plan() -> Self {
        Self(Server::new())
    }

    /// `rest` continues the zone's settings. Its file is `zone`.
    pub async fn start(&mut self, zone: &str, peer: IpAddr, rest: &str) {
        let (address, home, secret) = (self.0.address, self.0.path(""), KEY.rsplit(':').next().unwrap());
        let settings = format!(
            "server:\n  listen: {address}@8053\n  rundir: {home}\nlog:\n  - target: stdout\n    any: info\n\
            database:\n  storage: {home}\nkey:\n  - id: shared\n    algorithm: hmac-sha256\n    secret: {secret}\n\
            remote:\n  - id: peer\n    address: {peer}@8053\n    via: {address}\n    key: shared\n\
            acl:\n  - id: keyed\n    key: shared\n    action: [transfer, notify]\n\
            policy:\n  - id: hashed\n    nsec3: on\n\
            zone:\n  - domain: {zone}\n    storage: {home}\n    file: zone\n    acl: keyed\n    zonefile-sync: -1\n    {}\n",
            rest.replace(", ", "\n    ")
        );
        self.0.write("knot.conf", &settings);
        self.0.run("knotd -c knot.conf".to_owned(), 8053).await;
    }

    pub async fn has(&self, question: &str, data: &str) {
        eventually(question, async || short(self.0.address, question).await == [data]).await;
    }

    pub async fn reload(&self, text: &str) {
        self.0.write("zone", text);
        Output::of(Command::new("knotc").args(["-c", &self.0.path("knot.conf"), "-b", "zone-reload"])).await.ok();
    }
}
