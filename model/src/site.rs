//! A site as its owner describes it, and the numbered version that the control plane makes of that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use url::Url;
use utoipa::ToSchema;

use crate::names::{Digest, Host, Invalid, Name, SiteId, written_as_text};
use crate::path::PathPattern;
use crate::toml_file::suggest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SiteSpec {
    pub name: Name,
    /// The host names that the site answers for.
    pub hosts: Vec<Host>,
    /// Whether plain HTTP is answered with a redirect to HTTPS.
    #[serde(default = "yes")]
    #[schema(default = true)]
    pub https_redirect: bool,
    /// Servers that hold the site's content, by name.
    #[serde(default)]
    pub origins: BTreeMap<Name, OriginSpec>,
    /// The first route whose path matches takes the request.
    pub routes: Vec<RouteSpec>,
    /// WebAssembly components, by name.
    #[serde(default)]
    pub plugins: BTreeMap<Name, PluginSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OriginSpec {
    /// Used in turn.
    pub servers: Vec<Server>,
    /// How long the origin may stay silent, before or during a response.
    #[serde(default = "number::<60_000>")]
    #[schema(default = 60_000)]
    pub timeout_ms: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteSpec {
    pub path: PathPattern,
    /// The origin that answers. A route has this or a handler.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Name>,
    /// The plugin that answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// Filters. They see the request in this order, and the response in the opposite one.
    #[serde(default)]
    pub plugins: Vec<Name>,
    /// Kinds of response to share between visitors although a cache normally must not.
    #[serde(default)]
    pub share: BTreeSet<Shared>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shared {
    /// Answers to requests with `Authorization`.
    Authorized,
    /// Responses marked `Cache-Control: private`.
    Private,
    /// Responses with `Set-Cookie`. The header is removed from those that are stored.
    SetCookie,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginSpec {
    /// The component: its path in a site file, its digest in the API.
    pub wasm: Digest,
    /// CPU time for one request.
    #[serde(default = "number::<500>")]
    #[schema(default = 500)]
    pub cpu_ms: u32,
    /// Wall time for one call.
    #[serde(default = "number::<30_000>")]
    #[schema(default = 30_000)]
    pub timeout_ms: u32,
    /// Memory for one instance, in MiB.
    #[serde(default = "number::<128>")]
    #[schema(default = 128)]
    pub memory_mb: u32,
    /// Whether an instance may serve one request after another, and so keep state between visitors.
    #[serde(default)]
    #[schema(default = false)]
    pub reuse: bool,
    /// Settings that the plugin reads.
    #[serde(default)]
    pub config: BTreeMap<String, ConfigValue>,
}

impl PluginSpec {
    pub const MAX_MEMORY_MB: u32 = 1024;
    pub const MAX_WASM_BYTES: usize = 64 << 20;
}

// Serde takes a default only as the path of a function.
fn number<const VALUE: u32>() -> u32 {
    VALUE
}

fn yes() -> bool {
    true
}

/// A plugin's setting. A number or a boolean is taken as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ConfigValue(pub String);

impl<'de> Deserialize<'de> for ConfigValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err(de::Error::custom("a setting is a string, a number or a boolean: put a list or table in quotes"))
            }
            scalar => Ok(Self(scalar.to_string())),
        }
    }
}

/// One server of an origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub tls: bool,
    pub host: url::Host,
    pub port: u16,
}
written_as_text!(Server, "http://HOST[:PORT] or https://HOST[:PORT]");

impl Server {
    /// Its address, if it is not given by name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.host {
            url::Host::Domain(_) => None,
            url::Host::Ipv4(address) => Some(address.into()),
            url::Host::Ipv6(address) => Some(address.into()),
        }
    }
}

impl FromStr for Server {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("{text:?} is not a server: {why}"));
        if !text.contains("://") {
            return Err(invalid("start it with http:// or https://"));
        }
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        let (Some(host), Some(port @ 1..), "http" | "https") = (url.host(), url.port_or_known_default(), url.scheme())
        else {
            return Err(invalid("write it like https://origin.example.com or http://192.0.2.1:8000"));
        };
        if url.as_str() != format!("{}/", url.origin().ascii_serialization()) {
            return Err(invalid("give only the scheme, host and port"));
        }
        Ok(Self { tls: url.scheme() == "https", host: host.to_owned(), port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.tls { "https" } else { "http" }, self.host, self.port)
    }
}

/// What answers a route's requests when the cache cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer<'a> {
    Origin(&'a Name, &'a OriginSpec),
    Handler(&'a Name, &'a PluginSpec),
}

/// What is wrong with a site, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// A JSON pointer (RFC 6901) into the site, such as `/routes/0/origin`.
    pub pointer: String,
    pub message: String,
    pub help: Option<String>,
}

