//! The `edge` role. `pipeline.rs` is the path that every visitor's request takes.

mod admit;
mod certificates;
mod explain;
mod forward;
mod pipeline;
mod rules;
mod site;
mod writes;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use async_trait::async_trait;
use ipnet::IpNet;
use selvedge_link::{Directory, Plugins, Subscriber, Switch};
use selvedge_model::{Counts, Deployment, Fleet, SiteId};
use selvedge_net::{Audience, BindError, Drain, Listener, Workers};
use selvedge_origin_shield::{Counters, Tiers};

use crate::certificates::BySni;
use crate::pipeline::Visitor;
use crate::site::Site;

pub struct Edge {
    sites: Arc<Directory<Site>>,
    tiers: Arc<Tiers>,
    plugins: Arc<selvedge_plugin_host::Host>,
    counters: Counters,
    ports: Ports,
    rate_limits: rules::RateLimits,
    trusted_proxies: ArcSwap<Vec<IpNet>>,
}

#[derive(Clone, Copy)]
pub struct Ports {
    pub http: u16,
    pub https: u16,
}

/// The public ports on one address.
pub struct Listeners {
    http: Listener,
    https: Listener,
}

impl Listeners {
    pub fn bind(address: IpAddr, ports: Ports) -> Result<Self, BindError> {
        Ok(Self {
            http: Listener::bind("HTTP", (address, ports.http).into())?,
            https: Listener::bind("HTTPS", (address, ports.https).into())?,
        })
    }
}

impl Edge {
    pub fn new(tiers: Arc<Tiers>, plugins: Arc<selvedge_plugin_host::Host>, ports: Ports) -> Arc<Self> {
        Arc::new(Self {
            sites: Arc::default(),
            tiers,
            plugins,
            counters: Counters::default(),
            ports,
            rate_limits: rules::RateLimits::new(),
            trusted_proxies: ArcSwap::default(),
        })
    }

    pub fn serve(self: &Arc<Self>, listeners: Vec<Listeners>, workers: &Workers, drain: &Drain) -> Result<()> {
        let tls = selvedge_net::tls::public_server(Arc::new(BySni(self.sites.clone())))?;
        for Listeners { http, https } in listeners {
            let edge = self.clone();
            http.accept(workers, drain, move |stream, peer, drain| {
                selvedge_net::serve(stream, drain, Visitor::new(edge.clone(), peer.ip(), false))
            })?;
            let (edge, tls) = (self.clone(), tls.clone());
            https.accept(workers, drain, move |stream, peer, drain| {
                let visitor = Visitor::new(edge.clone(), peer.ip(), true);
                selvedge_net::serve_tls(stream, tls.clone(), Audience::Public, drain, |_| visitor)
            })?;
        }
        Ok(())
    }
}

#[async_trait]
impl Subscriber for Edge {
    fn fleet_changed(&self, fleet: &Fleet) {
        self.trusted_proxies.store(Arc::new(fleet.settings.trusted_proxies.clone()));
    }

    async fn prepare(&self, deployment: &Deployment, plugins: &Plugins) -> Result<Switch> {
        let site = Site::prepare(self, deployment, plugins).await?;
        let (sites, version) = (self.sites.clone(), deployment.site.clone());
        Ok(Box::new(move || sites.insert(version.id(), &version.spec.hosts, site)))
    }

    fn remove(&self, site: &SiteId) {
        self.sites.remove(site);
    }

    fn count(&self, counts: &mut Counts) {
        self.counters.add_to(counts);
    }
}
