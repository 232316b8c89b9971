//! All that follows a cache miss: the way through the object's owner, a shield or a relay to the origin, and what a
//! node does when it is one of those for another.

mod check;
mod counters;
mod early;
mod loan;
mod overlay;
mod parents;
pub mod paths;
mod relay;
mod resume;
mod route;
mod serve;
mod site;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use selvedge_cache::{Cache, Marks};
use selvedge_link::{Directory, Downloads, LinkTls, Peers, Subscriber, Switch};
use selvedge_model::{Deployment, Fleet, Purge, Report, SiteId};
use selvedge_store_client::Stores;
use selvedge_upstream::{Guard, Outside};
use tokio::task::JoinSet;

pub use counters::Counters;
pub use route::OriginRoute;
pub use selvedge_upstream::client_value;
pub use site::Upstreams;

/// What the edge and shield roles of one node share.
pub struct Tiers {
    pub cache: Arc<Cache>,
    stores: Arc<Stores>,
    outside: Arc<Outside>,
    parents: Arc<parents::Parents>,
    /// The versions that are in service.
    sites: Arc<Directory<Arc<Upstreams>>>,
    lasting: Arc<Mutex<BTreeMap<SiteId, Lasting>>>,
    counters: Counters,
}

/// What outlives a site's versions.
#[derive(Default)]
struct Lasting {
    marks: Arc<Marks>,
    /// The version that was last prepared, so that both roles get the same.
    prepared: Weak<Upstreams>,
    probes: JoinSet<()>,
}

impl Tiers {
    pub fn new(
        cache: Arc<Cache>,
        name_servers: Vec<std::net::SocketAddr>,
        peers: Arc<Peers>,
        tls: LinkTls,
        stores: Arc<Stores>,
    ) -> Arc<Self> {
        let (outside, parents) = (Outside::new(name_servers), Arc::new(parents::Parents::new(peers, tls)));
        Arc::new(Self {
            cache,
            stores,
            outside,
            parents,
            sites: Arc::default(),
            lasting: Arc::default(),
            counters: Counters::default(),
        })
    }
}

#[async_trait]
impl Subscriber for Tiers {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.outside.guard.store(Arc::new(Guard::new(fleet)));
        self.outside
            .location
            .store(fleet.locations().get(&self.parents.me().pop).map(|location| Arc::new(location.point())));
        self.parents.refresh(fleet);
    }

    fn purged(&self, site: &SiteId, number: u64, purge: &Purge) {
        self.lasting.lock().entry(site.clone()).or_default().marks.apply(number, purge);
    }

    async fn prepare(&self, deployment: &Deployment, _: &Downloads) -> Result<Switch> {
        let (upstreams, sites, lasting) = (self.upstreams(&deployment.site)?, self.sites.clone(), self.lasting.clone());
        Ok(Box::new(move || {
            let id = upstreams.version.id();
            lasting.lock().entry(id.clone()).or_default().probes = upstreams.start_probes();
            sites.insert(id, &[], upstreams);
        }))
    }

    fn remove(&self, site: &SiteId) {
        self.sites.remove(site);
        self.lasting.lock().remove(site);
    }

    fn report(&self, report: &mut Report) {
        self.counters.add_to(&mut report.counts);
    }
}
