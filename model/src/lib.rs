//! What the roles and the command line agree on: sites, nodes, purges and the messages that carry them.
//! Nothing here does I/O.

pub mod api;
pub mod data;
pub mod dns;
mod fault;
mod fleet;
mod glob;
mod item;
mod names;
mod node;
mod origin;
mod path;
mod plugin;
mod profile;
mod purge;
pub mod rendezvous;
pub mod report;
pub mod rollout;
pub mod rule;
pub mod signature;
mod site;
pub mod site_file;
mod tcp;
mod template;
mod tenant;
pub mod toml_file;
pub mod values;

pub use fault::Fault;
pub use fleet::{Change, Deployment, Fleet, KeyedCertificate, PurgeLog, Settings, Update};
pub use glob::Glob;
pub use item::{Certificate, Holder, Item, TicketKeys, challenge_token};
pub use names::{Digest, Host, Invalid, Name, SiteId};
pub use node::{API_PORT, Counts, LINK_PORT, Load, LoadFailure, NameServer, Node, NodeSettings, Report, Role, Roles};
pub use origin::{Balance, HealthCheck, Member, OriginSpec, Server};
pub use path::{PathPattern, RoutePath, split_target, with_lowercase_path};
pub use plugin::{ConfigValue, ListedHost, PluginLimits, PluginSpec};
pub use profile::{Fact, ProfileField};
pub use purge::{Position, Purge, PurgePrefix, PurgeUrl, Tag, canonical_target};
pub use site::{Destination, Made, Producer, RouteSpec, SiteSpec, SiteVersion, Video};
pub use tcp::{ProxyProtocol, TcpSpec};
pub use template::Template;
pub use tenant::{PrivateGrant, Quotas, Tenant, TenantSettings};

/// Seconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}
