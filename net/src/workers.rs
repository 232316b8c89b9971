//! One single-threaded runtime per core. A connection stays on its worker, with the pools and instances that it uses.

use std::cell::Cell;
use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle};

static COUNT: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// Has another kind of thread use this worker's values.
pub(crate) fn stand_with(worker: usize) {
    INDEX.set(worker);
}

#[derive(Clone)]
pub struct Workers(Arc<[Handle]>);

impl Workers {
    /// The threads run until the process ends.
    pub fn start(count: NonZeroUsize) -> io::Result<Self> {
        COUNT.store(count.get(), Relaxed);
        let start = |index| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                INDEX.set(index);
                runtime.block_on(std::future::pending::<()>());
            })?;
            Ok(handle)
        };
        (0..count.get()).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// The calling runtime alone, for listeners that must not take time from the workers.
    pub fn here() -> Self {
        Self([Handle::current()].into())
    }

    pub fn all(&self) -> &[Handle] {
        &self.0
    }
}

/// A value for each worker, on cache lines of its own. Other threads share the first worker's.
pub struct PerCore<T>(Box<[Padded<T>]>);

#[repr(align(128))]
struct Padded<T>(T);

impl<T> PerCore<T> {
    pub fn new(mut make: impl FnMut() -> T) -> Self {
        Self((0..COUNT.load(Relaxed)).map(|_| Padded(make())).collect())
    }

    #[inline]
    pub fn local(&self) -> &T {
        &self.0.get(INDEX.get()).unwrap_or(&self.0[0]).0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}

impl<T: Default> Default for PerCore<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}
