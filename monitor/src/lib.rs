//! What every node does beside serving: it sends its summaries to the control plane, delivers sites' logs and traces, runs
//! their monitors, and shows its own metrics.

mod agents;
mod delivery;
mod following;
mod metrics;
mod otlp;
mod shipping;
mod spool;
mod tails;
mod viewer;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use parking_lot::Mutex;
use selvedge_link::Peers;
use selvedge_model::report::{Account, Metric, Summary};
use selvedge_model::{Name, Node, Tenant};
use selvedge_store_client::Stores;
use selvedge_telemetry::Harvest;
use selvedge_upstream::Outside;
use tokio::sync::{Notify, Semaphore};

pub use crate::metrics::Metrics;
pub use crate::spool::Spool;
pub use crate::tails::tail;

pub struct Monitor {
    peers: Arc<Peers>,
    stores: Arc<Stores>,
    outside: Arc<Outside>,
    spool: Mutex<Spool>,
    spool_file: PathBuf,
    has_batch: Notify,
    /// Since the node started.
    totals: Mutex<Summary>,
    /// By tenant: bytes that no report has had yet.
    transfer: Mutex<BTreeMap<Name, u64>>,
    sites: Mutex<BTreeMap<Account, following::Watched>>,
    /// Deleted ones too, whose last counts may be yet to come.
    tenants: Mutex<BTreeMap<Name, following::Standing>>,
    /// By PoP, those that are not drained.
    pops: Mutex<BTreeMap<Name, Vec<Node>>>,
    /// For the bytes that wait to be delivered.
    room: Arc<Semaphore>,
}

impl Monitor {
    pub fn new(dir: &Path, peers: Arc<Peers>, stores: Arc<Stores>, name_servers: Vec<SocketAddr>) -> Result<Arc<Self>> {
        _ = selvedge_telemetry::NODE.set(peers.me().name.clone());
        let (spool_file, (has_batch, totals, transfer, sites, tenants, pops)) = (dir.join("spool"), Default::default());
        Ok(Arc::new(Self {
            peers,
            stores,
            outside: Outside::new(name_servers),
            spool: Mutex::new(Spool::load(&spool_file)?),
            spool_file,
            has_batch,
            totals,
            transfer,
            sites,
            tenants,
            pops,
            room: Arc::new(Semaphore::new(delivery::NODE_BYTES)),
        }))
    }

    /// At the end of each second.
    async fn keep_harvesting(self: Arc<Self>) {
        loop {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            tokio::time::sleep(Duration::from_secs(now.as_secs() + 1) - now).await;
            self.harvest(now.as_secs() as i64);
        }
    }

    fn harvest(self: &Arc<Self>, second: i64) {
        let mut summaries = Vec::new();
        for Harvest { meter, summary, lines, spans } in selvedge_telemetry::harvest() {
            self.totals.lock().merge_figures(&summary);
            if let bytes @ 1.. = summary.count(Metric::Bytes) + summary.count(Metric::TcpBytes) {
                *self.transfer.lock().entry(meter.account.tenant.clone()).or_default() += bytes;
            }
            if let Some(outlets) = self.sites.lock().get(&meter.account).map(|site| site.outlets.clone()) {
                self.deliver(outlets, lines, spans);
            }
            let id = self.tenants.lock().get(&meter.account.tenant).map_or(Tenant::operator().id, |it| it.id);
            summaries.push(((meter.account.clone(), id), summary));
        }
        if !summaries.is_empty() {
            self.spool.lock().push(second, summaries);
            self.has_batch.notify_one();
        }
    }
}
