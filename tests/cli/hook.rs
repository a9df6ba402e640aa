//! The hook on transcript edge cases that real hosts rarely produce.

use std::time::Duration;

use serde_json::{Value, json};

use crate::home::{Home, assert_contains, assert_private};
use crate::rows::*;
use crate::session::{Session, get_notice, get_warning, invoke_hook};

#[test]
fn hook_without_watch_has_no_output_and_writes_no_files() {
    let home = Home::new();
    home.write_policy("fn auto_watch(session) { session.window > 500_000 }");
    let mut session = Session::new(&home);
    session.append_response(190_000);
    for event in
        ["SessionStart", "UserPromptSubmit", "PostToolBatch", "PreCompact", "Stop", "SessionEnd", "NotInventedYet"]
    {
        assert_eq!(session.run_hook(event, json!({})), Value::Null);
    }
    assert_eq!(session.get_status(), "95% (190k/200k)");
    assert_contains(&session.start_watch(json!([200])), "error: percent `200`");
    assert!(!home.get_path(".local").exists());
}

#[test]
fn unprocessed_reading_before_compaction_emits_no_stale_crossing() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "half" }, 75]));
    session.append_response(184_000);
    session.append_rows(&[build_claude_compaction(184_000)]);
    let notice_text = get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" })));
    assert_eq!(notice_text, "Missed 50% | REMINDER: half\nContext compacted (was 92%). Milestones re-armed: 50%, 75%");
    assert_eq!(session.get_status(), "92% (184k/200k) | last reading before compaction");
    assert_eq!(session.run_turn(30_000), "");
    assert_contains(&session.run_turn(100_000), "Crossed 50%");
}

#[test]
fn late_compaction_row_is_reported_once_and_updates_compaction_point() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([70]));
    session.run_turn(119_000);
    assert_contains(
        &get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" }))),
        "Context compacted (was 60%)",
    );
    session.append_rows(&[build_claude_compaction(120_000)]);
    assert_eq!(session.run_turn(30_000), "");
    assert_contains(&session.run_turn(112_000), "Compaction near: 56% (112k/200k), expected at 60%");
}

#[test]
fn request_exceeding_reported_window_increases_window_permanently() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    assert_eq!(session.run_turn(219_000), "");
    assert_eq!(session.get_status(), "22% (219k/1M)");
    session.run_turn(150_000);
    assert_eq!(session.get_status(), "15% (150k/1M)");
}

#[test]
fn subagent_neither_receives_nor_consumes_parent_notice() {
    let home = Home::new();
    let mut parent = Session::with_watch(&home, json!([75]));
    parent.append_response(160_000);
    home.write_file(
        "session/subagents/agent-a1.jsonl",
        to_jsonl(&[with_field(build_claude_response("0", 10_000), "isSidechain", true)]),
    );
    let child = Session { extra_fields: json!({ "agent_id": "a1" }), ..Session::new(&home) };
    assert_eq!((child.run_batch_hook(), child.get_status().as_str()), (Value::Null, "5% (10k/200k)"));
    assert_contains(&get_notice(&parent.run_batch_hook()), "Crossed 75%");
}

#[test]
fn subagent_user_message_is_forwarded_through_parent() {
    let home = Home::new();
    home.write_policy("fn auto_watch(session) { session.subagent }\nfn on_reading(r) { tell_user(\"from below\") }");
    home.write_file("session/subagents/agent-a1.jsonl", to_jsonl(&[build_claude_response("0", 10_000)]));
    assert_eq!(
        get_warning(&Session { extra_fields: json!({ "agent_id": "a1" }), ..Session::new(&home) }.run_batch_hook()),
        ""
    );
    let mut parent = Session::new(&home);
    parent.append_response(20_000);
    assert_eq!([get_warning(&parent.run_batch_hook()), get_warning(&parent.run_batch_hook())], ["from below", ""]);
}

#[test]
fn transcript_sync_timeout_only_delays_notice() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    assert_eq!(session.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": "2" }] })), Value::Null);
    session.append_response(100_000);
    assert_contains(&session.run_turn(101_000), "Crossed 50%: 50% (100k/200k)");
}

