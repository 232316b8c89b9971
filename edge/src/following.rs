//! How the fleet's configuration reaches an edge.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use selvedge_link::{Plugins, Subscriber, Switch};
use selvedge_model::{Counts, Deployment, Fleet, SiteId};
use selvedge_origin_shield::Tiers;

use crate::Edge;
use crate::site::{Programs, Site};

pub(crate) struct Following {
    pub edge: Arc<Edge>,
    pub tiers: Arc<Tiers>,
}

#[async_trait]
impl Subscriber for Following {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.edge.trusted_proxies.store(Arc::new(fleet.settings.trusted_proxies.clone()));
        self.edge.plugins.set_limits(fleet.settings.plugin_limits);
    }

    async fn prepare(&self, deployment: &Deployment, downloads: &Plugins) -> Result<Switch> {
        let (version, host) = (deployment.site.clone(), &self.edge.plugins);
        let (upstreams, mut programs) = (self.tiers.upstreams(&version)?, Programs::new());
        for (name, spec) in &version.spec.plugins {
            let program = host.program(&version.tenant, spec.wasm, downloads.get(&version.tenant, spec.wasm)).await;
            programs.insert(spec.wasm, program.with_context(|| format!("plugin {name}"))?);
        }
        let source = |index| upstreams.routes.get(index).cloned().flatten().map(|route| route as _);
        let mut site = Site::new(host, upstreams.clone(), &programs, source)?;
        let pem = deployment.certificate.as_ref().context("it came without a certificate")?;
        site.certificate =
            Some(selvedge_net::tls::certified_key(&pem.certificate, &pem.key).map_err(|error| anyhow!(error))?);
        let sites = self.edge.sites.clone();
        Ok(Box::new(move || sites.insert(version.id(), &version.spec.hosts, site)))
    }

    fn remove(&self, site: &SiteId) {
        self.edge.sites.remove(site);
    }

    fn count(&self, counts: &mut Counts) {
        self.edge.counters.add_to(counts);
    }
}
