//! Runs one session under one policy, and maps each event to an outcome.
//!
//! Live hosts, scenarios, replay, `watch` and embedders all go through [`Watcher`].

mod outcome;
mod warnings;

use std::mem::take;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
pub use outcome::Outcome;
use serde_json::Value;
pub use warnings::{InMemoryWarnings, ShownWarnings};

use crate::context::{ContextView, RestoreLimits};
use crate::policy::{Fault, Script};
use crate::tools::Tool;
use crate::watch::{
    Action, Compacting, Effect, Envelope, Event, Line, Millis, NoticeKind, Outbox, Policy, Restoration, Session, State,
    step, view,
};

/// Tracks one session. It does no I/O and has no clock: the caller supplies the events and timestamps.
pub struct Watcher {
    /// The session as reported by the host. Update it when the model or its limits change.
    pub session: Session,
    pub(crate) state: State,
    policy: Rc<Script>,
    shown_warnings: Rc<dyn ShownWarnings>,
}

impl Watcher {
    pub fn new(session: Session, policy: impl Into<Rc<Script>>) -> Self {
        Self {
            session,
            state: State::default(),
            policy: policy.into(),
            shown_warnings: Rc::new(InMemoryWarnings::default()),
        }
    }

    /// Sets the warning store, for a caller that is shorter-lived than the session or that serves several sessions.
    pub(crate) fn with_warning_store(self, shown: Rc<dyn ShownWarnings>) -> Self {
        Self { shown_warnings: shown, ..self }
    }

    /// Processes `event`. `now` is in milliseconds since any fixed origin.
    pub fn handle(&mut self, event: Event, now: Millis) -> Outcome {
        self.state.outbox.infer_delivery(&event);
        self.apply_event(event, now)
    }

    /// As [`Self::handle`], for a caller that reconciles the outbox with a `ContextView`.
    pub(crate) fn apply_event(&mut self, event: Event, now: Millis) -> Outcome {
        let effects;
        (self.state, effects) = step(take(&mut self.state), event, &self.session, now, &*self.policy);
        let effects = effects.into_iter().filter_map(|effect| self.convert_refusal_to_warning(effect)).collect();
        let mut outcome = Outcome { effects, faults: Vec::new() };

        // `wake` needs a message to start the turn with.
        let needs_message = !self.state.outbox.has_queued() && outcome.actions().any(|action| *action == Action::Wake);
        if let Some(reading) = needs_message.then(|| self.get_latest_reading()).flatten() {
            self.state.outbox.push_notice(NoticeKind::Other, self.policy.format_line(Line::Status(&reading)));
        }
        outcome.faults = self.policy.take_faults();
        outcome
    }

    /// Executes a call of `tool`. Its result is [`Outcome::reply`].
    /// An error should also be returned to the model, and leaves the watch unchanged.
    pub fn call(&mut self, tool: Tool, arguments: &Value, now: Millis) -> Result<Outcome> {
        Ok(self.handle(tool.build_event(arguments, None)?, now))
    }

    /// The message to add to the next model request, if there is one.
    pub fn take_notice(&mut self) -> Option<String> {
        self.state.outbox.dequeue_message(&Envelope::default(), usize::MAX, 0)
    }

    /// The next message for a host, in the policy's envelope.
    pub(crate) fn dequeue_message(&mut self, max_bytes: usize, now: Millis) -> Option<String> {
        let envelope = self.state.outbox.has_queued().then(|| self.get_envelope())?;
        self.state.outbox.dequeue_message(&envelope, max_bytes, now)
    }

    pub(crate) fn get_envelope(&self) -> Envelope {
        self.policy.get_envelope()
    }

    /// Queues what `context` lacks. Call it after the event of a compaction, with the context after that compaction.
    pub(crate) fn restore_context(&mut self, context: &ContextView, project: &Path) -> Restoration {
        self.state.restore_context(context, project, &self.get_corrected_session(), &*self.policy)
    }

    /// Whether the policy restores anything in this session, apart from the user's pins.
    pub(crate) fn is_restoring(&self) -> bool {
        let session = self.get_corrected_session();
        self.policy.get_restore_limits(&session) != RestoreLimits::default()
            || !self.policy.get_pins(&session).is_empty()
    }

