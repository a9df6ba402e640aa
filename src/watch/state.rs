//! The state that persists between events, and its serialization.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cycle::Watch;
use super::forecast::compute_turn_count;
use super::history::Sample;
use super::limits::Correction;
use super::note::Note;
use super::rate_limits::RateLimits;
use super::{History, Limits, Outbox, Policy, Session, ToolUse, view};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    version: FormatVersion,
    pub(super) watch: Option<Watch>,
    /// A watch has been started or stopped, so `auto_watch` is no longer consulted.
    pub(super) decided: bool,
    pub history: History,
    #[serde(deserialize_with = "super::outbox_migration::deserialize_outbox")]
    pub outbox: Outbox,
    #[serde(rename = "allowance")]
    pub(super) rate_limits: RateLimits,
    #[serde(default)]
    pub(super) note: Option<Note>,
    #[serde(default)]
    pub correction: Option<Correction>,
    /// For the footer. The pins themselves are read from the conversation.
    #[serde(default)]
    pub pin_count: usize,
}

impl State {
    /// Version 2 added fields, which have defaults. Version 3 replaced the outbox: see `outbox_migration.rs`.
    pub const VERSION: u32 = 3;

    pub fn from_json(json: &str) -> Result<Self> {
        Ok(serde_json::from_str(json)?)
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    /// Whether readings are needed: a watch is running, a note is saved, or a notice is queued.
    pub fn is_active(&self) -> bool {
        self.is_watching() || self.note.is_some() || !self.outbox.is_empty()
    }

    /// Whether a watch has ever been started or stopped.
    pub fn is_decided(&self) -> bool {
        self.decided
    }

    /// A copy of the host's `session` with the corrected limits and the accumulated totals.
    pub fn build_corrected_session(&self, session: &Session) -> Session {
        let History { compactions, stats: facts, .. } = &self.history;
        let (spent, cost, quota) = (facts.spent, facts.cost, facts.quota.clone());
        Session { compactions: *compactions, spent, cost, quota, watched: self.is_watching(), ..session.clone() }
            .with_limits(self.get_corrected_limits(session))
    }

    pub fn get_corrected_limits(&self, session: &Session) -> Limits {
        Correction::reuse_or_new(session.get_limits(), self.correction).get_limits()
    }

    /// The last known reading.
    pub fn get_latest_reading(&self, session: &Session) -> Option<view::Reading> {
        self.history
            .last
            .map(|last| view::Reading { stale: self.history.stale, ..self.build_reading_view(&last, &last, session) })
    }

    /// Builds the policy's view of `sample`, with turns and time counted from `origin`.
    pub(super) fn build_reading_view(&self, sample: &Sample, origin: &Sample, session: &Session) -> view::Reading {
        let growth = self.history.forecast.estimate_tokens_per_turn();
        let room = session.compact_at.map(|point| point.saturating_sub(sample.tokens).saturating_sub(sample.pending));
        // Only the last reading's details are retained.
        let stats = Some(&self.history.stats).filter(|_| sample.turn >= self.history.get_turn_index());
        let to_tool_view = |tool: &ToolUse| view::Tool { name: tool.name.clone(), tokens: tool.tokens };
        view::Reading {
            usage: stats.map(|facts| facts.usage).unwrap_or_default(),
            tools: stats.iter().flat_map(|facts| &facts.tools).map(to_tool_view).collect(),
            largest: self.history.stats.get_largest_tools(),
            tokens: sample.tokens,
            window: session.display_window.unwrap_or(sample.window),
            // An estimate that includes pending tool output can exceed the window.
            percent: (sample.tokens as f64 * 100.0 / sample.window.max(1) as f64).min(100.0),
            remaining: sample.window.saturating_sub(sample.tokens),
            added: sample.added,
            pending: sample.pending,
            room,
            growth: growth.unwrap_or_default().round() as u64,
            turn: sample.turn.saturating_sub(origin.turn),
            at: sample.at.saturating_sub(origin.at) as f64 / 1_000.0,
            idle: sample.idle.saturating_sub(origin.idle) as f64 / 1_000.0,
            stale: false,
            has_last_call: false,
            turns_to_compaction: room.zip(growth).map(|(room, growth)| compute_turn_count(room, growth)),
            note_age: self.note.as_ref().map(|note| note.get_age_in_turns(sample)),
            session: session.clone(),
        }
    }

    /// Whether the next reading belongs to the request that a compaction was held for.
    pub(super) fn is_holding(&self) -> bool {
        let held_at_turn = self.watch.as_ref().and_then(|watch| watch.cycle.as_ref()?.held_at_turn);
        held_at_turn == Some(self.history.get_turn_index())
    }

    /// Whether the next reading will start a watch through `auto_watch`.
    pub fn will_auto_watch(&self, session: &Session, policy: &dyn Policy) -> bool {
        !self.decided && policy.should_auto_watch(session)
    }

    /// The lowest milestone that can still fire.
    pub fn get_next_milestone(&self, session: &Session, policy: &dyn Policy) -> Option<view::Milestone> {
        let pending = self.watch.as_ref()?.list_pending_milestones(session, policy);
        pending.first().map(|milestone| view::Milestone::new(milestone, session.window))
    }
}

/// Serialized first, so that a newer format is rejected before any other field is parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct FormatVersion;

impl TryFrom<u32> for FormatVersion {
    type Error = anyhow::Error;

    fn try_from(version: u32) -> Result<Self> {
        ensure!(
            (1..=State::VERSION).contains(&version),
            "format version `{version}` needs a later release of token-aware"
        );
        Ok(Self)
    }
}

impl From<FormatVersion> for u32 {
    fn from(_: FormatVersion) -> Self {
        State::VERSION
    }
}
