//! A site version, compiled so that a request has nothing left to work out.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use selvedge_cache::{Scope, Served, Source};
use selvedge_model::{Destination, Digest, Name, PluginSpec, Producer, ProfileField, RoutePath, Server, SiteVersion};
use selvedge_net::tls::LazyKey;
use selvedge_net::{Pace, Refusal, Response, Trace};
use selvedge_origin_shield::Upstreams;
use selvedge_plugin_host::{Plugin, Program};

use crate::rollout::Part;
use crate::route::{Maker, Route, Stage};
use crate::tenants::Gate;
use crate::{Edge, rules};

pub(crate) struct Site {
    pub upstreams: Arc<Upstreams>,
    /// From the fleet's own authority.
    pub certificate: Option<LazyKey>,
    pub gate: Arc<Gate>,
    pub part: Option<Box<Part>>,
    /// What this site adds to `CDN-Loop`.
    pub loop_mark: HeaderValue,
    /// For plugins' requests.
    pub origins: BTreeMap<Name, Outlet>,
    pub listed: BTreeMap<Server, Outlet>,
    /// Some route does.
    pub prefetches: bool,
    pub prefetch_pace: Pace,
    error_page: Option<Bytes>,
    routes: Vec<Route>,
}

/// The way to one of the site's destinations, and its part of the cache.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub scope: Arc<Scope>,
    pub source: Arc<dyn Source>,
}

pub(crate) struct Installed {
    pub plugin: Arc<Plugin>,
    pub profile: Vec<(Name, ProfileField)>,
    /// Some of those come from a table.
    pub looks_up: bool,
}

pub type Programs = BTreeMap<Digest, Arc<Program>>;

/// All that decides a plugin's output besides its request. Limits do not.
fn identity(site: &SiteVersion, spec: &PluginSpec) -> Result<String> {
    let profile: Vec<_> = spec.profile.iter().map(|name| site.spec.profile_field(name)).collect();
    let data = spec.bindings().next().map(|_| (site.data_since, spec.bindings().collect::<Vec<_>>()));
    Ok(serde_json::to_string(&(
        data,
        spec.wasm,
        &spec.config,
        &spec.secrets,
        &spec.hosts,
        &spec.query,
        &spec.types,
        profile,
    ))?)
}

/// All that decides what a plugin's own requests are answered with.
fn reach(site: &SiteVersion) -> Result<Digest> {
    let plugins = site.spec.plugins.iter().map(|(name, spec)| Ok((name, identity(site, spec)?)));
    let shaping: Vec<_> = site.spec.rules.iter().filter(|rule| rule.shapes_requests()).collect();
    let all = (&site.origins_since, site.data_since, &site.spec.routes, shaping, plugins.collect::<Result<Vec<_>>>()?);
    Ok(Digest::of(serde_json::to_vec(&all)?))
}

impl Site {
    /// `source` is given a place among the site's destinations.
    pub fn new(
        edge: &Edge,
        upstreams: Arc<Upstreams>,
        programs: &Programs,
        source: impl Fn(usize) -> Option<Arc<dyn Source>>,
    ) -> Result<Self> {
        let (site, mut plugins) = (upstreams.version.clone(), BTreeMap::new());
        for (name, spec) in &site.spec.plugins {
            let program = programs.get(&spec.wasm).context("a plugin is missing")?.clone();
            let profile = spec.profile.iter().filter_map(|name| Some((name.clone(), site.spec.profile_field(name)?)));
            let plugin = Arc::new(Plugin::new(&edge.plugins, program, &site.id(), name, spec));
            let profile: Vec<_> = profile.collect();
            let looks_up = profile.iter().any(|(_, field)| field.key.is_some());
            plugins.insert(name, Arc::new(Installed { plugin, profile, looks_up }));
        }
        let plugin = |name| plugins.get(name).cloned().with_context(|| format!("there is no plugin {name}"));
        let reach = programs.values().any(|program| program.fetches).then(|| reach(&site)).transpose()?;
        let stage = |installed: Arc<Installed>, input: &str| {
            let reach = reach.filter(|_| installed.plugin.program.fetches);
            let producer = format!("{input} {} {reach:?}", identity(&site, installed.plugin.spec())?);
            anyhow::Ok(Stage { scope: Arc::new(Scope::new(&site, &producer, upstreams.marks.clone())), installed })
        };

        let (mut routes, mut origins, mut listed) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for (index, destination) in site.spec.destinations().into_iter().enumerate() {
            let outlet =
                destination.and_then(|it| Some(Outlet { scope: upstreams.scope(index, it), source: source(index)? }));
            let Some(route) = site.spec.routes.get(index) else {
                match destination.zip(outlet).context("a destination is missing")? {
                    (Destination::Origin(name), outlet) => origins.insert(name.clone(), outlet),
                    (Destination::Listed(server), outlet) => listed.insert(server.clone(), outlet),
                    (Destination::Bucket(_), _) => None,
                };
                continue;
            };
            let maker = match site.spec.producer(index)? {
                Producer::Origin(..) | Producer::Bucket(_) => Maker::Origin(outlet.context("an origin is missing")?),
                Producer::Handler(name, _) => Maker::Handler(stage(plugin(name)?, "handler")?),
                Producer::Aggregator(name, _) => Maker::Aggregator(stage(plugin(name)?, "aggregator")?),
            };
            let mut built =
                Route { path: route.path.clone(), index, filters: Vec::new(), maker, transforms: Vec::new() };
            for name in &route.plugins {
                let installed = plugin(name)?;
                if installed.plugin.program.is_transform() {
                    built.transforms.push(stage(installed.clone(), built.scope(built.transforms.len()).as_str())?);
                }
                built.filters.extend(Some(installed).filter(|installed| installed.plugin.program.is_filter()));
            }
            routes.push(built);
        }
        Ok(Self {
            certificate: None,
            gate: edge.gates.of(&site.tenant),
            part: None,
            prefetches: site.spec.routes.iter().any(|route| route.prefetch || route.video.is_some()),
            prefetch_pace: Pace::default(),
            loop_mark: format!("selvedge-{:x}", site.epoch).try_into()?,
            error_page: site.spec.error_page.clone().map(Bytes::from),
            upstreams,
            origins,
            listed,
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
        Trace::note(request, || {
            let (kind, name) = match self.upstreams.version.spec.producer(index) {
                Ok(Producer::Origin(name, _)) => ("origin", name),
                Ok(Producer::Bucket(bucket)) => ("bucket", &bucket.name),
                Ok(Producer::Handler(name, _)) => ("handler", name),
                Ok(Producer::Aggregator(name, _)) => ("aggregator", name),
                Err(fault) => return fault.message,
            };
            format!("route {} leads to the {kind} {name}", self.routes[index].path)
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
