//! How the fleet's configuration reaches an edge.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use selvedge_link::{Downloads, Subscriber, Switch};
use selvedge_model::{Deployment, Fleet, Item, Report, SiteId};
use selvedge_net::tls::LazyKey;
use selvedge_origin_shield::Tiers;

use crate::Edge;
use crate::rollout::Part;
use crate::site::{Programs, Site};

pub(crate) struct Following {
    pub edge: Arc<Edge>,
    pub tiers: Arc<Tiers>,
    pub on_trial: Arc<Mutex<BTreeSet<SiteId>>>,
}

#[async_trait]
impl Subscriber for Following {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.edge.trusted_proxies.store(Arc::new(fleet.settings.trusted_proxies.clone()));
        self.edge.announces_http3.store(fleet.settings.announce_http3, std::sync::atomic::Ordering::Relaxed);
        self.edge.plugins.set_limits(fleet.settings.plugin_limits);
    }

    async fn prepare(&self, deployment: &Deployment, downloads: &Downloads) -> Result<Switch> {
        let (version, host) = (deployment.site.clone(), &self.edge.plugins);
        let (upstreams, mut programs) = (self.tiers.upstreams(&version)?, Programs::new());
        for (name, spec) in &version.spec.plugins {
            let program = host.program(&version.tenant, spec.wasm, downloads.plugin(&version.tenant, spec.wasm)).await;
            programs.insert(spec.wasm, program.with_context(|| format!("plugin {name}"))?);
        }
        let source = |index| upstreams.routes.get(index).cloned().flatten().map(|route| route as _);
        let mut site = Site::new(&self.edge, upstreams.clone(), &programs, source)?;
        site.certificate = deployment.certificate.as_ref().map(|pem| LazyKey::new(&pem.certificate, &pem.key));
        site.part = Part::of(deployment, host).map(Box::new);
        let ports = self.edge.services.prepare(&site)?;
        let (edge, on_trial, has_trial) = (self.edge.clone(), self.on_trial.clone(), deployment.trial.is_some());
        Ok(Box::new(move || {
            _ = if has_trial { on_trial.lock().insert(version.id()) } else { on_trial.lock().remove(&version.id()) };
            edge.sites.insert(version.id(), version.hosts(), site);
            edge.services.switch(&version.id(), ports);
        }))
    }

    fn remove(&self, site: &SiteId) {
        self.on_trial.lock().remove(site);
        self.edge.sites.remove(site);
        self.edge.services.switch(site, Vec::new());
    }

    fn item_changed(&self, item: &Item, is_gone: bool) {
        match item {
            Item::Tenant(tenant) => self.edge.gates.update(tenant, is_gone),
            Item::Tickets(tickets) if !is_gone => {
                self.edge.tickets.share(tickets.made, tickets.keys.iter().map(|key| key.0.as_bytes()))
            }
            _ => self.edge.certificates.update(item, is_gone),
        }
    }

    fn report(&self, report: &mut Report) {
        let edge = &self.edge;
        edge.counters.add_to(&mut report.counts);
        report.trials = self
            .on_trial
            .lock()
            .iter()
            .filter_map(|id| edge.sites.get(id)?.part.as_ref()?.report(&edge.plugins))
            .collect();
    }
}
