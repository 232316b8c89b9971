//! Opening the state and the object store, and seeing that they belong together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use object_store::{ObjectStore, ObjectStoreExt};
use selvedge_link::Objects;
use url::Url;

use crate::records::{self, Records};
use crate::state::{Embedded, Etcd, EtcdOptions, Spilling, State, Transaction};

/// Where a control node keeps things.
#[derive(Clone)]
pub struct Storage {
    pub dir: PathBuf,
    /// Without it, the state is a file in `dir`.
    pub etcd: Option<EtcdOptions>,
    pub master_key: Option<PathBuf>,
    pub object_store: Option<Url>,
}

pub(crate) struct Backend {
    pub records: Records,
    pub objects: Arc<dyn ObjectStore>,
    addresses: Vec<SocketAddr>,
}

impl Backend {
    pub async fn open(storage: &Storage) -> Result<Self> {
        let opened = Objects::open(&storage.dir, storage.object_store.as_ref()).await?;
        let (addresses, objects) = (opened.addresses().await?, opened.store);
        let state: Arc<dyn State> = match storage.etcd.clone() {
            Some(etcd) => Spilling::new(Etcd::open(etcd)?, objects.clone()),
            None => Embedded::open(&storage.dir.join("control.redb"))?,
        };
        Ok(Self { records: Records(state), objects, addresses })
    }

    /// The first control node on a shared state leaves a mark in its object store, which all others must find there.
    pub async fn check_object_store(&self) -> Result<()> {
        let marker = |mark: u64| object_store::path::Path::from(format!("v1/fleets/{mark:x}"));
        while self.records.0.is_shared() {
            let known = self.records.get(&records::object_store()).await?;
            let Some(mark) = known.value else {
                let mark = crate::random_number()?;
                self.objects.put(&marker(mark), "A Selvedge fleet keeps its plugins here.\n".into()).await?;
                self.records
                    .commit(Transaction::default().unless_changed(&known).put(&records::object_store(), &mark)?)
                    .await?;
                continue;
            };
            return match self.objects.head(&marker(mark)).await {
                Err(object_store::Error::NotFound { .. }) => {
                    bail!(
                        "this node does not share the object store of the other control nodes: give all the same --object-store"
                    )
                }
                found => Ok(found.map(drop)?),
            };
        }
        Ok(())
    }

    /// What no site may reach: the state, and the object store if that is on the operator's own network.
    pub async fn closed_addresses(&self) -> Result<Vec<SocketAddr>> {
        let mut addresses = self.addresses.clone();
        addresses.retain(|address| !selvedge_upstream::is_public(address.ip()));
        Ok([addresses, self.records.0.addresses().await?].concat())
    }
}
