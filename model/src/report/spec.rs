//! What a site says of its logs, its traces and its monitors.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::data::check_object_name;
use crate::fault::{Fault, within};
use crate::names::Name;
use crate::site::SiteSpec;
use crate::values::{FieldName, Secret, WebUrl, is_default, number, one_or_many};

/// A collector that takes OTLP over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Otlp {
    /// `/v1/logs` and `/v1/traces` are added to it.
    pub url: WebUrl,
    /// Each a file with the value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<FieldName, Secret>,
    /// Authorities to trust instead of the system's: a PEM file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    #[serde(default, skip_serializing_if = "is_default")]
    pub bucket: Option<Name>,
    /// It goes before the names of the objects.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefix: String,
    /// Whether they go to the site's collector.
    #[serde(default, skip_serializing_if = "is_default")]
    pub otlp: bool,
    /// One request in so many is logged. Plugins' lines all are.
    #[serde(default = "number::<1>")]
    #[schema(default = 1)]
    pub one_in: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Traces {
    /// One request in so many is traced.
    #[serde(default = "number::<100>")]
    #[schema(default = 100)]
    pub one_in: u32,
}

/// A test that nodes run on a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorSpec {
    pub url: WebUrl,
    #[serde(default = "number::<60>")]
    #[schema(default = 60)]
    pub every_seconds: u32,
    /// Where it runs. The default is three PoPs.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub pops: Vec<Name>,
    #[serde(default = "number::<200>")]
    #[schema(default = 200)]
    pub status: u32,
    /// Text that the first MiB of the body must have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub contains: Option<String>,
    /// For each request.
    #[serde(default = "number::<10_000>")]
    #[schema(default = 10_000)]
    pub timeout_ms: u32,
    /// The URL is an HLS playlist or a DASH manifest, which is played for so long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub play_seconds: Option<u32>,
    /// Authorities to trust instead of the system's: a PEM file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
}

impl SiteSpec {
    /// The URLs that nodes call for it, each with its JSON pointer and its authorities.
    pub fn called(&self) -> impl Iterator<Item = (String, &Url, &Option<String>)> {
        let monitors = self.monitors.iter().map(|(name, it)| (format!("/monitors/{name}"), &it.url.0, &it.ca));
        self.otlp.iter().map(|it| ("/otlp".to_owned(), &it.url.0, &it.ca)).chain(monitors)
    }

    pub(crate) fn check_reporting(&self) -> Result<(), Fault> {
        let lacks_collector = |at| Fault::at(at, "the site has no collector").help("add a table [otlp] with its `url`");
        if let Some(logs) = &self.logs {
            within("/logs", "one_in", logs.one_in, 1..=1_000_000)?;
            check_object_name(&format!("{}{:400}", logs.prefix, 0))
                .map_err(|_| Fault::at("/logs/prefix", "that cannot start an object's name"))?;
            if logs.bucket.is_none() && !logs.otlp {
                return Err(Fault::at("/logs", "the logs go nowhere").help("add `bucket = \"NAME\"` or `otlp = true`"));
            } else if logs.otlp && self.otlp.is_none() {
                return Err(lacks_collector("/logs/otlp"));
            }
        }
        if let Some(traces) = &self.traces {
            within("/traces", "one_in", traces.one_in, 1..=1_000_000)?;
            self.otlp.as_ref().ok_or_else(|| lacks_collector("/traces"))?;
        }
        within("", "monitors", self.monitors.len(), 0..=20)?;
        self.monitors.iter().try_for_each(|(name, monitor)| {
            let at = &format!("/monitors/{name}");
            within(at, "every_seconds", monitor.every_seconds, 1..=86_400)?;
            within(at, "pops", monitor.pops.len(), 0..=10)?;
            within(at, "status", monitor.status, 200..=599)?;
            within(at, "timeout_ms", monitor.timeout_ms, 1..=60_000)?;
            within(at, "play_seconds", monitor.play_seconds.unwrap_or(1), 1..=120)
        })
    }
}
