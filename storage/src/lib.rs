//! The `store` role. All that lasts is in the object store, so any store node can take over from another.
//!
//! A table is tablets, and a bucket is one tablet and its blobs. An index is shards on the node's own disk, which follow
//! their source and can be built anew from it.

mod answer;
mod bucket;
mod changes;
mod following;
mod keys;
mod many;
mod owner;
mod partitions;
mod rows;
mod search;
mod tablet;
mod timers;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use http::StatusCode;
use object_store::{ObjectStoreExt, PutMode};
use parking_lot::{Mutex, RwLock};
use selvedge_link::{Control, Objects};
use selvedge_model::data::{Home, StoreReport};
use selvedge_model::{Name, SiteId};
use selvedge_net::Refusal;
use selvedge_plugin_host::Host;
use selvedge_store_client::Stores;
use slatedb::db_cache::DbCache;
use slatedb::db_cache::moka::{MokaCache, MokaCacheOptions};
use tokio::runtime::{Builder, Handle};

pub use crate::owner::settings as tablet_settings;

/// Each stored format has its version in its path.
const ROOT: &str = "data/v1";

pub struct Store {
    objects: Objects,
    /// For the shards.
    dir: PathBuf,
    stores: Arc<Stores>,
    plugins: Arc<Host>,
    runtime: Handle,
    blocks: Arc<dyn DbCache>,
    /// By dataset and part.
    held: RwLock<BTreeMap<(u64, u32), Arc<following::Held>>>,
    sites: Arc<Mutex<BTreeMap<SiteId, following::Site>>>,
    /// The tenants that are at their quota.
    full: RwLock<BTreeSet<Name>>,
    grace_seconds: AtomicU32,
    report: Mutex<StoreReport>,
    control: OnceLock<Arc<Control>>,
}

/// The first node to use an object store leaves a mark in it.
pub async fn home(objects: &Objects) -> Result<Home> {
    let (path, mark) = (format!("{ROOT}/home").into(), fastrand::u64(..1 << 53).to_string());
    match objects.store.put_opts(&path, mark.into(), PutMode::Create.into()).await {
        Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => {}
        Err(error) => return Err(error).context("cannot write to the object store"),
    }
    let again = objects.store.put_opts(&path, "0".into(), PutMode::Create.into()).await;
    anyhow::ensure!(
        again.is_err(),
        "the object store ignores If-None-Match, without which two nodes could overwrite each other"
    );
    let mark = objects.store.get(&path).await?.bytes().await?;
    Ok(Home { id: str::from_utf8(&mark)?.parse()?, closed: objects.addresses().await? })
}

impl Store {
    /// Its threads run until the process ends. `cache_bytes` is the memory for the tables' blocks.
    pub fn start(
        objects: Objects,
        dir: PathBuf,
        threads: usize,
        cache_bytes: u64,
        stores: Arc<Stores>,
        plugins: Arc<Host>,
    ) -> Result<Arc<Self>> {
        let runtime = Box::leak(Box::new(
            Builder::new_multi_thread().worker_threads(threads).thread_name("store").enable_all().build()?,
        ));
        let blocks =
            MokaCache::new_with_opts(MokaCacheOptions { max_capacity: cache_bytes, ..MokaCacheOptions::default() });
        let (held, sites, full, grace_seconds, report, control) = Default::default();
        let (runtime, blocks) = (runtime.handle().clone(), Arc::new(blocks));
        let store = Arc::new(Self {
            objects,
            dir,
            stores,
            plugins,
            runtime,
            blocks,
            held,
            sites,
            full,
            grace_seconds,
            report,
            control,
        });
        _ = store.stores.local.set(store.clone());
        store.runtime.spawn(store.clone().clear_strays());
        Ok(store)
    }
}

/// An error that is the caller's to read. Any other goes to the log.
fn refuse(status: StatusCode, why: impl Into<String>) -> anyhow::Error {
    Refusal::new(status, why.into()).into()
}

/// Since 1970.
fn microseconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// For work that would hold up the node's other calls.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
