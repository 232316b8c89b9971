//! Serves small plugins from memory that they start with.
//!
//! The standard allocator grows the memory on its first use. For a fresh instance that costs the host two `mprotect`
//! calls, which take longer than the whole rest of a request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};

const BYTES: usize = 48 * 1024;

/// Hands out its bytes in order, starts over when all have been freed, and leaves the rest to the standard allocator.
struct Arena {
    bytes: UnsafeCell<[u8; BYTES]>,
    used: Cell<usize>,
    live: Cell<usize>,
}

#[global_allocator]
static ARENA: Arena = Arena { bytes: UnsafeCell::new([0; BYTES]), used: Cell::new(0), live: Cell::new(0) };

// SAFETY: this module is built only for Wasm without atomics, which has one thread.
unsafe impl Sync for Arena {}

// SAFETY: blocks lie inside `bytes`, are aligned, and do not overlap, because `used` goes back only when none is live.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let next = self.bytes.get().cast::<u8>().wrapping_add(self.used.get());
        let padding = next.align_offset(layout.align());
        let end = self.used.get().saturating_add(padding).saturating_add(layout.size());
        if end > BYTES {
            // SAFETY: the caller's promises about `layout` are the ones that `System` asks for.
            return unsafe { System.alloc(layout) };
        }
        self.used.set(end);
        self.live.set(self.live.get() + 1);
        next.wrapping_add(padding)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub(self.bytes.get().addr()) >= BYTES {
            // SAFETY: a block outside the arena came from `System`, with this layout.
            return unsafe { System.dealloc(block, layout) };
        }
        self.live.set(self.live.get() - 1);
        if self.live.get() == 0 {
            self.used.set(0);
        }
    }
}
