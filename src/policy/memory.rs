//! A policy's memory limit. The allocator enforces it, so it applies to every function that a script calls.
//!
//! A policy runs on a coroutine stack, and every allocation during the run counts against its budget.
//! Above [`SOFT_LIMIT_BYTES`] the script's next operation faults. A single built-in function can allocate far more
//! before it returns, so at [`HARD_LIMIT_BYTES`] the allocator suspends the coroutine, which is never resumed.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use corosensei::stack::DefaultStack;
use corosensei::{ScopedCoroutine, Yielder};

pub const SOFT_LIMIT_BYTES: isize = 8 << 20;
const HARD_LIMIT_BYTES: isize = 2 * SOFT_LIMIT_BYTES;
/// Bytes added per allocation. Covers the system allocator's metadata, and bounds the nesting depth of values.
const BLOCK_OVERHEAD: isize = 64;
/// Rhai prints and drops nested values recursively. Only the touched pages consume memory.
const STACK_BYTES: usize = 40 << 20;

thread_local! {
    /// The bytes allocated by the running policy. The value is meaningless between runs.
    static USED_BYTES: Cell<isize> = const { Cell::new(0) };
    /// Suspends the running policy's coroutine; null if no policy is running.
    static YIELDER: Cell<*const Yielder<(), ()>> = const { Cell::new(std::ptr::null()) };
    static CACHED_STACK: Cell<Option<DefaultStack>> = const { Cell::new(None) };
}

/// Wraps an allocator, such as `std::alloc::System`, and counts allocated bytes to limit a policy's memory.
///
/// A program that runs untrusted policies sets this as its `#[global_allocator]`.
pub struct MeteredAllocator<A>(pub A);

// SAFETY: every call is forwarded unchanged to the inner allocator. `record_allocation` neither allocates nor unwinds.
unsafe impl<A: GlobalAlloc> GlobalAlloc for MeteredAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size());
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout.size());
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        record_allocation(new_size);
        record_deallocation(layout.size());
        unsafe { self.0.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        record_deallocation(layout.size());
        unsafe { self.0.dealloc(block, layout) }
    }
}

fn record_allocation(bytes: usize) {
    USED_BYTES.set(USED_BYTES.get().saturating_add_unsigned(bytes).saturating_add(BLOCK_OVERHEAD));
    // Never suspend during unwinding, or the thread would remain in the panicking state.
    if !YIELDER.get().is_null() && USED_BYTES.get() > HARD_LIMIT_BYTES && !std::thread::panicking() {
        // SAFETY: `YIELDER` is set only while its coroutine runs, on this thread.
        unsafe { &*YIELDER.get() }.suspend(());
    }
}

fn record_deallocation(bytes: usize) {
    USED_BYTES.set(USED_BYTES.get().saturating_sub_unsigned(bytes).saturating_sub(BLOCK_OVERHEAD));
}

pub fn is_limit_exceeded() -> bool {
    !YIELDER.get().is_null() && USED_BYTES.get() > SOFT_LIMIT_BYTES
}

pub fn format_limit_error() -> String {
    format!("the policy is over its memory limit of {} MiB", SOFT_LIMIT_BYTES >> 20)
}

/// The bytes that one policy retains between runs: its code, its constants and any leaked memory.
#[derive(Default)]
pub struct MemoryBudget {
    retained_bytes: Cell<isize>,
}

impl MemoryBudget {
    /// Runs `operation` under the memory limit. An error gives the reason why it did not complete.
    ///
    /// # Safety
    ///
    /// `operation` may be aborted at any allocation. After an error, nothing that it can mutate may be used or
    /// dropped, except plain `Cell`s.
    pub unsafe fn run_metered<T: Clone>(&self, operation: impl FnOnce() -> T) -> Result<T, String> {
        let stack = CACHED_STACK.take().map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
        let mut stack = stack.map_err(|error| format!("cannot allocate the policy's stack: {error}"))?;
        let metered = |yielder: &Yielder<(), ()>, ()| {
            let _guard = MeteringGuard::new(yielder, self.retained_bytes.get());
            operation()
        };
        let result = ScopedCoroutine::with_stack(&mut stack, metered).scope(|mut coroutine| {
            let result = coroutine.resume(()).as_return();
            YIELDER.set(std::ptr::null());
            // SAFETY: the values left on that stack are leaked, and the caller does not access anything they borrow.
            unsafe { coroutine.force_reset() };
            result
        });
        let result = result.ok_or_else(format_limit_error)?;

        // Return a clone, so that the original result's allocations are subtracted from the budget here.
        let used = USED_BYTES.get();
        let copy = result.clone();
        USED_BYTES.set(used);
        drop(result);
        self.retained_bytes.set(USED_BYTES.get());
        CACHED_STACK.set(Some(stack));
        Ok(copy)
    }
}

/// Keeps `YIELDER` set until it is dropped, including by a panic.
struct MeteringGuard;

impl MeteringGuard {
    fn new(yielder: &Yielder<(), ()>, retained_bytes: isize) -> Self {
        USED_BYTES.set(retained_bytes);
        YIELDER.set(yielder);
        Self
    }
}

impl Drop for MeteringGuard {
    fn drop(&mut self) {
        YIELDER.set(std::ptr::null());
    }
}
