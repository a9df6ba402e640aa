//! Tests of the core and the policy runtime through the library API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod delivery_model;
mod driver;
mod faults;
mod note_requests;
mod properties;
mod sandbox;
#[path = "../support/seeded.rs"]
mod seeded;

#[global_allocator]
static ALLOCATOR: token_aware::MeteredAllocator<std::alloc::System> = token_aware::MeteredAllocator(std::alloc::System);
