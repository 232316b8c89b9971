//! The wasmtime engine, and compiling for it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use selvedge_model::{Digest, Name, PluginSpec, SiteId};
use tokio::sync::Semaphore;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

use crate::bindings::Imports;
use crate::guest::Guest;
use crate::meter::{Ticker, Turns};
use crate::{Program, Unfit};

/// How many instances a node can have at once. Each takes address space, and memory only as it is used.
const INSTANCES: u32 = 4096;
/// How many of them one site can have.
const SITE_INSTANCES: usize = 1024;
/// The memory of a finished instance is reset by copying up to this much, which is cheaper than faulting it in again.
const KEEP_RESIDENT: usize = 1 << 20;

pub struct Host {
    /// Made on first use, so that a node without plugins pays nothing.
    runtime: OnceLock<Result<Arc<Runtime>, Unfit>>,
    /// Recent ones, so that a new site version compiles only the plugins that changed.
    programs: moka::sync::Cache<Digest, Arc<Program>>,
    compilers: Arc<Semaphore>,
    turns: Mutex<BTreeMap<Name, Arc<Turns>>>,
    places: Mutex<BTreeMap<SiteId, Arc<Semaphore>>>,
}

pub(crate) struct Runtime {
    pub engine: Engine,
    pub linker: Linker<Guest>,
    pub ticker: Arc<Ticker>,
}

impl Host {
    pub fn new() -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            runtime: OnceLock::new(),
            programs: moka::sync::Cache::builder()
                .max_capacity(256)
                .eviction_policy(moka::policy::EvictionPolicy::lru())
                .time_to_idle(Duration::from_secs(3600))
                .build(),
            compilers: Arc::new(Semaphore::new((cores / 2).max(2))),
            turns: Mutex::default(),
            places: Mutex::default(),
        })
    }

    /// Compiles off the serving threads. `bytes` is awaited only if the digest is new.
    pub async fn program<E: From<Unfit>>(
        self: &Arc<Self>,
        digest: Digest,
        bytes: impl Future<Output = Result<Bytes, E>>,
    ) -> Result<Arc<Program>, E> {
        if let Some(program) = self.programs.get(&digest) {
            return Ok(program);
        }
        let (bytes, host) = (bytes.await?, self.clone());
        let permit = self.compilers.clone().acquire_owned().await;
        let compiling = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let runtime =
                host.runtime.get_or_init(|| Runtime::new().map_err(|error| Unfit::Host(format!("{error:#}"))));
            let compile = || Program::compile(runtime.clone()?, &bytes).map(Arc::new);
            host.programs.try_get_with(digest, compile).map_err(Arc::unwrap_or_clone)
        });
        Ok(compiling.await.map_err(|panic| Unfit::Invalid(panic.to_string()))??)
    }

    pub(crate) fn places(&self, site: &SiteId) -> Arc<Semaphore> {
        self.places.lock().entry(site.clone()).or_insert_with(|| Arc::new(Semaphore::new(SITE_INSTANCES))).clone()
    }

    pub(crate) fn turns(&self, tenant: &Name) -> Arc<Turns> {
        self.turns.lock().entry(tenant.clone()).or_default().clone()
    }
}

impl Runtime {
    fn new() -> wasmtime::Result<Arc<Self>> {
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(INSTANCES)
            .total_core_instances(INSTANCES * 16)
            .total_memories(INSTANCES)
            .total_tables(INSTANCES * 2)
            .total_stacks(INSTANCES)
            .max_core_instances_per_component(256)
            .max_memories_per_component(8)
            .max_tables_per_component(16)
            .max_tables_per_module(4)
            .table_elements(100_000)
            .max_memory_size((PluginSpec::MAX_MEMORY_MB as usize) << 20)
            .linear_memory_keep_resident(KEEP_RESIDENT)
            .table_keep_resident(64 * 1024)
            .pagemap_scan(Enabled::Auto);
        let mut config = Config::new();
        config.allocation_strategy(pool).epoch_interruption(true);
        let engine = Engine::new(&config)?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        Imports::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        // Streams again, in a form that needs no WASI context: most handlers then never make one.
        linker.allow_shadowing(true);
        wasmtime_wasi_io::add_to_linker_async(&mut linker)?;
        Ok(Arc::new(Self { ticker: Ticker::start(engine.clone())?, engine, linker }))
    }
}
