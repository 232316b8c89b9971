//! A plugin as a site sets it up, and the ceilings that the operator puts on that.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::data::{Binding, Kind, bindings};
use crate::fault::{Fault, within};
use crate::names::{Digest, Invalid, Name, written_as_text};
use crate::origin::Server;
use crate::toml_file::suggest;
use crate::values::{MediaPattern, PairPattern, Secret, at_least_one, number, one_or_many};

const CPU_MS: u32 = 500;
const TIMEOUT_MS: u32 = 30_000;
const MEMORY_MB: u32 = 128;
const SUBREQUESTS: u32 = 64;
const LOG_KB: u32 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginSpec {
    /// The component: its path in a site file, its digest in the API.
    pub wasm: Digest,
    /// CPU time for one call.
    #[serde(default = "number::<CPU_MS>")]
    #[schema(default = 500)]
    pub cpu_ms: u32,
    /// Wall time for one call.
    #[serde(default = "number::<TIMEOUT_MS>")]
    #[schema(default = 30_000)]
    pub timeout_ms: u32,
    /// Memory for one instance, in MiB.
    #[serde(default = "number::<MEMORY_MB>")]
    #[schema(default = 128)]
    pub memory_mb: u32,
    /// Outgoing requests in one call.
    #[serde(default = "number::<SUBREQUESTS>")]
    #[schema(default = 64)]
    pub subrequests: u32,
    /// Log text in one call, in KiB.
    #[serde(default = "number::<LOG_KB>")]
    #[schema(default = 16)]
    pub log_kb: u32,
    /// Whether an instance may serve one request after another, and so keep state between visitors.
    #[serde(default)]
    #[schema(default = false)]
    pub reuse: bool,
    /// Settings that the plugin reads.
    #[serde(default)]
    pub config: BTreeMap<String, ConfigValue>,
    /// Settings that are stored sealed and never shown.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
    /// Servers that it may send requests to, besides the site and its origins.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub hosts: Vec<ListedHost>,
    /// The profile fields that it sees. Its output is cached for each combination of their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub profile: Vec<Name>,
    /// For a transform: the query parameters that are meant for it, which the original is fetched without.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "one_or_many")]
    pub query: Vec<PairPattern>,
    /// For a transform: the media types that it is run on. Without them, it is run on all.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "at_least_one")]
    pub types: Vec<MediaPattern>,
    /// The data that it may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "bindings")]
    pub buckets: Vec<Binding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "bindings")]
    pub tables: Vec<Binding>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "bindings")]
    pub indexes: Vec<Binding>,
}

impl PluginSpec {
    pub fn bindings(&self) -> impl Iterator<Item = (Kind, &Binding)> {
        let lists = [(Kind::Bucket, &self.buckets), (Kind::Table, &self.tables), (Kind::Index, &self.indexes)];
        lists.into_iter().flat_map(|(kind, list)| list.iter().map(move |binding| (kind, binding)))
    }

    /// `at` is its JSON pointer.
    pub(crate) fn check(&self, at: &str) -> Result<(), Fault> {
        within(at, "cpu_ms", self.cpu_ms, 1..=PluginLimits::MOST.cpu_ms)?;
        within(at, "timeout_ms", self.timeout_ms, 1..=PluginLimits::MOST.timeout_ms)?;
        within(at, "memory_mb", self.memory_mb, 1..=PluginLimits::MOST.memory_mb)?;
        within(at, "subrequests", self.subrequests, 0..=PluginLimits::MOST.subrequests)?;
        within(at, "log_kb", self.log_kb, 0..=PluginLimits::MOST.log_kb)?;
        within(at, "hosts", self.hosts.len(), 0..=100)?;
        within(at, "secrets", self.secrets.len(), 0..=100)?;
        for (key, list) in [("buckets", &self.buckets), ("tables", &self.tables), ("indexes", &self.indexes)] {
            within(at, key, list.len(), 0..=100)?;
            for (index, binding) in list.iter().enumerate() {
                let faults = [
                    (list[..index].iter().any(|other| other.name == binding.name), "it is listed twice"),
                    (binding.write && key == "indexes", "an index follows its source, and cannot be written to"),
                    (binding.cache_seconds > 0 && key != "tables", "cache_seconds is for tables"),
                ];
                faults
                    .into_iter()
                    .find(|(applies, _)| *applies)
                    .map_or(Ok(()), |(_, why)| Err(Fault::at(format!("{at}/{key}/{index}"), why)))?;
            }
        }
        within(at, "profile", self.profile.len(), 0..=16)
    }
}

/// A plugin's setting, as the text that it reads. A list or a table becomes JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ConfigValue(pub String);

