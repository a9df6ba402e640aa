//! Parses the rows of a Pi session file.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::contents;
use crate::context::Retention;
use crate::digest::hash_text;
use crate::log::{
    Compaction, Format, ParentLink, Response, Row, RowKind, TokenEstimate, parse_json, parse_timestamp_millis,
};
use crate::watch;

pub static FORMAT: Format = Format::json_lines(parse_row);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry<'a> {
    pub r#type: &'a str,
    id: Option<&'a str>,
    parent_id: Option<&'a str>,
    timestamp: Option<&'a str>,
    pub message: Option<Message<'a>>,
    tokens_before: Option<u64>,
    first_kept_entry_id: Option<&'a str>,
    pub custom_type: Option<String>,
    #[serde(borrow)]
    pub summary: Option<&'a RawValue>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    #[serde(borrow)]
    pub data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message<'a> {
    pub role: &'a str,
    model: Option<String>,
    usage: Option<Usage>,
    pub stop_reason: Option<&'a str>,
    pub tool_name: Option<String>,
    pub tool_call_id: Option<String>,
    pub is_error: Option<bool>,
    /// Set on the output of a `!!` command, which the model is not sent.
    pub exclude_from_context: Option<bool>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    #[serde(borrow)]
    pub output: Option<&'a RawValue>,
    #[serde(borrow)]
    pub nested_calls: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    total_tokens: Option<u64>,
    input: Option<u64>,
    output: Option<u64>,
    cache_read: Option<u64>,
    cache_write: Option<u64>,
    cost: Option<Cost>,
}

#[derive(Deserialize)]
struct Cost {
    total: Option<f64>,
}

fn parse_row(line: &[u8], _file_name: &str) -> Option<Row> {
    let entry: Entry<'_> = parse_json(line)?;
    let link = entry.id.map(|id| ParentLink::new(id, entry.parent_id));
    let mut row = Row {
        timestamp: parse_timestamp_millis(entry.timestamp),
        link,
        has_exact_link: true,
        contents: contents::list_contents(&entry),
        ..Row::default()
    };
    match (entry.r#type, entry.message) {
        ("compaction", _) => {
            let retention = entry.first_kept_entry_id.map(|id| Retention::From(hash_text(id))).unwrap_or_default();
            row.kind = RowKind::Compaction(Compaction {
                tokens_before: entry.tokens_before,
                retention,
                ..Compaction::default()
            })
        }
        ("message", Some(Message { role: "user", .. })) => row.kind = RowKind::Prompt,
        (_, Some(Message { stop_reason: Some("aborted" | "error"), .. })) => {}
        ("message", Some(Message { role: "assistant", model, usage: Some(usage), .. })) => {
            row.kind = usage.into_response(model).map_or(RowKind::Other, RowKind::Response);
        }
        // The result row contains the tool name, so no call id is needed.
        ("message", Some(Message { role: "toolResult", tool_name: Some(name), content: Some(content), .. })) => {
            (row.calls, row.results) =
                (vec![(String::new(), name)], vec![(String::new(), TokenEstimate::from_json(content))]);
        }
        _ => {}
    }
    Some(row)
}

impl Usage {
    fn into_response(self, model: Option<String>) -> Option<Response> {
        let Self { total_tokens, input, output, cache_read, cache_write, cost } = self;
        let usage = watch::Usage { input, cache_read, cache_write, output };
        let tokens = total_tokens.into_iter().chain([usage.total()]).find(|tokens| *tokens > 0)?;
        Some(Response { tokens, model, usage, cost: cost.and_then(|cost| cost.total), ..Response::default() })
    }
}
