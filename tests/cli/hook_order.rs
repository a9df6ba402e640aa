//! Out-of-order hooks and transcript rows must neither lose a reminder nor deliver a stale one.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::rows::{self, with_field};
use crate::session::{Session, get_notice};

fn build_thresholds(percent: u64) -> Value {
    json!([{ "percent": percent, "reminder": "wrap up" }])
}

/// Runs a compaction whose transcript row is written after its hooks, and returns the notice.
fn run_compaction(session: &Session, trigger: &str, tokens_before: u64) -> String {
    session.run_hook("PreCompact", json!({ "trigger": trigger }));
    let notice_text = get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" })));
    session.append_rows(&[rows::build_claude_compaction(tokens_before)]);
    notice_text
}

fn run_batch_with_output(session: &Session, call_id: usize, tokens: usize) -> String {
    let call = json!({ "tool_use_id": call_id.to_string(), "tool_response": "abc ".repeat(tokens) });
    get_notice(&session.run_hook("PostToolBatch", json!({ "tool_calls": [call] })))
}

fn is_compaction_held(session: &Session) -> bool {
    session.run_hook("PreCompact", json!({ "trigger": "auto" }))["decision"] == "block"
}

#[test]
fn late_written_response_does_not_acknowledge_later_notice() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, build_thresholds(95));
    session.run_turn(21_000);
    assert_eq!(run_batch_with_output(&session, session.turn_count + 1, 49_000), "");
    assert_eq!(run_batch_with_output(&session, session.turn_count + 1, 49_000), "");
    assert_contains(&run_batch_with_output(&session, session.turn_count + 1, 46_000), "REMINDER: wrap up");
    session.append_response(22_000);
    assert_contains(&run_compaction(&session, "auto", 168_000), "Missed 95% | REMINDER: wrap up");
}

#[test]
fn unacknowledged_last_call_becomes_missed_only_if_compaction_drops_it() {
    for (trigger, is_kept, expected) in
        [("auto", true, ""), ("auto", false, "Missed 95% | REMINDER: wrap up"), ("manual", false, "")]
    {
        let home = Home::new();
        let mut session = Session::with_watch(&home, build_thresholds(95));
        assert_contains(&session.run_turn(162_000), "Compaction near");
        session.run_hook("PreCompact", json!({ "trigger": trigger }));
        let notice_text = get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" })));
        assert!(notice_text.starts_with("Context compacted"), "{notice_text}");
        let mut boundary = rows::build_claude_compaction(162_000);
        boundary["compactMetadata"]["preservedSegment"] = json!(is_kept.then(|| json!({})));
        session.append_rows(&[boundary]);
        assert_eq!(session.run_turn(30_000), expected);
    }
}

#[test]
fn overestimated_tool_output_does_not_consume_reminder() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, build_thresholds(95));
    session.append_response(120_000);
    assert_contains(&run_batch_with_output(&session, session.turn_count, 45_000), "REMINDER: wrap up");
    let notice_text = Vec::from_iter((121..167).step_by(2).map(|thousands| session.run_turn(thousands * 1_000)));
    assert_eq!(notice_text.iter().filter(|text| text.contains("REMINDER: wrap up")).count(), 1, "{notice_text:?}");
}

#[test]
fn compaction_is_held_only_if_request_contains_reminder() {
    for (output, is_predicted) in [(16_500, true), (12_000, false)] {
        let home = Home::new();
        let mut session = Session::with_watch(&home, build_thresholds(80));
        session.append_rows(&[rows::build_claude_request()]);
        session.append_response(150_000);
        assert_eq!(run_batch_with_output(&session, session.turn_count, output).contains("wrap up"), is_predicted);
        session.append_rows(&[rows::build_claude_tool_result(&"abc ".repeat(17_000))]);
        assert_eq!(is_compaction_held(&session), is_predicted);
    }
}

#[test]
fn large_tool_call_counts_towards_held_request_size() {
    for (words, fits) in [(10, true), (15_000, false)] {
        let home = Home::new();
        let session = Session::with_watch(&home, build_thresholds(95));
        let mut response = rows::build_claude_response("call", 168_000);
        response["message"]["content"][0]["input"] = json!({ "content": "abc ".repeat(words) });
        session.append_rows(&[rows::build_claude_request(), response]);
        session.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": "call" }] }));
        session.append_rows(&[rows::build_claude_tool_result("done")]);
        assert_eq!(is_compaction_held(&session), fits);
    }
}

#[test]
fn clearing_note_discards_its_undelivered_remainder() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([99]));
    session.call_tool("token_watch", json!({ "note": "old ".repeat(3_900) }));
    assert_contains(&run_compaction(&session, "manual", 20_000), "NOTE: old");
    session.append_response(9_000);
    assert_eq!(session.call_tool("token_watch", json!({ "note": "" })), "Note cleared");
    assert_eq!(get_notice(&session.run_batch_hook()), "");
}

