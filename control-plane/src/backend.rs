//! Opening the state and the object store, and seeing that they belong together.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use selvedge_link::storage;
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
    /// Of an S3-compatible service other than Amazon's.
    endpoint: Option<Url>,
}

fn folder(path: &Path) -> Result<Arc<dyn ObjectStore>> {
    storage::create_dir(path)?;
    Ok(Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)))
}

async fn open_objects(dir: &Path, url: Option<&Url>) -> Result<(Arc<dyn ObjectStore>, Option<Url>)> {
    let Some(url) = url else { return Ok((folder(&dir.join("objects"))?, None)) };
    let (objects, endpoint): (Arc<dyn ObjectStore>, _) = match (url.scheme(), url.to_file_path()) {
        ("file", Ok(path)) => (folder(&path)?, None),
        ("s3", _) => {
            let retry = object_store::RetryConfig { max_retries: 3, ..Default::default() };
            let builder = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry);
            let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).and_then(|url| url.parse().ok());
            (Arc::new(PrefixStore::new(builder.build()?, url.path())), endpoint)
        }
        _ => bail!("the object store must be file:///FOLDER or s3://BUCKET/PREFIX, not {url}"),
    };
    let listing = objects.list_with_delimiter(Some(&"v1".into())).await;
    listing.with_context(|| format!("cannot use the object store {url}"))?;
    Ok((objects, endpoint))
}

impl Backend {
    pub async fn open(storage: &Storage) -> Result<Self> {
        let (objects, endpoint) = open_objects(&storage.dir, storage.object_store.as_ref()).await?;
        let state: Arc<dyn State> = match storage.etcd.clone() {
            Some(etcd) => Spilling::new(Etcd::open(etcd)?, objects.clone()),
            None => Embedded::open(&storage.dir.join("control.redb"))?,
        };
        Ok(Self { records: Records(state), objects, endpoint })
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
        let endpoint = self.endpoint.clone();
        let mut addresses =
            tokio::task::spawn_blocking(move || endpoint?.socket_addrs(|| None).ok()).await?.unwrap_or_default();
        addresses.retain(|address| !selvedge_upstream::is_public(address.ip()));
        Ok([addresses, self.records.0.addresses().await?].concat())
    }
}
