//! Holds a compaction from a command hook.
//!
//! `PreCompact` can postpone a compaction, but cannot add to the request that follows. So the hook before it predicts
//! the compaction and asks the policy, while a last call can still be sent. `PreCompact` then holds if that is safe.

use super::Observation;
use crate::drivers::hooks::record::Phase;
use crate::drivers::hooks::{HookEvent, HookInput};
use crate::drivers::runtime::SessionRuntime;
use crate::engine::Watcher;
use crate::watch::{Compacting, Event, Millis};

/// Tokens reserved for the notice, so that the held request stays below the host's limit.
const NOTICE_TOKENS: u64 = 1_500;
/// Within this distance of the compaction point, the host's own additions to a request can trigger the compaction.
const COMPACTION_MARGIN_TOKENS: u64 = 1_000;

/// Sets `runtime.actions.hold` at `PreCompact`. After tools, returns the phase that allows a later hold.
pub fn decide_hold(
    &Observation { input, capabilities, now, .. }: &Observation<'_>,
    (token_limit, request_tokens): (Option<u64>, Option<u64>),
    phase: Phase,
    runtime: &mut SessionRuntime<'_>,
) -> Option<Phase> {
    if input.hook_event_name == HookEvent::PreCompact {
        // Outside this range the host has rejected the request, or would: a hold would end the run.
        let range = runtime.watcher.get_corrected_session().compact_at.zip(token_limit).map(|(from, to)| from..to);
        let can_wait = range.zip(request_tokens).is_some_and(|(range, tokens)| range.contains(&tokens));
        log::debug!("hold: {phase:?}, request of {request_tokens:?} tokens, limit {token_limit:?}, safe: {can_wait}");
        if can_wait && phase == Phase::HoldCommitted {
            runtime.actions.hold = true;
        } else {
            runtime.handle_event(Event::Compacting(Compacting { automatic: !input.is_manual(), can_wait }), now);
        }
        return None;
    }
    // After a wait for the user, the next request may go to another model with a smaller window.
    let limit =
        token_limit.filter(|_| input.is_after_tools() && !input.ends_idle_period(capabilities.question_tools))?;
    let watcher = &runtime.watcher;
    let headroom = watcher.get_latest_reading().filter(|reading| !reading.stale).and_then(|reading| reading.room);
    let is_due = headroom.is_some_and(|tokens| tokens <= COMPACTION_MARGIN_TOKENS);
    let fits = watcher.state.history.get_projected_tokens().is_some_and(|it| it.saturating_add(NOTICE_TOKENS) < limit);
    if !is_due || !fits || input.estimate_tool_output().is_approximate || !watcher.would_hold(now) {
        return Some(Phase::BetweenRequests);
    }
    runtime.handle_event(Event::Compacting(Compacting { automatic: true, can_wait: true }), now);
    Some(Phase::HoldCommitted)
}

/// Whether the compaction that `input` announces is to be held, if that is safe.
pub fn is_hold_requested(input: &HookInput, phase: Phase, watcher: &Watcher, now: Millis) -> bool {
    match phase {
        _ if input.hook_event_name != HookEvent::PreCompact || input.is_manual() => false,
        Phase::HoldCommitted => true,
        // Nothing can be added to the request now, so it must already contain a notice.
        Phase::BetweenRequests => watcher.state.outbox.has_in_flight() && watcher.would_hold(now),
        _ => false,
    }
}
