//! A QUIC connection as the h3 crate wants it.
//!
//! That crate holds any frame but DATA in memory until it is whole, so this refuses long ones. It also tells when a client
//! has cancelled a request, which `h3-quinn` does not.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use h3::quic::{self, ConnectionErrorIncoming, StreamErrorIncoming, StreamId, WriteBuf};
use parking_lot::Mutex;
use quinn::{ConnectionError, ReadError, VarInt, WriteError};

use crate::Audience;

/// For all that one of the client's control streams carries.
const MAX_CONTROL_BYTES: u64 = 1 << 20;

type Opening<T> = BoxStream<'static, Result<T, ConnectionError>>;
type Streamed<T> = Poll<Result<T, StreamErrorIncoming>>;
/// Ends when the client no longer wants the answer to the request that was accepted last.
pub(crate) type Cancelled = Arc<Mutex<Option<BoxFuture<'static, ()>>>>;

pub(crate) struct Quic {
    connection: quinn::Connection,
    requests: Opening<(quinn::SendStream, quinn::RecvStream)>,
    controls: Opening<quinn::RecvStream>,
    own: Opening<quinn::SendStream>,
    pub cancelled: Cancelled,
}

fn again<T, F: Future<Output = T> + Send + 'static>(
    connection: &quinn::Connection,
    open: fn(quinn::Connection) -> F,
) -> BoxStream<'static, T> {
    stream::repeat(connection.clone()).then(open).boxed()
}

fn next<T>(opening: &mut Opening<T>, cx: &mut Context<'_>) -> Poll<Result<T, ConnectionErrorIncoming>> {
    opening.poll_next_unpin(cx).map(|next| next.unwrap_or(Err(ConnectionError::LocallyClosed)).map_err(lost))
}

fn lost(error: ConnectionError) -> ConnectionErrorIncoming {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            ConnectionErrorIncoming::ApplicationClose { error_code: close.error_code.into() }
        }
        other => ConnectionErrorIncoming::Undefined(Arc::new(other)),
    }
}

fn with_connection(connection_error: ConnectionErrorIncoming) -> StreamErrorIncoming {
    StreamErrorIncoming::ConnectionErrorIncoming { connection_error }
}

fn code(number: u64) -> VarInt {
    VarInt::from_u64(number).unwrap_or(VarInt::MAX)
}

fn id(own: quinn::StreamId) -> StreamId {
    u64::from(own).try_into().expect("QUIC's numbers have 62 bits")
}

impl Quic {
    pub fn new(connection: &quinn::Connection) -> Self {
        Self {
            requests: again(connection, |it| async move { it.accept_bi().await }),
            controls: again(connection, |it| async move { it.accept_uni().await }),
            own: again(connection, |it| async move { it.open_uni().await }),
            connection: connection.clone(),
            cancelled: Arc::default(),
        }
    }
}

impl quic::Connection<Bytes> for Quic {
    type RecvStream = Incoming;
    type OpenStreams = Self;

    fn poll_accept_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Incoming, ConnectionErrorIncoming>> {
        next(&mut self.controls, cx).map_ok(|stream| Incoming(stream, Limit::Control(0)))
    }

    fn poll_accept_bidi(&mut self, cx: &mut Context<'_>) -> Poll<Result<Exchange, ConnectionErrorIncoming>> {
        let (send, receive) = ready!(next(&mut self.requests, cx))?;
        *self.cancelled.lock() = Some(send.stopped().map(drop).boxed());
        Poll::Ready(Ok(Exchange(Outgoing(send, None), Incoming(receive, Limit::Frames { head: Vec::new(), left: 0 }))))
    }

    fn opener(&self) -> Self {
        Self::new(&self.connection)
    }
}

impl quic::OpenStreams<Bytes> for Quic {
    type BidiStream = Exchange;
    type SendStream = Outgoing;

    fn poll_open_bidi(&mut self, _: &mut Context<'_>) -> Streamed<Exchange> {
        Poll::Ready(Err(StreamErrorIncoming::Unknown("a server makes no requests".into())))
    }

    fn poll_open_send(&mut self, cx: &mut Context<'_>) -> Streamed<Outgoing> {
        next(&mut self.own, cx).map_ok(|stream| Outgoing(stream, None)).map_err(with_connection)
    }

    fn close(&mut self, why: h3::error::Code, reason: &[u8]) {
        self.connection.close(code(why.value()), reason);
    }
}

enum Limit {
    /// The bytes so far.
    Control(u64),
    /// What has come of a frame's type and length, and else how much is left of its content.
    Frames { head: Vec<u8>, left: u64 },
}

