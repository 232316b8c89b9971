//! The `dns` role: an authoritative server for customers' zones, which steers sites' hosts to edges.

mod catalog;
mod cookies;
mod explain;
mod following;
mod lookup;
pub mod mapper;
mod overlay;
mod pools;
mod proofs;
mod query;
mod rate;
mod reply;
mod respond;
mod server;
mod signer;
mod steering;
mod tls;
mod transfers;
mod watch;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;
use selvedge_link::Subscriber;
use selvedge_net::Geo;
use selvedge_upstream::Outside;

use crate::catalog::Catalog;
use crate::following::Following;
pub use crate::respond::Transport;
pub use crate::server::Sockets;
use crate::steering::Steering;
pub use crate::watch::Fleetward;

/// Short, so that resolvers soon forget a dead edge.
pub const STEERED_TTL: u32 = 20;

pub struct Dns {
    catalog: Catalog,
    steering: Steering,
    cookies: cookies::Cookies,
    rate: rate::Limiter,
    certificates: Arc<tls::Certificates>,
    transfers: transfers::Transfers,
    outside: Arc<Outside>,
    queries: AtomicU64,
    announces_http3: AtomicBool,
}

impl Dns {
    /// `own` are the addresses that it sends notifications from.
    pub fn new(geo: Arc<Geo>, name_servers: Vec<SocketAddr>, own: Vec<IpAddr>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            catalog: Catalog::default(),
            steering: Steering::new(geo),
            cookies: cookies::Cookies::new()?,
            rate: rate::Limiter::new(),
            certificates: Arc::new(tls::Certificates::new()?),
            transfers: transfers::Transfers::new(own),
            outside: Outside::new(name_servers),
            queries: 0.into(),
            announces_http3: true.into(),
        }))
    }

    /// Has it serve the fleet's sites and zones, and watch its edges.
    pub fn subscriber(self: &Arc<Self>, fleetward: Fleetward) -> Arc<dyn Subscriber> {
        Arc::new(Following { dns: self.clone(), watch: watch::Watch::start(self.clone(), fleetward) })
    }
}
