//! Reaching an origin: directly, through a relay on a better path, or through a node on its private network.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use http::request::Parts;
use selvedge_link::calls::Call;
use selvedge_model::report::Metric;
use selvedge_model::{Digest, Name, SiteId};
use selvedge_net::{Body, Refusal, Response, Throttle, Trace, causes};
use selvedge_telemetry::Meter;
use selvedge_upstream::{Origin, is_repeatable};

use crate::loan::Loan;
use crate::overlay::Overlay;
use crate::parents::{Parent, Parents};
use crate::wire::{self, Relay};

pub(crate) struct Reach {
    pub site: SiteId,
    pub name: String,
    pub origin: Arc<Origin>,
    pub parents: Arc<Parents>,
    pub overlay: Overlay,
    /// A short digest for each.
    servers: Vec<String>,
    warnings: Throttle,
    meter: Arc<Meter>,
}

/// With the request's body, if the request may still go to a backup.
pub(crate) type Reached = (Result<Response, Refusal>, Option<Body>);

impl Reach {
    pub fn new(site: SiteId, name: String, origin: Origin, parents: Arc<Parents>) -> Self {
        let digest =
            |url| Digest::of(serde_json::json!([url, origin.spec.host]).to_string()).to_string()[..8].to_owned();
        Self {
            servers: origin.spec.servers.iter().map(|server| digest(&server.url)).collect(),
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
            let (way, own) = (self.way(), std::mem::take(&mut body));
            Trace::note(request, || self.describe_paths());
            let sending = async {
                let Some(relay) = &way else { return self.directly(request, own).await };
                match self.through(relay, request, own).await {
                    Ok((_, Some(body))) | Err(Some(body)) => self.directly(request, body).await,
                    Ok(reached) => reached,
                    Err(None) => (Err(unreachable()), None),
                }
            };
            let broken = async {
                self.until_broken(way.as_deref()).await;
                if !repeatable {
                    std::future::pending::<()>().await;
                }
            };
            tokio::select! { biased; reached = sending => return reached, () = broken => {} }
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

    /// How another node is to know this origin.
    pub fn for_relays(&self) -> Relay {
        Relay { site: self.site.clone(), origin: self.name.clone(), servers: self.servers.clone() }
    }

    /// Whether the other node means the same content by that name, as it does while one of the servers stays.
    pub fn is_meant_by(&self, relay: &Relay) -> bool {
        relay.servers.is_empty() || relay.servers.iter().any(|server| self.servers.contains(server))
    }

    /// An error if the relay has failed or would not serve it, with the body if it may be sent again.
    async fn through(&self, relay: &Parent, request: &Parts, body: Body) -> Result<Reached, Option<Body>> {
        if relay.channel().open().await.is_err() {
            return Err(Some(body));
        }
        Trace::note(request, || format!("relaying through {}", relay.node.name));
        let (repeatable, (loan, body)) = (is_repeatable(request, &body), Loan::of(body));
        let again = || repeatable.then(Body::empty);
        let wrapped = wire::wrap(Call::Relay, self.for_relays(), request, body).ok_or_else(again)?;
        let response = relay.channel().send(wrapped).await.map_err(|_| again())?;
        let unsent = Some(loan).filter(|_| wire::is_unsent(&response)).and_then(Loan::take_back);
        match wire::receive(request, response, self.patience()).await {
            Some(Ok(response)) => Ok((Ok(response), None)),
            Some(refused) => Ok((refused, unsent.or_else(again))),
            None => Err(unsent.or_else(again)),
        }
    }

    async fn relay(&self, pop: &Name, request: &Parts, mut body: Body) -> Reached {
        for relay in self.parents.relays(pop) {
            body = match self.through(&relay, request, body).await {
                Ok(reached) => return reached,
                Err(Some(body)) => body,
                Err(None) => return (Err(unreachable()), None),
            };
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
