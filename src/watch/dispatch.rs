//! Runs one of a policy's `on_*` functions and applies the requested actions, within their limits.

use super::cycle::Watch;
use super::rate_limits::SENDS_PER_MINUTE;
use super::step::Step;
use super::view::Milestone;
use super::{Action, Effect, Line, NoticeKind, Session, Trigger};

/// Above this backlog, `on_reading` is producing notices faster than the host can deliver them.
const MAX_QUEUED_BYTES: usize = 256 * 1024;

impl Step<'_> {
    pub(super) fn dispatch_trigger(&mut self, watch: &mut Watch, trigger: Trigger<'_>) {
        self.dispatch_trigger_with_session(self.session, watch, trigger);
    }

    /// `session` determines which actions are currently allowed. Returns the granted actions.
    pub(super) fn dispatch_trigger_with_session(
        &mut self,
        session: &Session,
        watch: &mut Watch,
        trigger: Trigger<'_>,
    ) -> Vec<Action> {
        let actions = self.policy.handle_trigger(trigger, session, &mut watch.memory);
        self.apply_actions(session, watch, trigger, actions)
    }

    pub(super) fn apply_actions(
        &mut self,
        session: &Session,
        watch: &mut Watch,
        trigger: Trigger<'_>,
        mut actions: Vec<Action>,
    ) -> Vec<Action> {
        actions.retain(
            |action| !matches!(action, Action::Notify(text) | Action::RequestNote(text) if text.trim().is_empty()),
        );
        if !actions.contains(&Action::Dismiss) {
            self.append_missing_reminders(trigger, &mut actions);
        }
        let mut granted = Vec::new();
        for action in actions {
            if self.apply_action(session, watch, trigger, &action) {
                let action = if let Action::RequestNote(text) = action { Action::Notify(text) } else { action };
                self.effects.push(Effect::Act(action.clone()));
                granted.push(action);
            }
        }
        granted
    }

    pub(super) fn enqueue_notice(&mut self, kind: NoticeKind, text: String) {
        if !text.trim().is_empty() {
            self.state.outbox.push_notice(kind, text.clone());
            self.effects.push(Effect::Act(Action::Notify(text)));
        }
    }

    /// The text of `line`, or the bare reminder if the policy formats it as blank. `None` without a reminder.
    pub(super) fn format_reminder(&self, milestone: &Milestone, line: Line<'_>) -> Option<String> {
        let reminder = milestone.reminder.clone()?;
        Some(Some(self.policy.format_line(line)).filter(|text| !text.trim().is_empty()).unwrap_or(reminder))
    }

    /// Adds a `Notify` action for each reminder that the policy has neither sent nor dismissed.
    fn append_missing_reminders(&self, trigger: Trigger<'_>, actions: &mut Vec<Action>) {
        let notices: Vec<String> =
            actions.iter().filter(|action| matches!(action, Action::Notify(_))).map(Action::text).collect();
        let build_reminder_action = |milestone, line| self.format_reminder(milestone, line).map(Action::Notify);
        match trigger {
            Trigger::Crossing(crossing) if notices.is_empty() => {
                actions.extend(build_reminder_action(&crossing.milestone, Line::Crossing(crossing)));
            }
            Trigger::LastCall(last_call) if notices.is_empty() => {
                actions.extend(build_reminder_action(&last_call.milestone, Line::LastCall(last_call)));
            }
            // One `on_compaction` call covers many milestones, so each must be looked up in `notices`.
            Trigger::Compaction(compaction) => {
                let is_in_notices = |text: &str| notices.iter().any(|notice| notice.contains(text));
                let unsent = compaction.missed.iter().filter(|milestone| {
                    let is_sent =
                        is_in_notices(&milestone.label) && milestone.reminder.as_deref().is_some_and(is_in_notices);
                    !is_sent && !notices.contains(&self.policy.format_line(Line::Missed(milestone)))
                });
                actions.splice(
                    ..0,
                    unsent.filter_map(|milestone| build_reminder_action(milestone, Line::Missed(milestone))),
                );
            }
            _ => {}
        }
    }

    fn apply_action(&mut self, session: &Session, watch: &mut Watch, trigger: Trigger<'_>, action: &Action) -> bool {
        if !session.supports_action(action.name()) {
            let executor = if self.session.observed { "`token-aware watch`" } else { &self.session.host };
            return self.reject_action(action, &format!("{executor} cannot do that"));
        }
        match action {
            Action::Notify(text) => {
                if matches!(trigger, Trigger::Reading(_)) && self.state.outbox.count_queued_bytes() > MAX_QUEUED_BYTES {
                    return self
                        .reject_action(action, "`on_reading` produces notices faster than this host can deliver them");
                }
                self.state.outbox.push_notice(NoticeKind::from_trigger(trigger), text.clone());
            }
            // At most one request is outstanding: `text` replaces a queued one, and is dropped beside one in flight.
            Action::RequestNote(text) => {
                self.state.outbox.remove_queued(|kind| kind == NoticeKind::NoteRequest);
                if self.state.outbox.is_unacknowledged(NoticeKind::NoteRequest) {
                    return false;
                }
                self.state.outbox.push_notice(NoticeKind::NoteRequest, text.clone());
            }
            Action::Arm(milestone) => {
                if let Err(error) = watch.arm_milestone(milestone) {
                    return self.reject_action(action, &error.to_string());
                }
            }
            Action::Disarm(position) => watch.disarm_milestone(*position),
            Action::StopWatch => watch.stopped = true,
            // Clearing `finished` makes a second `wake` in this step a no-op.
            Action::Wake => return std::mem::take(&mut self.finished) && self.state.rate_limits.try_acquire_wake(),
            Action::Compact { .. } => {
                let tokens = match trigger {
                    Trigger::Compacting(_) | Trigger::Compaction(_) => None,
                    Trigger::Note(note) => note.reading.as_ref().map(|reading| reading.tokens),
                    _ => self.state.history.get_fresh_tokens(),
                };
                return watch
                    .cycle
                    .as_mut()
                    .zip(tokens)
                    .is_some_and(|(cycle, tokens)| cycle.try_request_compaction(tokens));
            }
            Action::Hold => {
                let turn = self.state.history.get_turn_index();
                return session.may_hold && watch.cycle.as_mut().is_some_and(|cycle| cycle.try_acquire_hold(turn));
            }
            Action::Send { .. } => {
                if !self.state.rate_limits.try_acquire_send(self.now) {
                    return self.reject_action(action, &format!("the limit is {SENDS_PER_MINUTE} a minute"));
                }
            }
            Action::TellUser(_) | Action::Dismiss | Action::Focus(_) | Action::Refuse(_) | Action::Halt { .. } => {}
        }
        true
    }

    fn reject_action(&mut self, action: &Action, reason: &str) -> bool {
        self.effects.push(Effect::Refused { action: action.name(), reason: reason.into() });
        false
    }
}