/// RFC 9000, 16.
fn number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (own, rest) = bytes.split_at_checked(1 << (bytes.first()? >> 6))?;
    Some((own[1..].iter().fold(u64::from(own[0] & 63), |sum, byte| (sum << 8) | u64::from(*byte)), rest))
}

impl Limit {
    fn allows(&mut self, mut bytes: &[u8]) -> bool {
        let (head, left) = match self {
            Self::Control(total) => {
                *total += bytes.len() as u64;
                return *total <= MAX_CONTROL_BYTES;
            }
            Self::Frames { head, left } => (head, left),
        };
        while let Some(&byte) = bytes.first() {
            let skipped = (*left).min(bytes.len() as u64);
            (bytes, *left) = (&bytes[skipped.max(1) as usize..], *left - skipped);
            head.extend((skipped == 0).then_some(byte));
            if let Some((kind, (length, _))) = number(head).and_then(|(kind, rest)| Some((kind, number(rest)?))) {
                // 0x41 would make the rest a WebTransport stream, which has no frames.
                if kind == 0x41 || (kind != 0 && length > Audience::Public.max_head_bytes().into()) {
                    return false;
                }
                (*left, _) = (length, head.clear());
            }
        }
        true
    }
}

pub(crate) struct Incoming(quinn::RecvStream, Limit);

impl quic::RecvStream for Incoming {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Streamed<Option<Bytes>> {
        Poll::Ready(match ready!(pin!(self.0.read_chunk(usize::MAX, true)).poll(cx)) {
            Ok(Some(chunk)) if !self.1.allows(&chunk.bytes) => {
                Err(StreamErrorIncoming::Unknown("a frame is too long".into()))
            }
            Ok(chunk) => Ok(chunk.map(|chunk| chunk.bytes)),
            Err(ReadError::Reset(why)) => Err(StreamErrorIncoming::StreamTerminated { error_code: why.into() }),
            Err(ReadError::ConnectionLost(why)) => Err(with_connection(lost(why))),
            Err(other) => Err(StreamErrorIncoming::Unknown(other.into())),
        })
    }

    fn stop_sending(&mut self, why: u64) {
        _ = self.0.stop(code(why));
    }

    fn recv_id(&self) -> StreamId {
        id(self.0.id())
    }
}

pub(crate) struct Outgoing(quinn::SendStream, Option<WriteBuf<Bytes>>);

impl quic::SendStream<Bytes> for Outgoing {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Streamed<()> {
        while let Some(unsent) = self.1.as_mut().filter(|unsent| unsent.has_remaining()) {
            let sent = ready!(Pin::new(&mut self.0).poll_write(cx, unsent.chunk())).map_err(|error| match error {
                WriteError::Stopped(why) => StreamErrorIncoming::StreamTerminated { error_code: why.into() },
                WriteError::ConnectionLost(why) => with_connection(lost(why)),
                other => StreamErrorIncoming::Unknown(other.into()),
            })?;
            unsent.advance(sent);
        }
        self.1 = None;
        Poll::Ready(Ok(()))
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.1
            .replace(data.into())
            .map_or(Ok(()), |_| Err(StreamErrorIncoming::Unknown("a write has not ended".into())))
    }

    fn poll_finish(&mut self, _: &mut Context<'_>) -> Streamed<()> {
        Poll::Ready(self.0.finish().map_err(|error| StreamErrorIncoming::Unknown(error.into())))
    }

    fn reset(&mut self, why: u64) {
        _ = self.0.reset(code(why));
    }

    fn send_id(&self) -> StreamId {
        id(self.0.id())
    }
}

pub(crate) struct Exchange(Outgoing, Incoming);

macro_rules! delegate {
    ($half:tt: $($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $kind),*) -> $result {
            self.$half.$name($($argument),*)
        }
    )*};
}

impl quic::RecvStream for Exchange {
    type Buf = Bytes;

    delegate!(1: poll_data(cx: &mut Context<'_>) -> Streamed<Option<Bytes>>; stop_sending(why: u64) -> (););

    fn recv_id(&self) -> StreamId {
        self.1.recv_id()
    }
}

impl quic::SendStream<Bytes> for Exchange {
    delegate!(0: poll_ready(cx: &mut Context<'_>) -> Streamed<()>; poll_finish(cx: &mut Context<'_>) -> Streamed<()>;);
    delegate!(0: reset(why: u64) -> (););

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.0.send_data(data)
    }

    fn send_id(&self) -> StreamId {
        self.0.send_id()
    }
}

impl quic::BidiStream<Bytes> for Exchange {
    type SendStream = Outgoing;
    type RecvStream = Incoming;

    fn split(self) -> (Outgoing, Incoming) {
        (self.0, self.1)
    }
}
