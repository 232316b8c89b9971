//! The `dns` role: an authoritative server that resolves every site's hosts to healthy edges.

pub mod answer;
mod server;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use arc_swap::ArcSwap;
use async_trait::async_trait;
use selvedge_link::{Directory, Peer, Peers, Plugins, Subscriber, Switch};
use selvedge_model::{Deployment, Fleet, Report, Role, SiteId};
use selvedge_net::PerCore;

use crate::answer::{Authority, Edge, Transport};
pub use crate::server::Sockets;

pub struct Dns {
    peers: Arc<Peers>,
    edges: ArcSwap<Vec<Arc<Peer>>>,
    sites: Arc<Directory<SiteId>>,
    queries: PerCore<AtomicU64>,
}

impl Dns {
    pub fn new(peers: Arc<Peers>) -> Arc<Self> {
        Arc::new(Self { peers, edges: ArcSwap::default(), sites: Arc::default(), queries: PerCore::default() })
    }

    /// The addresses of both families that a query would get.
    pub fn explain(&self, host: &str) -> Vec<IpAddr> {
        let edges = self.edges(host).unwrap_or_default();
        [false, true].into_iter().flat_map(|v6| answer::steer(&edges, v6, 0)).collect()
    }

    fn respond(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let turn = self.queries.local().fetch_add(1, Relaxed);
        answer::respond(self, query, transport, turn as usize)
    }
}

impl Authority for Dns {
    fn edges(&self, host: &str) -> Option<Vec<Edge>> {
        let site = self.sites.find(host)?;
        let addresses = |peer: &Peer| {
            let healthy = peer.serves(&site);
            peer.node.public.iter().map(|&address| Edge { address, healthy }).collect::<Vec<_>>()
        };
        // If all are drained, they are still better than none.
        let edges = self.edges.load();
        let all_drained = edges.iter().all(|peer| peer.node.settings.drained);
        Some(
            edges
                .iter()
                .filter(|peer| all_drained || !peer.node.settings.drained)
                .flat_map(|peer| addresses(peer))
                .collect(),
        )
    }
}

#[async_trait]
impl Subscriber for Dns {
    fn fleet_changed(&self, _: &Fleet) {
        self.edges.store(Arc::new(self.peers.with_role(Role::Edge)));
    }

    async fn prepare(&self, deployment: &Deployment, _: &Plugins) -> Result<Switch> {
        let (sites, site) = (self.sites.clone(), deployment.site.clone());
        Ok(Box::new(move || sites.insert(site.id(), site.hosts(), site.id())))
    }

    fn remove(&self, site: &SiteId) {
        self.sites.remove(site);
    }

    fn report(&self, report: &mut Report) {
        report.counts.dns_queries += self.queries.iter().map(|queries| queries.load(Relaxed)).sum::<u64>();
    }
}
