//! Reaching servers outside the fleet.

mod balance;
mod call;
mod connect;
mod error;
mod exchange;
mod guard;
mod member;
mod origin;
mod pool;
mod probe;
mod resolve;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use selvedge_model::dns::Spot;

pub use balance::{Whereabouts, client_value};
pub use call::Callee;
pub use error::OriginError;
pub use exchange::is_repeatable;
pub use guard::{Forbidden, Guard, is_public};
pub use origin::Origin;
pub use resolve::Resolver;
pub use tls::Tls;

/// What all of a node's origins share.
pub struct Outside {
    pub guard: ArcSwap<Guard>,
    /// This node's own.
    pub location: ArcSwapOption<Spot>,
    pub resolver: resolve::Resolver,
}

impl Outside {
    /// Without name servers, the system's are used.
    pub fn new(name_servers: Vec<SocketAddr>) -> Arc<Self> {
        Arc::new(Self {
            guard: ArcSwap::default(),
            location: ArcSwapOption::default(),
            resolver: resolve::Resolver::new(name_servers),
        })
    }
}
