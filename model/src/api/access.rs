//! Tenants, users, tokens and the audit log, as the API has them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Host, Invalid, Name};
use crate::tenant::Tenant;
use crate::values::Label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AccessRole {
    /// Runs the fleet, and may act as any tenant.
    Operator,
    /// All of one tenant: also its users, tokens, domains and certificates.
    Owner,
    /// Reads, deploys, rolls back, explains and purges.
    Deployer,
    PurgeOnly,
    Viewer,
}

impl AccessRole {
    const ALL: [(&str, Self); 5] = [
        ("operator", Self::Operator),
        ("owner", Self::Owner),
        ("deployer", Self::Deployer),
        ("purge-only", Self::PurgeOnly),
        ("viewer", Self::Viewer),
    ];

    /// Whether it may do all that `other` may.
    pub fn includes(self, other: Self) -> bool {
        self == other || (self as u8 <= other as u8 && !matches!(self, Self::PurgeOnly | Self::Viewer))
    }
}

impl FromStr for AccessRole {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known =
            Self::ALL.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|(_, role)| role);
        known.ok_or_else(|| Invalid(format!("{text:?} is not one of {}", Self::ALL.map(|(name, _)| name).join(", "))))
    }
}

impl fmt::Display for AccessRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::ALL[*self as usize].0.fmt(f)
    }
}

/// What a user or a token may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rights {
    pub role: AccessRole,
    /// The only sites that it may touch. Without this, all.
    #[serde(default)]
    pub sites: Option<BTreeSet<Name>>,
}

impl Rights {
    /// What both allow, if anything.
    pub fn within(&self, other: &Self) -> Option<Self> {
        let (own, others) = (self.role, other.role);
        let role = if others.includes(own) { own } else { own.includes(others).then_some(others)? };
        let sites = match (&self.sites, &other.sites) {
            (Some(own), Some(others)) => Some(own & others),
            (own, others) => own.clone().or(others.clone()),
        };
        // An operator's rights know no sites.
        Some(Self {
            role: if role == AccessRole::Operator && sites.is_some() { AccessRole::Owner } else { role },
            sites,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub name: Name,
    pub rights: Rights,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub tenant: Name,
    pub rights: Rights,
    /// It never has more rights than this user, and goes with it.
    pub user: Option<Name>,
    pub label: Option<Label>,
    /// Both in seconds since 1970.
    pub created: Option<i64>,
    pub expires: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub rights: Rights,
    /// The default is the user of the token that asks, if that is of the same tenant.
    pub user: Option<Name>,
    pub label: Option<Label>,
    /// The default is no end. It never outlasts the token that asks.
    pub ttl_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    /// It is shown only this once.
    pub secret: String,
    pub token: Token,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Whoami {
    /// With the rights that it has at this moment.
    pub token: Token,
    /// The API's URL on each control node.
    pub controls: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TenantRequest {
    pub name: Name,
    #[serde(default)]
    pub domains: BTreeSet<Host>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TenantStatus {
    pub tenant: Tenant,
    pub sites: usize,
    pub plugins: usize,
    pub storage_bytes: u64,
    /// In its buckets, tables and indexes.
    pub data_bytes: u64,
    /// In this month. It is a few seconds behind.
    pub transfer_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: String,
    /// Seconds since 1970.
    pub time: i64,
    /// A user, a token's label, or the control plane itself.
    pub by: String,
    pub token: Option<String>,
    #[schema(value_type = Option<String>)]
    pub address: Option<IpAddr>,
    pub what: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// To be added to the API's URL. It works once, within 15 minutes.
    pub path: String,
}
