//! The values passed to a policy. Field names are public API, listed in `docs/policies.md`.

use serde::Serialize;

use super::{Session, ToolUse, Usage};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Reading {
    pub tokens: u64,
    pub window: u64,
    pub percent: f64,
    pub remaining: u64,
    /// Tokens added since the last reading; negative if the context shrank.
    pub added: i64,
    /// The estimated tokens that the next request adds, such as tool output.
    pub pending: u64,
    /// Tokens left before the compaction point, minus `pending`.
    pub room: Option<u64>,
    /// The forecast tokens per turn; 0 until growth has been observed.
    pub growth: u64,
    pub turn: u64,
    /// Seconds since the watch began.
    pub at: f64,
    /// The seconds of `at` that were spent waiting for the user.
    pub idle: f64,
    /// A compaction has followed this reading.
    pub stale: bool,
    pub turns_to_compaction: Option<u64>,
    /// A last call has been issued in this turn.
    pub has_last_call: bool,
    /// Turns since the note was saved.
    pub note_age: Option<u64>,
    pub usage: Usage,
    /// The tools whose results are part of `added`, largest first.
    pub tools: Vec<Tool>,
    /// The tools that have added the most tokens in this compaction cycle.
    pub largest: Vec<ToolUse>,
    pub session: Session,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tool {
    pub name: String,
    pub tokens: u64,
}

/// A milestone, resolved against the current window.
#[derive(Clone, Debug, Serialize)]
pub struct Milestone {
    pub percent: f64,
    pub tokens: u64,
    /// The position in its original unit: `62.5%` or `150k`.
    pub label: String,
    pub reminder: Option<String>,
    #[serde(skip)]
    pub position: super::Position,
}

impl Milestone {
    pub fn new(milestone: &super::Milestone, window: u64) -> Self {
        Self {
            percent: milestone.position.percent(window),
            tokens: milestone.position.tokens(window),
            label: milestone.position.to_string(),
            reminder: milestone.reminder.clone(),
            position: milestone.position,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Start {
    pub reading: Reading,
    pub milestones: Vec<Milestone>,
    pub too_late: Vec<Milestone>,
    pub early: Vec<Milestone>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Crossing {
    #[serde(flatten)]
    pub milestone: Milestone,
    pub last: bool,
    /// It fired on the first reading after a compaction, so `previous` is that same reading.
    pub after_compaction: bool,
    pub reading: Reading,
    pub previous: Reading,
    pub elapsed: f64,
    pub idle: f64,
    /// Tokens per minute of active time.
    pub velocity: Option<f64>,
    pub etas: Vec<Eta>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Eta {
    pub percent: f64,
    pub label: String,
    pub seconds: f64,
    pub turns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct LastCall {
    #[serde(flatten)]
    pub milestone: Milestone,
    pub reading: Reading,
    /// The compaction is due, and is postponed for this one request.
    pub held: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Compacting {
    pub reading: Reading,
    pub automatic: bool,
    /// The milestones whose reminders the model has not received in this compaction cycle.
    pub pending: Vec<Milestone>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub text: String,
    /// Turns since it was saved.
    pub age: u64,
    pub reading: Option<Reading>,
}

/// A call of `token_watch` that has not taken effect yet.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub enabled: bool,
    /// Empty if the call specifies no milestones.
    pub milestones: Vec<Milestone>,
    pub note: Option<String>,
    pub session: Session,
}

#[derive(Clone, Debug, Serialize)]
pub struct Compaction {
    pub before: Reading,
    pub rearmed: Vec<Milestone>,
    pub missed: Vec<Milestone>,
}

/// A section of what is restored after a compaction. Its text is never passed to a policy.
#[derive(Clone, Debug, Serialize)]
pub struct Section {
    pub kind: super::SectionKind,
    pub count: usize,
    /// The items that exceeded the limits.
    pub omitted_count: usize,
    /// For the note: the prompts that the user has sent since it was saved.
    pub newer_prompt_count: usize,
}

/// What the footer shows beside the next milestone.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FooterDetails {
    pub note_age: Option<u64>,
    pub pin_count: usize,
}
