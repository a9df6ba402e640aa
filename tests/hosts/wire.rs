//! The subset of each host's model API that the mock model needs.

use serde_json::{Value, json};

use crate::model::{RequestKind, SUBAGENT_TASK, ToolCall, Turn};

pub fn classify_request(url: &str, headers: &str, body: &Value) -> RequestKind {
    let has_tools = body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    let last_messages: String =
        body["messages"].as_array().into_iter().flatten().rev().take(2).map(Value::to_string).collect();
    if headers.contains(r#""request_kind":"compaction""#) || last_messages.contains("create a detailed summary") {
        RequestKind::Summary
    } else if body["text"]["format"].is_object() {
        // Codex requests the session title with a structured output format.
        RequestKind::Other
    } else if headers.contains("x-claude-code-agent-id")
        || headers.contains("x-openai-subagent")
        || (has_tools && headers.contains("x-parent-session-id"))
    {
        RequestKind::Subagent
    } else if has_tools || url.contains("/responses") {
        RequestKind::Main
    } else if url.contains("/chat/completions") && !body["messages"][0].to_string().contains("title generator") {
        RequestKind::Summary
    } else {
        RequestKind::Other
    }
}

pub fn format_error_body(message: &str) -> String {
    json!({ "type": "error", "error": { "type": "invalid_request_error", "message": message } }).to_string()
}

pub fn format_status_error_body(status: u16) -> String {
    let (kind, message) = match status {
        429 => ("rate_limit_error", "rate limit exceeded"),
        500.. => ("api_error", "internal server error"),
        _ => ("invalid_request_error", "invalid request"),
    };
    json!({ "type": "error", "error": { "type": kind, "message": message } }).to_string()
}

/// The Responses API reports a context overflow as an event in a stream with HTTP status 200.
pub fn format_responses_overflow_event() -> String {
    let error = json!({ "code": "context_length_exceeded", "message": "Your input exceeds the context window." });
    let event = json!({ "type": "response.failed", "response": { "id": "resp_failed", "error": error } });
    format!("event: response.failed\ndata: {event}\n\n")
}

/// Returns the prefix of `events` before the first event that completes a content block or the response.
pub fn truncate_event_stream(events: &str) -> String {
    let is_final = |event: &str| {
        ["content_block_stop", "response.output_item.done", "finish_reason"].iter().any(|name| event.contains(name))
    };
    events.split_inclusive("\n\n").take_while(|event| !is_final(event)).collect()
}

/// Rate limit headers in the formats of Codex and Claude Code: the five-hour limit is 92% used and resets in 3,600 s.
pub fn format_rate_limit_headers() -> String {
    let reset = crate::home::get_epoch_seconds() + 3_600;
    let codex = ["used-percent: 92".into(), "window-minutes: 300".into(), format!("reset-at: {reset}")];
    let claude = ["status: allowed".into(), "5h-utilization: 0.92".into(), format!("5h-reset: {reset}")];
    codex.map(|it| format!("x-codex-primary-{it}\r\n")).concat()
        + claude.map(|it| format!("anthropic-ratelimit-unified-{it}\r\n")).concat().as_str()
}

pub fn format_event_stream(url: &str, turn: &Turn, sequence_number: usize, model: &Value) -> String {
    let id = format!("{}_{sequence_number}", std::process::id());
    if url.contains("/chat/completions") {
        return build_chat_completion_chunks(turn, &id)
            .iter()
            .map(|chunk| format!("data: {chunk}\n\n"))
            .chain(["data: [DONE]\n\n".into()])
            .collect();
    }
    let events = if url.contains("/responses") {
        build_responses_events(turn, &id, model)
    } else {
        build_messages_events(turn, &id, model)
    };
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).collect()
}

