//! [`State`] in one redb file, for a fleet with one control node.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use redb::{ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use selvedge_link::storage::Db;
use tokio::sync::watch;

use super::{Batch, Entry, Lease, Operation, Revision, State, Transaction};

const FORMAT: u64 = 1;
/// Key to revision, lease (0 for none) and value.
const ENTRIES: TableDefinition<&str, (u64, u64, &[u8])> = TableDefinition::new("entries");
/// Lease to its length and its end, in milliseconds.
const LEASES: TableDefinition<u64, (u64, u64)> = TableDefinition::new("leases");
/// The keys that have ever been put with each lease.
const LEASED: TableDefinition<(u64, &str), ()> = TableDefinition::new("leased");
const REVISION: TableDefinition<(), u64> = TableDefinition::new("revision");

const REMEMBERED_BATCHES: usize = 1024;
const LEASE_CHECK: Duration = Duration::from_millis(500);

type Changes = Vec<(String, Option<Bytes>)>;

pub struct Embedded(Arc<Store>);

struct Store {
    database: Db,
    /// Held from the start of a write until watchers have been told, so that they are told in order.
    writer: Mutex<()>,
    recent: watch::Sender<Recent>,
}

/// Every batch after the revision `before`.
struct Recent {
    before: Revision,
    batches: VecDeque<Batch>,
}

impl Embedded {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let database = Db::open(path, FORMAT)?;
        let before = database.with(|database| {
            let transaction = database.begin_write()?;
            drop((transaction.open_table(ENTRIES)?, transaction.open_table(LEASES)?, transaction.open_table(LEASED)?));
            let current = revision(&transaction.open_table(REVISION)?)?;
            transaction.commit()?;
            Ok(current)
        })?;
        let recent = watch::Sender::new(Recent { before, batches: VecDeque::new() });
        let store = Arc::new(Store { database, writer: Mutex::default(), recent });
        tokio::spawn(expire_leases(Arc::downgrade(&store)));
        Ok(Arc::new(Self(store)))
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let store = self.0.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(redb::ReadTransaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|store| store.database.with(|database| work(database.begin_read()?))).await
    }

    async fn span(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<(Revision, Vec<Entry>)> {
        let (start, end) = (after.map_or_else(|| prefix.to_owned(), |after| format!("{after}\0")), end_of(prefix));
        self.read(move |transaction| {
            let entries = transaction.open_table(ENTRIES)?;
            let rows = entries.range(start.as_str().min(&end)..end.as_str())?.take(limit);
            let rows =
                rows.map(|row| row.map(|(key, row)| entry(key.value(), row.value()))).collect::<Result<_, _>>()?;
            Ok((revision(&transaction.open_table(REVISION)?)?, rows))
        })
        .await
    }
}

