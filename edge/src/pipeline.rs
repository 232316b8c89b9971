//! A request at the edge, from its head to its response.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{ALT_SVC, CONTENT_LENGTH};
use http::{HeaderValue, Method, StatusCode};
use selvedge_cache::{Outcome, Served};
use selvedge_model::{RouteSpec, challenge_token};
use selvedge_net::tunnel::{self, WebSocket};
use selvedge_net::{Body, Interim, Refusal, Request, Response, Service, Trace, fields};
use selvedge_plugin_host::{FilterRun, Visit};
use smallvec::SmallVec;

use crate::observe::{Watched, counted};
use crate::prefetch::Prefetch;
use crate::produce::Errand;
use crate::profile::Known;
use crate::route::{Maker, Order, Route, Stage};
use crate::rules::{self, Matched, Pass};
use crate::site::Site;
use crate::surroundings::Caller;
use crate::{Edge, admit, forward, video, writes};

/// One client's connection.
pub(crate) struct Visitor {
    edge: Arc<Edge>,
    address: IpAddr,
    address_field: HeaderValue,
    https: bool,
    /// It is a client, and not the edge itself. Only then are its requests counted, and followed by prefetches.
    is_real: bool,
    knows_of_http3: AtomicBool,
}

/// One request that has found its site.
struct Passage<'a> {
    visitor: &'a Visitor,
    site: &'a Arc<Site>,
    rules: Matched<'a>,
    visit: &'a mut Visit,
    interim: &'a Interim,
    order: Option<Order>,
    /// What has signed a prefix of its path.
    token: Option<String>,
    route: Option<&'a RouteSpec>,
}

impl Service for Visitor {
    async fn respond(&self, request: Request, interim: &Interim) -> Response {
        let is_head = request.method() == Method::HEAD;
        let (mut response, outcome) = match self.serve(request, interim).await {
            Ok(served) => served,
            Err(refusal) => (admit::refuse(refusal), Outcome::Passed),
        };
        drop_unwanted_body(is_head, &mut response);
        self.edge.counters.count(outcome, response.status());
        response
    }
}

impl Visitor {
    pub fn new(edge: Arc<Edge>, address: IpAddr, https: bool) -> Self {
        let address = address.to_canonical();
        Self {
            edge,
            address,
            address_field: forward::address_field(address),
            https,
            is_real: true,
            knows_of_http3: (!https).into(),
        }
    }

    pub fn own(edge: Arc<Edge>, address: IpAddr, https: bool) -> Self {
        Self { is_real: false, ..Self::new(edge, address, https) }
    }

    /// Once on each connection.
    #[cold]
    fn announce_http3(&self, visit: &Visit, response: &mut Response) {
        self.knows_of_http3.store(true, Relaxed);
        if self.edge.announces_http3.load(Relaxed) {
            let port = visit.authority().split_once(':').map_or("443", |(_, port)| port);
            fields::set(response.headers_mut(), ALT_SVC, format!("h3=\":{port}\"; ma=86400").try_into().ok());
        }
    }

