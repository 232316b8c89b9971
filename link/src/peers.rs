//! Which other nodes are alive, by this node's own probes. Failover therefore needs no control plane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use selvedge_model::{Fleet, Load, Name, Node, Role, SiteId};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::calls::Call;
use crate::{Channel, LinkTls};

/// Together, these two take a node that hangs out of service in under two seconds.
const INTERVAL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_millis(1400);
/// A probe is slow if it takes this much longer than the fastest that the peer has answered.
const SLOW: Duration = Duration::from_millis(400);
/// How many probes in a row it takes to call a node slow, or well again.
const STREAK: u32 = 3;
/// A node that dies again within this time must be well for twice as long as the last time, up to half a minute.
const FLAPPING: Duration = Duration::from_secs(300);
const LONGEST_STREAK: u32 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Dead,
    /// It still serves visitors, but other caches go around it.
    Slow,
    /// Its first probe has not ended.
    Unknown,
    Good,
}

pub struct Peer {
    pub node: Node,
    health: watch::Sender<Health>,
    /// Sites of which it could load no version.
    unserved: ArcSwap<BTreeSet<SiteId>>,
}

impl Peer {
    pub fn health(&self) -> Health {
        *self.health.borrow()
    }

    pub fn unserved(&self) -> Arc<BTreeSet<SiteId>> {
        self.unserved.load_full()
    }

    pub fn serves(&self, site: &SiteId) -> bool {
        matches!(self.health(), Health::Good | Health::Slow) && !self.unserved.load().contains(site)
    }

    /// Returns when probes find it no better than `health`.
    pub async fn falls_to(&self, health: Health) {
        _ = self.health.subscribe().wait_for(|found| *found <= health).await;
    }
}

type Probed = (Arc<Peer>, AbortOnDropHandle<()>);

/// A DNS node probes all edges. An edge probes the shields, and the other edges of its PoP. Those that
/// search probe the store nodes.
pub struct Peers {
    me: Node,
    tls: LinkTls,
    probed: Mutex<BTreeMap<Name, Probed>>,
    changed: watch::Sender<()>,
    /// What this node answers to probes: the sites that it does not serve, or nothing while it takes no visitors.
    pub own: watch::Sender<Option<BTreeSet<SiteId>>>,
    pub load: Mutex<Load>,
}

impl Peers {
    pub fn new(me: Node, tls: LinkTls) -> Arc<Self> {
        Arc::new(Self {
            me,
            tls,
            probed: Mutex::default(),
            changed: watch::Sender::new(()),
            own: watch::Sender::new(None),
            load: Mutex::default(),
        })
    }

    pub fn me(&self) -> &Node {
        &self.me
    }

    /// Alive or not. This node is among them if it has the role.
    pub fn with_role(&self, role: Role) -> Vec<Arc<Peer>> {
        self.probed.lock().values().map(|(peer, _)| peer).filter(|peer| peer.node.roles.has(role)).cloned().collect()
    }

    pub fn get(&self, name: &Name) -> Option<Arc<Peer>> {
        self.probed.lock().get(name).map(|(peer, _)| peer.clone())
    }

