//! The state with types: each key knows what its value is, which is stored as JSON.

mod keys;
mod values;

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::keys::*;
pub(crate) use self::values::*;
use crate::state::{Entry, Lease, Operation, Revision, State, Transaction};

/// A key whose value is a `T`.
pub(crate) struct Key<T>(pub String, PhantomData<fn() -> T>);

impl<T> Key<T> {
    pub fn named(text: impl Into<String>) -> Self {
        Self(text.into(), PhantomData)
    }
}

/// What some keys start with whose values are each a `T`.
pub(crate) struct Folder<T>(pub String, PhantomData<fn() -> T>);

impl<T> Folder<T> {
    fn named(text: impl Into<String>) -> Self {
        Self(text.into(), PhantomData)
    }

    pub fn key(&self, name: impl Display) -> Key<T> {
        Key::named(format!("{}{name}", self.0))
    }
}

/// A value as it was read, for a transaction to depend on.
pub(crate) struct Read<T> {
    key: String,
    pub revision: Revision,
    pub value: Option<T>,
}

#[derive(Clone)]
pub(crate) struct Records(pub Arc<dyn State>);

fn parse<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    serde_json::from_slice(&entry.value).with_context(|| format!("the record {} is damaged", entry.key))
}

impl Records {
    pub async fn get<T: DeserializeOwned>(&self, key: &Key<T>) -> Result<Read<T>> {
        let entry = self.0.get(&key.0).await?;
        let value = entry.as_ref().map(parse).transpose()?;
        Ok(Read { key: key.0.clone(), revision: entry.map_or(0, |entry| entry.revision), value })
    }

    /// In order, each with its name, from the first whose name comes after `after`.
    pub async fn page<T: DeserializeOwned>(
        &self,
        folder: &Folder<T>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, T)>> {
        let entries = self.0.page(&folder.0, after.map(|after| folder.key(after).0).as_deref(), limit).await?;
        entries.iter().map(|entry| Ok((entry.key[folder.0.len()..].to_owned(), parse(entry)?))).collect()
    }

    pub async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        self.0.commit(if transaction.concerns_nodes() { transaction.put(&changed(), &())? } else { transaction }).await
    }

    /// In as many transactions as that takes.
    pub async fn delete_all(&self, keys: Vec<String>) -> Result<()> {
        for keys in keys.chunks(Transaction::MAX_OPERATIONS) {
            let transaction = Transaction {
                conditions: Vec::new(),
                operations: keys.iter().cloned().map(Operation::Delete).collect(),
            };
            self.commit(transaction).await?;
        }
        Ok(())
    }
}

impl Transaction {
    pub(crate) fn unless_changed<T>(mut self, read: &Read<T>) -> Self {
        self.conditions.push((read.key.clone(), read.revision));
        self
    }

    pub(crate) fn unless_there<T>(mut self, key: &Key<T>) -> Self {
        self.conditions.push((key.0.clone(), 0));
        self
    }

    pub(crate) fn concerns_nodes(&self) -> bool {
        let key = |(Operation::Put { key, .. } | Operation::Delete(key) | Operation::DeletePrefix(key)): &Operation| {
            key.starts_with(FLEET)
        };
        self.operations.iter().any(key)
    }

    pub(crate) fn put<T: Serialize>(self, key: &Key<T>, value: &T) -> Result<Self> {
        self.put_leased(key, value, None)
    }

    pub(crate) fn put_leased<T: Serialize>(mut self, key: &Key<T>, value: &T, lease: Option<Lease>) -> Result<Self> {
        self.operations.push(Operation::Put { key: key.0.clone(), value: serde_json::to_vec(value)?.into(), lease });
        Ok(self)
    }

    pub(crate) fn delete<T>(mut self, key: Key<T>) -> Self {
        self.operations.push(Operation::Delete(key.0));
        self
    }

    pub(crate) fn delete_prefix(mut self, prefix: String) -> Self {
        self.operations.push(Operation::DeletePrefix(prefix));
        self
    }
}
