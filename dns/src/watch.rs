//! Keeps the steering current: it follows the probes, asks edges what they have measured, and redraws the map.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use selvedge_link::calls::{Call, Measure, Measured};
use selvedge_link::{Channel, Health, LinkTls, Peer, Peers};
use selvedge_model::dns::{Location, NetworkRule};
use selvedge_model::rendezvous::Point;
use selvedge_model::{Balance, Fleet, Name, Role};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::Dns;
use crate::mapper::{Locator, Mapper, Pop};
use crate::pools::Pool;
use crate::steering::{Edge, Presence};

const PERIOD: Duration = Duration::from_secs(1);
/// In requests a second, of an edge that has been given none and is not busy enough for its CPU to tell.
const UNKNOWN_CAPACITY: f32 = 1e7;
const NARROWEST: usize = 2;

/// A DNS node's way to the rest of the fleet.
pub struct Fleetward {
    pub peers: Arc<Peers>,
    pub tls: LinkTls,
}

#[derive(Default)]
struct EdgeState {
    channel: Option<(std::net::SocketAddr, Arc<Channel>)>,
    next_sample: u64,
    load: f32,
    /// The requests a second that would take all its CPU.
    by_cpu: Option<f32>,
}

#[derive(Default)]
struct State {
    /// It only grows, so that a PoP keeps its number.
    names: Vec<Name>,
    locations: BTreeMap<Name, Location>,
    rules: Vec<NetworkRule>,
    edges: BTreeMap<Name, EdgeState>,
    /// For each PoP, its width and whether it uses its spares.
    manners: Vec<(usize, bool)>,
    pops: Vec<Pop>,
}

pub(crate) struct Watch {
    dns: Arc<Dns>,
    fleetward: Fleetward,
    state: Mutex<State>,
    pub pools: Mutex<Vec<Weak<Pool>>>,
    mapper: Arc<Mutex<(Mapper, Instant)>>,
    has_changed: Notify,
}

impl State {
    fn number(&mut self, pop: &Name) -> usize {
        self.names.iter().position(|known| known == pop).unwrap_or_else(|| {
            self.names.push(pop.clone());
            self.manners.push((NARROWEST, false));
            self.names.len() - 1
        })
    }

    /// Its load and its capacity.
    fn figures(&self, peer: &Peer) -> (f32, f32) {
        let (state, given) =
            (self.edges.get(&peer.node.name), peer.node.settings.capacity.map(|capacity| capacity as f32));
        (
            state.map_or(0.0, |state| state.load),
            given.into_iter().chain(state.and_then(|state| state.by_cpu)).fold(UNKNOWN_CAPACITY, f32::min),
        )
    }

    /// Each step is small, and goes back only well below where it was taken.
    fn adapt(&mut self, pop: usize, alive: &[&Arc<Peer>]) {
        let figures = |spares: bool| {
            alive.iter().filter(move |peer| spares || !peer.node.settings.spare).map(|peer| self.figures(peer))
        };
        let busy = figures(true).map(|(load, _)| load).sum::<f32>()
            / figures(false).map(|(_, capacity)| capacity).sum::<f32>().max(1.0);
        let hottest = figures(true).map(|(load, capacity)| load / capacity).fold(0.0, f32::max);
        let (width, uses_spares) = &mut self.manners[pop];
        *uses_spares = busy > if *uses_spares { 0.45 } else { 0.75 };
        if hottest > 0.7 {
            *width = (*width + 1).min(alive.len()).max(NARROWEST);
        } else if hottest < 0.3 && fastrand::u8(..30) == 0 {
            *width = (*width - 1).max(NARROWEST);
        }
    }
}

impl Watch {
    pub fn start(dns: Arc<Dns>, fleetward: Fleetward) -> Arc<Self> {
        let (state, pools, has_changed) = Default::default();
        let watch = Arc::new(Self {
            dns,
            fleetward,
            state,
            pools,
            mapper: Arc::new(Mutex::new((Mapper::default(), Instant::now()))),
            has_changed,
        });
        let (following, measuring) = (watch.clone(), watch.clone());
        tokio::spawn(async move {
            let mut changes = following.fleetward.peers.changes();
            while changes.changed().await.is_ok() {
                following.publish(false);
                following.has_changed.notify_one();
            }
        });
        tokio::spawn(async move {
            let mut due = Instant::now();
            loop {
                if timeout(due.saturating_duration_since(Instant::now()), measuring.has_changed.notified())
                    .await
                    .is_err()
                    || Instant::now() >= due
                {
                    due = Instant::now() + PERIOD;
                    measuring.measure().await;
                    measuring.publish(true);
                }
                let (began, watch) = (Instant::now(), measuring.clone());
                _ = tokio::task::spawn_blocking(move || watch.redraw()).await;
                // However many networks there are, the map takes no more than a quarter of one core.
                tokio::time::sleep(began.elapsed() * 3).await;
            }
        });
        watch
    }

    pub fn fleet_changed(&self, fleet: &Fleet) {
        let by_address = |node: &selvedge_model::Node| self.dns.steering.geo.locate(*node.public.first()?)?.0;
        let edges = fleet.nodes.values().filter(|node| node.roles.has(Role::Edge));
        let locations =
            edges.filter_map(|node| Some((node.pop.clone(), by_address(node)?))).chain(fleet.locations()).collect();
        let mut state = self.state.lock();
        state.edges.retain(|name, _| fleet.nodes.contains_key(name));
        let has_moved = std::mem::replace(&mut state.locations, locations) != state.locations;
        let has_new_rules = std::mem::replace(&mut state.rules, fleet.settings.network_rules.clone()) != state.rules;
        drop(state);
        self.publish(false);
        // So that it is in force when the change is acknowledged.
        if has_moved || has_new_rules {
            self.redraw();
        }
    }

