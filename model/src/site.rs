//! A site as its owner describes it, and the numbered version that the control plane makes of that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::data::{BucketRoute, DataName, Kind, bucket_route};
use crate::fault::{Fault, within};
use crate::names::{Host, Name, SiteId};
use crate::origin::{Balance, OriginSpec, Server};
use crate::path::PathPattern;
use crate::plugin::PluginSpec;
use crate::profile::{Fact, ProfileField};
use crate::report::{Logs, MonitorSpec, Otlp, Traces};
use crate::rollout::Branch;
use crate::rule::Rule;
use crate::tcp::TcpSpec;
use crate::toml_file::suggest;
use crate::values::{Abbreviated, ClientKey, Either, Label, Secret, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SiteSpec {
    pub name: Name,
    /// The host names that the site answers for.
    #[serde(default)]
    pub hosts: Vec<Host>,
    /// Whether plain HTTP is answered with a redirect to HTTPS.
    #[serde(default = "yes")]
    #[schema(default = true)]
    pub https_redirect: bool,
    /// Servers that hold the site's content, by name.
    #[serde(default)]
    pub origins: BTreeMap<Name, OriginSpec>,
    /// The first route whose path matches takes the request.
    #[serde(default)]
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
    /// What plugins may know of a visitor, by name, besides the built-in fields.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "profile_fields")]
    pub profile: BTreeMap<Name, ProfileField>,
    /// The collector for its logs and traces.
    #[serde(default, skip_serializing_if = "is_default")]
    pub otlp: Option<Otlp>,
    /// Where its access log and its plugins' lines are delivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub logs: Option<Logs>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traces: Option<Traces>,
    /// Tests that nodes run on a schedule, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub monitors: BTreeMap<Name, MonitorSpec>,
    /// Ports on every edge that lead to its origins, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tcp: BTreeMap<Name, TcpSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RouteSpec {
    pub path: PathPattern,
    /// The origin that answers. A route has this, a bucket, a handler or an aggregator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Name>,
    /// The bucket whose objects answer.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "bucket_route")]
    pub bucket: Option<BucketRoute>,
    /// The plugin that answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handler: Option<Name>,
    /// The plugin that answers by combining sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aggregator: Option<Name>,
    /// Filters see the request in this order and the response in the opposite one. Transforms get the body in this order.
    #[serde(default)]
    pub plugins: Vec<Name>,
    /// While a page is delivered, the edge fetches the site's own styles, scripts and images that it names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prefetch: bool,
    /// It has HLS or DASH: playlists and segments get the right lifetimes, and the next segments are prefetched.
    #[serde(default, skip_serializing_if = "is_default")]
    pub video: Option<Video>,
    /// A miss goes to two shields at once, and the first answer is used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub race: bool,
    /// For a bucket: a PUT or a DELETE with one of these keys changes it. They are files of at least 32 characters.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::values::one_or_many")]
    pub publish_with: Vec<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Video {
    Live,
    OnDemand,
}

impl RouteSpec {
    fn check(&self, at: &str) -> Result<(), Fault> {
        let faults = [
            (
                "video",
                self.video.is_some() && self.origin.is_none() && self.bucket.is_none(),
                "video comes from an origin or a bucket",
            ),
            ("race", self.race && self.video != Some(Video::Live), "`race` is for a route with `video = \"live\"`"),
            (
                "publish_with",
                !self.publish_with.is_empty() && self.bucket.as_ref().is_none_or(|it| it.snapshot.is_some()),
                "`publish_with` is for a route with a bucket, and no snapshot",
            ),
            (
                "publish_with",
                self.publish_with.iter().any(|key| key.0.len() < 32),
                "a key has at least 32 characters, as from `openssl rand -hex 32`",
            ),
        ];
        faults
            .into_iter()
            .find(|(_, applies, _)| *applies)
            .map_or(Ok(()), |(key, _, why)| Err(Fault::at(format!("{at}/{key}"), why)))
    }
}

fn yes() -> bool {
    true
}

fn profile_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Name, ProfileField>, D::Error> {
    let written = BTreeMap::<Name, Either<ProfileField>>::deserialize(deserializer)?;
    Ok(written.into_iter().map(|(name, Either(field))| (name, field)).collect())
}

/// What answers a route's requests when the cache cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer<'a> {
    Origin(&'a Name, &'a OriginSpec),
    Bucket(&'a BucketRoute),
    Handler(&'a Name, &'a PluginSpec),
    Aggregator(&'a Name, &'a PluginSpec),
}

/// What a cache fills from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    Origin(&'a Name),
    /// One of a plugin's `hosts`.
    Listed(&'a Server),
    Bucket(&'a BucketRoute),
}

pub(crate) fn find<'a, T>(
    named: &'a BTreeMap<Name, T>,
    table: &str,
    name: &Name,
    pointer: String,
) -> Result<&'a T, Fault> {
    named.get(name).ok_or_else(|| {
        let help = suggest(name.as_str(), named.keys().map(Name::as_str));
        Fault::at(pointer, format!("`{name}` is not one of the site's {table}"))
            .help(help.unwrap_or_else(|| format!("add a table [{table}.{name}]")))
    })
}

impl SiteSpec {
    /// Checks what the types cannot: limits, and that names refer to something.
    pub fn check(&self) -> Result<(), Fault> {
        // A site may be nothing but TCP services, or names for its origins.
        let is_enough = !self.tcp.is_empty() || (self.hosts.is_empty() && self.claimed().next().is_some());
        let fewest = usize::from(!is_enough || (!self.tcp.is_empty() && !self.routes.is_empty()));
        within("", "hosts", self.hosts.len(), fewest..=250)?;
        within("", "routes", self.routes.len(), fewest..=2000)?;
        within("", "rules", self.rules.len(), 0..=2000)?;
        within("", "origins", self.origins.len(), 0..=250)?;
        within("", "plugins", self.plugins.len(), 0..=100)?;
        within("", "profile", self.profile.len(), 0..=100)?;
        let mut seen = BTreeSet::new();
        if let Some((pointer, host)) = self.claimed().find(|(_, host)| !seen.insert(*host)) {
            return Err(Fault::at(pointer, format!("{host} is listed twice")));
        }
        for (name, origin) in &self.origins {
            let at = format!("/origins/{name}");
            origin.check(&at)?;
            if self
                .origins
                .iter()
                .any(|(own, other)| !other.names.is_empty() && (own == name || other.backup.as_ref() == Some(name)))
            {
                origin.check_for_dns(&at)?;
            }
            let (Some(backup), at) = (&origin.backup, format!("{at}/backup")) else { continue };
            if find(&self.origins, "origins", backup, at.clone())?.backup.is_some() {
                return Err(Fault::at(at, format!("`{backup}` is a backup, so it cannot have one itself")));
            }
        }
        for (name, plugin) in &self.plugins {
            plugin.check(&format!("/plugins/{name}"))?;
            if let Some(at) = plugin.profile.iter().position(|field| self.profile_field(field).is_none()) {
                let known = self.profile.keys().map(Name::as_str).chain(Fact::BUILT_IN.map(|(name, _)| name));
                let (field, pointer) = (&plugin.profile[at], format!("/plugins/{name}/profile/{at}"));
                let help = suggest(field.as_str(), known).unwrap_or_else(|| "declare it under [profile]".to_owned());
                return Err(Fault::at(pointer, format!("`{field}` is not a field of the site's profile")).help(help));
            }
        }
        for (name, field) in &self.profile {
            within(&format!("/profile/{name}"), "values", field.values.len(), 0..=500)?;
            if matches!(field.from, Fact::Cell(..)) != field.key.as_ref().is_some_and(|key| *key != ClientKey::Address)
            {
                let message = "a field from a table, and no other, has a `key`: \"cookie:NAME\" or \"header:NAME\"";
                return Err(Fault::at(format!("/profile/{name}"), message));
            }
        }
        self.check_reporting()?;
        self.check_tcp()?;
        for (index, rule) in self.rules.iter().enumerate() {
            rule.check(&format!("/rules/{index}"), &self.hosts)?;
        }
        for (index, route) in self.routes.iter().enumerate() {
            self.producer(index)?;
            route.check(&format!("/routes/{index}"))?;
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

    /// All the names that it takes in DNS, each with its JSON pointer.
    pub fn claimed(&self) -> impl Iterator<Item = (String, &Host)> {
        let of_origins = self.origins.iter().flat_map(|(name, origin)| {
            origin.names.iter().enumerate().map(move |(at, host)| (format!("/origins/{name}/names/{at}"), host))
        });
        self.hosts.iter().enumerate().map(|(at, host)| (format!("/hosts/{at}"), host)).chain(of_origins)
    }

    /// The data that its responses may be made from.
    pub fn bound(&self) -> BTreeSet<DataName> {
        let routed = self.routes.iter().filter_map(|route| Some(Kind::Bucket.named(&route.bucket.as_ref()?.name)));
        let listed =
            self.plugins.values().flat_map(PluginSpec::bindings).map(|(kind, binding)| kind.named(&binding.name));
        let profiled = self.profile.values().filter_map(|field| {
            if let Fact::Cell(table, _) = &field.from { Some(Kind::Table.named(table)) } else { None }
        });
        routed.chain(listed).chain(profiled).collect()
    }

    /// The data that it may write.
    pub fn written(&self) -> BTreeSet<DataName> {
        let listed = self.plugins.values().flat_map(PluginSpec::bindings).filter(|(_, binding)| binding.write);
        let published = self
            .routes
            .iter()
            .filter(|route| !route.publish_with.is_empty())
            .filter_map(|route| Some(Kind::Bucket.named(&route.bucket.as_ref()?.name)));
        let logged = self.logs.iter().filter_map(|logs| Some(Kind::Bucket.named(logs.bucket.as_ref()?)));
        listed.map(|(kind, binding)| kind.named(&binding.name)).chain(logged).chain(published).collect()
    }

    pub fn has_the_names_of(&self, other: &Self) -> bool {
        self.claimed().eq(other.claimed())
            && self.tcp.values().map(|it| it.port).eq(other.tcp.values().map(|it| it.port))
    }

    pub fn secrets_mut(&mut self) -> impl Iterator<Item = &mut Secret> {
        self.secrets_by_keeper().map(|(_, secret)| secret)
    }

    /// Each with the part of the site that is trusted with it.
    pub fn secrets_by_keeper(&mut self) -> impl Iterator<Item = (String, &mut Secret)> {
        let client_keys = self
            .origins
            .iter_mut()
            .filter_map(|(name, origin)| Some((format!("origin {name}"), origin.client_key.as_mut()?)));
        let signing =
            self.rules.iter_mut().flat_map(|rule| &mut rule.signed_with).map(|key| ("signing".to_owned(), key));
        let of_plugins = self
            .plugins
            .iter_mut()
            .flat_map(|(name, plugin)| plugin.secrets.values_mut().map(move |it| (format!("plugin {name}"), it)));
        let of_collector = self
            .otlp
            .iter_mut()
            .flat_map(|Otlp { url, headers, .. }| headers.values_mut().map(move |it| (url.to_string(), it)));
        let publishing =
            self.routes.iter_mut().flat_map(|route| &mut route.publish_with).map(|key| ("publishing".to_owned(), key));
        client_keys.chain(signing).chain(publishing).chain(of_plugins).chain(of_collector)
    }

    /// One of its hosts that is no wildcard, or else one that its first wildcard covers.
    pub fn a_host(&self) -> String {
        let names = || self.hosts.iter().chain(self.origins.values().flat_map(|origin| &origin.names));
        let plain = self.hosts.iter().find(|host| !host.is_wildcard()).or(names().next());
        plain.map(|host| host.as_str().replace('*', "www")).unwrap_or_default()
    }

    /// One that the site declares, or else one that is built in.
    pub fn profile_field(&self, name: &Name) -> Option<ProfileField> {
        self.profile.get(name).cloned().or_else(|| ProfileField::from_text(name.as_str()).ok())
    }

    pub fn producer(&self, route: usize) -> Result<Producer<'_>, Fault> {
        let at = |key| format!("/routes/{route}/{key}");
        let plugin = |name, key| find(&self.plugins, "plugins", name, at(key));
        let bucket = self.routes.get(route).and_then(|route| route.bucket.as_ref());
        match self.routes.get(route).map(|route| (&route.origin, &route.handler, &route.aggregator)) {
            Some((None, None, None)) if let Some(bucket) = bucket => Ok(Producer::Bucket(bucket)),
            Some(_) if bucket.is_some() => {
                Err(Fault::at(at("bucket"), "a route with a bucket has no origin, handler or aggregator"))
            }
            Some((Some(name), None, None)) => {
                Ok(Producer::Origin(name, find(&self.origins, "origins", name, at("origin"))?))
            }
            Some((None, Some(name), None)) => Ok(Producer::Handler(name, plugin(name, "handler")?)),
            Some((None, None, Some(name))) => Ok(Producer::Aggregator(name, plugin(name, "aggregator")?)),
            None | Some((None, None, None)) => Err(Fault::at(at("path"), "nothing answers this route")
                .help("add `origin = \"NAME\"`, `bucket = \"NAME\"`, `handler = \"NAME\"` or `aggregator = \"NAME\"`")),
            Some((_, handler, _)) => {
                let key = if handler.is_some() { "handler" } else { "aggregator" };
                Err(Fault::at(at(key), "a route has only one of an origin, a handler and an aggregator")
                    .help("list a plugin under `plugins` to run it as a filter or a transform"))
            }
        }
    }

    /// All that the site fetches from, in an order that nodes agree on. Each route comes first, with `None` if a
    /// plugin answers it, and then what plugins may reach.
    pub fn destinations(&self) -> Vec<Option<Destination<'_>>> {
        let routed = self.routes.iter().map(|route| {
            route.origin.as_ref().map(Destination::Origin).or(route.bucket.as_ref().map(Destination::Bucket))
        });
        let origins = self.origins.keys().filter(|_| !self.plugins.is_empty()).map(Destination::Origin);
        let hosts = self.plugins.values().flat_map(|plugin| &plugin.hosts);
        let listed: BTreeSet<_> = hosts.map(|host| &host.0).collect();
        // Edges time these for DNS.
        let timed =
            self.origins.iter().filter(|(_, origin)| !origin.names.is_empty() && origin.balance == Balance::LeastTime);
        routed
            .chain(
                origins
                    .chain(listed.into_iter().map(Destination::Listed))
                    .chain(timed.map(|(name, _)| Destination::Origin(name)))
                    .chain(self.tcp.values().map(|service| Destination::Origin(&service.origin)))
                    .map(Some),
            )
            .collect()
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
    /// The version that last bound data that the one before had not, and so had no purges for. It is part of the cache key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data_since: u64,
    pub spec: SiteSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made: Option<Made>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<Branch>,
}

/// How a version came about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Made {
    /// Seconds since 1970.
    pub time: i64,
    pub by: String,
    pub note: Option<Label>,
    /// The version that was live then.
    pub follows: Option<u64>,
}

impl SiteVersion {
    pub fn first(tenant: Name, epoch: u64, spec: SiteSpec) -> Self {
        let origins_since = spec.origins.keys().map(|name| (name.clone(), 1)).collect();
        Self { tenant, number: 1, epoch, origins_since, data_since: 0, spec, made: None, branch: None }
    }

    /// `number` is above those of all versions so far.
    #[must_use]
    pub fn next(&self, number: u64, spec: SiteSpec) -> Self {
        let since = |name: &Name, new: &OriginSpec| {
            let old = self.spec.origins.get(name)?;
            let shares_a_server = old.servers.iter().any(|old| new.servers.iter().any(|new| new.url == old.url));
            self.origins_since.get(name).filter(|_| shares_a_server && old.host == new.host)
        };
        let origins_since =
            spec.origins.iter().map(|(name, new)| (name.clone(), *since(name, new).unwrap_or(&number))).collect();
        let data_since = if spec.bound().is_subset(&self.spec.bound()) { self.data_since } else { number };
        Self {
            tenant: self.tenant.clone(),
            number,
            epoch: self.epoch,
            origins_since,
            data_since,
            spec,
            made: None,
            branch: None,
        }
    }

    /// For the API, and for nodes that have no use for them.
    #[must_use]
    pub fn without_secrets(&self) -> Self {
        let mut version = self.clone();
        version.spec.secrets_mut().for_each(|secret| secret.0.clear());
        version
    }

    /// For shields, which reach origins but run no plugins.
    #[must_use]
    pub fn without_plugin_secrets(&self) -> Self {
        let mut version = self.clone();
        let secrets = version.spec.plugins.values_mut().flat_map(|plugin| plugin.secrets.values_mut());
        let secrets = secrets.chain(version.spec.otlp.iter_mut().flat_map(|otlp| otlp.headers.values_mut()));
        secrets
            .chain(version.spec.routes.iter_mut().flat_map(|route| &mut route.publish_with))
            .for_each(|secret| secret.0.clear());
        version
    }

    pub fn id(&self) -> SiteId {
        SiteId {
            tenant: self.tenant.clone(),
            name: self.spec.name.clone(),
            branch: self.branch.as_ref().map(Branch::label),
        }
    }

    /// Its hosts, and the names that lead to its origins.
    pub fn names(&self) -> impl Iterator<Item = &Host> {
        self.hosts()
            .iter()
            .chain(self.spec.origins.values().filter(|_| self.branch.is_none()).flat_map(|origin| &origin.names))
    }

    /// The names that lead to it.
    pub fn hosts(&self) -> &[Host] {
        match &self.branch {
            None => &self.spec.hosts,
            Some(Branch::Canary) => &[],
            Some(Branch::Preview { host, .. }) => std::slice::from_ref(host),
        }
    }
}
