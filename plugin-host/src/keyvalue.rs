//! `wasi:keyvalue` on tables, so that components made for other hosts run unchanged.

use selvedge_model::data::{Kind, Row, RowChange, RowOutcome, Span, Value};
use selvedge_net::Refusal;
use wasmtime::component::{Resource, ResourceTableError};

pub(crate) use self::bindings::Imports;
use self::bindings::wasi::keyvalue::store::{Error, KeyResponse};
use self::bindings::wasi::keyvalue::{atomics, batch, store};
use crate::guest::Guest;

mod bindings {
    wasmtime::component::bindgen!({
        path: "keyvalue.wit",
        imports: { default: async },
        with: { "wasi:keyvalue/store.bucket": super::Table, "wasi:keyvalue/atomics.cas": super::Seen },
    });
}

const COLUMN: &str = "value";
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Table(String);

/// A key's value, as it was read.
pub struct Seen {
    table: Table,
    key: String,
    value: Option<Value>,
}

type Answer<T> = Result<T, Error>;

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal.status.as_u16() {
            403 => Self::AccessDenied,
            404 => Self::NoSuchStore,
            _ => Self::Other(refusal.reason.into()),
        }
    }
}

impl From<ResourceTableError> for Error {
    fn from(error: ResourceTableError) -> Self {
        Self::Other(error.to_string())
    }
}

fn value(row: Option<Row>) -> Option<Value> {
    row?.cells.remove(COLUMN)
}

fn setting(key: String, value: Option<Vec<u8>>) -> RowChange {
    RowChange { key, set: [(COLUMN.to_owned(), value.map(|bytes| Value(bytes.into())))].into(), ..RowChange::default() }
}

impl Guest {
    fn named(&self, table: &Resource<Table>) -> Answer<Table> {
        Ok(self.table.get(table)?.clone())
    }

    async fn values(&mut self, table: &Resource<Table>, keys: Vec<String>) -> Answer<Vec<Option<Vec<u8>>>> {
        let rows = self.call.access(Kind::Table, &self.named(table)?.0, false)?.rows(keys).await?;
        Ok(rows.into_iter().map(|row| Some(value(row)?.0.into())).collect())
    }

    /// Returns the last one's outcome.
    async fn change(&mut self, table: Table, changes: Vec<RowChange>) -> Answer<RowOutcome> {
        let mut outcomes = self.call.access(Kind::Table, &table.0, true)?.write(changes).await?;
        let problem = outcomes.iter_mut().find_map(|outcome| outcome.problem.take());
        problem.map_or_else(|| Ok(outcomes.pop().unwrap_or_default()), |why| Err(Error::Other(why)))
    }

    /// Past any cache. The value counts as the instance's memory.
    async fn see(&mut self, table: Table, key: String) -> Answer<Resource<Seen>> {
        let access = self.call.access(Kind::Table, &table.0, false)?;
        let rows =
            access.note(&[selvedge_model::data::Subject::key(&key)], access.handle.rows(vec![key.clone()]).await)?;
        let seen = Seen { table, key, value: rows.into_iter().next().and_then(value) };
        if !self.room.grow(seen.size()) {
            return Err(Error::Other("the plugin has no memory left".to_owned()));
        }
        Ok(self.table.push(seen)?)
    }

    fn forget(&mut self, seen: Resource<Seen>) -> Result<Seen, ResourceTableError> {
        self.table.delete(seen).inspect(|seen| self.room.shrink(seen.size()))
    }
}

impl Seen {
    fn size(&self) -> usize {
        MAX_NAME_BYTES + self.value.as_ref().map_or(0, |value| value.0.len())
    }
}

impl store::Host for Guest {
    async fn open(&mut self, name: String) -> Answer<Resource<Table>> {
        Ok(self.table.push(Table(self.call.binding(Kind::Table, &name)?.name.to_string()))?)
    }
}

