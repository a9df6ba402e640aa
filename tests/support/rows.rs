//! Builders for synthetic rows of each host's log.

// Each test binary uses a different subset of these helpers.
#![allow(dead_code)]

use serde_json::{Value, json};

pub fn to_jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Builds a Claude Code response that uses `id` as both its message id and its tool call id.
pub fn build_claude_response(id: &str, tokens: u64) -> Value {
    build_claude_response_with_usage(
        id,
        json!({ "input_tokens": 1, "cache_read_input_tokens": tokens - 1, "output_tokens": 7 }),
    )
}

pub fn build_claude_response_with_usage(id: &str, usage: Value) -> Value {
    let content = json!([{ "type": "tool_use", "id": id, "name": "Bash", "input": {} }]);
    json!({ "type": "assistant", "message": { "id": id, "model": "claude-sonnet-4-6", "content": content, "usage": usage } })
}

pub fn build_claude_tool_result(output: &str) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": [{ "type": "tool_result", "content": output }] } })
}

pub fn build_claude_prompt() -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": "go" } })
}

pub fn build_claude_compaction(tokens_before: u64) -> Value {
    json!({ "type": "system", "subtype": "compact_boundary", "compactMetadata": { "trigger": "auto", "preTokens": tokens_before } })
}

pub fn build_codex_start(window: u64) -> Value {
    json!({ "type": "event_msg", "payload": { "type": "task_started", "model_context_window": window } })
}

pub fn build_codex_response(id: &str, tokens: u64) -> Value {
    json!({ "type": "token_usage_record", "payload": { "response_id": id, "usage": { "total_tokens": tokens } } })
}

pub fn build_pi_response(tokens: u64) -> Value {
    json!({ "type": "message", "message": { "role": "assistant", "usage": { "input": 1, "output": 2, "cacheRead": tokens - 3 } } })
}

/// Returns `row` with `key` set to `value`.
pub fn with_field(mut row: Value, key: &str, value: impl Into<Value>) -> Value {
    row[key] = value.into();
    row
}

/// The row that Claude Code logs for the context that a hook has added.
pub fn build_claude_hook_context(text: &str) -> Value {
    json!({ "type": "attachment", "attachment": { "type": "hook_additional_context", "content": [text] } })
}

pub fn build_codex_hook_context(text: &str) -> Value {
    json!({ "type": "response_item", "payload": { "type": "message", "role": "developer", "content": [{ "text": text }] } })
}

pub fn build_claude_request() -> Value {
    json!({ "type": "api-request" })
}
