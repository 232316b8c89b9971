//! A [`State`] whose large values are in the object store. etcd takes only small ones, and keeps all in memory.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use selvedge_model::Digest;

use super::{Batch, Entry, Lease, Operation, Revision, State, Transaction};

const LARGEST_INLINE: usize = 32 * 1024;
/// A spilled value is this, its digest and a name that is never used twice. No JSON starts so.
const MARK: &str = "@spilled ";
pub(crate) const SPILLED: &str = "v1/values";
/// An object that nothing names may be about to be named, or be needed by a watch that is behind.
const GRACE_SECONDS: i64 = 3600;

pub struct Spilling {
    inner: Arc<dyn State>,
    objects: Arc<dyn ObjectStore>,
}

fn place(value: &[u8]) -> Option<&str> {
    str::from_utf8(value.strip_prefix(MARK.as_bytes())?).ok()
}

async fn resolve(objects: &dyn ObjectStore, value: Bytes) -> Result<Bytes> {
    let Some(name) = place(&value) else { return Ok(value) };
    let reading = async { objects.get(&Path::from(format!("{SPILLED}/{name}"))).await?.bytes().await };
    let bytes = reading.await.context("cannot read a value from the object store")?;
    ensure!(name.starts_with(&Digest::of(&bytes).to_string()), "{SPILLED}/{name} in the object store is damaged");
    Ok(bytes)
}

impl Spilling {
    pub fn new(inner: Arc<dyn State>, objects: Arc<dyn ObjectStore>) -> Arc<Self> {
        Arc::new(Self { inner, objects })
    }

    async fn resolve_all(&self, entries: Vec<Entry>) -> Result<Vec<Entry>> {
        let resolved =
            |entry: Entry| async move { Ok(Entry { value: resolve(&*self.objects, entry.value).await?, ..entry }) };
        stream::iter(entries).map(resolved).buffered(16).try_collect().await
    }
}

#[async_trait]
impl State for Spilling {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.resolve_all(self.inner.get(key).await?.into_iter().collect()).await?.pop())
    }

    async fn range(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        let (revision, entries) = self.inner.range(prefix).await?;
        Ok((revision, self.resolve_all(entries).await?))
    }

    async fn page(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>> {
        self.resolve_all(self.inner.page(prefix, after, limit).await?).await
    }

    async fn commit(&self, mut transaction: Transaction) -> Result<Option<Revision>> {
        for operation in &mut transaction.operations {
            if let Operation::Put { value, .. } = operation
                && (value.len() > LARGEST_INLINE || value.starts_with(MARK.as_bytes()))
            {
                let name = format!("{}-{}", Digest::of(&value), hex::encode(crate::random::<8>()?));
                let large = std::mem::replace(value, format!("{MARK}{name}").into());
                self.objects.put(&Path::from(format!("{SPILLED}/{name}")), large.into()).await?;
            }
        }
        self.inner.commit(transaction).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Batch>> {
        let objects = self.objects.clone();
        let resolved = move |mut batch: Batch| {
            let objects = objects.clone();
            async move {
                for value in batch.changes.iter_mut().filter_map(|(_, value)| value.as_mut()) {
                    *value = resolve(&*objects, value.clone()).await?;
                }
                Ok(batch)
            }
        };
        self.inner.watch(prefix, after).and_then(resolved).boxed()
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease> {
        self.inner.grant(ttl).await
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        self.inner.renew(lease).await
    }

    fn is_shared(&self) -> bool {
        self.inner.is_shared()
    }

    async fn tidy(&self) -> Result<()> {
        self.inner.tidy().await?;
        let is_old = |object: &object_store::ObjectMeta| {
            object.last_modified.timestamp() < selvedge_model::now() - GRACE_SECONDS
        };
        let listed: Vec<_> = self.objects.list(Some(&SPILLED.into())).try_collect().await?;
        let mut unnamed: BTreeSet<_> = listed.into_iter().filter(is_old).map(|object| object.location).collect();
        let mut after = None;
        while !unnamed.is_empty() {
            let mut page = self.inner.page("", after.as_deref(), 500).await?;
            for name in page.iter().filter_map(|entry| place(&entry.value)) {
                unnamed.remove(&Path::from(format!("{SPILLED}/{name}")));
            }
            let Some(last) = page.pop() else { break };
            after = Some(last.key);
        }
        for object in unnamed {
            self.objects.delete(&object).await?;
        }
        Ok(())
    }

    async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        self.inner.addresses().await
    }
}
