//! An origin: which server gets a request, what is tried when that fails, and the probes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::request::Parts;
use selvedge_model::{Balance, Fault, Name, OriginSpec};
use selvedge_net::{Body, Response, Span, SpanKind, Trace, fields};

use crate::balance::{Balancer, Client, Whereabouts};
use crate::exchange::{Failure, is_repeatable};
use crate::member::Member;
use crate::{Forbidden, OriginError, Outside, Tls};

/// The retry budget is counted in hundredths of a retry.
const RETRY: u32 = 100;
const RETRY_RESERVE: u32 = 10 * RETRY;

pub struct Origin {
    pub spec: OriginSpec,
    pub(crate) tls: Option<Tls>,
    pub(crate) outside: Arc<Outside>,
    tenant: Name,
    pub(crate) members: Vec<Member>,
    balancer: Balancer,
    budget: AtomicU32,
}

fn is_failure(response: &Response) -> bool {
    matches!(response.status().as_u16(), 502..=504)
}

impl Origin {
    pub fn new(spec: &OriginSpec, tenant: Name, outside: Arc<Outside>) -> Result<Self, Fault> {
        let members: Vec<_> = spec.servers.iter().map(|member| Member::new(member, spec.max_connections)).collect();
        let (tls, balancer) = (Tls::new(spec)?, Balancer::new(&members));
        Ok(Self { spec: spec.clone(), tls, outside, tenant, members, balancer, budget: RETRY_RESERVE.into() })
    }

    pub(crate) fn permits(&self, address: SocketAddr) -> Result<(), Forbidden> {
        self.outside.guard.load().check(&self.tenant, address)
    }

    fn has_alternatives(&self) -> bool {
        self.members.len() > 1 || self.spec.backup.is_some()
    }

    pub fn is_healthy(&self) -> bool {
        self.members.iter().any(Member::is_healthy)
    }

    pub fn has_a_sick_server(&self) -> bool {
        !self.members.iter().all(Member::is_healthy)
    }

    /// For DNS: a healthy server that is `wanted`, by its place in the list.
    pub fn choose_for(&self, whereabouts: &Whereabouts<'_>, wanted: impl Fn(usize) -> bool) -> Option<usize> {
        self.balancer.choose(&self.spec, &self.members, Client { request: None, whereabouts }, |index| {
            wanted(index) && self.members[index].is_healthy()
        })
    }

    /// Sends the request's fields as they are. The response comes without its hop-by-hop fields.
    ///
    /// A request that no server has seen goes on to the next. One that a server has failed does so only if it is
    /// safe. If it could go on but no server is left, its body comes back with the outcome, for a backup.
    pub async fn send(&self, request: &Parts, body: Body) -> (Result<Response, OriginError>, Option<Body>) {
        let repeatable = is_repeatable(request, &body);
        if self.budget.load(Relaxed) < RETRY_RESERVE {
            self.budget.fetch_add(self.spec.retry_budget, Relaxed);
        }
        // If all servers look dead, they are still better than certain failure.
        let (any_healthy, mut tried, mut retries) = (self.is_healthy(), 0_u128, 0);
        let spot = (self.spec.balance == Balance::Geographic)
            .then(|| self.outside.location.load().as_deref().copied())
            .flatten();
        let here = Whereabouts { spot, ..Whereabouts::default() };
        let (mut outcome, mut body) = (Err(OriginError::Busy), Some(body));
        loop {
            let eligible =
                |index: usize| tried & (1 << index) == 0 && (!any_healthy || self.members[index].is_healthy());
            let can_spill = self.spec.max_connections.is_some() && self.spec.sticky.is_none();
            let choose = |eligible: &dyn Fn(usize) -> bool| {
                self.balancer.choose(
                    &self.spec,
                    &self.members,
                    Client { request: Some(&request.headers), whereabouts: &here },
                    eligible,
                )
            };
            let with_place = can_spill.then(|| choose(&|index| eligible(index) && self.members[index].has_place()));
            let Some(index) = with_place.flatten().or_else(|| choose(&eligible)) else {
                return (outcome, body);
            };
            tried |= 1 << index;
            let attempt = self.attempt(&self.members[index], request, body.take().unwrap_or_default()).await;
            (outcome, body) = match attempt {
                Ok(response) if !is_failure(&response) => return (Ok(response), None),
                Ok(response) => (Ok(response), None),
                Err(Failure { error, unsent }) => (Err(error), unsent),
            };
            if body.is_none() {
                retries += 1;
                let spend = |budget: u32| budget.checked_sub(RETRY);
                if !(repeatable
                    && self.has_alternatives()
                    && retries <= self.spec.retries
                    && self.budget.fetch_update(Relaxed, Relaxed, spend).is_ok())
                {
                    return (outcome, None);
                }
                body = Some(Body::empty());
            }
        }
    }

    async fn attempt(&self, member: &Member, request: &Parts, body: Body) -> Result<Response, Failure> {
        let mut timing = (self.spec.balance == Balance::LeastTime).then(|| member.time());
        Trace::note(request, || format!("origin: asking {}", member.server));
        let is_upload = !body.is_empty();
        let mut span = Trace::span(request, SpanKind::Client, || format!("origin {}", member.server));
        let traced = span.as_ref().map(|open| {
            let mut traced = Box::new(request.clone());
            fields::set(&mut traced.headers, Span::PARENT, open.span.as_field());
            traced
        });
        let request = traced.as_deref().unwrap_or(request);
        let outcome = match self.place(member).await {
            Ok(place) => self.exchange(member, place, request, body).await,
            Err(error) => Err(Failure { error, unsent: Some(body) }),
        };
        Trace::note(request, || match &outcome {
            Ok(response) => format!("origin: answered {}", response.status().as_u16()),
            Err(failure) => format!("origin: {}", failure.error),
        });
        span.iter_mut().for_each(|open| {
            open.span.status = Some(outcome.as_ref().map_or(502, |response| response.status().as_u16()))
        });
        let succeeded = outcome.as_ref().is_ok_and(|response| !is_failure(response));
        let is_unsent = outcome.as_ref().is_err_and(|failure| failure.unsent.is_some());
        match outcome.as_ref().map_err(|failure| &failure.error) {
            // What a visitor or a queue on our side can cause says nothing about the server.
            Err(OriginError::Busy) => return outcome,
            Err(OriginError::TimedOut) if is_upload && !is_unsent => return outcome,
            Err(OriginError::Exchange(error)) if error.is_user() => return outcome,
            Err(_) if !self.spec.http2 && fields::is_grpc(&request.headers) => return outcome,
            _ if is_unsent || !self.has_alternatives() => member.note(succeeded),
            _ => member.note_answer(request.uri.path(), succeeded),
        }
        timing.iter_mut().for_each(|timing| timing.failed = !succeeded);
        outcome
    }
}