fn link_row(row: Value, id: &str, parent: Option<&str>) -> Value {
    with_field(with_field(row, "uuid", id), "parentUuid", parent)
}

#[test]
fn rewind_to_first_prompt_rolls_back_watch() {
    let home = Home::new();
    let mut session = Session::new(&home);
    session.append_rows(&[
        link_row(json!({ "type": "attachment", "attachment": {} }), "start", None),
        link_row(rows::build_claude_prompt(), "first", Some("start")),
        link_row(rows::build_claude_response("1", 20_000), "response", Some("first")),
    ]);
    assert_contains(&session.start_watch(build_thresholds(50)), "Start watch");
    session.run_hook("UserPromptSubmit", json!({}));
    session.append_rows(&[
        link_row(rows::build_claude_prompt(), "again", Some("start")),
        link_row(rows::build_claude_response("2", 101_000), "other", Some("again")),
    ]);
    session.turn_count = 2;
    assert_eq!(get_notice(&session.run_batch_hook()), "");
    assert_eq!(session.run_turn(190_000), "");
}

#[test]
fn fork_does_not_repeat_reminder_when_parent_has_unprocessed_response() {
    let home = Home::new();
    let mut parent = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "wrap up" }, 75]));
    assert_contains(&parent.run_turn(101_000), "REMINDER: wrap up");
    parent.append_response(106_000);

    let copied = home.read_file("session.jsonl");
    let copied = copied.lines().map(|row| with_field(serde_json::from_str(row).unwrap(), "requestSessionId", "s"));
    home.write_file("session.jsonl", rows::to_jsonl(&Vec::from_iter(copied)));
    let mut fork = Session { id: "fork".into(), ..parent };
    fork.run_hook("SessionStart", json!({ "source": "fork" }));
    assert_eq!(fork.run_turn(107_000), "");
    assert_contains(&fork.run_turn(151_000), "Crossed 75%");
}

#[test]
fn duplicate_old_rows_produce_no_events() {
    let home = Home::new();
    let session = Session::with_watch(&home, json!([50]));
    let link_timed_row = |row: Value, second: u64| {
        let row = with_field(row, "timestamp", format!("2026-01-05T10:00:{second:02}Z"));
        with_field(with_field(row, "uuid", format!("row{second}")), "parentUuid", format!("row{}", second - 1))
    };
    let batch =
        |call: &str| get_notice(&session.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": call }] })));
    let old =
        [link_timed_row(rows::build_claude_prompt(), 1), link_timed_row(rows::build_claude_response("a", 120_000), 2)];
    session.append_rows(&old);
    assert_contains(&batch("a"), "Crossed 50%");
    session.append_rows(&[
        link_timed_row(rows::build_claude_compaction(120_000), 3),
        link_timed_row(rows::build_claude_response("b", 40_000), 4),
    ]);
    assert_contains(&batch("b"), "Context compacted");

    session.append_rows(&old);
    session.append_rows(&[link_timed_row(rows::build_claude_response("c", 41_000), 5)]);
    assert_eq!(batch("c"), "");
    let replayed = home.run_cli(&["replay", "../session.jsonl", "-t", "50"]).expect_success();
    assert_eq!(replayed.matches("Crossed 50%").count(), 1, "{replayed}");
}

#[test]
fn stalled_transcript_is_reported_once() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    let outputs = [0; 5].map(|_| {
        session.turn_count += 1;
        session.run_batch_hook()
    });
    let has_warning = |extract_text: fn(&Value) -> String| {
        outputs.each_ref().map(|output| extract_text(output).contains("No context readings"))
    };
    assert_eq!(
        [has_warning(get_notice), has_warning(|output| crate::session::get_warning(output).into())],
        [[false, false, true, false, false]; 2]
    );
}

#[test]
fn rewind_reported_by_companion_restores_state_immediately() {
    let home = Home::new();
    Session::new(&home).append_rows(&[rows::build_claude_prompt()]);
    let mut session = Session::with_watch(&home, json!([50, 75]));
    session.append_rows(&[with_field(rows::build_claude_response("kept", 30_000), "uuid", "kept")]);
    session.run_hook("UserPromptSubmit", json!({}));
    session.append_rows(&[rows::build_claude_prompt()]);
    session.append_response(100_000);
    session.run_hook("Stop", json!({}));
    let query_footer = |events: Value| {
        let request = json!({ "session": { "id": "s", "cwd": "/" }, "events": events }).to_string();
        home.run_program(crate::home::TOKEN_AWARE, &["hook", "claude-code", "--companion"], request).parse_json()["footer"]
            .take()
    };
    assert_eq!(query_footer(json!([])), "token watch: next 75%");
    assert_eq!(query_footer(json!([{ "type": "rewound", "at": 0, "ids": ["kept"] }])), "token watch: next 50%");
    assert_eq!(session.run_hook("UserPromptSubmit", json!({})), Value::Null, "the waiting notice was taken back too");
    assert_eq!(query_footer(json!([{ "type": "rewound", "at": 0, "ids": [] }])), Value::Null);
}

