//! The configuration that the control plane sends to nodes, and the deltas that carry it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::data::{DataName, Dataset, Shape};
use crate::dns::{Location, NetworkRule, Zone};
use crate::item::Item;
use crate::names::{Host, Invalid, Name, SiteId};
use crate::node::Node;
use crate::plugin::PluginLimits;
use crate::purge::Purge;
use crate::rollout::Trial;
use crate::site::SiteVersion;
use crate::tenant::Tenant;
use crate::values::{Network, one_or_many};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Settings {
    /// Private ranges in which the operator's own sites may have origins.
    #[serde(deserialize_with = "networks")]
    #[schema(value_type = Vec<Network>)]
    pub allow_private: Vec<IpNet>,
    /// Proxies in front of the edges, whose word on a visitor's address and scheme is believed.
    #[serde(deserialize_with = "networks")]
    #[schema(value_type = Vec<Network>)]
    pub trusted_proxies: Vec<IpNet>,
    /// Services behind the control plane, which no site may reach whatever the ranges say. It cannot be changed.
    #[schema(value_type = Vec<String>, read_only)]
    pub closed: Vec<SocketAddr>,
    pub plugin_limits: PluginLimits,
    /// Previews get their names below it.
    pub preview_domain: Host,
    /// A public name for the API, which leads to the control nodes.
    pub api_host: Option<Host>,
    /// How long a node's certificate lasts. It is renewed after a third of that.
    pub node_certificate_seconds: u32,
    /// Its zone is made by the fleet, and each site is `SITE.` and this.
    pub platform_domain: Option<Host>,
    /// The names of the DNS nodes, for the platform domain and for new zones.
    #[serde(deserialize_with = "one_or_many")]
    pub name_servers: Vec<Host>,
    /// They win over all else that is known of a client. The longest range counts.
    #[serde(deserialize_with = "one_or_many")]
    pub network_rules: Vec<NetworkRule>,
    /// How often one network gets the same large reply over UDP in a second, from one DNS node. 0 is no limit.
    pub dns_rate_limit: u32,
    /// How long an object's old content is kept for those who are still reading it. An upload can be resumed for 24 times as long.
    pub storage_grace_seconds: u32,
    pub aggregation: Shape,
    /// Whether clients are told of HTTP/3, by `Alt-Svc` and HTTPS records.
    pub announce_http3: bool,
}

fn networks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    Ok(one_or_many(deserializer)?.into_iter().map(|Network(range)| range).collect())
}

impl Default for Settings {
    fn default() -> Self {
        let (allow_private, trusted_proxies, closed, plugin_limits) = Default::default();
        Self {
            allow_private,
            trusted_proxies,
            closed,
            plugin_limits,
            preview_domain: "preview.localhost".parse().expect("it is a host name"),
            api_host: None,
            node_certificate_seconds: 365 * 86_400,
            platform_domain: None,
            name_servers: Vec::new(),
            network_rules: Vec::new(),
            dns_rate_limit: 200,
            storage_grace_seconds: 3600,
            aggregation: Shape::Auto,
            announce_http3: true,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Invalid> {
        self.plugin_limits.check()?;
        if self
            .api_host
            .iter()
            .chain([&self.preview_domain])
            .chain(&self.platform_domain)
            .chain(&self.name_servers)
            .any(Host::is_wildcard)
        {
            return Err(Invalid("domains, api_host and name_servers are names without a star".to_owned()));
        } else if self.name_servers.len() > 13 || (self.platform_domain.is_some() && self.name_servers.is_empty()) {
            return Err(Invalid("a platform_domain needs name_servers, of which there are up to 13".to_owned()));
        } else if self.preview_domain.as_str().len() > 180 {
            return Err(Invalid("preview_domain has up to 180 characters".to_owned()));
        } else if self.node_certificate_seconds < 6 || self.storage_grace_seconds == 0 {
            return Err(Invalid(
                "node_certificate_seconds is at least 6, and storage_grace_seconds at least 1".to_owned(),
            ));
        }
        Ok(())
    }
}

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedCertificate {
    pub certificate: String,
    pub key: String,
}

impl std::fmt::Debug for KeyedCertificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KeyedCertificate").finish_non_exhaustive()
    }
}

/// The version of a site that the fleet should run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub site: Arc<SiteVersion>,
    /// Only edges get it.
    pub certificate: Option<KeyedCertificate>,
    /// Both a site's own version and its canary have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

/// The retained end of a site's purge log, by number.
pub type PurgeLog = BTreeMap<u64, Arc<Purge>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Settings(Settings),
    Node(Node),
    NodeRemoved(Name),
    Item(Arc<Item>),
    /// By its key.
    ItemRemoved(String),
    Site(Deployment),
    SiteRemoved(SiteId),
    Purge {
        site: SiteId,
        number: u64,
        purge: Arc<Purge>,
    },
}

/// One message of the stream from the control plane to a node. Without changes it is a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    /// Names one unbroken line of the control state. Revisions compare only within one.
    pub history: u64,
    pub revision: u64,
    /// The changes describe the whole fleet, and replace what the node has.
    pub whole: bool,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fleet {
    pub settings: Settings,
    pub nodes: BTreeMap<Name, Node>,
    pub sites: BTreeMap<SiteId, Deployment>,
    pub purges: BTreeMap<SiteId, PurgeLog>,
    pub items: BTreeMap<String, Arc<Item>>,
}

