//! The global allocator of both binaries.

#[cfg(not(target_os = "linux"))]
use std::alloc::System as Inner;

// Release binaries link musl, whose allocator doubles the run time of `report`.
#[cfg(target_os = "linux")]
use mimalloc::MiMalloc as Inner;

use crate::policy::MeteredAllocator;

pub type Allocator = MeteredAllocator<Inner>;

pub const fn create_allocator() -> Allocator {
    MeteredAllocator(Inner)
}
