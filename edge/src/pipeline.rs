//! A request at the edge, from its head to its response.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode};
use selvedge_cache::{Fetch, Key, Outcome, Tier, deliver, is_tag_field};
use selvedge_net::{Body, Refusal, Request, Response, Service, fields};
use selvedge_plugin_host::{FilterRun, Visit};
use smallvec::SmallVec;

use crate::site::{Route, Site};
use crate::{Edge, admit, forward};

type Served = (Response, Outcome);

/// One client's connection.
pub(crate) struct Visitor {
    edge: Arc<Edge>,
    address: IpAddr,
    address_field: HeaderValue,
    https: bool,
}

impl Service for Visitor {
    async fn respond(&self, request: Request) -> Response {
        let is_head = request.method() == Method::HEAD;
        let (mut response, outcome) = self.serve(request).await.unwrap_or_else(refused);
        if is_head || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            drop_body(&mut response);
        }
        self.edge.counters.count(outcome, response.status());
        response
    }
}

impl Visitor {
    pub fn new(edge: Arc<Edge>, peer: SocketAddr, https: bool) -> Self {
        let address = peer.ip().to_canonical();
        Self { edge, address, address_field: forward::address_field(address), https }
    }

    async fn serve(&self, request: Request) -> Result<Served, Refusal> {
        // Match and admit.
        let (head, body) = request.into_parts();
        let mut visit = admit::visit(head, self.https, self.address)?;
        let host = visit.host();
        let site =
            self.edge.sites.find(host).ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "No site has this host."))?;
        if site.https_redirect && !self.https {
            return Ok((admit::redirect_to_https(&visit, host, self.edge.ports.https)?, Outcome::Passed));
        }
        let route = site.route(visit.head.uri.path())?;

        // Filters see the request, and one may answer it.
        let (mut filters, mut answer) = (SmallVec::<[FilterRun<'_>; 2]>::new(), None);
        for mut filter in route.filters.iter().map(|plugin| FilterRun::new(plugin)) {
            if filter.sees_requests() {
                answer = Box::pin(filter.on_request(&mut visit)).await?;
            }
            if answer.is_some() {
                break;
            }
            filters.push(filter);
        }

        // Look up, and on a miss produce.
        let (mut response, outcome) = if let Some(answer) = answer {
            (answer, Outcome::Passed)
        } else {
            let key = route.scope.key(self.https, visit.authority(), visit.target());
            match self.edge.tiers.cache.hit(&route.scope, &key, &visit.head, &body) {
                Some(hit) => (hit, Outcome::Hit),
                None => Box::pin(self.produce(&site, route, key, &mut visit, body)).await.unwrap_or_else(refused),
            }
        };

        // Filters see the response.
        for filter in filters.iter_mut().rev().filter(|filter| filter.sees_responses()) {
            Box::pin(filter.on_response(&mut visit, &mut response)).await?;
        }

        // Deliver.
        if outcome != Outcome::Passed {
            deliver(&visit.head, &mut response);
        }
        Ok((response, outcome))
    }

    async fn produce(
        &self,
        site: &Site,
        route: &Route,
        key: Key,
        visit: &mut Visit,
        body: Body,
    ) -> Result<Served, Refusal> {
        forward::announce(visit, &self.address_field, &site.loop_mark)?;
        let (cache, scope, source) = (self.edge.tiers.cache.clone(), route.scope.clone(), route.producer.clone());
        let (mut response, outcome) =
            Fetch { cache, scope, source, key, tier: Tier::Edge }.run(&visit.head, body).await?;
        fields::strip(response.headers_mut(), is_tag_field);
        Ok((response, outcome))
    }
}

#[cold]
fn refused(refusal: Refusal) -> Served {
    (refusal.into(), Outcome::Passed)
}

/// hyper does this itself only for HTTP/1.1.
fn drop_body(response: &mut Response) {
    let body = std::mem::take(response.body_mut());
    if response.status() == StatusCode::NO_CONTENT {
        response.headers_mut().remove(http::header::CONTENT_LENGTH);
    } else if let Body::Whole(bytes) = body
        && !bytes.is_empty()
    {
        response.headers_mut().insert(http::header::CONTENT_LENGTH, bytes.len().into());
    }
}
