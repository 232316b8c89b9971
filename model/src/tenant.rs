//! A customer of the fleet, and what the operator lets it have.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Digest, Host, Invalid, Name, written_as_text};
use crate::values::{Network, one_or_many};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    pub name: Name,
    /// Tells it from an earlier tenant of the same name.
    pub id: u64,
    /// It may use these, and all names below them that are not another tenant's.
    pub domains: BTreeSet<Host>,
    pub settings: TenantSettings,
    /// It has used up this month's transfer.
    pub exhausted: bool,
    /// Its data has reached their quota.
    #[serde(default)]
    pub is_full: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TenantSettings {
    pub quotas: Quotas,
    /// Its sites answer 403, and it can only read, purge and delete.
    pub suspended: bool,
    /// Private servers that its sites may reach.
    #[serde(deserialize_with = "one_or_many")]
    pub allow_private: Vec<PrivateGrant>,
    /// Those on which its sites may have TCP services.
    #[serde(deserialize_with = "ports")]
    pub ports: BTreeSet<u16>,
}

/// A list, one number, or text with commas as the command line sends it.
fn ports<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<u16>, D::Error> {
    let written = serde_json::Value::deserialize(deserializer)?.to_string();
    let numbers = written.split(['[', ']', '"', ',', ' ']).filter(|number| !number.is_empty());
    numbers
        .map(|number| number.parse().map_err(|_| serde::de::Error::custom("ports are numbers up to 65,535")))
        .collect()
}

/// One that is absent is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Quotas {
    pub sites: Option<u32>,
    /// Different components in its sites and previews.
    pub plugins: Option<u32>,
    /// The components that it has uploaded, in MiB.
    pub storage_mb: Option<u32>,
    /// For all its sites together, on each edge.
    pub requests_per_second: Option<u32>,
    /// Content sent to visitors in a calendar month (UTC), in MiB.
    pub transfer_mb: Option<u32>,
    pub purges_per_minute: Option<u32>,
    pub zones: Option<u32>,
    /// In each of its zones.
    pub zone_records: Option<u32>,
    /// In its buckets, tables and indexes, in MiB.
    pub data_mb: Option<u32>,
    /// Its buckets, tablets and replicas of shards.
    pub partitions: Option<u32>,
}

impl Quotas {
    /// What a new tenant has unless it is given others.
    pub const INITIAL: Self = Self {
        sites: Some(100),
        plugins: Some(200),
        storage_mb: Some(2048),
        requests_per_second: None,
        transfer_mb: None,
        purges_per_minute: Some(600),
        zones: Some(100),
        zone_records: Some(100_000),
        data_mb: Some(10_240),
        partitions: Some(64),
    };
}

impl Tenant {
    /// The operator's own, which has no record and no limits.
    pub fn operator() -> Self {
        let (domains, settings) = Default::default();
        Self { name: Name::operator(), id: 0, domains, settings, exhausted: false, is_full: false }
    }

    /// The name and the text of the TXT record by which it shows that it controls `domain`.
    pub fn proof(&self, domain: &Host) -> (String, String) {
        let token = Digest::of(format!("{} {} {domain}", self.name, self.id));
        (format!("_selvedge.{domain}"), format!("selvedge-proof={token:.32}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrivateGrant {
    network: Network,
    port: u16,
}
written_as_text!(PrivateGrant, "An address or a range, and a port: 10.1.0.0/16:8080, or [fd00::/64]:443.");

impl PrivateGrant {
    pub fn covers(&self, address: SocketAddr) -> bool {
        address.port() == self.port && self.network.0.contains(&address.ip())
    }
}

impl FromStr for PrivateGrant {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |(range, port): (&str, &str)| {
            // Without brackets, the end of an IPv6 address could be taken for the port.
            let bracketed = range.strip_prefix('[').and_then(|range| range.strip_suffix(']'));
            let range = bracketed.or(Some(range).filter(|range| range.contains('/') || !range.contains(':')))?;
            Some(Self { network: range.parse().ok()?, port: port.parse().ok()? })
        };
        let grant = text.trim().rsplit_once(':').and_then(parse);
        grant.ok_or_else(|| Invalid(format!("{text:?} is not a range with a port, like 10.1.0.0/16:8080")))
    }
}

impl fmt::Display for PrivateGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network.0 {
            ipnet::IpNet::V4(range) => write!(f, "{range}:{}", self.port),
            ipnet::IpNet::V6(range) => write!(f, "[{range}]:{}", self.port),
        }
    }
}
