//! Consecutive forks, rewinds and compactions, in the hosts whose watch state is stored outside the session.

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::interactive::InteractiveSession;
use crate::model::*;

suite!(on claude_code, claude_code_without_mod, codex: [
    watch_survives_fork_then_compaction
    watch_survives_compaction_then_fork
    watch_survives_nested_forks
    watch_survives_rewind_into_parent_history
    watch_survives_rewind_of_post_compaction_prompt
    first_response_after_rewind_starts_watch
]);

/// Runs an initial prompt and then `steps`, and asserts that the watch of the last remaining prompt is active.
fn run_steps_and_assert_watch(agent: &Agent, steps: &[&str]) {
    let mut session = InteractiveSession::start(agent);
    // The numbers of the remaining prompts, and of the prompt whose note was delivered after the last compaction.
    let (mut prompts, mut delivered_note) = (Vec::new(), None);
    for (number, step) in ["prompt"].iter().chain(steps).enumerate() {
        match *step {
            "prompt" => {
                let thresholds = json!([{ "percent": 50, "reminder": format!("half {number}") }]);
                let call = ToolCall::TokenAware(
                    "token_watch",
                    json!({ "thresholds": thresholds, "note": format!("plan {number}") }),
                );
                let tokens = agent.percent_to_tokens(10 + 2 * number as u64);
                session.send_prompt([make_tool_turn(tokens, [call]), make_final_turn(tokens + 1_000)]);
                prompts.push(number);
            }
            "compact" => {
                session.compact_session();
                delivered_note = prompts.last().copied();
            }
            "rewind" => {
                session.rewind_last_prompt();
                prompts.pop();
            }
            _ => session.fork_session(),
        }
    }

    let run = session.send_prompt([
        make_echo_turn(agent.percent_to_tokens(30)),
        make_echo_turn(agent.percent_to_tokens(50)),
        make_echo_turn(agent.percent_to_tokens(98)),
        make_final_turn(agent.percent_to_tokens(10)),
    ]);
    // In headless mode, Claude Code logs a fork or a rewind only with the first response.
    let count_initial_matches = |text: &str| run.count_matches(text)[usize::from(agent.host == Host::ClaudeCode)];
    assert_eq!(
        (count_initial_matches("Missed "), count_initial_matches("NOTE: plan")),
        (0, usize::from(delivered_note.is_some())),
        "{steps:?}"
    );
    assert!(
        delivered_note.is_none_or(|number| count_initial_matches(&format!("NOTE: plan {number}")) == 1),
        "{steps:?}"
    );
    let last = prompts.last().unwrap();
    assert_eq!(run.count_matches(&format!("REMINDER: half {last}"))[..3], [0, 0, 1], "{steps:?}");
    assert_eq!(run.count_matches(&format!("NOTE: plan {last}"))[3], 1, "{steps:?}");
}

fn watch_survives_fork_then_compaction(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["fork", "compact"]);
}

fn watch_survives_compaction_then_fork(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["compact", "fork"]);
}

fn watch_survives_nested_forks(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["fork", "compact", "fork", "fork"]);
}

fn watch_survives_rewind_into_parent_history(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["prompt", "fork", "prompt", "rewind", "rewind"]);
}

fn watch_survives_rewind_of_post_compaction_prompt(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["compact", "prompt", "rewind"]);
}

fn first_response_after_rewind_starts_watch(agent: Agent) {
    run_steps_and_assert_watch(&agent, &["prompt", "rewind", "prompt"]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn codex_watch_survives_fork_rewind_before_first_hook() {
    run_steps_and_assert_watch(&Agent::new(Host::Codex), &["prompt", "fork", "fork", "rewind"]);
}
