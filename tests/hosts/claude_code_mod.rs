//! The features that Claude Code's mod adds to the command hooks, and the fallback to the hooks.

use serde_json::json;

use crate::agent::{Agent, HostRun, MOD_PATH};
use crate::home::{assert_contains, wait_until};
use crate::model::*;
use crate::terminal::Terminal;

suite!(on claude_code: [
    mod_passes_plugin_validation
    reading_uses_final_streamed_token_count
    mod_works_without_transcript
    policy_compaction_uses_focus_and_run_continues
    deferred_compaction_does_not_duplicate_reminder
    prompt_typed_during_compaction_cancels_continuation
    clear_typed_during_compaction_cancels_continuation
    headless_resume_runs_pending_compaction_without_error
    policy_cannot_compact_when_compaction_is_disabled
    hooks_provide_readings_when_mod_stops_reporting
    doctor_reports_whether_mod_ran
]);

fn mod_passes_plugin_validation(agent: Agent) {
    let plugin = agent.home.get_path(".local/share/token-aware/claude-code/plugin");
    assert_contains(
        &agent.run_host_command(&["plugin", "validate", plugin.to_str().unwrap()]).expect_success(),
        "turn.step",
    );
}

fn reading_uses_final_streamed_token_count(agent: Agent) {
    for initial_tokens in [0, 60_000] {
        let script = [make_watch_turn(20_000, json!([50])), make_echo_turn(120_000), make_final_turn(121_000)];
        let run = agent.run_script(script.map(|turn| Turn { gateway_initial_tokens: Some(initial_tokens), ..turn }));
        assert_eq!(
            (run.find_first_request("Start watch: 10%"), run.find_first_request("Crossed 50%: 60%")),
            (Some(1), Some(2))
        );
    }
}

fn mod_works_without_transcript(mut agent: Agent) {
    agent.flags.push("--no-session-persistence");
    let run = agent.run_script([
        make_note_turn(20_000, "the plan"),
        make_echo_turn(100_000),
        make_echo_turn(196_000),
        make_echo_turn(30_000),
        make_final_turn(31_000),
    ]);
    assert_eq!((run.find_first_request("Crossed 50%"), run.find_first_request("NOTE: the plan")), (Some(2), Some(3)));
    assert_eq!(run.count_matches("Context compacted"), [0, 0, 0, 1, 1]);
}

