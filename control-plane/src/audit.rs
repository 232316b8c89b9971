//! Each tenant's log of changes. The newest entries are in the state, and older ones move to the object store.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use selvedge_model::api::AuditEntry;

use crate::actor::Actor;
use crate::records::{self, Records};
use crate::state::Transaction;

/// How many entries stay in the state, and about how many an archived segment has.
const KEPT: usize = 500;

pub(crate) struct Audit {
    records: Records,
    objects: Arc<dyn ObjectStore>,
    /// How many entries this node has written for each tenant.
    written: Mutex<BTreeMap<String, usize>>,
}

fn archive(folder: &str) -> Path {
    format!("v1/audit/{folder}").into()
}

impl Audit {
    pub fn new(records: Records, objects: Arc<dyn ObjectStore>) -> Arc<Self> {
        Arc::new(Self { records, objects, written: Mutex::default() })
    }

    pub fn record(&self, transaction: Transaction, actor: &Actor, what: String) -> Result<Transaction> {
        // IDs fall with time, so that the newest comes first.
        let since_1970 = std::time::UNIX_EPOCH.elapsed()?;
        let id = format!("{:015x}{:04x}", (1 << 60) - since_1970.as_micros(), fastrand::u16(..));
        let token = actor.token.as_ref().filter(|token| token.tenant == actor.tenant).map(|token| token.id.clone());
        let address = actor.address.filter(|_| token.is_some());
        let entry = AuditEntry { id, time: since_1970.as_secs() as i64, by: actor.name(), token, address, what };
        transaction.put(&records::audit(&actor.folder()).key(&entry.id), &entry)
    }

    pub fn written(self: &Arc<Self>, actor: &Actor) {
        let (audit, folder, mut written) = (self.clone(), actor.folder(), self.written.lock());
        let count = written.entry(folder.clone()).or_default();
        if count.is_multiple_of(KEPT) {
            tokio::spawn(async move {
                _ = audit
                    .archive(&folder)
                    .await
                    .inspect_err(|error| tracing::warn!("cannot archive an audit log: {error:#}"));
            });
        }
        *count += 1;
    }

    /// A segment is named by its first and last entry. If two nodes do this at once, their segments only overlap.
    async fn archive(&self, folder: &str) -> Result<()> {
        let log = records::audit(folder);
        let old = self
            .records
            .page(&log, None, 20 * KEPT)
            .await?
            .into_iter()
            .skip(KEPT)
            .map(|(_, entry)| entry)
            .collect::<Vec<_>>();
        let ([first, .., last], true) = (&old[..], old.len() >= KEPT / 2) else { return Ok(()) };
        self.objects
            .put(&archive(folder).join(format!("{}-{}", first.id, last.id)), serde_json::to_vec(&old)?.into())
            .await?;
        self.records.delete_all(old.iter().map(|entry| log.key(&entry.id).0).collect()).await
    }

    /// Newest first.
    pub async fn read(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<AuditEntry>> {
        let mut found: BTreeMap<_, _> =
            self.records.page(&records::audit(folder), after, limit).await?.into_iter().collect();
        let mut segments: Vec<_> =
            self.objects.list(Some(&archive(folder))).map_ok(|object| object.location).try_collect().await?;
        segments.sort_unstable();
        for segment in segments {
            let (first, last) = segment.filename().and_then(|name| name.split_once('-')).unwrap_or_default();
            if found.keys().nth(limit.saturating_sub(1)).is_some_and(|enough| enough.as_str() < first) {
                break;
            } else if Some(last) > after {
                let entries: Vec<AuditEntry> =
                    serde_json::from_slice(&self.objects.get(&segment).await?.bytes().await?)?;
                found.extend(
                    entries
                        .into_iter()
                        .filter(|entry| Some(entry.id.as_str()) > after)
                        .map(|entry| (entry.id.clone(), entry)),
                );
            }
        }
        Ok(found.into_values().take(limit).collect())
    }
}
