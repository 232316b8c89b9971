//! What a node is to do.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use selvedge_control_plane::{Flags, Storage};
use selvedge_link::JoinToken;
use selvedge_model::{Name, Node, NodeSettings, Role, Roles};
use selvedge_plugin_host::Backtraces;

pub struct Plan {
    pub roles: Roles,
    pub listen: Vec<IpAddr>,
    pub dir: PathBuf,
    pub name: Option<Name>,
    pub pop: Name,
    pub join: Option<String>,
    pub public: Vec<IpAddr>,
    pub link: SocketAddr,
    pub port_offset: u16,
    pub metrics: Option<SocketAddr>,
    pub workers: NonZeroUsize,
    pub cache_bytes: u64,
    pub disk_bytes: u64,
    pub region: Option<Name>,
    pub weight: u32,
    pub name_servers: Vec<SocketAddr>,
    pub drain_delay: Duration,
    pub flags: Flags,
    pub storage: Storage,
    /// The API is plain HTTP on loopback addresses.
    pub plain_api: bool,
    pub geoip: Option<PathBuf>,
    pub backtraces: Backtraces,
}

impl Plan {
    /// What the operator has set centrally wins over the flags.
    pub fn adopt(&mut self, NodeSettings { workers, cache_mb, disk_mb, drain_delay, resolver, .. }: NodeSettings) {
        let bytes = |mebibytes| u64::from(mebibytes) << 20;
        self.workers = workers.unwrap_or(self.workers);
        (self.cache_bytes, self.disk_bytes) =
            (cache_mb.map_or(self.cache_bytes, bytes), disk_mb.map_or(self.disk_bytes, bytes));
        self.drain_delay = drain_delay.map_or(self.drain_delay, |seconds| Duration::from_secs(seconds.into()));
        if !resolver.is_empty() {
            self.name_servers = resolver.into_iter().map(|server| server.0).collect();
        }
    }

    pub fn node(&self, name: Name) -> Node {
        Node {
            name,
            roles: self.roles.clone(),
            pop: self.pop.clone(),
            region: self.region.clone(),
            weight: self.weight,
            public: self.public.clone(),
            link: self.link,
            listen: self.listen.clone(),
            settings: NodeSettings::default(),
            home: None,
            metrics: self.metrics,
        }
    }

    pub fn join_token(&self) -> Result<JoinToken> {
        let missing = "this node has not joined a fleet yet: pass --join with a token from `selvedge node token`";
        Ok(self.join.as_deref().context(missing)?.parse()?)
    }

    pub fn name_or_default(&self) -> Result<Name> {
        let role = self.roles.iter().next().map_or("node", Role::as_str);
        let made_up = || format!("{role}-{}", self.link.ip()).replace(['.', ':'], "-").trim_end_matches('-').parse();
        Ok(self.name.clone().map_or_else(made_up, Ok)?)
    }

    /// How this process reaches its own listeners, which behind NAT is not how others do.
    pub fn local_address(&self) -> IpAddr {
        reachable(self.listen[0])
    }
}

/// An address at which a listener can be reached from this machine.
pub fn reachable(listen: IpAddr) -> IpAddr {
    match listen {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}