    async fn serve(&self, request: Request, interim: &Interim) -> Result<(Response, Outcome), Refusal> {
        // Match the site and its rules.
        let (head, body) = request.into_parts();
        let mut visit = admit::visit(head, self.https, self.address, &self.edge.trusted_proxies.load())?;
        if let Some(answer) = self.edge.certificates.answer(&visit) {
            return Ok((answer, Outcome::Passed));
        }
        let site = self
            .edge
            .sites
            .find(visit.host())
            .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "No site has this host."))?;
        let is_head = visit.head.method == Method::HEAD;
        let mut watched = Watched::new(&site, &mut visit, &self.edge.place.geo, self.is_real);
        let served = self.serve_site(&site, watched.visit, body, interim).await;
        let (mut response, outcome) = served.unwrap_or_else(|refusal| (refusal.into(), Outcome::Passed));
        drop_unwanted_body(is_head, &mut response);
        if !self.knows_of_http3.load(Relaxed) {
            self.announce_http3(watched.visit, &mut response);
        }
        watched.end(&mut response, outcome);
        Ok((response, outcome))
    }

    async fn serve_site(
        &self,
        site: &Arc<Site>,
        visit: &mut Visit,
        body: Body,
        interim: &Interim,
    ) -> Result<(Response, Outcome), Refusal> {
        if let Some(refusal) = site.gate.refusal() {
            return Ok((refusal, Outcome::Passed));
        }
        let addressed = site.part.as_ref().map(|_| visit.authority.clone());
        let canary = site.part.as_ref().map(|part| part.receive(&self.edge, visit)).transpose()?.flatten();
        let site = canary.as_ref().unwrap_or(site);
        // An origin may be getting a certificate of its own.
        if !visit.https && site.upstreams.version.spec.https_redirect && challenge_token(visit.target()).is_none() {
            // A preview stands for another host from here on, but is redirected to its own.
            visit.authority = addressed.unwrap_or_else(|| visit.authority.clone());
            let mut response = admit::redirect_to_https(visit, self.edge.place.ports.https)?;
            site.part.as_ref().inspect(|part| part.send(&mut response, Outcome::Passed));
            return Ok((response, Outcome::Passed));
        }
        Trace::note(&visit.head, || {
            let version = &site.upstreams.version;
            let branch = version.branch.as_ref().map(|branch| format!(" ({})", branch.label())).unwrap_or_default();
            format!("site {}, version {}{branch}", version.spec.name, version.number)
        });
        let (asked, token) =
            (site.prefetches.then(|| visit.head.uri.clone()), rules::take_token(&site.upstreams, visit)?);
        let rules = Matched::find(&site.upstreams, visit)?;
        let readers = if visit.head.method.is_safe() { Vec::new() } else { writes::readers(&self.edge, site, visit) };
        let mut passage = Passage { visitor: self, site, rules, visit, interim, token, route: None, order: None };

        // Admit, filter, look up or produce, and filter again.
        let mut served = passage.run(body).await.unwrap_or_else(|refusal| site.refuse(&passage.visit.head, refusal));

        let key = passage.order.as_ref().map(|order| order.key(0));
        for reader in readers.iter().filter(|reader| key.is_some_and(|own| *own != reader.key)) {
            let (status, answer) = (served.response.status(), served.response.headers());
            Box::pin(reader.written(status, answer)).await;
        }

        // Deliver.
        let (Passage { rules, visit, .. }, outcome) = (&passage, served.outcome);
        if !rules.is_empty() {
            rules.change_response(&mut served.response);
        }
        let (mut response, compression) = served.deliver(&visit.head, rules.compress());
        if let Some((asked, route)) =
            asked.zip(passage.route).filter(|(_, route)| self.is_real && (route.prefetch || route.video.is_some()))
        {
            Prefetch::follow(&self.edge, site, route, visit, addressed.as_ref(), &asked, &mut response);
        }
        if let Some(compression) = compression {
            response = Box::pin(compression.apply(&self.edge.cache, key, &visit.head, response)).await;
        }
        site.part.as_ref().inspect(|part| part.send(&mut response, outcome));
        Ok((response, outcome))
    }
}

