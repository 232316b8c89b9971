//! The edge's side of one call to a plugin: who is asking, and what the output has been made from.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Version};
use parking_lot::Mutex;
use selvedge_cache::{Key, Lineage, Scope};
use selvedge_model::data::{DataName, Row, Subject};
use selvedge_net::{Request, Response, Trace};
use selvedge_plugin_host::{Around, ClientFacts, FetchError, Surroundings, Visit};
use selvedge_store_client::{Handle, Outcome};

use crate::Edge;
use crate::profile::{Known, Profile};
use crate::site::{Installed, Site};

/// The request that a plugin runs for.
#[derive(Clone)]
pub(crate) struct Caller {
    pub edge: Arc<Edge>,
    pub site: Arc<Site>,
    pub authority: HeaderValue,
    pub https: bool,
    pub client: IpAddr,
    pub trace: Option<Trace>,
    version: Version,
    /// The outputs that are waiting for this request, each with whether it is for a read. A visitor's has none.
    pub ancestors: Vec<(bool, Key)>,
    /// How many requests have been sent for the first of them.
    pub descendants: Arc<AtomicU32>,
    pub is_visitor: bool,
}

impl Caller {
    pub fn new(edge: &Arc<Edge>, site: &Arc<Site>, visit: &Visit) -> Self {
        Self {
            edge: edge.clone(),
            site: site.clone(),
            authority: visit.authority.clone(),
            https: visit.https,
            client: visit.client,
            trace: Trace::of(&visit.head).cloned(),
            version: visit.head.version,
            ancestors: Vec::new(),
            descendants: Arc::default(),
            is_visitor: true,
        }
    }

    #[inline]
    pub fn for_filter(edge: &Arc<Edge>, site: &Arc<Site>, visit: &Visit, installed: &Arc<Installed>) -> Around {
        (installed.plugin.program.looks_around || Trace::of(&visit.head).is_some()).then(|| {
            let (caller, profile) =
                (Self::new(edge, site, visit), Profile::of(&installed.profile, visit, Known::Place(&edge.place.geo)));
            Job { caller, installed: installed.clone(), profile, output: None }.begin(
                Sight::Client,
                &visit.head.method,
                None,
            ) as _
        })
    }
}

/// What a plugin is to do. It may be called more than once for that.
#[derive(Clone)]
pub(crate) struct Job {
    pub caller: Caller,
    pub installed: Arc<Installed>,
    pub profile: Profile,
    /// Where its output is cached. A filter has none.
    pub output: Option<(Arc<Scope>, Key)>,
}

/// What a plugin may know of the visitor.
#[derive(PartialEq, Eq)]
pub(crate) enum Sight {
    Client,
    Profile,
}

impl Job {
    pub fn url(&self) -> &str {
        self.output.as_ref().map_or("", |(_, key)| key.url())
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.output.as_ref().map(|(scope, key)| Lineage::begin(scope, key))
    }

    /// Two visitors can enter a cycle at different places, and neither would find itself among its own ancestors.
    pub fn may_wait(&self) -> bool {
        self.caller.is_visitor || !self.installed.plugin.program.fetches
    }

    pub fn begin(&self, sight: Sight, method: &Method, lineage: Option<Lineage>) -> Arc<Call> {
        Arc::new(Call { job: self.clone(), sight, is_read: method.is_safe(), lineage: Mutex::new(lineage) })
    }
}

pub(crate) struct Call {
    pub job: Job,
    pub is_read: bool,
    pub sight: Sight,
    /// Until the output's head is there.
    lineage: Mutex<Option<Lineage>>,
}

impl Call {
    pub fn seal(&self) -> Option<Lineage> {
        self.lineage.lock().take()
    }

    /// Records a source. The head of an output cannot take in one that is read after it, so that output is not kept.
    pub fn record(&self, is_read: bool, add: impl FnOnce(&mut Lineage)) {
        match (&mut *self.lineage.lock(), &self.job.output) {
            (Some(lineage), _) => add(lineage),
            (None, Some((scope, key))) if is_read && self.is_read => scope.void_derived(key),
            (None, _) => {}
        }
    }
}

impl Surroundings for Call {
    fn fetch(self: Arc<Self>, request: Request) -> BoxFuture<'static, Result<Response, FetchError>> {
        Box::pin(self.subrequest(request))
    }

    fn profile(&self, field: &str) -> Option<String> {
        self.job.profile.get(field)
    }

    fn client(&self) -> Option<ClientFacts> {
        let Caller { edge, client, version, is_visitor, .. } = &self.job.caller;
        (self.sight == Sight::Client && *is_visitor).then(|| ClientFacts {
            address: client.to_string(),
            country: edge.place.geo.country(*client).map(str::to_owned),
            protocol: format!("{version:?}"),
            pop: edge.place.pop.to_string(),
        })
    }

    fn trace(&self) -> Option<&Trace> {
        self.job.caller.trace.as_ref()
    }

    fn open(&self, name: &DataName) -> Outcome<Handle> {
        self.job.caller.edge.open(&self.job.caller.site, name)
    }

    fn depends_on(&self, name: &DataName, subjects: &[Subject], quality: f64) {
        self.record(true, |lineage| {
            lineage.add_data(
                &subjects.iter().chain([&Subject::All]).map(|subject| name.tag(*subject)).collect::<Vec<_>>(),
                quality,
            );
        });
    }

    fn rows<'a>(
        &'a self,
        table: &'a Handle,
        keys: Vec<String>,
        seconds: u32,
    ) -> BoxFuture<'a, Outcome<Vec<Option<Row>>>> {
        Box::pin(self.job.caller.edge.rows(&self.job.caller.site, table, keys, seconds))
    }

    fn forget_rows(&self, table: &Handle, keys: Vec<String>) {
        self.job.caller.edge.forget_rows(&self.job.caller.site, table, keys);
    }
}
