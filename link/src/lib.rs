//! How nodes talk to each other: HTTP/2 with mutual TLS.
//!
//! A node [`join`]s once and keeps its [`Identity`]. From then on its [`Follower`] keeps the node's roles in step
//! with the control plane, and its [`Peers`] tell them which other nodes are alive.

pub mod calls;
mod client;
mod control;
mod directory;
mod downloads;
mod follower;
mod identity;
mod join;
mod last_good;
mod loader;
mod objects;
mod peers;
mod renewal;
mod reporter;
pub mod storage;
mod tls;
mod zone_loader;

pub use client::Channel;
pub use control::Control;
pub use directory::Directory;
pub use downloads::Downloads;
pub use follower::{Follower, Removed};
pub use identity::{Caller, Identity, new_key};
pub use join::{JoinToken, join};
pub use last_good::LastGood;
pub use loader::{Subscriber, Switch};
pub use objects::Objects;
pub use peers::{Health, Peer, Peers};
pub use tls::LinkTls;
