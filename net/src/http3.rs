//! HTTP/3, on quinn and h3. As with TCP, one worker receives, and deals connections out in turn.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{StreamExt, stream};
use h3::error::Code;
use h3::server::{RequestResolver, RequestStream};
use http::header::{CONTENT_LENGTH, DATE};
use http::{Method, StatusCode};
use http_body::{Body as HttpBody, Frame};
use http_body_util::{BodyExt, BodyStream};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, TokioRuntime, TransportConfig};
use socket2::{Socket, Type};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection::{GREETING, PAUSE};
use crate::quic::{Incoming, Outgoing, Quic};
use crate::{Audience, BindError, Body, BoxError, Drain, Interim, Service, Workers, fields, tunnel};

/// With more handshakes under way, a client must first show that its address is its own.
const UNPROVEN_HANDSHAKES: usize = 256;
const MOMENT: Duration = Duration::from_millis(20);
const IDLE: Duration = Duration::from_secs(65);
/// A slow client takes so much at a time, each within a pause.
const PIECE_BYTES: usize = 64 << 10;

pub struct QuicListener(Socket);

impl QuicListener {
    pub fn bind(address: SocketAddr) -> Result<Self, BindError> {
        crate::listen::bind("HTTP/3", address, Type::DGRAM, false).map(Self)
    }

    /// `service` is given a client's address, and the round-trip time of its handshake.
    pub fn serve<S: Service>(
        self,
        mut tls: rustls::ServerConfig,
        workers: &Workers,
        drain: &Drain,
        service: impl Fn(SocketAddr, Duration) -> S + Send + Sync + 'static,
    ) -> Result<(), BoxError> {
        tls.alpn_protocols = vec![b"h3".to_vec()];
        let (mut config, mut transport) =
            (quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?)), TransportConfig::default());
        transport
            .max_concurrent_bidi_streams(Audience::Public.max_streams().into())
            .max_concurrent_uni_streams(8_u32.into());
        transport.stream_receive_window((1_u32 << 20).into()).receive_window((4_u32 << 20).into()).send_window(8 << 20);
        // Pings keep a connection whose answer takes long. An idle one is closed by `serve`.
        transport.keep_alive_interval(Some(Duration::from_secs(10))).datagram_receive_buffer_size(None);
        config.transport_config(Arc::new(transport));
        _ = (self.0.set_recv_buffer_size(4 << 20), self.0.set_send_buffer_size(4 << 20));
        let (home, workers, drain, service) =
            (workers.all()[0].clone(), workers.clone(), drain.clone(), Arc::new(service));
        let _entered = home.enter();
        let endpoint = Endpoint::new(EndpointConfig::default(), Some(config), self.0.into(), Arc::new(TokioRuntime))?;
        home.spawn(async move {
            let (handshakes, mut turns) = (Arc::new(()), workers.all().iter().cycle());
            while let Some((client, worker)) = endpoint.accept().await.zip(turns.next()) {
                if drain.has_begun() {
                    client.refuse();
                } else if Arc::strong_count(&handshakes) > UNPROVEN_HANDSHAKES && !client.remote_address_validated() {
                    _ = client.retry();
                } else {
                    let (handshake, service, draining) = (handshakes.clone(), service.clone(), drain.clone());
                    worker.spawn(drain.connections.track_future(async move {
                        let connection = timeout(GREETING, client.into_future()).await.ok()?.ok()?;
                        drop(handshake);
                        serve(&connection, Arc::new(service(connection.remote_address(), connection.rtt())), &draining)
                            .await
                    }));
                }
            }
        });
        Ok(())
    }
}

async fn serve(connection: &quinn::Connection, service: Arc<impl Service>, drain: &Drain) -> Option<()> {
    let (quic, mut builder) = (Quic::new(connection), h3::server::builder());
    let cancelled = quic.cancelled.clone();
    builder.max_field_section_size(Audience::Public.max_head_bytes().into()).send_grease(false);
    let mut server = timeout(GREETING, builder.build(quic)).await.ok()?.ok()?;
    let (mut requests, mut is_ending) = (JoinSet::new(), false);
    loop {
        tokio::select! {
        request = server.accept() => match request {
        Ok(Some(request)) => _ = requests.spawn(exchange(request, cancelled.lock().take(), service.clone())),
        _ => break,
        },
        Some(_) = requests.join_next() => {}
        () = drain.begins(), if !is_ending => is_ending = timeout(GREETING, server.shutdown(1)).await.ok()?.is_ok(),
        () = sleep(if is_ending { Duration::from_millis(100) } else { IDLE }), if requests.is_empty() => break,
        }
    }
    requests.join_all().await;
    Some(())
}

