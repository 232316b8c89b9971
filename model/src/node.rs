//! The nodes of a fleet, and what they say about themselves.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Invalid, Name, SiteId, written_as_text};

pub const API_PORT: u16 = 8090;
pub const LINK_PORT: u16 = 8091;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Control,
    Dns,
    Edge,
    Shield,
}
written_as_text!(Role, "One of control, dns, edge and shield.");

impl Role {
    pub const ALL: [Role; 4] = [Role::Control, Role::Dns, Role::Edge, Role::Shield];

    pub fn as_str(self) -> &'static str {
        match self {
            Role::Control => "control",
            Role::Dns => "dns",
            Role::Edge => "edge",
            Role::Shield => "shield",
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
    pub serving: bool,
    /// Peers that it probes and does not find healthy.
    pub unreachable: Vec<Name>,
    pub counts: Counts,
    pub software: String,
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
