//! Policies and their actions, in real Pi.

use serde_json::{Value, json};

use crate::agent::{Agent, Host, HostRun};
use crate::home::{assert_contains, wait_until};
use crate::model::*;

fn create_agent_with_policy(policy: &str) -> Agent {
    let agent = Agent::new(Host::Pi);
    agent.home.write_policy(policy);
    agent
}

fn run_two_crossings(agent: &Agent) -> HostRun {
    let thresholds = json!([{ "percent": 50, "reminder": "save" }, { "percent": 60, "reminder": "push" }]);
    agent.run_script([
        make_watch_turn(20_000, thresholds),
        make_echo_turn(100_000),
        make_echo_turn(120_000),
        make_final_turn(121_000),
    ])
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn policy_sets_thresholds_formats_reminders_runs_actions_and_persists_state() {
    let agent = create_agent_with_policy(
        r#"fn thresholds(session) { [#{ tokens: 60_000, reminder: "look up" }] }
        fn format_reminder(text) { ` >> ${text}` }
        fn on_crossing(crossing) { standard::on_crossing(crossing); arm(40, "armed"); tell_user(`at ${crossing.label}`); }
        fn on_reading(reading) { this.count = (this.count ?? 0) + 1; if this.count == 3 { notify("third reading"); } }"#,
    );
    let run = agent.run_script([
        make_watch_turn(20_000, json!([])),
        make_echo_turn(60_000),
        make_echo_turn(80_000),
        make_final_turn(81_000),
    ]);
    assert_eq!(
        ["Crossed 60k", " >> look up", " >> armed", "third reading"].map(|text| run.find_first_request(text)),
        [2, 2, 3, 3].map(Some)
    );
    assert_eq!((run.find_first_request("at 60k"), run.output.stderr.as_str()), (None, "at 60k\nat 40%\n"));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn policy_edit_applies_at_next_reading() {
    let edit = "echo 'fn thresholds(session) { [30] }' > ~/.config/token-aware/policy.rhai";
    let run = create_agent_with_policy("").run_script([
        make_watch_turn(20_000, json!([])),
        make_echo_turn(55_000),
        make_shell_turn(60_000, edit),
        make_final_turn(61_000),
    ]);
    assert_eq!(run.count_matches("Crossed 30%"), [0, 0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn project_policy_runs_only_when_trusted() {
    let agent = Agent::new(Host::Pi);
    agent.home.write_file("app/.token-aware/policy.rhai", "fn format_reminder(text) { ` TEAM ${text}` }");
    let run = run_two_crossings(&agent);
    assert_eq!(
        (run.find_first_request("REMINDER: save"), run.output.stderr.matches("token-aware policy trust").count()),
        (Some(2), 1)
    );
    agent.home.run_cli(&["policy", "trust"]).expect_success();
    let run = run_two_crossings(&agent);
    assert_eq!((run.find_first_request("TEAM save"), run.output.stderr.as_str()), (Some(2), ""));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn each_policy_error_is_reported_once_without_delaying_reminders() {
    let faults = [
        ("\nfn on_crossing(c) { let = }", "policy.rhai:2: syntax error"),
        ("\nfn on_crossing(c) { loop {} }", "policy.rhai:2: "),
        ("\nfn on_crossing(c) { sleep(1000) }", "policy.rhai:2: `sleep` is not available"),
        ("\nfn on_crossing(c) { let s = \"x\"; loop { s += s } }", "policy.rhai:2: length of string is over"),
        (
            "\nfn large() { let m = #{}; let s = \"\"; s.pad(32_000, 'k'); m[s] = 0; let a = [m]; for i in 0..11 { a += a } a } \
             const A = large(); fn on_crossing(c) { join(A + A, \"\") }",
            "the policy is over its memory limit",
        ),
        ("\nfn format_crossing(c) { c.reading.tokens }", "policy.rhai:2: `format_crossing` must return a string"),
        ("", "gone.rhai: cannot read the policy"),
    ];
    for (policy, expected_error) in faults {
        let mut agent = create_agent_with_policy(policy);
        agent.home.set_env("TOKEN_AWARE_POLICY", if policy.is_empty() { "gone.rhai" } else { "" });
        let run = run_two_crossings(&agent);
        assert_eq!(
            ["REMINDER: save", "REMINDER: push"].map(|text| run.find_first_request(text)),
            [Some(2), Some(3)],
            "{policy}"
        );
        assert_contains(&run.output.stderr, expected_error);
        assert_eq!(run.output.stderr.lines().count(), 1, "{}", run.output.stderr);
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compact_action_uses_focus_and_run_continues() {
    for make_turn in [make_large_turn, make_echo_turn] {
        let agent = create_agent_with_policy("fn on_crossing(c) { compact(\"keep the plan\"); }");
        let run = agent.run_script([
            make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "half" }])),
            Turn {
                calls: vec![ToolCall::HostBuiltin("write", json!({ "path": "lexer.rs", "content": "" }))],
                ..make_turn(30_000)
            },
            make_turn(40_000),
            make_echo_turn(100_000),
            make_echo_turn(25_000),
            make_final_turn(26_000),
        ]);
        assert_eq!(run.count_matches_in(RequestKind::Summary, "keep the plan"), [1], "{:?}", run.output);
        assert_eq!(run.count_matches("Context compacted (was 50%)"), [0, 0, 0, 0, 1, 1]);
        assert_eq!(run.count_matches("REMINDER: half"), [0, 0, 0, 0, 1, 1]);
        assert_eq!(run.count_matches("Start watch"), [0, 1, 1, 1, 0, 0]);
        assert_contains(&run.find_message(4, "<modified-files>"), "<modified-files>\nlexer.rs");
        assert_contains(&run.output.expect_success(), "all done");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn policy_can_wake_agent_after_compaction() {
    let policy = "fn on_compaction(c) { notify(\"carry on\"); wake(); }";
    let agent = create_agent_with_policy(policy);
    let run = agent.run_script([
        make_watch_turn(20_000, json!([1])),
        make_large_turn(30_000),
        make_large_turn(31_000),
        make_final_turn(185_000),
        make_final_turn(30_000),
    ]);
    assert_eq!(run.count_matches("carry on"), [0, 0, 0, 0, 1]);

    let agent = crate::pi::create_agent_with_extension("commands", "commands");
    agent.home.write_policy(policy);
    let run = agent.run_with_arguments(
        &["go", "/do-compact"],
        [
            make_watch_turn(20_000, json!([1])),
            make_large_turn(30_000),
            make_large_turn(31_000),
            make_final_turn(80_000),
            make_final_turn(30_000),
        ],
    );
    assert_eq!(run.count_matches("carry on"), [0, 0, 0, 0, 1], "expected a wake after a manual compaction");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn halt_ends_run_and_retains_reminder() {
    let agent = create_agent_with_policy("fn on_crossing(c) { if can(\"halt\") { halt(\"over budget\"); } }");
    let run = run_two_crossings(&agent);
    assert_eq!(run.filter_requests(RequestKind::Main).len(), 2);
    assert_contains(&run.output.stderr, "token-aware halted the run: over budget");
    assert_eq!(agent.resume_session([make_final_turn(101_000)]).count_matches("REMINDER: save"), [1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn send_passes_text_verbatim_and_channels_do_not_block_agent() {
    let agent = create_agent_with_policy(
        r#"fn on_crossing(c) { if c.percent == 50 { for to in ["log", "stuck", "broken"] { send(to, "$(id); `x` \"q\"\n"); } } }"#,
    );
    // The `stuck` channel blocks until the test creates `~/release`, after Pi has exited.
    let channels = r#"[channels]
        log = ["sh", "-c", "cat > ~/sent"]
        stuck = ["sh", "-c", "until [ -e ~/release ]; do sleep 0.1; done; echo > ~/released"]
        broken = ["sh", "-c", "echo no route >&2; exit 3"]"#;
    agent.home.write_file(".config/token-aware/config.toml", channels);
    let wait_for_failure_command = "until [ -s ~/.local/state/token-aware/mail/*/* ]; do sleep 0.05; done";
    let run = agent.run_script([
        make_watch_turn(20_000, json!([50])),
        make_echo_turn(100_000),
        make_shell_turn(101_000, wait_for_failure_command),
        make_final_turn(102_000),
    ]);
    assert_contains(&run.output.stderr, "the channel `broken` failed: no route: `sh` failed with exit status: 3");
    agent.home.write_file("release", "");
    wait_until("the channels", || {
        agent.home.get_path("released").exists() && agent.home.read_file("sent").ends_with('\n')
    });
    let event: Value = serde_json::from_str(&agent.home.read_file("sent")).unwrap();
    assert_eq!((&event["text"], &event["session"]["host"]), (&json!("$(id); `x` \"q\"\n"), &json!("pi")));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn empty_or_interrupted_summary_does_not_replace_history() {
    for is_interrupted in [false, true] {
        let agent = create_agent_with_policy("fn on_crossing(c) { compact(); }");
        if is_interrupted {
            crate::pi::add_extension(&agent, "escape", "escape");
        } else {
            agent
                .model
                .state
                .lock()
                .unwrap()
                .summary_turns
                .push_back(Turn { text: String::new(), ..make_final_turn(5_000) });
        }
        let run = agent.run_script([
            make_watch_turn(20_000, json!([50])),
            make_large_turn(30_000),
            make_large_turn(40_000),
            make_echo_turn(100_000),
            make_final_turn(101_000),
        ]);
        assert_eq!(run.output.stderr.contains("`compact` failed"), !is_interrupted, "{:?}", run.output);
        let run = agent.resume_session([make_final_turn(102_000)]);
        assert_eq!((run.count_matches("Start watch"), run.count_matches("Context compacted")), (vec![1], vec![0]));
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn notice_after_policy_compaction_keeps_its_position() {
    let mut agent = Agent::new(Host::Pi);
    agent.home.set_env("TOKEN_AWARE_POLICY", "checkpoint");
    let run = agent.run_script([
        make_large_turn(30_000),
        make_large_turn(125_000),
        make_note_turn(126_000, "old plan"),
        make_note_turn(30_000, "new plan"),
        make_echo_turn(31_000),
        make_final_turn(32_000),
    ]);
    assert_eq!(run.count_matches("NOTE: old plan"), [0, 0, 0, 1, 1, 1]);
    let resumed_run = agent.resume_session([make_final_turn(33_000)]);
    assert_eq!(resumed_run.count_matches("NOTE: old plan"), [1]);
    let texts = [run, resumed_run].map(|run| run.extract_texts(RequestKind::Main)).concat();
    for index in 4..texts.len() {
        assert!(texts[index].starts_with(&texts[index - 1]), "request {index} does not extend the previous one");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn notice_after_policy_compaction_is_sent_once_after_failed_request() {
    let agent = create_agent_with_policy("fn on_crossing(c) { compact(); }");
    let run = agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "half" }])),
        make_large_turn(30_000),
        make_echo_turn(100_000),
        make_error_turn(),
    ]);
    assert_eq!(run.find_first_request("Context compacted"), Some(3));
    let run = agent.resume_session([make_echo_turn(30_000), make_final_turn(31_000)]);
    assert_eq!(["Context compacted", "REMINDER: half"].map(|text| run.count_matches(text)), [[1, 1], [1, 1]]);
    let texts = run.extract_texts(RequestKind::Main);
    assert!(texts[1].starts_with(&texts[0]));
}
