//! Moves a body that is arriving into its spool and into the store.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::OptionFuture;
use http_body::Frame;
use http_body_util::BodyExt;
use selvedge_net::Body;
use tokio::time::{Instant, Interval, interval_at};

use crate::fill::Fill;
use crate::object::{Content, Object};
use crate::range::SLICE;
use crate::spool::{End, Spool};
use crate::store::Keep;

/// A fill whose clients have all left goes on up to here, if the rest can be fetched when it is wanted.
const UNATTENDED_BYTES: u64 = 64 << 20;

/// How often a fill that needs clients sees whether it has any.
const ROLL_CALL: Duration = Duration::from_millis(250);

impl Fill {
    /// Reads the body into its spool, and stores it: whole if it is small, and otherwise slice by slice.
    pub async fn pump(mut self, mut object: Object, mut body: Body, spool: Arc<Spool>, mut keep: Keep) {
        let (cache, key, content) = (self.fetch.cache.clone(), self.fetch.key.clone(), object.head.facts.content);
        let (store, can_refetch) = (&cache.store, object.length() > Some(SLICE) && object.head.can_refetch());
        if can_refetch {
            self.put(&object, keep);
        }
        let largest = if can_refetch { u64::MAX } else { store.largest(keep) };
        let (mut unsaved, mut length, mut on_disk, mut trailers) = (BytesMut::new(), 0, 0, None);
        let (mut withheld, arriving) = (None, cache.arriving.clone());
        let mut roll_calls =
            self.fetch.source.needs_clients().then(|| interval_at(Instant::now() + ROLL_CALL, ROLL_CALL));
        let end = loop {
            let frame = tokio::select! {
                biased;
                Some(_) = OptionFuture::from(roll_calls.as_mut().map(Interval::tick)) => {
                    if spool.abandon() { break End::Broken } else { continue }
                }
                frame = body.frame() => frame,
            };
            let chunk = match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => chunk,
                Some(Ok(Err(frame))) => {
                    trailers = frame.into_trailers().ok();
                    continue;
                }
                Some(Err(_)) => break End::Broken,
                None => break End::Whole(trailers),
            };
            let mut rest = chunk.as_ref();
            // A full slice is stored when the next byte comes, because without one the content is whole.
            while !rest.is_empty()
                && (length < SLICE || (keep != Keep::Nowhere && object.length().unwrap_or(length) <= largest))
            {
                if unsaved.len() as u64 == SLICE {
                    keep = if keep == Keep::Everywhere { self.fetch.keep(Some(length)) } else { keep };
                    let full = std::mem::replace(&mut unsaved, BytesMut::with_capacity(SLICE as usize)).freeze();
                    let is_safe = store.put_blob(&key.blob(content, length / SLICE - 1), full, keep).await;
                    on_disk += if is_safe && on_disk + SLICE == length { SLICE } else { 0 };
                }
                let (now, later) = rest.split_at(rest.len().min(SLICE as usize - unsaved.len()));
                unsaved.extend_from_slice(now);
                (length, rest) = (length + now.len() as u64, later);
            }
            if !rest.is_empty() {
                (keep, length, unsaved) = (Keep::Nowhere, length + rest.len() as u64, BytesMut::new());
            }
            // A client that has the last byte must find the object stored.
            if body.is_empty() {
                withheld = Some(chunk);
                break End::Whole(None);
            }
            spool.push(chunk);
            let (recoverable, window) = if can_refetch {
                (u64::MAX, 2 * SLICE)
            } else if self.pilot.is_none() {
                (on_disk, 2 * SLICE)
            } else if on_disk > 0 {
                (on_disk, 4 * SLICE)
            } else {
                let share = store.memory_bytes / 4 / Arc::strong_count(&arriving).max(4) as u64;
                (0, share.clamp(2 * SLICE, 32 * SLICE))
            };
            spool.make_room(window, recoverable).await;
            let pointless = (keep == Keep::Nowhere && length > SLICE) || (can_refetch && length > UNATTENDED_BYTES);
            if pointless && spool.abandon() {
                break End::Broken;
            }
        };
        if let End::Whole(_) = end {
            let last = Bytes::copy_from_slice(&unsaved);
            if length <= SLICE {
                object.content = Content::Whole(last);
            } else {
                store.put_blob(&key.blob(content, (length - 1) / SLICE), last, keep).await;
                object.content = Content::Sliced { length: Some(length), spool: Weak::new() };
            }
            self.put(&object, keep);
        }
        self.pilot = None;
        withheld.into_iter().for_each(|chunk| spool.push(chunk));
        spool.end(end);
    }
}
