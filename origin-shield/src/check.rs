//! What a node can tell of a site's origins when it is asked.

use std::time::Duration;

use futures_util::future::join_all;
use http::header::{HOST, USER_AGENT};
use selvedge_model::api::Readiness;
use selvedge_model::{Name, SiteId};
use selvedge_net::Body;

use crate::Tiers;
use crate::relay::Reach;

const PATIENCE: Duration = Duration::from_secs(10);

impl Tiers {
    /// How long each of an origin's servers takes to answer its probes, in microseconds.
    pub fn probe_times(&self, site: &SiteId, origin: &Name) -> Vec<Option<u32>> {
        self.sites
            .get(site)
            .and_then(|site| Some(site.origins.get(origin.as_str())?.origin.probe_times()))
            .unwrap_or_default()
    }

    /// Asks each origin that is in use for its health check's path, or else for `/`, past all caches.
    pub async fn check_origins(&self, site: &SiteId) -> Vec<(String, Readiness, String)> {
        let Some(site) = self.sites.get(site) else {
            return vec![("the site".to_owned(), Readiness::Bad, "it is not loaded".to_owned())];
        };
        let ask = async |reach: &std::sync::Arc<Reach>| {
            if reach.origin.spec.is_raw() {
                let is_there = reach.origin.sound(PATIENCE).await.is_some();
                return if is_there {
                    Ok("it takes connections".to_owned())
                } else {
                    Err("it takes no connection".to_owned())
                };
            }
            let path = reach.origin.spec.health.as_ref().and_then(|health| health.path.as_deref()).unwrap_or("/");
            let request = http::Request::get(path)
                .header(HOST, site.version.spec.a_host())
                .header(USER_AGENT, "Selvedge site check");
            let request = request.body(()).map_err(|error| error.to_string())?.into_parts().0;
            let response = tokio::time::timeout(PATIENCE, reach.send(&request, Body::empty()))
                .await
                .map_err(|_| "it does not answer".to_owned())?;
            let status = response.0.map_err(|refusal| refusal.to_string())?.status();
            let said = format!("it answers {path} with {}", status.as_u16());
            if status.is_server_error() { Err(said) } else { Ok(said) }
        };
        let is_checked = |reach: &Reach| !reach.origin.spec.is_raw() || reach.relay_pop().is_none();
        let own = site.origins.iter().filter(|(name, reach)| !name.contains('/') && is_checked(reach));
        let found = join_all(own.clone().map(|(_, reach)| ask(reach))).await;
        let finding = |((name, _), found): ((&String, _), Result<_, _>)| {
            (
                format!("origin {name}"),
                if found.is_ok() { Readiness::Good } else { Readiness::Bad },
                found.unwrap_or_else(|why| why),
            )
        };
        own.zip(found).map(finding).collect()
    }

    /// As this node's resolver has it.
    pub async fn resolve(&self, host: &str) -> Vec<std::net::IpAddr> {
        self.outside.resolver.addresses(host).await
    }
}