impl<'de> Deserialize<'de> for ConfigValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            other if has_date(&other) => Err(de::Error::custom("put a date or a time in quotes")),
            other => serde_json::to_string(&other).map(Self).map_err(de::Error::custom),
        }
    }
}

fn has_date(value: &toml::Value) -> bool {
    match value {
        toml::Value::Array(members) => members.iter().any(has_date),
        toml::Value::Table(table) => table.values().any(has_date),
        other => other.is_datetime(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedHost(pub Server);
written_as_text!(ListedHost, "HOST[:PORT] for HTTPS, or http://HOST[:PORT]");

impl FromStr for ListedHost {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.contains('*') {
            return Err(Invalid(format!("{text:?} is a pattern: list each host by its name")));
        }
        let scheme = if text.contains("://") { "" } else { "https://" };
        format!("{scheme}{}", text.trim()).parse().map(Self)
    }
}

impl fmt::Display for ListedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The most that the operator lets a plugin have. Nodes hold running plugins to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PluginLimits {
    pub cpu_ms: u32,
    pub timeout_ms: u32,
    pub memory_mb: u32,
    pub subrequests: u32,
    pub log_kb: u32,
    /// The size of a component.
    pub wasm_mb: u32,
    /// One tenant's instances on one node. One of its sites may have half of them.
    pub tenant_instances: u32,
    /// The memory of those instances together.
    pub tenant_memory_mb: u32,
}

impl Default for PluginLimits {
    fn default() -> Self {
        Self { tenant_instances: 2048, tenant_memory_mb: 8192, ..Self::MOST }
    }
}

impl PluginLimits {
    pub const MOST: Self = Self {
        cpu_ms: 60_000,
        timeout_ms: 600_000,
        memory_mb: 1024,
        subrequests: 1000,
        log_kb: 1024,
        wasm_mb: 64,
        tenant_instances: 4096,
        tenant_memory_mb: 1 << 22,
    };

    pub fn wasm_bytes(&self) -> usize {
        (self.wasm_mb as usize) << 20
    }

    fn by_name(&mut self) -> [(&'static str, &mut u32); 8] {
        [
            ("cpu_ms", &mut self.cpu_ms),
            ("timeout_ms", &mut self.timeout_ms),
            ("memory_mb", &mut self.memory_mb),
            ("subrequests", &mut self.subrequests),
            ("log_kb", &mut self.log_kb),
            ("wasm_mb", &mut self.wasm_mb),
            ("tenant_instances", &mut self.tenant_instances),
            ("tenant_memory_mb", &mut self.tenant_memory_mb),
        ]
    }

    /// Changes one of them, written as `NAME=NUMBER`.
    pub fn set(&mut self, setting: &str) -> Result<(), Invalid> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let name = name.trim().to_ascii_lowercase().replace('-', "_");
        let names = self.by_name().map(|(name, _)| name);
        let Some((_, own)) = self.by_name().into_iter().find(|(known, _)| *known == name) else {
            let help = suggest(&name, names.into_iter()).unwrap_or_else(|| format!("they are {}", names.join(", ")));
            return Err(Invalid(format!("{name:?} is not a plugin limit: {help}")));
        };
        *own = value.trim().parse().map_err(|_| Invalid(format!("write {name}=NUMBER")))?;
        self.check()
    }

    pub fn check(mut self) -> Result<(), Invalid> {
        let mut most = Self::MOST;
        for ((name, &mut own), (_, &mut most)) in self.by_name().into_iter().zip(most.by_name()) {
            let least = u32::from(!matches!(name, "subrequests" | "log_kb"));
            within("", name, own, least..=most).map_err(|fault| Invalid(fault.message))?;
        }
        Ok(())
    }

    /// Refuses what a site asks for beyond them. A default that is beyond them is only lowered.
    pub fn admit(&self, name: &Name, plugin: &PluginSpec) -> Result<(), Fault> {
        let asked = [
            ("cpu_ms", plugin.cpu_ms, CPU_MS, self.cpu_ms),
            ("timeout_ms", plugin.timeout_ms, TIMEOUT_MS, self.timeout_ms),
            ("memory_mb", plugin.memory_mb, MEMORY_MB, self.memory_mb),
            ("subrequests", plugin.subrequests, SUBREQUESTS, self.subrequests),
            ("log_kb", plugin.log_kb, LOG_KB, self.log_kb),
        ];
        match asked.into_iter().find(|&(_, asked, default, most)| asked > most && asked != default) {
            Some((key, .., most)) => {
                Err(Fault::at(format!("/plugins/{name}/{key}"), format!("the operator allows a {key} of up to {most}")))
            }
            None => Ok(()),
        }
    }
}
