//! Tells a coding agent how full its context is, under policies written in Rhai.
//!
//! An agent written in Rust depends on this crate with `default-features = false`, and keeps a
//! [`Watcher`] for each session. Its loop then needs three more steps:
//!
//! 1. Offer the model the two [`Tool`]s, and pass their calls to [`Watcher::call`].
//! 2. Pass each response's size, each prompt and each compaction to [`Watcher::handle`].
//! 3. Before each request, append [`Watcher::take_notice`] to the conversation.
//!
//! ```
//! use serde_json::json;
//! use token_aware::{Event, Reading, Script, Session, Tool, Watcher};
//!
//! let mut watcher = Watcher::new(Session::new("my-agent", 200_000), Script::named("terse"));
//!
//! // The model responds, and calls `token_watch`. Times are in milliseconds.
//! watcher.handle(Event::Reading(Reading::new(20_000)), 0);
//! let arguments = json!({ "thresholds": [{ "percent": 50, "reminder": "commit what works" }] });
//! let outcome = watcher.call(Tool::TokenWatch, &arguments, 0)?;
//! assert_eq!(outcome.reply(), Some("Watching from 10%"));
//!
//! // A later response passes the milestone, so the next request gets a notice.
//! watcher.handle(Event::Reading(Reading::new(104_000)), 60_000);
//! assert_eq!(watcher.take_notice().as_deref(), Some("Context 50%: commit what works"));
//! # anyhow::Ok(())
//! ```
//!
//! A policy's memory is bounded only in a program that has [`MeteredAllocator`] as its allocator.
//!
//! `examples/embed.rs` is a complete agent loop. `docs/architecture.md` describes the modules.

// The binaries use more of the core than the library exports.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod context;
mod digest;
mod engine;
mod files;
mod policy;
#[cfg(test)]
#[path = "../tests/support/seeded.rs"]
mod seeded;
mod system;
mod terminal;
mod tools;
mod watch;

pub use engine::{Outcome, Watcher};
pub use policy::{Fault, MeteredAllocator, Script};
pub use tools::{Definition, Tool};
pub use watch::{
    Abilities, Action, Cause, Compacted, Compacting, Cost, Event, Milestone, Milestones, Millis, NoteText, Position,
    Quota, Reading, Session, ToolUse, Usage, WatchRequest,
};

/// The entry points of the two binaries.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod config;
#[cfg(feature = "cli")]
mod drivers;
#[cfg(feature = "cli")]
mod hosts;
#[cfg(feature = "cli")]
mod install;
#[cfg(feature = "cli")]
mod log;
#[cfg(feature = "cli")]
mod process;
#[cfg(feature = "cli")]
mod replay;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod repository;
#[cfg(feature = "cli")]
mod scenario;
#[cfg(feature = "cli")]
mod telemetry;