struct Received(RequestStream<Incoming, Bytes>, bool);

impl HttpBody for Received {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.1
            && let Some(mut chunk) = ready!(self.0.poll_recv_data(cx))?
        {
            return Poll::Ready(Some(Ok(Frame::data(chunk.copy_to_bytes(chunk.remaining())))));
        }
        self.1 = true;
        Poll::Ready(ready!(self.0.poll_recv_trailers(cx))?.map(|trailers| Ok(Frame::trailers(trailers))))
    }
}

/// A head does not say whether a body follows, so that is waited for. A client that streams may itself be waiting for the answer.
async fn body_of(head: &http::request::Parts, stream: RequestStream<Incoming, Bytes>) -> Option<Body> {
    let mut lengths = head
        .headers
        .get_all(CONTENT_LENGTH)
        .iter()
        .map(|line| line.to_str().ok().filter(|it| !it.starts_with('+'))?.parse::<u64>().ok());
    let length = match (lengths.next(), lengths.next()) {
        (None, _) => None,
        (Some(only), None) => Some(only?),
        _ => return None,
    };
    let mut body =
        Body::impatient(Received(stream, false), if fields::is_grpc(&head.headers) { tunnel::IDLE } else { PAUSE });
    let mut first = None;
    let is_seldom = matches!(head.method, Method::GET | Method::HEAD | Method::OPTIONS | Method::DELETE);
    if length.is_none()
        && let Ok(frame) = timeout(if is_seldom { 2 * PAUSE } else { MOMENT }, body.frame()).await
    {
        let Some(frame) = frame else { return Some(Body::empty()) };
        first = Some(frame);
    }
    Some(Body::frames(stream::iter(first).chain(BodyStream::new(body)), length))
}

/// A stream that is only dropped would end as if its body were whole.
struct Reply(RequestStream<Outgoing, Bytes>, bool);

impl Drop for Reply {
    fn drop(&mut self) {
        (!self.1).then(|| self.0.stop_stream(Code::H3_INTERNAL_ERROR));
    }
}

async fn exchange(
    request: RequestResolver<Quic, Bytes>,
    cancelled: Option<BoxFuture<'static, ()>>,
    service: Arc<impl Service>,
) -> Option<()> {
    let (request, stream) = timeout(GREETING, request.resolve_request()).await.ok()?.ok()?;
    let ((head, ()), (send, receive), mut cancelled) =
        (request.into_parts(), stream.split(), OptionFuture::from(cancelled));
    let mut reply = Reply(send, false);
    let answering = async {
        let (body, interim) = (body_of(&head, receive).await?, Interim::default());
        let mut answer = pin!(service.respond(http::Request::from_parts(head, body), &interim));
        loop {
            let (early, response) = poll_fn(|cx| match (answer.as_mut().poll(cx), interim.take(cx)) {
                (Poll::Ready(response), early) => Poll::Ready((early, Some(response))),
                (_, early) if early.is_empty() => Poll::Pending,
                (_, early) => Poll::Ready((early, None)),
            })
            .await;
            for head in early {
                timeout(PAUSE, reply.0.send_response(head)).await.ok()?.ok()?;
            }
            if let Some(response) = response {
                return send_whole(response, &mut reply.0).await;
            }
        }
    };
    tokio::select! { biased; sent = answering => sent?, _ = &mut cancelled => return None }
    reply.1 = true;
    // Closing the connection would drop what the client has yet to confirm.
    timeout(10 * PAUSE, cancelled).await.ok()?
}

async fn send_whole(response: crate::Response, stream: &mut RequestStream<Outgoing, Bytes>) -> Option<()> {
    let (mut head, mut body) = response.into_parts();
    head.headers.entry(DATE).or_insert_with(fields::date_now);
    if let Some(length) = body
        .length()
        .filter(|&length| length > 0 && !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED))
    {
        head.headers.entry(CONTENT_LENGTH).or_insert_with(|| length.into());
    }
    timeout(PAUSE, stream.send_response(http::Response::from_parts(head, ()))).await.ok()?.ok()?;
    while let Some(frame) = body.frame().await {
        match frame.ok()?.into_data() {
            Ok(mut chunk) => {
                while !chunk.is_empty() {
                    timeout(PAUSE, stream.send_data(chunk.split_to(chunk.len().min(PIECE_BYTES)))).await.ok()?.ok()?;
                }
            }
            Err(frame) => {
                let mut trailers = frame.into_trailers().ok()?;
                fields::strip(&mut trailers, fields::is_internal);
                timeout(PAUSE, stream.send_trailers(trailers)).await.ok()?.ok()?;
            }
        }
    }
    stream.finish().await.ok()
}
