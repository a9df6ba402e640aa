//! Rolls back a `token_watch` call that the host did not run.
//!
//! Our hook answers a call before the user, a permission rule or another hook can deny it. A call is rolled back
//! only on evidence about that very call, since a wrong guess would lose the agent's note.

use super::Observation;
use crate::drivers::hooks::record::{HookState, UnconfirmedCall};
use crate::drivers::runtime::SessionRuntime;
use crate::log::{CallOutcome, LogEvent, LogTail};
use crate::tools::Tool;
use crate::watch::State;

/// Must run before any later reading is applied.
pub fn roll_back_denied_calls(
    &Observation { input, now, capabilities, .. }: &Observation<'_>,
    tail: &LogTail,
    hooks: &mut HookState,
    runtime: &mut SessionRuntime<'_>,
    checkpoints: &mut Vec<(String, State)>,
) {
    // Every call of the previous response has ended, so one without an outcome has not run.
    let is_turn_over = !input.follows_response()
        || input.hook_event_name.is_stop()
        || tail.events.iter().any(|event| !matches!(event, LogEvent::Entry(_)));
    let has_outcome = |outcome: CallOutcome| tail.call_outcomes.contains(&outcome);
    let is_denied = |call: &UnconfirmedCall| match input.find_tool_result(&call.call_id) {
        // A tool's own result is an array or an object. The host's denial is a string.
        Some(result) => serde_json::from_str::<String>(result.get()).is_ok_and(|text| !text.contains(&call.reply)),
        None if has_outcome(CallOutcome::Completed(call.call_id.clone())) => false,
        None if has_outcome(CallOutcome::Failed(call.call_id.clone())) => true,
        None => is_turn_over && has_outcome(CallOutcome::NestedDenial),
    };
    if let Some(first_denied_index) = hooks.unconfirmed_calls.iter().position(is_denied) {
        let calls = hooks.unconfirmed_calls.split_off(first_denied_index);
        let UnconfirmedCall { previous_state, halt, compact, call_id, .. } = calls[0].clone();
        log::debug!("the host denied the call {call_id}: rolling it back");
        (runtime.watcher.state, hooks.halt, hooks.compact) = (previous_state, halt, compact);
        for call in calls {
            if !is_denied(&call) {
                runtime.answer_tool_call(Tool::TokenWatch.build_event(&call.arguments, None), now);
            }
            // Supersede the checkpoint that the call has left.
            let response_id = hooks.cursor.as_ref().and_then(|cursor| cursor.get_checkpoint_id());
            let id = if capabilities.log_format.has_call_ids { Some(call.call_id) } else { response_id };
            checkpoints.extend(id.map(|id| (id, runtime.watcher.state.clone())));
        }
    }
    let has_later_response = |call: &UnconfirmedCall| {
        let caller_index = tail.find_response(|response| response.contains_call(&call.call_id));
        tail.events.iter().rposition(|event| event.as_response().is_some()) > caller_index
    };
    hooks.unconfirmed_calls.retain(|call| input.find_tool_result(&call.call_id).is_none() && !has_later_response(call));
}
