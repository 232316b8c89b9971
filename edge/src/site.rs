//! A site version, compiled so that a request has nothing left to work out.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use rustls::sign::CertifiedKey;
use selvedge_cache::{Fetch, Key, Policy, Scope, Served, Source, Tier};
use selvedge_link::Plugins;
use selvedge_model::{Deployment, PathPattern, Producer, RoutePath};
use selvedge_net::{Body, Refusal, Response, Trace};
use selvedge_origin_shield::Upstreams;
use selvedge_plugin_host::Plugin;

use crate::{Edge, forward, rules};

pub(crate) struct Site {
    pub upstreams: Arc<Upstreams>,
    pub certificate: Arc<CertifiedKey>,
    /// What this site adds to `CDN-Loop`.
    pub loop_mark: HeaderValue,
    error_page: Option<Bytes>,
    routes: Vec<Route>,
}

pub(crate) struct Route {
    path: PathPattern,
    pub filters: Vec<Arc<Plugin>>,
    pub scope: Arc<Scope>,
    pub source: Arc<dyn Source>,
    pub has_origin: bool,
}

impl Route {
    pub fn fetch(&self, edge: &Edge, policy: &Arc<Policy>, key: Key) -> Fetch {
        let (cache, scope, source) = (edge.tiers.cache.clone(), self.scope.clone(), self.source.clone());
        Fetch { cache, scope, policy: policy.clone(), source, key, tier: Tier::Edge }
    }
}

struct Handler(Arc<Plugin>);

#[async_trait]
impl Source for Handler {
    async fn fetch(&self, request: &Parts, body: Body, _: Option<&Fetch>) -> Result<Response, Refusal> {
        Ok(self.0.handle(request, body, forward::is_https(request)).await?)
    }
}

impl Site {
    pub async fn prepare(edge: &Edge, deployment: &Deployment, downloads: &Plugins) -> Result<Self> {
        let (site, id) = (&deployment.site, deployment.site.id());
        let (upstreams, mut plugins) = (edge.tiers.upstreams(site)?, BTreeMap::new());
        for (name, spec) in &site.spec.plugins {
            let program = edge.plugins.program(spec.wasm, downloads.get(&site.tenant, spec.wasm)).await;
            let program = program.with_context(|| format!("plugin {name}"))?;
            plugins.insert(name, Arc::new(Plugin::new(&edge.plugins, program, &id, name, spec)));
        }
        let plugin = |name| plugins.get(name).cloned().with_context(|| format!("there is no plugin {name}"));

        let mut routes = Vec::new();
        for (index, (route, origin)) in site.spec.routes.iter().zip(&upstreams.routes).enumerate() {
            let (scope, source): (_, Arc<dyn Source>) = match site.spec.producer(index)? {
                Producer::Origin(..) => {
                    origin.clone().map(|origin| (origin.scope.clone(), origin as _)).context("no origin")?
                }
                Producer::Handler(name, spec) => {
                    let producer = format!("handler {} {}", spec.wasm, serde_json::to_string(&spec.config)?);
                    (Arc::new(Scope::new(site, &producer, upstreams.marks.clone())), Arc::new(Handler(plugin(name)?)))
                }
            };
            let filters = route.plugins.iter().map(plugin).collect::<Result<_>>()?;
            routes.push(Route { path: route.path.clone(), filters, scope, source, has_origin: origin.is_some() });
        }

        let pem = deployment.certificate.as_ref().context("it came without a certificate")?;
        Ok(Self {
            certificate: selvedge_net::tls::certified_key(&pem.certificate, &pem.key)
                .map_err(|error| anyhow!(error))?,
            loop_mark: format!("selvedge-{:x}", site.epoch).try_into()?,
            error_page: site.spec.error_page.clone().map(Bytes::from),
            upstreams,
            routes,
        })
    }

    /// A path that could be read as belonging to either of two routes is refused, since one may have a filter that
    /// guards it.
    #[inline]
    pub fn route(&self, request: &Parts) -> Result<&Route, Refusal> {
        let first_match = |path: &[u8]| self.routes.iter().position(|route| route.path.matches(path));
        let found = RoutePath::new(request.uri.path()).unambiguous(first_match).ok_or_else(rules::ambiguous_path)?;
        let index = found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "No route has this path."))?;
        Trace::note(request, || match self.upstreams.version.spec.producer(index) {
            Ok(Producer::Origin(name, _)) => format!("route {} leads to the origin {name}", self.routes[index].path),
            Ok(Producer::Handler(name, _)) => format!("route {} leads to the handler {name}", self.routes[index].path),
            Err(fault) => fault.message,
        });
        Ok(&self.routes[index])
    }

    /// With the site's own page, if the fault is not the visitor's.
    #[cold]
    pub fn refuse(&self, request: &Parts, refusal: Refusal) -> Served {
        Trace::note(request, || format!("refused: {refusal}"));
        let mut response = Response::from(refusal);
        if let Some(page) = self.error_page.clone().filter(|_| response.status().is_server_error()) {
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
            *response.body_mut() = page.into();
        }
        response.into()
    }
}
