//! Running a plugin as a `wasi:http` handler.
//!
//! The guest starts in its caller's task. If it has ended by the time its head is there, as small ones have, the
//! response goes out whole. Otherwise it moves to a task of its own and the body streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Method, StatusCode};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use selvedge_net::{Body, Request, Response, Trace, fields};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::{HostOutgoingBody, StreamContext};
use wasmtime_wasi_http::p2::types::{HostIncomingRequest, HostResponseOutparam};
use wasmtime_wasi_http::{Error, WasiBody, WasiHttpView};

use crate::heads::final_status;
use crate::program::Signature;
use crate::{Failure, Plugin};

/// A reused instance that holds more resources than this is leaking them, and is retired before that fails a request.
const MAX_KEPT_RESOURCES: usize = 256;

pub(crate) struct Handle;

impl Signature for Handle {
    type Params = (Resource<HostIncomingRequest>, Resource<HostResponseOutparam>);
    type Results = ();
}

type Head = Result<http::Response<WasiBody>, ErrorCode>;

impl Plugin {
    /// `head` has a `Host`.
    pub async fn handle(self: &Arc<Self>, head: &Parts, body: Body, https: bool) -> Result<Response, Failure> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), head.headers.clone());
        *request.uri_mut() = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        let (sender, mut receiver) = oneshot::channel();
        let mut call = Box::pin(self.clone().call_handler(request, https, sender));
        let (ended, answer) = poll_fn(|cx| match call.as_mut().poll(cx) {
            Poll::Ready(ended) => Poll::Ready((Some(ended), receiver.try_recv().ok())),
            Poll::Pending => Pin::new(&mut receiver).poll(cx).map(|answer| (None, answer.ok())),
        })
        .await;
        let running = ended.is_none();
        self.tell(
            Trace::of(head).cloned(),
            ended.as_ref().and_then(|ended| ended.as_ref().err()).map_or(Ok("answered"), Err),
        );
        let failure = || ended.and_then(Result::err).unwrap_or_else(|| self.failed(Failure::NoResponse, None));
        let Some((mut parts, body)) = answer.and_then(Result::ok).map(http::Response::into_parts) else {
            return Err(failure());
        };
        if final_status(parts.status.as_u16()).is_err() {
            return Err(failure());
        }
        fields::strip(&mut parts.headers, fields::is_internal);
        let guest = running.then(|| tokio::spawn(call).abort_handle());
        if head.method == Method::HEAD || matches!(parts.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            return Ok(Response::from_parts(parts, Body::empty()));
        }
        let length = parts.headers.remove(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let body = match guest {
            Some(guest) => {
                Body::stream(Streamed { left: length.filter(|_| !body.is_end_stream()), body, guest: Some(guest) })
            }
            None => body.collect().await.map_err(|_| failure())?.to_bytes().into(),
        };
        Ok(Response::from_parts(parts, body))
    }

    async fn call_handler(
        self: Arc<Self>,
        request: Request,
        https: bool,
        head: oneshot::Sender<Head>,
    ) -> Result<(), Failure> {
        let mut slot = None;
        let call = async {
            let instance = self.instance(&mut slot).await?;
            let (function, store) = (instance.handle.ok_or(Failure::NoResponse)?, &mut instance.store);
            let request = request.map(|body| body.map_err(|_| Error::ConnectionTerminated));
            let mut http = store.data_mut().http();
            let request = http.new_incoming_request(if https { Scheme::Https } else { Scheme::Http }, request)?;
            let out = http.new_response_outparam(head)?;
            Ok(function.call_async(store, (request, out)).await?)
        };
        let outcome = self.meter.run(call).await;
        let tidy = slot.as_mut().is_some_and(|instance| tidy_up(&mut instance.store.data_mut().table));
        match outcome {
            Ok(()) => self.release(slot.filter(|_| tidy)),
            Err(failure) => return Err(self.failed(failure, slot)),
        }
        Ok(())
    }
}

/// Breaks the bodies that the guest left unfinished, which would otherwise end as if they were whole. True if the
/// instance is fit for another request.
fn tidy_up(table: &mut ResourceTable) -> bool {
    let (mut resources, mut unfinished) = (0, false);
    for resource in table.iter_mut() {
        resources += 1;
        if let Some(body) = resource.downcast_mut::<HostOutgoingBody>() {
            std::mem::replace(body, HostOutgoingBody::new(StreamContext::Response, None, 1, 1).0).abort();
            unfinished = true;
        }
    }
    !unfinished && resources <= MAX_KEPT_RESOURCES
}

/// A body that a guest is still writing. If the client leaves before its end, the guest is stopped.
struct Streamed {
    body: WasiBody,
    left: Option<u64>,
    guest: Option<AbortHandle>,
}

impl HttpBody for Streamed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        match frame.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.left = self.left.map(|left| left.saturating_sub(data.len() as u64)),
            None => self.guest = None,
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0) || self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        if let Some(guest) = self.guest.as_ref().filter(|_| !self.is_end_stream()) {
            guest.abort();
        }
    }
}
