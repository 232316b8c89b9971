//! A body on its way into the cache, which any number of clients read as it arrives.
//!
//! While the spool keeps the whole body, it reads at the origin's pace whatever its readers do. When the body
//! outgrows the budget, it keeps only a window, and goes at the pace of its slowest reader.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ahash::HashMap;
use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use selvedge_net::{Body, BoxError};
use tokio::sync::Notify;

const WINDOW: usize = 1 << 20;
/// A reader that holds up the window for this long is cut off.
const PATIENCE: Duration = Duration::from_secs(60);
/// What a chunk costs beyond its bytes.
const CHUNK_OVERHEAD: usize = 64;

/// Bounds the memory of all unfinished fills together.
pub(crate) struct Budget {
    pub per_object: usize,
    total: usize,
    used: AtomicUsize,
}

impl Budget {
    pub fn of_cache(capacity: u64) -> Self {
        let capacity = usize::try_from(capacity).unwrap_or(usize::MAX);
        Self { per_object: (capacity / 4).min(128 << 20), total: capacity / 2, used: 0.into() }
    }
}

struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Share<'_> {
    fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed) + bytes <= self.budget.total && self.bytes <= self.budget.per_object
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

pub(crate) struct Spool {
    length: Option<u64>,
    state: Mutex<State>,
    reader_moved: Notify,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Bytes>,
    /// The number of the first of `chunks`, and their cost.
    first: usize,
    held: usize,
    end: Option<End>,
    windowed: bool,
    /// The next chunk of each reader.
    readers: HashMap<u64, usize>,
    next_reader: u64,
    wakers: HashMap<u64, Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Whole,
    Broken,
}

impl State {
    fn drop_before(&mut self, chunk: usize) {
        for dropped in self.chunks.drain(..chunk.saturating_sub(self.first)) {
            self.held -= dropped.len() + CHUNK_OVERHEAD;
        }
        self.first = self.first.max(chunk);
    }

    fn slowest(&self) -> Option<usize> {
        self.readers.values().copied().filter(|&next| next >= self.first).min()
    }
}

impl Spool {
    pub fn new(length: Option<u64>) -> Arc<Self> {
        Arc::new(Self { length, state: Mutex::default(), reader_moved: Notify::new() })
    }

    /// The body from its start, unless that is no longer kept.
    pub fn reader(self: &Arc<Self>) -> Option<Body> {
        let mut state = self.state.lock();
        if state.windowed || state.end == Some(End::Broken) {
            return None;
        }
        let id = state.next_reader;
        state.next_reader += 1;
        state.readers.insert(id, 0);
        Some(Body::Stream(Box::pin(Reader { spool: self.clone(), id, left: self.length })))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let wakers: Vec<_> = {
            let mut state = self.state.lock();
            change(&mut state);
            state.wakers.drain().collect()
        };
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Reads all of `body`. Calls `settle` once: with the bytes if they are whole and within the budget, and without
    /// as soon as they cannot be.
    pub async fn fill(&self, mut body: Body, budget: &Budget, settle: impl FnOnce(Option<Bytes>)) {
        let mut keeping = Some((Share { budget, bytes: 0 }, settle));
        let end = loop {
            let chunk = match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(chunk))) => chunk,
                Some(Ok(Err(_trailers))) => continue,
                Some(Err(_)) => break End::Broken,
                None => break End::Whole,
            };
            let cost = chunk.len() + CHUNK_OVERHEAD;
            if let Some((_, settle)) = keeping.take_if(|(share, _)| !share.grow(cost)) {
                self.state.lock().windowed = true;
                settle(None);
            }
            self.change(|state| {
                state.held += cost;
                state.chunks.push_back(chunk);
            });
            if keeping.is_none() && !self.make_room().await {
                break End::Broken;
            }
        };
        if let Some((_share, settle)) = keeping {
            let chunks: Vec<_> = self.state.lock().chunks.iter().cloned().collect();
            settle((end == End::Whole).then(|| chunks.concat().into()));
        }
        self.change(|state| state.end = Some(end));
    }

    /// Waits until the window has room. False if nobody is reading any more.
    async fn make_room(&self) -> bool {
        loop {
            let slowest = {
                let mut state = self.state.lock();
                let Some(slowest) = state.slowest() else { return false };
                state.drop_before(slowest);
                if state.held <= WINDOW {
                    return true;
                }
                slowest
            };
            if tokio::time::timeout(PATIENCE, self.reader_moved.notified()).await.is_err() {
                self.change(|state| state.drop_before(slowest + 1));
            }
        }
    }
}

struct Reader {
    spool: Arc<Spool>,
    id: u64,
    left: Option<u64>,
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let state = &mut *this.spool.state.lock();
        let next = state.readers.entry(this.id).or_default();
        let Some(index) = next.checked_sub(state.first) else {
            return Poll::Ready(Some(Err("the client read too slowly".into())));
        };
        match (state.chunks.get(index), state.end) {
            (Some(chunk), _) => {
                *next += 1;
                this.left = this.left.map(|left| left.saturating_sub(chunk.len() as u64));
                if state.windowed {
                    this.spool.reader_moved.notify_one();
                }
                Poll::Ready(Some(Ok(Frame::data(chunk.clone()))))
            }
            (None, Some(End::Whole)) => Poll::Ready(None),
            (None, Some(End::Broken)) => Poll::Ready(Some(Err("the body broke off".into()))),
            (None, None) => {
                state.wakers.insert(this.id, cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.spool.state.lock();
        state.readers.remove(&self.id);
        state.wakers.remove(&self.id);
        self.spool.reader_moved.notify_one();
    }
}
