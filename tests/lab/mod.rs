//! Real processes on loopback addresses of their own, a scripted origin, and clients.

mod api;
mod client;
mod names;
mod node;
mod origin;
pub mod quic;
mod services;
mod stores;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use api::{Api, spec};
pub use client::{Answer, VERSION, Visit, dig, raw, trusting, usual_scheme, usual_version};
pub use names::{KEY, Knot, geoip, nsd, replies, short, unbound};
pub use node::{Node, Output, selvedge};
pub use origin::{Gate, Origin, Reply, Seen};
pub use services::{Etcd, NameServer, Pebble, Server, authority, issue};
pub use stores::{Backing, Depot};

pub const HOST: &str = "www.example.test";
pub const FRESH: &str = "Cache-Control: max-age=600";
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// For other people's tools, such as those that build a whole language runtime.
pub const SLOW: Duration = Duration::from_secs(900);

/// Every server has an address to itself, so all can use the product's real ports.
pub fn new_address() -> IpAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let number = NEXT.fetch_add(1, Relaxed);
    Ipv4Addr::new(
        127,
        180 + (std::process::id() % 70) as u8,
        (number / 250) as u8 + (usual_version() - 1) * 80,
        (number % 250) as u8 + 2,
    )
    .into()
}

pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    within(PATIENCE, what, holds).await;
}

pub async fn within(patience: Duration, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + patience;
    while !holds().await {
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Bytes in which every position can be told from its neighbours, and from that of another `seed`.
pub fn content(length: usize, seed: u8) -> bytes::Bytes {
    let mut block: Vec<u8> = (0..65_521_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8 ^ seed).collect();
    block = block.repeat(length / block.len() + 1);
    block.truncate(length);
    block.into()
}

/// An HTTP date.
pub fn date(seconds_from_now: i64) -> String {
    let (now, offset) = (std::time::SystemTime::now(), Duration::from_secs(seconds_from_now.unsigned_abs()));
    httpdate::fmt_http_date(if seconds_from_now < 0 { now - offset } else { now + offset })
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A component that was built from `plugins/` for this run.
pub fn plugin(name: &str) -> PathBuf {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins");
        let built = Command::new(repository().join("scripts/build-plugins")).arg(&folder).output().unwrap();
        assert!(built.status.success(), "cannot build the plugins:\n{}", String::from_utf8_lossy(&built.stderr));
        folder
    });
    BUILT.join(format!("{name}.wasm"))
}

/// A site named `lab`, with the origin `main`. `rest` has its routes.
pub fn site_with(origin: &Origin, rest: &str) -> String {
    let server = origin.url();
    format!(
        "name = 'lab'\nhosts = ['{HOST}']\nhttps_redirect = false\n[origins.main]\nservers = ['{server}']\n{rest}\n"
    )
}

/// `rest` continues its one route.
pub fn site(origin: &Origin, rest: &str) -> String {
    site_with(origin, &format!("[[routes]]\npath = '/*'\norigin = 'main'\n{rest}"))
}

/// Its responses, cached or not, have `x-version: VERSION`.
pub fn marked(origin: &Origin, version: &str) -> String {
    site(origin, &format!("[[rules]]\nresponse_headers.set = {{ x-version = '{version}' }}\n"))
}

/// One node with every role, and a site in front of an origin that numbers its cacheable answers.
pub struct Lab {
    pub node: Node,
    pub origin: Origin,
}

impl Lab {
    pub async fn new() -> Self {
        Self::with(&[], "").await
    }

    pub async fn with(flags: &[&str], route: &str) -> Self {
        let lab = Self { node: Node::control("control,dns,edge,shield", flags).await, origin: Origin::start().await };
        lab.deploy(route).await;
        lab
    }

    /// `rules` follows a first `[[rules]]`.
    pub async fn with_rules(rules: &str) -> Self {
        Self::with(&[], &format!("[[rules]]\n{rules}")).await
    }

    pub async fn deploy(&self, route: &str) {
        self.node.deploy(&site(&self.origin, route)).await.ok();
    }

    pub fn get(&self, target: &str) -> Visit {
        self.node.get(target)
    }

    pub async fn text(&self, target: &str) -> String {
        self.get(target).await.text()
    }

    pub async fn purge(&self, how: &[&str]) {
        self.node.purge(how).await.ok();
    }
}

/// A process for each role, and two edges.
pub struct Fleet {
    pub control: Node,
    pub dns: Node,
    pub shield: Node,
    pub edges: [Node; 2],
    pub origin: Origin,
}

impl Fleet {
    pub async fn new() -> Self {
        let (control, origin) = (Node::control("control", &[]).await, Origin::start().await);
        let (dns, shield) = tokio::join!(control.join("dns", "dns", "core"), control.join("shield", "shield", "core"));
        let edges = tokio::join!(control.join("edge", "west", "west"), control.join("edge", "east", "east"));
        control.deploy(&site(&origin, "")).await.ok();
        Self { control, dns, shield, edges: edges.into(), origin }
    }
}

/// A table for the plugin that is every kind but a filter. `rest` continues it.
pub fn sampler(name: &str, rest: &str) -> String {
    format!("[plugins.{name}]\nwasm = '{}'\n{rest}\n", plugin("test-sampler").display())
}

impl Lab {
    /// The sum of one of the counters of the plugin `name`.
    pub async fn counted(&self, name: &str, counter: &str) -> u64 {
        let table = self.node.run(&["plugin", "counters", "lab"]).await.ok();
        let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[..2] == [name, counter]).map(|row| row[2].parse::<u64>().unwrap()).sum()
    }

    pub async fn plugin_log(&self) -> String {
        self.node.run(&["plugin", "logs", "lab"]).await.ok()
    }

    /// `/h*` goes to a handler, `/g*` to an aggregator and `/t*` through a transform, which are all `p`, with `settings`.
    pub async fn with_sampler(flags: &[&str], settings: &str) -> Self {
        let lab = Self::with(flags, "").await;
        lab.deploy_sampler(settings).await.ok();
        lab
    }

    pub async fn deploy_sampler(&self, settings: &str) -> Output {
        let routes = [
            ("/h*", "handler = 'p'"),
            ("/g*", "aggregator = 'p'"),
            ("/t*", "origin = 'main'\nplugins = ['p']"),
            ("/*", "origin = 'main'"),
        ];
        let routes = routes.map(|(path, rest)| format!("[[routes]]\npath = '{path}'\n{rest}\n")).concat();
        self.node.deploy(site_with(&self.origin, &(routes + &sampler("p", settings)))).await
    }
}
