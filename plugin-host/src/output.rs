//! A response that a guest writes.
//!
//! The guest starts in its caller's task. If it has ended by the time its head is there, as small ones have, the
//! response goes out whole. Otherwise it moves to a task of its own and the body streams.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use selvedge_net::{Body, Response, fields};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use wasmtime_wasi_http::p2::bindings::http::types::ErrorCode;
use wasmtime_wasi_http::{Error, WasiBody};

use crate::heads::final_status;
use crate::{Failure, Plugin};

pub(crate) type Head = Result<http::Response<WasiBody>, ErrorCode>;

impl Plugin {
    /// `call` sends to `head`. Without `wants_body`, it is left to finish unread.
    pub(crate) async fn output(
        &self,
        call: impl Future<Output = Result<(), Failure>> + Send + 'static,
        mut head: oneshot::Receiver<Head>,
        wants_body: bool,
    ) -> Result<Response, Failure> {
        let mut call = Box::pin(call);
        let (ended, answer) = poll_fn(|cx| match call.as_mut().poll(cx) {
            Poll::Ready(ended) => Poll::Ready((Some(ended), head.try_recv().ok())),
            Poll::Pending => Pin::new(&mut head).poll(cx).map(|answer| (None, answer.ok())),
        })
        .await;
        let running = ended.is_none();
        let failure = || ended.and_then(Result::err).unwrap_or_else(|| self.failed(Failure::NoResponse, None));
        let valid = answer.and_then(Result::ok).filter(|answer| final_status(answer.status().as_u16()).is_ok());
        let Some((mut parts, body)) = valid.map(http::Response::into_parts) else { return Err(failure()) };
        fields::strip(&mut parts.headers, fields::is_internal);
        let guest = running.then(|| tokio::spawn(call).abort_handle());
        if !wants_body || matches!(parts.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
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
