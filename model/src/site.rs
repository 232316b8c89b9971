//! A site as its owner describes it, and the numbered version that the control plane makes of that.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use crate::fault::{Fault, within};
use crate::names::{Digest, Host, Name, SiteId};
use crate::origin::OriginSpec;
use crate::path::PathPattern;
use crate::rule::Rule;
use crate::toml_file::suggest;
use crate::values::{Secret, number};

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
    /// Every rule that matches a request applies to it.
    #[serde(default)]
    pub rules: Vec<Rule>,
    /// An HTML file to show when the origin cannot be reached or a plugin fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error_page: Option<String>,
    /// WebAssembly components, by name.
    #[serde(default)]
    pub plugins: BTreeMap<Name, PluginSpec>,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginSpec {
    /// The component: its path in a site file, its digest in the API.
    pub wasm: Digest,
    /// CPU time for one call.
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

fn yes() -> bool {
    true
}

/// A plugin's setting. A whole number or a boolean is taken as its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct ConfigValue(pub String);

impl<'de> Deserialize<'de> for ConfigValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            whole @ (toml::Value::Integer(_) | toml::Value::Boolean(_)) => Ok(Self(whole.to_string())),
            // 1.10 would reach the plugin as 1.1.
            _ => Err(de::Error::custom(
                "a setting is a string, a whole number or a boolean: put anything else in quotes",
            )),
        }
    }
}

/// What answers a route's requests when the cache cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer<'a> {
    Origin(&'a Name, &'a OriginSpec),
    Handler(&'a Name, &'a PluginSpec),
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
        within("", "hosts", self.hosts.len(), 1..=250)?;
        within("", "routes", self.routes.len(), 1..=2000)?;
        within("", "rules", self.rules.len(), 0..=2000)?;
        within("", "origins", self.origins.len(), 0..=250)?;
        within("", "plugins", self.plugins.len(), 0..=100)?;
        if let Some(at) = (1..self.hosts.len()).find(|&at| self.hosts[..at].contains(&self.hosts[at])) {
            return Err(Fault::at(format!("/hosts/{at}"), format!("{} is listed twice", self.hosts[at])));
        }
        for (name, origin) in &self.origins {
            let at = format!("/origins/{name}");
            origin.check(&at)?;
            let (Some(backup), at) = (&origin.backup, format!("{at}/backup")) else { continue };
            if find(&self.origins, "origins", backup, at.clone())?.backup.is_some() {
                return Err(Fault::at(at, format!("`{backup}` is a backup, so it cannot have one itself")));
            }
        }
        for (name, plugin) in &self.plugins {
            let at = format!("/plugins/{name}");
            within(&at, "cpu_ms", plugin.cpu_ms, 1..=60_000)?;
            within(&at, "timeout_ms", plugin.timeout_ms, 1..=600_000)?;
            within(&at, "memory_mb", plugin.memory_mb, 1..=PluginSpec::MAX_MEMORY_MB)?;
        }
        for (index, rule) in self.rules.iter().enumerate() {
            rule.check(&format!("/rules/{index}"), &self.hosts)?;
        }
        for (index, route) in self.routes.iter().enumerate() {
            self.producer(index)?;
            let example = route.path.glob.example();
            if let Some(earlier) = self.routes[..index].iter().find(|earlier| earlier.path.matches(&example)) {
                let message = format!("no request reaches this route, because {} comes first", earlier.path);
                return Err(Fault::at(format!("/routes/{index}/path"), message).help("move it above that route"));
            }
            within(&format!("/routes/{index}"), "plugins", route.plugins.len(), 0..=16)?;
            for (at, name) in route.plugins.iter().enumerate() {
                find(&self.plugins, "plugins", name, format!("/routes/{index}/plugins/{at}"))?;
            }
        }
        Ok(())
    }

    pub fn secrets_mut(&mut self) -> impl Iterator<Item = &mut Secret> {
        let client_keys = self.origins.values_mut().filter_map(|origin| origin.client_key.as_mut());
        client_keys.chain(self.rules.iter_mut().flat_map(|rule| &mut rule.signed_with))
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
    /// For each origin, the version that last replaced all its servers or changed its `host`. It is part of the cache key, so adding or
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
            let shares_a_server = old.servers.iter().any(|old| new.servers.iter().any(|new| new.url == old.url));
            self.origins_since.get(name).filter(|_| shares_a_server && old.host == new.host)
        };
        let origins_since =
            spec.origins.iter().map(|(name, new)| (name.clone(), *since(name, new).unwrap_or(&number))).collect();
        Self { tenant: self.tenant.clone(), number, epoch: self.epoch, origins_since, spec }
    }

    /// For the API, and for nodes that have no use for them.
    #[must_use]
    pub fn without_secrets(&self) -> Self {
        let mut version = self.clone();
        version.spec.secrets_mut().for_each(|secret| secret.0.clear());
        version
    }

    pub fn id(&self) -> SiteId {
        SiteId { tenant: self.tenant.clone(), name: self.spec.name.clone() }
    }
}
