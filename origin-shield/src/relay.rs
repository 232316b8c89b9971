//! Reaching an origin: directly, through a relay on a better path, or through a node on its private network.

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

use crate::overlay::Overlay;
use crate::parents::{Parent, Parents};
use crate::wire::{self, Relay};

pub(crate) struct Reach {
    pub site: SiteId,
    pub name: String,
    pub origin: Arc<Origin>,
    pub parents: Arc<Parents>,
    pub overlay: Overlay,
    warnings: Throttle,
    meter: Arc<Meter>,
}

/// With the request's body, if the request may still go to a backup.
pub(crate) type Reached = (Result<Response, Refusal>, Option<Body>);

impl Reach {
    pub fn new(site: SiteId, name: String, origin: Origin, parents: Arc<Parents>) -> Self {
        Self {
            meter: Meter::of(&site),
            site,
            name,
            origin: Arc::new(origin),
            parents,
            overlay: Overlay::new(),
            warnings: Throttle::default(),
        }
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

    pub async fn send(self: &Arc<Self>, request: &Parts, body: Body) -> Reached {
        match self.relay_pop() {
            Some(pop) => Box::pin(self.relay(pop, request, body)).await,
            None if self.may_be_relayed() => Box::pin(self.by_the_best_path(request, body)).await,
            None => self.directly(request, body).await,
        }
    }

    /// A request that is safe to repeat leaves a path that breaks while it waits.
    async fn by_the_best_path(self: &Arc<Self>, request: &Parts, mut body: Body) -> Reached {
        let repeatable = is_repeatable(request, &body);
        for _ in 0..3 {
            let way = self.way();
            Trace::note(request, || self.describe_paths());
            let sending = async {
                match &way {
                    Some(relay) if relay.channel().open().await.is_ok() => {
                        self.through(relay, request, std::mem::take(&mut body)).await
                    }
                    _ => Some(self.directly(request, std::mem::take(&mut body)).await),
                }
            };
            let broken = async {
                while {
                    self.until_broken(way.as_deref()).await;
                    !repeatable
                } {}
            };
            tokio::select! {
            biased;
            reached = sending => match reached {
            Some(reached) => return reached,
            None if repeatable => break,
            None => return (Err(unreachable()), None),
            },
            () = broken => {}
            }
        }
        self.directly(request, body).await
    }

    pub async fn directly(&self, request: &Parts, body: Body) -> Reached {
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

    /// `None` if the relay has failed, or would not serve it.
    async fn through(&self, relay: &Parent, request: &Parts, body: Body) -> Option<Reached> {
        Trace::note(request, || format!("relaying through {}", relay.node.name));
        let (repeatable, purpose) =
            (is_repeatable(request, &body), Relay { site: self.site.clone(), origin: self.name.clone() });
        let response = relay.channel().send(wire::wrap(Call::Relay, purpose, request, body)?).await.ok()?;
        let outcome = wire::receive(request, response, self.patience()).await?;
        let body = (repeatable && outcome.is_err()).then(Body::empty);
        Some((outcome, body))
    }

    async fn relay(&self, pop: &Name, request: &Parts, mut body: Body) -> Reached {
        let repeatable = is_repeatable(request, &body);
        for relay in self.parents.relays(pop) {
            if relay.channel().open().await.is_ok() {
                match self.through(&relay, request, std::mem::take(&mut body)).await {
                    Some(reached) => return reached,
                    None if repeatable => {}
                    None => return (Err(unreachable()), None),
                }
            }
        }
        (Err(unreachable()), Some(body))
    }
}

fn unreachable() -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, "The origin's network cannot be reached.")
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "origin {} of site {}", self.name, self.site)
    }
}
