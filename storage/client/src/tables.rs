//! Reading and changing a table's rows, across its tablets.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::try_join_all;
use selvedge_model::Invalid;
use selvedge_model::data::{Cell, MAX_BATCH_ROWS, Page, Row, RowChange, RowOutcome, Span, Spec, TableSpec, check_key};

use crate::wire::{Ask, Write};
use crate::{Handle, Outcome, invalid};

const MAX_KEYS: usize = 1000;

impl Handle {
    pub fn table(&self) -> Outcome<&TableSpec> {
        let Spec::Table(table) = &self.dataset.spec else { return Err(invalid(Invalid("it is no table".to_owned()))) };
        Ok(table)
    }

    /// Gives each tablet its items, and puts their answers back in order.
    async fn scatter<T, A, F>(
        &self,
        items: Vec<T>,
        key: impl Fn(&T) -> &str,
        ask: impl Fn(usize, Vec<T>) -> F,
    ) -> Outcome<Vec<A>>
    where
        F: Future<Output = Outcome<Vec<A>>>,
    {
        let (table, mut shares) = (self.table()?, BTreeMap::<usize, (Vec<usize>, Vec<T>)>::new());
        for (place, item) in items.into_iter().enumerate() {
            shares.entry(table.tablet_of(key(&item).as_bytes())).or_default().extend([(place, item)]);
        }
        let (places, calls): (Vec<_>, Vec<_>) =
            shares.into_iter().map(|(tablet, (places, items))| (places, ask(tablet, items))).unzip();
        let mut answers: Vec<_> =
            places.into_iter().flatten().zip(try_join_all(calls).await?.into_iter().flatten()).collect();
        answers.sort_by_key(|(place, _)| *place);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }

    pub async fn rows(&self, keys: Vec<String>) -> Outcome<Vec<Option<Row>>> {
        if keys.len() > MAX_KEYS {
            return Err(invalid(Invalid(format!("one call reads up to {MAX_KEYS} rows"))));
        }
        keys.iter().try_for_each(|key| check_key(key)).map_err(invalid)?;
        self.scatter(keys, String::as_str, |tablet, keys| self.ask(tablet, Ask::Rows(keys))).await
    }

    /// By column, and then the newest first.
    pub async fn history(&self, key: String) -> Outcome<Vec<Cell>> {
        check_key(&key).map_err(invalid)?;
        self.ask(self.table()?.tablet_of(key.as_bytes()), Ask::History(key)).await
    }

    /// Each row's change is atomic, but not all of them together.
    pub async fn change_rows(&self, changes: Vec<RowChange>) -> Outcome<Vec<RowOutcome>> {
        if changes.len() > MAX_BATCH_ROWS {
            return Err(invalid(Invalid(format!("one call changes up to {MAX_BATCH_ROWS} rows"))));
        }
        let table = self.table()?;
        changes.iter().try_for_each(|change| change.check(table)).map_err(invalid)?;
        self.scatter(changes, |change| &change.key, |tablet, changes| self.write(tablet, Write::Rows(changes))).await
    }

    /// The tablets that may have rows in it.
    pub fn tablets(&self, span: &Span) -> Outcome<Range<usize>> {
        let (table, Range { start, end }) = (self.table()?, span.bounds());
        let last = table.splits.partition_point(|split| *split.as_bytes() < *end);
        Ok(if start < end { table.tablet_of(&start)..last + 1 } else { 0..0 })
    }

    pub async fn scan(&self, span: Span, limit: u32) -> Outcome<Page<Row>> {
        let (limit, mut all) = (limit.clamp(1, MAX_BATCH_ROWS as u32), Page { items: Vec::<Row>::new(), next: None });
        let mut tablets = self.tablets(&span)?.peekable();
        // A page ends with its tablet once it has rows, which bounds its size.
        while let Some(tablet) = tablets.next().filter(|_| all.items.is_empty() && all.next.is_none()) {
            all = self.ask(tablet, Ask::Scan(span.clone(), limit)).await?;
            let last = all.items.last().filter(|_| tablets.peek().is_some());
            all.next = all.next.take().or(last.map(|row| row.key.clone()));
        }
        Ok(all)
    }
}
