//! The wasmtime engines, and what is linked for guests.

use std::sync::Arc;

use selvedge_model::PluginLimits;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::bindings::Aggregates;
use crate::guest::Guest;
use crate::meter::Ticker;

/// How many instances an engine can have at once. Each takes address space, and memory only as it is used.
const INSTANCES: u32 = PluginLimits::MOST.tenant_instances;
/// The memory of a finished instance is reset by copying up to this much, which is cheaper than faulting it in again.
const KEEP_RESIDENT: usize = 1 << 20;

/// What a trap's backtrace shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backtraces {
    Functions,
    /// Finding them means reading the guest's debug information on a serving thread, so this is not for strangers.
    Lines,
}

/// Each has an engine of its own, because support for WASI 0.3's concurrency makes every call slower.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Blocking,
    Concurrent,
}

impl Dialect {
    pub const ALL: [Self; 2] = [Self::Blocking, Self::Concurrent];

    /// All that compiled code depends on.
    pub fn config(self, backtraces: Backtraces) -> Config {
        let details = match backtraces {
            Backtraces::Functions => WasmBacktraceDetails::Disable,
            Backtraces::Lines => WasmBacktraceDetails::Enable,
        };
        let mut config = Config::new();
        config.epoch_interruption(true).concurrency_support(self == Self::Concurrent).wasm_backtrace_details(details);
        config
    }
}

pub(crate) struct Runtime {
    pub engine: Engine,
    pub linker: Linker<Guest>,
    pub ticker: Arc<Ticker>,
}

impl Runtime {
    pub fn new(dialect: Dialect, backtraces: Backtraces) -> wasmtime::Result<Arc<Self>> {
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(INSTANCES)
            .total_core_instances(INSTANCES * 32)
            .total_memories(INSTANCES)
            .total_tables(INSTANCES * 4)
            .total_stacks(INSTANCES)
            .max_core_instances_per_component(256)
            .max_memories_per_component(8)
            .max_tables_per_component(16)
            .max_tables_per_module(4)
            .table_elements(100_000)
            .max_memory_size((PluginLimits::MOST.memory_mb as usize) << 20)
            .linear_memory_keep_resident(KEEP_RESIDENT)
            .table_keep_resident(64 * 1024)
            .pagemap_scan(Enabled::Auto);
        let engine = Engine::new(dialect.config(backtraces).allocation_strategy(pool))?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        if dialect == Dialect::Concurrent {
            wasmtime_wasi::p3::add_to_linker(&mut linker)?;
            wasmtime_wasi_http::p3::add_to_linker(&mut linker)?;
        }
        Aggregates::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        crate::keyvalue::Imports::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        // Streams again, in a form that needs no WASI context: most handlers then never make one.
        linker.allow_shadowing(true);
        wasmtime_wasi_io::add_to_linker_async(&mut linker)?;
        Ok(Arc::new(Self { ticker: Ticker::start(engine.clone())?, engine, linker }))
    }
}
