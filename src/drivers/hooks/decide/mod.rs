//! The hook driver's decisions: `(record, observation) -> (record, output)`.
//!
//! Nothing in this directory reads a file, a variable or the clock. The handler observes, and executes the result.

mod denial;
mod hold;
#[cfg(test)]
mod model_test;
mod sync;
mod wait;

use std::path::PathBuf;

use anyhow::{Result, ensure};
pub use hold::is_hold_requested;
pub use wait::is_tail_complete;

use super::output::{DEFAULT_MAX_NOTICE_BYTES, HookOutput};
use super::record::{HookState, Phase, UnconfirmedCall, Unlogged};
use super::{HookCapabilities, HookEvent, HookInput};
use crate::context::{ContextView, Retention};
use crate::drivers::Answer;
use crate::drivers::extension::Report;
use crate::drivers::runtime::SessionRuntime;
use crate::log::{LogCursor, LogTail};
use crate::tools::Tool;
use crate::watch::{Event, Millis, NoticeKind, State, WatchRequest};

/// One hook event, and everything that was read for it.
pub struct Observation<'a> {
    pub input: &'a HookInput,
    pub capabilities: &'a HookCapabilities,
    pub now: Millis,
    /// The companion's newest report. It may describe an earlier response.
    pub report: Option<&'a Report>,
    /// `None` if the session is not tracked.
    pub log: Option<LogObservation>,
    /// Whether the session has any source of readings.
    pub has_readings: bool,
    /// Notices from this session's subagents.
    pub subagent_notices: Vec<String>,
}

#[derive(Default)]
pub struct LogObservation {
    /// `None` if the log cannot be read.
    pub tail: Option<LogTail>,
    /// The state that `tail` continues from, if a rewind has abandoned the current one.
    pub checkpoint: Option<State>,
    /// The record was written by another process, or for another log. Whatever is not logged yet never will be.
    pub is_final: bool,
    /// What the announced compaction is expected to keep.
    pub expected_retention: Retention,
    /// The whole conversation as logged. It is read only around a compaction, and for a pin command.
    pub context: Option<ContextView>,
    /// The summary of the announced compaction, if an earlier hook has seen it.
    pub summary: Option<String>,
    /// The directory that restored paths are relative to.
    pub project: PathBuf,
    /// The request size from which a hold would end the run; `None` if the host cannot hold.
    pub hold_token_limit: Option<u64>,
    /// An upper bound on the size of the request that a hold would send, if the host has not tried it yet.
    pub held_request_tokens: Option<u64>,
}

pub struct Decision {
    pub output: HookOutput,
    /// The checkpoints to append, oldest first.
    pub checkpoints: Vec<(String, State)>,
}

/// Updates `hooks`, and the state in `runtime`.
pub fn decide(hooks: &mut HookState, runtime: &mut SessionRuntime<'_>, mut observation: Observation<'_>) -> Decision {
    let (input, event) = (observation.input, observation.input.hook_event_name);
    let mut decision = Decision { output: HookOutput { event, ..HookOutput::default() }, checkpoints: Vec::new() };
    let previous_outbox = runtime.watcher.state.outbox.get_last_id();
    let previous_compactions = runtime.watcher.state.history.compactions;

    let phase = match observation.log.take() {
        Some(log) => {
            let limits = (log.hold_token_limit, log.held_request_tokens);
            sync::sync_with_log(&observation, log, hooks, runtime, &mut decision.checkpoints);
            hold::decide_hold(&observation, limits, hooks.phase, runtime)
        }
        None => {
            // Events that are skipped now must not count as new when tracking starts.
            (hooks.cursor, hooks.unlogged) = (None, Unlogged::default());
            runtime.watcher.state.history.clear_last_sample();
            None
        }
    };
    hooks.phase = phase.unwrap_or(get_next_phase(&observation, hooks.phase));
    decision.output.hold = runtime.actions.hold && event == HookEvent::PreCompact;

    answer_tool_call(&observation, hooks, runtime, &mut decision.output);
    if runtime.watcher.state.is_watching() && !hooks.awaits_parent && input.get_tool().is_some() {
        // The log has no response yet, so every response in it will be new.
        hooks.cursor.get_or_insert_default();
    }
    for notice in observation.subagent_notices.drain(..) {
        runtime.watcher.state.outbox.push_notice(NoticeKind::Other, notice);
    }
    build_output(&observation, hooks, runtime, &mut decision.output);

    // A rewind returns to a prompt, and a fork to any point. Readings since the checkpoint are then read again,
    // which is safe only if none of them sent a notice.
    let state = &runtime.watcher.state;
    let is_watch_call = input.get_tool() == Some(Tool::TokenWatch);
    let has_changed =
        state.outbox.get_last_id() != previous_outbox || state.history.compactions != previous_compactions;
    let is_turning_point = matches!(event, HookEvent::UserPromptSubmit | HookEvent::PreCompact);
    if state.is_decided() && (is_watch_call || has_changed || is_turning_point) {
        let id = get_checkpoint_id(&observation, hooks);
        hooks.has_all_checkpoints &= id.is_some() || !is_watch_call;
        decision.checkpoints.extend(id.map(|id| (id, state.clone())));
    }
    decision
}

