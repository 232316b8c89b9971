//! How the fleet's configuration reaches a store node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use selvedge_link::{Downloads, Subscriber, Switch};
use selvedge_model::data::{DataName, Dataset, Kind};
use selvedge_model::report::Metric;
use selvedge_model::{Deployment, Digest, Fleet, Item, Name, Report, SiteId};
use selvedge_plugin_host::Plugin;
use selvedge_telemetry::Meter;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Store;
use crate::search::Shard;
use crate::tablet::Tablet;

#[derive(Clone)]
pub enum Part {
    Tablet(Arc<Tablet>),
    Shard(Arc<Shard>),
}

/// One assignment of this node's.
pub struct Held {
    dataset: Mutex<Arc<Dataset>>,
    pub part: u32,
    pub number: u64,
    pub open: watch::Sender<Option<Part>>,
    pub ended: CancellationToken,
    /// The second in which a site has last read it.
    pub read_by_site: AtomicU64,
}

impl Held {
    pub fn dataset(&self) -> Arc<Dataset> {
        self.dataset.lock().clone()
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dataset = self.dataset();
        write!(f, "part {} of {} of tenant {}", self.part, dataset.data_name(), dataset.tenant)
    }
}

#[derive(Default)]
pub struct Site {
    pub bound: BTreeSet<DataName>,
    /// Its aggregators over partitions, and those of the version before, which edges may still run.
    pub plugins: [BTreeMap<Digest, Arc<Plugin>>; 2],
}

/// With when it has last counted what is stored.
struct Following(Arc<Store>, Mutex<Instant>);

impl Store {
    pub fn subscriber(self: &Arc<Self>) -> Arc<dyn Subscriber> {
        Arc::new(Following(self.clone(), Instant::now().into()))
    }

    fn dataset_changed(self: &Arc<Self>, dataset: &Arc<Dataset>, is_gone: bool) {
        let (me, kind, mut all) = (&self.stores.peers.me().name, dataset.spec.kind(), self.held.write());
        // With another object store it would start the data afresh.
        if self.stores.peers.me().home.as_ref().is_none_or(|home| home.id != dataset.home) {
            return;
        }
        for (assignment, part) in dataset.parts.iter().zip(0..) {
            let is_mine = !is_gone && !dataset.is_deleted && assignment.nodes.contains(me);
            // A shard goes on when only its other replicas change.
            match all.get(&(dataset.id, part)) {
                Some(same) if is_mine && (same.number == assignment.number || kind == Kind::Index) => {
                    *same.dataset.lock() = dataset.clone();
                    continue;
                }
                _ => _ = all.remove(&(dataset.id, part)).inspect(|old| old.ended.cancel()),
            }
            if is_mine {
                let (open, ended, read_by_site) = Default::default();
                let held = Arc::new(Held {
                    dataset: dataset.clone().into(),
                    part,
                    number: assignment.number,
                    open,
                    ended,
                    read_by_site,
                });
                all.insert((dataset.id, part), held.clone());
                _ = if kind == Kind::Index {
                    self.runtime.spawn(self.clone().keep_shard(held))
                } else {
                    self.runtime.spawn(self.clone().own(held))
                };
            }
        }
        if is_gone {
            self.report.lock().erased.remove(&dataset.id);
        } else if dataset.is_deleted && dataset.parts[0].nodes.contains(me) {
            self.runtime.spawn(self.clone().erase(dataset.id));
        }
    }

    /// Until then it may not know all its sites and assignments.
    pub(crate) async fn has_started(&self) {
        _ = self.stores.peers.own.subscribe().wait_for(Option::is_some).await;
    }

    /// The shards on its disk that went elsewhere while it was away.
    pub(crate) async fn clear_strays(self: Arc<Self>) {
        self.has_started().await;
        tokio::time::sleep(Duration::from_secs(60)).await;
        for entry in std::fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if !self.held.read().values().any(|held| self.shard_folder(held) == entry.path()) {
                _ = tokio::fs::remove_dir_all(entry.path()).await;
            }
        }
    }
}

#[async_trait]
impl Subscriber for Following {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.0.grace_seconds.store(fleet.settings.storage_grace_seconds, Relaxed);
        self.0.plugins.set_limits(fleet.settings.plugin_limits);
    }

    fn item_changed(&self, item: &Item, is_gone: bool) {
        match item {
            Item::Dataset(dataset) => self.0.dataset_changed(dataset, is_gone),
            Item::Tenant(tenant) if tenant.is_full && !is_gone => _ = self.0.full.write().insert(tenant.name.clone()),
            Item::Tenant(tenant) => _ = self.0.full.write().remove(&tenant.name),
            _ => {}
        }
    }

    async fn prepare(&self, deployment: &Deployment, downloads: &Downloads) -> Result<Switch> {
        let (version, sites, host) = (&deployment.site, self.0.sites.clone(), &self.0.plugins);
        let (id, bound, mut plugins) = (version.id(), version.spec.bound(), BTreeMap::new());
        _ = self.0.control.set(downloads.control());
        // Edges may be serving the version before this node has loaded it.
        sites.lock().entry(id.clone()).or_default().bound.extend(bound.iter().cloned());
        let is_aggregator = |name| version.spec.routes.iter().any(|route| route.aggregator.as_ref() == Some(name));
        for (name, spec) in
            version.spec.plugins.iter().filter(|(name, spec)| is_aggregator(*name) && spec.bindings().next().is_some())
        {
            let program = host.program(&version.tenant, spec.wasm, downloads.plugin(&version.tenant, spec.wasm)).await;
            let plugin = Plugin::new(host, program.with_context(|| format!("plugin {name}"))?, &id, name, spec);
            plugins.insert(plugin.identity(), Arc::new(plugin));
        }
        Ok(Box::new(move || {
            let mut sites = sites.lock();
            let site = sites.entry(id).or_default();
            *site = Site { bound, plugins: [plugins, std::mem::take(&mut site.plugins[0])] };
        }))
    }

    fn remove(&self, site: &SiteId) {
        self.0.sites.lock().remove(site);
    }

    fn report(&self, report: &mut Report) {
        let mut own = self.0.report.lock().clone();
        for held in self.0.held.read().values() {
            *own.bytes.entry(held.dataset().tenant.clone()).or_default() += match &*held.open.borrow() {
                Some(Part::Tablet(tablet)) => tablet.header.borrow().usage.bytes,
                Some(Part::Shard(shard)) => shard.usage().bytes,
                None => 0,
            };
        }
        let mut counted = self.1.lock();
        if counted.elapsed() >= Duration::from_secs(60) {
            // A node that has stood still may have been replaced meanwhile.
            let seconds = std::mem::replace(&mut *counted, Instant::now()).elapsed().as_secs_f64().min(65.0);
            for (tenant, bytes) in own.bytes.iter().filter(|(tenant, bytes)| **bytes > 0 && **tenant != Name::fleet()) {
                Meter::of(tenant).add(Metric::StoredKibSeconds, (*bytes as f64 / 1024.0 * seconds) as u64);
            }
        }
        report.store = Some(own);
    }
}
