//! A running watch: its milestones, and which of them have fired in the current compaction cycle.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::history::Sample;
use super::{Limits, MAX_MILESTONES, Memory, Milestone, Milestones, Policy, Position, Session};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    /// The milestones requested by the agent. If empty, `Policy::get_thresholds` is called on each use.
    requested: Milestones,
    armed: Milestones,
    disarmed: Vec<Position>,
    #[serde(flatten)]
    pub memory: Memory,
    /// The sample at which the start line was emitted; `None` until then.
    pub origin: Option<Sample>,
    /// `None` before the first reading, and from a compaction to the next reading.
    #[serde(rename = "climb")]
    pub cycle: Option<CompactionCycle>,
    /// The policy has called `stop_watch`; the step ends the watch.
    #[serde(skip)]
    pub stopped: bool,
}

impl Watch {
    pub fn new(requested: Milestones, memory: Memory) -> Self {
        Self { requested, memory, ..Self::default() }
    }

    /// Every milestone, ascending.
    pub fn list_milestones(&self, session: &Session, policy: &dyn Policy) -> Vec<Milestone> {
        let mut list = match self.requested.list() {
            [] => policy.get_thresholds(session).list().to_vec(),
            requested => requested.to_vec(),
        };
        list.retain(|milestone| !self.is_in_disarmed_list(milestone.position, session.window));
        for armed in self.armed.list() {
            armed.merge_into(&mut list);
        }
        // Drop the policy's milestones beyond `session.window`. Those requested by the agent get a last call instead.
        let is_requested =
            |milestone: &Milestone| self.requested.list().iter().any(|it| it.position == milestone.position);
        list.retain(|milestone| milestone.position.tokens(session.window) <= session.window || is_requested(milestone));
        list.sort_by_key(|milestone| milestone.position.tokens(session.window));
        list
    }

    /// The agent's own milestones whose reminder text is in none of `replacements`, ascending.
    pub fn list_dropped_reminders(&self, replacements: &[Milestone], window: u64) -> Vec<&Milestone> {
        let mut dropped = Vec::from_iter(self.requested.list().iter().filter(|milestone| {
            milestone.reminder.is_some()
                && !self.is_in_disarmed_list(milestone.position, window)
                && replacements.iter().all(|replacement| replacement.reminder != milestone.reminder)
        }));
        dropped.sort_by_key(|milestone| milestone.position.tokens(window));
        dropped
    }

    /// The milestones that can still fire in this cycle, ascending.
    pub fn list_pending_milestones(&self, session: &Session, policy: &dyn Policy) -> Vec<Milestone> {
        let mut list = self.list_milestones(session, policy);
        if let Some(cycle) = &self.cycle {
            list.retain(|milestone| {
                cycle.fired.iter().all(|(position, _)| *position != milestone.position)
                    && !cycle.is_below_start(milestone)
            });
        }
        list
    }

    /// Marks `milestone` as fired. Returns `false` if the policy cancelled it earlier in this step.
    /// `stop_watch` does not cancel a reached milestone that has a reminder.
    pub fn mark_fired(&mut self, milestone: &Milestone, sample: &Sample) -> bool {
        let is_cancelled =
            self.is_disarmed(milestone.position, sample.window) || (self.stopped && milestone.reminder.is_none());
        if let Some(cycle) = self.cycle.as_mut().filter(|_| !is_cancelled) {
            cycle.fired.push((milestone.position, sample.tokens));
        }
        !is_cancelled
    }

    /// Whether a last call was issued since the last reading.
    pub fn has_last_call(&self) -> bool {
        self.cycle.as_ref().is_some_and(|cycle| cycle.headroom_at_last_call.is_some())
    }

    pub fn arm_milestone(&mut self, milestone: &Milestone) -> Result<()> {
        let others = self.armed.list().iter().filter(|armed| armed.position != milestone.position);
        self.armed = Milestones::new(others.chain([milestone]).cloned().collect())?;
        Ok(())
    }

    pub fn disarm_milestone(&mut self, position: Position) {
        self.armed.remove_position(position);
        self.disarmed.retain(|disarmed| *disarmed != position);
        self.disarmed.insert(0, position);
        self.disarmed.truncate(2 * MAX_MILESTONES);
    }

    fn is_disarmed(&self, position: Position, window: u64) -> bool {
        self.is_in_disarmed_list(position, window) && self.armed.list().iter().all(|armed| armed.position != position)
    }