impl Fleet {
    /// How many purges a site's log retains. A node that misses more drops all that it has cached for the site.
    pub const RETAINED_PURGES: u64 = 1024;

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Settings(settings) => self.settings = settings,
            Change::Node(node) => drop(self.nodes.insert(node.name.clone(), node)),
            Change::NodeRemoved(name) => drop(self.nodes.remove(&name)),
            Change::Item(item) => drop(self.items.insert(item.key(), item)),
            Change::ItemRemoved(key) => drop(self.items.remove(&key)),
            Change::Site(deployment) => drop(self.sites.insert(deployment.site.id(), deployment)),
            Change::SiteRemoved(id) => drop((self.sites.remove(&id), self.purges.remove(&id))),
            Change::Purge { site, number, purge } => {
                let log = self.purges.entry(site).or_default();
                log.insert(number, purge);
                log.remove(&number.saturating_sub(Self::RETAINED_PURGES));
            }
        }
    }

    /// The changes that build this fleet from an empty one.
    pub fn describe(&self) -> Vec<Change> {
        let nodes = self.nodes.values().cloned().map(Change::Node);
        let items = self.items.values().cloned().map(Change::Item);
        let sites = self.sites.values().cloned().map(Change::Site);
        let purges = self.purges.iter().flat_map(|(site, log)| {
            log.iter().map(|(&number, purge)| Change::Purge { site: site.clone(), number, purge: purge.clone() })
        });
        [Change::Settings(self.settings.clone())]
            .into_iter()
            .chain(nodes)
            .chain(items)
            .chain(sites)
            .chain(purges)
            .collect()
    }

    /// The changes that turn this fleet into `whole`, which another node or a restored control plane described.
    pub fn changes_to(&self, whole: &Fleet) -> Vec<Change> {
        let goes_on = |id: &SiteId| match (self.sites.get(id), whole.sites.get(id)) {
            (Some(old), Some(new)) => old.site.epoch == new.site.epoch,
            _ => false,
        };
        let removed = self.sites.keys().filter(|id| !goes_on(id)).cloned().map(Change::SiteRemoved);
        let new = whole.describe().into_iter().filter(|change| match change {
            Change::Settings(settings) => *settings != self.settings,
            Change::Node(node) => self.nodes.get(&node.name) != Some(node),
            Change::Site(deployment) => self.sites.get(&deployment.site.id()) != Some(deployment),
            Change::Purge { site, number, .. } => !goes_on(site) || *number > self.last_purge(site),
            Change::Item(item) => self.items.get(&item.key()) != Some(item),
            Change::SiteRemoved(_) | Change::NodeRemoved(_) | Change::ItemRemoved(_) => true,
        });
        let nodes = self.nodes.keys().filter(|name| !whole.nodes.contains_key(*name)).cloned().map(Change::NodeRemoved);
        let items = self.items.keys().filter(|key| !whole.items.contains_key(*key)).cloned().map(Change::ItemRemoved);
        removed.chain(nodes).chain(items).chain(new).collect()
    }

    /// In the order of their keys.
    pub fn items_under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = &'a Item> + use<'a> {
        self.items.range(prefix.to_owned()..format!("{prefix}{}", char::MAX)).map(|(_, item)| &**item)
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.items_under(Item::TENANTS)
            .filter_map(|item| if let Item::Tenant(tenant) = item { Some(tenant) } else { None })
    }

    /// The operator's has no record.
    pub fn tenant(&self, name: &Name) -> Option<&Tenant> {
        if let Item::Tenant(tenant) = &**self.items.get(&Item::tenant_key(name))? { Some(tenant) } else { None }
    }

    pub fn zones(&self) -> impl Iterator<Item = &Zone> {
        self.items_under(Item::ZONES).filter_map(|item| if let Item::Zone(zone) = item { Some(zone) } else { None })
    }

    pub fn zone(&self, name: &str) -> Option<&Zone> {
        if let Item::Zone(zone) = &**self.items.get(&Item::zone_key(name))? { Some(zone) } else { None }
    }

    /// Deleted ones too.
    pub fn datasets(&self) -> impl Iterator<Item = &Arc<Dataset>> {
        self.items_under(Item::DATA).filter_map(Item::as_dataset)
    }

    pub fn datasets_of<'a>(&'a self, tenant: &Name) -> impl Iterator<Item = &'a Arc<Dataset>> + use<'a> {
        self.items_under(&format!("{}{tenant}/", Item::DATA)).filter_map(Item::as_dataset)
    }

    pub fn dataset(&self, tenant: &Name, name: &DataName) -> Option<&Arc<Dataset>> {
        self.items.get(&Item::dataset_key(tenant, name))?.as_dataset()
    }

    /// Of the PoPs of which some node has been given one.
    pub fn locations(&self) -> BTreeMap<Name, Location> {
        self.nodes.values().rev().filter_map(|node| Some((node.pop.clone(), node.settings.location?))).collect()
    }

    /// With their canaries and previews, in order.
    pub fn sites_of<'a>(&'a self, tenant: &'a Name) -> impl Iterator<Item = (&'a SiteId, &'a Deployment)> {
        let first = SiteId::new(tenant.clone(), Name::known(""));
        self.sites.range(first..).take_while(move |(id, _)| id.tenant == *tenant)
    }

    /// A site's canary and previews.
    pub fn branches_of<'a>(&'a self, site: &'a SiteId) -> impl Iterator<Item = (&'a SiteId, &'a Deployment)> {
        let all =
            self.sites.range(site..).take_while(move |(id, _)| (&id.tenant, &id.name) == (&site.tenant, &site.name));
        all.filter(|(id, _)| id.branch.is_some())
    }

    pub fn last_purge(&self, site: &SiteId) -> u64 {
        self.purges.get(site).and_then(|log| log.keys().next_back()).copied().unwrap_or(0)
    }
}
