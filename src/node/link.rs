//! A node's link listener: it admits each call, and hands it to the role that answers it.

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::join_all;
use http::StatusCode;
use selvedge_control_plane::ControlPlane;
use selvedge_dns::Dns;
use selvedge_edge::Edge;
use selvedge_link::calls::{Call, Checked, Explain, Measure, Measured, removed};
use selvedge_link::{Caller, LinkTls, Peers};
use selvedge_model::{Digest, Host, SiteId};
use selvedge_net::{Audience, Drain, Interim, Listener, Refusal, Request, Response, Service, Workers};
use selvedge_origin_shield::Tiers;
use selvedge_storage::Store;

pub struct Link {
    pub peers: Arc<Peers>,
    pub tls: LinkTls,
    pub control: Option<Arc<ControlPlane>>,
    pub tiers: Option<Arc<Tiers>>,
    pub edge: Option<Arc<Edge>>,
    pub dns: Option<Arc<Dns>>,
    pub store: Option<Arc<Store>>,
    pub plugins: Arc<selvedge_plugin_host::Host>,
    pub drain: Drain,
}

fn json(value: &impl serde::Serialize) -> Option<Response> {
    Some(Response::new(serde_json::to_vec(value).ok()?.into()))
}

impl Link {
    /// On the serving threads, so that a probe finds out whether they are alive.
    pub fn serve(self: &Arc<Self>, listener: Listener, workers: &Workers, drain: &Drain) -> Result<()> {
        let (link, config) = (self.clone(), self.tls.server.clone());
        Ok(listener.accept(workers, drain, move |stream, _, drain| {
            let link = link.clone();
            selvedge_net::serve_tls(stream, config.clone(), Audience::Fleet, drain, |tls| {
                let caller = tls.peer_certificates().and_then(|chain| Caller::of(chain.first()?));
                Connection { link, key: caller.as_ref().map(Caller::key_digest), caller }
            })
        })?)
    }

    async fn check(&self, site: &SiteId) -> Option<Checked> {
        let (edge, tiers) = (self.edge.as_ref()?, self.tiers.as_ref()?);
        let resolved = |(host, has_certificate): (Host, bool)| async move {
            let addresses = tiers.resolve(&host.as_str().replace('*', "selvedge-check")).await;
            (host, has_certificate, addresses)
        };
        let (origins, hosts) =
            tokio::join!(tiers.check_origins(site), join_all(edge.certified_hosts(site).into_iter().map(resolved)));
        Some(Checked { origins, hosts })
    }

    /// `None` if this node has no role for the call, or is not serving.
    async fn answer(&self, call: Call, caller: Option<&Caller>, request: Request) -> Option<Response> {
        match call {
            Call::Join
            | Call::Follow
            | Call::Report
            | Call::Plugin
            | Call::Renew
            | Call::Presence
            | Call::Zone
            | Call::Changed
            | Call::Summaries
            | Call::Notify => Some(self.control.as_ref()?.answer(call, caller.cloned(), request).await),
            Call::Health => {
                // An answer before the body has been read would cost a reset.
                request.into_body().read(64).await.ok()?;
                json(self.peers.own.borrow().as_ref().filter(|_| !selvedge_net::is_starved())?)
            }
            Call::Fill | Call::Invalidate | Call::Relay => {
                self.peers.own.borrow().as_ref()?;
                Some(self.tiers.clone()?.answer(call, request).await)
            }
            Call::Tail => {
                let (account, filter) = serde_json::from_slice(&request.into_body().read(1 << 20).await.ok()?).ok()?;
                Some(Response::new(selvedge_monitor::tail(account, filter, self.drain.clone())))
            }
            Call::Path => {
                self.peers.own.borrow().as_ref()?;
                self.tiers.as_ref()?.answer_path(request).await
            }
            Call::Store => Some(self.store.as_ref()?.respond(request).await),
            Call::Measure => {
                let Measure { from, origins } =
                    serde_json::from_slice(&request.into_body().read(16 << 20).await.ok()?).ok()?;
                let ((samples, next), tiers, load) =
                    (self.edge.as_ref()?.samples(from), self.tiers.as_ref()?, *self.peers.load.lock());
                json(&Measured {
                    load,
                    samples,
                    next,
                    origins: origins.iter().map(|(site, origin)| tiers.probe_times(site, origin)).collect(),
                })
            }
            Call::Explain => match serde_json::from_slice(&request.into_body().read(1 << 20).await.ok()?).ok()? {
                Explain::Steering(host, from) => json(&self.dns.as_ref()?.explain(&host, from)),
                Explain::Warm { host, urls } => {
                    json(&Box::pin(self.edge.as_ref()?.warm(&self.peers.me().pop, &host, urls)).await)
                }
                Explain::Networks => json(&self.dns.as_ref()?.networks()),
                Explain::Lines(account, filter, most) => json(&selvedge_telemetry::recent(&account, &filter, most)),
                Explain::Live(account) => json(&self.control.as_ref()?.live.seconds(&account)),
                Explain::Vitals => json(&self.control.as_ref()?.live.vitals()),
                Explain::Site(site) => json(&Box::pin(self.check(&site)).await?),
                Explain::Plugins(site) => json(&self.plugins.activity(&site, &self.peers.me().name)),
                Explain::Edge(asked) => {
                    json(&Box::pin(self.edge.as_ref()?.explain(&self.peers.me().name, asked)).await.ok()?)
                }
            },
        }
    }
}

struct Connection {
    link: Arc<Link>,
    caller: Option<Caller>,
    key: Option<Digest>,
}

impl Service for Connection {
    async fn respond(&self, request: Request, _: &Interim) -> Response {
        if self.key.is_some_and(|key| self.link.tls.is_revoked(&key)) {
            return removed().into();
        }
        let not_here = || Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "this node is not serving that").into();
        match Call::admit(request.uri().path(), self.caller.as_ref()) {
            Ok(call) => self.link.answer(call, self.caller.as_ref(), request).await.unwrap_or_else(not_here),
            Err(refusal) => refusal.into(),
        }
    }
}
