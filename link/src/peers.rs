//! Which other nodes are alive, by this node's own probes. Failover therefore needs no control plane.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use selvedge_model::{Fleet, Name, Node, Role};
use selvedge_net::Body;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::calls::Call;
use crate::{Channel, LinkTls};

/// Together, these two take a node that hangs out of service in under two seconds.
const INTERVAL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_millis(1400);
/// How many probes in a row a node that has failed must pass.
const RECOVERY: u32 = 3;

pub struct Peer {
    pub node: Node,
    /// `None` until the first probe has ended.
    healthy: watch::Sender<Option<bool>>,
}

impl Peer {
    pub fn is_healthy(&self) -> bool {
        *self.healthy.borrow() == Some(true)
    }

    /// Returns when the peer is found dead.
    pub async fn fails(&self) {
        _ = self.healthy.subscribe().wait_for(|healthy| *healthy == Some(false)).await;
    }
}

type Probed = (Arc<Peer>, AbortOnDropHandle<()>);

/// A DNS node probes the edges, and an edge the shields.
pub struct Peers {
    me: Node,
    tls: LinkTls,
    probed: Mutex<BTreeMap<Name, Probed>>,
    changed: watch::Sender<()>,
}

impl Peers {
    pub fn new(me: Node, tls: LinkTls) -> Arc<Self> {
        Arc::new(Self { me, tls, probed: Mutex::default(), changed: watch::Sender::new(()) })
    }

    pub fn me(&self) -> &Node {
        &self.me
    }

    /// Alive or not. This node is among them if it has the role.
    pub fn with_role(&self, role: Role) -> Vec<Arc<Peer>> {
        self.probed.lock().values().map(|(peer, _)| peer).filter(|peer| peer.node.roles.has(role)).cloned().collect()
    }

    /// Fires when a peer comes, goes, or changes its health.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn unreachable(&self) -> Vec<Name> {
        self.probed.lock().iter().filter(|(_, (peer, _))| !peer.is_healthy()).map(|(name, _)| name.clone()).collect()
    }

    /// Returns once every peer has been probed.
    pub(crate) async fn first_round(&self) {
        let mut changes = self.changes();
        while self.probed.lock().values().any(|(peer, _)| peer.healthy.borrow().is_none()) {
            _ = changes.changed().await;
        }
    }

    pub(crate) fn learn_from(&self, fleet: &Fleet) {
        let needs = |role, of, node: &Node| self.me.roles.has(role) && node.roles.has(of);
        let others = fleet.nodes.values().filter(|node| node.name != self.me.name);
        let wanted = others.chain([&self.me]);
        let wanted = wanted.filter(|node| needs(Role::Dns, Role::Edge, node) || needs(Role::Edge, Role::Shield, node));
        let mut probed = self.probed.lock();
        let mut old = std::mem::take(&mut *probed);
        for node in wanted {
            let known = old.remove(&node.name).filter(|(peer, _)| peer.node == *node);
            probed.insert(node.name.clone(), known.unwrap_or_else(|| self.start_probing(node)));
        }
        self.changed.send_replace(());
    }

    fn start_probing(&self, node: &Node) -> Probed {
        let is_me = node.name == self.me.name;
        let peer = Arc::new(Peer { node: node.clone(), healthy: watch::Sender::new(is_me.then_some(true)) });
        let probing = probe(peer.clone(), Channel::to_node(&self.tls, node), self.changed.clone());
        let task = tokio::spawn(async move {
            if !is_me {
                probing.await;
            }
        });
        (peer, AbortOnDropHandle::new(task))
    }
}

async fn probe(peer: Arc<Peer>, channel: Channel, changed: watch::Sender<()>) {
    let (mut owed, mut ever_healthy) = (0_u32, false);
    loop {
        let asking = async { channel.call(Channel::request(Call::Health, "", Body::empty())?).await };
        owed = match timeout(TIMEOUT, asking).await {
            Ok(Ok(_)) => owed.saturating_sub(1),
            _ if ever_healthy => RECOVERY,
            _ => 1,
        };
        let healthy = owed == 0;
        if peer.healthy.send_if_modified(|known| known.replace(healthy) != Some(healthy)) {
            if ever_healthy {
                tracing::warn!(
                    "node {} is {}",
                    peer.node.name,
                    if healthy { "healthy again" } else { "not answering" }
                );
            }
            changed.send_replace(());
        }
        ever_healthy |= healthy;
        sleep(INTERVAL).await;
    }
}
