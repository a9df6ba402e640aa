//! Last calls: milestones past the compaction point fire early, or in the request that a compaction is held for.

use super::cycle::Watch;
use super::history::Sample;
use super::step::Step;
use super::{Action, Compacting, Line, Milestone, NoticeKind, Position, Report, Session, Trigger, view};

impl Step<'_> {
    /// Issues last calls for the milestones past the compaction point, once `reading.room` is within the margin.
    pub(super) fn issue_last_calls_if_due(&mut self, watch: &mut Watch, sample: &Sample, reading: &view::Reading) {
        // With `room == 0` the compaction precedes the next request, unless it can be held.
        let Some(room) = reading.room.filter(|room| *room > 0 && !watch.stopped) else { return };
        let mut early = watch.list_pending_milestones(self.session, self.policy);
        early.retain(|milestone| self.is_past_compaction_point(milestone));
        if !early.is_empty() && room <= self.policy.get_last_call_margin(reading) {
            self.issue_last_calls(watch, &early, sample, false);
            watch.cycle.iter_mut().for_each(|cycle| cycle.headroom_at_last_call = Some(room));
        }
    }

    /// At a new reading, re-arms early calls if `room` grew by more than the margin.
    pub(super) fn reconcile_last_calls(&self, watch: &mut Watch, reading: &view::Reading) {
        let Some(cycle) = &mut watch.cycle else { return };
        let headroom_increase = cycle
            .headroom_at_last_call
            .take()
            .zip(reading.room)
            .and_then(|(previous, current)| current.checked_sub(previous));
        if headroom_increase.is_some_and(|tokens| tokens > self.policy.get_last_call_margin(reading)) {
            cycle.rearm_early_calls(self.session.window);
        }
    }

    /// At a compaction, a queued last call is stale. Removes it, and marks its milestone as not fired.
    pub(super) fn withdraw_queued_last_calls(&mut self, watch: &mut Watch) {
        let withdrawn = self.state.outbox.remove_queued(|kind| matches!(kind, NoticeKind::LastCall(_)));
        if let Some(cycle) = &mut watch.cycle {
            let is_reached = |position: &Position, tokens: u64| position.tokens(self.session.window) <= tokens;
            cycle
                .fired
                .retain(|(it, tokens)| is_reached(it, *tokens) || !withdrawn.contains(&NoticeKind::LastCall(*it)));
        }
    }

    /// A last call that the compaction may have kept is not repeated. If it turns out to be absent, its `Missed`
    /// line is sent instead.
    pub(super) fn reword_sent_last_calls(&mut self, watch: &Watch, is_missed: impl Fn(&view::Milestone) -> bool) {
        // A milestone that was re-armed after its last call gets a `Missed` line of its own.
        let pending = watch.list_pending_milestones(self.session, self.policy);
        for milestone in watch.list_milestones(self.session, self.policy).iter().filter(|it| !pending.contains(it)) {
            let (kind, resolved) = (NoticeKind::LastCall(milestone.position), self.resolve_milestone(milestone));
            if self.state.outbox.contains_kind(kind) && is_missed(&resolved) {
                let line = self.format_reminder(&resolved, Line::Missed(&resolved));
                self.state.outbox.replace_notices(kind, line.unwrap_or_default());
            }
        }
        self.state.outbox.cancel_notices(|kind| matches!(kind, NoticeKind::LastCall(_)));
    }

    /// Runs `on_compacting` for the compaction that the host has announced.
    pub(super) fn handle_compacting(&mut self, watch: &mut Watch, Compacting { automatic, can_wait }: Compacting) {
        let (Some(sample), Some(cycle)) = (self.state.history.get_fresh_sample(), &watch.cycle) else {
            // With no reading in this cycle no hold is possible, but a focus still applies.
            if let Some(reading) = self.state.get_latest_reading(self.session) {
                self.dispatch_trigger(
                    watch,
                    Trigger::Compacting(&view::Compacting { reading, automatic, pending: Vec::new() }),
                );
            }
            return;
        };
        let may_hold = automatic && can_wait && cycle.held_at_turn.is_none();
        let mut unfired = watch.list_pending_milestones(self.session, self.policy);
        unfired.retain(|milestone| milestone.reminder.is_some());
        // A fired reminder stays pending until a model response follows its notice.
        let mut undelivered = watch.list_milestones(self.session, self.policy);
        undelivered.retain(|milestone| {
            let kinds = [NoticeKind::Crossing(milestone.position), NoticeKind::LastCall(milestone.position)];
            unfired.contains(milestone)
                || (milestone.reminder.is_some() && kinds.iter().any(|kind| self.state.outbox.is_unacknowledged(*kind)))
        });

        let compacting = view::Compacting {
            reading: view::Reading { has_last_call: watch.has_last_call(), ..self.build_reading(watch, &sample) },
            automatic,
            pending: self.resolve_milestones(&undelivered),
        };
        let session = Session { may_hold, ..self.session.clone() };
        if self.dispatch_trigger_with_session(&session, watch, Trigger::Compacting(&compacting)).contains(&Action::Hold)
        {
            self.issue_last_calls(watch, &unfired, &sample, true);
        }
    }

    /// Issues one last call per reminder. Milestones without a reminder share one, unless another was issued.
    fn issue_last_calls(&mut self, watch: &mut Watch, milestones: &[Milestone], sample: &Sample, held: bool) {
        let mut has_called = watch.cycle.as_ref().is_some_and(|cycle| cycle.has_early_call(sample.window));
        let mut without_reminder = Vec::new();
        for milestone in milestones {
            if !watch.mark_fired(milestone, sample) {
                continue;
            }
            if milestone.reminder.is_some() {
                has_called = true;
                self.dispatch_last_call(watch, self.resolve_milestone(milestone), sample, held);
            } else {
                without_reminder.push(self.resolve_milestone(milestone));
            }
        }
        if let Some(lowest) = without_reminder.first().filter(|_| !has_called) {
            let label =
                without_reminder.iter().map(|milestone| milestone.label.as_str()).collect::<Vec<_>>().join(", ");
            self.dispatch_last_call(watch, view::Milestone { label, ..lowest.clone() }, sample, held);
        }
    }

    fn dispatch_last_call(&mut self, watch: &mut Watch, milestone: view::Milestone, sample: &Sample, held: bool) {
        let last_call = view::LastCall { milestone, reading: self.build_reading(watch, sample), held };
        self.emit_report(Report::LastCall(last_call.clone()));
        self.dispatch_trigger(watch, Trigger::LastCall(&last_call));
    }
}
