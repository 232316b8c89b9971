//! Reaching servers outside the fleet.

mod balance;
mod connect;
mod error;
mod exchange;
mod guard;
mod member;
mod origin;
mod pool;
mod resolve;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;

pub use balance::client_value;
pub use error::OriginError;
pub use exchange::is_repeatable;
pub use guard::{Forbidden, Guard, is_public};
pub use origin::Origin;
pub use resolve::Resolver;
pub use tls::Tls;

/// What all of a node's origins share.
pub struct Outside {
    pub guard: ArcSwap<Guard>,
    resolver: resolve::Resolver,
}

impl Outside {
    /// Without name servers, the system's are used.
    pub fn new(name_servers: Vec<SocketAddr>) -> Arc<Self> {
        Arc::new(Self { guard: ArcSwap::default(), resolver: resolve::Resolver::new(name_servers) })
    }
}
