//! Claude Code with gateways, other models, settings and permission rules, with and without the mod.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::agent::Agent;
use crate::home::{ChildGuard, assert_contains};
use crate::model::*;

suite!(on claude_code, claude_code_without_mod: [
    window_matches_host_for_every_model_id_format
    settings_respect_source_and_model_scope
    responses_with_duplicate_id_each_produce_reading
    missing_usage_is_reported_within_three_turns
    denied_tool_call_leaves_state_unchanged
    workflow_agent_has_separate_readings
    both_processes_sharing_session_receive_notice
]);

fn get_start_message(agent: &mut Agent, flags: &[&'static str]) -> String {
    agent.flags = flags.into();
    agent.run_script([make_watch_turn(30_000, json!([99])), make_final_turn(31_000)]).find_message(1, "Start watch")
}

fn window_matches_host_for_every_model_id_format(mut agent: Agent) {
    const ARN: &str = "arn:aws:bedrock:us-east-1:1:application-inference-profile/abc";
    agent
        .home
        .write_file("app/.claude/settings.json", json!({ "modelOverrides": { "claude-opus-4-8": ARN } }).to_string());
    for model in ["anthropic/claude-opus-4.8", ARN] {
        assert_contains(&get_start_message(&mut agent, &["--model", model]), "(30k/400k) | compaction expected at 92%");
    }
    assert_contains(
        &get_start_message(&mut agent, &["--model", "claude-opus-5-7"]),
        "(30k/1M) | compaction expected at 97%",
    );
    let start_message = get_start_message(&mut agent, &["--model", "claude-sonnet-4-20250514"]);
    assert!(start_message.contains("(30k/200k)") && !start_message.contains("expected"), "{start_message}");
}

fn settings_respect_source_and_model_scope(mut agent: Agent) {
    agent.home.write_file("app/.claude/settings.json", r#"{ "autoCompactWindow": 300000 }"#);
    assert_contains(&get_start_message(&mut agent, &["--setting-sources", "user"]), "(30k/400k)");
    for (model, window) in [("claude-opus-5", "400k"), ("claude-opus-5-6", "300k")] {
        let settings = json!({ "modelSettings": { model: { "autoCompactWindow": 300_000 } } });
        agent.home.write_file("app/.claude/settings.json", settings.to_string());
        assert_contains(&get_start_message(&mut agent, &[]), &format!("(30k/{window})"));
    }
}

fn responses_with_duplicate_id_each_produce_reading(agent: Agent) {
    let script = [make_watch_turn(20_000, json!([50])), make_echo_turn(120_000), make_final_turn(121_000)];
    let run = agent.run_script(script.map(|turn| Turn { gateway_initial_tokens: Some(turn.tokens), ..turn }));
    assert_eq!(run.count_matches("Crossed 50%: 60%"), [0, 0, 1]);
}

fn missing_usage_is_reported_within_three_turns(mut agent: Agent) {
    agent.flags.extend(["--output-format", "stream-json", "--verbose"]);
    let turns_without_usage = [0; 4].map(make_echo_turn);
    // After responses without usage, the hook no longer waits for the transcript; `sleep` lets the host write it.
    let turns_with_usage = [make_shell_turn(120_000, "sleep 0.5"), make_echo_turn(121_000)];
    let run = agent.run_script(
        [make_watch_turn(20_000, json!([50]))].into_iter().chain(turns_without_usage).chain(turns_with_usage),
    );
    assert_eq!(run.count_matches("No context readings"), [0, 0, 0, 0, 1, 1, 1, 1]);
    assert_contains(&run.output.stdout, "says: token-aware: No context readings");
    assert_eq!(run.find_first_request("Crossed 50%"), Some(6), "readings must resume once responses report usage");
}

fn denied_tool_call_leaves_state_unchanged(agent: Agent) {
    let rule = json!({ "permissions": { "ask": ["mcp__plugin_token-aware_token-aware__token_watch"] } }).to_string();
    agent.home.write_file("app/.claude/settings.json", &rule);
    let run = agent.run_script([make_watch_turn(20_000, json!([30])), make_echo_turn(70_000), make_final_turn(71_000)]);
    assert_eq!(["haven't granted", "Crossed "].map(|text| run.find_first_request(text)), [Some(1), None]);

    agent.home.write_file("app/.claude/settings.json", "{}");
    agent.resume_session([make_watch_turn(72_000, json!([50])), make_final_turn(73_000)]).output.expect_success();
    agent.home.write_file("app/.claude/settings.json", &rule);
    let stop_turn = make_tool_turn(74_000, [ToolCall::TokenAware("token_watch", json!({ "enabled": false }))]);
    assert_eq!(
        agent
            .resume_session([stop_turn, make_echo_turn(110_000), make_final_turn(111_000)])
            .count_matches("Crossed 50%"),
        [0, 0, 1]
    );
}

fn workflow_agent_has_separate_readings(mut agent: Agent) {
    agent.flags.extend(["--allowedTools=Workflow"]);
    agent.model.state.lock().unwrap().subagent_turns = [
        make_echo_turn(9_000),
        make_watch_turn(10_000, json!([50])),
        make_echo_turn(120_000),
        make_final_turn(121_000),
    ]
    .into();
    let script = "export const meta = { name: 'one', description: 'one agent' }\nreturn await agent('task')";
    let run = agent.run_script([
        make_tool_turn(20_000, [ToolCall::HostBuiltin("Workflow", json!({ "script": script }))]),
        make_final_turn(21_000),
    ]);
    assert_eq!(
        run.count_matches_in(RequestKind::Subagent, "Crossed 50%: 60%"),
        [0, 0, 0, 1],
        "{:?}",
        run.extract_texts(RequestKind::Main).last()
    );
}

fn both_processes_sharing_session_receive_notice(agent: Agent) {
    agent.run_script([make_watch_turn(20_000, json!([50])), make_final_turn(21_000)]).output.expect_success();
    let id = agent.find_first_session_id();
    let streaming = ["--input-format", "stream-json", "--output-format", "stream-json", "--verbose"];
    let arguments = [&["--print", "--resume", &id][..], &agent.flags, &streaming].concat();
    let mut processes = [0; 2].map(|_| {
        let mut command = agent.home.build_command(agent.home.get_path("bin/claude"), &arguments);
        let mut process = ChildGuard(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        (process, lines)
    });
    let mut send_prompt = |index: usize, tokens: u64| {
        agent.model.state.lock().unwrap().main_turns = [make_echo_turn(tokens), make_final_turn(tokens + 1)].into();
        let (process, lines) = &mut processes[index];
        let line = json!({ "type": "user", "message": { "role": "user", "content": "go" } });
        writeln!(process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        lines.find(|line| line.as_ref().unwrap().contains(r#""type":"result""#)).unwrap().unwrap();
        agent.take_run(Default::default()).count_matches("Crossed 50%")
    };
    let notice_counts = [(0, 30_000), (1, 40_000), (0, 110_000), (1, 50_000), (1, 120_000), (0, 111_000)]
        .map(|(index, tokens)| send_prompt(index, tokens));
    assert_eq!(notice_counts, [[0, 0], [0, 0], [0, 1], [0, 0], [0, 1], [1, 1]]);
}
