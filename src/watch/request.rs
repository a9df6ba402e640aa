//! Handles a `token_watch` call: runs `on_request`, then starts, updates or stops the watch.

use std::mem::take;

use super::cycle::Watch;
use super::history::Sample;
use super::step::Step;
use super::{Action, Effect, Line, Milestone, Milestones, NoteText, NoticeKind, Trigger, WatchRequest, view};

impl Step<'_> {
    pub(super) fn handle_watch_request(&mut self, request: WatchRequest, tokens: Option<u64>) {
        let milestones = if let WatchRequest::Start(milestones, _) = &request { milestones.list() } else { &[] };
        let note = request.get_note().map(String::from);
        let enabled = request != WatchRequest::Stop;
        let request_view = view::Request {
            enabled,
            milestones: self.resolve_milestones(milestones),
            note,
            session: self.session.clone(),
        };
        let mut memory = self.state.watch.as_mut().map(|watch| take(&mut watch.memory)).unwrap_or_default();
        let actions = self.policy.handle_trigger(Trigger::Request(&request_view), self.session, &mut memory);

        if actions.iter().any(|action| matches!(action, Action::Refuse(_))) {
            self.state.watch.iter_mut().for_each(|watch| watch.memory = take(&mut memory));
        } else if enabled {
            let sample = self.get_current_sample(tokens);
            let was_watching = self.state.is_watching();
            self.state.watch.get_or_insert_default().memory = memory;
            match request {
                WatchRequest::Start(milestones, note) => {
                    // The response that makes this call may itself have reached a milestone of the old watch.
                    if let Some(sample) = sample.filter(|_| tokens.is_some()) {
                        self.with_watch(|step, watch| step.fire_reached_milestones(watch, sample));
                    }
                    self.start_watch(Some(milestones), note, sample);
                }
                WatchRequest::Note(note) => {
                    self.start_watch((!was_watching).then(Milestones::default), Some(note), sample)
                }
                WatchRequest::Stop => {}
            }
        } else {
            self.stop_watch();
        }

        // Apply `actions` to the resulting watch, so that the call does not overwrite a milestone that they arm.
        let was_watching = self.state.is_watching();
        let mut watch = self.state.watch.take().unwrap_or_default();
        self.apply_actions(self.session, &mut watch, Trigger::Request(&request_view), actions);
        self.state.watch = (was_watching && !watch.stopped).then_some(watch);
    }

    /// Replaces the watch if `milestones` is `Some`, and the note if `note` is `Some`.
    fn start_watch(&mut self, milestones: Option<Milestones>, note: Option<NoteText>, sample: Option<Sample>) {
        let (mut lines, mut dropped_lines) = (Vec::new(), Vec::new());
        if let Some(milestones) = milestones {
            dropped_lines = self.format_dropped_reminders(milestones.list());
            // Carry over `held_at_turn` and `memory`: a new watch must not allow a second hold or reset policy data.
            let previous_watch = self.state.watch.take().unwrap_or_default();
            // This call's result supersedes a start line that is still queued.
            self.state.outbox.remove_queued(|kind| kind == NoticeKind::Start);
            let held_at_turn = previous_watch.cycle.and_then(|cycle| cycle.held_at_turn);
            let mut watch = Watch::new(milestones, previous_watch.memory);
            lines.push(match sample {
                Some(sample) => self.start_first_cycle(&mut watch, sample),
                None => self.policy.format_line(Line::Waiting),
            });
            watch.cycle.iter_mut().for_each(|cycle| cycle.held_at_turn = held_at_turn);
            self.state.decided = true;
            self.state.watch = Some(watch);
            self.state.history.unmeasured_count = 0;
        }
        if let Some(note) = note {
            self.with_watch(|step, watch| lines.push(step.save_note(watch, note, sample)));
        }
        self.effects.push(Effect::Reply([lines, dropped_lines].concat().join("\n")));
    }

    /// A line for each reminder of the agent that is lost if `replacements` become the milestones.
    fn format_dropped_reminders(&self, replacements: &[Milestone]) -> Vec<String> {
        let dropped =
            self.state.watch.iter().flat_map(|it| it.list_dropped_reminders(replacements, self.session.window));
        self.resolve_milestones(dropped).iter().filter_map(|it| self.format_reminder(it, Line::Dropped(it))).collect()
    }

    fn stop_watch(&mut self) {
        let lines = [vec![self.policy.format_line(Line::Stop)], self.format_dropped_reminders(&[])].concat();
        self.state.decided = true;
        self.state.watch = None;
        self.state.note = None;
        self.state.outbox.cancel_notices(|kind| kind.is_note() || !matches!(kind, NoticeKind::Restored(_)));
        self.effects.push(Effect::Reply(lines.join("\n")));
    }
}
