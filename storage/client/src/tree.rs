//! Gathering partial results from many nodes along a tree, within a deadline.
//!
//! Nothing here does I/O or reads a clock, so that tests and the simulation run what production runs.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use selvedge_model::data::Shape;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// Up to so many nodes, one that asks all the others is fastest.
const FLAT_NODES: usize = 32;
const MAX_FAN_OUT: usize = 32;
/// Nothing is hedged sooner.
const LEAST_HEDGE: Duration = Duration::from_millis(2);

/// A partition, and the nodes to turn to if the first fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share<N> {
    pub part: u32,
    pub others: Vec<N>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Branch<N> {
    pub node: N,
    pub own: Vec<Share<N>>,
    pub children: Vec<Branch<N>>,
}

impl<N> Branch<N> {
    fn parts(&self) -> usize {
        self.own.len() + self.children.iter().map(Self::parts).sum::<usize>()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gathered<N> {
    pub total: Option<Bytes>,
    /// Those that are in the total.
    pub parts: Vec<u32>,
    /// How long nodes have taken over their own shares, in microseconds.
    pub delays: Vec<(N, u32)>,
}

impl<N> Default for Gathered<N> {
    fn default() -> Self {
        Self { total: None, parts: Vec::new(), delays: Vec::new() }
    }
}

/// How long a node has lately taken. It fades, so that one that is avoided gets another chance.
#[derive(Default)]
pub struct Delay {
    microseconds: AtomicU64,
    noted: AtomicU64,
}

impl Delay {
    pub fn at(&self, now: Duration) -> u64 {
        self.microseconds.load(Relaxed) >> (now.as_secs().saturating_sub(self.noted.load(Relaxed)) / 2).min(63)
    }

    pub fn note(&self, microseconds: u32, now: Duration) {
        self.microseconds.store((self.at(now) * 3 + u64::from(microseconds)) / 4, Relaxed);
        self.noted.store(now.as_secs(), Relaxed);
    }
}

/// Gives each partition to the first of its nodes.
fn leaves<N: Ord + Clone>(shares: impl Iterator<Item = Share<N>>) -> Vec<Branch<N>> {
    let mut by_node = BTreeMap::<N, Vec<_>>::new();
    for mut share in shares.filter(|share| !share.others.is_empty()) {
        by_node.entry(share.others.remove(0)).or_default().push(share);
    }
    by_node.into_iter().map(|(node, own)| Branch { node, own, children: Vec::new() }).collect()
}

/// The branches below the node that asks. `delay` is `None` for a dead node.
pub fn plan<N: Ord + Clone>(
    mut shares: Vec<Share<N>>,
    shape: Shape,
    delay: impl Fn(&N) -> Option<u64>,
) -> Vec<Branch<N>> {
    let mut taken = BTreeMap::<N, u64>::new();
    for Share { others, .. } in &mut shares {
        // If all look dead, the fault may be ours.
        if others.iter().any(|node| delay(node).is_some()) {
            others.retain(|node| delay(node).is_some());
        }
        others.sort_by_cached_key(|node| (delay(node).unwrap_or(0) + 100) * (taken.get(node).unwrap_or(&0) + 1));
        others.first().inspect(|node| *taken.entry((*node).clone()).or_default() += 1);
    }
    let mut nodes = leaves(shares.into_iter());
    if shape == Shape::Flat || (shape == Shape::Auto && nodes.len() <= FLAT_NODES) {
        return nodes;
    } else if shape != Shape::FixedTree {
        nodes.sort_by_cached_key(|branch| delay(&branch.node).unwrap_or(u64::MAX));
    }
    // As in a heap, the first are at the top. The last, which are the busiest, are dealt out among them as leaves.
    let fan_out = nodes.len().isqrt().clamp(2, MAX_FAN_OUT);
    let parents = nodes.len().saturating_sub(1) / fan_out;
    while nodes.len() > fan_out {
        let place = nodes.len() - 1;
        let parent = if place >= parents.max(fan_out) { place % parents } else { place / fan_out - 1 };
        let child = nodes.pop();
        nodes[parent].children.extend(child);
    }
    nodes
}

/// One node's part in one request. Times count from any moment.
pub trait Work: Sync {
    type Node: Ord + Clone + Send + Sync;

    fn now(&self) -> Duration;

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send;

    /// Has the branch's node [`gather`] it, within `budget`.
    fn ask(
        &self,
        branch: &Branch<Self::Node>,
        budget: Duration,
    ) -> impl Future<Output = Option<Gathered<Self::Node>>> + Send;

    fn map(&self, part: u32) -> impl Future<Output = Option<Bytes>> + Send;

    fn reduce(&self, one: Bytes, other: Bytes) -> impl Future<Output = Option<Bytes>> + Send;
}

async fn until<W: Work, T>(work: &W, time: Duration, future: impl Future<Output = T>) -> Option<T> {
    if let Either::Left((outcome, _)) = select(pin!(future), pin!(work.sleep_until(time))).await {
        Some(outcome)
    } else {
        None
    }
}

async fn merge<W: Work>(work: &W, into: &mut Gathered<W::Node>, more: Gathered<W::Node>) {
    into.delays.extend(more.delays);
    let total = match (into.total.clone(), more.total) {
        (Some(one), Some(other)) => work.reduce(one, other).await,
        (_, only) => only,
    };
    if total.is_some() {
        into.total = total;
        into.parts.extend(more.parts);
    }
}

/// Returns when all have answered or failed, and at the latest at `deadline`. `own` has this node and its shares.
pub fn gather<'a, W: Work>(
    work: &'a W,
    own: Option<&'a Branch<W::Node>>,
    children: &'a [Branch<W::Node>],
    deadline: Duration,
) -> BoxFuture<'a, Gathered<W::Node>> {
    Box::pin(async move {
        // Children are hedged once they have taken twice as long as half of them did.
        let (began, hedging) = (work.now(), watch::Sender::new(None));
        let mapped = own.into_iter().flat_map(|own| own.own.iter().map(move |share| (&own.node, share.part)));
        let map = |(node, part): (&'a W::Node, u32)| async move {
            let total = until(work, deadline, work.map(part)).await.flatten();
            let delays = vec![(node.clone(), (work.now() - began).as_micros() as u32)];
            (false, Gathered { parts: total.iter().map(|_| part).collect(), total, delays })
        };
        let ask = |child| hedged(work, child, deadline, hedging.subscribe()).map(|gathered| (true, gathered)).boxed();
        let mut arrivals: FuturesUnordered<_> = children.iter().map(ask).collect();
        mapped.for_each(|share| arrivals.push(map(share).boxed()));
        let (mut all, mut answered) = (Gathered::default(), 0);
        while let Some((is_child, gathered)) = arrivals.next().await {
            answered += usize::from(is_child);
            if is_child && answered == children.len() / 2 {
                hedging.send_replace(Some(began + ((work.now() - began) * 2).max(LEAST_HEDGE)));
            }
            merge(work, &mut all, gathered).await;
        }
        all
    })
}

