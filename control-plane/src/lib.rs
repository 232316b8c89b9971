//! The `control` role: it keeps the fleet's state, sends changes to the nodes, and serves the API.

mod acme;
mod actor;
mod admission;
mod alerts;
mod api;
mod assignments;
mod audit;
mod backend;
mod backup;
mod canary;
mod certificates;
mod change;
mod checks;
mod data_purges;
mod datasets;
mod domains;
mod editing;
mod explain;
mod gossip;
mod history;
mod leader;
mod link;
mod logs;
mod membership;
mod migrate;
mod mirror;
mod nodes;
mod patch;
mod plugins;
mod presence;
mod previews;
mod problem;
mod public;
mod purges;
mod records;
mod reports;
mod seal;
mod secondaries;
mod sessions;
mod settings;
mod sites;
pub mod state;
mod tallies;
mod tenants;
mod tokens;
mod transfer;
mod trust;
mod versions;
mod view;
mod warming;
mod zone_keys;
mod zone_records;
mod zones;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use selvedge_link::{Identity, LinkTls};
use selvedge_model::{Item, Name};
use selvedge_net::Drain;
use selvedge_plugin_host::Host;
use selvedge_upstream::Outside;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use crate::api::Doorman;
pub use crate::api::{Api, openapi};
use crate::audit::Audit;
use crate::backend::Backend;
pub use crate::backend::Storage;
pub use crate::backup::{restore, verify_backup};
use crate::change::Writers;
use crate::mirror::Mirror;
use crate::plugins::PluginStore;
use crate::presence::Presence;
use crate::records::Records;
pub use crate::settings::Flags;
use crate::state::{Revision, Transaction};
use crate::transfer::Unwritten;
use crate::trust::Trust;

pub struct Options {
    pub name: Name,
    pub storage: Storage,
    pub flags: Flags,
    /// For the records that prove domains, and for webhooks. Without any, the system's.
    pub name_servers: Vec<SocketAddr>,
}

pub struct ControlPlane {
    name: Name,
    records: Records,
    trust: Arc<Trust>,
    mirror: Arc<Mirror>,
    presence: Presence,
    plugins: PluginStore,
    writers: Writers,
    audit: Arc<Audit>,
    unwritten: Unwritten,
    outside: Arc<Outside>,
    refreshes: secondaries::Refreshes,
    doorman: Doorman,
    reconciling: Mutex<()>,
    /// Whether this node has just failed to reach etcd.
    is_cut_off: watch::Sender<bool>,
    /// Link calls arrive on the serving threads, and their work is done here.
    home: Handle,
    drain: Drain,
    /// For calls to other nodes, once this one has its identity.
    tls: OnceLock<LinkTls>,
    feeds: link::Feeds,
    /// It is set before the API is served.
    stores: OnceLock<Arc<selvedge_store_client::Stores>>,
    pending: data_purges::Pending,
    pub live: reports::Live,
    intake: reports::Intakes,
    alerting: alerts::Alerting,
    sessions: sessions::Sessions,
}

impl ControlPlane {
    /// `known` is the identity that the node's folder has.
    pub async fn open(options: Options, known: Option<&Identity>, host: Arc<Host>, drain: Drain) -> Result<Arc<Self>> {
        let Options { name, storage, flags, name_servers } = options;
        let (backend, dir) = (Backend::open(&storage).await?, storage.dir.display());
        let records = backend.records.clone();
        ensure!(records.get(&records::restoring()).await?.value.is_none(), "a restore has not ended: run it again");
        ensure!(
            known.is_none() || records.get(&records::trust()).await?.value.is_some(),
            "{dir} belongs to a fleet whose state is not there: check --etcd, or bring the state back with `selvedge restore`"
        );
        migrate::migrate(&records, &name).await?;
        let trust = Arc::new(Trust::load_or_create(&records, &storage.dir, storage.master_key.as_deref()).await?);
        ensure!(
            known.is_none_or(|known| known.root == trust.nodes.certificate()),
            "{dir} belongs to another fleet than the state does"
        );
        backend.check_object_store().await?;
        settings::apply_flags(&records, &name, &flags, &backend.closed_addresses().await?).await?;
        history::begin(&records).await?;
        let control = Arc::new(Self {
            mirror: Mirror::start(records.clone(), trust.clone()).await?,
            presence: Presence::new(),
            audit: Audit::new(records.clone(), backend.objects.clone()),
            plugins: PluginStore { objects: backend.objects, host },
            writers: Writers::new(),
            unwritten: Unwritten::default(),
            outside: Outside::new(name_servers),
            doorman: Doorman::new(),
            refreshes: secondaries::Refreshes::default(),
            reconciling: Mutex::default(),
            is_cut_off: watch::Sender::new(false),
            home: Handle::current(),
            tls: OnceLock::new(),
            feeds: link::Feeds::default(),
            stores: OnceLock::new(),
            pending: data_purges::Pending::default(),
            live: reports::Live::default(),
            intake: reports::Intakes::default(),
            alerting: alerts::Alerting::default(),
            sessions: sessions::Sessions::new(),
            name,
            records,
            trust,
            drain,
        });
        control.rotate_ticket_keys().await?;
        Ok(control)
    }

    /// Returns the fleet's revision, once the mirror has all that any control node has acknowledged.
    async fn catch_up(&self) -> Result<Revision> {
        let revision = self.records.get(&records::changed()).await?.revision;
        self.mirror.reach(revision).await.map(|()| revision)
    }

    fn put_item(&self, transaction: Transaction, item: Item) -> Result<Transaction> {
        transaction.put(&records::item(&item.key()), &self.trust.seal_item(item)?)
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

/// Small enough for every JSON reader to get it exactly.
fn random_number() -> Result<u64> {
    Ok(u64::from_le_bytes(random()?) >> 11)
}

/// Since 1970.
fn nanoseconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
