//! Parses the rows of a Codex rollout.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::limits::counts_earlier_reasoning;
use super::{contents, rollout};
use crate::log::{
    CallOutcome, Compaction, Format, Response, Row, RowKind, TokenEstimate, parse_json, parse_timestamp_millis,
    sum_counts,
};
use crate::tools::Tool;
use crate::watch::{self, Millis, Quota};

pub static FORMAT: Format = Format {
    keywords: &["\"usage\"", "\"compacted\""],
    copies_preserve_timestamps: false,
    records_window: true,
    needs_totals: true,
    read_base: rollout::read_base,
    lacks_contents: contents::lacks_contents,
    counts_earlier_reasoning,
    ..Format::json_lines(parse_row)
};

#[derive(Deserialize)]
struct Entry<'a> {
    r#type: &'a str,
    timestamp: Option<&'a str>,
    payload: Payload<'a>,
}

#[derive(Deserialize)]
struct Payload<'a> {
    r#type: Option<&'a str>,
    response_id: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    info: Option<TokenCountInfo>,
    model_context_window: Option<u64>,
    compaction_response_id: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    rate_limits: Option<RateLimits>,
    /// The session's origin: a string, or an object that describes a subagent.
    source: Option<serde_json::Value>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    encrypted_content: Option<&'a RawValue>,
    #[serde(borrow)]
    item: Option<Item<'a>>,
}

/// The payload of `item_completed`.
#[derive(Deserialize)]
struct Item<'a> {
    r#type: &'a str,
    id: Option<String>,
    status: Option<&'a str>,
}

#[derive(Deserialize)]
struct TokenCountInfo {
    last_token_usage: Option<Usage>,
    model_context_window: Option<u64>,
}

#[derive(Deserialize)]
struct RateLimits {
    primary: Option<RateLimit>,
    secondary: Option<RateLimit>,
}

#[derive(Deserialize)]
struct RateLimit {
    used_percent: f64,
    window_minutes: Option<u64>,
    /// Epoch seconds.
    resets_at: Option<u64>,
}

impl RateLimits {
    /// `timestamp` is that of the row that contains these limits.
    fn into_quotas(self, timestamp: Option<Millis>) -> Vec<Quota> {
        let to_quota = |(default_name, limit): (&str, Option<RateLimit>)| {
            let RateLimit { used_percent, window_minutes, resets_at } = limit?;
            let name = match window_minutes {
                Some(300) => "five_hour",
                Some(10_080) => "seven_day",
                _ => default_name,
            };
            let resets_in = resets_at.zip(timestamp).map(|(resets_at, at)| resets_at.saturating_sub(at / 1_000));
            Some(Quota { name: name.into(), percent: used_percent, resets_in })
        };
        [("primary", self.primary), ("secondary", self.secondary)].into_iter().filter_map(to_quota).collect()
    }
}

/// One response's usage. `input_tokens` includes the cached tokens.
#[derive(Deserialize)]
struct Usage {
    total_tokens: Option<u64>,
    input_tokens: Option<u64>,
    cached_input_tokens: Option<u64>,
    cache_write_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_output_tokens: Option<u64>,
}

impl Usage {
    fn to_response(&self) -> Response {
        let (cache_read, cache_write) = (self.cached_input_tokens, self.cache_write_input_tokens);
        let input = self.input_tokens.map(|total| total.saturating_sub(sum_counts([cache_read, cache_write])));
        Response {
            usage: watch::Usage { input, cache_read, cache_write, output: self.output_tokens },
            tokens: self.total_tokens.unwrap_or_else(|| sum_counts([self.input_tokens, self.output_tokens])),
            reasoning_tokens: self.reasoning_output_tokens.unwrap_or_default(),
            ..Response::default()
        }
    }
}

/// Codex's own estimate: the decoded length of `encrypted`, minus 650 bytes, at four bytes per token.
fn estimate_reasoning_tokens(encrypted: &RawValue) -> u64 {
    (encrypted.get().len() as u64 * 3 / 4).saturating_sub(650) / 4
}

fn is_denial(output: &RawValue) -> bool {
    const MAX_DENIAL_BYTES: usize = 4_000;
    let text = output.get();
    text.len() < MAX_DENIAL_BYTES
        && text.contains("blocked by PreToolUse hook")
        && text.contains(Tool::TokenWatch.name())
}

fn parse_row(line: &[u8], _file_name: &str) -> Option<Row> {
    let Entry { r#type, timestamp, payload } = parse_json(line)?;
    let window = payload.model_context_window.or(payload.info.as_ref().and_then(|info| info.model_context_window));
    let mut row = Row { timestamp: parse_timestamp_millis(timestamp), window, ..Row::default() };
    let kind = match (r#type, payload.r#type) {
        ("token_usage_record", _) => {
            let response = Some(payload.usage?.to_response()).filter(|response| response.tokens > 0)?;
            RowKind::Response(Response { id: payload.response_id, model: payload.model, ..response })
        }
        ("event_msg", Some("token_count")) => {
            // The count that follows a compaction is an estimate, and has `input_tokens` 0.
            let usage =
                payload.info.and_then(|info| info.last_token_usage).filter(|usage| usage.input_tokens != Some(0));
            RowKind::DuplicateUsage(usage.map(|usage| usage.to_response()).unwrap_or_default())
        }
        ("event_msg", Some("task_started" | "user_message")) => RowKind::Prompt,
        ("response_item", Some("function_call" | "custom_tool_call")) => RowKind::ToolCall,
        ("response_item", Some("reasoning")) => {
            RowKind::Reasoning(estimate_reasoning_tokens(payload.encrypted_content?))
        }
        ("response_item", Some("message" | "agent_message"))
        | ("event_msg", Some("patch_apply_end" | "thread_rolled_back")) => RowKind::Other,
        ("event_msg", Some("item_completed")) => {
            let Item { r#type, id, status } = payload.item?;
            let to_outcome = if status == Some("completed") { CallOutcome::Completed } else { CallOutcome::Failed };
            row.call_outcomes.extend(id.filter(|_| r#type == "McpToolCall").map(to_outcome));
            RowKind::Other
        }
        ("response_item", _) => RowKind::ToolResult(TokenEstimate::from_json(payload.output?)),
        ("turn_context", _) => RowKind::Model(payload.model?),
        ("compacted", _) => {
            RowKind::Compaction(Compaction { summary_id: payload.compaction_response_id, ..Compaction::default() })
        }
        ("session_meta", _) if payload.source?.get("subagent").is_some() => {
            return Some(Row { is_subagent: true, ..Row::default() });
        }
        _ => return None,
    };
    row.quota = payload.rate_limits.map(|limits| limits.into_quotas(row.timestamp)).unwrap_or_default();
    if payload.output.is_some_and(is_denial) {
        let is_script = payload.r#type == Some("custom_tool_call_output");
        let outcome =
            if is_script { Some(CallOutcome::NestedDenial) } else { payload.call_id.clone().map(CallOutcome::Failed) };
        row.call_outcomes.extend(outcome);
    }
    match kind {
        RowKind::ToolCall => row.calls.extend(payload.call_id.zip(payload.name)),
        RowKind::ToolResult(estimate) => row.results.extend(payload.call_id.map(|id| (id, estimate))),
        _ => {}
    }
    Some(Row { kind, contents: contents::parse_contents(line), ..row })
}
