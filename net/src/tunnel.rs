//! A connection that has switched to WebSocket, as two bodies. In that form it can cross the link like any request.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::{Either, select};
use futures_util::stream;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::{Body, BoxError, fields};

/// A tunnel or a stream of events in which nothing moves for this long is closed.
pub const IDLE: Duration = Duration::from_secs(3600);
/// How long one direction stays open after the other has ended.
const LINGER: Duration = Duration::from_secs(10);

/// In a request's extensions: it asks for a WebSocket, and its body is what the client will send through that.
#[derive(Clone, Copy)]
pub struct WebSocket;

impl WebSocket {
    pub fn is_named_in(headers: &HeaderMap) -> bool {
        fields::lists(headers, &UPGRADE, "websocket") && fields::lists(headers, &CONNECTION, "upgrade")
    }

    pub fn name_in(headers: &mut HeaderMap) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Our side of a connection that is about to switch.
pub struct Outlet {
    upgrade: OnUpgrade,
    received: mpsc::Sender<Bytes>,
}

/// The body is what the other side will send, once the outlet has been given what to send to it.
pub fn open(upgrade: OnUpgrade) -> (Body, Outlet) {
    let (received, mut chunks) = mpsc::channel(2);
    let frames = stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk)))));
    (Body::frames(frames, None), Outlet { upgrade, received })
}

impl Outlet {
    pub fn send(self, body: Body) {
        tokio::spawn(self.run(body));
    }

    async fn run(self, mut body: Body) -> Result<(), BoxError> {
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(self.upgrade.await?));
        let (received, moved) = (self.received, &AtomicBool::new(false));
        let reading = pin!(async move {
            let mut buffer = BytesMut::with_capacity(4096);
            while reader.read_buf(&mut buffer).await? > 0 {
                moved.store(true, Relaxed);
                let length = buffer.len();
                received.send(buffer.split().freeze()).await?;
                buffer.reserve((length * 2).clamp(4096, 64 * 1024));
            }
            Ok::<_, BoxError>(())
        });
        let writing = pin!(async {
            while let Some(frame) = body.frame().await {
                moved.store(true, Relaxed);
                writer.write_all(&frame?.into_data().unwrap_or_default()).await?;
                writer.flush().await?;
            }
            Ok::<_, BoxError>(writer.shutdown().await?)
        });
        let both = async {
            match select(reading, writing).await {
                Either::Left((ended, other)) => ended.and(Ok(timeout(LINGER, other)))?.await?,
                Either::Right((ended, other)) => ended.and(Ok(timeout(LINGER, other)))?.await?,
            }
        };
        let idle = async {
            while {
                sleep(IDLE).await;
                moved.swap(false, Relaxed)
            } {}
        };
        tokio::select! { ended = both => ended, () = idle => Ok(()) }
    }
}
