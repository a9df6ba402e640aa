//! The core state machine: fired and due milestones, and the forecast. No I/O, no clock, no Rhai.
//!
//! A *reading* is the context size after one model response. A *compaction cycle* runs from the start of a
//! watch, or a compaction, to the next compaction. The entry point is [`step()`].

mod action;
mod cycle;
mod dispatch;
mod event;
mod firing;
mod forecast;
mod history;
pub mod human;
mod last_call;
mod limits;
mod milestone;
mod note;
mod notice;
mod outbox;
mod outbox_migration;
mod policy;
mod rate_limits;
mod request;
mod restore;
mod session;
mod state;
mod step;
mod usage_stats;
pub mod view;

pub use action::Action;
pub use event::{Cause, Compacted, Compacting, Effect, Event, Reading, Report, WatchRequest};
pub use forecast::TYPICAL_TOKENS_PER_TURN;
pub use history::History;
pub use limits::{Correction, Limits};
pub use milestone::{MAX_MILESTONES, Milestone, Milestones, Position};
pub use note::NoteText;
pub use notice::{Envelope, NoticeKind};
pub use outbox::Outbox;
pub use policy::{LayerData, Line, Memory, Policy, Trigger};
pub use restore::{Restoration, SectionKind};
pub use session::{Abilities, Session};
pub use state::State;
pub use step::step;
pub use usage_stats::{Cost, Quota, ToolUse, Usage};

/// A timestamp (since any fixed origin) or a duration, in milliseconds.
pub type Millis = u64;