async fn hedged<W: Work>(
    work: &W,
    child: &Branch<W::Node>,
    deadline: Duration,
    mut hedging: watch::Receiver<Option<Duration>>,
) -> Gathered<W::Node> {
    // Each level leaves the one above it some time, so that one slow node costs only its own share.
    let (began, left) = (work.now(), deadline.saturating_sub(work.now()));
    let budget = left - (left / 8).min(Duration::from_millis(50));
    let due = until(work, began + left / 3, async {
        let time = hedging.wait_for(Option::is_some).await.ok().and_then(|time| *time);
        work.sleep_until(time.unwrap_or(deadline)).await;
    });
    let mut first = pin!(until(work, deadline, work.ask(child, budget)).map(Option::flatten));
    let early =
        if let Either::Left((answer, _)) = select(first.as_mut(), pin!(due)).await { Some(answer) } else { None };
    let instead = |has: &[u32]| leaves(child.own.iter().filter(|share| !has.contains(&share.part)).cloned());
    if let Some(Some(mut answer)) = early {
        // Its children have been hedged by it, but not its own shares.
        let others = instead(&answer.parts);
        if !others.is_empty() {
            merge(work, &mut answer, gather(work, None, &others, deadline).await).await;
        }
        return answer;
    }
    let mut others = [instead(&[]), child.children.clone()].concat();
    let only_there: Vec<_> =
        child.own.iter().filter(|share| share.others.is_empty() && !child.children.is_empty()).cloned().collect();
    others.extend((!only_there.is_empty()).then(|| Branch {
        node: child.node.clone(),
        own: only_there,
        children: Vec::new(),
    }));
    let first = async { if early.is_some() { None } else { first.await } }.map(Option::unwrap_or_default);
    let (one, rest) = match select(pin!(first), gather(work, None, &others, deadline)).await {
        Either::Left((one, rest)) if one.parts.len() < child.parts() => (one, rest.await),
        Either::Right((one, rest)) if one.parts.len() < child.parts() => (one, rest.await),
        Either::Left((whole, _)) | Either::Right((whole, _)) => (whole, Gathered::default()),
    };
    let mut best = if rest.parts.len() > one.parts.len() { rest } else { one };
    if !best.delays.iter().any(|(node, _)| *node == child.node) {
        best.delays.push((child.node.clone(), (work.now() - began).as_micros() as u32));
    }
    best
}
