//! Running a plugin as a transform: one body in, and one out.
//!
//! Output is held back while that costs no time, so that a small one goes out whole and with its length.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use selvedge_net::{Body, Response};
use tokio::sync::{mpsc, oneshot};
use wasmtime::component::Resource;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::bindings::selvedge::plugin::{http as wit, streams};
use crate::guest::Guest;
use crate::heads::Heads;
use crate::output::Head;
use crate::program::Signature;
use crate::{Around, Failure, Plugin};

const CHUNK_BYTES: usize = 64 * 1024;
const MAX_WRITE_BYTES: usize = 16 << 20;
const MAX_HELD_BYTES: usize = 1 << 20;
/// How long held output waits for more input before it is sent.
const LINGER: Duration = Duration::from_millis(10);

pub(crate) struct Transform;

impl Signature for Transform {
    const INTERFACE: &str = "selvedge:plugin/transformer@0.1.1";
    const FUNCTION: &str = "transform";
    type Params = (String, Resource<wit::Response>, Resource<streams::Body>);
    type Results = (Result<(), String>,);
}

pub(crate) struct Pipe {
    input: Body,
    unread: Bytes,
    passes: bool,
    held: Vec<u8>,
    outlet: Outlet,
}

enum Outlet {
    /// The head has not been sent.
    Closed(oneshot::Sender<Head>),
    /// `None` ends the body. Without that it has broken off.
    Open(mpsc::Sender<Option<Bytes>>),
}

impl Plugin {
    /// `input` has no content coding, and none of the fields that describe its bytes.
    pub async fn transform(
        self: &Arc<Self>,
        url: String,
        input: Response,
        around: Around,
    ) -> Result<Response, Failure> {
        let (sender, receiver) = oneshot::channel();
        let trace = around.as_ref().and_then(|around| around.trace()).cloned();
        let outcome = self.output(self.clone().call_transform(url, input, around, sender), receiver, true).await;
        self.tell(trace.as_ref(), outcome.as_ref().map(|_| "transformed the response"));
        outcome
    }

    async fn call_transform(
        self: Arc<Self>,
        url: String,
        input: Response,
        around: Around,
        head: oneshot::Sender<Head>,
    ) -> Result<(), Failure> {
        let (mut slot, (parts, input)) = (None, input.into_parts());
        let call = async {
            let instance = self.instance(&mut slot, around).await?;
            let function = self.program.transform.as_ref().ok_or(Failure::NoResponse)?.of(instance)?;
            let (guest, outlet) = (instance.store.data_mut(), Outlet::Closed(head));
            guest.pipe = Some(Box::new(Pipe { input, unread: Bytes::new(), passes: false, held: Vec::new(), outlet }));
            guest.heads.begin_call(true);
            (guest.heads.status, guest.heads.response) = (parts.status, parts.headers);
            let arguments = (url, Resource::new_borrow(0), Resource::new_borrow(0));
            function.call_async(&mut instance.store, arguments).await?.0.map_err(Failure::Reported)?;
            let guest = instance.store.data_mut();
            guest.pipe.take().ok_or(Failure::NoResponse)?.finish(&guest.heads).await
        };
        let outcome = self.metered(std::pin::pin!(call)).await;
        self.conclude(outcome, slot)
    }
}

fn head_of(heads: &Heads, body: WasiBody) -> Head {
    let mut response = http::Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (heads.status, heads.response.clone());
    Ok(response)
}

impl Pipe {
    async fn read(&mut self, heads: &Heads) -> Result<Option<Bytes>, Failure> {
        while self.unread.is_empty() {
            let frame = if self.held.is_empty() {
                self.input.frame().await
            } else {
                let patience = if matches!(self.outlet, Outlet::Closed(_)) { LINGER } else { LINGER / 10 };
                let Ok(frame) = tokio::time::timeout(patience, self.input.frame()).await else {
                    self.flush(heads).await;
                    continue;
                };
                frame
            };
            match frame.transpose().map_err(|_| Failure::Input)? {
                Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                None => {
                    self.input = Body::empty();
                    return Ok(None);
                }
            }
        }
        Ok(Some(self.unread.split_to(self.unread.len().min(CHUNK_BYTES))))
    }

    async fn write(&mut self, heads: &Heads, bytes: Vec<u8>) {
        if self.held.is_empty() {
            self.held = bytes;
        } else {
            self.held.extend_from_slice(&bytes);
        }
        if self.held.len() >= if matches!(self.outlet, Outlet::Closed(_)) { MAX_HELD_BYTES } else { CHUNK_BYTES } {
            self.flush(heads).await;
        }
    }

    async fn flush(&mut self, heads: &Heads) {
        if let Outlet::Closed(_) = self.outlet {
            let (sender, mut chunks) = mpsc::channel::<Option<Bytes>>(2);
            let frames = stream::poll_fn(move |cx| {
                chunks.poll_recv(cx).map(|chunk| match chunk {
                    Some(chunk) => chunk.map(Frame::data).map(Ok),
                    None => Some(Err(Error::HttpResponseIncomplete)),
                })
            });
            if let Outlet::Closed(head) = std::mem::replace(&mut self.outlet, Outlet::Open(sender)) {
                _ = head.send(head_of(heads, StreamBody::new(futures_util::StreamExt::fuse(frames)).boxed_unsync()));
            }
        }
        // A write waits until the host holds little of it, since only the guest's own memory is counted.
        let mut held = Bytes::from(std::mem::take(&mut self.held));
        while let (Outlet::Open(chunks), length @ 1..) = (&self.outlet, held.len()) {
            _ = chunks.send(Some(held.split_to(length.min(4 * CHUNK_BYTES)))).await;
        }
    }

    async fn finish(mut self: Box<Self>, heads: &Heads) -> Result<(), Failure> {
        while self.passes
            && let Some(chunk) = self.read(heads).await?
        {
            self.write(heads, chunk.into()).await;
        }
        if let Outlet::Open(_) = self.outlet {
            self.flush(heads).await;
        }
        match self.outlet {
            Outlet::Open(chunks) => _ = chunks.send(None).await,
            Outlet::Closed(head) => {
                // The cache counts a body by its length.
                self.held.shrink_to_fit();
                _ = head.send(head_of(heads, Full::from(self.held).map_err(|never| match never {}).boxed_unsync()));
            }
        }
        Ok(())
    }
}

impl streams::Host for Guest {}

impl streams::HostBody for Guest {
    async fn read(&mut self, _: Resource<streams::Body>) -> wasmtime::Result<Option<Vec<u8>>> {
        Ok(self.pipe.as_mut().ok_or(Failure::NoResponse)?.read(&self.heads).await?.map(Into::into))
    }

    async fn write(&mut self, _: Resource<streams::Body>, bytes: Vec<u8>) -> wasmtime::Result<()> {
        wasmtime::ensure!(bytes.len() <= MAX_WRITE_BYTES, "one write may have up to 16 MiB");
        self.heads.sent |= !bytes.is_empty();
        self.pipe.as_mut().ok_or(Failure::NoResponse)?.write(&self.heads, bytes).await;
        Ok(())
    }

    fn pass(&mut self, _: Resource<streams::Body>) {
        self.pipe.iter_mut().for_each(|pipe| pipe.passes = true);
    }

    fn drop(&mut self, _: Resource<streams::Body>) -> wasmtime::Result<()> {
        Ok(())
    }
}
