//! An open tablet. One task makes all its writes, in groups, and readers see only what is durable.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use selvedge_model::data::{Dataset, Page, Spec};
use selvedge_store_client::wire::{PAGE_BYTES, Write, encode};
use serde::de::DeserializeOwned;
use slatedb::config::{DurabilityLevel, ReadOptions, ScanOptions};
use slatedb::{Db, DbIterator};
use tokio::sync::{mpsc, oneshot, watch};

use crate::bucket::{self, Chunk};
use crate::following::Held;
use crate::timers::Timer;
use crate::transaction::{Header, Transaction, decode};
use crate::{Store, keys, rows};

pub const QUEUE: usize = 1024;

pub struct Tablet {
    pub store: Arc<Store>,
    pub held: Arc<Held>,
    pub db: Db,
    /// As it is durable.
    pub header: watch::Sender<Header>,
    pub forwarded: AtomicU64,
    /// No timer is due before this second.
    pub next_timer: AtomicU64,
    jobs: mpsc::Sender<Job>,
}

pub enum Work {
    Write(u128, Write),
    Timer(u64, Timer),
    /// A blob has been stored.
    Register(selvedge_model::Digest, Chunk),
    /// These timers' keys are due.
    Fire(Vec<Bytes>),
    Forget(Vec<Bytes>),
}

pub struct Job(Work, oneshot::Sender<Result<Bytes>>);

impl Tablet {
    pub async fn new(store: Arc<Store>, held: Arc<Held>, db: Db) -> Result<(Arc<Self>, mpsc::Receiver<Job>)> {
        let (header, (jobs, queue)): (Header, _) =
            (decode(db.get(keys::HEADER).await?)?.unwrap_or_default(), mpsc::channel(QUEUE));
        let (forwarded, header, next_timer) = (header.forwarded.into(), watch::Sender::new(header), 0.into());
        Ok((Arc::new(Self { store, held, db, header, forwarded, next_timer, jobs }), queue))
    }

    pub fn dataset(&self) -> Arc<Dataset> {
        self.held.dataset()
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        decode(
            self.db.get_with_options(key, &ReadOptions::new().with_durability_filter(DurabilityLevel::Remote)).await?,
        )
    }

    pub async fn scan(&self, range: Range<Vec<u8>>) -> Result<DbIterator> {
        let options = ScanOptions::new()
            .with_durability_filter(DurabilityLevel::Remote)
            .with_read_ahead_bytes(128 << 10)
            .with_cache_blocks(true);
        Ok(self.db.scan_with_options(range, &options).await?)
    }

    /// Rows or names. `read` gives what one stands for, if anything, and its size.
    pub async fn page<T>(
        &self,
        bounds: Range<Vec<u8>>,
        limit: u32,
        mut read: impl FnMut(&str, Bytes) -> Result<Option<(T, usize)>>,
    ) -> Result<Page<T>> {
        let (mut page, mut bytes) = (Page { items: Vec::new(), next: None }, 0);
        if bounds.is_empty() {
            return Ok(page);
        }
        let mut entries = self.scan(keys::items(bounds)).await?;
        while let Some(entry) = entries.next().await? {
            let key = str::from_utf8(&entry.key[1..])?;
            let (item, size) = read(key, entry.value)?.unzip();
            page.items.extend(item);
            // Those that are passed over count too, so that a page takes a bounded time.
            bytes += size.unwrap_or(0) + 64;
            if page.items.len() >= limit as usize || bytes >= PAGE_BYTES {
                page.next = entries.next().await?.map(|_| key.to_owned());
                break;
            }
        }
        Ok(page)
    }

    /// Returns when it is durable.
    pub async fn submit(&self, work: Work) -> Result<Bytes> {
        let (done, outcome) = oneshot::channel();
        self.jobs.send(Job(work, done)).await.map_err(|_| Closed)?;
        outcome.await.map_err(|_| Closed)?
    }

    /// After an error, nobody knows whether the writes were made, and the tablet must be opened anew.
    pub async fn commit(&self, jobs: impl Iterator<Item = Job>) -> Result<()> {
        let (dataset, store) = (self.dataset(), &self.store);
        let (grace, is_full) = (store.grace_seconds.load(Relaxed).into(), store.full.read().contains(&dataset.tenant));
        let header = Header { forwarded: self.forwarded.load(Relaxed), ..*self.header.borrow() };
        let (mut transaction, mut outcomes) = (Transaction::new(&self.db, header, grace, is_full), Vec::new());
        for Job(work, done) in jobs {
            let (id, before) = (if let Work::Write(id, _) = work { Some(id) } else { None }, transaction.begin());
            let outcome = perform(&mut transaction, &dataset, work).await;
            transaction.end(before, id, &outcome);
            outcomes.push((done, outcome));
        }
        let (earliest, (batch, header)) = (transaction.earliest, transaction.finish()?);
        self.db.write(batch).await?;
        self.db.flush().await.context("cannot make writes durable")?;
        self.header.send_replace(header);
        self.next_timer.fetch_min(earliest, Relaxed);
        outcomes.into_iter().for_each(|(done, outcome)| drop(done.send(outcome)));
        Ok(())
    }
}

#[derive(Debug)]
pub struct Closed;

impl std::error::Error for Closed {}

impl std::fmt::Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the tablet is not open on this node")
    }
}

async fn perform(transaction: &mut Transaction<'_>, dataset: &Dataset, work: Work) -> Result<Bytes> {
    Ok(match (work, &dataset.spec) {
        (Work::Write(id, _), _) if let Some(answer) = transaction.earlier_answer(id).await? => answer,
        (Work::Write(_, Write::Rows(changes)), Spec::Table(table)) => {
            encode(&rows::change(transaction, table, changes).await?)?
        }
        (Work::Write(_, write), Spec::Bucket) => bucket::write(transaction, write).await?,
        (Work::Write(..), _) => return Err(anyhow!("that write is not for a {}", dataset.spec.kind())),
        (Work::Timer(after, timer), _) => {
            encode(&transaction.may_grow().and_then(|()| transaction.set_timer(transaction.second() + after, &timer))?)?
        }
        (Work::Register(digest, chunk), _) => encode(&bucket::register(transaction, digest, chunk).await?)?,
        (Work::Fire(due), _) => encode(&crate::timers::fire(transaction, due).await?)?,
        (Work::Forget(done), _) => encode(&done.into_iter().try_for_each(|key| transaction.delete(key.into()))?)?,
    })
}
