//! The parts of a fleet's configuration that are neither nodes nor sites. Each is set or removed whole, by its key.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::data::{DataName, Dataset};
use crate::dns::Zone;
use crate::names::{Digest, Host, Name, SiteId};
use crate::node::{Role, Roles};
use crate::tenant::Tenant;
use crate::values::Secret;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Tenant(Tenant),
    /// The digest of a removed node's public key.
    Revoked(Digest),
    Certificate(Certificate),
    /// An answer to ACME's HTTP-01.
    Challenge {
        token: String,
        host: Host,
        answer: String,
    },
    /// An answer to ACME's DNS-01: a TXT record for each of the names.
    DnsChallenge {
        names: Vec<String>,
        text: String,
    },
    Tickets(TicketKeys),
    Zone(Zone),
    Dataset(Arc<Dataset>),
}

/// One from a public authority, or one that was uploaded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub holder: Holder,
    /// The host for one from ACME, and otherwise a name without dots.
    pub label: String,
    pub is_uploaded: bool,
    pub names: Vec<Host>,
    /// Both in seconds since 1970.
    pub begins: i64,
    pub expires: i64,
    pub issuer: String,
    /// Both in PEM.
    pub chain: String,
    pub key: Secret,
}

/// What a certificate is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Site(SiteId),
    Api,
    Previews,
    /// For DNS over TLS.
    NameServers,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Site(site) => write!(f, "site/{site}"),
            Self::Api => f.write_str("api"),
            Self::Previews => f.write_str("previews"),
            Self::NameServers => f.write_str("name-servers"),
        }
    }
}

/// What TLS session tickets are sealed with. Each PoP is sent keys of its own, which are derived from these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketKeys {
    /// Seconds since 1970.
    pub made: i64,
    /// The first seals, and all open.
    pub keys: Vec<Secret>,
}

impl Item {
    pub const TENANTS: &str = "tenant/";
    pub const CHALLENGES: &str = "challenge/";
    pub const ZONES: &str = "zone/";
    pub const DATA: &str = "data/";
    pub const TICKETS: &str = "tickets";

    pub fn tenant_key(tenant: &Name) -> String {
        format!("{}{tenant}", Self::TENANTS)
    }

    pub fn zone_key(zone: &str) -> String {
        format!("{}{zone}", Self::ZONES)
    }

    pub fn dataset_key(tenant: &Name, DataName { kind, name }: &DataName) -> String {
        format!("{}{tenant}/{kind}/{name}", Self::DATA)
    }

    pub fn revoked_key(key: Digest) -> String {
        format!("revoked/{key}")
    }

    /// What the keys of a holder's certificates start with.
    pub fn certificates_of(holder: &Holder) -> String {
        format!("certificate/{holder}/")
    }

    pub fn key(&self) -> String {
        match self {
            Self::Tenant(tenant) => Self::tenant_key(&tenant.name),
            Self::Revoked(key) => Self::revoked_key(*key),
            Self::Certificate(certificate) => Self::certificates_of(&certificate.holder) + &certificate.label,
            Self::Challenge { token, .. } => format!("{}{token}", Self::CHALLENGES),
            Self::DnsChallenge { text, .. } => format!("{}dns/{text}", Self::CHALLENGES),
            Self::Tickets(_) => Self::TICKETS.to_owned(),
            Self::Zone(zone) => Self::zone_key(zone.name.as_str()),
            Self::Dataset(it) if it.is_deleted => format!("{}{}/deleted/{:x}", Self::DATA, it.tenant, it.id),
            Self::Dataset(it) => Self::dataset_key(&it.tenant, &it.data_name()),
        }
    }

    pub(crate) fn as_dataset(&self) -> Option<&Arc<Dataset>> {
        if let Self::Dataset(dataset) = self { Some(dataset) } else { None }
    }

    pub fn secrets_mut(&mut self) -> Vec<&mut Secret> {
        match self {
            Self::Certificate(certificate) => vec![&mut certificate.key],
            Self::Tickets(tickets) => tickets.keys.iter_mut().collect(),
            Self::Zone(zone) => zone
                .transfer_key
                .iter_mut()
                .map(|key| &mut key.secret)
                .chain(zone.keys.iter_mut().map(|key| &mut key.private))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Whether a node with these roles is sent it.
    pub fn is_for(&self, roles: &Roles) -> bool {
        match self {
            Self::Revoked(_) => true,
            Self::Tenant(_) => roles.iter().any(|role| role != Role::Control),
            Self::Dataset(_) => roles.iter().any(|role| role != Role::Dns),
            Self::Zone(_)
            | Self::DnsChallenge { .. }
            | Self::Certificate(Certificate { holder: Holder::NameServers, .. }) => roles.has(Role::Dns),
            Self::Certificate(Certificate { holder: Holder::Api, .. }) => false,
            Self::Certificate(_) | Self::Challenge { .. } | Self::Tickets(_) => roles.has(Role::Edge),
        }
    }
}

/// The token that a request's target asks for, if it is one of ACME's (RFC 8555, 8.3).
#[inline]
pub fn challenge_token(target: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    target.strip_prefix("/.well-known/acme-challenge/").filter(|token| !token.is_empty() && token.bytes().all(is_plain))
}

impl Certificate {
    /// The best of `all` for a host: an uploaded one before one from ACME, and then the one that lasts longest.
    pub fn choose<'a, T: AsRef<Self>>(all: impl Iterator<Item = &'a T>, host: &str, now: i64) -> Option<&'a T> {
        let serves =
            |it: &Self| (it.begins..it.expires).contains(&now) && it.names.iter().any(|name| name.covers(host));
        all.filter(|it| serves(it.as_ref())).max_by_key(|it| (it.as_ref().is_uploaded, it.as_ref().expires))
    }

    /// When two thirds of its life have passed.
    pub fn due(&self) -> i64 {
        self.expires - (self.expires - self.begins) / 3
    }
}

impl AsRef<Self> for Certificate {
    fn as_ref(&self) -> &Self {
        self
    }
}
