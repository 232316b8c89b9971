//! The changes of the writes that are committed together, each of which sees those before it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bytes::Bytes;
use http::StatusCode;
use selvedge_model::data::Usage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatedb::config::{PutOptions, Ttl};
use slatedb::{Db, WriteBatch};

use crate::timers::Timer;
use crate::{keys, many, refuse};

/// How long a write can be repeated without effect.
const REMEMBERED_MILLISECONDS: u64 = 3_600_000;
/// A reader of the log that is further behind starts anew.
const LOG_ENTRIES: u64 = 50_000;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// Of the last entry in the log.
    pub sequence: u64,
    /// The caches have been told of all entries up to this one.
    pub forwarded: u64,
    /// A bucket's.
    pub version: u64,
    pub usage: Usage,
}

pub struct Transaction<'a> {
    pub db: &'a Db,
    pub header: Header,
    /// In microseconds.
    pub now: u64,
    /// How long what is no longer needed is kept for those who are still reading it, in seconds.
    pub grace: u64,
    pub is_full: bool,
    /// The second of the earliest timer that it has set.
    pub earliest: u64,
    writes: BTreeMap<Vec<u8>, Option<Bytes>>,
    changed: Vec<String>,
    answers: BTreeMap<u128, Bytes>,
    undo: Vec<(Vec<u8>, Option<Option<Bytes>>)>,
    /// What the database has, read ahead.
    fetched: many::Found,
}

pub fn decode<T: DeserializeOwned>(bytes: Option<Bytes>) -> Result<Option<T>> {
    Ok(bytes.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
}

impl<'a> Transaction<'a> {
    pub fn new(db: &'a Db, header: Header, grace: u64, is_full: bool) -> Self {
        let (writes, changed, answers, undo, fetched) = Default::default();
        Self {
            db,
            header,
            now: crate::microseconds(),
            grace,
            is_full,
            earliest: u64::MAX,
            writes,
            changed,
            answers,
            undo,
            fetched,
        }
    }

    pub fn second(&self) -> u64 {
        self.now / 1_000_000
    }

    pub async fn read_ahead(&mut self, keys: Vec<Vec<u8>>) -> Result<()> {
        self.fetched = many::read(self.db, keys).await?;
        Ok(())
    }

    pub async fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        decode(match self.writes.get(key).or_else(|| self.fetched.get(key)) {
            Some(known) => known.clone(),
            None => self.db.get(key).await?,
        })
    }

    /// `None` deletes it.
    pub fn set<T: Serialize>(&mut self, key: Vec<u8>, value: Option<&T>) -> Result<()> {
        let before = self.writes.insert(key.clone(), value.map(postcard::to_allocvec).transpose()?.map(Into::into));
        self.undo.push((key, before));
        Ok(())
    }

    pub fn delete(&mut self, key: Vec<u8>) -> Result<()> {
        self.set::<()>(key, None)
    }

    pub fn set_timer(&mut self, second: u64, timer: &Timer) -> Result<()> {
        let second = second.max(self.second());
        self.earliest = self.earliest.min(second);
        self.set(keys::timer(second, &postcard::to_allocvec(timer)?), Some(&()))
    }

    /// For caches and indexes.
    pub fn note_change(&mut self, key: String) {
        self.changed.push(key);
    }

    pub fn count(&mut self, items: i64, bytes: i64) {
        let Usage { count, bytes: total } = &mut self.header.usage;
        (*count, *total) = (count.saturating_add_signed(items), total.saturating_add_signed(bytes));
    }

    /// For a write that would take more room.
    pub fn may_grow(&self) -> Result<()> {
        if self.is_full {
            Err(refuse(StatusCode::FORBIDDEN, "that would pass your quota of stored data"))
        } else {
            Ok(())
        }
    }

    pub async fn earlier_answer(&self, id: u128) -> Result<Option<Bytes>> {
        if let Some(answer) = self.answers.get(&id) {
            Ok(Some(answer.clone()))
        } else {
            Ok(self.db.get(keys::answered(id)).await?)
        }
    }

    /// Returns what [`Self::end`] takes.
    pub fn begin(&mut self) -> (Header, usize) {
        self.undo.clear();
        (self.header, self.changed.len())
    }

    /// One that has failed leaves nothing behind.
    pub fn end(&mut self, (header, changed): (Header, usize), id: Option<u128>, outcome: &Result<Bytes>) {
        if let Ok(answer) = outcome {
            return self.answers.extend(id.map(|id| (id, answer.clone())));
        }
        for (key, before) in self.undo.drain(..).rev() {
            _ = if let Some(before) = before { self.writes.insert(key, before) } else { self.writes.remove(&key) };
        }
        self.header = header;
        self.changed.truncate(changed);
    }

    /// The writes, their outcomes, and the log entry that tells caches and indexes of them.
    pub fn finish(mut self) -> Result<(WriteBatch, Header)> {
        if !self.changed.is_empty() {
            self.header.sequence += 1;
            let changed: BTreeSet<_> = std::mem::take(&mut self.changed).into_iter().collect();
            self.set(keys::log(self.header.sequence), Some(&changed))?;
            self.header.sequence.checked_sub(LOG_ENTRIES).map(|old| self.delete(keys::log(old))).transpose()?;
        }
        let mut batch = WriteBatch::new();
        batch.put(keys::HEADER, postcard::to_allocvec(&self.header)?);
        for (key, value) in self.writes {
            if let Some(value) = value { batch.put_bytes(key.into(), value) } else { batch.delete(key) }
        }
        let brief = PutOptions { ttl: Ttl::ExpireAfterMillis(REMEMBERED_MILLISECONDS) };
        self.answers
            .into_iter()
            .for_each(|(id, answer)| batch.put_bytes_with_options(keys::answered(id).into(), answer, &brief));
        Ok((batch, self.header))
    }
}
