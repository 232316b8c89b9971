//! Gathering along trees, with nodes that are slow, hung or dead.

use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;
use selvedge_model::data::Shape;
use selvedge_store_client::tree::{Branch, Gathered, Share, Work, gather, plan};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Well,
    Dead,
    Hung,
}

struct Fleet(Vec<State>, Instant);

impl Work for Fleet {
    type Node = usize;

    fn now(&self) -> Duration {
        self.1.elapsed()
    }

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep_until(self.1 + time)
    }

    async fn ask(&self, branch: &Branch<usize>, budget: Duration) -> Option<Gathered<usize>> {
        match self.0[branch.node] {
            State::Well => Some(gather(self, Some(branch), &branch.children, self.now() + budget).await),
            State::Dead => None,
            State::Hung => std::future::pending().await,
        }
    }

    async fn map(&self, part: u32) -> Option<Bytes> {
        Some(vec![part as u8].into())
    }

    async fn reduce(&self, one: Bytes, other: Bytes) -> Option<Bytes> {
        Some([one, other].concat().into())
    }
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn each_partition_with_a_well_replica_counts_once_by_the_deadline(
        states in prop::collection::vec(prop_oneof![8 => Just(State::Well), 1 => Just(State::Dead), 1 => Just(State::Hung)], 40),
        replicas in prop::collection::vec(prop::collection::btree_set(0..40_usize, 1..3), 0..80),
        shape in prop::sample::select(&[Shape::Flat, Shape::FixedTree, Shape::AdaptiveTree]),
    ) {
        let shares = replicas.iter().zip(0..).map(|(nodes, part)| Share { part, others: nodes.iter().copied().collect() });
        let branches = plan(shares.collect(), shape, |node| Some(*node as u64 % 7));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (mut gathered, took) = runtime.block_on(async {
            let fleet = Fleet(states.clone(), Instant::now());
            (gather(&fleet, None, &branches, Duration::from_secs(1)).await, fleet.now())
        });
        let mut total: Vec<_> = gathered.total.unwrap_or_default().into_iter().map(u32::from).collect();
        total.sort_unstable();
        gathered.parts.sort_unstable();
        let reachable = replicas.iter().zip(0..).filter(|(nodes, _)| nodes.iter().any(|node| states[*node] == State::Well));
        prop_assert_eq!(&total, &reachable.map(|(_, part)| part).collect::<Vec<u32>>());
        prop_assert!(total == gathered.parts && took <= Duration::from_millis(1001));
    }
}
