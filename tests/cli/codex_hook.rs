//! The hook on a written Codex rollout.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::rows::{build_codex_hook_context, build_codex_response, build_codex_start, to_jsonl, with_field};
use crate::session::{get_message, get_notice, invoke_hook};

struct Rollout(Home);

impl Rollout {
    fn with_watch(arguments: Value) -> Self {
        let rollout = Self(Home::new());
        rollout.append_rows(&[build_codex_start(258_400), build_codex_response("a", 25_840)]);
        rollout.call_token_watch("start", arguments);
        rollout
    }

    fn append_rows(&self, rows: &[Value]) {
        self.0.append_to_file("rollout.jsonl", &to_jsonl(rows));
    }

    fn build_hook_input(&self, event: &str, fields: Value) -> String {
        let input = with_field(with_field(fields, "hook_event_name", event), "session_id", "t");
        with_field(input, "transcript_path", json!(self.0.get_path("rollout.jsonl"))).to_string()
    }

    fn run_hook(&self, event: &str, fields: Value) -> Value {
        invoke_hook(&self.0, "codex", self.build_hook_input(event, fields))
    }

    fn call_token_watch(&self, id: &str, arguments: Value) {
        let call = json!({ "tool_name": "mcp__token_aware__token_watch", "tool_input": arguments, "tool_use_id": id });
        self.run_hook("PreToolUse", call);
    }

    fn run_compaction(&self) -> String {
        self.append_rows(&[json!({ "type": "compacted", "payload": {} })]);
        get_notice(&self.run_hook("SessionStart", json!({ "source": "compact" })))
    }
}

#[test]
fn notice_erased_by_compaction_is_resent() {
    let rollout = Rollout::with_watch(json!({ "thresholds": [50] }));
    rollout.append_rows(&[build_codex_response("b", 250_000)]);
    let output = rollout.run_hook("PostToolUse", json!({ "tool_use_id": "x" }));
    rollout.append_rows(&[build_codex_hook_context(get_message(&output))]);
    let crossed = get_notice(&output);
    assert_eq!(rollout.run_compaction(), format!("{crossed}\nContext compacted (was 97%). Milestones re-armed: 50%"));
}

#[test]
fn denial_is_matched_by_call_id() {
    for (denied_id, expected_note) in [("other", "NOTE: second"), ("save", "NOTE: first")] {
        let rollout = Rollout::with_watch(json!({ "note": "first" }));
        rollout.append_rows(&[build_codex_response("b", 30_000)]);
        rollout.call_token_watch("save", json!({ "note": "second" }));
        let text = "Tool call blocked by PreToolUse hook: token_watch";
        let output = json!({ "type": "function_call_output", "call_id": denied_id, "output": text });
        rollout
            .append_rows(&[json!({ "type": "response_item", "payload": output }), build_codex_response("c", 31_000)]);
        rollout.run_hook("PostToolUse", json!({ "tool_use_id": "x" }));
        assert_contains(&rollout.run_compaction(), expected_note);
    }
}

#[test]
#[cfg(unix)]
fn full_disk_sends_notice_and_note_once() {
    let rollout = Rollout::with_watch(json!({ "thresholds": [{ "percent": 50, "reminder": "half" }], "note": "plan" }));
    let run_on_full_disk = |row: Value, event: &str| {
        rollout.append_rows(&[row]);
        let script = "trap '' XFSZ; ulimit -f 0; exec token-aware hook codex";
        let input = rollout.build_hook_input(event, json!({ "source": "compact", "tool_use_id": "x" }));
        let stdout = rollout.0.run_program(rollout.0.get_path("bin/sh"), &["-c", script], input).expect_success();
        let output = stdout.parse().unwrap_or_default();
        if !get_message(&output).is_empty() {
            rollout.append_rows(&[build_codex_hook_context(get_message(&output))]);
        }
        ["REMINDER: half", "NOTE: plan"].map(|text| get_message(&output).matches(text).count())
    };
    let run_turn = |id: &str, tokens: u64| run_on_full_disk(build_codex_response(id, tokens), "PostToolUse");
    assert_eq!([run_turn("b", 150_000), run_turn("c", 151_000), run_turn("d", 152_000)], [[1, 0], [0, 0], [0, 0]]);
    assert_eq!(run_on_full_disk(json!({ "type": "compacted", "payload": {} }), "SessionStart"), [0, 1]);
    assert_eq!([run_turn("e", 30_000), run_turn("f", 31_000)], [[0, 0]; 2]);
}
