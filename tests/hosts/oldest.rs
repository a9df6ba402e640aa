//! Smoke tests in the oldest supported release of each host.

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::assert_contains;
use crate::model::*;

fn create_oldest_agent(host: Host) -> Agent {
    let agent = Agent::from_package(host, "tests/hosts/oldest");
    agent.home.run_cli(&["install", host.name()]).expect_success();
    agent
}

fn assert_reminder_and_note_delivered(host: Host) {
    let agent = create_oldest_agent(host);
    let arguments = json!({ "thresholds": [{ "percent": 50, "reminder": "half" }], "note": "the plan" });
    let run = agent.run_script([
        make_large_turn(agent.percent_to_tokens(9)),
        make_tool_turn(agent.percent_to_tokens(10), [ToolCall::TokenAware("token_watch", arguments)]),
        make_large_turn(agent.percent_to_tokens(60)),
        make_large_turn(agent.percent_to_tokens(61)),
        make_echo_turn(agent.percent_to_tokens(98)),
        make_echo_turn(agent.percent_to_tokens(10)),
        make_final_turn(agent.percent_to_tokens(11)),
    ]);
    // The oldest Codex logs a response's usage only after its tools have run.
    let request_delay = usize::from(host == Host::Codex);
    assert_eq!(
        run.find_first_request("REMINDER: half"),
        Some(3 + request_delay),
        "{:?}",
        run.extract_texts(RequestKind::Main).last()
    );
    assert_eq!(run.count_matches("NOTE: the plan"), [0, 0, 0, 0, 0, 1, 1]);
    assert_eq!(run.find_first_request("No context readings"), None);
    assert_contains(&run.output.expect_success(), "all done");
    let report = agent.home.run_cli(&["doctor"]).stdout;
    assert!(!report.contains("or later") && !report.contains("did not report"), "{report}");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn pi_delivers_reminder_and_note() {
    assert_reminder_and_note_delivered(Host::Pi);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_delivers_reminder_and_note() {
    assert_reminder_and_note_delivered(Host::ClaudeCode);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn codex_delivers_reminder_and_note() {
    assert_reminder_and_note_delivered(Host::Codex);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn opencode_delivers_reminder_and_note() {
    assert_reminder_and_note_delivered(Host::OpenCode);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_fork_inherits_note_without_parent_id() {
    let agent = create_oldest_agent(Host::ClaudeCode);
    agent
        .run_script([
            make_note_turn(agent.percent_to_tokens(10), "the plan"),
            make_final_turn(agent.percent_to_tokens(11)),
        ])
        .output
        .expect_success();
    let parent = agent.find_first_session_id();
    agent
        .run_script([
            make_note_turn(agent.percent_to_tokens(10), "another session's"),
            make_final_turn(agent.percent_to_tokens(11)),
        ])
        .output
        .expect_success();
    let cycle_turns = [
        make_large_turn(agent.percent_to_tokens(60)),
        make_large_turn(agent.percent_to_tokens(61)),
        make_echo_turn(agent.percent_to_tokens(98)),
        make_final_turn(agent.percent_to_tokens(10)),
    ];
    let run = agent.run_with_arguments(&agent.build_fork_and_resume_arguments(&parent).0, cycle_turns);
    assert_eq!(run.count_matches("NOTE: the plan"), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_wakes_when_response_is_logged_after_stop_hook() {
    let agent = create_oldest_agent(Host::ClaudeCode);
    agent.home.write_policy("fn on_crossing(crossing) { standard::on_crossing(crossing); wake(); }");
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([50])),
        make_final_turn(agent.percent_to_tokens(50)),
        make_final_turn(agent.percent_to_tokens(51)),
    ]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn codex_delivers_max_length_note_in_one_request() {
    let (agent, longest) = (create_oldest_agent(Host::Codex), "plan".repeat(4_000));
    let run = agent.run_script([
        make_note_turn(agent.percent_to_tokens(10), &longest),
        make_echo_turn(agent.percent_to_tokens(98)),
        make_final_turn(agent.percent_to_tokens(10)),
    ]);
    assert_eq!(run.count_matches(&format!("NOTE: {longest}")), [0, 0, 1]);
}
