//! Opening the object store: a folder, or an S3-compatible service.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use url::Url;

#[derive(Clone)]
pub struct Objects {
    pub store: Arc<dyn ObjectStore>,
    pub is_folder: bool,
    /// Of an S3-compatible service other than Amazon's.
    endpoint: Option<Url>,
}

impl Objects {
    fn folder(path: &Path) -> Result<Self> {
        crate::storage::create_dir(path)?;
        Ok(Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(path)?.with_fsync(true)),
            is_folder: true,
            endpoint: None,
        })
    }

    /// Without a URL it is a folder in the node's own.
    pub async fn open(node_dir: &Path, url: Option<&Url>) -> Result<Self> {
        let Some(url) = url else { return Self::folder(&node_dir.join("objects")) };
        let objects = match (url.scheme(), url.to_file_path()) {
            ("file", Ok(path)) => Self::folder(&path)?,
            ("s3", _) => {
                let retry = object_store::RetryConfig { max_retries: 3, ..Default::default() };
                let builder = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry);
                let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).and_then(|url| url.parse().ok());
                Self { store: Arc::new(PrefixStore::new(builder.build()?, url.path())), is_folder: false, endpoint }
            }
            _ => bail!("the object store must be file:///FOLDER or s3://BUCKET/PREFIX, not {url}"),
        };
        let listing = objects.store.list_with_delimiter(Some(&"v1".into())).await;
        listing.with_context(|| format!("cannot use the object store {url}"))?;
        Ok(objects)
    }

    pub async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let endpoint = self.endpoint.clone();
        Ok(tokio::task::spawn_blocking(move || endpoint?.socket_addrs(|| None).ok()).await?.unwrap_or_default())
    }
}
