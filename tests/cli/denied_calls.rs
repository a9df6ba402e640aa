//! Rollback of a `token_watch` call that the hook has processed and the host then denies.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::session::Session;

fn call_token_watch(session: &Session, id: &str, arguments: Value) {
    let name = "mcp__plugin_token-aware_token-aware__token_watch";
    session.run_hook("PreToolUse", json!({ "tool_name": name, "tool_input": arguments, "tool_use_id": id }));
}

fn start_watched_session(home: &Home) -> Session<'_> {
    Session::with_watch(home, json!([{ "percent": 50, "reminder": "half" }]))
}

#[test]
fn later_allowed_call_is_reapplied_to_restored_state() {
    let home = Home::new();
    let mut session = start_watched_session(&home);
    call_token_watch(&session, "stop", json!({ "enabled": false }));
    call_token_watch(&session, "1", json!({ "note": "plan" }));
    let results =
        json!([{ "tool_use_id": "stop", "tool_response": "denied" }, { "tool_use_id": "1", "tool_response": [] }]);
    session.run_hook("PostToolBatch", json!({ "tool_calls": results }));
    assert_contains(&session.run_turn(100_000), "REMINDER: half");
    assert_contains(&session.run_hook("SessionStart", json!({ "source": "compact" })).to_string(), "NOTE: plan");
}

#[test]
fn denial_that_ends_turn_is_detected_in_transcript() {
    let home = Home::new();
    let mut session = start_watched_session(&home);
    call_token_watch(&session, "1", json!({ "enabled": false }));
    let denial = json!({ "type": "tool_result", "tool_use_id": "1", "is_error": true, "content": "no" });
    session.append_rows(&[json!({ "type": "user", "message": { "content": [denial] } })]);
    session.run_hook("UserPromptSubmit", json!({}));
    assert_contains(&session.run_turn(100_000), "REMINDER: half");
}

#[test]
fn policy_actions_of_denied_call_are_rolled_back() {
    let home = Home::new();
    home.write_policy("fn on_note(note) { halt(\"saved\") }");
    let session = start_watched_session(&home);
    call_token_watch(&session, "1", json!({ "note": "plan" }));
    let results = json!([{ "tool_use_id": "1", "tool_response": "denied" }]);
    assert_eq!(session.run_hook("PostToolBatch", json!({ "tool_calls": results })), Value::Null);
}
