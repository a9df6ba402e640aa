//! Replays a recorded session through a policy and reports the resulting effects.

mod chart;

use std::rc::Rc;

use anyhow::{Result, ensure};
pub use chart::Chart;

use crate::context::{Inventory, RestoredItems};
use crate::drivers::hooks::LimitInputs;
use crate::engine::Watcher;
use crate::hosts::{self, Host};
use crate::log::{LogEvent, MergedResponse, Recording};
use crate::policy::{Fault, Script};
use crate::watch::{
    Cause, Compacted, Effect, Event, Limits, Milestones, Millis, NoteText, Reading, Restoration, Session, State,
    ToolUse, WatchRequest, view,
};

/// A synthetic session log.
pub const DEMO_LOG: &str = include_str!("demo.jsonl");

/// The shipped policy that restores in every session.
pub const RESTORE_POLICY: &str = "restore";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Start no watch with `milestones` and `note`. The policy can still start one.
    pub is_unwatched: bool,
    pub milestones: Milestones,
    pub note: Option<NoteText>,
    pub window: Option<u64>,
    /// Overrides the compaction point that a live session would assume. Zero means no compaction point.
    pub compact_at: Option<u64>,
}

/// One reading or compaction, with its effects.
pub struct Frame {
    /// The latest reading; its `turn` counts from 0.
    pub reading: view::Reading,
    /// Working time since the first reading. `idle_time` is the time spent waiting for the user.
    pub working_time: Millis,
    pub idle_time: Millis,
    /// The cause, if this frame is a compaction.
    pub compaction_cause: Option<Cause>,
    pub effects: Vec<Effect>,
}

/// Calls `on_frame` for each reading and compaction. A policy fault aborts the replay.
pub fn replay_recording(
    recording: Recording,
    script: Rc<Script>,
    options: &Options,
    mut on_frame: impl FnMut(&Frame) -> Result<()>,
) -> Result<()> {
    let mut replayer = Replayer::new(script, options);
    recording.for_each_event(&hosts::list_log_formats(), |host_index, now, log_event| {
        let effects = replayer.process_event(hosts::ALL[host_index], now, &log_event)?;
        effects.and_then(|effects| replayer.build_frame(&log_event, effects)).map_or(Ok(()), |frame| on_frame(&frame))
    })?;
    ensure!(
        replayer.reading_count > 0,
        "it has no readings: expected a session log of {} with at least one model response",
        hosts::format_list(|host| host.name, "or")
    );
    Ok(())
}

/// Runs a policy over one recording, with a watch from its first reading unless `Options::is_unwatched` is set.
pub struct Replayer<'a> {
    watcher: Watcher,
    script: Rc<Script>,
    options: &'a Options,
    /// The state immediately before each prompt, which a rewind restores.
    prompt_checkpoints: Vec<State>,
    reported_window: Option<u64>,
    reading_count: u64,
    last_event_time: Millis,
    working_time: Millis,
    idle_time: Millis,
}

impl<'a> Replayer<'a> {
    pub fn new(script: Rc<Script>, options: &'a Options) -> Self {
        let watcher = Watcher::new(Session::default(), Rc::clone(&script));
        Self {
            watcher,
            script,
            options,
            prompt_checkpoints: Vec::new(),
            reported_window: None,
            reading_count: 0,
            last_event_time: 0,
            working_time: 0,
            idle_time: 0,
        }
    }

    /// Returns the effects of a reading or compaction, or `None` for other log events.
    pub fn process_event(
        &mut self,
        host: &Host,
        now: Millis,
        log_event: &LogEvent,
    ) -> Result<Option<Vec<Effect>>, Fault> {
        if matches!(log_event, LogEvent::Entry(_)) {
            return Ok(None);
        }
        let elapsed = now - std::mem::replace(&mut self.last_event_time, now);
        if self.reading_count > 0 {
            *(if matches!(log_event, LogEvent::Prompt | LogEvent::Rewind(_)) {
                &mut self.idle_time
            } else {
                &mut self.working_time
            }) += elapsed;
        }
        let effects = match *log_event {
            LogEvent::Response(ref merged) => self.process_response(host, merged, now)?,
            LogEvent::Prompt => {
                self.prompt_checkpoints.push(self.watcher.state.clone());
                return self.dispatch_event(Event::Prompt, now).map(|_| None);
            }
            LogEvent::Rewind(prompt_index) => {
                self.prompt_checkpoints.get(prompt_index).iter().for_each(|state| self.watcher.state.clone_from(state));
                return Ok(None);
            }
            LogEvent::Entry(_) => return Ok(None),
            LogEvent::Compaction(..) if self.reading_count == 0 => return Ok(None),
            LogEvent::Compaction(compacted, _) => {
                // A user-supplied `compact_at` is never corrected.
                let is_fixed = compacted.cause == Cause::Threshold && self.options.compact_at.is_some();
                let cause = if is_fixed { Cause::Automatic } else { compacted.cause };
                self.dispatch_event(Event::Compacted(Compacted { cause, ..compacted }), now)?
            }
        };
        Ok(Some(effects))
    }

