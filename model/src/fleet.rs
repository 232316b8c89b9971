//! The configuration that the control plane sends to nodes, and the deltas that carry it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::names::{Name, SiteId};
use crate::node::Node;
use crate::plugin::PluginLimits;
use crate::purge::Purge;
use crate::site::SiteVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Private ranges in which the operator's own sites may have origins.
    pub allow_private: Vec<IpNet>,
    /// Proxies in front of the edges, whose word on a visitor's address and scheme is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Services behind the control plane, which no site may reach whatever the ranges say.
    pub closed: Vec<SocketAddr>,
    #[serde(default)]
    pub plugin_limits: PluginLimits,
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
}

/// The retained end of a site's purge log, by number.
pub type PurgeLog = BTreeMap<u64, Arc<Purge>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Settings(Settings),
    Node(Node),
    Site(Deployment),
    SiteRemoved(SiteId),
    Purge { site: SiteId, number: u64, purge: Arc<Purge> },
}

/// One message of the stream from the control plane to a node. Without changes it is a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update {
    /// Names the run of the control plane that sent it. Revisions compare only within one.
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
}

impl Fleet {
    /// How many purges a site's log retains. A node that misses more drops all that it has cached for the site.
    pub const RETAINED_PURGES: u64 = 1024;

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Settings(settings) => self.settings = settings,
            Change::Node(node) => drop(self.nodes.insert(node.name.clone(), node)),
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
        let sites = self.sites.values().cloned().map(Change::Site);
        let purges = self.purges.iter().flat_map(|(site, log)| {
            log.iter().map(|(&number, purge)| Change::Purge { site: site.clone(), number, purge: purge.clone() })
        });
        [Change::Settings(self.settings.clone())].into_iter().chain(nodes).chain(sites).chain(purges).collect()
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
            Change::SiteRemoved(_) => true,
        });
        removed.chain(new).collect()
    }

    pub fn last_purge(&self, site: &SiteId) -> u64 {
        self.purges.get(site).and_then(|log| log.keys().next_back()).copied().unwrap_or(0)
    }
}
