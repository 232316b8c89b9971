//! Reaching an origin: directly, or through a node of the PoP whose private network it is on.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use http::request::Parts;
use selvedge_link::calls::Call;
use selvedge_model::report::Metric;
use selvedge_model::{Name, SiteId};
use selvedge_net::{Body, Refusal, Response, Throttle, Trace, causes};
use selvedge_telemetry::Meter;
use selvedge_upstream::{Origin, is_repeatable};

use crate::parents::Parents;
use crate::wire::{self, Relay};

pub(crate) struct Reach {
    site: SiteId,
    name: String,
    pub origin: Arc<Origin>,
    parents: Arc<Parents>,
    warnings: Throttle,
    meter: Arc<Meter>,
}

/// With the request's body, if the request may still go to a backup.
pub(crate) type Reached = (Result<Response, Refusal>, Option<Body>);

impl Reach {
    pub fn new(site: SiteId, name: String, origin: Origin, parents: Arc<Parents>) -> Self {
        Self { meter: Meter::of(&site), site, name, origin: Arc::new(origin), parents, warnings: Throttle::default() }
    }

    /// The PoP to go through, unless this node is in it.
    pub fn relay_pop(&self) -> Option<&Name> {
        self.origin.spec.via.as_ref().filter(|pop| **pop != self.parents.me().pop)
    }

    /// How long a node that asks the origin for us may be silent. It has deadlines of its own, which come first.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(self.origin.spec.timeout_ms.into()) + Duration::from_secs(5)
    }

    #[inline]
    fn note_health(&self) {
        if self.origin.has_a_sick_server() {
            self.meter.with(|tally| tally.summary.sick.insert(self.name.clone(), selvedge_model::now()));
        }
    }

    pub async fn probe(self: Arc<Self>, host: String) {
        let noting = async {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                self.note_health();
            }
        };
        tokio::select! { () = self.origin.clone().probe(host, self.to_string()) => {}, () = noting => {} }
    }

    pub async fn send(&self, request: &Parts, body: Body) -> Reached {
        if let Some(pop) = self.relay_pop() {
            return Box::pin(self.relay(pop, request, body)).await;
        }
        let began = Instant::now();
        let (outcome, body) = self.origin.send(request, body).await;
        let has_failed = outcome.as_ref().map_or(true, |response| response.status().is_server_error());
        self.meter.with(|tally| {
            tally.add(Metric::OriginRequests, 1);
            tally.add(Metric::OriginErrors, has_failed.into());
            tally.summary.origin_latency.add(began.elapsed().as_micros() as u64, 1);
        });
        self.note_health();
        let logged = outcome.map_err(|error| {
            if self.warnings.allows() {
                tracing::warn!(
                    "{self} failed: {:?}",
                    causes(&error).last().map(ToString::to_string).unwrap_or_default()
                );
            }
            error.into()
        });
        (logged, body)
    }

    async fn relay(&self, pop: &Name, request: &Parts, mut body: Body) -> Reached {
        let repeatable = is_repeatable(request, &body);
        let unreachable = || Err(Refusal::new(StatusCode::BAD_GATEWAY, "The origin's network cannot be reached."));
        for relay in self.parents.relays(pop) {
            if relay.channel().open().await.is_err() {
                continue;
            }
            Trace::note(request, || format!("relaying through {}", relay.node.name));
            let purpose = Relay { site: self.site.clone(), origin: self.name.clone() };
            let asking = async {
                let response =
                    relay.channel().send(wire::wrap(Call::Relay, purpose, request, std::mem::take(&mut body))?).await;
                wire::receive(request, response.ok()?, self.patience()).await
            };
            match asking.await {
                Some(Err(refusal)) => return (Err(refusal), repeatable.then(Body::empty)),
                Some(outcome) => return (outcome, None),
                None if repeatable => {}
                None => return (unreachable(), None),
            }
        }
        (unreachable(), Some(body))
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "origin {} of site {}", self.name, self.site)
    }
}
