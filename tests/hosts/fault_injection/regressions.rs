//! Fixed step lists for sequences that can lose or repeat a notice.

use super::runner::run_steps;
use super::steps::Fault::{InterruptRequest, Overflow, Status, TruncatedStream};
use super::steps::Interrupt::{ImmediateSigkill, Sigint, Sigkill};
use super::steps::Reply::{self, Climb, Fail, Finish, InterruptTool, SaveNote};
use super::steps::Step::{self, Compact, Fork, Prompt, Rewind};
use crate::agent::Agent;

suite!(on claude_code, claude_code_without_mod: [
    fork_keeps_watch_after_kill_in_first_tool_after_compaction
    interrupted_reminder_is_resent_after_manual_compaction
    interrupted_reminder_is_resent_after_compaction_at_resume
    crossings_answered_by_unlogged_response_are_not_resent
    resume_at_earlier_row_discards_queued_crossing
    overflow_after_retry_teaches_no_compaction_point
    crossings_before_failed_request_are_sent_once_after_overflow
    last_call_is_sent_once_when_held_request_overflows
    last_call_is_sent_once_when_checkpoint_policy_compacts
    answered_crossings_are_not_resent_after_kill_past_compaction_point
    note_is_sent_once_when_summary_and_next_request_overflow
    hold_after_compaction_is_not_announced_as_compaction
    rewind_restores_earlier_note_and_milestones
]);

suite!(on codex: [
    fork_after_interrupted_crossing_sends_notices_once
    fork_after_compaction_and_rejected_request_sends_notices_once
]);

suite!(on pi: [rewind_at_startup_discards_queued_last_call]);

suite!(on opencode: [
    summary_that_removes_nothing_is_not_announced_after_failed_attempts
    crossing_answered_by_interrupted_call_is_not_resent
]);

fn make_prompt(replies: impl Into<Vec<Reply>>) -> Step {
    Prompt(replies.into(), Vec::new())
}

/// Runs `steps`, followed by a prompt that crosses every milestone and causes a compaction.
fn assert_no_violations(agent: Agent, steps: impl Into<Vec<Step>>) {
    let mut steps = steps.into();
    steps.push(make_prompt([2, 30, 100, 1, 1].map(Climb)));
    let test_name =
        std::thread::current().name().and_then(|name| name.rsplit("::").next()).unwrap_or("test").to_owned();
    run_steps(agent, &test_name, &steps).unwrap_or_else(|report| panic!("{report}"));
}

fn fork_keeps_watch_after_kill_in_first_tool_after_compaction(agent: Agent) {
    let steps = [make_prompt([Climb(10)]), Compact(Vec::new()), make_prompt([InterruptTool(2, Sigkill)]), Fork];
    assert_no_violations(agent, steps);
}

fn interrupted_reminder_is_resent_after_manual_compaction(agent: Agent) {
    let steps = [make_prompt([Climb(10), Climb(21), Fail(InterruptRequest(Sigint))]), Compact(Vec::new())];
    assert_no_violations(agent, steps);
}

fn interrupted_reminder_is_resent_after_compaction_at_resume(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10), Climb(100), Fail(InterruptRequest(Sigint))])]);
}

fn crossings_answered_by_unlogged_response_are_not_resent(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(100), InterruptTool(1, ImmediateSigkill)])]);
}

fn resume_at_earlier_row_discards_queued_crossing(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Finish(31)]), make_prompt([Climb(9), Finish(16)]), Rewind]);
}

fn overflow_after_retry_teaches_no_compaction_point(agent: Agent) {
    let replies = [Climb(16), Fail(Status(500)), Fail(Overflow), Climb(1), Climb(16), Climb(16)];
    assert_no_violations(agent, [make_prompt(replies), Fork]);
}

fn crossings_before_failed_request_are_sent_once_after_overflow(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(46), Fail(TruncatedStream)]), make_prompt([Fail(Overflow)])]);
}

fn last_call_is_sent_once_when_held_request_overflows(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10), Climb(10), Climb(100), Fail(Overflow), Climb(2)])]);
}

fn last_call_is_sent_once_when_checkpoint_policy_compacts(mut agent: Agent) {
    agent.home.set_env("TOKEN_AWARE_POLICY", "checkpoint");
    assert_no_violations(agent, [make_prompt([Climb(10), Climb(45), SaveNote(15), Climb(2)])]);
}

fn answered_crossings_are_not_resent_after_kill_past_compaction_point(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10), Climb(100), InterruptTool(1, Sigkill)])]);
}

fn note_is_sent_once_when_summary_and_next_request_overflow(agent: Agent) {
    let replies = vec![Climb(10), Climb(10), Climb(100), Climb(1), Fail(Overflow), Climb(2)];
    assert_no_violations(agent, [Prompt(replies, vec![Overflow])]);
}

fn hold_after_compaction_is_not_announced_as_compaction(agent: Agent) {
    assert_no_violations(agent, [make_prompt([10, 100, 1, 100, 1, 2].map(Climb))]);
}

fn rewind_restores_earlier_note_and_milestones(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10)]), make_prompt([SaveNote(25), Climb(1)]), Rewind]);
}

fn fork_after_interrupted_crossing_sends_notices_once(agent: Agent) {
    let steps = [make_prompt([Climb(10), Climb(100), Climb(2), InterruptTool(46, Sigint)]), Fork];
    assert_no_violations(agent, steps);
}

fn fork_after_compaction_and_rejected_request_sends_notices_once(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10), Climb(100), Fail(Status(400))]), Fork]);
}

fn rewind_at_startup_discards_queued_last_call(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(10)]), make_prompt([Climb(45), Finish(16)]), Rewind]);
}

fn summary_that_removes_nothing_is_not_announced_after_failed_attempts(agent: Agent) {
    let steps = [Prompt(vec![Climb(10), Fail(Overflow)], vec![Status(400)]), Compact(vec![Status(400)])];
    assert_no_violations(agent, steps);
}

fn crossing_answered_by_interrupted_call_is_not_resent(agent: Agent) {
    assert_no_violations(agent, [make_prompt([Climb(31), InterruptTool(1, Sigint)]), Compact(Vec::new())]);
}
