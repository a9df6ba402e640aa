//! The driver for hosts that run a command at each event. Readings come from the host's log or from a [companion],
//! and the state is stored in our state directory.
//!
//! `handler` and `transcript` do the I/O. `decide` turns what they have read into a new record and an output.
//!
//! Only a hook knows which session or subagent it serves. So the hook that precedes a call of our tools also
//! answers it, and passes the answer to the MCP server in the call's input.

mod adapter;
mod checkpoints;
pub mod companion;
mod context;
mod decide;
mod handler;
mod input;
mod output;
mod record;
mod restoring;
mod sharing;
mod store;
mod summary_mailbox;
mod transcript;

pub use adapter::{HookCapabilities, HostAdapter, LimitInputs};
pub use handler::{answer_without_hook, handle_hook};
pub use input::{HookEvent, HookInput};
pub use output::{ANSWER_KEY, DEFAULT_MAX_NOTICE_BYTES};
