//! All that the control plane needs of a database. It is the part of etcd's interface that an embedded one can offer.

mod embedded;
mod etcd;
mod gateway;
mod spill;
mod watch;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

pub use self::embedded::Embedded;
pub use self::etcd::Etcd;
pub use self::gateway::EtcdOptions;
pub(crate) use self::spill::SPILLED;
pub use self::spill::Spilling;

/// The state cannot be reached for now. A transaction that fails so may or may not have been carried out.
#[derive(Debug, thiserror::Error)]
#[error("etcd has no quorum or cannot be reached ({0})")]
pub struct Unavailable(pub String);

/// Each transaction that changes something has a higher one than all before it.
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

impl Transaction {
    /// etcd takes 128, and a few are the state's own. No key may be written twice, or both written and deleted.
    pub const MAX_OPERATIONS: usize = 120;
}

#[async_trait]
pub trait State: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// All keys with a prefix, in order, as they were at one revision.
    async fn range(&self, prefix: &str) -> Result<(Revision, Vec<Entry>)>;

    /// The first of them that come after the key `after`. `limit` is at least 1.
    async fn page(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<Entry>>;

    /// Returns once the change is durable. `None` if a condition did not hold, and then nothing has changed.
    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>>;

    /// The changes under a prefix after a revision, in order. It fails if some are no longer known.
    fn watch(&self, prefix: &str, after: Revision) -> BoxStream<'static, Result<Batch>>;

    async fn grant(&self, ttl: Duration) -> Result<Lease>;

    /// Starts a lease's time anew. False if it has already run out.
    async fn renew(&self, lease: Lease) -> Result<bool>;

    /// Whether other control nodes may be using it too.
    fn is_shared(&self) -> bool {
        false
    }

    /// Frees the room of what had been replaced by the time of the last call.
    async fn tidy(&self) -> Result<()> {
        Ok(())
    }

    /// Where its servers are.
    async fn addresses(&self) -> Result<Vec<SocketAddr>> {
        Ok(Vec::new())
    }
}

/// One lease after another for keys that should last a while, so that each need not have its own.
pub(crate) struct Leases {
    at_least: Duration,
    current: parking_lot::Mutex<Option<(Instant, Lease)>>,
}

impl Leases {
    pub fn lasting(at_least: Duration) -> Self {
        Self { at_least, current: None.into() }
    }

    pub async fn get(&self, state: &dyn State) -> Result<Lease> {
        let (known, now) = (*self.current.lock(), Instant::now());
        if let Some((_, lease)) = known.filter(|(granted, _)| granted.elapsed() < self.at_least / 4) {
            return Ok(lease);
        }
        let lease = state.grant(self.at_least + self.at_least / 4).await?;
        Ok(self.current.lock().insert((now, lease)).1)
    }

    pub fn forget(&self) {
        self.current.lock().take();
    }
}
