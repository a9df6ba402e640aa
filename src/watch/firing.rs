//! Determines which milestones fire at a reading or a compaction.

use super::cycle::{CompactionCycle, Watch};
use super::history::Sample;
use super::step::Step;
use super::view::{self, Compaction, Crossing, Eta, Start};
use super::{Compacted, Line, Milestone, NoticeKind, Report, Trigger};

impl Step<'_> {
    /// Starts the watch's first cycle and returns its start line.
    pub(super) fn start_first_cycle(&mut self, watch: &mut Watch, sample: Sample) -> String {
        let cycle = CompactionCycle::new(sample, false);
        let milestones = watch.list_milestones(self.session, self.policy);
        let (too_late, upcoming): (Vec<_>, Vec<_>) =
            milestones.iter().partition(|milestone| cycle.is_below_start(milestone));
        watch.origin = Some(sample);
        watch.cycle = Some(cycle);
        let start = Start {
            reading: self.build_reading(watch, &sample),
            milestones: self.resolve_milestones(&milestones),
            too_late: self.resolve_milestones(too_late),
            early: self
                .resolve_milestones(upcoming.into_iter().filter(|milestone| self.is_past_compaction_point(milestone))),
        };
        let line = self.policy.format_line(Line::Start(&start));
        self.emit_report(Report::Start(start));
        line
    }

    pub(super) fn advance_cycle(&mut self, watch: &mut Watch, sample: Sample) {
        if watch.origin.is_none() {
            let line = self.start_first_cycle(watch, sample);
            self.enqueue_notice(NoticeKind::Start, line);
        }
        let cycle = watch.cycle.get_or_insert_with(|| CompactionCycle::new(sample, true));
        cycle.rearm_invalidated_milestones(&sample, self.session.get_limits());
        let reading = self.build_reading(watch, &sample);
        self.reconcile_last_calls(watch, &reading);
        self.fire_reached_milestones(watch, sample);
        self.issue_last_calls_if_due(watch, &sample, &reading);
        if !watch.stopped {
            let reading = view::Reading { has_last_call: watch.has_last_call(), ..reading };
            self.dispatch_trigger(watch, Trigger::Reading(&reading));
        }
    }

    /// Fires the milestones that `sample` has reached.
    pub(super) fn fire_reached_milestones(&mut self, watch: &mut Watch, sample: Sample) {
        let Some(previous) = watch.cycle.as_ref().map(|cycle| cycle.reported) else { return };
        let pending = watch.list_pending_milestones(self.session, self.policy);
        let reached_count =
            pending.partition_point(|milestone| milestone.position.tokens(sample.window) <= sample.tokens);
        let (due, upcoming) = pending.split_at(reached_count);

        for (index, milestone) in due.iter().enumerate() {
            if watch.mark_fired(milestone, &sample) {
                let last = index + 1 == pending.len();
                let crossing = Crossing { last, ..self.build_crossing(watch, milestone, &previous, &sample, upcoming) };
                self.emit_report(Report::Crossing(Box::new(crossing.clone())));
                self.dispatch_trigger(watch, Trigger::Crossing(&crossing));
            }
        }
        if let Some(cycle) = watch.cycle.as_mut().filter(|_| !due.is_empty()) {
            cycle.reported = sample;
        }
    }

    pub(super) fn rearm_after_compaction(&mut self, watch: &mut Watch, &Compacted { cause, .. }: &Compacted) {
        self.withdraw_queued_last_calls(watch);
        let Some(before) = self.state.history.last.or(watch.origin).filter(|_| watch.origin.is_some()) else {
            return;
        };
        let mut missed = Vec::new();
        if let Some(cycle) = &watch.cycle {
            let is_automatic = cause.is_automatic(before.tokens, self.session.compact_at);
            // Unless the user triggered it, no cycle exceeds this size, so every pending reminder is missed.
            let is_cycle_peak = is_automatic || cycle.compact_requested_at_tokens.is_some();
            let is_missed = |milestone: &view::Milestone| {
                milestone.reminder.is_some() && (is_cycle_peak || milestone.tokens <= before.tokens)
            };
            missed = self.resolve_milestones(&watch.list_pending_milestones(self.session, self.policy));
            missed.retain(is_missed);
            self.reword_sent_last_calls(watch, is_missed);
        }
        watch.cycle = None;
        let compaction = Compaction {
            before: self.build_reading(watch, &before),
            rearmed: self.resolve_milestones(&watch.list_milestones(self.session, self.policy)),
            missed,
        };
        self.emit_report(Report::Compaction(compaction.clone()));
        self.dispatch_trigger(watch, Trigger::Compaction(&compaction));
    }

    fn build_crossing(
        &self,
        watch: &Watch,
        milestone: &Milestone,
        previous: &Sample,
        sample: &Sample,
        upcoming: &[Milestone],
    ) -> Crossing {
        let (added_tokens, active_millis) =
            (sample.tokens.saturating_sub(previous.tokens), sample.get_active_time_since(previous));
        let velocity =
            (added_tokens > 0 && active_millis > 0).then(|| added_tokens as f64 * 60_000.0 / active_millis as f64);
        let forecast = &self.state.history.forecast;
        let estimate_eta = |milestone: &Milestone| {
            let per_second =
                velocity.map(|velocity| forecast.estimate_tokens_per_second().unwrap_or(velocity / 60.0))?;
            let view::Milestone { percent, tokens, label, .. } = self.resolve_milestone(milestone);
            let distance = tokens - sample.tokens;
            let turns = forecast.estimate_turns_to_add(distance).unwrap_or_else(|| distance.div_ceil(added_tokens));
            Some(Eta { percent, label, seconds: distance as f64 / per_second, turns })
        };
        Crossing {
            milestone: self.resolve_milestone(milestone),
            last: false,
            after_compaction: watch
                .cycle
                .as_ref()
                .is_some_and(|cycle| cycle.after_compaction && cycle.start == *sample),
            reading: self.build_reading(watch, sample),
            previous: self.build_reading(watch, previous),
            elapsed: sample.at.saturating_sub(previous.at) as f64 / 1_000.0,
            idle: sample.idle.saturating_sub(previous.idle) as f64 / 1_000.0,
            velocity,
            etas: upcoming
                .iter()
                .filter(|milestone| !self.is_past_compaction_point(milestone))
                .filter_map(estimate_eta)
                .collect(),
        }
    }

    pub(super) fn is_past_compaction_point(&self, milestone: &Milestone) -> bool {
        self.session.compact_at.is_some_and(|point| milestone.position.tokens(self.session.window) >= point)
    }

    pub(super) fn build_reading(&self, watch: &Watch, sample: &Sample) -> view::Reading {
        self.state.build_reading_view(sample, watch.origin.as_ref().unwrap_or(sample), self.session)
    }

    pub(super) fn resolve_milestone(&self, milestone: &Milestone) -> view::Milestone {
        view::Milestone::new(milestone, self.session.window)
    }

    pub(super) fn resolve_milestones<'m>(
        &self,
        milestones: impl IntoIterator<Item = &'m Milestone>,
    ) -> Vec<view::Milestone> {
        milestones.into_iter().map(|milestone| self.resolve_milestone(milestone)).collect()
    }
}
