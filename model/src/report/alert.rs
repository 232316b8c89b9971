//! Alerts, and what a tenant says of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::names::{Invalid, Name};
use crate::values::{WebUrl, one_or_many};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AlertKind {
    ErrorRate,
    Origin,
    Node,
    Monitor,
    Certificate,
    Quota,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub tenant: Name,
    pub kind: AlertKind,
    pub site: Option<Name>,
    /// The origin, node, monitor, host or quota.
    pub subject: String,
    pub message: String,
    /// Both in seconds since 1970.
    pub began: i64,
    pub ended: Option<i64>,
    /// Why the webhook has not taken the last notice.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct AlertSettings {
    /// It is sent a POST when an alert begins, and another when it ends.
    pub webhook: Option<WebUrl>,
    /// Of a site's responses in a minute, if at least ten have a 5xx status.
    pub error_percent: u32,
    /// Of the month's transfer, or of stored data.
    pub quota_percent: u32,
    pub certificate_days: u32,
    /// How long all must be well before an alert ends.
    pub quiet_seconds: u32,
    #[serde(deserialize_with = "kinds")]
    pub muted: BTreeSet<AlertKind>,
}

fn kinds<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<AlertKind>, D::Error> {
    Ok(one_or_many(deserializer)?.into_iter().collect())
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            webhook: None,
            error_percent: 5,
            quota_percent: 80,
            certificate_days: 14,
            quiet_seconds: 120,
            muted: BTreeSet::new(),
        }
    }
}

impl AlertSettings {
    pub fn check(&self) -> Result<(), Invalid> {
        let is_valid = [self.error_percent, self.quota_percent].iter().all(|percent| (1..=100).contains(percent))
            && self.certificate_days <= 365
            && self.quiet_seconds <= 86_400;
        crate::data::ensure(is_valid, || {
            "percentages are from 1 to 100, certificate_days up to 365, and quiet_seconds up to 86,400".to_owned()
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AlertsSet {
    pub settings: AlertSettings,
    /// What notices are signed with. It is made anew when the webhook changes, and shown only then.
    pub secret: Option<String>,
}
