//! `world PLOT SEED...` runs the production mapper through a flash crowd and the loss of a PoP, and plots the first seed.

mod model;
mod plot;
mod yardsticks;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use selvedge_dns::mapper::{Map, Mapper, Pop};

use crate::model::{POPS, World, address, least, normal};
use crate::yardsticks::{Figures, by_geography, optimum};

/// In seconds. Before 0 the mapper has had half an hour to learn, in longer steps.
const LEARNING: i32 = 1800;
const EVENTS: [(f32, &str); 4] =
    [(0.0, "quiet"), (60.0, "flash crowd"), (260.0, "a PoP is lost"), (400.0, "the crowd leaves")];
const END: i32 = 540;
/// Within 1,000 km of a large city, demand grows to so many times its own within a minute.
const CROWD: f32 = 4.0;
const REQUESTS_PER_CONNECTION: f32 = 20.0;
/// What one edge takes in a second. Each PoP gives no more than that.
const SAMPLES: f32 = 500.0;

/// The clients of one network behind one resolver.
struct Flow {
    network: usize,
    share: f32,
    pop: usize,
    /// How long they keep an answer: a tenth of them far longer than its TTL.
    keeps: i32,
    next: i32,
}

struct Run<'a> {
    world: &'a World,
    random: Rng,
    mapper: Mapper,
    flows: Vec<Flow>,
    demands: Vec<f32>,
    lost: Option<usize>,
    slowest_map: Duration,
}

impl Run<'_> {
    fn figures(&self) -> (Figures, Vec<f32>) {
        Figures::of(self.world, self.flows.iter().map(|it| (it.network, it.share * self.demands[it.network], it.pop)))
    }

    fn step(&mut self, now: i32, seconds: f32) -> Figures {
        let ((figures, loads), world) = (self.figures(), self.world);
        for flow in &self.flows {
            let (demand, each) =
                (flow.share * self.demands[flow.network], (loads[flow.pop] / SAMPLES).max(REQUESTS_PER_CONNECTION));
            for _ in 0..(demand * seconds / each + self.random.f32()) as usize {
                // Queues add to a handshake's time, and now and then much.
                let delay = -(1.0 - self.random.f32()).ln() * if self.random.u8(..20) == 0 { 40.0 } else { 2.0 };
                self.mapper.record(
                    address(flow.network),
                    flow.pop as u16,
                    world.networks[flow.network].times[flow.pop] + delay,
                    each,
                );
            }
        }
        let pop = |at: usize| match self.lost == Some(at) {
            true => Pop { location: Some(world.pops[at]), ..Pop::default() },
            false => Pop {
                location: Some(world.pops[at]),
                capacity: world.capacities[at],
                load: loads[at] * (1.0 + 0.01 * normal(&mut self.random)),
                has_only_spares: false,
            },
        };
        let (pops, began): (Vec<_>, _) = ((0..POPS).map(pop).collect(), Instant::now());
        let map = self.mapper.draw(&pops, &[], world, seconds);
        self.slowest_map = self.slowest_map.max(began.elapsed());
        self.resolve(&map, now);
        figures
    }

    fn resolve(&mut self, map: &Map, now: i32) {
        let usable = |pop| self.lost != Some(pop);
        for flow in self.flows.iter_mut().filter(|flow| flow.next <= now) {
            let chosen = map.choose(&map.place(address(flow.network), self.world).ranking, usable, &mut self.random);
            let mut others = (0..1000).map(|_| (self.random.usize(..POPS), self.random.fork()));
            let any = || {
                others.find_map(|(pop, mut random)| (usable(pop) && map.takes_anyone(pop, &mut random)).then_some(pop))
            };
            (flow.pop, flow.next) = (chosen.or_else(any).unwrap_or(flow.pop), flow.next + flow.keeps);
        }
    }
}