fn revision(table: &impl ReadableTable<(), u64>) -> Result<Revision> {
    Ok(table.get(())?.map_or(0, |revision| revision.value()))
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

fn entry(key: &str, (revision, _, value): (u64, u64, &[u8])) -> Entry {
    Entry { key: key.to_owned(), value: Bytes::copy_from_slice(value), revision }
}

/// The first string after all that start with `prefix`, given that keys never hold the last character there is.
fn end_of(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

impl Store {
    /// `work` gets the revision that its changes will have. If it returns `None`, nothing is written.
    fn write(
        &self,
        work: impl FnOnce(&WriteTransaction, Revision) -> Result<Option<Changes>>,
    ) -> Result<Option<Revision>> {
        let _writer = self.writer.lock();
        let written = self.database.with(|database| {
            let transaction = database.begin_write()?;
            let current = revision(&transaction.open_table(REVISION)?)?;
            // A commit that failed may have reached the disk all the same, and then watchers have missed it.
            self.recent.send_if_modified(|recent| {
                let missed = recent.before + recent.batches.len() as u64 != current;
                if missed {
                    *recent = Recent { before: current, batches: VecDeque::new() };
                }
                missed
            });
            let Some(changes) = work(&transaction, current + 1)? else { return Ok(None) };
            let revision = current + u64::from(!changes.is_empty());
            transaction.open_table(REVISION)?.insert((), revision)?;
            transaction.commit()?;
            Ok(Some((revision, changes)))
        })?;
        let Some((revision, changes)) = written else { return Ok(None) };
        if !changes.is_empty() {
            self.recent.send_modify(|recent| {
                recent.batches.push_back(Batch { revision, changes });
                if recent.batches.len() > REMEMBERED_BATCHES {
                    recent.batches.pop_front();
                    recent.before += 1;
                }
            });
        }
        Ok(Some(revision))
    }

    fn expire_leases(&self) -> Result<()> {
        let now = now_ms();
        let any_over = |database: &redb::Database| {
            let leases = database.begin_read()?.open_table(LEASES)?;
            Ok(leases.iter()?.flatten().any(|(_, lease)| lease.value().1 <= now))
        };
        if !self.database.with(any_over)? {
            return Ok(());
        }
        let expired = self.write(|transaction, _| {
            let (mut entries, mut leased) = (transaction.open_table(ENTRIES)?, transaction.open_table(LEASED)?);
            let mut changes = Vec::new();
            for lease in transaction.open_table(LEASES)?.extract_if(.., |_, (_, end)| end <= now)? {
                let lease = lease?.0.value();
                for row in leased.extract_if((lease, "")..(lease + 1, ""), |_, ()| true)? {
                    let key = row?.0.value().1.to_owned();
                    if entries.get(key.as_str())?.is_some_and(|entry| entry.value().1 == lease) {
                        entries.remove(key.as_str())?;
                        changes.push((key, None));
                    }
                }
            }
            Ok(Some(changes))
        });
        expired.map(drop)
    }
}

async fn expire_leases(store: Weak<Store>) {
    loop {
        tokio::time::sleep(LEASE_CHECK).await;
        let Some(store) = store.upgrade() else { return };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || store.expire_leases()).await {
            tracing::error!("cannot expire leases: {error:#}");
        }
    }
}

fn apply(transaction: &WriteTransaction, revision: Revision, wanted: Transaction) -> Result<Option<Changes>> {
    let (mut entries, mut changes) = (transaction.open_table(ENTRIES)?, Vec::new());
    for (key, expected) in &wanted.conditions {
        if entries.get(key.as_str())?.map_or(0, |entry| entry.value().0) != *expected {
            return Ok(None);
        }
    }
    for operation in wanted.operations {
        match operation {
            Operation::Put { key, value, lease } => {
                if let Some(Lease(lease)) = lease {
                    ensure!(transaction.open_table(LEASES)?.get(lease)?.is_some(), "the lease has run out");
                    transaction.open_table(LEASED)?.insert((lease, key.as_str()), ())?;
                }
                entries.insert(key.as_str(), (revision, lease.map_or(0, |lease| lease.0), value.as_ref()))?;
                changes.push((key, Some(value)));
            }
            Operation::Delete(key) => {
                if entries.remove(key.as_str())?.is_some() {
                    changes.push((key, None));
                }
            }
            Operation::DeletePrefix(prefix) => {
                for row in entries.extract_if(prefix.as_str()..end_of(&prefix).as_str(), |_, _| true)? {
                    changes.push((row?.0.value().to_owned(), None));
                }
            }
        }
    }
    Ok(Some(changes))
}

#[async_trait]
impl State for Embedded {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let key = key.to_owned();
        self.read(move |transaction| {
            let entries = transaction.open_table(ENTRIES)?;
            Ok(entries.get(key.as_str())?.map(|row| entry(&key, row.value())))
        })
        .await
    }

    async fn range(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)> {
        self.span(prefix, None, usize::MAX).await
    }

    async fn page(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>> {
        Ok(self.span(prefix, after, limit).await?.1)
    }

    async fn commit(&self, wanted: Transaction) -> Result<Option<Revision>> {
        self.blocking(|store| store.write(|transaction, revision| apply(transaction, revision, wanted))).await
    }

    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Batch>> {
        let start = (self.0.recent.subscribe(), prefix.to_owned(), after);
        let next = |(mut recent, prefix, mut after): (watch::Receiver<Recent>, String, Revision)| async move {
            loop {
                let mut batch = {
                    let recent = recent.wait_for(|recent| recent.before + recent.batches.len() as u64 > after).await?;
                    ensure!(after >= recent.before, "the changes after revision {after} are no longer known");
                    recent.batches[(after - recent.before) as usize].clone()
                };
                after = batch.revision;
                batch.changes.retain(|(key, _)| key.starts_with(&prefix));
                if !batch.changes.is_empty() {
                    return Ok(Some((batch, (recent, prefix, after))));
                }
            }
        };
        stream::try_unfold(start, next).boxed()
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease> {
        let (lease, ttl) = (crate::random_number()? + 1, ttl.as_millis() as u64);
        let grant = move |transaction: &WriteTransaction, _| {
            transaction.open_table(LEASES)?.insert(lease, (ttl, now_ms() + ttl))?;
            Ok(Some(Vec::new()))
        };
        self.blocking(move |store| store.write(grant)).await.map(|_| Lease(lease))
    }

    async fn renew(&self, Lease(lease): Lease) -> Result<bool> {
        let renew = move |transaction: &WriteTransaction, _| {
            let (mut leases, now) = (transaction.open_table(LEASES)?, now_ms());
            let Some((ttl, _)) = leases.get(lease)?.map(|row| row.value()).filter(|&(_, end)| end > now) else {
                return Ok(None);
            };
            leases.insert(lease, (ttl, now + ttl))?;
            Ok(Some(Vec::new()))
        };
        self.blocking(move |store| store.write(renew)).await.map(|renewed| renewed.is_some())
    }
}