#[test]
fn notice_over_size_limit_continues_in_next_request() {
    let home = Home::new();
    home.write_policy("fn on_crossing(c) { let text = \"\"; text.pad(9_000, '€'); notify(text); }");
    let mut session = Session::with_watch(&home, json!([50]));
    let parts = [100_000, 101_000, 102_000, 103_000].map(|tokens| session.run_turn(tokens));
    assert_eq!(parts.each_ref().map(String::len), [9_921, 9_921, 7_158, 0], "the envelope takes 78 of 10,000 bytes");
    assert_eq!(parts.concat(), "€".repeat(9_000));
}

#[test]
fn stop_discards_undelivered_notices_and_next_watch_has_fresh_state() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    assert_eq!(session.run_hook("Stop", json!({})), Value::Null);
    assert_eq!(session.call_tool("token_watch", json!({ "enabled": false })), "Token watch stopped");
    session.append_rows(&[build_claude_compaction(170_000)]);
    assert_eq!([session.run_turn(30_000), session.run_turn(40_000)], ["", ""]);
    assert_eq!(session.start_watch(json!([50])), "Start watch: 20% (40k/200k)");
    assert_eq!(session.run_turn(41_000), "");
}

#[test]
fn state_file_is_private_and_expires_only_with_its_log() {
    let home = Home::new();
    let old = Session::with_watch(&home, json!([50]));
    let record = home.get_path(&old.get_record_path());
    assert_private(record.clone());
    assert_private(record.with_file_name(""));
    for (id, has_log) in [("second", true), ("third", false)] {
        home.set_file_age(&old.get_record_path(), 91);
        if !has_log {
            std::fs::remove_file(home.get_path("session.jsonl")).unwrap();
        }
        Session { id: id.into(), ..Session::new(&home) }.start_watch(json!([50]));
        assert_eq!(record.exists(), has_log);
    }
}

/// Appends a Claude Code row with `uuid` set to `id` and `parentUuid` set to `parent`.
fn append_child_row(session: &Session<'_>, row: Value, id: &str, parent: &str) {
    session.append_rows(&[with_field(with_field(row, "uuid", id), "parentUuid", parent)]);
}

#[test]
fn rewind_resends_only_discarded_notices() {
    let home = Home::new();
    let session = Session::with_watch(&home, json!([{ "percent": 80, "reminder": "save" }, 95]));
    append_child_row(&session, build_claude_response("a", 159_000), "a", "root");
    assert_contains(&get_notice(&session.run_hook("PostToolBatch", json!({}))), "95% will not be reached");
    append_child_row(&session, build_claude_response("b", 161_000), "b", "a");
    session.run_hook("Stop", json!({}));
    for (prompt, response) in [("first", "c"), ("edited", "d")] {
        let at_prompt = get_notice(&session.run_hook("UserPromptSubmit", json!({})));
        append_child_row(&session, build_claude_prompt(), prompt, "b");
        append_child_row(&session, build_claude_response(response, 162_000), response, prompt);
        let notice_text = format!("{at_prompt}{}", get_notice(&session.run_hook("PostToolBatch", json!({}))));
        assert!(notice_text.ends_with("REMINDER: save") && notice_text.lines().count() == 1, "{prompt}: {notice_text}");
    }
}

#[test]
fn notice_on_prompt_without_response_is_resent_with_next_prompt() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    session.run_hook("Stop", json!({}));
    let prompt = |session: &Session<'_>| {
        let notice = get_notice(&session.run_hook("UserPromptSubmit", json!({})));
        session.append_rows(&[build_claude_prompt()]);
        session.append_rows(&[build_claude_request()]);
        notice.matches("Crossed 50%").count()
    };
    assert_eq!([prompt(&session), prompt(&session)], [1, 1]);
    session.append_response(101_000);
    assert_eq!(prompt(&session), 0);
}

#[test]
fn notice_on_failed_prompt_is_not_repeated() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    assert_contains(&get_notice(&session.run_hook("UserPromptSubmit", json!({}))), "Crossed 50%");
    session.append_rows(&[build_claude_prompt()]);
    session
        .append_rows(&[build_claude_request(), json!({ "type": "assistant", "message": { "model": "<synthetic>" } })]);
    assert_eq!(session.run_hook("UserPromptSubmit", json!({})), Value::Null);
}

