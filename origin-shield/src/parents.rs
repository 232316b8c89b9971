//! The shields that an edge fills through.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::request::Parts;
use selvedge_cache::Key;
use selvedge_link::{Channel, LinkTls, Peer, Peers};
use selvedge_model::Role;
use selvedge_model::rendezvous::Point;
use selvedge_net::{Body, PerCore, Response};

use crate::fill::{Fill, SERVED};

pub(crate) struct Parents {
    peers: Arc<Peers>,
    tls: LinkTls,
    shields: ArcSwap<Vec<Arc<Parent>>>,
}

pub(crate) struct Parent {
    peer: Arc<Peer>,
    point: Point,
    is_me: bool,
    channels: PerCore<Channel>,
}

impl Parents {
    pub fn new(peers: Arc<Peers>, tls: LinkTls) -> Self {
        Self { peers, tls, shields: ArcSwap::default() }
    }

    /// Keeps the connections to shields that have not changed.
    pub fn refresh(&self) {
        let known = self.shields.load();
        let parent = |peer: Arc<Peer>| {
            known.iter().find(|parent| Arc::ptr_eq(&parent.peer, &peer)).cloned().unwrap_or_else(|| {
                Arc::new(Parent {
                    point: Point::of_member(&peer.node.name),
                    is_me: peer.node.name == self.peers.me().name,
                    channels: PerCore::new(|| Channel::to_node(&self.tls, &peer.node)),
                    peer,
                })
            })
        };
        self.shields.store(Arc::new(self.peers.with_role(Role::Shield).into_iter().map(parent).collect()));
    }

    /// The healthy shield that owns `key`, unless there is none or it is this node.
    pub fn choose(&self, key: &Key) -> Option<Arc<Parent>> {
        let shields = self.shields.load();
        if shields.iter().all(|parent| parent.is_me) {
            return None;
        }
        let point = Point::of(key.as_str());
        let healthy = shields.iter().filter(|parent| parent.peer.is_healthy());
        healthy.max_by_key(|parent| point.score(parent.point)).filter(|parent| !parent.is_me).cloned()
    }
}

impl Parent {
    /// `None` if the parent is dead or cannot serve this. It is judged by probes: the wait may be the origin's fault.
    pub async fn ask(&self, fill: &Fill, key: &Key, request: &Parts, patience: Duration) -> Option<Response> {
        let mut response = tokio::select! {
            response = self.channels.local().send(fill.request(key, request).ok()?) => response.ok()?,
            () = self.peer.fails() => return None,
        };
        response.headers_mut().remove(SERVED)?;
        Some(response.map(|body| Body::impatient(body, patience)))
    }
}
