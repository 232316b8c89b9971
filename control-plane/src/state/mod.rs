//! All that the control plane needs of a database. It is the part of etcd's interface that an embedded one can offer.

mod embedded;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

pub use embedded::Embedded;

/// Each transaction that changes something has the next one. The first is 1.
pub type Revision = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    /// When it was last written.
    pub revision: Revision,
}

/// What one transaction did. A key without a value was deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub revision: Revision,
    pub changes: Vec<(String, Option<Bytes>)>,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// With a lease, the key is deleted when that runs out.
    Put {
        key: String,
        value: Bytes,
        lease: Option<Lease>,
    },
    Delete(String),
    DeletePrefix(String),
}

#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Each key must have been last written at its revision, or be absent if that is 0.
    pub conditions: Vec<(String, Revision)>,
    pub operations: Vec<Operation>,
}

#[async_trait]
pub trait State: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// All keys with a prefix, in order, as they were at one revision.
    async fn range(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)>;

    /// Returns once the change is durable. `None` if a condition did not hold, and then nothing has changed.
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>>;

    /// The changes under a prefix after a revision, in order. It fails if some are no longer known.
    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Batch>>;

    async fn grant(&self, ttl: Duration) -> Result<Lease>;

    /// Starts a lease's time anew. False if it has already run out.
    async fn renew(&self, lease: Lease) -> Result<bool>;
}
