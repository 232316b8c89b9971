//! Trees of real nodes.

use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use selvedge_link::Health;
use selvedge_model::Name;
use tokio::time::Instant;

use crate::Handle;
use crate::tree::{self, Branch, Gathered, Share, Work};
use crate::wire::{Ask, Gather, Task, decode};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The steps of a task. A failed one is `None`.
#[async_trait]
pub trait Reducer: Sync {
    /// Only a node that has the partition is asked.
    async fn map(&self, _part: u32) -> Option<Bytes> {
        None
    }

    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes>;
}

pub struct Gathering<'a> {
    pub handle: &'a Handle,
    pub task: &'a Task,
    pub reducer: &'a dyn Reducer,
}

impl Work for Gathering<'_> {
    type Node = Name;

    fn now(&self) -> Duration {
        ORIGIN.elapsed()
    }

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep_until(*ORIGIN + time)
    }

    async fn ask(&self, branch: &Branch<Name>, budget: Duration) -> Option<Gathered<Name>> {
        let gather =
            Gather { task: self.task.clone(), branch: branch.clone(), microseconds: budget.as_micros() as u64 };
        let envelope = self.handle.envelope(0, Ask::Gather(Box::new(gather)));
        decode(&self.handle.stores.send(&branch.node, &envelope).await?.ok()?.0).ok()
    }

    async fn map(&self, part: u32) -> Option<Bytes> {
        self.reducer.map(part).await
    }

    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes> {
        self.reducer.reduce(one, other).await
    }
}

impl Gathering<'_> {
    /// For the node that wants the result.
    pub async fn run(&self, parts: impl IntoIterator<Item = usize>, budget: Duration) -> Gathered<Name> {
        let (stores, now) = (&self.handle.stores, self.now());
        let shares =
            parts.into_iter().map(|part| Share { part: part as u32, others: self.handle.assignment(part).nodes });
        let delay = |name: &Name| {
            stores.peers.get(name).filter(|peer| peer.health() != Health::Dead)?;
            Some(stores.node(name)?.delay.at(now))
        };
        let shape = stores.known.read().shape;
        let branches = tree::plan(shares.collect(), shape, delay);
        let mut gathered = tree::gather(self, None, &branches, now + budget).await;
        for (name, microseconds) in gathered.delays.drain(..) {
            stores.node(&name).inspect(|node| node.delay.note(microseconds, now));
        }
        gathered.parts.sort_unstable();
        gathered
    }

    /// For a store node in the tree.
    pub async fn serve(&self, branch: &Branch<Name>, budget: Duration) -> Gathered<Name> {
        tree::gather(self, Some(branch), &branch.children, self.now() + budget).await
    }
}
