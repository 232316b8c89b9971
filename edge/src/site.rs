//! A site version, compiled so that a request has nothing left to work out.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use rustls::sign::CertifiedKey;
use selvedge_cache::{Key, Scope, Source, Tier};
use selvedge_link::Plugins;
use selvedge_model::{Deployment, PathPattern, Producer as Named, RoutePath};
use selvedge_net::{Body, Refusal, Response};
use selvedge_origin_shield::OriginRoute;
use selvedge_plugin_host::Plugin;

use crate::{Edge, forward};

pub(crate) struct Site {
    pub certificate: Arc<CertifiedKey>,
    pub https_redirect: bool,
    /// What this site adds to `CDN-Loop`.
    pub loop_mark: HeaderValue,
    routes: Vec<Route>,
}

pub(crate) struct Route {
    path: PathPattern,
    pub filters: Vec<Arc<Plugin>>,
    pub scope: Arc<Scope>,
    pub producer: Arc<Producer>,
}

pub(crate) enum Producer {
    Origin(Arc<OriginRoute>),
    Handler(Arc<Plugin>),
}

impl Source for Producer {
    async fn fetch(&self, request: &Parts, body: Body, fill: Option<(&Key, Tier)>) -> Result<Response, Refusal> {
        match self {
            Self::Origin(origin) => Box::pin(origin.fetch(request, body, fill)).await,
            Self::Handler(plugin) => Ok(plugin.handle(request, body, forward::is_https(request)).await?),
        }
    }
}

impl Site {
    pub async fn prepare(edge: &Edge, deployment: &Deployment, downloads: &Plugins) -> Result<Self> {
        let (site, id) = (&deployment.site, deployment.site.id());
        let mut plugins = BTreeMap::new();
        for (name, spec) in &site.spec.plugins {
            let program = edge.plugins.program(spec.wasm, downloads.get(&site.tenant, spec.wasm)).await;
            let program = program.with_context(|| format!("plugin {name}"))?;
            plugins.insert(name, Arc::new(Plugin::new(&edge.plugins, program, &id, name, spec)));
        }
        let plugin = |name| plugins.get(name).cloned().with_context(|| format!("there is no plugin {name}"));

        let mut routes = Vec::new();
        for (index, (route, origin)) in site.spec.routes.iter().zip(edge.tiers.routes(site)).enumerate() {
            let (scope, producer) = match site.spec.producer(index)? {
                Named::Origin(..) => {
                    origin.map(|origin| (origin.scope.clone(), Producer::Origin(origin))).context("no origin")?
                }
                Named::Handler(name, spec) => {
                    let producer = format!("handler {} {}", spec.wasm, serde_json::to_string(&spec.config)?);
                    let scope = Scope::new(site, &producer, (&route.share).into(), edge.tiers.marks(&id));
                    (Arc::new(scope), Producer::Handler(plugin(name)?))
                }
            };
            let filters = route.plugins.iter().map(plugin).collect::<Result<_>>()?;
            routes.push(Route { path: route.path.clone(), filters, scope, producer: Arc::new(producer) });
        }

        let pem = deployment.certificate.as_ref().context("it came without a certificate")?;
        Ok(Self {
            certificate: selvedge_net::tls::certified_key(&pem.certificate, &pem.key)
                .map_err(|error| anyhow!(error))?,
            https_redirect: site.spec.https_redirect,
            loop_mark: format!("selvedge-{:x}", site.epoch).try_into()?,
            routes,
        })
    }

    /// A path that could be read as belonging to either of two routes is refused, since one may have a filter that
    /// guards it.
    #[inline]
    pub fn route(&self, path: &str) -> Result<&Route, Refusal> {
        let first_match = |path: &[u8]| self.routes.iter().position(|route| route.path.matches(path));
        let path = RoutePath::new(path);
        let found = first_match(&path.decoded);
        if path.resolved.is_some_and(|resolved| first_match(&resolved) != found) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "The dot segments in the path make it ambiguous."));
        }
        found
            .map(|index| &self.routes[index])
            .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "No route has this path."))
    }
}