/// The Chat Completions API, used by Pi and OpenCode.
fn build_chat_completion_chunks(turn: &Turn, id: &str) -> Vec<Value> {
    let calls = turn.calls.iter().enumerate().map(|(index, call)| {
        let (name, arguments) = match call {
            ToolCall::Shell(command) => ("bash", json!({ "command": command })),
            ToolCall::TokenAware(name, arguments) | ToolCall::HostBuiltin(name, arguments) => {
                (*name, arguments.clone())
            }
            // Pi reads `path`, and OpenCode `filePath`.
            ToolCall::Write(path) => ("write", json!({ "path": path, "filePath": path, "content": "text" })),
            ToolCall::Subagent => {
                ("task", json!({ "description": "sub", "prompt": SUBAGENT_TASK, "subagent_type": "general" }))
            }
            other => panic!("the Chat Completions mock does not support {other:?}"),
        };
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        json!({ "index": index, "id": format!("call_{id}_{index}"), "type": "function", "function": function })
    });
    let delta = json!({ "role": "assistant", "content": turn.text, "tool_calls": Value::from_iter(calls) });
    let reason = if turn.calls.is_empty() { "stop" } else { "tool_calls" };
    let usage = json!({ "prompt_tokens": turn.tokens, "prompt_tokens_details": { "cached_tokens": turn.tokens.saturating_sub(100) }, "completion_tokens": 0, "total_tokens": turn.tokens });
    vec![
        json!({ "id": id, "choices": [{ "index": 0, "delta": delta }] }),
        json!({ "id": id, "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }], "usage": usage }),
    ]
}

/// The Messages API, used by Claude Code.
fn build_messages_events(turn: &Turn, id: &str, model: &Value) -> Vec<Value> {
    let build_usage = |tokens: u64| {
        let (input, cache_write) = (tokens.min(10), tokens.min(100).saturating_sub(10));
        json!({ "input_tokens": input, "cache_creation_input_tokens": cache_write, "cache_read_input_tokens": tokens - input - cache_write, "output_tokens": 1 })
    };
    let message_id = if turn.gateway_initial_tokens.is_some() { "msg_same".into() } else { format!("msg_{id}") };
    let first_usage = build_usage(turn.gateway_initial_tokens.unwrap_or(turn.tokens));
    let message = json!({ "id": message_id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": first_usage });
    let tool_uses = turn.calls.iter().filter_map(|call| match call {
        ToolCall::Shell(command) => Some(("Bash".into(), json!({ "command": command }))),
        ToolCall::TokenAware(name, arguments) => Some((format!("mcp__plugin_token-aware_token-aware__{name}"), arguments.clone())),
        ToolCall::Subagent => {
            Some(("Agent".into(), json!({ "description": "sub", "prompt": SUBAGENT_TASK, "subagent_type": "general-purpose", "run_in_background": false })))
        }
        ToolCall::HostBuiltin(name, input) => Some(((*name).into(), input.clone())),
        ToolCall::Read(path) => Some(("Read".into(), json!({ "file_path": path }))),
        ToolCall::Write(path) => Some(("Write".into(), json!({ "file_path": path, "content": "text" }))),
        ToolCall::AwaitSubagent => None,
    });
    let mut blocks: Vec<_> = (0..)
        .zip(tool_uses)
        .map(|(index, (name, input))| {
            let start = json!({ "type": "tool_use", "id": format!("toolu_{id}_{index}"), "name": name, "input": {} });
            (start, json!({ "type": "input_json_delta", "partial_json": input.to_string() }))
        })
        .collect();
    if blocks.is_empty() {
        blocks.push((json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": turn.text })));
    }
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, (start, delta)) in blocks.into_iter().enumerate() {
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let reason = if turn.calls.is_empty() { "end_turn" } else { "tool_use" };
    events.push(
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": build_usage(turn.tokens) }),
    );
    events.push(json!({ "type": "message_stop" }));
    events
}

/// The Responses API, used by Codex. Its default model calls tools from a JavaScript cell.
fn build_responses_events(turn: &Turn, id: &str, model: &Value) -> Vec<Value> {
    let build_collaboration_call = |name: &str, arguments: Value| json!({ "type": "function_call", "call_id": format!("call_{id}"), "namespace": "collaboration", "name": name, "arguments": arguments.to_string() });
    let item = match turn.calls.first() {
        None => {
            json!({ "type": "message", "role": "assistant", "id": format!("msg_{id}"), "content": [{ "type": "output_text", "text": turn.text }] })
        }
        Some(ToolCall::Subagent) => build_collaboration_call(
            "spawn_agent",
            json!({ "task_name": "sub", "message": SUBAGENT_TASK, "fork_turns": "none" }),
        ),
        Some(ToolCall::AwaitSubagent) => build_collaboration_call("wait_agent", json!({})),
        // Older models call tools directly.
        Some(ToolCall::Shell(command)) if model == "gpt-5.5" => {
            let arguments = json!({ "cmd": command, "login": false }).to_string();
            json!({ "type": "function_call", "call_id": format!("call_{id}"), "name": "exec_command", "arguments": arguments })
        }
        Some(ToolCall::TokenAware(name, arguments)) if model == "gpt-5.5" => {
            json!({ "type": "function_call", "call_id": format!("call_{id}"), "namespace": "mcp__token_aware", "name": name, "arguments": arguments.to_string() })
        }
        Some(_) => {
            let calls = turn.calls.iter().map(|call| match call {
                ToolCall::Shell(command) => {
                    format!("tools.exec_command({}).then(r => r.output)", json!({ "cmd": command, "login": false }))
                }
                ToolCall::TokenAware(name, arguments) => {
                    format!("tools.mcp__token_aware__{name}({arguments}).then(r => r.content[0].text)")
                }
                ToolCall::Write(path) => {
                    let patch = format!("*** Begin Patch\n*** Add File: {}\n+text\n*** End Patch", path.display());
                    format!("tools.apply_patch({}).then(() => 'written')", json!(patch))
                }
                other => panic!("{other:?} must be the only tool call in its turn"),
            });
            let cell =
                format!("for (const result of await Promise.all([{}])) text(result)", Vec::from_iter(calls).join(", "));
            json!({ "type": "custom_tool_call", "call_id": format!("call_{id}"), "name": "exec", "input": cell })
        }
    };
    let usage = json!({ "input_tokens": turn.tokens, "input_tokens_details": { "cached_tokens": turn.tokens.saturating_sub(100) }, "output_tokens": 0, "total_tokens": turn.tokens });
    let reasoning = json!({ "type": "reasoning", "id": format!("rs_{id}"), "summary": [], "encrypted_content": "A".repeat(turn.reasoning_bytes) });
    let items = (turn.reasoning_bytes > 0).then_some(reasoning).into_iter().chain([item]);
    let mut events = vec![json!({ "type": "response.created", "response": { "id": format!("resp_{id}") } })];
    events.extend(items.map(|item| json!({ "type": "response.output_item.done", "item": item })));
    events.push(json!({ "type": "response.completed", "response": { "id": format!("resp_{id}"), "usage": usage } }));
    events
}
