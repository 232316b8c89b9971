//! How any node reaches customers' data.
//!
//! [`Stores`] knows the datasets and the store nodes. A [`Handle`] is one dataset, with a file of methods for each kind.

mod buckets;
mod cells;
mod gather;
mod handle;
mod search;
mod serving;
pub mod sheets;
mod tables;
pub mod tree;
pub mod wire;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use async_trait::async_trait;
use http::StatusCode;
use parking_lot::RwLock;
use selvedge_link::{Channel, Downloads, LinkTls, Peers, Subscriber, Switch};
use selvedge_model::data::{DataName, Dataset, Shape};
use selvedge_model::{Deployment, Fleet, Invalid, Item, Name, Node, Role, SiteId};
use selvedge_net::{PerCore, Refusal};
use tokio::sync::watch;

pub use crate::gather::{Gathering, Reducer};
pub use crate::handle::{Answerer, Handle};
pub use crate::search::SearchReducer;
pub use crate::serving::{BucketSource, object_response};

pub type Outcome<T> = Result<T, Refusal>;

pub fn invalid(Invalid(why): Invalid) -> Refusal {
    Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why)
}

pub fn unavailable(name: &DataName) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("the {name} cannot be reached just now"))
}

pub struct Stores {
    pub peers: Arc<Peers>,
    tls: LinkTls,
    known: RwLock<Known>,
    changed: watch::Sender<()>,
    /// This node's own store, which is asked without the network.
    pub local: OnceLock<Arc<dyn Answerer>>,
}

#[derive(Default)]
struct Known {
    by_name: HashMap<(Name, DataName), Arc<Dataset>>,
    by_id: HashMap<u64, Arc<Dataset>>,
    nodes: BTreeMap<Name, Arc<StoreNode>>,
    shape: Shape,
}

struct StoreNode {
    node: Node,
    channels: PerCore<Channel>,
    delay: tree::Delay,
}

impl Stores {
    pub fn new(peers: Arc<Peers>, tls: LinkTls) -> Arc<Self> {
        Arc::new(Self { peers, tls, known: RwLock::default(), changed: watch::Sender::new(()), local: OnceLock::new() })
    }

    pub fn open(self: &Arc<Self>, tenant: &Name, name: &DataName) -> Outcome<Handle> {
        let dataset = self.known.read().by_name.get(&(tenant.clone(), name.clone())).cloned();
        let missing = || Refusal::new(StatusCode::NOT_FOUND, format!("there is no {name}"));
        dataset.map(|dataset| self.handle(dataset)).ok_or_else(missing)
    }

    pub fn by_id(&self, id: u64) -> Option<Arc<Dataset>> {
        self.known.read().by_id.get(&id).cloned()
    }

    fn node(&self, name: &Name) -> Option<Arc<StoreNode>> {
        self.known.read().nodes.get(name).cloned()
    }
}

#[async_trait]
impl Subscriber for Stores {
    fn fleet_changed(&self, fleet: &Fleet) {
        let mut known = self.known.write();
        let kept = |node: &Node| known.nodes.get(&node.name).filter(|old| old.node.link == node.link).cloned();
        let new = |node: &Node| {
            let channels = PerCore::new(|| Channel::to_node(&self.tls, node));
            Arc::new(StoreNode { node: node.clone(), channels, delay: tree::Delay::default() })
        };
        let stores = fleet.nodes.values().filter(|node| node.roles.has(Role::Store));
        known.nodes = stores.map(|node| (node.name.clone(), kept(node).unwrap_or_else(|| new(node)))).collect();
        known.shape = fleet.settings.aggregation;
    }

    fn item_changed(&self, item: &Item, is_gone: bool) {
        let Item::Dataset(dataset) = item else { return };
        let (mut known, name) = (self.known.write(), (dataset.tenant.clone(), dataset.data_name()));
        if !is_gone && !dataset.is_deleted {
            known.by_id.insert(dataset.id, dataset.clone());
            let replaced = known.by_name.insert(name, dataset.clone()).filter(|old| old.id != dataset.id);
            replaced.map(|old| known.by_id.remove(&old.id));
        } else if known.by_id.remove(&dataset.id).is_some() {
            known.by_name.remove(&name);
        }
        // Those who wait hold the channel's lock while they read this.
        drop(known);
        self.changed.send_replace(());
    }

    async fn prepare(&self, _: &Deployment, _: &Downloads) -> Result<Switch> {
        Ok(Box::new(|| {}))
    }

    fn remove(&self, _: &SiteId) {}
}
