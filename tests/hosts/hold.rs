//! Holding a compaction for one request, and setting the focus of its summary.

use serde_json::{Value, json};

use crate::agent::{Agent, Host, HostRun};
use crate::home::assert_contains;
use crate::model::*;

suite!(on pi, claude_code, claude_code_without_mod: [
    hold_delivers_reminders_before_compaction_when_point_is_exceeded
    no_hold_without_pending_reminder
    overflow_error_is_not_held_and_does_not_update_compaction_point
    handoff_policy_holds_compaction_to_request_note
]);

fn build_reminder_thresholds() -> Value {
    json!([{ "percent": 50, "reminder": "half" }, { "percent": 99, "reminder": "prepare to terminate" }])
}

/// Three turns that start a watch with `thresholds` and raise usage to 30%.
fn make_initial_turns(agent: &Agent, thresholds: Value) -> impl Iterator<Item = Turn> + use<> {
    [
        make_watch_turn(agent.percent_to_tokens(10), thresholds),
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(30)),
    ]
    .into_iter()
}

fn hold_delivers_reminders_before_compaction_when_point_is_exceeded(agent: Agent) {
    for thresholds in [build_reminder_thresholds(), json!([build_reminder_thresholds()[0]])] {
        let overflow_tokens = agent.get_compaction_point() + 1_000;
        let run = agent.run_script(make_initial_turns(&agent, thresholds.clone()).chain([
            make_echo_turn(overflow_tokens),
            make_echo_turn(overflow_tokens + 500),
            make_final_turn(agent.percent_to_tokens(10)),
        ]));
        assert_eq!(run.find_post_compaction_indices(RequestKind::Main), [5]);
        assert_eq!((run.count_matches("Start watch")[4], run.find_first_request("REMINDER: half")), (1, Some(4)));
        if thresholds == build_reminder_thresholds() {
            let last_call = "expected after this turn; 99% will not be reached | REMINDER: prepare to terminate";
            assert_eq!(run.count_matches(last_call)[..5], [0, 0, 0, 0, 1]);
        }
        assert_eq!(run.find_first_request("Missed "), None);
        assert_contains(&run.output.expect_success(), "all done");
    }
}

fn no_hold_without_pending_reminder(agent: Agent) {
    let run =
        agent.run_script(make_initial_turns(&agent, json!([50, 99])).chain([
            make_echo_turn(agent.get_compaction_point() + 1_000),
            make_final_turn(agent.percent_to_tokens(10)),
        ]));
    assert_eq!(run.find_post_compaction_indices(RequestKind::Main), [4]);
}

fn overflow_error_is_not_held_and_does_not_update_compaction_point(agent: Agent) {
    let thresholds = json!([{ "percent": 50, "reminder": "half" }, { "percent": 75, "reminder": "most" }]);
    let post_compaction_turns =
        [15, 18, 26, 28, 32, 34, 50, 76].map(|percent| make_echo_turn(agent.percent_to_tokens(percent)));
    let run = agent.run_script(
        make_initial_turns(&agent, thresholds)
            .chain([make_overflow_turn()])
            .chain(post_compaction_turns)
            .chain([make_final_turn(agent.percent_to_tokens(77))]),
    );
    assert_eq!(run.find_post_compaction_indices(RequestKind::Main), [4]);
    let first_indices =
        ["Missed 50%", "Compaction near", "Crossed 50%", "Crossed 75%"].map(|text| run.find_first_request(text));
    assert_eq!(first_indices, [Some(4), None, Some(11), Some(12)]);
    assert_contains(&run.output.expect_success(), "all done");
}