    /// Applies a pin command to the pins in `context`, which precedes `prompt`. Returns the confirmation for the user.
    pub(crate) fn confirm_pin_command(&mut self, context: &ContextView, prompt: &str) -> Option<String> {
        let mut pins = context.build_inventory(Path::new("")).pins;
        let change = pins.apply_prompt(prompt)?;
        self.state.pin_count = pins.list().len();
        Some(pins.describe_change(change))
    }

    /// Serializes the state needed to resume the watch in another process. Every later release can load it.
    pub fn save(&self) -> Result<String> {
        self.state.to_json()
    }

    /// Loads a state returned by [`save`](Self::save). To rewind a session, restore an earlier state.
    pub fn restore(&mut self, saved: &str) -> Result<()> {
        self.state = State::from_json(saved)?;
        Ok(())
    }

    /// Clears the outbox, for a caller that prints each outcome and has no model to deliver to.
    pub(crate) fn discard_notices(&mut self) {
        self.state.outbox = Outbox::default();
    }

    /// The session as passed to the policy.
    pub(crate) fn get_corrected_session(&self) -> Session {
        self.state.build_corrected_session(&self.session)
    }

    /// The last known reading.
    pub(crate) fn get_latest_reading(&self) -> Option<view::Reading> {
        self.state.get_latest_reading(&self.get_corrected_session())
    }

    pub(crate) fn get_next_milestone(&self) -> Option<view::Milestone> {
        self.state.get_next_milestone(&self.get_corrected_session(), &*self.policy)
    }

    pub(crate) fn will_auto_watch(&self) -> bool {
        self.policy.defines_auto_watch() && self.state.will_auto_watch(&self.get_corrected_session(), &*self.policy)
    }

    /// Whether the policy can act on any reading, not only on one that reaches a milestone.
    pub(crate) fn acts_on_every_reading(&self) -> bool {
        self.policy.has_per_reading_handler()
    }

    /// Whether the policy would hold an automatic compaction at `now`. Leaves the state unchanged.
    pub(crate) fn would_hold(&self, now: Millis) -> bool {
        let event = Event::Compacting(Compacting { automatic: true, can_wait: true });
        let (_, effects) = step(self.state.clone(), event, &self.session, now, &*self.policy);
        effects.iter().any(|effect| matches!(effect, Effect::Act(Action::Hold)))
    }

    pub(crate) fn may_wake(&self) -> bool {
        self.session.can_execute("wake") && self.policy.calls_function("wake")
    }

    pub(crate) fn may_compact(&self) -> bool {
        self.policy.calls_function("compact")
    }

    /// The text for the host's footer, or `None` if there is no watch, note or pin.
    pub(crate) fn format_footer(&self) -> Option<String> {
        let next =
            self.state.is_watching().then(|| self.policy.format_line(Line::Footer(self.get_next_milestone().as_ref())));
        let note_age = self.get_latest_reading().and_then(|reading| reading.note_age);
        let details = view::FooterDetails { note_age, pin_count: self.state.pin_count };
        let details = (note_age.is_some() || details.pin_count > 0)
            .then(|| self.policy.format_line(Line::FooterDetails(&details)));
        [next, details.filter(|text| !text.is_empty())]
            .into_iter()
            .flatten()
            .reduce(|next, details| format!("{next} | {details}"))
    }

    /// The notice for the parent agent when this subagent has been halted.
    pub(crate) fn format_parent_notice(&self, reason: &str) -> String {
        self.policy.format_line(Line::SubagentHalted(reason))
    }

    /// Drains the faults from policy calls made outside an event.
    pub(crate) fn take_faults(&self) -> Vec<Fault> {
        self.policy.take_faults()
    }

    /// The warning to show the user, or `None` if one with this `topic` was already shown.
    pub(crate) fn format_warning_once(&self, topic: &str, text: &str) -> Option<String> {
        self.shown_warnings.format_warning_once(topic, text)
    }

    fn convert_refusal_to_warning(&self, effect: Effect) -> Option<Effect> {
        let Effect::Refused { action, reason } = effect else { return Some(effect) };
        let warning = self.format_warning_once(action, &format!("the policy's `{action}` was skipped: {reason}"))?;
        Some(Effect::Act(Action::TellUser(warning)))
    }
}
