//! The values of the state that nothing outside the control plane knows.

use std::sync::Arc;

use selvedge_model::api::{AccessRole, AcmeAccount, Rights};
use selvedge_model::report::{Alert, AlertSettings};
use selvedge_model::rollout::Trial;
use selvedge_model::values::Label;
use selvedge_model::{Digest, Holder, Name, Roles, SiteVersion};
use serde::{Deserialize, Serialize};

use crate::seal::Sealed;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredCertificate {
    pub certificate: String,
    pub key: Sealed,
    /// Seconds since 1970.
    pub expires: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTrust {
    /// Makes the names of its roots unique.
    pub fleet: u64,
    pub nodes: StoredCertificate,
    pub sites: StoredCertificate,
}

/// A token. The first release stored only the tenant, which was the operator.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub tenant: Name,
    #[serde(default)]
    pub tenant_id: u64,
    #[serde(default = "Grant::operator_rights")]
    pub rights: Rights,
    /// With the user's ID.
    pub user: Option<(Name, u64)>,
    pub label: Option<Label>,
    pub created: Option<i64>,
    pub expires: Option<i64>,
}

impl Grant {
    pub fn operator_rights() -> Rights {
        Rights { role: AccessRole::Operator, sites: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredUser {
    /// Tells it from an earlier user of the same name.
    pub id: u64,
    pub rights: Rights,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub bytes: u64,
    pub time: i64,
}

/// The outcome of a request that may be repeated. It may hold a new token, so it is sealed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Answered {
    pub request: Digest,
    pub concerns_nodes: bool,
    pub outcome: Sealed,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub roles: Roles,
    pub expires: i64,
    pub lease: u64,
    /// The name and the digest of the public key that it was spent on.
    pub spent_on: Option<(Name, Digest)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LiveSite {
    pub version: Arc<SiteVersion>,
    /// From the fleet's own authority. A canary needs none.
    pub certificate: Option<StoredCertificate>,
    /// The highest number in its history, which may be a canary's.
    #[serde(default)]
    pub newest: u64,
    pub trial: Option<Trial>,
}

impl LiveSite {
    pub fn newest(&self) -> u64 {
        self.newest.max(self.version.number)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredAcme {
    pub account: AcmeAccount,
    pub credentials: Sealed,
}

/// Times are in seconds since 1970.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct AcmeAttempt {
    pub holder: Holder,
    pub failures: u32,
    pub next_try: i64,
    /// Not even the owner can have it tried before.
    pub earliest: i64,
    pub problem: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredAlertSettings {
    pub settings: AlertSettings,
    pub secret: Option<Sealed>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredAlert {
    pub alert: Alert,
    /// How many of its two notices have been dealt with.
    pub told: u8,
    pub failures: u32,
    /// Seconds since 1970.
    pub next_try: i64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pass {
    /// The digest of the token that it stands for.
    pub token: Digest,
    /// Seconds since 1970.
    pub expires: i64,
}
