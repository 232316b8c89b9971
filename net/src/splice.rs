//! A TCP connection as two bodies. The end of either closes one direction, and a failure of either resets the connection.

use std::sync::Arc;

use bytes::BytesMut;
use futures_util::stream;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::{Body, BoxError};

const CHUNK_BYTES: usize = 128 << 10;

struct Shared<K> {
    stream: TcpStream,
    broken: CancellationToken,
    _kept: K,
}

/// One direction. Unless it has come to its end, it takes the other with it.
struct Direction<K>(Arc<Shared<K>>, bool);

impl<K> Drop for Direction<K> {
    fn drop(&mut self) {
        if !self.1 {
            _ = self.0.stream.set_zero_linger();
            self.0.broken.cancel();
        }
    }
}

/// What sends a body over the connection.
pub struct Sender<K>(Direction<K>);

/// The body is what the other side sends. `kept` is dropped when the connection is.
pub fn open<K: Send + Sync + 'static>(stream: TcpStream, kept: K) -> (Body, Sender<K>) {
    let shared = Arc::new(Shared { stream, broken: CancellationToken::new(), _kept: kept });
    let chunks = stream::try_unfold((Direction(shared.clone(), false), 4096), async |(mut reading, room)| {
        let Shared { stream, broken, .. } = &*reading.0;
        // An idle connection holds no buffer.
        let read = stream.async_io(Interest::READABLE, || {
            let mut chunk = BytesMut::with_capacity(room);
            stream.try_read_buf(&mut chunk).map(|_| chunk.freeze())
        });
        let chunk = broken.run_until_cancelled(read).await.ok_or("the other direction has broken off")??;
        tokio::task::coop::consume_budget().await;
        reading.1 = chunk.is_empty();
        let room = (chunk.len() * 2).clamp(4096, CHUNK_BYTES);
        Ok((!reading.1).then(|| (Frame::data(chunk), (reading, room))))
    });
    (Body::frames(chunks, None), Sender(Direction(shared, false)))
}

impl<K> Sender<K> {
    /// Cancelling it breaks what is left of the connection.
    pub fn breaker(&self) -> CancellationToken {
        self.0.0.broken.clone()
    }

    pub async fn send(mut self, mut body: Body) -> Result<(), BoxError> {
        let Shared { stream, broken, .. } = &*self.0.0;
        let writing = async {
            while let Some(frame) = body.frame().await {
                let mut chunk = frame?.into_data().unwrap_or_default();
                while !chunk.is_empty() {
                    _ = chunk.split_to(stream.async_io(Interest::WRITABLE, || stream.try_write(&chunk)).await?);
                }
            }
            Ok::<_, BoxError>(socket2::SockRef::from(stream).shutdown(std::net::Shutdown::Write)?)
        };
        broken.run_until_cancelled(writing).await.ok_or("the other direction has broken off")??;
        self.0.1 = true;
        Ok(())
    }
}
