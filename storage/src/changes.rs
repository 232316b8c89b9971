//! The readers of a tablet's log: the fleet's caches, and indexes.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use selvedge_model::data::{Changed, IndexSpec, Kind, Span, Subject, hash};
use selvedge_model::{Purge, now};
use selvedge_store_client::wire::{Cursor, Document, Fed, Feed, PAGE_BYTES};
use tokio::time::{sleep, timeout};

use crate::following::Held;
use crate::search::documents;
use crate::tablet::Tablet;
use crate::{Store, keys, microseconds, rows};

const LONG_POLL: Duration = Duration::from_secs(5);
/// How many keys one answer covers at most.
const FED_ROWS: usize = 5000;
const FED_OBJECTS: usize = 16;

impl Store {
    /// Returns when the control plane has the purge, or no site needs one. A site may read a dataset before this node
    /// hears of its binding.
    pub(crate) async fn announce(&self, held: &Held, mut subjects: BTreeSet<Subject>) {
        self.has_started().await;
        let (tenant, name) = (held.dataset().tenant.clone(), held.dataset().data_name());
        let is_bound = self.sites.lock().iter().any(|(id, site)| id.tenant == tenant && site.bound.contains(&name));
        subjects.insert(Subject::Any);
        let changed = Changed { tenant, name, subjects };
        while is_bound || held.read_by_site.load(Relaxed) + 60 > now() as u64 {
            match self.control.get() {
                Some(control) if control.changed(&changed).await.is_ok() => return,
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Tablet {
    /// The changed keys from the place `skip` in the entry after `after` on, and how far they reach. `None` if the log
    /// no longer has that entry.
    async fn read_log(
        &self,
        mut after: u64,
        mut skip: usize,
        most: usize,
    ) -> Result<Option<(Vec<String>, u64, usize)>> {
        let (last, mut all) = (self.header.borrow().sequence, Vec::new());
        while after < last && all.len() < most {
            let Some(keys) = self.get::<Vec<String>>(&keys::log(after + 1)).await? else { return Ok(None) };
            let (count, end) = (keys.len(), skip + most - all.len());
            all.extend(keys.into_iter().take(end).skip(skip));
            (after, skip) = if end < count { (after, end) } else { (after + 1, 0) };
        }
        Ok((after <= last).then_some((all, after, skip)))
    }

    /// Runs for as long as the tablet is open. Writes never wait for it.
    pub async fn forward_changes(&self) {
        let mut header = self.header.subscribe();
        loop {
            let forwarded = self.forwarded.load(Relaxed);
            let Ok(last) = header.wait_for(|header| header.sequence > forwarded).await.map(|header| header.sequence)
            else {
                return;
            };
            let (subjects, reached) = match self.read_log(forwarded, 0, Purge::MAX_TARGETS).await {
                Ok(Some((keys, reached, _))) if reached >= last => {
                    (keys.iter().map(|key| Subject::key(key)).collect(), reached)
                }
                _ => ([Subject::All].into(), last),
            };
            self.store.announce(&self.held, subjects).await;
            self.forwarded.store(reached, Relaxed);
        }
    }

    pub async fn feed(&self, Feed { index, shard, cursor, waits }: Feed) -> Result<Fed> {
        let is_own =
            |key: &str| key.starts_with(&index.prefix) && hash(key) % u64::from(index.shards) == u64::from(shard);
        let is_table = self.dataset().spec.kind() == Kind::Table;
        let most = if is_table { FED_ROWS } else { FED_OBJECTS };
        if let Cursor::Following(after, skip) = cursor {
            if waits {
                _ = timeout(LONG_POLL, self.header.subscribe().wait_for(|header| header.sequence != after)).await;
            }
            if let Some((mut keys, reached, next)) =
                self.read_log(after, skip, if is_table { 500 } else { FED_OBJECTS * index.shards as usize }).await?
            {
                keys.retain(|key| is_own(key));
                let (documents, left) = self.documents(&index, keys, is_table).await?;
                // The rest come from the next call.
                let cursor = match left.first() {
                    Some(first) => self.place_in_log(after, skip, first).await?,
                    None => Cursor::Following(reached, next),
                };
                return Ok(Fed {
                    is_anew: false,
                    documents,
                    is_current: cursor == Cursor::Following(self.header.borrow().sequence, 0),
                    cursor,
                });
            }
        }
        let (is_anew, since, after) = match cursor {
            Cursor::Scanning(since, after) => (false, since, Some(after)),
            _ => (true, self.header.borrow().sequence, None),
        };
        let (bounds, now) =
            (Span { prefix: index.prefix.clone(), ..Span::default() }.after(after.as_deref()).bounds(), microseconds());
        let read = |key: &str, stored| match (is_own(key), is_table) {
            (false, _) => Ok(None),
            (true, true) => Ok(rows::read(key, &stored, now)?
                .map(|(row, size)| ((key.to_owned(), Some(documents::of_row(&index, &row))), size))),
            (true, false) => Ok(Some(((key.to_owned(), None), 0))),
        };
        let mut page = self.page(bounds, most as u32, read).await?;
        if !is_table {
            let left;
            (page.items, left) =
                self.documents(&index, page.items.into_iter().map(|(key, _)| key).collect(), false).await?;
            page.next = page.items.last().filter(|_| !left.is_empty()).map(|(key, _)| key.clone()).or(page.next);
        }
        let cursor = page.next.map_or(Cursor::Following(since, 0), |after| Cursor::Scanning(since, after));
        Ok(Fed { is_anew, documents: page.items, cursor, is_current: false })
    }

    /// The cursor just before the first change to `key`.
    async fn place_in_log(&self, after: u64, skip: usize, key: &str) -> Result<Cursor> {
        for (entry, skip) in (after..).zip([skip].into_iter().chain(std::iter::repeat(0))) {
            let Some(keys) = self.get::<Vec<String>>(&keys::log(entry + 1)).await? else { break };
            if let Some(place) = keys.iter().skip(skip).position(|own| own == key) {
                return Ok(Cursor::Following(entry, skip + place));
            }
        }
        Ok(Cursor::Start)
    }

    /// Up to a page of them, and the keys that are left.
    async fn documents(
        &self,
        index: &IndexSpec,
        mut keys: Vec<String>,
        is_table: bool,
    ) -> Result<(Vec<(String, Option<Document>)>, Vec<String>)> {
        let mut seen = BTreeSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        let read = |key: String| async move {
            let document = match is_table {
                true => self.row(key.clone()).await?.map(|(row, _)| documents::of_row(index, &row)),
                false => self.document(&key).await?,
            };
            anyhow::Ok((key, document))
        };
        let (mut found, mut all, mut bytes) = (stream::iter(keys.clone()).map(read).buffered(8), Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some((key, document)) = found.try_next().await?
        {
            bytes += document.as_ref().map_or(0, |it| it.title.len() + it.text.len());
            all.push((key, document));
        }
        let left = keys.split_off(all.len());
        Ok((all, left))
    }
}
