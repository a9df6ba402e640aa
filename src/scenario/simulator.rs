//! Executes scenario steps in the engine, on a virtual clock.

use std::path::PathBuf;

use anyhow::Result;

use super::step::{ReadingSeries, SessionChanges, Step, StepKind};
use crate::context::{Content, ContextView, Pins, Retention};
use crate::engine::Watcher;
use crate::policy::Fault;
use crate::tools::Tool;
use crate::watch::{Action, Cause, Compacted, Compacting, Effect, Event, Millis, Reading};

pub struct Simulator {
    watcher: Watcher,
    pub faults: Vec<Fault>,
    now: Millis,
    /// The prompts, edits, notes and summaries of the steps so far.
    context: ContextView,
    /// The sections restored after the last compaction.
    restored_text: String,
}

impl Simulator {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, faults: Vec::new(), now: 0, context: ContextView::default(), restored_text: String::new() }
    }

    /// Returns an error if the step is a tool call with invalid arguments.
    pub fn execute_step(&mut self, step: &Step) -> Result<Vec<Effect>> {
        let (start_time, cost_before) = (self.now, self.watcher.state.history.stats.cost);
        self.now = self.now.saturating_add(step.delay);
        self.apply_changes(&step.changes);
        Ok(match step.kind {
            StepKind::Readings(ref readings) => self.interpolate_readings(readings, start_time, cost_before),
            StepKind::Unmeasured => self.dispatch_event(Event::Unmeasured),
            StepKind::Watch(ref arguments) => self.call_watch_tool(arguments)?,
            StepKind::Status => self.dispatch_event(Event::Status { tokens: None }),
            StepKind::Compacting { automatic } => {
                let can_wait = self.watcher.get_latest_reading().is_some_and(|reading| reading.remaining > 0);
                self.dispatch_event(Event::Compacting(Compacting { automatic, can_wait }))
            }
            StepKind::Compact { cause, ref summary } => self.compact_context(cause, summary),
            StepKind::Prompt(ref text) => self.submit_prompt(text),
            StepKind::Edit(ref path) => {
                self.context.push_entry(&Content::Edit(path.clone()).into());
                Vec::new()
            }
            StepKind::Idle(duration) => {
                self.now = self.now.saturating_add(duration);
                self.dispatch_event(Event::Waited(duration));
                self.dispatch_event(Event::Prompt)
            }
            StepKind::Restart => {
                self.watcher.restore(&self.watcher.save()?)?;
                Vec::new()
            }
        })
    }

    /// Returns the `restored`, `footer` and `parent` lines that `step` asserts on, each with its key.
    /// Unasserted lines are rendered too, as in a live session, so that their faults are reported.
    pub fn render_auxiliary_lines(&mut self, step: &Step, effects: &[Effect]) -> Vec<(&'static str, String)> {
        let halt = effects.iter().find_map(|effect| match effect {
            Effect::Act(Action::Halt { reason }) if self.watcher.session.subagent => Some(reason),
            _ => None,
        });
        let footer = self.watcher.format_footer().unwrap_or_default();
        let parent = halt.map(|reason| self.watcher.format_parent_notice(reason));
        if self.watcher.state.outbox.has_queued() {
            self.watcher.get_envelope();
        }
        self.faults.extend(self.watcher.take_faults());
        let restored = step.restored.is_some().then(|| ("restored", self.restored_text.clone()));
        let footer = step.footer.is_some().then_some(("footer", footer));
        let parent = parent.filter(|_| step.parent.is_some()).map(|line| ("parent", line));
        [restored, footer, parent].into_iter().flatten().collect()
    }

    fn call_watch_tool(&mut self, arguments: &serde_json::Value) -> Result<Vec<Effect>> {
        let event = Tool::TokenWatch.build_event(arguments, None)?;
        let note = if let Event::Watch { request, .. } = &event { request.get_note().map(String::from) } else { None };
        let effects = self.dispatch_event(event);
        if let Some(text) = note.filter(|_| !effects.iter().any(|it| matches!(it, Effect::Act(Action::Refuse(_))))) {
            self.context.push_entry(&Content::Note { call_id: String::new(), text }.into());
        }
        Ok(effects)
    }

    /// The confirmation of a pin is not an action of the policy, so it is not among the effects.
    fn submit_prompt(&mut self, text: &str) -> Vec<Effect> {
        if Pins::is_command(text) {
            self.watcher.confirm_pin_command(&self.context, text);
        }
        self.context.push_entry(&Content::Prompt(text.into()).into());
        self.dispatch_event(Event::Prompt)
    }

    /// The compaction keeps nothing but `summary`.
    fn compact_context(&mut self, cause: Cause, summary: &str) -> Vec<Effect> {
        self.context.push_entry(&Content::Compaction(Retention::default()).into());
        self.context.push_entry(&Content::Summary(summary.into()).into());
        let effects =
            self.dispatch_event(Event::Compacted(Compacted { cause, finished: true, ..Compacted::default() }));
        let project = PathBuf::from(&self.watcher.session.cwd);
        self.restored_text = self.watcher.restore_context(&self.context, &project).to_text();
        effects
    }

    fn apply_changes(&mut self, changes: &SessionChanges) {
        let (session, facts) = (&mut self.watcher.session, &mut self.watcher.state.history.stats);
        if let Some(window) = changes.window {
            *session = session.clone().with_limits(session.get_limits().with_window(window.get()));
        }
        if let Some(point) = changes.compact_at {
            session.compact_at = (point > 0).then_some(point);
        }
        changes.model.iter().for_each(|model| session.model.clone_from(model));
        changes.quota.iter().for_each(|quota| facts.quota.clone_from(quota));
        facts.cost = changes.cost.or(facts.cost);
    }

    /// Interpolates the token count, time and cost linearly from their previous values to the step's values.
    fn interpolate_readings(
        &mut self,
        readings: &ReadingSeries,
        start_time: Millis,
        cost_before: Option<f64>,
    ) -> Vec<Effect> {
        let history = &self.watcher.state.history;
        let (tokens_before, end_time, cost) =
            (history.get_fresh_tokens().unwrap_or_default(), self.now, history.stats.cost);
        let mut effects = Vec::new();
        for turn in 1..=readings.turns {
            let fraction = turn as f64 / readings.turns as f64;
            let interpolate = |from: f64, to: f64| from * (1.0 - fraction) + to * fraction;
            self.now = interpolate(start_time as f64, end_time as f64).round() as Millis;
            self.watcher.state.history.stats.cost = cost.map(|cost| interpolate(cost_before.unwrap_or_default(), cost));
            let tokens = interpolate(tokens_before as f64, readings.tokens as f64).round() as u64;
            let mut reading = Reading { finished: true, ..Reading::new(tokens) };
            if turn == readings.turns {
                self.watcher.state.history.stats.add_tools(&readings.tools);
                (reading.pending, reading.usage) = (readings.pending, readings.usage);
            }
            effects.extend(self.dispatch_event(Event::Reading(reading)));
        }
        effects
    }

    fn dispatch_event(&mut self, event: Event) -> Vec<Effect> {
        // The previous step's notices count as delivered, unless no request fit below the compaction point.
        let is_request_blocked = matches!(event, Event::Compacting(_))
            && self.watcher.get_latest_reading().is_some_and(|it| it.room == Some(0));
        if !is_request_blocked {
            self.watcher.discard_notices();
        }
        let outcome = self.watcher.handle(event, self.now);
        self.faults.extend(outcome.faults);
        outcome.effects
    }
}
