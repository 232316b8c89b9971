//! Carries on with a body whose parent has died in the middle of it.
//!
//! The request is made again, and the new body is read up to where the old one broke. If it is the same so far, the
//! client gets the rest, and so exactly the new body. Larger content is resumed by the cache, slice by slice.

use std::hash::{BuildHasher, DefaultHasher, Hasher, RandomState};
use std::sync::Arc;

use bytes::Buf;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http_body::Frame;
use http_body_util::BodyExt;
use selvedge_link::Health;
use selvedge_net::{Body, BoxError};

use crate::parents::Parent;

const MAX_RESUMED_BYTES: u64 = 32 << 20;

struct Resumable {
    body: Body,
    /// Until it has been left, the parent and the way around it.
    first_try: Option<(Arc<Parent>, BoxFuture<'static, Option<Body>>)>,
    keys: RandomState,
    hash: DefaultHasher,
    sent: u64,
}

/// `again` is only polled if `parent` fails.
pub(crate) fn resumable(body: Body, parent: Arc<Parent>, again: BoxFuture<'static, Option<Body>>) -> Body {
    let (keys, length) = (RandomState::new(), body.length());
    let state = Resumable { body, first_try: Some((parent, again)), hash: keys.build_hasher(), keys, sent: 0 };
    Body::frames(
        stream::try_unfold(state, |mut state| async move { Ok(state.next().await?.map(|frame| (frame, state))) }),
        length,
    )
}

impl Resumable {
    async fn next(&mut self) -> Result<Option<Frame<bytes::Bytes>>, BoxError> {
        let Some((parent, _)) = &self.first_try else { return self.body.frame().await.transpose() };
        let frame = tokio::select! {
            biased;
            frame = self.body.frame() => frame.transpose(),
            () = parent.falls_to(Health::Dead) => Err("the parent has stopped answering".into()),
        };
        match frame {
            // A parent resets the stream when its own source broke, and then asking again would not help.
            Err(error) if self.sent <= MAX_RESUMED_BYTES && !is_reset(&error) => self.resume().await.ok_or(error),
            frame => {
                if let Some(chunk) = frame.as_ref().ok().and_then(|frame| frame.as_ref()?.data_ref()) {
                    self.sent += chunk.len() as u64;
                    if self.sent <= MAX_RESUMED_BYTES {
                        self.hash.write(chunk);
                    }
                }
                frame
            }
        }
    }

    async fn resume(&mut self) -> Option<Option<Frame<bytes::Bytes>>> {
        self.body = self.first_try.take()?.1.await?;
        let (mut hash, mut left, mut chunk) = (self.keys.build_hasher(), self.sent as usize, bytes::Bytes::new());
        while left > 0 {
            chunk = self.body.frame().await?.ok()?.into_data().ok()?;
            let skipped = left.min(chunk.len());
            hash.write(&chunk[..skipped]);
            chunk.advance(skipped);
            left -= skipped;
        }
        (hash.finish() == self.hash.finish()).then_some(Some(Frame::data(chunk)))
    }
}

fn is_reset(error: &BoxError) -> bool {
    selvedge_net::causes(&**error).any(|cause| cause.downcast_ref::<h2::Error>().is_some_and(h2::Error::is_reset))
}
