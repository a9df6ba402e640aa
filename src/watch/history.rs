//! A session's usage history, recorded with or without a watch. Its size is bounded.

use serde::{Deserialize, Serialize};

use super::forecast::Forecast;
use super::usage_stats::UsageStats;
use super::{Millis, Reading};

/// Consecutive unmeasured responses before a warning. One or two readings may only be delayed.
pub(super) const UNMEASURED_WARNING_THRESHOLD: u64 = 3;

/// A reading with its timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub tokens: u64,
    pub window: u64,
    pub added: i64,
    /// See [`Reading::pending`].
    #[serde(default)]
    pub pending: u64,
    pub turn: u64,
    pub at: Millis,
    /// The cumulative idle time up to `at`.
    pub idle: Millis,
}

impl Sample {
    pub fn get_active_time_since(&self, earlier: &Self) -> Millis {
        self.at.saturating_sub(earlier.at).saturating_sub(self.idle.saturating_sub(earlier.idle))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(super) last: Option<Sample>,
    /// A compaction came after `last`.
    pub stale: bool,
    pub compactions: u64,
    /// The cumulative time spent waiting for the user.
    pub idle: Millis,
    /// The timestamp of the last event.
    pub(super) active_at: Option<Millis>,
    pub(super) forecast: Forecast,
    /// The number of consecutive responses with an unknown context size.
    #[serde(rename = "unmeasured", default)]
    pub unmeasured_count: u64,
    #[serde(rename = "facts", default)]
    pub stats: UsageStats,
}

impl History {
    pub(super) fn record_reading(
        &mut self,
        &Reading { tokens, pending, .. }: &Reading,
        window: u64,
        now: Millis,
    ) -> Sample {
        let mut sample = Sample { pending, ..self.build_sample(tokens, window, now) };
        if let Some(last) = self.get_fresh_sample() {
            sample.added = tokens.checked_signed_diff(last.tokens).unwrap_or_default();
            self.forecast.record_turn(tokens.saturating_sub(last.tokens), sample.get_active_time_since(&last));
        }
        (self.stale, self.unmeasured_count) = (false, 0);
        *self.last.insert(sample)
    }

    /// Adds `tokens` to the last sample's `pending` and returns that sample, or `None` if it is stale.
    pub(super) fn record_tool_output(&mut self, tokens: u64) -> Option<Sample> {
        let last = self.last.as_mut().filter(|_| !self.stale)?;
        last.pending = last.pending.saturating_add(tokens);
        Some(*last)
    }

    pub(super) fn record_compaction(&mut self, before: Option<u64>, window: u64, now: Millis) {
        // After an overflow error `before` is the host's estimate, and may be lower than the last reading.
        if let Some(tokens) = before.max(self.get_fresh_tokens()) {
            self.last = Some(Sample {
                tokens,
                window,
                pending: 0,
                ..self.last.unwrap_or(self.build_sample(tokens, window, now))
            });
        }
        self.stale = true;
    }

    /// Builds the sample for the next turn, without recording it.
    pub(super) fn build_sample(&self, tokens: u64, window: u64, now: Millis) -> Sample {
        let turn = self.last.map_or(0, |last| last.turn + 1);
        Sample { tokens, window, added: 0, pending: 0, turn, at: now, idle: self.idle }
    }

    pub(super) fn get_fresh_sample(&self) -> Option<Sample> {
        self.last.filter(|_| !self.stale)
    }

    /// For a host that stops reporting readings: the next reading will not belong to the next turn.
    pub fn clear_last_sample(&mut self) {
        (self.last, self.stale) = (None, false);
    }

    /// Whether `UNMEASURED_WARNING_THRESHOLD` is reached, so that the agent has been warned of missing readings.
    pub fn has_lost_readings(&self) -> bool {
        self.unmeasured_count >= UNMEASURED_WARNING_THRESHOLD
    }

    /// The context size at the last reading, or `None` if a compaction has followed it.
    pub fn get_fresh_tokens(&self) -> Option<u64> {
        self.get_fresh_sample().map(|last| last.tokens)
    }

    /// The zero-based index of the last reading.
    pub fn get_turn_index(&self) -> u64 {
        self.last.map_or(0, |last| last.turn)
    }

    /// The last known context size, including its `pending` tokens.
    pub fn get_projected_tokens(&self) -> Option<u64> {
        self.last.map(|last| last.tokens.saturating_add(last.pending))
    }
}
