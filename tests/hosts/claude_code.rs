//! Behaviour specific to Claude Code: context windows, settings, subagents and commands.

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::assert_contains;
use crate::model::*;

fn create_default_model_agent() -> Agent {
    Agent { flags: Vec::new(), ..Agent::new(Host::ClaudeCode) }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn default_model_crosses_50_percent_of_effective_window() {
    let run = create_default_model_agent().run_script([
        make_watch_turn(40_000, json!([])),
        make_echo_turn(199_000),
        make_echo_turn(200_000),
        make_echo_turn(366_000),
        make_echo_turn(368_000),
        make_final_turn(30_000),
    ]);
    assert_contains(
        &run.find_message(1, "Start watch"),
        "10% (40k/400k) | compaction expected at 92%, so 95% will be called early",
    );
    assert_eq!(run.find_first_request("Crossed 50%: 50% (200k/400k)"), Some(3));
    assert_eq!(run.find_first_request("Context compacted (was 92%)"), Some(5));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn limits_use_host_settings_unless_config_overrides() {
    let mut agent = create_default_model_agent();
    let get_start_message = |agent: &Agent| {
        agent.run_script([make_watch_turn(30_000, json!([99])), make_final_turn(31_000)]).find_message(1, "Start watch")
    };
    agent.home.write_file("app/.claude/settings.json", r#"{ "autoCompactWindow": 300000 }"#);
    assert_contains(&get_start_message(&agent), "(30k/300k) | compaction expected at 89%");
    agent.flags = vec!["--autocompact", "150"];
    assert_contains(&get_start_message(&agent), "(30k/150k) | compaction expected at 78%");
    agent.home.set_env("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "200k").set_env("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE", "50");
    assert_contains(&get_start_message(&agent), "(30k/200k) | compaction expected at 45%");
    agent.home.set_env("DISABLE_AUTO_COMPACT", "1");
    assert!(!get_start_message(&agent).contains("compaction"));
    agent.home.write_file(
        ".config/token-aware/config.toml",
        "[models.claude-opus-5-6]\nwindow = 600_000\ncompact_at = 300_000",
    );
    assert_contains(&get_start_message(&agent), "(30k/600k) | compaction expected at 50%");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn subagent_readings_and_notices_are_isolated() {
    for host in [Host::ClaudeCode, Host::Codex, Host::OpenCode] {
        let agent = Agent::new(host);
        let subagent_thresholds = json!([{ "percent": 20, "reminder": "child" }]);
        agent.model.state.lock().unwrap().subagent_turns = [
            make_watch_turn(agent.percent_to_tokens(5), subagent_thresholds),
            make_echo_turn(agent.percent_to_tokens(60)),
            make_final_turn(agent.percent_to_tokens(61)),
        ]
        .into();
        let wait_turn = if host == Host::Codex {
            make_tool_turn(agent.percent_to_tokens(42), [ToolCall::AwaitSubagent])
        } else {
            make_echo_turn(agent.percent_to_tokens(42))
        };
        let parent_thresholds = json!([{ "percent": 50, "reminder": "parent" }]);
        let run = agent.run_script([
            make_watch_turn(agent.percent_to_tokens(40), parent_thresholds),
            make_tool_turn(agent.percent_to_tokens(41), [ToolCall::Subagent]),
            wait_turn,
            make_echo_turn(agent.percent_to_tokens(50)),
            make_final_turn(agent.percent_to_tokens(51)),
        ]);
        assert_eq!(run.count_matches_in(RequestKind::Subagent, "Start watch: 5% ("), [0, 1, 1], "{host}");
        assert_eq!(run.count_matches_in(RequestKind::Subagent, "REMINDER: child"), [0, 0, 1], "{host}");
        assert_eq!(run.count_matches("REMINDER: parent"), [0, 0, 0, 0, 1], "{host}");
        assert_eq!(
            (
                run.find_first_request("REMINDER: child"),
                run.count_matches_in(RequestKind::Subagent, "REMINDER: parent")
            ),
            (None, vec![0; 3]),
            "{host}"
        );
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn clear_command_resets_readings_and_watch() {
    let agent = Agent::new(Host::ClaudeCode);
    agent.model.state.lock().unwrap().main_turns = [
        make_watch_turn(80_000, json!([50])),
        make_final_turn(81_000),
        make_status_turn(24_000),
        make_echo_turn(110_000),
        make_final_turn(111_000),
    ]
    .into();
    let format_prompt_line =
        |text: &str| format!("{}\n", json!({ "type": "user", "message": { "role": "user", "content": text } }));
    let arguments = [
        "--print",
        "--model",
        "claude-sonnet-4-6",
        "--input-format",
        "stream-json",
        "--output-format",
        "stream-json",
        "--verbose",
    ];
    let output = agent.home.run_program(
        agent.home.get_path("bin/claude"),
        &arguments,
        ["go", "/clear", "again"].map(format_prompt_line).concat(),
    );
    let run = agent.take_run(output);
    assert_eq!(run.count_matches("12% (24k/200k)"), [0, 0, 0, 1, 1]);
    assert_eq!(run.find_first_request("Crossed "), None);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn manual_compaction_rearms_without_missed_milestones() {
    let agent = Agent::new(Host::ClaudeCode);
    agent
        .run_script([
            make_watch_turn(20_000, json!([30, { "percent": 95, "reminder": "last" }])),
            make_echo_turn(61_000),
            make_final_turn(80_000),
        ])
        .output
        .expect_success();
    agent.run_with_arguments(&["--continue", "/compact"], []).output.expect_success();
    let run = agent.resume_session([make_echo_turn(30_000), make_echo_turn(60_000), make_final_turn(61_000)]);
    assert_eq!(run.count_matches("Context compacted (was 40%)"), [1, 1, 1]);
    assert_eq!(
        (run.find_first_request("Crossed 30%: 30% (60k"), run.find_first_request("Missed 95%")),
        (Some(2), None)
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn rewind_before_crossing_rearms_milestone() {
    let agent = Agent::new(Host::ClaudeCode);
    agent.run_script([make_watch_turn(20_000, json!([50])), make_final_turn(21_000)]).output.expect_success();
    let log = agent
        .home
        .list_files(".claude/projects")
        .into_iter()
        .find(|path| path.extension().is_some_and(|it| it == "jsonl"))
        .unwrap();
    let rows: Vec<serde_json::Value> =
        std::fs::read_to_string(log).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let rewind_uuid = rows.iter().rfind(|row| row["type"] == "assistant").unwrap()["uuid"].as_str().unwrap();
    assert_eq!(
        agent.resume_session([make_echo_turn(100_000), make_final_turn(101_000)]).count_matches("Crossed 50%"),
        [0, 1]
    );
    let run = agent.run_with_arguments(
        &["--resume", &agent.find_first_session_id(), "--resume-session-at", rewind_uuid, "anew"],
        [make_echo_turn(102_000), make_final_turn(103_000)],
    );
    assert_eq!(run.count_matches("Crossed 50%"), [0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn halt_ends_run_and_unsupported_action_is_reported_once() {
    let mut agent = crate::suite::claude_code_without_mod();
    agent.flags.extend(["--output-format", "stream-json", "--verbose"]);
    agent.home.write_policy("fn on_crossing(c) { compact(\"x\"); if c.last { halt(\"over budget\"); } }");
    let run = agent.run_script([
        make_watch_turn(20_000, json!([30, 50])),
        make_echo_turn(60_000),
        make_echo_turn(100_000),
        make_final_turn(101_000),
    ]);
    assert_eq!(run.filter_requests(RequestKind::Main).len(), 3);
    assert_eq!(
        run.output
            .stdout
            .matches("says: token-aware: the policy's `compact` was skipped: claude-code cannot do that")
            .count(),
        1
    );
    assert_contains(&run.output.stdout, "hook_stopped");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn install_preserves_other_settings_and_doctor_passes() {
    let agent = Agent::new(Host::ClaudeCode);
    assert_contains(&agent.home.read_file(".claude/settings.json"), "\"Bash\"");
    assert_contains(&agent.home.run_cli(&["doctor"]).expect_success(), "No problems found");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn subagent_halt_reason_is_reported_to_parent_and_by_doctor() {
    for host in [Host::ClaudeCode, Host::OpenCode] {
        let agent = Agent::new(host);
        agent
            .home
            .write_policy(r#"fn auto_watch(session) { session.subagent } fn on_crossing(c) { halt("over budget"); }"#);
        agent.model.state.lock().unwrap().subagent_turns =
            [make_echo_turn(10_000), make_echo_turn(110_000), make_final_turn(111_000)].into();
        let run = agent.run_script([
            make_tool_turn(20_000, [ToolCall::Subagent]),
            make_echo_turn(21_000),
            make_final_turn(22_000),
        ]);
        assert_eq!(run.filter_requests(RequestKind::Subagent).len(), 2, "{host}");
        assert_eq!(run.count_matches("A subagent was halted by the token policy: over budget"), [0, 1, 1], "{host}");
        assert_contains(&agent.home.run_cli(&["doctor"]).stdout, "halted the run: over budget");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn resumed_subagent_receives_pending_notice_in_first_request() {
    let agent = Agent::new(Host::ClaudeCode);
    agent.model.state.lock().unwrap().subagent_turns =
        [make_watch_turn(20_000, json!([50])), make_final_turn(100_000), make_final_turn(101_000)].into();
    agent.run_script([make_tool_turn(20_000, [ToolCall::Subagent]), make_final_turn(21_000)]).output.expect_success();
    let names = agent.home.list_files(".claude/projects").into_iter().map(|path| path.display().to_string());
    let id = names.filter_map(|name| Some(name.split_once("/agent-")?.1.strip_suffix(".jsonl")?.to_owned())).next();
    let message = ToolCall::HostBuiltin("SendMessage", json!({ "to": id, "message": "more", "summary": "more" }));
    let run = agent.resume_session([
        make_tool_turn(22_000, [message]),
        make_shell_turn(23_000, "sleep 1"),
        make_final_turn(24_000),
    ]);
    assert_eq!(run.count_matches_in(RequestKind::Subagent, "Crossed 50%"), [1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn headless_run_prints_halt_reason() {
    let agent = Agent::new(Host::ClaudeCode);
    agent.home.write_policy("fn on_crossing(c) { halt(\"over budget\"); }");
    let script = [make_watch_turn(20_000, json!([50])), make_echo_turn(100_000)];
    let run = agent.run_with_arguments(&["--output-format", "stream-json", "--verbose", "go"], script);
    assert_contains(&run.output.expect_success(), "token-aware halted the run: over budget");
}
