//! Versions, previews, canaries and certificates, as the API has them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Receipt;
use crate::names::{Host, Name};
use crate::rollout::{Audience, Tally, Trial};
use crate::site::{Made, SiteSpec};
use crate::values::{Secret, number};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VersionSummary {
    pub number: u64,
    pub is_live: bool,
    pub made: Option<Made>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    /// 0 if the site does not exist yet.
    pub from: u64,
    /// Absent for a site that was sent along.
    pub to: Option<u64>,
    /// A unified diff of the two as TOML, or nothing. Secrets show only whether they are new.
    pub diff: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {
    /// The default is the version that was live before the present one.
    pub to: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRequest {
    pub site: SiteSpec,
    /// Up to 30 days.
    #[serde(default = "number::<86_400>")]
    #[schema(default = 86_400)]
    pub ttl_seconds: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub label: Name,
    pub host: Host,
    /// Seconds since 1970.
    pub expires: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Previewed {
    pub preview: Preview,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CanaryRequest {
    pub site: SiteSpec,
    pub audience: Audience,
    /// How long it is watched, up to a day.
    #[serde(default = "number::<60>")]
    #[schema(default = 60)]
    pub seconds: u32,
    /// How many requests it must have had by then.
    #[serde(default = "number::<20>")]
    #[schema(default = 20)]
    pub requests: u32,
}

/// A site's latest canary.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub trial: Trial,
    pub state: RolloutState,
    /// Why it has ended as it has.
    pub reason: Option<String>,
    pub canary: Tally,
    pub stable: Tally,
    /// Once it has ended, how far that has got.
    pub receipt: Option<Receipt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutState {
    Running,
    Promoted,
    RolledBack,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CertificateUpload {
    /// In PEM, with the server's own certificate first.
    pub chain: String,
    pub key: Secret,
}

/// What one host is served with.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostCertificate {
    pub host: Host,
    pub source: CertificateSource,
    /// That of an uploaded one.
    pub label: Option<String>,
    pub issuer: Option<String>,
    /// Seconds since 1970.
    pub expires: Option<i64>,
    /// Why ACME has not given it one, or renewed it.
    pub problem: Option<String>,
    /// When that is tried again, in seconds since 1970.
    pub next_try: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CertificateSource {
    /// The fleet's own authority, which clients do not know.
    Fleet,
    Acme,
    Uploaded,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcmeRequest {
    pub account: AcmeAccount,
    /// The authority's terms of service are agreed to. It must be true.
    pub agree: bool,
    /// For an authority that binds accounts to its own: the key's ID, and the key in base64url.
    pub binding_id: Option<String>,
    pub binding_key: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcmeAccount {
    /// The URL of the authority's directory.
    pub directory: String,
    pub email: Option<String>,
    /// What verifies the directory's server instead of the system's authorities, in PEM.
    pub ca: Option<String>,
    /// Up to this many orders go at once, and then this many in an hour.
    #[serde(default = "number::<70>")]
    #[schema(default = 70)]
    pub orders_per_hour: u32,
}

/// A version as a site file, with each file's content or digest in the place of its path.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SiteText {
    pub version: u64,
    /// Secrets are placeholders, which keep them if they are sent back.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Edited {
    pub difference: Difference,
    pub deployed: super::Deployed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WarmRequest {
    /// Up to 100. A path stands for the site's first host, over HTTPS.
    pub urls: Vec<String>,
    /// The default is all that have an edge.
    #[serde(default)]
    pub pops: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warmed {
    pub pop: Name,
    pub url: String,
    pub bytes: u64,
    /// Why it is not in the PoP's cache.
    pub problem: Option<String>,
}
