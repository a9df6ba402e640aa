//! What the hook restores from a written Codex rollout that has a rollback.

use serde_json::{Value, json};

use crate::home::{Home, TOKEN_AWARE, assert_contains};
use crate::rows::to_jsonl;

fn build_prompt(text: &str) -> Value {
    json!({ "type": "user_message", "message": text })
}

/// The hook's output for `events`, followed by a rollback of one prompt and a compaction.
fn restore_after_rollback(events: &[Value]) -> String {
    let home = Home::new();
    home.write_policy(r#"include("restore");"#);
    let build_row =
        |kind: &str, payload: &Value| json!({ "timestamp": "2026-01-08T15:00:00Z", "type": kind, "payload": payload });
    let mut rows = vec![build_row("session_meta", &json!({ "id": "t" }))];
    rows.extend(events.iter().map(|event| build_row("event_msg", event)));
    rows.push(build_row("event_msg", &json!({ "type": "thread_rolled_back", "num_turns": 1 })));
    rows.push(build_row("compacted", &json!({ "message": "", "replacement_history": [] })));
    home.write_file("rollout-t.jsonl", to_jsonl(&rows));
    let path = home.get_path("rollout-t.jsonl");
    let input =
        json!({ "hook_event_name": "SessionStart", "source": "compact", "session_id": "t", "transcript_path": path });
    home.run_program(TOKEN_AWARE, &["hook", "codex"], input.to_string()).expect_success()
}

#[test]
fn rollback_of_init_keeps_previous_prompt() {
    let init = build_prompt("Generate a file named AGENTS.md that serves as a contributor guide for this repository.");
    assert_contains(&restore_after_rollback(&[build_prompt("pin: keep me"), init]), "> keep me");
}

#[test]
fn rollback_keeps_earlier_edit_of_same_path() {
    let edit = json!({ "type": "patch_apply_end", "success": true, "changes": { "a.rs": {} } });
    let output = restore_after_rollback(&[build_prompt("first rule"), edit.clone(), build_prompt("bad idea"), edit]);
    assert_contains(&output, "summary omits: a.rs");
    assert!(output.contains("> first rule") && !output.contains("bad idea"), "{output}");
}
