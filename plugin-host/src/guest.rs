//! What one instance may see and use. It has no files, sockets, environment or outgoing requests.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;
use selvedge_model::ConfigValue;
use selvedge_net::fields;
use wasmtime::ResourceLimiter;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};
use wasmtime_wasi_io::IoView;

use crate::bindings::selvedge::plugin::config;
use crate::heads::{Heads, MAX_HEAD_BYTES};

/// Together with the limit on a head, this bounds the host memory that a guest can hold.
const MAX_RESOURCES: usize = 1024;
const MAX_RANDOM_BYTES: u64 = 64 * 1024;

pub(crate) type Config = Arc<BTreeMap<String, ConfigValue>>;

pub(crate) struct Guest {
    pub table: ResourceTable,
    pub heads: Heads,
    pub memory: Memory,
    config: Config,
    /// Made on first use: seeding its generators costs more than all else in a small request.
    wasi: Option<Box<WasiCtx>>,
    http: WasiHttpCtx,
    hooks: Hooks,
}

impl Guest {
    pub fn new(config: Config, memory_bytes: usize) -> Self {
        let (mut table, mut http) = (ResourceTable::new(), WasiHttpCtx::new());
        table.set_max_capacity(MAX_RESOURCES);
        http.set_field_size_limit(MAX_HEAD_BYTES);
        let memory = Memory { left: memory_bytes, refused: false };
        Self { table, heads: Heads::default(), memory, config, wasi: None, http, hooks: Hooks }
    }
}

impl config::Host for Guest {
    fn get(&mut self, key: String) -> Option<String> {
        self.config.get(&key).map(|value| value.0.clone())
    }
}

impl IoView for Guest {
    fn table(&mut self) -> &mut ResourceTable {
        &mut self.table
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let ctx = self.wasi.get_or_insert_with(|| {
            let mut builder = WasiCtx::builder();
            builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(MAX_RANDOM_BYTES);
            Box::new(builder.build())
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.hooks, table: &mut self.table, ctx: &mut self.http }
    }
}

struct Hooks;

type Sending = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Hooks {
    fn is_forbidden_header(&mut self, name: &HeaderName) -> bool {
        fields::is_hop_by_hop(name) || fields::is_internal(name)
    }

    fn send_request(
        &mut self,
        _: http::Request<WasiBody>,
        _: Option<RequestOptions>,
        _: Sending,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Sending), Error>> + Send> {
        Box::new(async { Err(Error::HttpRequestDenied) })
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        8
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        64 * 1024
    }
}

/// One allowance for all of a component's memories and tables.
pub(crate) struct Memory {
    left: usize,
    pub refused: bool,
}

impl Memory {
    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes);
        self.left = left.unwrap_or(self.left);
        self.refused = left.is_none();
        left.is_some()
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.take(desired.saturating_sub(current)))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(self.take(desired.saturating_sub(current).saturating_mul(size_of::<usize>())))
    }
}
