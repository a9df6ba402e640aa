//! Simulates Claude Code: writes a transcript and invokes the hook.

use serde_json::{Value, json};

use crate::home::{Home, TOKEN_AWARE};
use crate::rows::{self, to_jsonl, with_field};

const DEFERRED_ROWS: &str = "deferred-rows.jsonl";

pub struct Session<'a> {
    pub home: &'a Home,
    pub id: String,
    /// Fields merged into every hook input.
    pub extra_fields: Value,
    pub turn_count: usize,
}

impl<'a> Session<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home, id: "s".into(), extra_fields: json!({}), turn_count: 0 }
    }

    pub fn with_watch(home: &'a Home, thresholds: Value) -> Self {
        let mut session = Self::new(home);
        session.append_response(20_000);
        assert!(session.start_watch(thresholds).starts_with("Start watch"));
        session
    }

    pub fn get_record_path(&self) -> String {
        format!(".local/state/token-aware/sessions/claude-code/{}.json", self.id)
    }

    pub fn append_rows(&self, rows: &[Value]) {
        let (new_rows, deferred) = (to_jsonl(rows), self.home.read_file(DEFERRED_ROWS));
        let _ = std::fs::remove_file(self.home.get_path(DEFERRED_ROWS));
        let parts = if rows[0]["type"] == "assistant" { [deferred, new_rows] } else { [new_rows, deferred] };
        self.home.append_to_file("session.jsonl", &parts.concat());
    }

    pub fn append_response(&mut self, tokens: u64) {
        self.turn_count += 1;
        self.append_rows(&[rows::build_claude_response(&self.turn_count.to_string(), tokens)]);
    }

    pub fn build_hook_input(&self, event: &str, fields: Value) -> Value {
        let mut input = json!({
            "hook_event_name": event,
            "session_id": self.id,
            "transcript_path": self.home.get_path("session.jsonl"),
            "cwd": self.home.get_path("app"),
            "model": "claude-sonnet-4-6",
            "context_window": { "context_window_size": 200_000 },
        });
        for (key, value) in [&fields, &self.extra_fields].into_iter().flat_map(|fields| fields.as_object().unwrap()) {
            input = with_field(input, key, value.clone());
        }
        input
    }

    pub fn run_hook(&self, event: &str, fields: Value) -> Value {
        let output = self.run_hook_unlogged(event, fields);
        let notice = get_message(&output);
        if !notice.is_empty() {
            let row = to_jsonl(&[rows::build_claude_hook_context(notice)]);
            // The context of these two events is logged after the compaction or the prompt.
            let is_deferred = ["SessionStart", "UserPromptSubmit"].contains(&event);
            self.home.append_to_file(if is_deferred { DEFERRED_ROWS } else { "session.jsonl" }, &row);
        }
        output
    }

    /// Runs a hook whose output the host never logs.
    pub fn run_hook_unlogged(&self, event: &str, fields: Value) -> Value {
        invoke_hook(self.home, "claude-code", self.build_hook_input(event, fields).to_string())
    }

    pub fn run_batch_hook(&self) -> Value {
        self.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": self.turn_count.to_string() }] }))
    }

    /// Appends a response with usage `tokens`, runs `PostToolBatch`, and returns the notice.
    pub fn run_turn(&mut self, tokens: u64) -> String {
        self.append_response(tokens);
        get_notice(&self.run_batch_hook())
    }

    pub fn call_tool(&self, name: &str, arguments: Value) -> String {
        let call =
            json!({ "tool_name": format!("mcp__plugin_token-aware_token-aware__{name}"), "tool_input": arguments });
        let output = self.run_hook("PreToolUse", call);
        let answer = &output["hookSpecificOutput"]["updatedInput"]["_token_aware_answer"];
        answer["reply"].as_str().map_or_else(|| format!("error: {}", answer["error"].as_str().unwrap()), String::from)
    }

    pub fn start_watch(&self, thresholds: Value) -> String {
        self.call_tool("token_watch", json!({ "thresholds": thresholds }))
    }

    pub fn get_status(&self) -> String {
        self.call_tool("token_status", json!({}))
    }
}

/// Runs the hook and asserts exit code 0. Returns its single JSON object, or `null` if stdout is empty.
pub fn invoke_hook(home: &Home, host: &str, input: impl Into<Vec<u8>>) -> Value {
    let result = home.run_program(TOKEN_AWARE, &["hook", host], input);
    assert_eq!(result.stderr, "");
    let output = result.expect_success();
    if output.is_empty() { Value::Null } else { serde_json::from_str::<serde_json::Map<_, _>>(&output).unwrap().into() }
}

/// The whole text that the hook adds to the context.
pub fn get_message(output: &Value) -> &str {
    output["hookSpecificOutput"]["additionalContext"].as_str().unwrap_or_default()
}

/// The message without its envelope.
pub fn get_notice(output: &Value) -> String {
    Some(get_message(output)).filter(|it| !it.is_empty()).map(remove_envelope).unwrap_or_default().into()
}

#[track_caller]
pub fn remove_envelope(message: &str) -> &str {
    let body =
        message.strip_prefix("<token-aware>").and_then(|it| it.split_once('\n')?.1.strip_suffix("\n</token-aware>"));
    body.unwrap_or_else(|| panic!("no envelope around: {message}"))
}

pub fn get_warning(output: &Value) -> &str {
    output["systemMessage"].as_str().unwrap_or_default()
}
