//! A plugin's own request: where it may go, and its way through the cache.
//!
//! One for the site itself takes the site's rewrites, routes and transforms. It is the site's own doing, so it is not
//! admitted or filtered again.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::header::{HOST, VIA};
use http::request::Parts;
use http::{Method, StatusCode};
use selvedge_cache::{Fetch, Key, Policy, Served, Tier};
use selvedge_model::{Digest, Server};
use selvedge_net::{Body, Refusal, Request, Response, Trace, fields};
use selvedge_plugin_host::{FetchError, Visit};

use crate::forward::{self, CDN_LOOP};
use crate::produce::Errand;
use crate::profile::Known;
use crate::rules::Matched;
use crate::site::Outlet;
use crate::surroundings::{Call, Caller, Sight};
use crate::{admit, pipeline};

/// How many plugins may be waiting for each other.
const MAX_DEPTH: usize = 8;
/// How many requests all of them may send together.
const MAX_DESCENDANTS: u32 = 2000;

enum Way<'a> {
    Site,
    /// One of its origins, by name. That is asked as it is for visitors, so both share what is cached.
    Origin(&'a Outlet),
    /// A server by its own address.
    Server(&'a Outlet),
}

fn looping(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::LOOP_DETECTED, reason)
}

/// For the cache key: the fields that a visitor's request would not have. They may hold a secret, and what is fetched
/// with one is not for whoever asks without it.
fn special_fields(head: &Parts) -> Vec<u8> {
    const ORDINARY: &str = "accept accept-encoding accept-language cache-control content-length content-type dnt if-match \
        if-modified-since if-none-match if-range if-unmodified-since origin pragma priority range referer sec-ch-ua \
        sec-ch-ua-mobile sec-ch-ua-platform sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-gpc traceparent \
        tracestate upgrade-insecure-requests user-agent x-forwarded-for x-forwarded-host x-forwarded-proto";
    let is_ordinary = |name: &str| ORDINARY.split(' ').any(|known| known == name);
    let special = head.headers.iter().filter(|(name, _)| !is_ordinary(name.as_str()));
    let mut lines: Vec<_> =
        special.map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat()).collect();
    lines.sort_unstable();
    if lines.is_empty() { Vec::new() } else { format!("\rfields {}", Digest::of(lines.concat())).into() }
}

impl Call {
    pub async fn subrequest(self: Arc<Self>, request: Request) -> Result<Response, FetchError> {
        let ((mut head, body), caller) = (request.into_parts(), &self.job.caller);
        let (way, is_read) = (self.way(&head).ok_or(FetchError::Unlisted)?, head.method.is_safe());
        // A handler that passes its request on would have these twice.
        [HOST, VIA, CDN_LOOP].into_iter().for_each(|name| drop(head.headers.remove(name)));
        head.extensions.clear();
        if let Some(trace) = &caller.trace {
            let (name, host) = (self.job.installed.plugin.name(), head.uri.host().unwrap_or_default());
            trace.push(format!("{name} sends {} {} to {host}", head.method, head.uri.path()));
            head.extensions.insert(trace.clone());
        }
        let fetched = match way {
            _ if caller.descendants.fetch_add(1, Relaxed) >= MAX_DESCENDANTS => return Err(FetchError::TooMany),
            Way::Server(outlet) => self.to_server(outlet, head, body).await,
            Way::Origin(outlet) => self.to_site(Some(outlet), head, body).await,
            Way::Site => self.to_site(None, head, body).await,
        };
        self.record(is_read, |lineage| match &fetched {
            Ok((_, key, served)) => lineage.add_source(key, served),
            Err(_) => lineage.add_gap(),
        });
        let (head, _, served) = fetched?;
        let (mut response, _) = served.deliver(&head, Some(false));
        fields::strip(response.headers_mut(), fields::is_for_nodes);
        pipeline::drop_unwanted_body(head.method == Method::HEAD, &mut response);
        Ok(response)
    }

