//! What the mapper is compared with.

use crate::model::{POPS, World, least};

/// Of all requests.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub mean: f32,
    pub p95: f32,
    /// The highest load of any PoP, as a share of its capacity.
    pub hottest: f32,
}

impl Figures {
    /// Each flow is a network, its requests a second, and its PoP.
    pub fn of(world: &World, flows: impl Iterator<Item = (usize, f32, usize)>) -> (Self, Vec<f32>) {
        let (mut loads, mut by_time, mut sum) = (vec![0.0; POPS], vec![0.0; 10_000], 0.0);
        for (network, demand, pop) in flows {
            let time = world.networks[network].times[pop];
            loads[pop] += demand;
            by_time[((time * 10.0) as usize).min(9999)] += f64::from(demand);
            sum += f64::from(demand * time);
        }
        let (total, mut below) = (by_time.iter().sum::<f64>(), 0.0);
        let p95 = by_time.iter().position(|demand| (below += demand, below >= 0.95 * total).1).unwrap_or(0);
        let hottest = loads.iter().zip(&world.capacities).map(|(load, capacity)| load / capacity).fold(0.0, f32::max);
        (Self { mean: (sum / total) as f32, p95: p95 as f32 / 10.0, hottest }, loads)
    }
}

/// The PoP that is nearest to where the database has a network, whatever its load. One that it lacks goes to the first.
pub fn by_geography(world: &World, lost: Option<usize>) -> Vec<usize> {
    let spots: Vec<_> = world.pops.iter().map(|pop| pop.point()).collect();
    let nearest = |spot: selvedge_model::dns::Spot| {
        least(spots.iter().zip(0..).map(|(own, pop)| if lost == Some(pop) { f32::MAX } else { own.remoteness(spot) }))
    };
    world.networks.iter().map(|network| nearest(network.listed.map_or(spots[0], |listed| listed.point()))).collect()
}

/// With all times known and PoPs filled to the brim. The mean is the Lagrangian bound, which no assignment can beat.
pub fn optimum(world: &World, demands: &[f32], lost: Option<usize>) -> Figures {
    let mut prices: Vec<_> = (0..POPS).map(|pop| if lost == Some(pop) { 1e6 } else { 0.0 }).collect();
    let (total, mut best) = (demands.iter().map(|demand| f64::from(*demand)).sum::<f64>(), Figures::default());
    for round in 0..250 {
        let cheapest =
            |network: usize| least(world.networks[network].times.iter().zip(&prices).map(|(time, price)| time + price));
        let (figures, loads) =
            Figures::of(world, demands.iter().enumerate().map(|(at, demand)| (at, *demand, cheapest(at))));
        let mut bound = figures.mean;
        for pop in (0..POPS).filter(|pop| lost != Some(*pop)) {
            let (excess, step) = (loads[pop] - world.capacities[pop], 8.0 / (1.0 + round as f32 / 25.0));
            bound += prices[pop] * excess / total as f32;
            prices[pop] = (prices[pop] + step * (excess / world.capacities[pop]).min(1.0)).max(0.0);
        }
        if bound > best.mean {
            best = Figures { mean: bound, ..figures };
        }
    }
    best
}