impl store::HostBucket for Guest {
    async fn get(&mut self, table: Resource<Table>, key: String) -> Answer<Option<Vec<u8>>> {
        Ok(self.values(&table, vec![key]).await?.pop().flatten())
    }

    async fn exists(&mut self, table: Resource<Table>, key: String) -> Answer<bool> {
        Ok(self.values(&table, vec![key]).await?.pop().flatten().is_some())
    }

    async fn set(&mut self, table: Resource<Table>, key: String, value: Vec<u8>) -> Answer<()> {
        self.change(self.named(&table)?, vec![setting(key, Some(value))]).await.map(drop)
    }

    async fn delete(&mut self, table: Resource<Table>, key: String) -> Answer<()> {
        self.change(self.named(&table)?, vec![setting(key, None)]).await.map(drop)
    }

    async fn list_keys(&mut self, table: Resource<Table>, cursor: Option<String>) -> Answer<KeyResponse> {
        let page = self
            .call
            .access(Kind::Table, &self.named(&table)?.0, false)?
            .scan(Span::default().after(cursor.as_deref()), 1000)
            .await?;
        let keys = page.items.into_iter().filter(|row| row.cells.contains_key(COLUMN)).map(|row| row.key).collect();
        Ok(KeyResponse { keys, cursor: page.next })
    }

    async fn drop(&mut self, table: Resource<Table>) -> wasmtime::Result<()> {
        Ok(self.table.delete(table).map(drop)?)
    }
}

impl batch::Host for Guest {
    async fn get_many(&mut self, table: Resource<Table>, keys: Vec<String>) -> Answer<Vec<(String, Option<Vec<u8>>)>> {
        Ok(keys.clone().into_iter().zip(self.values(&table, keys).await?).collect())
    }

    async fn set_many(&mut self, table: Resource<Table>, pairs: Vec<(String, Vec<u8>)>) -> Answer<()> {
        self.change(self.named(&table)?, pairs.into_iter().map(|(key, value)| setting(key, Some(value))).collect())
            .await
            .map(drop)
    }

    async fn delete_many(&mut self, table: Resource<Table>, keys: Vec<String>) -> Answer<()> {
        self.change(self.named(&table)?, keys.into_iter().map(|key| setting(key, None)).collect()).await.map(drop)
    }
}

impl atomics::Host for Guest {
    async fn increment(&mut self, table: Resource<Table>, key: String, more: i64) -> Answer<i64> {
        let change = RowChange { key, add: [(COLUMN.to_owned(), more)].into(), ..RowChange::default() };
        Ok(self.change(self.named(&table)?, vec![change]).await?.counters.into_values().sum())
    }

    async fn swap(&mut self, seen: Resource<Seen>, new: Vec<u8>) -> Result<(), atomics::CasError> {
        let swapping = async {
            let Seen { table, key, value } = self.forget(seen)?;
            let change = RowChange { expect: [(COLUMN.to_owned(), value)].into(), ..setting(key.clone(), Some(new)) };
            if self.change(table.clone(), vec![change]).await?.applied {
                Ok(None)
            } else {
                self.see(table, key).await.map(Some)
            }
        };
        swapping
            .await
            .map_err(atomics::CasError::StoreError)?
            .map_or(Ok(()), |anew| Err(atomics::CasError::CasFailed(anew)))
    }
}

impl atomics::HostCas for Guest {
    async fn new(&mut self, table: Resource<Table>, key: String) -> Answer<Resource<Seen>> {
        self.see(self.named(&table)?, key).await
    }

    async fn current(&mut self, seen: Resource<Seen>) -> Answer<Option<Vec<u8>>> {
        Ok(self.table.get(&seen)?.value.clone().map(|value| value.0.into()))
    }

    async fn drop(&mut self, seen: Resource<Seen>) -> wasmtime::Result<()> {
        Ok(self.forget(seen).map(drop)?)
    }
}
