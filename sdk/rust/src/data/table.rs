//! Rows. A column is `FAMILY:NAME`, or a name alone in the table's main family.

use std::collections::BTreeMap;

use super::{DataError, Result, Span};
use crate::bindings::selvedge::plugin::tables as host;
pub use crate::bindings::selvedge::plugin::tables::Cell;

/// By its name.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a>(pub &'a str);

/// With the newest value of each column.
#[derive(Clone, Debug)]
pub struct Row {
    pub key: String,
    pub cells: BTreeMap<String, Vec<u8>>,
}

impl Row {
    /// Nothing if it has no such column, or that is not UTF-8.
    pub fn text(&self, column: &str) -> Option<&str> {
        str::from_utf8(self.cells.get(column)?).ok()
    }

    /// What an aggregator's `map` gets of a table.
    #[cfg(feature = "json")]
    pub fn all_in(content: &[u8]) -> crate::Result<Vec<Self>> {
        use base64::Engine;
        use serde_json::Value;
        let bytes = |value| match value {
            Value::String(text) => Some(text.into()),
            other => base64::prelude::BASE64_STANDARD.decode(other["base64"].as_str()?).ok(),
        };
        let row = |mut row: Value| {
            let Value::Object(cells) = row["cells"].take() else { return None };
            let cells =
                cells.into_iter().map(|(column, value)| Some((column, bytes(value)?))).collect::<Option<_>>()?;
            Some(Self { key: row["key"].as_str()?.to_owned(), cells })
        };
        Ok(serde_json::from_slice::<Vec<Value>>(content)?
            .into_iter()
            .map(row)
            .collect::<Option<_>>()
            .ok_or("it is not a page of rows")?)
    }
}

impl From<host::Row> for Row {
    fn from(host::Row { key, cells }: host::Row) -> Self {
        Self { key, cells: cells.into_iter().collect() }
    }
}

/// It is made whole or not at all.
#[derive(Clone, Debug)]
#[must_use]
pub struct Change(host::Change);

impl Change {
    pub fn of(key: impl Into<String>) -> Self {
        Self(host::Change { key: key.into(), expect: Vec::new(), clear: false, set: Vec::new(), add: Vec::new() })
    }

    /// It is made only if the column has this value, or with `None` none.
    pub fn expect(mut self, column: &str, value: Option<&[u8]>) -> Self {
        self.0.expect.push((column.to_owned(), value.map(Into::into)));
        self
    }

    /// Deletes all that the row had before.
    pub fn clear(mut self) -> Self {
        self.0.clear = true;
        self
    }

    pub fn set(mut self, column: &str, value: impl Into<Vec<u8>>) -> Self {
        self.0.set.push((column.to_owned(), Some(value.into())));
        self
    }

    pub fn unset(mut self, column: &str) -> Self {
        self.0.set.push((column.to_owned(), None));
        self
    }

    /// A counter is decimal text, and begins at 0.
    pub fn count(mut self, column: &str, amount: i64) -> Self {
        self.0.add.push((column.to_owned(), amount));
        self
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// False if a column was not as expected.
    pub applied: bool,
    /// The new values of those that it has added to.
    pub counters: BTreeMap<String, i64>,
}

impl Table<'_> {
    pub fn get(self, key: &str) -> Result<Option<Row>> {
        Ok(self.get_many(&[key.to_owned()])?.pop().flatten())
    }

    /// Up to 1,000, in the order of the keys.
    pub fn get_many(self, keys: &[String]) -> Result<Vec<Option<Row>>> {
        Ok(host::get(self.0, keys)?.into_iter().map(|row| row.map(Into::into)).collect())
    }

    /// All versions of a row's values: by column, and then the newest first.
    pub fn history(self, key: &str) -> Result<Vec<Cell>> {
        Ok(host::history(self.0, key)?)
    }

    /// It fetches up to `page` rows with each call, and at most 10,000.
    pub fn scan(self, span: Span, page: u32) -> impl Iterator<Item = Result<Row>> {
        span.pages(page, move |span| {
            Ok(host::scan(self.0, span).map(|page| (page.rows.into_iter().map(Into::into).collect(), page.next))?)
        })
    }

    /// Returns when it is durable.
    pub fn write(self, change: Change) -> Result<Outcome> {
        self.write_many([change])?.remove(0)
    }

    /// Each row's change is atomic, but not all of them together.
    pub fn write_many(self, changes: impl IntoIterator<Item = Change>) -> Result<Vec<Result<Outcome>>> {
        let outcome = |host::Outcome { applied, counters, problem }| match problem {
            Some(why) => Err(DataError::Invalid(why)),
            None => Ok(Outcome { applied, counters: counters.into_iter().collect() }),
        };
        Ok(host::write(self.0, &changes.into_iter().map(|change| change.0).collect::<Vec<_>>())?
            .into_iter()
            .map(outcome)
            .collect())
    }
}
