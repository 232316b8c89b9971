//! What a tablet has to do later. A timer is committed with the write that calls for it, so no owner forgets one.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use selvedge_model::Digest;
use selvedge_net::Throttle;
use selvedge_store_client::wire::decode;
use serde::{Deserialize, Serialize};

use crate::bucket::{self, Blob};
use crate::tablet::{Tablet, Work};
use crate::transaction::Transaction;
use crate::{keys, rows};

const AT_ONCE: usize = 200;

#[derive(Serialize, Deserialize)]
pub enum Timer {
    /// Some of its values expire.
    Row(String),
    /// No version of any object has it any more.
    Content(u128),
    /// It may be in no content.
    Chunk(Digest),
    /// It may be no chunk's.
    Blob(Blob),
    /// A snapshot has gone, so the names from this one on may have versions that nothing needs.
    Names(String),
}

/// Returns the blobs to delete, whose timers stay until that is done.
pub async fn fire(transaction: &mut Transaction<'_>, due: Vec<Bytes>) -> Result<Vec<(Bytes, Blob)>> {
    let mut unneeded = Vec::new();
    for key in due {
        let timer = postcard::from_bytes(&key[keys::timer(0, &[]).len()..])?;
        if let Timer::Blob(blob) = timer
            && !bucket::is_in_use(transaction, blob).await?
        {
            unneeded.push((key, blob));
            continue;
        }
        transaction.delete(key.into())?;
        match timer {
            Timer::Row(key) => rows::expire(transaction, key).await?,
            Timer::Content(content) => bucket::release(transaction, content).await?,
            Timer::Chunk(digest) => bucket::collect(transaction, digest).await?,
            Timer::Names(from) => bucket::prune_names(transaction, &from).await?,
            Timer::Blob(_) => {}
        }
    }
    Ok(unneeded)
}

impl Tablet {
    /// Runs for as long as the tablet is open.
    pub async fn keep_timers(&self) {
        let warnings = Throttle::default();
        loop {
            let (now, forwarded) = (selvedge_model::now() as u64, self.forwarded.load(Relaxed));
            let first = self.next_timer.fetch_update(Relaxed, Relaxed, |next| (next <= now).then_some(u64::MAX));
            if let Ok(first) = first
                && let Err(error) = self.run_timers(first).await
            {
                self.next_timer.fetch_min(first, Relaxed);
                warnings.allows().then(|| tracing::warn!("cannot tidy {}: {error:#}", self.held));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
            // Without a write to take it along, the next owner would purge the same again.
            if self.header.borrow().forwarded < forwarded {
                _ = self.submit(Work::Forget(Vec::new())).await;
            }
        }
    }

    /// From the second `first` on.
    async fn run_timers(&self, first: u64) -> Result<()> {
        let mut timers = self.scan(keys::timer(first, &[])..vec![keys::TIMER + 1]).await?;
        loop {
            let (end, mut due) = (keys::timer(selvedge_model::now() as u64 + 1, &[]), Vec::new());
            while due.len() < AT_ONCE
                && let Some(entry) = timers.next().await?
            {
                if *entry.key >= *end {
                    self.next_timer.fetch_min(keys::last_number(&entry.key[..end.len()]), Relaxed);
                    break;
                }
                due.push(entry.key);
            }
            let is_last = due.len() < AT_ONCE;
            // A fenced owner fails here, and so never deletes a blob that its successor uses.
            let unneeded: Vec<(Bytes, Blob)> =
                if due.is_empty() { Vec::new() } else { decode(&self.submit(Work::Fire(due)).await?)? };
            let delete = |(key, blob): (Bytes, Blob)| async move {
                match self.store.objects.store.delete(&self.blob_path(blob)).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(key),
                    Err(error) => Err(error),
                }
            };
            if !unneeded.is_empty() {
                self.submit(Work::Forget(stream::iter(unneeded).map(delete).buffer_unordered(8).try_collect().await?))
                    .await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