fn get_next_phase(Observation { input, now, .. }: &Observation<'_>, phase: Phase) -> Phase {
    match (input.hook_event_name, phase) {
        (HookEvent::PreCompact, _) => Phase::Compacting { is_manual: input.is_manual() },
        (HookEvent::UserPromptSubmit, _) => Phase::Prompted,
        (HookEvent::SessionStart, _) if input.is_process_start() => Phase::Started,
        (HookEvent::SessionStart, _) => Phase::Compacted,
        // Parallel tools run their hooks while one of them waits.
        (HookEvent::PermissionRequest | HookEvent::PreToolUse, Phase::AwaitingPermission { .. }) => phase,
        (HookEvent::PermissionRequest, _) => Phase::AwaitingPermission { since: *now },
        (HookEvent::SessionEnd | HookEvent::Other, _) => phase,
        _ => Phase::Running,
    }
}

/// The id of the newest processed event; `None` if the log will show it under an id that is not known yet.
fn get_checkpoint_id(observation: &Observation<'_>, hooks: &HookState) -> Option<String> {
    let call_id = observation.input.get_call_id().filter(|_| observation.capabilities.log_format.has_call_ids);
    match (call_id, &hooks.unlogged.response) {
        (Some(call_id), _) => Some(call_id.into()),
        _ if !hooks.unlogged.compactions.is_empty() => None,
        (None, Some(response)) => response.call_id.clone(),
        (None, None) => hooks.cursor.as_ref().and_then(LogCursor::get_checkpoint_id),
    }
}

/// The call of one of our tools that is about to run.
pub fn parse_tool_call(input: &HookInput) -> Option<Result<Event>> {
    input.get_tool().map(|tool| tool.build_event(&input.parse_arguments()?, None))
}

pub fn is_watch_start(event: &Event) -> bool {
    matches!(event, Event::Watch { request, .. } if *request != WatchRequest::Stop)
}

fn answer_tool_call(
    &Observation { input, now, has_readings, .. }: &Observation<'_>,
    hooks: &mut HookState,
    runtime: &mut SessionRuntime<'_>,
    output: &mut HookOutput,
) {
    let Some(call) = parse_tool_call(input) else { return };
    let call = call.and_then(|event| {
        let reason = "no watch was started: this session keeps no transcript, so its usage cannot be read";
        ensure!(has_readings || !is_watch_start(&event), reason);
        Ok(event)
    });
    let (previous_state, arguments) = (runtime.watcher.state.clone(), input.parse_arguments().unwrap_or_default());
    let answer = runtime.answer_tool_call(call, now);
    output.arguments = arguments.as_object().cloned().unwrap_or_default();
    if let (Some(Tool::TokenWatch), Some(id), Answer::Reply(reply)) = (input.get_tool(), input.get_call_id(), &answer) {
        // No rollback may lose a note.
        hooks.unlogged.readings.clear();
        let (call_id, reply, halt, compact) = (id.into(), reply.clone(), hooks.halt.clone(), hooks.compact.clone());
        hooks.unconfirmed_calls.push(UnconfirmedCall { call_id, arguments, reply, previous_state, halt, compact });
    }
    output.answer = Some(answer);
}

/// Moves into `output` everything that this event can carry. The rest stays in the record.
fn build_output(
    &Observation { input, capabilities, now, .. }: &Observation<'_>,
    hooks: &mut HookState,
    runtime: &mut SessionRuntime<'_>,
    output: &mut HookOutput,
) {
    let (event, actions) = (input.hook_event_name, &runtime.actions);
    hooks.compact = actions.compact.clone().or(hooks.compact.take().filter(|_| event != HookEvent::PreCompact));
    hooks.halt = actions.halt.clone().or(hooks.halt.take());
    output.halt = hooks.halt.take_if(|_| capabilities.halt_events.contains(&event));
    // The focus of a compaction that was only predicted is requested again when it is announced.
    output.focus = if event == HookEvent::PreCompact { actions.focus.clone() } else { Vec::new() };

    let max_bytes = if event.is_stop() { DEFAULT_MAX_NOTICE_BYTES } else { capabilities.max_notice_bytes };
    let wakes_agent = event.is_stop() && actions.wake && actions.halt.is_none();
    if wakes_agent || capabilities.can_deliver(input) {
        output.notice = runtime.watcher.dequeue_message(max_bytes, now);
    } else if runtime.watcher.state.outbox.has_queued() {
        log::debug!("notices stay queued: {event:?} cannot carry them");
    }
}
