//! The nodes of a fleet, and what they say about themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::data::{Home, StoreReport};
use crate::dns::Location;
use crate::names::{Host, Invalid, Name, SiteId, written_as_text};
use crate::rollout::TrialReport;
use crate::values::one_or_many;

pub const API_PORT: u16 = 8090;
pub const LINK_PORT: u16 = 8091;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Control,
    Dns,
    Edge,
    Shield,
    Store,
}
written_as_text!(Role, "One of control, dns, edge, shield and store.");

impl Role {
    pub const ALL: [Role; 5] = [Role::Control, Role::Dns, Role::Edge, Role::Shield, Role::Store];

    pub fn as_str(self) -> &'static str {
        match self {
            Role::Control => "control",
            Role::Dns => "dns",
            Role::Edge => "edge",
            Role::Shield => "shield",
            Role::Store => "store",
        }
    }
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known = Self::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(text.trim()));
        known.ok_or_else(|| Invalid(format!("{text:?} is not a role: the roles are {}", Roles::from_iter(Self::ALL))))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Roles(BTreeSet<Role>);

impl Roles {
    pub fn has(&self, role: Role) -> bool {
        self.0.contains(&role)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn include(&self, others: &Roles) -> bool {
        self.0.is_superset(&others.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Role> {
        self.0.iter().copied()
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        Self(roles.into_iter().collect())
    }
}

impl fmt::Display for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().map(Role::as_str).collect::<Vec<_>>().join(",").fmt(f)
    }
}

/// A member of the fleet, as it described itself when it last connected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Node {
    pub name: Name,
    pub roles: Roles,
    pub pop: Name,
    /// Edges prefer the shields of their own region.
    pub region: Option<Name>,
    /// Its share of the objects, relative to the other edges of its PoP or to the other shields.
    pub weight: u32,
    /// What DNS hands out.
    #[schema(value_type = Vec<String>)]
    pub public: Vec<IpAddr>,
    /// What peers dial.
    #[schema(value_type = String)]
    pub link: SocketAddr,
    /// What its listeners are bound to.
    #[schema(value_type = Vec<String>)]
    pub listen: Vec<IpAddr>,
    /// What the operator has set for it through the API.
    #[serde(default)]
    pub settings: NodeSettings,
    /// Its private listener for metrics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub metrics: Option<SocketAddr>,
    /// A store node's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub home: Option<Home>,
}

impl Node {
    pub fn weight(&self) -> u32 {
        self.settings.weight.unwrap_or(self.weight)
    }

    pub fn region(&self) -> Option<&Name> {
        self.settings.region.as_ref().or(self.region.as_ref())
    }
}

/// Each wins over a flag of the same name. `workers` and those after it apply at the node's next start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NodeSettings {
    /// DNS does not name it, and other caches do not ask it. It still serves whoever comes.
    pub drained: bool,
    pub weight: Option<u32>,
    pub region: Option<Name>,
    /// That of its PoP.
    pub location: Option<Location>,
    /// The requests a second at which an edge is full. It is also full when its CPU is.
    pub capacity: Option<u32>,
    /// DNS names it only when the other edges are overloaded or dead.
    pub spare: bool,
    #[schema(value_type = Option<u32>)]
    pub workers: Option<NonZeroUsize>,
    pub cache_mb: Option<u32>,
    pub disk_mb: Option<u32>,
    pub drain_delay: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    pub resolver: Vec<NameServer>,
}

impl NodeSettings {
    pub fn check(&self) -> Result<(), Invalid> {
        let faults = [
            (self.weight == Some(0), "weight is at least 1"),
            (self.capacity == Some(0), "capacity is at least 1"),
            (self.workers.is_some_and(|workers| workers.get() > 1024), "workers is at most 1024"),
            (self.cache_mb == Some(0), "cache_mb is at least 1"),
            (matches!(self.disk_mb, Some(1..32)), "disk_mb is 0 or at least 32"),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, why)| Err(Invalid(why.to_owned())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameServer(pub SocketAddr);
written_as_text!(NameServer, "An address, with a port unless that is 53.");

impl FromStr for NameServer {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = text.trim().parse().or_else(|_| text.trim().parse().map(|address| SocketAddr::new(address, 53)));
        parsed.map(Self).map_err(|_| Invalid(format!("{text:?} is not an address, with or without a port")))
    }
}

impl fmt::Display for NameServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a node runs at this moment. It is sent again twice a second and never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// The run of the control plane that `revision` belongs to.
    pub history: u64,
    /// The node has all changes up to this one on disk, and has applied their purges.
    pub revision: u64,
    /// It runs every site as of that revision, except these, which it is still preparing.
    pub loading: Vec<SiteId>,
    /// And except these, of which it runs an older version or none.
    pub failed: Vec<LoadFailure>,
    /// The same for zones, the failed ones with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loading_zones: Vec<Host>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_zones: BTreeMap<Host, String>,
    /// Differs in each run of the node.
    #[serde(default)]
    pub session: u32,
    pub serving: bool,
    /// Peers that it probes and does not find healthy.
    pub unreachable: Vec<Name>,
    pub counts: Counts,
    pub software: String,
    #[serde(default)]
    pub load: Load,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<TrialReport>,
    /// The bytes of content that it has sent for each tenant since its last report.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(ignore)]
    pub transfer: BTreeMap<Name, u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub store: Option<StoreReport>,
}

/// Over the last second or so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Load {
    /// Of all the CPUs that the process may use.
    pub cpu_percent: u32,
    /// DNS queries included.
    pub requests_per_second: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LoadFailure {
    pub site: SiteId,
    pub version: u64,
    pub reason: String,
}

/// Totals since the node started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub requests: u64,
    pub hits: u64,
    /// Responses with a 5xx status.
    pub errors: u64,
    pub dns_queries: u64,
}
