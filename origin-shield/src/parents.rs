//! The other nodes that a request may go through, and the choice among them.

use std::sync::Arc;

use arc_swap::ArcSwap;
use selvedge_cache::{Key, Tier};
use selvedge_link::{Channel, Health, LinkTls, Peer, Peers};
use selvedge_model::rendezvous::Point;
use selvedge_model::{Fleet, Name, Node, Role};
use selvedge_net::PerCore;

pub(crate) struct Parents {
    peers: Arc<Peers>,
    tls: LinkTls,
    known: ArcSwap<Known>,
}

#[derive(Default)]
struct Known {
    /// Every edge and shield.
    all: Vec<Arc<Parent>>,
    /// This PoP's edges.
    owners: Vec<Arc<Parent>>,
    shields: Vec<Arc<Parent>>,
    /// Those of other PoPs that are not drained.
    relays: Vec<Arc<Parent>>,
    drawn: Vec<Name>,
    /// This node's.
    region: Option<Name>,
}

pub(crate) struct Parent {
    pub node: Node,
    /// Relays in other PoPs are not probed.
    peer: Option<Arc<Peer>>,
    point: Point,
    is_me: bool,
    channels: std::sync::OnceLock<PerCore<Channel>>,
    tls: LinkTls,
}

impl Parent {
    pub fn channel(&self) -> &Channel {
        self.channels.get_or_init(|| PerCore::new(|| Channel::to_node(&self.tls, &self.node))).local()
    }

    fn is_usable(&self) -> bool {
        !self.node.settings.drained && self.is_alive()
    }

    fn is_alive(&self) -> bool {
        self.peer.as_ref().is_none_or(|peer| peer.health() == Health::Good)
    }

    /// Returns when probes find it no better than `health`.
    pub async fn falls_to(&self, health: Health) {
        match &self.peer {
            Some(peer) => peer.falls_to(health).await,
            None => std::future::pending().await,
        }
    }
}

impl Parents {
    pub fn new(peers: Arc<Peers>, tls: LinkTls) -> Self {
        Self { peers, tls, known: ArcSwap::default() }
    }

    pub fn me(&self) -> &Node {
        self.peers.me()
    }

    /// Keeps the connections to nodes that have not changed.
    pub fn refresh(&self, fleet: &Fleet) {
        let (old, me) = (self.known.load(), self.me());
        let parent = |node: &Node| {
            let unchanged =
                old.all.binary_search_by_key(&&node.name, |parent| &parent.node.name).ok().map(|at| &old.all[at]);
            unchanged.filter(|parent| parent.node == *node).cloned().unwrap_or_else(|| {
                let (peer, point, is_me) =
                    (self.peers.get(&node.name), Point::of_member(&node.name), node.name == me.name);
                Arc::new(Parent {
                    node: node.clone(),
                    peer,
                    point,
                    is_me,
                    channels: Default::default(),
                    tls: self.tls.clone(),
                })
            })
        };
        let caches = fleet.nodes.values().filter(|node| node.roles.has(Role::Edge) || node.roles.has(Role::Shield));
        let all: Vec<_> = caches.map(parent).collect();
        let those = |are: &dyn Fn(&Node) -> bool| all.iter().filter(|parent| are(&parent.node)).cloned().collect();
        let owners = those(&|node| node.roles.has(Role::Edge) && node.pop == me.pop);
        let shields = those(&|node| node.roles.has(Role::Shield));
        let relays: Vec<_> = those(&|node| node.pop != me.pop && !node.settings.drained);
        let mut drawn: Vec<&Arc<Parent>> = Vec::from_iter(&relays);
        // Shields stand near origins. Beyond those, one node of each PoP will do.
        drawn.sort_by_cached_key(|relay| {
            (!relay.node.roles.has(Role::Shield), Point::of(me.name.as_str()).score(relay.point, 1))
        });
        let mut pops = std::collections::BTreeSet::new();
        let drawn = drawn
            .into_iter()
            .filter(|relay| pops.insert(&relay.node.pop))
            .take(32)
            .map(|relay| relay.node.name.clone())
            .collect();
        let region = fleet.nodes.get(&me.name).unwrap_or(me).region().cloned();
        self.known.store(Arc::new(Known { all, owners, shields, relays, drawn, region }));
    }

    /// The first node above a request that came for `tier`, and the tier that it is asked as. Tiers that this node
    /// is itself for the key are skipped. `None` is the origin.
    pub fn above(&self, key: &Key, tier: Tier) -> Option<(Arc<Parent>, Tier)> {
        let known = self.known.load();
        if tier == Tier::Shield || known.owners.iter().chain(&known.shields).all(|parent| parent.is_me) {
            return None;
        }
        let point = Point::of(key.as_str());
        let score = |parent: &Parent| point.score(parent.point, parent.node.weight());
        let owner = known
            .owners
            .iter()
            .filter(|parent| tier == Tier::Edge && parent.is_usable())
            .max_by_key(|parent| score(parent));
        if let Some(owner) = owner.filter(|owner| !owner.is_me) {
            return Some((owner.clone(), Tier::Owner));
        }
        let is_near = |parent: &Parent| known.region.is_some() && parent.node.region() == known.region.as_ref();
        let shield = known
            .shields
            .iter()
            .filter(|parent| parent.is_usable())
            .max_by_key(|parent| (is_near(parent), score(parent)));
        shield.filter(|shield| !shield.is_me).map(|shield| (shield.clone(), Tier::Shield))
    }

    /// A second shield to ask beside `first`, in another PoP if there is one.
    pub fn rival(&self, key: &Key, first: &Parent) -> Option<Arc<Parent>> {
        let (known, point) = (self.known.load(), Point::of(key.as_str()));
        let others = known
            .shields
            .iter()
            .filter(|other| other.is_usable() && !other.is_me && other.node.name != first.node.name);
        others
            .max_by_key(|other| (other.node.pop != first.node.pop, point.score(other.point, other.node.weight())))
            .cloned()
    }

    #[inline]
    pub fn has_relays(&self) -> bool {
        !self.known.load().relays.is_empty()
    }

    pub fn relay(&self, name: &Name) -> Option<Arc<Parent>> {
        let relays = &self.known.load().relays;
        relays.binary_search_by_key(&name, |relay| &relay.node.name).ok().map(|at| relays[at].clone())
    }

    /// From up to 32 that are this node's own draw, so that its connections do not grow with the fleet.
    pub fn any_relay(&self) -> Option<Name> {
        fastrand::choice(&self.known.load().drawn).cloned()
    }

    /// The PoP's other edges, if this node is one and they can be reached.
    pub fn neighbours(&self) -> Vec<Arc<Parent>> {
        let is_other = |edge: &&Arc<Parent>| self.me().roles.has(Role::Edge) && !edge.is_me && edge.is_alive();
        self.known.load().owners.iter().filter(is_other).cloned().collect()
    }

    /// The nodes of a PoP, in the order in which to try them.
    pub fn relays(&self, pop: &Name) -> Vec<Arc<Parent>> {
        let mut relays: Vec<_> =
            self.known.load().all.iter().filter(|parent| parent.node.pop == *pop).cloned().collect();
        fastrand::shuffle(&mut relays);
        relays.sort_by_key(|relay| !relay.is_usable() || relay.channel().failed_lately());
        relays
    }
}