impl<'a> Passage<'a> {
    async fn run(&mut self, body: Body) -> Result<Served, Refusal> {
        let edge = &self.visitor.edge;
        let publishes = |visit: &Visit, route: &Route| {
            !visit.head.method.is_safe()
                && !self.site.upstreams.version.spec.routes[route.index].publish_with.is_empty()
        };
        let mut pass = Pass::None;
        if !self.rules.is_empty() {
            if !self.visitor.is_real {
                pass = if self.visitor.address.is_unspecified() { Pass::Warming } else { Pass::Own };
            } else if !self.visit.head.method.is_safe()
                && self.site.route(&self.visit.head).is_ok_and(|route| publishes(self.visit, route))
            {
                pass = Pass::Publishing;
            }
            if let Some(response) = self.rules.admit(self.visit, self.token.as_deref(), pass, &edge.rate_limits)? {
                return Ok(response.into());
            }
            self.rules.change_request(self.visit)?;
        }
        let route = self.site.route(&self.visit.head)?;
        let spec = *self.route.insert(&self.site.upstreams.version.spec.routes[route.index]);
        if pass == Pass::Publishing || publishes(self.visit, route) {
            return Box::pin(edge.publish(self.site, spec, &self.visit.head, body)).await.map(Into::into);
        }

        // Filters see the request, and one may answer it.
        let (mut filters, mut answer) = (SmallVec::<[FilterRun<'a>; 2]>::new(), None);
        for installed in &route.filters {
            if installed.looks_up {
                Box::pin(edge.look_up(self.site, installed, self.visit)).await?;
            }
            let mut filter =
                FilterRun::new(&installed.plugin, Caller::for_filter(edge, self.site, self.visit, installed));
            if filter.sees_requests() {
                let _span = installed.plugin.span(&self.visit.head);
                answer = Box::pin(filter.on_request(self.visit)).await?;
            }
            if answer.is_some() {
                break;
            }
            filters.push(filter);
        }

        let mut served = if let Some(answer) = answer {
            answer.into()
        } else {
            for level in 0..=route.transforms.len() {
                if let Some(stage) = route.stage(level).filter(|stage| stage.installed.looks_up) {
                    Box::pin(edge.look_up(self.site, &stage.installed, self.visit)).await?;
                }
            }
            let order = self.order.insert(route.order(&self.rules, self.visit, Known::Place(&edge.place.geo))?);
            spec.video
                .inspect(|kind| video::shape_request(*kind, &self.rules.policy().rule, &mut self.visit.head.headers));
            match route.hit(&edge.cache, self.rules.policy(), order, &mut self.visit.head, &body) {
                Some(hit) => hit,
                None => Box::pin(self.produce(route, body))
                    .await
                    .unwrap_or_else(|refusal| self.site.refuse(&self.visit.head, refusal)),
            }
        };

        spec.video.inspect(|kind| video::tell_players(*kind, self.visit.target(), &mut served));

        // Filters see the response.
        for filter in filters.iter_mut().rev().filter(|filter| filter.sees_responses()) {
            let _span = filter.plugin.span(&self.visit.head);
            Box::pin(filter.on_response(self.visit, &mut served.response)).await?;
        }
        for installed in route.filters.iter().filter(|installed| !installed.profile.is_empty()) {
            crate::profile::announce(&installed.profile, served.response.headers_mut());
        }
        Ok(served)
    }

    async fn produce(&mut self, route: &Route, mut body: Body) -> Result<Served, Refusal> {
        let (Visitor { edge, address, address_field, .. }, visit) = (self.visitor, &mut *self.visit);
        let client =
            if visit.client == *address { address_field.clone() } else { forward::address_field(visit.client) };
        if let Some(response) = forward::announce(visit, client, &self.site.loop_mark)? {
            return Ok(response.into());
        }
        let mut outlet = None;
        if let Some(upgrade) = visit.head.extensions.remove() {
            let (from_client, to_client) = tunnel::open(upgrade);
            (body, outlet) = (from_client, Some(to_client));
            visit.head.extensions.insert(WebSocket);
        }
        if matches!(route.maker, Maker::Origin(_)) {
            visit.head.extensions.insert(self.interim.sender());
        }
        let order = self.order.as_ref().expect("it is made before the cache is asked");
        let looks_around =
            |stage: &Stage| stage.installed.plugin.program.looks_around || Trace::of(&visit.head).is_some();
        let needs_caller = !order.levels().is_empty() || route.stage(0).is_some_and(looks_around);
        let caller = needs_caller.then(|| Caller::new(edge, self.site, visit));
        let errand = Errand { edge, route, policy: self.rules.policy(), order, caller };
        let mut served = errand.run(&visit.head, body).await?;
        let response = &mut served.response;
        fields::strip(response.headers_mut(), fields::is_for_nodes);
        if let Some(outlet) = outlet.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            WebSocket::name_in(response.headers_mut());
            outlet.send(self.site.gate.watch(counted(&self.site.upstreams.meter, std::mem::take(response.body_mut()))));
        }
        Ok(served)
    }
}

/// A HEAD is told the length that a GET would have got.
#[inline]
pub(crate) fn drop_unwanted_body(is_head: bool, response: &mut Response) {
    if !is_head && !matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        return;
    }
    let length = std::mem::take(response.body_mut()).length().filter(|&length| length > 0);
    if response.status() == StatusCode::NO_CONTENT {
        response.headers_mut().remove(CONTENT_LENGTH);
    } else if response.status() != StatusCode::NOT_MODIFIED {
        fields::set(response.headers_mut(), CONTENT_LENGTH, length.map(Into::into));
    }
}
