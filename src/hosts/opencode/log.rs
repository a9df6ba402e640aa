//! Parses the messages in OpenCode's database and in the output of `opencode export`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::contents;
use crate::context::{Content, Retention};
use crate::digest::hash_text;
use crate::log::{Compaction, Database, Format, Layout, Response, Row, RowKind, TokenEstimate};
use crate::watch::{Cause, Millis, Usage};

pub static FORMAT: Format = Format {
    layout: Layout::Document { first_key: "info", rows_key: "messages" },
    database: Some(Database {
        sessions_query: "
            select *, parent_id is not null as is_subagent, time_updated as modified_at
            from session where time_updated >= ?1",
        rows_query: r#"
            select '{"info":' || json_set(data, '$.id', id) || ',"parts":['
                || coalesce((select group_concat(data) from part where message_id = message.id), '') || ']'
                || (select iif(parent_id is null, '}', ',"is_subagent":true}') from session where id = ?1)
            from message where session_id = ?1 order by time_created, id"#,
    }),
    ..Format::json_lines(parse_row)
};

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    info: MessageInfo<'a>,
    parts: Vec<Part<'a>>,
    /// Added by `rows_query`; absent from an export.
    #[serde(default)]
    is_subagent: bool,
}

#[derive(Deserialize)]
struct MessageInfo<'a> {
    id: Option<&'a str>,
    #[serde(rename = "parentID")]
    parent_id: Option<&'a str>,
    role: &'a str,
    time: Time,
    #[serde(rename = "modelID")]
    model: Option<String>,
    tokens: Option<Tokens>,
    cost: Option<f64>,
    /// `true` on a compaction's summary. On a prompt it is an object with another meaning.
    #[serde(default)]
    summary: Value,
    finish: Option<&'a str>,
    error: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Time {
    created: Millis,
    completed: Option<Millis>,
}

#[derive(Deserialize)]
struct Tokens {
    total: Option<u64>,
    input: Option<u64>,
    output: Option<u64>,
    cache: Cache,
}

#[derive(Deserialize)]
struct Cache {
    read: Option<u64>,
    write: Option<u64>,
}

#[derive(Deserialize)]
pub(super) struct Part<'a> {
    pub r#type: &'a str,
    auto: Option<bool>,
    tail_start_id: Option<&'a str>,
    /// Added by the host or a plugin, not entered by the user.
    pub synthetic: Option<bool>,
    /// Shown to the user only.
    pub ignored: Option<bool>,
    pub tool: Option<String>,
    #[serde(rename = "callID")]
    pub call_id: Option<String>,
    #[serde(borrow)]
    pub text: Option<&'a RawValue>,
    #[serde(borrow)]
    pub metadata: Option<&'a RawValue>,
    #[serde(borrow)]
    pub state: Option<ToolState<'a>>,
}

#[derive(Deserialize)]
pub(super) struct ToolState<'a> {
    pub status: Option<&'a str>,
    #[serde(borrow)]
    pub input: Option<&'a RawValue>,
    #[serde(borrow, alias = "error")]
    pub output: Option<&'a RawValue>,
    #[serde(borrow)]
    pub metadata: Option<&'a RawValue>,
}

fn parse_row(json: &[u8], _file_name: &str) -> Option<Row> {
    let Message { info, parts, is_subagent } = serde_json::from_slice(json).ok()?;
    let (kind, mut contents) = match (info.role, parts.iter().find(|part| part.r#type == "compaction")) {
        ("user", Some(request)) => {
            let retention = request.tail_start_id.map(|id| Retention::From(hash_text(id))).unwrap_or_default();
            (RowKind::CompactionRequest(Cause::from_flag(request.auto)), vec![Content::CompactionRequest(retention)])
        }
        ("user", None) if parts.iter().any(|part| part.synthetic != Some(true)) => {
            (RowKind::Prompt, Vec::from_iter(contents::parse_prompt(&parts)))
        }
        ("assistant", _) if info.summary == true && info.finish.is_some() && info.error.is_none() => {
            let retention = info.parent_id.map(|id| Retention::Requested(hash_text(id))).unwrap_or_default();
            let summary = Content::Summary(contents::join_texts(parts.iter()).unwrap_or_default());
            (RowKind::Compaction(Compaction { retention, ..Compaction::default() }), vec![summary])
        }
        ("assistant", _) if info.summary != true => {
            let (mut contents, response) = (contents::parse_tool_parts(&parts), info.to_response());
            contents.extend(contents::parse_shell_output(&parts).filter(|_| response.is_none()));
            // A response that is interrupted in a tool has no size. A user's `!` command has only one part.
            let has_call = parts.len() > 1 && parts.iter().any(|part| part.r#type == "tool");
            contents.extend((response.is_none() && has_call).then_some(Content::CallStart));
            (response.map_or(RowKind::Other, RowKind::Response), contents)
        }
        _ => (RowKind::Other, Vec::new()),
    };
    contents.extend(contents::list_notices(&parts, info.time.created));
    if contents.is_empty() {
        contents.push(Content::Placeholder);
    }
    // One part contains both a call and its result.
    let tools =
        parts.into_iter().filter(|_| kind != RowKind::Other).filter_map(|part| part.tool.zip(part.state?.output));
    let (calls, results) =
        tools.map(|(name, output)| ((name.clone(), name.clone()), (name, TokenEstimate::from_json(output)))).unzip();
    Some(Row {
        timestamp: Some(info.time.completed.unwrap_or(info.time.created)),
        unlinked_id: info.id.map(hash_text),
        is_subagent,
        kind,
        calls,
        results,
        contents,
        ..Row::default()
    })
}

impl MessageInfo<'_> {
    fn to_response(&self) -> Option<Response> {
        let &Tokens { total, input, output, ref cache } = self.tokens.as_ref()?;
        let usage = Usage { input, cache_read: cache.read, cache_write: cache.write, output };
        let tokens = total.into_iter().chain([usage.total()]).find(|tokens| *tokens > 0)?;
        Some(Response { tokens, model: self.model.clone(), usage, cost: self.cost, ..Response::default() })
    }
}