    fn publish(&self, adapts: bool) {
        let (mut peers, state) = (self.fleetward.peers.with_role(Role::Edge), &mut *self.state.lock());
        // If all are drained, they are still better than none.
        if peers.iter().any(|peer| !peer.node.settings.drained) {
            peers.retain(|peer| !peer.node.settings.drained);
        }
        let mut members = BTreeMap::<usize, Vec<&Arc<Peer>>>::new();
        peers.iter().for_each(|peer| members.entry(state.number(&peer.node.pop)).or_default().push(peer));
        let is_alive = |peer: &Peer| matches!(peer.health(), Health::Good | Health::Slow);
        let mut presences = Vec::new();
        state.pops.clear();
        for (number, name) in state.names.clone().into_iter().enumerate() {
            let (own, location) = (members.remove(&number).unwrap_or_default(), state.locations.get(&name).copied());
            let alive: Vec<_> = own.iter().copied().filter(|peer| is_alive(peer)).collect();
            if adapts {
                state.adapt(number, &alive);
            }
            let (load, capacity) = alive
                .iter()
                .map(|peer| state.figures(peer))
                .fold((0.0, 0.0), |sum, own| (sum.0 + own.0, sum.1 + own.1));
            state.pops.push(Pop {
                location,
                capacity,
                load,
                has_only_spares: alive.iter().all(|peer| peer.node.settings.spare),
            });
            let edge = |peer: &Arc<Peer>| Edge {
                point: Point::of_member(&peer.node.name),
                weight: peer.node.weight(),
                addresses: peer.node.public.clone(),
                is_alive: is_alive(peer),
                is_spare: peer.node.settings.spare,
                unserved: peer.unserved(),
            };
            let (width, uses_spares) = state.manners[number];
            presences.push(Presence { name, location, edges: own.into_iter().map(edge).collect(), width, uses_spares });
        }
        self.dns.steering.pops.store(Arc::new(presences));
    }

    fn redraw(&self) {
        let (mapper, drawn) = &mut *self.mapper.lock();
        let (pops, rules): (_, Vec<_>) = {
            let state = self.state.lock();
            let number = |pop: &Name| state.names.iter().position(|known| known == pop).map(|number| number as u16);
            (
                state.pops.clone(),
                state.rules.iter().map(|rule| (rule.network, rule.pops.iter().filter_map(number).collect())).collect(),
            )
        };
        let seconds = std::mem::replace(drawn, Instant::now()).elapsed().as_secs_f32();
        self.dns.steering.map.store(Arc::new(mapper.draw(&pops, &rules, &*self.dns.steering.geo, seconds)));
    }

    async fn measure(&self) {
        self.pools.lock().retain(|pool| pool.strong_count() > 0);
        let pools: Vec<_> = self
            .pools
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|pool| pool.origin.spec.balance == Balance::LeastTime)
            .collect();
        let origins: Vec<_> = pools.iter().map(|pool| (pool.site.clone(), pool.name.clone())).collect();
        let (peers, mut times) = (self.fleetward.peers.with_role(Role::Edge), vec![BTreeMap::new(); pools.len()]);
        let ask = async |peer: &Arc<Peer>| {
            let (channel, from) = {
                let mut state = self.state.lock();
                let edge = state.edges.entry(peer.node.name.clone()).or_default();
                edge.channel.take_if(|(address, _)| *address != peer.node.link || peer.health() == Health::Dead);
                let open = || (peer.node.link, Arc::new(Channel::to_node(&self.fleetward.tls, &peer.node)));
                (edge.channel.get_or_insert_with(open).1.clone(), edge.next_sample)
            };
            let question = Measure { from, origins: origins.clone() };
            (peer.health() != Health::Dead).then_some(())?;
            timeout(PERIOD * 3 / 4, channel.ask::<Measured>(Call::Measure, &question)).await.ok()?.ok()
        };
        let answers = join_all(peers.iter().map(ask)).await;
        let ((mapper, drawn), mut state) = (&mut *self.mapper.lock(), self.state.lock());
        for (peer, Measured { load, next, samples, origins }) in
            peers.iter().zip(answers).filter_map(|(peer, answer)| Some((peer, answer?)))
        {
            let (pop, rate) = (state.number(&peer.node.pop), load.requests_per_second as f32);
            let edge = state.edges.entry(peer.node.name.clone()).or_default();
            let by_cpu = (load.cpu_percent >= 30).then(|| rate.max(1.0) * 100.0 / load.cpu_percent as f32);
            edge.by_cpu = by_cpu.map(|now| edge.by_cpu.map_or(now, |before| 0.8 * before + 0.2 * now));
            (edge.load, edge.next_sample) = (rate, next);
            let each = rate * drawn.elapsed().as_secs_f32().max(1.0) / samples.len() as f32;
            samples.into_iter().for_each(|(client, microseconds)| {
                mapper.record(client, pop as u16, microseconds as f32 / 1000.0, each)
            });
            times
                .iter_mut()
                .zip(origins)
                .filter(|(_, own)| !own.is_empty())
                .for_each(|(all, own)| drop(all.insert(pop, own)));
        }
        pools.iter().zip(times).for_each(|(pool, times)| pool.times.store(Arc::new(times)));
    }
}
