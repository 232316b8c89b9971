//! All that follows a cache miss: the choice between a shield and the origin, and the shield role itself.

mod counters;
mod fill;
mod parents;
mod route;
mod shield;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use async_trait::async_trait;
use parking_lot::Mutex;
use selvedge_cache::{Cache, Marks};
use selvedge_link::{LinkTls, Peers, Plugins, Subscriber, Switch};
use selvedge_model::{Deployment, Fleet, Purge, SiteId};
use selvedge_upstream::Guard;

pub use counters::Counters;
pub use route::OriginRoute;
pub use shield::Shield;

/// What the edge and shield roles of one node share.
pub struct Tiers {
    pub cache: Arc<Cache>,
    guard: Arc<ArcSwap<Guard>>,
    parents: Arc<parents::Parents>,
    marks: Mutex<BTreeMap<SiteId, Arc<Marks>>>,
}

impl Tiers {
    pub fn new(cache: Arc<Cache>, peers: Arc<Peers>, tls: LinkTls) -> Arc<Self> {
        let parents = Arc::new(parents::Parents::new(peers, tls));
        Arc::new(Self { cache, guard: Arc::default(), parents, marks: Mutex::default() })
    }

    /// They outlive the site's versions.
    pub fn marks(&self, site: &SiteId) -> Arc<Marks> {
        self.marks.lock().entry(site.clone()).or_default().clone()
    }
}

#[async_trait]
impl Subscriber for Tiers {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.guard.store(Arc::new(Guard::new(fleet)));
        self.parents.refresh();
    }

    fn purged(&self, site: &SiteId, number: u64, purge: &Purge) {
        self.marks(site).apply(number, purge);
    }

    async fn prepare(&self, _: &Deployment, _: &Plugins) -> Result<Switch> {
        Ok(Box::new(|| ()))
    }

    fn remove(&self, site: &SiteId) {
        self.marks.lock().remove(site);
    }
}