#[test]
fn note_is_sent_once_when_compaction_follows_prompt_without_response() {
    let home = Home::new();
    let session = Session::with_watch(&home, json!([50]));
    session.call_tool("token_watch", json!({ "note": "plan" }));
    session.run_hook("UserPromptSubmit", json!({}));
    assert_contains(&run_compaction(&session, "manual", 20_000), "NOTE: plan");
    assert_eq!(session.run_hook("UserPromptSubmit", json!({})), Value::Null);
}

#[test]
fn reminder_on_cancelled_prompt_is_resent_after_manual_compaction() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "half" }]));
    session.append_response(100_000);
    assert_contains(&get_notice(&session.run_hook("UserPromptSubmit", json!({}))), "REMINDER: half");
    session.append_rows(&[rows::build_claude_prompt()]);
    session.append_rows(&[rows::build_claude_request()]);
    session.run_hook("PreCompact", json!({ "trigger": "manual" }));
    assert_contains(&get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" }))), "REMINDER: half");
}

#[test]
fn explicit_watch_discards_start_notice_of_auto_watch() {
    let home = Home::new();
    home.write_policy("fn auto_watch(session) { true }");
    assert_eq!(Session::with_watch(&home, json!([50])).run_batch_hook(), Value::Null);
}

#[test]
#[cfg(unix)]
fn rewind_in_one_process_preserves_watch_of_another_process() {
    let home = Home::new();
    let mut session = Session::new(&home);
    let run_with_pid = |id: u32, arguments: &str, input: Value| {
        let script = format!("CLAUDE_PID={id} exec token-aware hook claude-code {arguments}");
        home.run_program(home.get_path("bin/sh"), &["-c", &script], input.to_string()).expect_success()
    };
    let (first, second) = (std::process::id(), std::os::unix::process::parent_id());
    session.append_rows(&[rows::build_claude_prompt()]);
    session.append_response(20_000);
    let call =
        json!({ "tool_name": "mcp__token_aware__token_watch", "tool_input": { "thresholds": build_thresholds(50) } });
    run_with_pid(first, "", session.build_hook_input("PreToolUse", call));
    let rewind = json!({ "session": { "id": "s", "cwd": "/" }, "events": [{ "type": "rewound", "at": 0, "ids": [] }] });
    run_with_pid(second, "--companion", rewind);
    run_with_pid(second, "", session.build_hook_input("UserPromptSubmit", json!({})));
    session.append_response(110_000);
    assert_contains(
        &run_with_pid(
            first,
            "",
            session.build_hook_input("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": "2" }] })),
        ),
        "wrap up",
    );
}

#[test]
fn partial_summary_does_not_roll_back_state() {
    let home = Home::new();
    let session = Session::new(&home);
    session.append_rows(&[
        link_row(rows::build_claude_response("a", 20_000), "a", None),
        link_row(rows::build_claude_response("b", 30_000), "b", Some("a")),
    ]);
    session.start_watch(build_thresholds(50));
    session.run_hook("PreCompact", json!({ "trigger": "manual" }));
    session.run_hook("SessionStart", json!({ "source": "compact" }));
    let mut summary =
        with_field(link_row(rows::build_claude_compaction(30_000), "summary", None), "logicalParentUuid", "a");
    summary["compactMetadata"]["messagesSummarized"] = json!(1);
    let prompt = link_row(rows::build_claude_prompt(), "prompt", Some("summary"));
    session.append_rows(&[summary, prompt, link_row(rows::build_claude_response("c", 100_000), "c", Some("prompt"))]);
    assert_contains(
        &get_notice(&session.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": "c" }] }))),
        "REMINDER: wrap up",
    );
}

#[test]
fn failed_prompts_do_not_repeat_post_tool_notice() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, build_thresholds(50));
    assert_contains(&session.run_turn(100_000), "REMINDER: wrap up");
    for _ in 0..3 {
        assert_eq!(get_notice(&session.run_hook("UserPromptSubmit", json!({}))), "");
    }
}

#[test]
fn rewind_is_applied_once_when_next_response_is_written_late() {
    let home = Home::new();
    let session = Session::new(&home);
    let row = |row: Value, id: &str, parent: &str, second: u64| {
        with_field(link_row(row, id, Some(parent)), "timestamp", format!("2026-01-05T10:00:0{second}Z"))
    };
    session.append_rows(&[row(rows::build_claude_response("a", 20_000), "a", "start", 1)]);
    session.start_watch(json!([90]));
    session.append_rows(&[
        row(rows::build_claude_prompt(), "first", "a", 2),
        row(rows::build_claude_response("b", 30_000), "b", "first", 3),
    ]);
    session.run_hook("Stop", json!({}));
    session.append_rows(&[row(rows::build_claude_prompt(), "second", "a", 4)]);
    session.run_hook("PermissionRequest", json!({}));
    session.run_hook("PermissionRequest", json!({}));
    assert_contains(&session.get_status(), "(20k/");
}
