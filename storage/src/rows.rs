//! A table's rows. Each is one value in the database, so that it is read in one step.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use selvedge_model::data::{Cell, MAX_ROW_BYTES, Page, Row, RowChange, RowOutcome, Span, TableSpec, Value};
use serde::{Deserialize, Serialize};

use crate::tablet::Tablet;
use crate::timers::Timer;
use crate::transaction::Transaction;
use crate::{keys, many, microseconds, refuse};

const MAX_READ_BYTES: usize = 32 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// The second of its timer.
    due: Option<u64>,
    /// Each with the newest first.
    columns: BTreeMap<String, Vec<Version>>,
}

#[derive(Serialize, Deserialize)]
struct Version {
    /// Both in microseconds.
    time: u64,
    expires: Option<u64>,
    /// If it is compressed, its real length.
    length: Option<u32>,
    bytes: Value,
}

impl Version {
    fn value(&self) -> Result<Value> {
        let inflate = |length| zstd::bulk::decompress(&self.bytes.0, length as usize).map(|bytes| Value(bytes.into()));
        Ok(self.length.map(inflate).transpose()?.unwrap_or_else(|| self.bytes.clone()))
    }
}

impl Stored {
    fn without_expired(mut self, now: u64) -> Self {
        if self.due.is_some() {
            self.columns.values_mut().for_each(|versions| versions.retain(|it| it.expires.is_none_or(|end| now < end)));
            self.columns.retain(|_, versions| !versions.is_empty());
        }
        self
    }

    fn sum(&self, size: impl Fn(&Version) -> usize) -> usize {
        self.columns
            .iter()
            .map(|(name, versions)| name.len() + versions.iter().map(|it| 8 + size(it)).sum::<usize>())
            .sum()
    }

    /// What counts towards the quota.
    fn size(&self, key: &str) -> i64 {
        if self.columns.is_empty() { 0 } else { (key.len() + self.sum(|it| it.bytes.0.len())) as i64 }
    }

    fn newest(&self, column: &str) -> Result<Option<Value>> {
        self.columns.get(column).and_then(|versions| versions.first()).map(Version::value).transpose()
    }

    fn put(&mut self, table: &TableSpec, column: String, value: Value, time: Option<u64>, now: u64) -> Result<()> {
        let (family, length) = (table.family(&column)?, value.0.len());
        let versions = self.columns.entry(column).or_default();
        // A new owner's clock may be behind the last one's.
        let time = time.unwrap_or_else(|| now.max(versions.first().map_or(0, |newest| newest.time.saturating_add(1))));
        let smaller = (family.compress && length > 64)
            .then(|| zstd::bulk::compress(&value.0, 3))
            .transpose()?
            .filter(|it| it.len() < length);
        let (length, expires) =
            (smaller.as_ref().map(|_| length as u32), family.ttl_seconds.map(|ttl| now + u64::from(ttl) * 1_000_000));
        versions.retain(|other| other.time != time);
        let bytes = smaller.map_or(value, |bytes| Value(bytes.into()));
        versions.insert(versions.partition_point(|other| other.time > time), Version { time, expires, length, bytes });
        versions.truncate(family.versions as usize);
        Ok(())
    }

    /// The error is the change's own problem.
    fn apply(&mut self, table: &TableSpec, change: RowChange, now: u64) -> Result<RowOutcome> {
        for (column, expected) in &change.expect {
            if self.newest(column)? != *expected {
                return Ok(RowOutcome::default());
            }
        }
        change.clear.then(|| self.columns.clear());
        for (column, value) in change.set {
            if let Some(value) = value {
                self.put(table, column, value, change.time, now)?
            } else {
                drop(self.columns.remove(&column))
            }
        }
        let mut counters = BTreeMap::new();
        for (column, more) in change.add {
            let before =
                self.newest(&column)?.map_or(Some(0), |value| str::from_utf8(&value.0).ok()?.parse::<i64>().ok());
            let sum = before.and_then(|before| before.checked_add(more));
            let sum = sum.ok_or_else(|| {
                anyhow::anyhow!("the column {column:?} is no whole number, or the sum would be too large")
            })?;
            self.put(table, column.clone(), Value::text(sum), None, now)?;
            counters.insert(column, sum);
        }
        let size = self.sum(|it| it.length.map_or(it.bytes.0.len(), |length| length as usize));
        ensure!(size <= MAX_ROW_BYTES + 4096, "the row would have more than 1 MiB, with all its versions");
        Ok(RowOutcome { applied: true, counters, problem: None })
    }