    fn way(&self, request: &Parts) -> Option<Way<'_>> {
        let (site, authority) = (&self.job.caller.site, request.uri.authority()?);
        let (spec, host) = (&site.upstreams.version.spec, authority.host().trim_end_matches('.').to_ascii_lowercase());
        let server: Server = format!("{}://{authority}", request.uri.scheme_str()?).parse().ok()?;
        let named =
            || host.parse().ok().filter(|_| authority.port().is_none()).and_then(|name| site.origins.get(&name));
        let pool = || spec.origins.iter().find(|(_, origin)| origin.servers.iter().any(|member| member.url == server));
        let is_listed = self.job.installed.plugin.spec().hosts.iter().any(|listed| listed.0 == server);
        let listed = || site.listed.get(&server).filter(|_| is_listed).map(Way::Server);
        let is_own = spec.hosts.iter().any(|own| own.as_str() == host);
        // A server that is named wins over a wildcard, and over the same host on another port.
        (named().map(Way::Origin))
            .or_else(|| listed().filter(|_| !is_own || authority.port().is_some()))
            .or_else(|| is_own.then_some(Way::Site))
            .or_else(|| pool().and_then(|(name, _)| site.origins.get(name)).map(Way::Server))
            .or_else(|| spec.hosts.iter().any(|own| own.covers(&host)).then_some(Way::Site))
    }

    async fn through(
        &self,
        outlet: &Outlet,
        policy: &Arc<Policy>,
        key: &Key,
        head: &Parts,
        body: Body,
    ) -> Result<Served, Refusal> {
        let (cache, Outlet { scope, source }) = (self.job.caller.edge.cache.clone(), outlet.clone());
        Fetch { cache, scope, policy: policy.clone(), source, key: key.clone(), tier: Tier::Edge }.run(head, body).await
    }

    /// It is told nothing about the visitor.
    async fn to_server(&self, outlet: &Outlet, mut head: Parts, body: Body) -> Result<(Parts, Key, Served), Refusal> {
        admit::method(&head.method)?;
        let (site, https) = (&self.job.caller.site, head.uri.scheme_str() == Some("https"));
        let port = head.uri.port_u16().filter(|&port| port != if https { 443 } else { 80 });
        let host = head.uri.host().unwrap_or_default().to_ascii_lowercase();
        let authority = port.map_or(host.clone(), |port| format!("{host}:{port}"));
        admit::root(&mut head)?;
        let part = [b"\rdirect".as_slice(), &special_fields(&head)].concat();
        fields::strip(&mut head.headers, fields::is_internal);
        fields::set(&mut head.headers, HOST, authority.as_str().try_into().ok());
        head.headers.insert(CDN_LOOP, site.loop_mark.clone());
        let (policy, target) =
            (&site.upstreams.default_policy, head.uri.path_and_query().map_or("/", |it| it.as_str()));
        // The part keeps it from what visitors are served, should the server's name be one of the site's too.
        let key = outlet.scope.key(policy, &part, https, &authority, target);
        let served = self.through(outlet, policy, &key, &head, body).await?;
        Ok((head, key, served))
    }

    async fn to_site(&self, origin: Option<&Outlet>, head: Parts, body: Body) -> Result<(Parts, Key, Served), Refusal> {
        let parent @ Caller { edge, site, .. } = &self.job.caller;
        let https = head.uri.scheme_str() == Some("https");
        // Output that all visitors share must not depend on the address of the first.
        let client = if self.sight == Sight::Client { parent.client } else { Ipv4Addr::UNSPECIFIED.into() };
        let (special, mut visit) = (special_fields(&head), admit::visit(head, https, client, &[])?);
        visit.keyed.extend(special);
        if origin.is_some() {
            (visit.authority, visit.https) = (parent.authority.clone(), parent.https);
        }
        let mut rules = Matched::find(&site.upstreams, &visit)?;
        if origin.is_some() {
            rules.skip_rewrite();
        }
        rules.change_request(&mut visit)?;
        let announce = |visit: &mut Visit| {
            let answer = forward::announce(visit, forward::address_field(client), &site.loop_mark);
            client.is_unspecified().then(|| visit.head.headers.remove("x-forwarded-for"));
            answer
        };
        let (key, served) = if let Some(outlet) = origin {
            let key = rules.key(&outlet.scope, &mut visit)?;
            announce(&mut visit)?;
            (key.clone(), self.through(outlet, rules.policy(), &key, &visit.head, body).await?)
        } else {
            let route = site.route(&visit.head)?;
            let order = route.order(&rules, &mut visit, Known::Inherited(&self.job.profile))?;
            let mut caller = Caller::new(edge, site, &visit);
            (caller.is_visitor, caller.descendants) = (false, parent.descendants.clone());
            caller.ancestors = parent
                .ancestors
                .iter()
                .cloned()
                .chain(self.job.output.clone().map(|(_, key)| (self.is_read, key)))
                .collect();
            let (top, is_read) = (route.transforms.len(), visit.head.method.is_safe());
            if (0..=top).any(|level| caller.ancestors.contains(&(is_read, order.key(level).clone()))) {
                return Err(looping("The request leads back to a response that is waiting for it."));
            } else if caller.ancestors.len() > MAX_DEPTH {
                return Err(looping("Too many plugins are waiting for each other."));
            }
            announce(&mut visit)?;
            let errand = Errand { edge, route, policy: rules.policy(), order: &order, caller: Some(caller) };
            (order.key(top).clone(), errand.run(&visit.head, body).await?)
        };
        Trace::note(&visit.head, || {
            format!("{} gets a {}", self.job.installed.plugin.name(), served.response.status().as_u16())
        });
        Ok((visit.head, key, served))
    }
}
