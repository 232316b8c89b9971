//! The one body type that requests and responses have on every path.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{Stream, TryStreamExt};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use tokio::time::{Instant, Sleep};

use crate::fields;

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A cached body is `Whole`, which costs no allocation.
pub enum Body {
    Whole(Bytes),
    Stream(Pin<Box<dyn HttpBody<Data = Bytes, Error = BoxError> + Send>>),
}

impl Body {
    pub const fn empty() -> Self {
        Self::Whole(Bytes::new())
    }

    pub fn stream(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Self {
        if body.is_end_stream() { Self::empty() } else { Self::Stream(Box::pin(body.map_err(Into::into))) }
    }

    /// A stream from a peer. It fails once that has been silent for `patience`, and its trailers are fit to pass on.
    pub fn impatient<B>(body: B, patience: Duration) -> Self
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        Self::stream(Impatient { body, held: None, patience, timer: None, waiting: false })
    }

    /// The same, but `Whole` if all of it has come with its head, as most small ones do.
    pub fn arriving<B>(mut body: B, patience: Duration) -> Self
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let first = (body.size_hint().exact().is_some_and(|length| length > 0))
            .then(|| Pin::new(&mut body).poll_frame(&mut Context::from_waker(Waker::noop())));
        let held = match first {
            Some(Poll::Ready(frame)) => frame.map(|frame| frame.map_err(Into::into)),
            _ => None,
        };
        match held {
            Some(Ok(frame)) if frame.is_data() && body.is_end_stream() => {
                Self::Whole(frame.into_data().unwrap_or_default())
            }
            held => Self::stream(Impatient { body, held, patience, timer: None, waiting: false }),
        }
    }

    /// A stream of frames, which has exactly `length` bytes if that is given.
    pub fn frames(
        frames: impl Stream<Item = Result<Frame<Bytes>, BoxError>> + Send + 'static,
        length: Option<u64>,
    ) -> Self {
        Self::stream(Counted { frames: Box::pin(frames), left: length })
    }

    /// `length` bytes of this body, after the first `skip`.
    #[must_use]
    pub fn part(self, mut skip: u64, length: u64) -> Self {
        let mut left = length;
        let frames = self.into_data_stream().map_ok(move |mut chunk| {
            let skipped = skip.min(chunk.len() as u64);
            chunk.advance(skipped as usize);
            chunk.truncate(left.min(chunk.len() as u64) as usize);
            (skip, left) = (skip - skipped, left - chunk.len() as u64);
            Frame::data(chunk)
        });
        Self::frames(frames, Some(length))
    }

    /// `None` if it is not known yet.
    pub fn length(&self) -> Option<u64> {
        self.size_hint().exact()
    }

    pub fn is_empty(&self) -> bool {
        self.is_end_stream()
    }

    /// Reads all of a body that is known to be small.
    pub async fn read(self, limit: usize) -> Result<Bytes, BoxError> {
        Ok(Limited::new(self, limit).collect().await?.to_bytes())
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        Self::Whole(bytes.into())
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Self::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Stream(stream) => stream.as_mut().poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.size_hint(),
        }
    }
}

struct Counted<S> {
    frames: Pin<Box<S>>,
    left: Option<u64>,
}

impl<S: Stream<Item = Result<Frame<Bytes>, BoxError>>> HttpBody for Counted<S> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        let frame = ready!(self.frames.as_mut().poll_next(cx)).transpose()?;
        if let Some(left) = self.left {
            let arrived = frame.as_ref().ok_or("the body is too short")?.data_ref().map_or(0, Bytes::len);
            self.left = Some(left.checked_sub(arrived as u64).ok_or("the body is too long")?);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

struct Impatient<B> {
    body: B,
    /// What has been taken from it already.
    held: Option<Result<Frame<Bytes>, BoxError>>,
    patience: Duration,
    /// Made on the first wait: most bodies arrive with their head.
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

impl<B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Unpin> HttpBody for Impatient<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let next = match this.held.take() {
            None => Pin::new(&mut this.body).poll_frame(cx).map_err(Into::into),
            held => Poll::Ready(held),
        };
        if let Poll::Ready(mut frame) = next {
            this.waiting = false;
            if let Some(trailers) = frame.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut()) {
                fields::strip(trailers, fields::is_for_nodes);
            }
            return Poll::Ready(frame);
        }
        let timer = this.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(this.patience)));
        if !std::mem::replace(&mut this.waiting, true) {
            timer.as_mut().reset(Instant::now() + this.patience);
        }
        ready!(timer.as_mut().poll(cx));
        Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, "the body stopped arriving").into())))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()).map_or(0, Bytes::len);
        self.body.size_hint().exact().map(|left| SizeHint::with_exact(left + held as u64)).unwrap_or_default()
    }
}