fn handoff_policy_holds_compaction_to_request_note(mut agent: Agent) {
    agent.home.set_env("TOKEN_AWARE_POLICY", "handoff");
    let overflow_tokens = agent.get_compaction_point() + 1_000;
    let run = agent.run_script([
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(30)),
        make_echo_turn(overflow_tokens),
        make_note_turn(overflow_tokens + 500, "the plan"),
        make_final_turn(agent.percent_to_tokens(10)),
    ]);
    assert_eq!(run.find_first_request("Call token_watch with a `note`"), Some(3));
    assert_eq!(
        (
            run.find_post_compaction_indices(RequestKind::Main),
            run.find_first_request("Saved 0 turns ago | NOTE: the plan")
        ),
        (vec![4], Some(4))
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn summary_request_contains_focus() {
    for host in [Host::Pi, Host::ClaudeCode, Host::OpenCode] {
        let agent = Agent::new(host);
        agent.home.write_policy(
            r#"fn on_compacting(c) { focus("{\"decision\": \"block\"}"); focus(`keep ${c.automatic}`); }"#,
        );
        let run = agent.run_script(make_initial_turns(&agent, json!([1])).chain([
            make_echo_turn(agent.get_compaction_point() + 1_000),
            make_final_turn(agent.percent_to_tokens(10)),
        ]));
        for text in ["{\"decision\": \"block\"}", "keep true"] {
            assert_eq!(run.count_matches_in(RequestKind::Summary, text), [1], "{host}");
        }
        assert_eq!(run.find_first_request("Context compacted"), Some(4), "{host}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn pi_skips_hold_after_final_response_or_near_window_limit() {
    let agent = Agent::new(Host::Pi);
    let run =
        agent.run_script(make_initial_turns(&agent, build_reminder_thresholds()).chain([make_final_turn(185_000)]));
    assert_eq!(run.filter_requests(RequestKind::Summary).len(), 1);
    let run = agent.run_script(
        make_initial_turns(&agent, build_reminder_thresholds())
            .chain([make_echo_turn(195_000), make_final_turn(30_000)]),
    );
    assert_eq!(
        (run.find_post_compaction_indices(RequestKind::Main), run.find_first_request("Missed 99%")),
        (vec![4], Some(4))
    );
}

/// Runs one compaction cycle that ends with `last_turn`. If `is_rejected`, the next request fails as too long.
fn run_compaction_cycle(agent: &Agent, last_turn: Turn, is_rejected: bool) -> HostRun {
    let tokens = last_turn.tokens;
    let final_turns = [make_echo_turn(tokens + 100), make_final_turn(30_000)];
    agent.run_script(
        [make_watch_turn(20_000, build_reminder_thresholds()), make_echo_turn(60_000), last_turn]
            .into_iter()
            .chain(is_rejected.then(make_overflow_turn))
            .chain(final_turns),
    )
}

/// Set `HOLD_SWEEP_STEP=500` for the full sweep.
#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_hold_never_aborts_run() {
    let step = std::env::var("HOLD_SWEEP_STEP").map_or(5_000, |step| step.parse().unwrap());
    let mut agent = Agent::new(Host::ClaudeCode);
    agent.home.write_file("app/words.txt", "lorem ipsum dolor\n".repeat(1_100));
    agent.home.write_file("app/dense.json", "{\"a\":[1,2,\"漢\"]}\n".repeat(900));
    agent.home.write_file("app/dot.png", PNG_IMAGE);
    let make_read_calls =
        |files: &[&str]| Vec::from_iter(files.iter().map(|file| ToolCall::Read(agent.home.get_path("app").join(file))));
    let large_input =
        [make_echo_turn(0).calls, vec![ToolCall::Shell(format!("true {}", "lorem ".repeat(9_000)))]].concat();
    let large_output = vec![ToolCall::Shell("cat words.txt".into())];
    let tools = [
        make_echo_turn(0).calls,
        large_input,
        large_output,
        make_read_calls(&["dense.json"]),
        make_read_calls(&["dot.png"; 3]),
    ];

    let mut cases = Vec::new();
    for calls in tools {
        let sizes = (161_000..=181_000).step_by(step);
        cases.extend(
            sizes.map(|tokens| ("claude-sonnet-4-6", Turn { calls: calls.clone(), ..make_echo_turn(tokens) }, false)),
        );
    }
    let model_cases = [
        ("claude-sonnet-4-6", [60_000, 165_000, 166_500]),
        ("claude-sonnet-4-20250514", [160_000, 170_000, 178_000]),
        ("claude-haiku-4-5", [170_000, 178_000, 199_000]),
        ("claude-opus-5-6", [300_000, 368_000, 450_000]),
        ("a-gateways-model", [160_000, 170_000, 178_000]),
    ];
    for (model, sizes) in model_cases {
        cases.extend(
            sizes
                .into_iter()
                .flat_map(|tokens| [false, true].map(|is_rejected| (model, make_echo_turn(tokens), is_rejected))),
        );
    }

    let (mut held_count, case_count) = (0, cases.len());
    for (model, last_turn, is_rejected) in cases {
        let case = format!("{model} {} {:?} refused: {is_rejected}", last_turn.tokens, last_turn.calls[0]);
        agent.flags = vec!["--model", model];
        let run = run_compaction_cycle(&agent, last_turn, is_rejected);
        assert!(run.output.exit_code == Some(0) && run.output.stdout.contains("all done"), "{case}: {:?}", run.output);
        held_count += usize::from(!is_rejected && run.find_post_compaction_indices(RequestKind::Main) == [4]);
    }
    println!("{case_count} runs, {held_count} held, none failed");
    assert!(held_count >= 3, "{held_count}");
}

/// A 1x1 PNG image.
const PNG_IMAGE: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\0\0\0\rIDATx\xdacd`\xf8_\x0f\0\x02\x87\x01\x80\xebG\xba\x92\0\0\0\0IEND\xaeB`\x82";
