//! Decides whether a hook must wait for rows that the host has not written yet.

use crate::drivers::extension::Report;
use crate::drivers::hooks::record::{HookState, Phase};
use crate::drivers::hooks::{HookEvent, HookInput};
use crate::engine::Watcher;
use crate::log::LogTail;
use crate::watch::Millis;

/// A message that is still not logged after this time was dropped by the host. The usual lag is 100 ms.
pub const MAX_LOG_LAG: Millis = 2_000;

/// Whether `tail` has every row that this event's decisions depend on.
pub fn is_tail_complete(
    tail: &LogTail,
    input: &HookInput,
    report: Option<&Report>,
    hooks: &HookState,
    watcher: &Watcher,
    now: Millis,
) -> bool {
    if input.get_call_id().is_some() && (!tail.is_lagging || tail.has_only_duplicate_usage) {
        return true;
    }
    let has_report = report.is_some_and(|report| hooks.is_report_current(report, input));
    let needs_reading = input.get_tool().is_some()
        || (!watcher.state.history.has_lost_readings() && is_reading_needed(input, hooks, watcher));
    // Some releases log the final answer only after its stop event, which is the one chance to wake the agent.
    let needs_answer = input.hook_event_name.is_stop() && tail.iter_responses().next().is_none() && watcher.may_wake();
    let lacks_response = !has_report && ((tail.is_lagging && needs_reading) || needs_answer);

    // No report shows which branch a prompt has continued, or what a compaction has kept.
    let lacks_prompt = hooks.phase == Phase::Prompted && hooks.cursor.is_some() && tail.prompt_time.is_none();
    let precedes_request = input.get_call_id().is_some() || input.hook_event_name == HookEvent::UserPromptSubmit;
    let lacks_compaction = !hooks.unlogged.compactions.is_empty() && !tail.has_compaction();

    // These events settle every message, so a recent one must not pass for absent.
    let is_settling = input.hook_event_name == HookEvent::PreCompact || input.is_process_start();
    let deliveries = watcher.state.outbox.list_deliveries();
    let lacks_message = deliveries.iter().any(|it| it.sent_at + MAX_LOG_LAG > now && !tail.contains_message(it.hash));
    let lacks_reported = !deliveries.is_empty() && hooks.unlogged.response.iter().any(|it| !it.is_logged(tail));
    // The error of a request that has just failed would show that its prompt was not withdrawn.
    let may_be_withdrawn = tail.ends_in_unanswered_prompt && !deliveries.is_empty() && !input.follows_response();

    !(lacks_response
        || (lacks_prompt && input.follows_response())
        || (lacks_compaction && (precedes_request || is_settling))
        || (is_settling && (lacks_message || lacks_reported))
        || (may_be_withdrawn && hooks.phase == Phase::Prompted))
}

/// One turn can add any number of tokens, so its reading is needed whenever a milestone can still fire.
pub fn is_reading_needed(input: &HookInput, hooks: &HookState, watcher: &Watcher) -> bool {
    match watcher.state.is_watching() {
        _ if !input.is_after_tools() => false,
        false => watcher.will_auto_watch(),
        true => {
            watcher.acts_on_every_reading()
                || hooks.phase == Phase::Prompted
                || watcher.state.history.get_fresh_tokens().is_none()
                || watcher.get_next_milestone().is_some()
        }
    }
}

impl HookState {
    /// Whether `report` describes the response that the event `input` follows.
    pub fn is_report_current(&self, report: &Report, input: &HookInput) -> bool {
        match input.get_call_id() {
            Some(call_id) => report.calls.iter().any(|id| id == call_id),
            None => self.last_report.as_ref() != Some(&report.id),
        }
    }
}
