//! What the roles and the command line agree on: sites, nodes, purges and the messages that carry them.
//! Nothing here does I/O.

pub mod api;
mod fleet;
mod names;
mod node;
mod path;
mod purge;
pub mod rendezvous;
mod site;
pub mod site_file;
pub mod toml_file;

pub use fleet::{Change, Deployment, Fleet, KeyedCertificate, PurgeLog, Settings, Update};
pub use names::{Digest, Host, Invalid, Name, SiteId};
pub use node::{API_PORT, Counts, LINK_PORT, LoadFailure, Node, Report, Role, Roles};
pub use path::{PathPattern, RoutePath};
pub use purge::{Position, Purge, PurgePrefix, PurgeUrl, Tag, canonical_target};
pub use site::{
    ConfigValue, Fault, OriginSpec, PluginSpec, Producer, RouteSpec, Server, Shared, SiteSpec, SiteVersion,
};
