//! Runs the production aggregation code on simulated nodes under uneven load, flat and along both kinds of tree.

mod clock;

use std::process::ExitCode;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use selvedge_model::data::{Shape, needed};
use selvedge_store_client::tree::{Branch, Delay, Gathered, Share, Work, gather, plan};

use crate::clock::Clock;

/// In microseconds of an idle node's one core: to send or to receive a message, to map on average, and to reduce.
const MESSAGE: f64 = 20.0;
const MAP: f64 = 1000.0;
const REDUCE: f64 = 10.0;
const ONE_WAY: Duration = Duration::from_micros(150);
const DEADLINE: Duration = Duration::from_millis(200);
const QUALITY: f64 = 0.99;
const REQUESTS: usize = 1000;
const PAUSE: Duration = Duration::from_millis(50);

struct Machine {
    slowness: f64,
    busy_until: Duration,
}

struct World {
    clock: Clock,
    /// The last one asks.
    machines: Mutex<(Vec<Machine>, fastrand::Rng)>,
}

struct At<'a>(&'a World, usize);

impl At<'_> {
    /// Work queues for the node's core.
    async fn spend(&self, microseconds: f64) {
        let done = {
            let machine = &mut self.0.machines.lock().0[self.1];
            machine.busy_until =
                machine.busy_until.max(self.now()) + Duration::from_secs_f64(microseconds * machine.slowness / 1e6);
            machine.busy_until
        };
        self.sleep_until(done).await;
    }

    async fn send(&self, to: &Self) {
        self.spend(MESSAGE).await;
        self.sleep_until(self.now() + ONE_WAY).await;
        to.spend(MESSAGE).await;
    }
}

impl Work for At<'_> {
    type Node = usize;

    fn now(&self) -> Duration {
        self.0.clock.now()
    }

    fn sleep_until(&self, time: Duration) -> impl Future<Output = ()> + Send {
        self.0.clock.sleep_until(time)
    }

    async fn ask(&self, branch: &Branch<usize>, budget: Duration) -> Option<Gathered<usize>> {
        let other = At(self.0, branch.node);
        self.send(&other).await;
        let gathered = gather(&other, Some(branch), &branch.children, self.now() + budget).await;
        other.send(self).await;
        Some(gathered)
    }

    async fn map(&self, _: u32) -> Option<Bytes> {
        let share = 0.5 + self.0.machines.lock().1.f64();
        self.spend(MAP * share).await;
        Some(Bytes::new())
    }

    async fn reduce(&self, one: Bytes, _: Bytes) -> Option<Bytes> {
        self.spend(REDUCE).await;
        Some(one)
    }
}

/// Four in five nodes are idle. Of the others, most are three times as slow and some ten times.
fn slowness(random: &mut fastrand::Rng) -> f64 {
    match random.u8(..20) {
        0 => 10.0,
        1..4 => 3.0,
        _ => 1.0,
    }
}

/// The median and the 99th percentile in milliseconds. There is a node for each partition, and each has two replicas.
fn simulate(count: usize, shape: Shape) -> [f64; 2] {
    let mut loads = fastrand::Rng::with_seed(count as u64);
    let machine =
        |node| Machine { slowness: if node < count { slowness(&mut loads) } else { 1.0 }, busy_until: Duration::ZERO };
    let machines = Mutex::new(((0..=count).map(machine).collect(), fastrand::Rng::with_seed(1)));
    let (world, delays) =
        (World { clock: Clock::default(), machines }, Vec::from_iter((0..count).map(|_| Delay::default())));
    let (root, mut times) = (At(&world, count), Vec::new());
    for _ in 0..REQUESTS {
        // A node's load lasts for 200 requests on average.
        for machine in &mut world.machines.lock().0[..count] {
            machine.slowness = if loads.u8(..200) == 0 { slowness(&mut loads) } else { machine.slowness };
        }
        let (shares, began) =
            ((0..count).map(|part| Share { part: part as u32, others: vec![part, (part + 1) % count] }), root.now());
        let branches = plan(shares.collect(), shape, |node| Some(delays[*node].at(began)));
        let gathered = world.clock.run(gather(&root, None, &branches, began + DEADLINE));
        assert!(gathered.parts.len() >= needed(QUALITY, count), "the quality is not met");
        gathered.delays.into_iter().for_each(|(node, microseconds)| delays[node].note(microseconds, began));
        times.push((root.now() - began).as_secs_f64() * 1000.0);
        world.clock.run(root.sleep_until(root.now() + PAUSE));
    }
    times.sort_by(f64::total_cmp);
    [times[REQUESTS / 2], times[REQUESTS * 99 / 100]]
}

fn main() -> ExitCode {
    println!("  partitions, then the median and p99 in ms: flat, fixed tree, adaptive tree");
    let mut ratio = 0.0;
    for count in [8, 16, 32, 64, 125, 250, 500] {
        let all = [Shape::Flat, Shape::FixedTree, Shape::AdaptiveTree].map(|shape| simulate(count, shape));
        println!("  {count:5}{}", all.map(|[median, tail]| format!("{median:10.1}{tail:6.1}")).concat());
        ratio = all[2][1] / all[0][1];
    }
    println!("  at 500, the adaptive tree's p99 is {ratio:.2} times flat's");
    ExitCode::from(u8::from(ratio > 0.5))
}