#[test]
fn notice_that_host_dropped_is_resent_once_log_is_current() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    assert_contains(&get_notice(&session.run_hook_unlogged("PostToolBatch", json!({}))), "Crossed 50%");
    assert_eq!(session.run_hook("PostToolBatch", json!({})), Value::Null, "a lagging log proves nothing");
    assert_contains(&session.run_turn(101_000), "Crossed 50%");
    assert_eq!(session.run_turn(102_000), "");
}

#[test]
fn rewind_without_checkpoint_file_keeps_watch() {
    let home = Home::new();
    let mut session = Session::new(&home);
    append_child_row(&session, build_claude_response("a", 20_000), "a", "root");
    session.start_watch(json!([{ "percent": 50, "reminder": "half" }]));
    append_child_row(&session, build_claude_prompt(), "first", "a");
    append_child_row(&session, build_claude_response("b", 30_000), "b", "first");
    session.run_hook("Stop", json!({}));
    std::fs::remove_file(home.get_path(&session.get_record_path()).with_extension("checkpoints")).unwrap();
    append_child_row(&session, build_claude_prompt(), "second", "a");
    assert_contains(&session.run_turn(100_000), "REMINDER: half");
}

#[test]
fn fork_before_crossing_fires_milestone_again() {
    let home = Home::new();
    assert_contains(&Session::with_watch(&home, json!([50])).run_turn(120_000), "Crossed 50%");
    let mut fork = Session { id: "fork".into(), turn_count: 9, ..Session::new(&home) };
    home.write_file("session.jsonl", "");
    fork.run_hook("SessionStart", json!({ "source": "fork" }));
    fork.append_rows(&[with_field(build_claude_response("1", 20_000), "requestSessionId", "s")]);
    assert_contains(&fork.run_turn(130_000), "Crossed 50%");
}

#[test]
fn fork_without_parent_id_inherits_state_at_last_common_row() {
    let home = Home::new();
    // All sessions share the same response ids, as happens behind some gateways.
    let start = |id: &str| {
        let extra = json!({ "transcript_path": home.get_path(&format!("{id}.jsonl")) });
        Session { id: id.into(), extra_fields: extra, turn_count: 1, ..Session::new(&home) }
    };
    for id in ["another", "parent", "third"] {
        home.write_file(
            &format!("{id}.jsonl"),
            to_jsonl(&[with_field(build_claude_response("1", 20_000), "uuid", id)]),
        );
        start(id).call_tool("token_watch", json!({ "thresholds": [{ "percent": 50, "reminder": id }] }));
    }
    let copied = home.read_file("parent.jsonl");
    let turn = |id: &str| {
        let row = with_field(
            with_field(build_claude_response(id, 120_000), "uuid", format!("{id} 2")),
            "parentUuid",
            "parent",
        );
        home.append_to_file(&format!("{id}.jsonl"), &to_jsonl(&[row]));
        get_notice(&start(id).run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": id }] })))
    };
    start("fork").run_hook("SessionStart", json!({ "source": "fork" }));
    assert_contains(&turn("parent"), "REMINDER: parent");
    home.write_file("fork.jsonl", copied);
    assert_contains(&turn("fork"), "REMINDER: parent");
}

#[test]
fn permission_and_resume_waits_count_as_idle_time() {
    for (before, after) in [("PermissionRequest", "PostToolBatch"), ("PostToolBatch", "SessionStart")] {
        let home = Home::new();
        home.write_policy("fn format_crossing(c) { `${c.idle >= 0.2}` }");
        let mut session = Session::with_watch(&home, json!([50]));
        assert_eq!(session.run_hook(before, json!({})), Value::Null);
        session.append_response(100_000);
        std::thread::sleep(Duration::from_millis(200));
        let outputs = [after, "UserPromptSubmit"].map(|event| session.run_hook(event, json!({ "source": "resume" })));
        assert_eq!(outputs.each_ref().map(get_notice).concat(), "true", "{before}");
    }
}

#[test]
fn note_is_sent_after_each_of_two_consecutive_compactions() {
    let home = Home::new();
    let session = Session::with_watch(&home, json!([50]));
    session.call_tool("token_watch", json!({ "note": "the plan" }));
    for _ in 0..2 {
        session.run_hook("PreCompact", json!({ "trigger": "manual" }));
        assert!(
            get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" }))).ends_with("NOTE: the plan")
        );
        session.append_rows(&[build_claude_compaction(20_000)]);
    }
}

#[test]
fn notice_is_resent_when_log_shows_it_was_summarised() {
    for (has_preserved_segment, expected_count) in [(true, 0), (false, 1)] {
        let home = Home::new();
        let mut session = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "half" }]));
        assert_contains(&session.run_turn(120_000), "REMINDER: half");
        session.run_hook("SessionStart", json!({ "source": "compact" }));
        let mut row = build_claude_compaction(120_000);
        if has_preserved_segment {
            row["compactMetadata"]["preservedSegment"] = json!({});
        }
        session.append_rows(&[row]);
        let notice_text = session.run_turn(30_000);
        assert_eq!(
            (notice_text.matches("REMINDER: half").count(), notice_text.lines().count()),
            (expected_count, expected_count),
            "{notice_text}"
        );
    }
}

