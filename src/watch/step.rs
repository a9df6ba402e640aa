//! The state transition function shared by live, scripted and recorded sessions.

use super::cycle::Watch;
use super::history::{Sample, UNMEASURED_WARNING_THRESHOLD};
use super::limits::Correction;
use super::{
    Action, Compacted, Effect, Event, History, Line, Millis, NoticeKind, Policy, Reading, Report, Session, State, view,
};

/// `session` is as reported by the host. The policy receives the result of [`State::build_corrected_session`].
pub fn step(state: State, event: Event, session: &Session, now: Millis, policy: &dyn Policy) -> (State, Vec<Effect>) {
    let mut state = state;
    state.correction = Some(update_correction(&state, &event, session));
    update_stats(&mut state.history, &event);
    let session = &state.build_corrected_session(session);

    let mut step = Step { state, session, now, policy, finished: false, effects: Vec::new() };
    match event {
        Event::Reading(reading) => step.handle_reading(&reading),
        Event::ToolResults(_) | Event::CompactionDetails(_) | Event::NoticesErased => {}
        Event::Unmeasured => step.handle_missing_reading(),
        Event::ToolOutput(tokens) => step.add_tool_output(tokens),
        Event::Status { tokens } => step.handle_status_request(tokens),
        Event::Watch { request, tokens } => step.handle_watch_request(request, tokens),
        Event::Compacting(compacting) => step.with_watch(|step, watch| step.handle_compacting(watch, compacting)),
        Event::Compacted(compacted) => step.handle_compacted(compacted),
        Event::Rewound { tokens } => step.handle_rewind(tokens),
        Event::Prompt => step.handle_prompt(),
        Event::Waited(duration) => step.state.history.idle = step.state.history.idle.saturating_add(duration),
    }
    step.state.history.active_at = Some(now);
    (step.state, step.effects)
}

/// The correction to the session's limits, updated for `event`.
fn update_correction(state: &State, event: &Event, session: &Session) -> Correction {
    let mut correction = Correction::reuse_or_new(session.get_limits(), state.correction);
    match event {
        // A held request exceeds the compaction point because of the hold, so it does not invalidate that point.
        Event::Reading(reading) if !state.is_holding() => {
            correction.record_reading(state.history.get_fresh_tokens(), reading)
        }
        Event::Compacted(compacted) => correction.record_compaction(state.history.get_projected_tokens(), compacted),
        Event::CompactionDetails(details) => correction.update_compaction_point(details),
        _ => {}
    }
    correction
}

/// Runs before the rest of the step, so that the policy's session totals include `event`.
fn update_stats(history: &mut History, event: &Event) {
    match event {
        Event::Reading(reading) => history.stats.record_reading(reading, history.get_fresh_tokens()),
        Event::ToolResults(tools) => history.stats.add_tools(tools),
        Event::Compacted(_) => history.compactions += 1,
        _ => {}
    }
}

pub(super) struct Step<'a> {
    pub state: State,
    pub session: &'a Session,
    pub now: Millis,
    pub policy: &'a dyn Policy,
    /// The agent is idle, so `wake` has an effect.
    pub finished: bool,
    pub effects: Vec<Effect>,
}

impl Step<'_> {
    fn handle_reading(&mut self, reading: &Reading) {
        self.finished = reading.finished;
        let sample = self.state.history.record_reading(reading, self.session.window, self.now);
        if self.state.will_auto_watch(self.session, self.policy) {
            self.state.decided = true;
            self.state.watch = Some(Watch::default());
        }
        self.with_watch(|step, watch| step.advance_cycle(watch, sample));
    }

    fn handle_missing_reading(&mut self) {
        if !self.state.is_watching() {
            return;
        }
        self.state.history.unmeasured_count += 1;
        if self.state.history.unmeasured_count == UNMEASURED_WARNING_THRESHOLD {
            let line = self.policy.format_line(Line::NoReadings);
            self.effects.push(Effect::Act(Action::TellUser(format!("token-aware: {line}"))));
            self.enqueue_notice(NoticeKind::Other, line);
        }
    }

    fn add_tool_output(&mut self, tokens: u64) {
        if let Some(sample) = self.state.history.record_tool_output(tokens) {
            self.with_watch(|step, watch| {
                step.issue_last_calls_if_due(watch, &sample, &step.build_reading(watch, &sample))
            });
        }
    }

    fn handle_status_request(&mut self, tokens: Option<u64>) {
        let stale = tokens.is_none() && self.state.history.stale;
        let reply = match self.get_current_sample(tokens).or(self.state.history.last) {
            Some(sample) => {
                let origin = self.state.watch.as_ref().and_then(|watch| watch.origin).unwrap_or(sample);
                let reading = view::Reading { stale, ..self.state.build_reading_view(&sample, &origin, self.session) };
                self.policy.format_line(Line::Status(&reading))
            }
            None => self.policy.format_line(Line::Unavailable),
        };
        self.effects.push(Effect::Reply(reply));
    }

    fn handle_compacted(&mut self, compacted: Compacted) {
        self.finished = compacted.finished;
        // These are selected again for the new context.
        self.state.outbox.remove_queued(|kind| matches!(kind, NoticeKind::Restored(_)) && !kind.is_note());
        // It asked for a note on the context that has just been replaced.
        self.state.outbox.cancel_notices(|kind| kind == NoticeKind::NoteRequest);
        self.state.history.record_compaction(compacted.before, self.session.window, self.now);
        self.with_watch(|step, watch| step.rearm_after_compaction(watch, &compacted));
        self.enqueue_note();
    }

    fn handle_rewind(&mut self, tokens: u64) {
        let sample = self.state.history.build_sample(tokens, self.session.window, self.now);
        self.state.history.last = Some(sample);
        self.state.outbox.cancel_notices(|kind| kind.get_rank() == 0);
        if let Some(cycle) = self.state.watch.as_mut().and_then(|watch| watch.cycle.as_mut()) {
            // A notice follows its reading, so the rewind also removes those of the last retained reading.
            cycle.fired.retain(|(_, fired_at)| *fired_at < tokens);
            cycle.reported = sample;
        }
    }

    fn handle_prompt(&mut self) {
        let history = &mut self.state.history;
        history.idle = history.idle.saturating_add(history.active_at.map_or(0, |at| self.now.saturating_sub(at)));
        self.state.rate_limits.reset_wake_count();
    }

    /// The current usage, without recording a turn.
    pub fn get_current_sample(&self, tokens: Option<u64>) -> Option<Sample> {
        let (history, window) = (&self.state.history, self.session.window);
        match tokens {
            Some(tokens) => Some(history.build_sample(tokens, window, self.now)),
            None => history.get_fresh_sample().map(|last| Sample { window, at: self.now, idle: history.idle, ..last }),
        }
    }

    pub fn with_watch(&mut self, callback: impl FnOnce(&mut Self, &mut Watch)) {
        if let Some(mut watch) = self.state.watch.take() {
            callback(self, &mut watch);
            self.state.watch = (!watch.stopped).then_some(watch);
        }
    }

    pub fn emit_report(&mut self, report: Report) {
        self.effects.push(Effect::Report(Box::new(report)));
    }
}