/// For each second from 0 on: the mapper, geography, and the optimum at the end of each phase.
fn simulate(seed: u64) -> (Vec<(Figures, Figures, Option<Figures>)>, Duration) {
    let (world, mut random, mut flows) = (&World::new(seed), Rng::with_seed(seed), Vec::new());
    let mut nearest = by_geography(world, None);
    for (network, own) in world.networks.iter().enumerate() {
        let count = (own.demand / 15.0).ceil();
        for _ in 0..count as usize {
            let keeps = if random.u8(..10) == 0 { 90 } else { 20 };
            flows.push(Flow {
                network,
                share: 1.0 / count,
                pop: nearest[network],
                keeps,
                next: random.i32(..keeps).rem_euclid(keeps) - LEARNING,
            });
        }
    }
    let demands = world.networks.iter().map(|network| network.demand).collect();
    let mut run =
        Run { world, random, mapper: Mapper::default(), flows, demands, lost: None, slowest_map: Duration::ZERO };
    (-LEARNING..0).step_by(10).for_each(|now| _ = run.step(now, 10.0));
    let (centre, mut history) = (world.pops[seed as usize % 10].point(), Vec::new());
    for now in 0..END {
        let since = |event: usize| ((now as f32 - EVENTS[event].0) / 60.0).clamp(0.0, 1.0);
        for (demand, network) in
            run.demands.iter_mut().zip(&world.networks).filter(|(_, it)| it.spot.kilometres(centre) < 1000.0)
        {
            *demand = network.demand * (1.0 + (CROWD - 1.0) * (since(1) - since(3)));
        }
        if now as f32 == EVENTS[2].0 {
            run.lost = Some(least(run.figures().1.into_iter().map(|load| -load)));
            nearest = by_geography(world, run.lost);
            run.flows
                .iter_mut()
                .filter(|flow| Some(flow.pop) == run.lost)
                .for_each(|flow| flow.next = flow.next.min(now + run.random.i32(2..20)));
        }
        let geography = Figures::of(
            world,
            run.demands.iter().zip(&nearest).enumerate().map(|(at, (demand, pop))| (at, *demand, *pop)),
        )
        .0;
        let ends_a_phase = now + 1 == END || EVENTS.iter().any(|(second, _)| *second == (now + 1) as f32);
        history.push((run.step(now, 1.0), geography, ends_a_phase.then(|| optimum(world, &run.demands, run.lost))));
    }
    (history, run.slowest_map)
}

fn draw(history: &[(Figures, Figures, Option<Figures>)]) -> String {
    let line = |value: &dyn Fn(usize) -> f32| (0..history.len()).step_by(2).map(|at| (at as f32, value(at))).collect();
    let best = |at: usize| history[at..].iter().find_map(|it| it.2).unwrap_or_default();
    let both = |part: fn(Figures) -> f32| {
        vec![("Selvedge", line(&|at| part(history[at].0))), ("Geography only", line(&|at| part(history[at].1)))]
    };
    let all = |part: fn(Figures) -> f32| [both(part), vec![("Optimum", line(&|at| part(best(at))))]].concat();
    let panels = [
        ("Mean round trip, ms", all(|it| it.mean)),
        ("95th percentile, ms", all(|it| it.p95)),
        ("Load of the fullest PoP, % of its capacity", both(|it| it.hottest * 100.0)),
    ];
    plot::svg(&panels, &EVENTS)
}

fn main() -> Result<ExitCode> {
    let (mut arguments, mut is_met) = (std::env::args().skip(1), true);
    let mut plot = Some(arguments.next().context("see its source")?);
    for seed in arguments {
        let (history, slowest) = simulate(seed.parse()?);
        println!(
            "seed {seed}: the slowest map took {slowest:.0?}. Mean, p95 and fullest PoP at the end of each phase:"
        );
        for (phase, (_, name)) in history.split_inclusive(|it| it.2.is_some()).zip(EVENTS) {
            let (own, geography, Some(best)) = phase[phase.len() - 1] else { continue };
            let said = |it: Figures| format!("{:5.1} {:5.1} {:3.0}%", it.mean, it.p95, it.hottest * 100.0);
            let (over, peak) = (
                phase.iter().filter(|it| it.0.hottest > 1.0).count(),
                phase.iter().map(|it| it.0.hottest).fold(0.0, f32::max),
            );
            let (gap, peak) = ((own.mean / best.mean - 1.0) * 100.0, peak * 100.0);
            println!(
                "  {name:17} ours {} | geography {} | optimum {} | +{gap:.1}%, over capacity for {over} s, peak {peak:.0}%",
                said(own),
                said(geography),
                said(best)
            );
            is_met &= gap <= 10.0 && over == 0 && slowest.as_secs() < 1;
        }
        plot.take().map(|path| std::fs::write(path, draw(&history))).transpose()?;
    }
    Ok(ExitCode::from(u8::from(!is_met)))
}
