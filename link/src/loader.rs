//! Switches a node's roles to new site versions: each is built aside, and the old one stays if that fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use selvedge_model::dns::Zone;
use selvedge_model::{Deployment, Fleet, Item, LoadFailure, Purge, Report, SiteId, SiteVersion};
use tokio::task::{AbortHandle, JoinSet};

use crate::Downloads;

/// Puts a prepared site into service.
pub type Switch = Box<dyn FnOnce() + Send>;

/// A role, as the configuration reaches it.
#[async_trait]
pub trait Subscriber: Send + Sync {
    /// The settings, the nodes or tenants' private ranges have changed.
    fn fleet_changed(&self, _fleet: &Fleet) {}

    /// An item is new, has changed or is gone.
    fn item_changed(&self, _item: &Item, _is_gone: bool) {}

    /// Purges arrive in order, and never wait for a site to be prepared.
    fn purged(&self, _site: &SiteId, _number: u64, _purge: &Purge) {}

    /// Does all that can fail or take time, and changes nothing yet.
    async fn prepare(&self, deployment: &Deployment, downloads: &Downloads) -> Result<Switch>;

    /// The same for a zone, if the role serves zones.
    async fn prepare_zone(&self, _zone: &Zone, _downloads: &Downloads) -> Result<Option<Switch>> {
        Ok(None)
    }

    fn remove(&self, site: &SiteId);

    /// Adds what it has counted.
    fn report(&self, _report: &mut Report) {}
}

pub(crate) type Subscribers = Arc<[Arc<dyn Subscriber>]>;

pub(crate) struct Attempt {
    deployment: Deployment,
    /// It is the version from before a restart, because the newest cannot be loaded.
    fallback: bool,
    outcome: Result<Vec<Switch>>,
}

pub(crate) struct Loader {
    subscribers: Subscribers,
    downloads: Arc<Downloads>,
    tasks: JoinSet<Attempt>,
    pub loading: BTreeMap<SiteId, AbortHandle>,
    pub failed: BTreeMap<SiteId, LoadFailure>,
    /// The last version of each site that loaded, now or before a restart.
    good: BTreeMap<SiteId, Deployment>,
    running: BTreeSet<SiteId>,
}

impl Loader {
    pub fn new(subscribers: Subscribers, downloads: Arc<Downloads>, good: BTreeMap<SiteId, Deployment>) -> Self {
        let (tasks, loading, failed, running) = Default::default();
        Self { subscribers, downloads, tasks, loading, failed, good, running }
    }

    pub fn load(&mut self, deployment: Deployment) {
        self.failed.remove(&deployment.site.id());
        self.start(deployment, false);
    }

    pub fn retry_failed(&mut self, fleet: &Fleet) {
        let idle = self.failed.keys().filter(|site| !self.loading.contains_key(site));
        for deployment in idle.filter_map(|site| fleet.sites.get(site)).collect::<Vec<_>>() {
            self.start(deployment.clone(), false);
        }
    }

    fn start(&mut self, deployment: Deployment, fallback: bool) {
        let (site, subscribers, downloads) = (deployment.site.id(), self.subscribers.clone(), self.downloads.clone());
        let task = self.tasks.spawn(async move {
            let prepared = subscribers.iter().map(|role| role.prepare(&deployment, &downloads)).collect::<Vec<_>>();
            let outcome = futures_util::future::try_join_all(prepared).await;
            Attempt { deployment, fallback, outcome }
        });
        if let Some(superseded) = self.loading.insert(site, task) {
            superseded.abort();
        }
    }

    pub fn remove(&mut self, site: &SiteId) {
        if let Some(task) = self.loading.remove(site) {
            task.abort();
        }
        self.failed.remove(site);
        self.good.remove(site);
        self.running.remove(site);
        self.subscribers.iter().for_each(|role| role.remove(site));
    }

    /// Waits for loads to end, and switches to those that succeeded. Returns the ones that are new to this node.
    pub async fn advance(&mut self, fleet: &Fleet) -> Vec<Deployment> {
        let Some(first) = self.tasks.join_next_with_id().await else { return std::future::pending().await };
        let more = std::iter::from_fn(|| self.tasks.try_join_next_with_id());
        let ended: Vec<_> = [first].into_iter().chain(more).flatten().collect();
        ended.into_iter().filter_map(|(task, attempt)| self.finish(task, attempt, fleet)).collect()
    }

    fn finish(&mut self, task: tokio::task::Id, attempt: Attempt, fleet: &Fleet) -> Option<Deployment> {
        let Attempt { deployment, fallback, outcome } = attempt;
        let (site, version) = (deployment.site.id(), deployment.site.number);
        self.loading.get(&site).filter(|current| current.id() == task)?;
        self.loading.remove(&site);
        match outcome {
            Ok(switches) => {
                switches.into_iter().for_each(|switch| switch());
                self.running.insert(site.clone());
                if !fallback {
                    self.failed.remove(&site);
                    let previous = self.good.insert(site, deployment.clone());
                    return (previous.as_ref() != Some(&deployment)).then_some(deployment);
                }
            }
            Err(error) => {
                tracing::warn!("cannot load version {version} of site {site}: {:?}", format!("{error:#}"));
                if !fallback {
                    self.fall_back(&site, fleet);
                    self.failed.insert(site.clone(), LoadFailure { site, version, reason: format!("{error:#}") });
                }
            }
        }
        None
    }

    fn fall_back(&mut self, site: &SiteId, fleet: &Fleet) {
        let (Some(good), Some(wanted)) = (self.good.get(site), fleet.sites.get(site)) else { return };
        if !self.running.contains(site) && good != wanted {
            // A host that the site has given up may belong to another by now.
            let mut older = SiteVersion::clone(&good.site);
            older.spec.hosts.retain(|host| wanted.site.spec.hosts.contains(host));
            self.start(Deployment { site: Arc::new(older), ..good.clone() }, true);
        }
    }

    /// The sites of which no version could be loaded.
    pub fn unserved(&self) -> BTreeSet<SiteId> {
        self.failed.keys().filter(|site| !self.running.contains(site)).cloned().collect()
    }

    pub fn drop_unused_downloads(&self, fleet: &Fleet) {
        let deployments = fleet.sites.values().chain(self.good.values());
        let specs = deployments.flat_map(|deployment| deployment.site.spec.plugins.values());
        let zones = fleet.zones().filter_map(|zone| Some(zone.content.as_ref()?.digest));
        self.downloads.retain(&specs.map(|plugin| plugin.wasm).chain(zones).collect());
    }
}