    fn build_frame(&self, log_event: &LogEvent, effects: Vec<Effect>) -> Option<Frame> {
        let reading = view::Reading { turn: self.reading_count - 1, ..self.watcher.get_latest_reading()? };
        let compaction = if let LogEvent::Compaction(compacted, _) = log_event { Some(compacted.cause) } else { None };
        Some(Frame {
            reading,
            working_time: self.working_time,
            idle_time: self.idle_time,
            compaction_cause: compaction,
            effects,
        })
    }

    /// What the policy would restore of `inventory`, which describes the context after the last compaction.
    pub fn select_restored_items(&self, inventory: &Inventory<'_>) -> Result<RestoredItems, Fault> {
        let restoration =
            Restoration::from_inventory(inventory, &[], &self.watcher.get_corrected_session(), &*self.script);
        self.watcher.take_faults().into_iter().next().map_or(Ok(restoration.items), Err)
    }

    /// The limits that a live session would assume initially.
    pub fn expected_limits(&self) -> Limits {
        self.watcher.session.get_limits()
    }

    /// `expected_limits` with the corrections observed during the session.
    pub fn corrected_limits(&self) -> Limits {
        self.watcher.state.get_corrected_limits(&self.watcher.session)
    }

    /// The tool results first included in the last reading.
    pub fn last_tool_results(&self) -> &[ToolUse] {
        &self.watcher.state.history.stats.tools
    }

    fn process_response(&mut self, host: &Host, merged: &MergedResponse, now: Millis) -> Result<Vec<Effect>, Fault> {
        let model = merged.response.model.as_deref().unwrap_or_default();
        if self.reading_count == 0 || self.watcher.session.model != model || self.reported_window != merged.window {
            (self.watcher.session, self.reported_window) =
                (build_session(host, Some(merged), self.options), merged.window);
        }
        self.reading_count += 1;
        let mut effects = Vec::new();
        if !self.options.is_unwatched && self.watcher.state.history.get_projected_tokens().is_none() {
            let request = WatchRequest::Start(self.options.milestones.clone(), self.options.note.clone());
            effects = self.dispatch_event(Event::Watch { request, tokens: None }, now)?;
        }
        self.watcher.state.history.stats.add_tools(&merged.tool_results);
        let pending = merged.reading.pending.saturating_add(merged.tool_output_tokens);
        effects.extend(self.dispatch_event(Event::Reading(Reading { pending, ..merged.reading.clone() }), now)?);
        Ok(effects)
    }

    fn dispatch_event(&mut self, event: Event, now: Millis) -> Result<Vec<Effect>, Fault> {
        let outcome = self.watcher.handle(event, now);
        self.watcher.discard_notices();
        outcome.faults.into_iter().next().map_or(Ok(outcome.effects), Err)
    }
}

/// The session as of the response `merged`, under default settings.
pub fn build_session(host: &Host, merged: Option<&MergedResponse>, options: &Options) -> Session {
    let model = merged.and_then(|merged| merged.response.model.clone()).unwrap_or_default();
    let mut limits = (host.get_default_limits)(&LimitInputs {
        model: &model,
        reported_window: merged.and_then(|merged| merged.window),
        ..LimitInputs::default()
    });
    if let Some(window) = options.window {
        limits = limits.with_window(window);
    }
    if let Some(point) = options.compact_at {
        limits.compact_at = (point > 0).then_some(point);
    }
    let subagent = merged.is_some_and(|merged| merged.is_subagent);
    Session { id: "replay".into(), model, subagent, ..host.create_session() }.with_limits(limits)
}
