//! The `edge` role. `pipeline.rs` is the path that every visitor's request takes.

mod admit;
mod certificates;
mod data;
mod explain;
mod following;
mod forward;
mod made;
mod observe;
mod page_links;
mod pipeline;
mod prefetch;
mod produce;
mod profile;
mod publish;
mod rollout;
mod route;
mod rules;
mod samples;
mod site;
mod subrequest;
mod surroundings;
mod tcp;
mod tenants;
mod transform;
mod video;
mod writes;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use arc_swap::ArcSwap;
use ipnet::IpNet;
use selvedge_cache::{Cache, Source};
use selvedge_link::{Directory, Subscriber};
use selvedge_model::{Name, SiteVersion};
use selvedge_net::{
    Audience, BindError, Drain, Geo, Interim, Listener, QuicListener, Request, Response, Service, Tickets, Workers,
};
use selvedge_origin_shield::{Counters, Tiers, Upstreams};
use selvedge_plugin_host::Host;
use selvedge_store_client::Stores;

use crate::certificates::{BySni, Certificates};
use crate::following::Following;
use crate::pipeline::Visitor;
pub use crate::site::Programs;
use crate::site::Site;

pub struct Edge {
    pub plugins: Arc<Host>,
    sites: Arc<Directory<Site>>,
    cache: Arc<Cache>,
    /// A rehearsal has none.
    stores: Option<Arc<Stores>>,
    rows: data::Rows,
    counters: Counters,
    gates: tenants::Gates,
    samples: samples::Samples,
    certificates: Certificates,
    tickets: Arc<Tickets>,
    place: Place,
    rate_limits: rules::RateLimits,
    trusted_proxies: ArcSwap<Vec<IpNet>>,
    announces_http3: AtomicBool,
    prefetcher: prefetch::Prefetcher,
    services: tcp::Services,
}

/// Where an edge stands, and what it knows of where others do.
pub struct Place {
    pub pop: Name,
    pub ports: Ports,
    pub geo: Arc<Geo>,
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
    quic: QuicListener,
}

impl Listeners {
    pub fn bind(address: IpAddr, ports: Ports) -> Result<Self, BindError> {
        Ok(Self {
            http: Listener::bind("HTTP", (address, ports.http).into())?,
            https: Listener::bind("HTTPS", (address, ports.https).into())?,
            quic: QuicListener::bind((address, ports.https).into())?,
        })
    }
}

impl Edge {
    pub fn new(cache: Arc<Cache>, stores: Option<Arc<Stores>>, plugins: Arc<Host>, place: Place) -> Result<Arc<Self>> {
        let (sites, counters, gates, samples, certificates, trusted_proxies) = Default::default();
        let (tickets, rate_limits) = (Tickets::new()?, rules::RateLimits::new());
        Ok(Arc::new(Self {
            plugins,
            sites,
            cache,
            stores,
            rows: data::Rows::new(),
            counters,
            gates,
            samples,
            certificates,
            tickets,
            place,
            rate_limits,
            trusted_proxies,
            announces_http3: true.into(),
            prefetcher: prefetch::Prefetcher::new(),
            services: tcp::Services::default(),
        }))
    }

    /// Has it serve the fleet's sites.
    pub fn subscriber(self: &Arc<Self>, tiers: Arc<Tiers>) -> Arc<dyn Subscriber> {
        Arc::new(Following { edge: self.clone(), tiers, on_trial: Arc::default() })
    }

    /// Has it serve a site with `outside` in place of every origin and other server.
    pub fn rehearse(&self, version: SiteVersion, programs: &Programs, outside: &Arc<dyn Source>) -> Result<()> {
        let version = Arc::new(version);
        let upstreams = Arc::new(Upstreams::detached(&version, Arc::default()));
        let site = Site::new(self, upstreams, programs, |_| Some(outside.clone()))?;
        self.sites.insert(version.id(), &version.spec.hosts, site);
        Ok(())
    }

    /// Answers a request with an absolute URL as if it had come over a connection.
    pub async fn visit(self: &Arc<Self>, request: Request, from: IpAddr) -> Response {
        let visitor = Visitor::own(self.clone(), from, request.uri().scheme_str() == Some("https"));
        visitor.respond(request, &Interim::default()).await
    }

    pub fn serve(self: &Arc<Self>, listeners: Vec<Listeners>, workers: &Workers, drain: &Drain) -> Result<()> {
        self.services.is_serving.store(true, std::sync::atomic::Ordering::Relaxed);
        let mut tls = selvedge_net::tls::public_server(Arc::new(BySni(self.clone())))?;
        (tls.ticketer, tls.session_storage) =
            (self.tickets.clone(), Arc::new(rustls::server::NoServerSessionStorage {}));
        let (for_quic, tls) = (tls.clone(), Arc::new(tls));
        for Listeners { http, https, quic } in listeners {
            let edge = self.clone();
            let visitor = move |peer: std::net::SocketAddr, round_trip: std::time::Duration| {
                edge.sample(|| round_trip.as_micros().try_into().ok(), peer.ip().to_canonical());
                Visitor::new(edge.clone(), peer.ip(), true)
            };
            quic.serve(for_quic.clone(), workers, drain, visitor).map_err(|error| anyhow::anyhow!(error))?;
            let edge = self.clone();
            http.accept(workers, drain, move |stream, peer, drain| {
                edge.sample(|| selvedge_net::round_trip(&stream), peer.ip().to_canonical());
                selvedge_net::serve(stream, drain, Visitor::new(edge.clone(), peer.ip(), false))
            })?;
            let (edge, tls) = (self.clone(), tls.clone());
            https.accept(workers, drain, move |stream, peer, drain| {
                edge.sample(|| selvedge_net::round_trip(&stream), peer.ip().to_canonical());
                let visitor = Visitor::new(edge.clone(), peer.ip(), true);
                selvedge_net::serve_tls(stream, tls.clone(), Audience::Public, drain, |_| visitor)
            })?;
        }
        Ok(())
    }
}
