//! A request's body that can be taken back from a relay which has not passed it on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body as _, Frame};
use http_body_util::BodyStream;
use parking_lot::Mutex;
use selvedge_net::Body;

/// Once more than this has gone out, it cannot be taken back.
const KEPT_BYTES: usize = 64 << 10;

pub(crate) struct Loan {
    lent: Arc<Mutex<Lent>>,
    length: Option<u64>,
}

struct Lent {
    rest: Option<Body>,
    sent: Option<Vec<u8>>,
}

impl Loan {
    /// With the body to send.
    pub fn of(body: Body) -> (Self, Body) {
        let (length, whole) = (body.length(), if let Body::Whole(bytes) = &body { Some(bytes.clone()) } else { None });
        let lent = Arc::new(Mutex::new(Lent { rest: Some(body), sent: Some(Vec::new()) }));
        let shared = lent.clone();
        let frames = stream::poll_fn(move |cx| {
            let Lent { rest, sent } = &mut *shared.lock();
            let Some(body) = rest else { return Poll::Ready(Some(Err("it has been taken back".into()))) };
            let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(cx)) else {
                *body = Body::empty();
                return Poll::Ready(None);
            };
            match (sent.as_mut(), frame.as_ref().ok().and_then(Frame::data_ref)) {
                (Some(sent), Some(chunk)) if sent.len() + chunk.len() <= KEPT_BYTES => sent.extend_from_slice(chunk),
                _ => *sent = None,
            }
            Poll::Ready(Some(frame))
        });
        (Self { lent, length }, whole.map_or_else(|| Body::frames(frames, length), Body::Whole))
    }

    pub fn take_back(self) -> Option<Body> {
        let mut lent = self.lent.lock();
        let (sent, rest) = (lent.sent.take()?, lent.rest.take()?);
        if sent.is_empty() {
            return Some(rest);
        }
        Some(Body::frames(stream::iter([Ok(Frame::data(Bytes::from(sent)))]).chain(BodyStream::new(rest)), self.length))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lent.lock().sent = None;
    }
}
