//! Uploaded plugins, kept in the object store by tenant and digest.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use selvedge_link::storage;
use selvedge_model::{Digest, Name, PluginLimits};
use selvedge_plugin_host::{Host, Program};
use url::Url;

use crate::problem::{Error, Outcome};

pub(crate) struct PluginStore {
    objects: Box<dyn ObjectStore>,
    /// Of an S3-compatible service other than Amazon's.
    endpoint: Option<Url>,
    host: Arc<Host>,
}

fn location(tenant: &Name, digest: Digest) -> object_store::path::Path {
    format!("v1/plugins/{tenant}/{digest}").into()
}

fn folder(path: &Path) -> Result<Box<dyn ObjectStore>> {
    storage::create_dir(path)?;
    Ok(Box::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)))
}

impl PluginStore {
    pub async fn open(dir: &Path, url: Option<&Url>, host: Arc<Host>) -> Result<Self> {
        let Some(url) = url else { return Ok(Self { objects: folder(&dir.join("objects"))?, endpoint: None, host }) };
        let (objects, endpoint): (Box<dyn ObjectStore>, _) = match (url.scheme(), url.to_file_path()) {
            ("file", Ok(path)) => (folder(&path)?, None),
            ("s3", _) => {
                let retry = object_store::RetryConfig { max_retries: 3, ..Default::default() };
                let builder = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry);
                let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).and_then(|url| url.parse().ok());
                (Box::new(PrefixStore::new(builder.build()?, url.path())), endpoint)
            }
            _ => bail!("the object store must be file:///FOLDER or s3://BUCKET/PREFIX, not {url}"),
        };
        let listing = objects.list_with_delimiter(Some(&"v1".into())).await;
        listing.with_context(|| format!("cannot use the object store {url}"))?;
        Ok(Self { objects, endpoint, host })
    }

    /// Where the store is, if that is on the operator's own network.
    pub async fn private_addresses(&self) -> Vec<SocketAddr> {
        let endpoint = self.endpoint.clone();
        let resolve = move || endpoint?.socket_addrs(|| None).ok();
        let mut addresses = tokio::task::spawn_blocking(resolve).await.ok().flatten().unwrap_or_default();
        addresses.retain(|address| !selvedge_upstream::is_public(address.ip()));
        addresses.sort_unstable();
        addresses
    }

    /// Stores only what can be run.
    pub async fn put(&self, tenant: &Name, digest: Digest, bytes: Bytes) -> Outcome<()> {
        if !has_digest(&bytes, digest).await {
            return Err(Error::invalid("the body's SHA-256 digest is not the one in the path"));
        }
        self.host.program(tenant, digest, async { Outcome::Ok(bytes.clone()) }).await?;
        self.objects.put(&location(tenant, digest), bytes.into()).await.map_err(|error| missing(error, digest))?;
        Ok(())
    }

    /// One that has been damaged counts as missing, so that it is uploaded again.
    pub async fn get(&self, tenant: &Name, digest: Digest) -> Outcome<Bytes> {
        let reading = async { self.objects.get(&location(tenant, digest)).await?.bytes().await };
        let bytes = reading.await.map_err(|error| missing(error, digest))?;
        if has_digest(&bytes, digest).await { Ok(bytes) } else { Err(not_uploaded(digest)) }
    }

    pub async fn program(&self, tenant: &Name, digest: Digest, limits: &PluginLimits) -> Outcome<Arc<Program>> {
        // Compiled programs are shared between tenants, so first see that this one has uploaded it.
        let bytes = self.get(tenant, digest).await?;
        if bytes.len() > limits.wasm_bytes() {
            return Err(Error::invalid(format!("the operator allows components of up to {} MiB", limits.wasm_mb)));
        }
        self.host.program(tenant, digest, async { Ok(bytes) }).await
    }
}

async fn has_digest(bytes: &Bytes, digest: Digest) -> bool {
    let bytes = bytes.clone();
    tokio::task::spawn_blocking(|| Digest::of(bytes)).await.ok() == Some(digest)
}

fn not_uploaded(digest: Digest) -> Error {
    Error::not_found(format_args!("uploaded plugin with the digest {digest}"))
}

fn missing(error: object_store::Error, digest: Digest) -> Error {
    match error {
        object_store::Error::NotFound { .. } => not_uploaded(digest),
        other => Error::Internal(other.into()),
    }
}