    /// With its size.
    fn into_row(self, key: String, now: u64) -> Result<Option<(Row, usize)>> {
        let newest = |(column, versions): (String, Vec<Version>)| Ok((column, versions[0].value()?));
        let cells: BTreeMap<_, _> = self.without_expired(now).columns.into_iter().map(newest).collect::<Result<_>>()?;
        let size = key.len() + cells.iter().map(|(column, value)| column.len() + value.0.len()).sum::<usize>();
        Ok((!cells.is_empty()).then_some((Row { key, cells }, size)))
    }

    fn save(mut self, transaction: &mut Transaction<'_>, key: String, size_before: i64) -> Result<()> {
        let (size, earliest) = (self.size(&key), self.columns.values().flatten().filter_map(|it| it.expires).min());
        if let Some(due) =
            earliest.map(|time| time.div_ceil(1_000_000)).filter(|due| self.due.is_none_or(|set| *due < set))
        {
            self.due = Some(due);
            transaction.set_timer(due, &Timer::Row(key.clone()))?;
        }
        transaction.count(size.signum() - size_before.signum(), size - size_before);
        transaction.set(keys::item(&key), Some(&self).filter(|_| size > 0))?;
        transaction.note_change(key);
        Ok(())
    }
}

pub async fn change(
    transaction: &mut Transaction<'_>,
    table: &TableSpec,
    changes: Vec<RowChange>,
) -> Result<Vec<RowOutcome>> {
    transaction.read_ahead(changes.iter().map(|change| keys::item(&change.key)).collect()).await?;
    let (mut outcomes, mut read) = (Vec::with_capacity(changes.len()), 0);
    for change in changes {
        let (key, now) = (change.key.clone(), transaction.now);
        let row: Stored = transaction.get(&keys::item(&key)).await?.unwrap_or_default();
        let (size, mut row) = (row.size(&key), row.without_expired(now));
        read += size as usize;
        ensure!(
            read <= MAX_READ_BYTES,
            refuse(StatusCode::UNPROCESSABLE_ENTITY, "one call changes up to 32 MiB of rows")
        );
        let outcome = row
            .apply(table, change, now)
            .unwrap_or_else(|why| RowOutcome { problem: Some(why.to_string()), ..RowOutcome::default() });
        if outcome.applied {
            (row.size(&key) > size).then(|| transaction.may_grow()).transpose()?;
            row.save(transaction, key, size)?;
        }
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

pub async fn expire(transaction: &mut Transaction<'_>, key: String) -> Result<()> {
    let row = transaction.get::<Stored>(&keys::item(&key)).await?;
    let Some(row) = row.filter(|row| row.due.is_some_and(|due| due <= transaction.second())) else { return Ok(()) };
    let size = row.size(&key);
    Stored { due: None, ..row.without_expired(transaction.now) }.save(transaction, key, size)
}

/// From its value in the database, with its size.
pub fn read(key: &str, stored: &Bytes, now: u64) -> Result<Option<(Row, usize)>> {
    postcard::from_bytes::<Stored>(stored)?.into_row(key.to_owned(), now)
}

impl Tablet {
    pub async fn row(&self, key: String) -> Result<Option<(Row, usize)>> {
        self.get::<Stored>(&keys::item(&key)).await?.map_or(Ok(None), |row| row.into_row(key, microseconds()))
    }

    pub async fn rows(&self, keys: Vec<String>) -> Result<Vec<Option<Row>>> {
        let found = many::read(&self.db, keys.iter().map(|key| keys::item(key)).collect()).await?;
        let (mut rows, mut bytes, now) = (Vec::with_capacity(keys.len()), 0, microseconds());
        for key in keys {
            let (row, size) = match found.get(&keys::item(&key)) {
                Some(Some(stored)) => read(&key, stored, now)?,
                Some(None) => None,
                None => self.row(key).await?,
            }
            .unzip();
            bytes += size.unwrap_or(0);
            ensure!(
                bytes <= MAX_READ_BYTES,
                refuse(StatusCode::UNPROCESSABLE_ENTITY, "one call reads up to 32 MiB of rows")
            );
            rows.push(row);
        }
        Ok(rows)
    }

    pub async fn history(&self, key: &str) -> Result<Vec<Cell>> {
        let row = self.get::<Stored>(&keys::item(key)).await?.unwrap_or_default().without_expired(microseconds());
        let cells =
            row.columns.iter().flat_map(|(column, versions)| versions.iter().map(move |version| (column, version)));
        cells
            .map(|(column, version)| Ok(Cell { column: column.clone(), time: version.time, value: version.value()? }))
            .collect()
    }

    pub async fn scan_rows(&self, span: &Span, limit: u32) -> Result<Page<Row>> {
        let now = microseconds();
        self.page(span.bounds(), limit, |key, stored| read(key, &stored, now)).await
    }
}