    /// Positions are compared in tokens, so `disarm(50)` also removes a milestone at 100k of 200k.
    fn is_in_disarmed_list(&self, position: Position, window: u64) -> bool {
        self.disarmed.iter().any(|disarmed| disarmed.tokens(window) == position.tokens(window))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompactionCycle {
    pub start: Sample,
    pub after_compaction: bool,
    /// The last sample reported to the agent.
    pub reported: Sample,
    /// The position of each fired milestone, and the context size in tokens when it fired.
    pub fired: Vec<(Position, u64)>,
    /// The context size in tokens at which the policy last requested a compaction.
    #[serde(rename = "compact_asked_at")]
    pub compact_requested_at_tokens: Option<u64>,
    /// The turn index of the reading after which a compaction was held.
    #[serde(rename = "held_at", default)]
    pub held_at_turn: Option<u64>,
    /// The limits that applied at the last reading.
    #[serde(default)]
    limits: Option<Limits>,
    /// The estimated tokens left before the compaction point, if a last call was issued since the last reading.
    #[serde(rename = "room_at_call", default)]
    pub headroom_at_last_call: Option<u64>,
}

impl CompactionCycle {
    pub fn new(start: Sample, after_compaction: bool) -> Self {
        Self {
            start,
            after_compaction,
            reported: start,
            fired: Vec::new(),
            compact_requested_at_tokens: None,
            held_at_turn: None,
            limits: None,
            headroom_at_last_call: None,
        }
    }

    /// Whether `milestone` lies below the context size at the start of the cycle.
    /// After a compaction this is `false` for a milestone with a reminder, which is meant to fire right then.
    pub fn is_below_start(&self, milestone: &Milestone) -> bool {
        let is_post_compaction_reminder = self.after_compaction && milestone.reminder.is_some();
        !is_post_compaction_reminder && milestone.position.tokens(self.start.window) < self.start.tokens
    }

    /// Re-arms the milestones that fired on an assumption which `sample` or `limits` invalidates.
    pub fn rearm_invalidated_milestones(&mut self, sample: &Sample, limits: Limits) {
        if self.limits.is_none() && self.held_at_turn.is_none() {
            // The compaction point behind earlier last calls is unknown. Re-arm those below `limits.compact_at`.
            let is_past_compaction_point = |tokens: u64| limits.compact_at.is_some_and(|point| tokens >= point);
            let window = self.start.window;
            self.fired.retain(|(position, at)| {
                position.tokens(window) <= *at || is_past_compaction_point(position.tokens(window))
            });
        }
        let previous_limits = self.limits.replace(limits).unwrap_or(Limits { window: self.start.window, ..limits });
        let previous_tokens = sample.tokens.saturating_add_signed(sample.added.saturating_neg());
        let is_pruned = sample.tokens.saturating_mul(3) < previous_tokens.saturating_mul(2);
        let has_window_grown = limits.window > previous_limits.window;
        if is_pruned || has_window_grown {
            // This reading may itself cross a milestone of the larger window.
            let floor = sample.tokens.min(previous_tokens);
            self.fired.retain(|(position, _)| position.tokens(limits.window) <= floor);
            // The remaining entries were reached: raise their token count so they do not count as early calls.
            self.fired.iter_mut().for_each(|(position, at)| *at = position.tokens(limits.window).max(*at));
            let above_floor = floor.saturating_add(1);
            let tokens = if has_window_grown { above_floor } else { above_floor.min(self.start.tokens) };
            self.start = Sample { tokens, window: limits.window, ..self.start };
        }
        if is_pruned {
            (self.reported, self.compact_requested_at_tokens) = (*sample, None);
        }

        let is_point_invalid =
            previous_limits.compact_at.is_some_and(|old| limits.compact_at.is_none_or(|new| new > old));
        // The compaction should have followed the single response that it was held for.
        let is_hold_invalid = self.held_at_turn.is_some_and(|turn| sample.turn == turn + 2);
        if is_point_invalid || is_hold_invalid {
            self.rearm_early_calls(previous_limits.window);
        }
    }

    pub fn rearm_early_calls(&mut self, window: u64) {
        self.fired.retain(|(position, fired_at)| position.tokens(window) <= *fired_at);
    }

    pub fn has_early_call(&self, window: u64) -> bool {
        self.fired.iter().any(|(position, fired_at)| *fired_at < position.tokens(window))
    }

    /// Grants at most one hold per cycle.
    pub fn try_acquire_hold(&mut self, turn: u64) -> bool {
        let allowed = self.held_at_turn.is_none();
        self.held_at_turn.get_or_insert(turn);
        allowed
    }

    /// Grants a compaction only if `tokens` exceeds the size at the last completed or requested one.
    pub fn try_request_compaction(&mut self, tokens: u64) -> bool {
        let last = self.compact_requested_at_tokens.or(self.after_compaction.then_some(self.start.tokens));
        let allowed = last.is_none_or(|last| tokens > last);
        if allowed {
            self.compact_requested_at_tokens = Some(tokens);
        }
        allowed
    }
}