#[test]
fn false_last_call_in_large_window_rearms_milestone() {
    let home = Home::new();
    let large = json!({ "model": "claude-opus-4-7", "context_window": { "context_window_size": 1_000_000 } });
    let mut session = Session { extra_fields: large, ..Session::new(&home) };
    session.append_response(350_000);
    session.start_watch(json!([{ "percent": 95, "reminder": "last" }]));
    let calls = [360_000, 370_000, 375_000, 380_000, 410_000, 626_000, 950_000]
        .map(|tokens| session.run_turn(tokens).contains("REMINDER: last"));
    assert_eq!(calls, [true, false, false, true, false, false, true]);
}

#[test]
fn snapshot_excludes_note() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    let mut session = Session::with_watch(&home, json!([50]));
    session.call_tool("token_watch", json!({ "note": "secret" }));
    session.run_turn(30_000);
    let snapshot = home.read_file(".local/state/token-aware/telemetry/v3/claude-code/s.json");
    assert!(snapshot.contains("30000") && !snapshot.contains("secret"), "{snapshot}");
}

#[test]
fn agent_type_hook_is_not_watched() {
    let home = Home::new();
    home.write_policy("fn auto_watch(session) { true }");
    let session = Session { extra_fields: json!({ "agent_id": "hook-agent-1" }), ..Session::new(&home) };
    assert_eq!(session.run_batch_hook(), Value::Null);
}

#[test]
fn trace_gives_each_decision_without_text() {
    let mut home = Home::new();
    let path = home.get_path("trace.log").display().to_string();
    home.set_env("TOKEN_AWARE_LOG", &path);
    let mut session = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "canary" }]));
    session.call_tool("token_watch", json!({ "note": "canary" }));
    assert_contains(&session.run_turn(100_000), "canary");
    session.run_turn(101_000);
    let trace = home.read_file("trace.log");
    for part in ["claude-code PostToolBatch", "): queued", ": in flight", "is Answered"] {
        assert_contains(&trace, part);
    }
    assert!(!trace.contains("canary"), "{trace}");
}

#[test]
fn may_wake_is_decided_from_syntax_tree() {
    for (body, expected) in [("notify(\"Do not wake(the user)\") /* wake() */", false), ("wake()", true)] {
        let home = Home::new();
        home.write_policy(&format!("fn auto_watch(session) {{ true }}\nfn on_crossing(crossing) {{ {body} }}"));
        let turn = json!({ "type": "turn", "at": 0, "tokens": 1_000, "finished": false });
        let request = json!({ "session": { "id": "s", "cwd": "/", "window": 200_000 }, "events": [turn] });
        assert_eq!(invoke_hook(&home, "opencode", request.to_string())["mayWake"], expected, "{body}");
    }
}
