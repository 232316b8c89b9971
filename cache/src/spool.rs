//! The recent part of a body that is arriving, which any number of clients read.
//!
//! It holds a window. Its writer waits for the slowest reader, unless another is waiting for more and the slow one
//! can get what it lacks from the stored slices or from the origin.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::HashMap;
use bytes::Bytes;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::range::SLICE;

/// A reader that has held up others for this long in all is left behind, even if that breaks its response.
const PATIENCE: Duration = Duration::from_secs(10);
/// What a chunk costs beyond its bytes.
const CHUNK_OVERHEAD: u64 = 64;

#[derive(Default)]
pub(crate) struct Spool {
    state: Mutex<State>,
    written: Notify,
    read: Notify,
}

#[derive(Default)]
struct State {
    /// Each with the position of its first byte.
    chunks: VecDeque<(u64, Bytes)>,
    tip: u64,
    end: Option<End>,
    readers: HashMap<u64, u64>,
    next_reader: u64,
    writer_waits: bool,
    held_up: Duration,
}

#[derive(Clone)]
pub(crate) enum End {
    /// With its trailers.
    Whole(Option<HeaderMap>),
    Broken,
}

pub(crate) enum Read {
    Data(Bytes),
    End(Option<HeaderMap>),
    /// The spool does not have that position, and never will.
    Elsewhere,
}

impl State {
    fn first(&self) -> u64 {
        self.chunks.front().map_or(self.tip, |(start, _)| *start)
    }

    fn held(&self) -> u64 {
        self.tip - self.first() + self.chunks.len() as u64 * CHUNK_OVERHEAD
    }
}

impl Spool {
    /// One that has a single piece of the content, and will get no more.
    pub fn holding(start: u64, piece: Bytes) -> Self {
        let tip = start + piece.len() as u64;
        let state = State { chunks: [(start, piece)].into(), tip, end: Some(End::Broken), ..State::default() };
        Self { state: Mutex::new(state), ..Self::default() }
    }

    /// The spool does not drop what a seat has yet to read, except as described above.
    pub fn seat(self: &Arc<Self>, position: u64) -> Seat {
        let mut state = self.state.lock();
        state.next_reader += 1;
        let id = state.next_reader;
        state.readers.insert(id, position);
        Seat { spool: self.clone(), id }
    }

    /// The first position that it still has.
    pub fn first(&self) -> Option<u64> {
        let state = self.state.lock();
        (!matches!(state.end, Some(End::Broken))).then(|| state.first())
    }

    /// Breaks it if it has no reader, and says so.
    pub fn abandon(&self) -> bool {
        let mut state = self.state.lock();
        let is_unread = state.readers.is_empty();
        if is_unread {
            state.end = Some(End::Broken);
        }
        is_unread
    }

    pub fn push(&self, chunk: Bytes) {
        let mut state = self.state.lock();
        let start = state.tip;
        state.tip += chunk.len() as u64;
        state.chunks.push_back((start, chunk));
        drop(state);
        self.written.notify_waiters();
    }

    pub fn end(&self, end: End) {
        self.state.lock().end = Some(end);
        self.written.notify_waiters();
    }

    /// Returns once it holds at most `window`. What lies before `recoverable` can be had elsewhere.
    pub async fn make_room(&self, window: u64, recoverable: u64) {
        loop {
            let others_wait = {
                let state = &mut *self.state.lock();
                let (slowest, fastest) = (state.readers.values().min().copied(), state.readers.values().max().copied());
                let others_wait = fastest >= Some(state.tip);
                let expendable = if state.held_up < PATIENCE { recoverable } else { u64::MAX };
                let needed_from = slowest.unwrap_or(state.tip).max(if others_wait { expendable } else { 0 });
                while state.held() > window
                    && state.chunks.front().is_some_and(|(start, chunk)| start + chunk.len() as u64 <= needed_from)
                {
                    state.chunks.pop_front();
                }
                state.writer_waits = state.held() > window;
                if !state.writer_waits {
                    return;
                }
                others_wait
            };
            let since = Instant::now();
            _ = tokio::time::timeout(PATIENCE, self.read.notified()).await;
            if others_wait {
                self.state.lock().held_up += since.elapsed();
            }
        }
    }
}

pub(crate) struct Seat {
    spool: Arc<Spool>,
    id: u64,
}

impl Seat {
    /// With `impatient`, a position that is far ahead of what has arrived is `Elsewhere`.
    pub async fn read(&self, position: u64, impatient: bool) -> Read {
        loop {
            let mut written = pin!(self.spool.written.notified());
            written.as_mut().enable();
            {
                let mut state = self.spool.state.lock();
                state.readers.insert(self.id, position);
                if state.writer_waits {
                    self.spool.read.notify_one();
                }
                let index = state.chunks.partition_point(|(start, chunk)| start + chunk.len() as u64 <= position);
                match (state.chunks.get(index), &state.end) {
                    (Some((start, chunk)), _) if *start <= position => {
                        return Read::Data(chunk.slice((position - start) as usize..));
                    }
                    (None, Some(End::Whole(trailers))) => return Read::End(trailers.clone()),
                    (None, None) if !impatient || position < state.tip + 2 * SLICE => {}
                    _ => return Read::Elsewhere,
                }
            }
            written.await;
        }
    }

    pub fn is_ahead(&self, position: u64) -> bool {
        position >= self.spool.state.lock().tip
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.spool.state.lock().readers.remove(&self.id);
        self.spool.read.notify_one();
    }
}