    /// Fires when a peer comes, goes, or changes its health.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn unreachable(&self) -> Vec<Name> {
        let is_lost = |peer: &Peer| matches!(peer.health(), Health::Dead | Health::Unknown);
        self.probed.lock().iter().filter(|(_, (peer, _))| is_lost(peer)).map(|(name, _)| name.clone()).collect()
    }

    /// Returns once every peer has been probed.
    pub(crate) async fn first_round(&self) {
        let mut changes = self.changes();
        while self.probed.lock().values().any(|(peer, _)| peer.health() == Health::Unknown) {
            _ = changes.changed().await;
        }
    }

    pub(crate) fn learn_from(&self, fleet: &Fleet) {
        let (me, is) = (&self.me, |node: &Node, role| node.roles.has(role));
        let own = Node { settings: fleet.nodes.get(&me.name).unwrap_or(me).settings.clone(), ..me.clone() };
        let wanted = fleet.nodes.values().filter(|node| node.name != me.name).chain([&own]).filter(|node| {
            (is(me, Role::Dns) && is(node, Role::Edge))
                || ((is(me, Role::Edge) || is(me, Role::Control)) && is(node, Role::Store))
                || (is(me, Role::Edge) && (is(node, Role::Shield) || (is(node, Role::Edge) && node.pop == me.pop)))
        });
        let mut probed = self.probed.lock();
        let mut old = std::mem::take(&mut *probed);
        for node in wanted {
            // A change of its settings is no reason to doubt that it is alive.
            let probe = match old.remove(&node.name).filter(|(peer, _)| peer.node.link == node.link) {
                Some(same) if same.0.node == *node => same,
                known => self.start_probing(node, known.map_or(Health::Unknown, |(peer, _)| peer.health())),
            };
            probed.insert(node.name.clone(), probe);
        }
        self.changed.send_replace(());
    }

    fn start_probing(&self, node: &Node, health: Health) -> Probed {
        let peer =
            Arc::new(Peer { node: node.clone(), health: watch::Sender::new(health), unserved: ArcSwap::default() });
        let task = if node.name == self.me.name {
            peer.health.send_replace(Health::Good);
            tokio::spawn(mirror(peer.clone(), self.own.subscribe(), self.changed.clone()))
        } else {
            tokio::spawn(probe(peer.clone(), Channel::to_node(&self.tls, node), self.changed.clone()))
        };
        (peer, AbortOnDropHandle::new(task))
    }
}

/// A node needs no network to ask itself.
async fn mirror(peer: Arc<Peer>, mut own: watch::Receiver<Option<BTreeSet<SiteId>>>, changed: watch::Sender<()>) {
    own.mark_changed();
    let mut has_served = false;
    while own.changed().await.is_ok() {
        let unserved = own.borrow().clone();
        has_served |= unserved.is_some();
        peer.health.send_replace(if has_served && unserved.is_none() { Health::Dead } else { Health::Good });
        peer.unserved.store(Arc::new(unserved.unwrap_or_default()));
        changed.send_replace(());
    }
}

async fn probe(peer: Arc<Peer>, channel: Channel, changed: watch::Sender<()>) {
    let (mut fastest, mut streak, mut last, mut ever_good) = (TIMEOUT, 0, Health::Unknown, false);
    let (mut needed, mut died) = (STREAK, None::<Instant>);
    loop {
        let began = Instant::now();
        let found = match timeout(TIMEOUT, channel.ask(Call::Health, &())).await {
            Ok(Ok(unserved)) => {
                if *peer.unserved.swap(Arc::new(unserved)) != **peer.unserved.load() {
                    changed.send_replace(());
                }
                fastest = fastest.min(began.elapsed());
                if began.elapsed() > fastest + SLOW { Health::Slow } else { Health::Good }
            }
            _ => Health::Dead,
        };
        streak = if std::mem::replace(&mut last, found) == found { streak + 1 } else { 1 };
        let is_certain = found == Health::Dead
            || !ever_good
            || streak >= if peer.health() == Health::Dead { needed } else { STREAK };
        if is_certain && peer.health.send_if_modified(|known| std::mem::replace(known, found) != found) {
            if ever_good {
                if found == Health::Dead {
                    let is_again = died.replace(Instant::now()).is_some_and(|last| last.elapsed() < FLAPPING);
                    needed = if is_again { (needed * 2).min(LONGEST_STREAK) } else { STREAK };
                }
                let state = match found {
                    Health::Dead => "not answering",
                    Health::Slow => "slow",
                    _ => "healthy again",
                };
                tracing::warn!("node {} is {state}", peer.node.name);
            }
            changed.send_replace(());
        }
        ever_good |= found == Health::Good;
        sleep(INTERVAL).await;
    }
}
