//! What one instance may see and use. It has no files, sockets or environment.

use std::sync::Arc;

use parking_lot::Mutex;
use selvedge_net::Trace;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, StreamContext};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};
use wasmtime_wasi_io::IoView;

use crate::Around;
use crate::heads::{Heads, MAX_HEAD_BYTES};
use crate::log::{Pen, Printer, SharedPen, Stream};
use crate::plugin::Setup;
use crate::share::Room;
use crate::transform::Pipe;

/// Together with the limit on a head, this bounds the host memory that a guest can hold.
const MAX_RESOURCES: usize = 1024;
/// A reused instance that holds more than this is leaking them, and is retired before that fails a request.
const MAX_KEPT_RESOURCES: usize = 256;
const MAX_RANDOM_BYTES: u64 = 64 * 1024;

pub(crate) struct Guest {
    pub table: ResourceTable,
    pub heads: Heads,
    pub room: Room,
    pub call: Call,
    pub pipe: Option<Box<Pipe>>,
    /// Made on first use: seeding its generators costs more than all else in a small request.
    wasi: Option<Box<WasiCtx>>,
    http: WasiHttpCtx,
}

/// What belongs to the call in progress.
pub(crate) struct Call {
    pub setup: Arc<Setup>,
    pub around: Around,
    pub subrequests: u32,
    /// Made on first use. Standard streams keep it from one call to the next.
    pen: Option<SharedPen>,
}

impl Call {
    fn new_pen(&self) -> Pen {
        Pen::new(self.setup.clone(), self.trace().cloned())
    }

    pub fn trace(&self) -> Option<&Trace> {
        self.around.as_ref()?.trace()
    }

    pub fn pen(&mut self) -> &SharedPen {
        let pen = self.pen.take().unwrap_or_else(|| Arc::new(Mutex::new(self.new_pen())));
        self.pen.insert(pen)
    }

    #[inline]
    pub fn begin(&mut self, around: Around) {
        (self.around, self.subrequests) = (around, 0);
        if let Some(pen) = &self.pen {
            *pen.lock() = self.new_pen();
        }
    }

    /// The surroundings hold the site, which must not be kept alive by one of its own idle instances.
    #[inline]
    pub fn end(&mut self) {
        self.around = None;
        self.pen.as_ref().inspect(|pen| pen.lock().flush());
    }
}

impl Guest {
    pub fn new(setup: Arc<Setup>, room: Room, around: Around) -> Self {
        let (mut table, mut http) = (ResourceTable::new(), WasiHttpCtx::new());
        table.set_max_capacity(MAX_RESOURCES);
        http.set_field_size_limit(MAX_HEAD_BYTES);
        let call = Call { setup, around, subrequests: 0, pen: None };
        Self { table, heads: Heads::default(), room, call, pipe: None, wasi: None, http }
    }

    /// Breaks the bodies that the guest has left unfinished, which would otherwise end as if they were whole. True if
    /// the instance is fit for another request.
    #[inline]
    pub fn tidy_up(&mut self) -> bool {
        self.call.end();
        self.pipe = None;
        let (mut resources, mut unfinished) = (0, false);
        for resource in self.table.iter_mut() {
            resources += 1;
            if let Some(body) = resource.downcast_mut::<HostOutgoingBody>() {
                std::mem::replace(body, HostOutgoingBody::new(StreamContext::Response, None, 1, 1).0).abort();
                unfinished = true;
            }
        }
        !unfinished && resources <= MAX_KEPT_RESOURCES
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.tidy_up();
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
            let (mut builder, pen) = (WasiCtx::builder(), self.call.pen());
            builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(MAX_RANDOM_BYTES);
            builder.stdout(Printer(pen.clone(), Stream::Output)).stderr(Printer(pen.clone(), Stream::Error));
            Box::new(builder.build())
        });
        WasiCtxView { ctx, table: &mut self.table }
    }
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { hooks: &mut self.call, table: &mut self.table, ctx: &mut self.http }
    }
}
