//! A site's TCP services: ports on every edge that lead to its origins.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fault::{Fault, within};
use crate::names::Name;
use crate::site::{SiteSpec, find};
use crate::values::{Network, is_default, number, one_or_many};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TcpSpec {
    /// One that the operator has granted.
    pub port: u16,
    /// Its servers are written as `tcp://HOST:PORT`.
    pub origin: Name,
    /// Only these addresses may connect. An empty list lets nobody.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Option<Vec<Network>>,
    /// These may not.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub deny: Vec<Network>,
    /// Tells the server the client's address before all else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_protocol: Option<ProxyProtocol>,
    /// At once, on one edge.
    #[serde(default = "number::<1000>")]
    #[schema(default = 1000)]
    pub max_connections: u32,
    /// The same from one address, or from one /64.
    #[serde(default = "number::<100>")]
    #[schema(default = 100)]
    pub max_per_client: u32,
    /// A connection in which nothing moves for so long is closed.
    #[serde(default = "number::<3600>")]
    #[schema(default = 3600)]
    pub idle_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProxyProtocol {
    V1,
    V2,
}

impl SiteSpec {
    pub(crate) fn check_tcp(&self) -> Result<(), Fault> {
        within("", "tcp", self.tcp.len(), 0..=100)?;
        let (mut ports, is_raw) = (BTreeSet::new(), |name| self.origins.get(name).map(|origin| origin.is_raw()));
        for (name, service) in &self.tcp {
            let at = &format!("/tcp/{name}");
            within(at, "port", service.port, 1..=u16::MAX)?;
            within(at, "max_connections", service.max_connections, 1..=100_000)?;
            within(at, "max_per_client", service.max_per_client, 1..=100_000)?;
            within(at, "idle_seconds", service.idle_seconds, 1..=86_400)?;
            if !ports.insert(service.port) {
                return Err(Fault::at(format!("{at}/port"), "two services have this port"));
            } else if !find(&self.origins, "origins", &service.origin, format!("{at}/origin"))?.is_raw() {
                return Err(
                    Fault::at(format!("{at}/origin"), "its servers speak HTTP").help("write each as tcp://HOST:PORT")
                );
            }
        }
        if let Some(at) = self.routes.iter().position(|route| route.origin.as_ref().and_then(is_raw) == Some(true)) {
            return Err(Fault::at(
                format!("/routes/{at}/origin"),
                "its servers are for TCP services, and a route needs HTTP",
            ));
        }
        for (name, origin) in &self.origins {
            let (at, mut kinds) = (
                format!("/origins/{name}"),
                origin.servers.iter().map(|it| it.url.is_raw).chain(origin.backup.as_ref().and_then(is_raw)),
            );
            if kinds.any(|kind| kind != origin.is_raw()) {
                return Err(Fault::at(
                    format!("{at}/servers"),
                    "an origin's servers, and its backup's, are all for HTTP or all for TCP",
                ));
            } else if origin.is_raw()
                && (origin.http2 || origin.health.as_ref().is_some_and(|health| health.path.is_some()))
            {
                return Err(Fault::at(at, "servers for TCP take no `http2`, and their probes no `path`"));
            }
        }
        Ok(())
    }
}
