//! A made-up internet, in which the nearest PoP on the globe is often not the nearest on the wire.

use std::net::{IpAddr, Ipv4Addr};

use fastrand::Rng;
use ipnet::IpNet;
use selvedge_dns::mapper::{Locator, number};
use selvedge_model::dns::{Location, Spot};

pub const POPS: usize = 200;
pub const NETWORKS: usize = 100_000;
/// Requests a second, on a quiet day.
const DEMAND: f32 = 2e6;
const CITIES: usize = 600;
const PROVIDERS: usize = 12;
/// Latitude, longitude, spread in degrees, and share of the cities.
const CONTINENTS: [(f64, f64, f64, usize); 7] = [
    (39.0, -97.0, 11.0, 4),
    (49.0, 11.0, 7.0, 5),
    (32.0, 120.0, 9.0, 4),
    (18.0, 82.0, 9.0, 3),
    (-17.0, -56.0, 10.0, 2),
    (2.0, 20.0, 13.0, 1),
    (-31.0, 146.0, 6.0, 1),
];

pub struct Network {
    pub spot: Spot,
    /// Where the GeoIP database has it.
    pub listed: Option<Location>,
    pub demand: f32,
    /// To each PoP, in milliseconds.
    pub times: Vec<f32>,
}

pub struct World {
    pub pops: Vec<Location>,
    pub capacities: Vec<f32>,
    pub networks: Vec<Network>,
}

pub fn normal(random: &mut Rng) -> f32 {
    (-2.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos()
}

fn near((north, east): (f64, f64), degrees: f64, random: &mut Rng) -> (f64, f64) {
    let mut step = || f64::from(normal(random)) * degrees;
    ((north + step()).clamp(-70.0, 70.0), (east + 1.5 * step()).clamp(-179.0, 179.0))
}

fn location((north, east): (f64, f64)) -> Location {
    Location::new(north, east).expect("it has been clamped")
}

/// Cities are in order of size.
fn some_city(random: &mut Rng) -> usize {
    (random.f32().powi(2) * CITIES as f32) as usize
}

pub fn address(network: usize) -> IpAddr {
    Ipv4Addr::from((11 << 24) + ((network as u32) << 8)).into()
}

impl World {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let order: Vec<_> = CONTINENTS.iter().zip(0..).flat_map(|(it, at)| std::iter::repeat_n(at, it.3)).collect();
        let continent = |city: usize| order[city * 7 % order.len()];
        let city =
            |at| near((CONTINENTS[continent(at)].0, CONTINENTS[continent(at)].1), CONTINENTS[continent(at)].2, random);
        let cities: Vec<_> = (0..CITIES).map(city).collect();
        let mut homes = std::collections::BTreeSet::new();
        while homes.len() < POPS {
            homes.insert(some_city(random));
        }
        let pops: Vec<_> = homes.into_iter().map(|city| location(cities[city])).collect();
        let spots: Vec<_> = pops.iter().map(|pop| pop.point()).collect();
        // Cables do not run straight.
        let stretches: Vec<_> = (0..CITIES * POPS).map(|_| 1.1 + 0.6 * random.f32()).collect();
        // A provider has a hub, and meets some PoPs directly. It reaches the others through its hub.
        let provider = |at: usize| {
            let hub = std::iter::repeat_with(|| some_city(random)).find(|city| continent(*city) == at / PROVIDERS);
            (cities[hub.unwrap_or(0)], (0..POPS).map(|_| random.f32() < 0.6).collect::<Vec<_>>())
        };
        let providers: Vec<_> = (0..CONTINENTS.len() * PROVIDERS).map(provider).collect();
        let network = |_| {
            let city = some_city(random);
            let (hub, meets) = &providers[continent(city) * PROVIDERS + random.usize(..PROVIDERS)];
            let (own, is_mobile) = (near(cities[city], 0.7, random), random.f32() < 0.15);
            let (spot, gateway) = (location(own).point(), location(*hub).point());
            let access = if is_mobile { 20.0 } else { 5.0 } * (0.4 * normal(random)).exp();
            let time = |(pop, to): (usize, &Spot)| match meets[pop] && !is_mobile {
                true => access + 0.01 * stretches[city * POPS + pop] * spot.kilometres(*to),
                false => {
                    access
                        + 3.0
                        + 0.01 * stretches[city * POPS + pop] * (spot.kilometres(gateway) + gateway.kilometres(*to))
                }
            };
            let listed = match random.u8(..100) {
                0..2 => None,
                2 => Some(cities[some_city(random)]),
                3..8 => Some(*hub),
                _ => Some(near(own, 0.3, random)),
            };
            Network {
                spot,
                listed: listed.map(location),
                demand: (1.3 * normal(random)).exp(),
                times: spots.iter().enumerate().map(time).collect(),
            }
        };
        let mut networks: Vec<_> = (0..NETWORKS).map(network).collect();
        let total: f32 = networks.iter().map(|network| network.demand).sum();
        // An operator sizes a PoP by the people around it, roughly, for about half its capacity.
        let mut capacities = vec![0.3 * DEMAND / POPS as f32; POPS];
        for network in &mut networks {
            network.demand *= DEMAND / total;
            capacities[least(spots.iter().map(|pop| pop.remoteness(network.spot)))] += 1.6 * network.demand;
        }
        capacities.iter_mut().for_each(|capacity| *capacity *= (0.25 * normal(random)).exp());
        Self { pops, capacities, networks }
    }
}

/// The place of the least.
pub fn least(values: impl Iterator<Item = f32>) -> usize {
    values.enumerate().fold((0, f32::INFINITY), |best, next| if next.1 < best.1 { next } else { best }).0
}

impl Locator for World {
    fn locate(&self, client: IpAddr) -> Option<(Option<Location>, IpNet)> {
        let network = self.networks.get(((number(client) - number(address(0))) >> 8) as usize)?;
        Some((network.listed, IpNet::new(client, 24).ok()?))
    }
}
