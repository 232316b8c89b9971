//! A node's programs, and what its tenants and sites have across deploys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use arc_swap::ArcSwap;
use bytes::Bytes;
use parking_lot::Mutex;
use selvedge_model::api::PluginActivity;
use selvedge_model::{Digest, Name, PluginLimits, SiteId};
use selvedge_net::Throttle;
use tokio::sync::Semaphore;

use crate::artifact::{Intact, Shelf};
use crate::engine::{Dialect, Runtime};
use crate::share::{SiteShare, Tenant};
use crate::{Backtraces, Program, Unfit, compiler};

/// How many tenants can have a plugin compiled at once. Each compiler uses all the idle cores.
const COMPILERS: usize = 2;

pub struct Host {
    shelf: Shelf,
    backtraces: Backtraces,
    /// By dialect. Made on first use, so that a node without plugins pays nothing.
    runtimes: [OnceLock<Result<Arc<Runtime>, Unfit>>; 2],
    programs: Registry<Digest, Program>,
    compilers: Semaphore,
    tidying: Throttle,
    limits: Arc<ArcSwap<PluginLimits>>,
    tenants: Registry<Name, Tenant>,
    sites: Registry<SiteId, SiteShare>,
}

/// Finds things for as long as somebody else holds them.
struct Registry<K, V>(Mutex<BTreeMap<K, Weak<V>>>);

impl<K: Ord + Clone, V> Registry<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    fn get_or(&self, key: &K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut all = self.0.lock();
        all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let made = Arc::new(make());
            if all.insert(key.clone(), Arc::downgrade(&made)).is_none() && all.len().is_multiple_of(256) {
                all.retain(|_, value| value.strong_count() > 0);
            }
            made
        })
    }
}

impl Host {
    /// Compiled plugins are kept in `folder`.
    pub fn new(folder: PathBuf, backtraces: Backtraces) -> Arc<Self> {
        Arc::new(Self {
            shelf: Shelf(folder),
            backtraces,
            runtimes: Default::default(),
            programs: Registry::new(),
            compilers: Semaphore::new(COMPILERS),
            tidying: Throttle::default(),
            limits: Arc::default(),
            tenants: Registry::new(),
            sites: Registry::new(),
        })
    }

    pub fn set_limits(&self, limits: PluginLimits) {
        self.limits.store(Arc::new(limits));
    }

    /// Does its work off the serving threads. `bytes` is awaited only if this node has never compiled the digest.
    pub async fn program<E: From<Unfit>>(
        self: &Arc<Self>,
        tenant: &Name,
        digest: Digest,
        bytes: impl Future<Output = Result<Bytes, E>>,
    ) -> Result<Arc<Program>, E> {
        if let Some(program) = self.compiled_before(digest).await? {
            return Ok(program);
        }
        // A tenant waits in line with one plugin at a time, so that its hundred cannot hold up another's one.
        let tenant = self.tenant(tenant);
        let _turn = tenant.compiling.lock().await;
        if let Some(program) = self.compiled_before(digest).await? {
            return Ok(program);
        }
        let (bytes, _place) = (bytes.await?, self.compilers.acquire().await);
        let artifact = compiler::compile(&bytes, self.backtraces).await?;
        let loading = self.aside(move |host| {
            let mut artifact = Intact::check(artifact).ok_or(Unfit::Host("the compiler's output is cut".to_owned()))?;
            if host.tidying.allows() {
                host.shelf.tidy(|digest| host.programs.get(&digest).is_some());
            }
            host.shelf.put(digest, &mut artifact);
            host.load(digest, &artifact)
        });
        Ok(loading.await?)
    }

    async fn compiled_before(self: &Arc<Self>, digest: Digest) -> Result<Option<Arc<Program>>, Unfit> {
        // Each holds a whole artifact in memory for a moment.
        static READING: Semaphore = Semaphore::const_new(4);
        if let Some(program) = self.programs.get(&digest) {
            return Ok(Some(program));
        }
        let _place = READING.acquire().await;
        self.aside(move |host| match host.shelf.take(digest).map(|artifact| host.load(digest, &artifact)) {
            Some(Err(Unfit::Invalid(_))) => Ok(None),
            loaded => loaded.transpose(),
        })
        .await
    }

    async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, Unfit> + Send + 'static,
    ) -> Result<T, Unfit> {
        let host = self.clone();
        tokio::task::spawn_blocking(move || work(&host)).await.map_err(|panic| Unfit::Host(panic.to_string()))?
    }

    fn load(&self, digest: Digest, artifact: &Intact) -> Result<Arc<Program>, Unfit> {
        let runtime = self.runtime(artifact.dialect)?;
        let component = artifact.load(&runtime.engine).map_err(|error| Unfit::Invalid(format!("{error:#}")))?;
        let program = Program::link(runtime, &component)?;
        Ok(self.programs.get_or(&digest, || program))
    }

    fn runtime(&self, dialect: Dialect) -> Result<Arc<Runtime>, Unfit> {
        let start = || Runtime::new(dialect, self.backtraces).map_err(|error| Unfit::Host(format!("{error:#}")));
        self.runtimes[dialect as usize].get_or_init(start).clone()
    }

    fn tenant(&self, name: &Name) -> Arc<Tenant> {
        self.tenants.get_or(name, || Tenant::new(self.limits.clone()))
    }

    pub(crate) fn share(&self, site: &SiteId) -> Arc<SiteShare> {
        self.sites.get_or(site, || SiteShare::new(site.clone(), self.tenant(&site.tenant)))
    }

    /// What the site's plugins have logged and counted here. `node` is this one.
    pub fn activity(&self, site: &SiteId, node: &Name) -> PluginActivity {
        self.sites.get(site).map(|share| share.journal.activity(node)).unwrap_or_default()
    }

    /// How many calls to the site's plugins have failed here.
    pub fn failures(&self, site: &SiteId) -> u64 {
        self.sites.get(site).map_or(0, |share| share.journal.sum(crate::log::FAILURES))
    }

    pub fn forget_log(&self, site: &SiteId) {
        self.sites.get(site).inspect(|share| share.journal.forget_lines());
    }
}