fn policy_compaction_uses_focus_and_run_continues(agent: Agent) {
    agent.home.write_policy(r#"fn on_crossing(crossing) { compact("keep the lexer"); }"#);
    let thresholds = json!([50, { "percent": 75, "reminder": "later" }]);
    let run = agent.run_script([
        make_watch_turn(20_000, thresholds),
        make_echo_turn(100_000),
        make_echo_turn(30_000),
        make_final_turn(31_000),
    ]);
    assert_eq!(run.count_matches_in(RequestKind::Summary, "keep the lexer"), [1]);
    assert_eq!(run.count_matches("Missed 75% | REMINDER: later\nContext compacted (was 50%)"), [0, 0, 1, 1]);
    assert_contains(&run.output.expect_success(), "all done");
}

fn headless_resume_runs_pending_compaction_without_error(agent: Agent) {
    agent.home.write_policy("fn on_crossing(crossing) { compact(); }");
    agent.run_script([make_watch_turn(20_000, json!([50])), make_final_turn(100_000)]).output.expect_success();
    let run = agent.resume_session([make_echo_turn(101_000), make_final_turn(31_000)]);
    assert_eq!(run.count_matches("Context compacted"), [0, 1]);
    assert_eq!(run.output.expect_success().trim(), "all done");
}

fn deferred_compaction_does_not_duplicate_reminder(agent: Agent) {
    agent.home.write_policy("fn on_crossing(crossing) { standard::on_crossing(crossing); compact(); }");
    let thresholds = json!([{ "percent": 50, "reminder": "half" }]);
    let terminal = Terminal::start(
        &agent,
        [
            make_watch_turn(20_000, thresholds),
            make_shell_turn(100_000, "echo > busy; sleep 60"),
            make_final_turn(30_000),
        ],
    );
    wait_until("the tool", || agent.home.get_path("app/busy").exists());
    // A real user interrupts only after the response has been written to the transcript.
    agent.wait_for_transcript("sleep 60");
    terminal.send_keys("\u{1b}", "Interrupted");
    terminal.send_keys("go on then", "go on then");
    terminal.send_keys("\r", "all done");
    let run = agent.take_run(Default::default());
    assert_eq!(
        (run.count_matches("Context compacted"), run.count_matches("REMINDER: half")),
        (vec![0, 0, 1], vec![0, 0, 1])
    );
}

/// Submits `text` while a policy's compaction is blocked, and waits until the mod has dropped its own prompt.
fn submit_during_compaction(agent: &Agent, text: &str) -> HostRun {
    agent.home.write_policy("fn on_crossing(crossing) { compact(); }");
    let hook = json!({ "type": "command", "command": "echo > blocked; until [ -e typed ]; do sleep 0.1; done" });
    let settings = json!({ "hooks": { "PreCompact": [{ "hooks": [hook] }] } });
    agent.home.write_file("app/.claude/settings.json", settings.to_string());
    let script = [make_watch_turn(20_000, json!([50])), make_echo_turn(100_000), make_final_turn(30_000)];
    let terminal = Terminal::start(agent, script);
    wait_until("the PreCompact hook", || agent.home.get_path("app/blocked").exists());
    terminal.send_keys(text, text);
    terminal.send_keys("\r", "queued");
    agent.home.write_file("app/typed", "");
    terminal.wait_for_text("does not continue");
    if text != "/clear" {
        terminal.wait_for_text("all done");
    }
    agent.take_run(Default::default())
}

fn prompt_typed_during_compaction_cancels_continuation(agent: Agent) {
    let run = submit_during_compaction(&agent, "stop there");
    assert_eq!((run.count_matches("stop there"), run.count_matches("Continue.")), (vec![0, 0, 1], vec![0, 0, 0]));
}

fn clear_typed_during_compaction_cancels_continuation(agent: Agent) {
    assert_eq!(submit_during_compaction(&agent, "/clear").count_matches("Continue."), [0, 0]);
}

fn policy_cannot_compact_when_compaction_is_disabled(mut agent: Agent) {
    agent.home.set_env("DISABLE_COMPACT", "1").set_env("TOKEN_AWARE_POLICY", "compact-early");
    let run = agent.run_script([
        make_watch_turn(20_000, json!([50])),
        make_echo_turn(150_000),
        make_echo_turn(151_000),
        make_final_turn(152_000),
    ]);
    assert_eq!(run.count_matches("Continue."), [0, 0, 0, 0]);
}

fn hooks_provide_readings_when_mod_stops_reporting(agent: Agent) {
    // Patch the mod to report only responses 0 to 2 and 5, so that its variable is stale for the others.
    let report = "if (response.usage) await report";
    let source = agent.home.read_file(MOD_PATH);
    assert_contains(&source, report);
    agent.home.write_file(MOD_PATH, source.replace(report, "if (step.index < 3 || step.index === 5) await report"));
    agent.home.write_policy("fn on_reading(reading) { notify(`read ${reading.tokens}.`); }");
    let sizes = [30_000, 40_000, 50_000, 60_000, 70_000, 80_000];
    let run = agent.run_script(
        [make_watch_turn(20_000, json!([]))]
            .into_iter()
            .chain(sizes.map(make_echo_turn))
            .chain([make_final_turn(81_000)]),
    );
    for (turn, tokens) in sizes.into_iter().enumerate() {
        let expected = Vec::from_iter((0..8).map(|request| usize::from(request >= turn + 2)));
        assert_eq!(run.count_matches(&format!("read {tokens}.")), expected, "{tokens}");
    }
}

fn doctor_reports_whether_mod_ran(agent: Agent) {
    let run_session_and_doctor = |agent: &Agent| {
        agent.run_script([make_watch_turn(20_000, json!([50])), make_final_turn(21_000)]).output.expect_success();
        agent.home.run_cli(&["doctor"]).stdout
    };
    assert_contains(&run_session_and_doctor(&agent), "the mod was in use");
    assert_contains(&run_session_and_doctor(&agent.without_mod()), "the mod did not run");
}