impl Fault {
    pub fn at(pointer: impl Into<String>, message: impl Into<String>) -> Self {
        Self { pointer: pointer.into(), message: message.into(), help: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

fn within(pointer: String, what: &str, value: usize, range: RangeInclusive<usize>) -> Result<(), Fault> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Fault::at(pointer, format!("{what} must be from {} to {}, not {value}", range.start(), range.end())))
}

fn find<'a, T>(named: &'a BTreeMap<Name, T>, table: &str, name: &Name, pointer: String) -> Result<&'a T, Fault> {
    named.get(name).ok_or_else(|| {
        let help = suggest(name.as_str(), named.keys().map(Name::as_str));
        Fault::at(pointer, format!("`{name}` is not one of the site's {table}"))
            .help(help.unwrap_or_else(|| format!("add a table [{table}.{name}]")))
    })
}

impl SiteSpec {
    /// Checks what the types cannot: limits, and that names refer to something.
    pub fn check(&self) -> Result<(), Fault> {
        within("/hosts".into(), "the number of hosts", self.hosts.len(), 1..=250)?;
        within("/routes".into(), "the number of routes", self.routes.len(), 1..=2000)?;
        within("/origins".into(), "the number of origins", self.origins.len(), 0..=250)?;
        within("/plugins".into(), "the number of plugins", self.plugins.len(), 0..=100)?;
        if let Some(at) = (1..self.hosts.len()).find(|&at| self.hosts[..at].contains(&self.hosts[at])) {
            return Err(Fault::at(format!("/hosts/{at}"), format!("{} is listed twice", self.hosts[at])));
        }
        for (name, origin) in &self.origins {
            within(format!("/origins/{name}/servers"), "the number of servers", origin.servers.len(), 1..=100)?;
            within(format!("/origins/{name}/timeout_ms"), "timeout_ms", origin.timeout_ms as usize, 1..=3_600_000)?;
        }
        for (name, plugin) in &self.plugins {
            let limit = |key, value: u32, most: u32| {
                within(format!("/plugins/{name}/{key}"), key, value as usize, 1..=most as usize)
            };
            limit("cpu_ms", plugin.cpu_ms, 60_000)?;
            limit("timeout_ms", plugin.timeout_ms, 600_000)?;
            limit("memory_mb", plugin.memory_mb, PluginSpec::MAX_MEMORY_MB)?;
        }
        for (index, route) in self.routes.iter().enumerate() {
            self.producer(index)?;
            within(format!("/routes/{index}/plugins"), "the number of filters", route.plugins.len(), 0..=16)?;
            for (at, name) in route.plugins.iter().enumerate() {
                find(&self.plugins, "plugins", name, format!("/routes/{index}/plugins/{at}"))?;
            }
        }
        Ok(())
    }

    pub fn producer(&self, route: usize) -> Result<Producer<'_>, Fault> {
        let at = |key| format!("/routes/{route}/{key}");
        match self.routes.get(route).map(|route| (&route.origin, &route.handler)) {
            Some((Some(name), None)) => Ok(Producer::Origin(name, find(&self.origins, "origins", name, at("origin"))?)),
            Some((None, Some(name))) => {
                Ok(Producer::Handler(name, find(&self.plugins, "plugins", name, at("handler"))?))
            }
            Some((Some(_), Some(_))) => Err(Fault::at(at("handler"), "a route has an origin or a handler, not both")
                .help("list a plugin under `plugins` to run it as a filter in front of the origin")),
            _ => Err(Fault::at(at("path"), "nothing answers this route")
                .help("add `origin = \"NAME\"` or `handler = \"NAME\"`")),
        }
    }
}

/// One deploy of a site. It never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SiteVersion {
    pub tenant: Name,
    pub number: u64,
    /// The epoch of the site's purge log.
    pub epoch: u64,
    /// For each origin, the version that last replaced all its servers. It is part of the cache key, so adding or
    /// removing a server keeps the cache, and moving to other servers starts a new one.
    pub origins_since: BTreeMap<Name, u64>,
    pub spec: SiteSpec,
}

impl SiteVersion {
    pub fn first(tenant: Name, epoch: u64, spec: SiteSpec) -> Self {
        let origins_since = spec.origins.keys().map(|name| (name.clone(), 1)).collect();
        Self { tenant, number: 1, epoch, origins_since, spec }
    }

    #[must_use]
    pub fn next(&self, spec: SiteSpec) -> Self {
        let number = self.number + 1;
        let since = |name: &Name, new: &OriginSpec| {
            let old = self.spec.origins.get(name)?;
            self.origins_since.get(name).filter(|_| old.servers.iter().any(|server| new.servers.contains(server)))
        };
        let origins_since =
            spec.origins.iter().map(|(name, new)| (name.clone(), *since(name, new).unwrap_or(&number))).collect();
        Self { tenant: self.tenant.clone(), number, epoch: self.epoch, origins_since, spec }
    }

    pub fn id(&self) -> SiteId {
        SiteId { tenant: self.tenant.clone(), name: self.spec.name.clone() }
    }
}
