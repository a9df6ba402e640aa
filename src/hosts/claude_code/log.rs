//! Parses the rows of a Claude Code transcript.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::content::Content;
use super::prompts::{self, Origin};
use super::{fork, prefilter};
use crate::context::{self, Retention};
use crate::digest::hash_text;
use crate::log::{
    CallOutcome, Compaction, Format, ParentLink, Response, Row, RowKind, TokenEstimate, parse_json,
    parse_timestamp_millis, sum_counts,
};
use crate::watch::{self, Cause};

pub static FORMAT: Format = Format {
    keywords: &["\"usage\"", "\"compact_boundary\""],
    has_call_ids: true,
    implies_window: true,
    read_base: |log| fork::read_base(&FORMAT, log),
    lacks_contents: prefilter::lacks_contents,
    ..Format::json_lines(parse_row)
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    r#type: &'a str,
    subtype: Option<&'a str>,
    timestamp: Option<&'a str>,
    uuid: Option<&'a str>,
    parent_uuid: Option<&'a str>,
    /// Set on a compaction, which has no `parent_uuid`: the id of the preceding row.
    logical_parent_uuid: Option<&'a str>,
    is_sidechain: Option<bool>,
    is_meta: Option<bool>,
    is_compact_summary: Option<bool>,
    #[serde(borrow)]
    tool_use_result: Option<&'a RawValue>,
    #[serde(borrow)]
    origin: Option<Origin<'a>>,
    prompt_source: Option<&'a str>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    #[serde(borrow)]
    attachment: Option<&'a RawValue>,
    /// Includes the `[1m]` suffix that `message.model` lacks.
    requested_model: Option<String>,
    request_session_id: Option<String>,
    /// The host's request id; `request_id` is the API's.
    request_ref: Option<&'a str>,
    request_id: Option<&'a str>,
    #[serde(borrow)]
    compact_metadata: Option<CompactMetadata<'a>>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    model: Option<String>,
    #[serde(borrow, default)]
    content: Content<'a>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Usage {
    r#type: Option<String>,
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    iterations: Option<Vec<Usage>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CompactMetadata<'a> {
    trigger: Option<&'a str>,
    pre_tokens: Option<u64>,
    /// The last rows, if they are retained in addition to the summary.
    #[serde(borrow)]
    preserved_segment: Option<Segment<'a>>,
    /// The same rows, listed by newer releases.
    #[serde(borrow)]
    preserved_messages: Option<PreservedMessages<'a>>,
    /// Present if the user selected the range to summarize.
    messages_summarized: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Segment<'a> {
    tail_uuid: Option<&'a str>,
}

#[derive(Deserialize)]
struct PreservedMessages<'a> {
    #[serde(borrow)]
    uuids: Vec<&'a str>,
}

#[derive(Deserialize)]
struct AttachmentHeader<'a> {
    r#type: &'a str,
}

#[derive(Deserialize)]
struct HookContext {
    content: Vec<String>,
}

/// A prompt that was typed while the agent was running.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueuedCommand<'a> {
    #[serde(borrow)]
    prompt: Content<'a>,
    command_mode: Option<&'a str>,
    origin: Option<Origin<'a>>,
    is_meta: Option<bool>,
}

impl CompactMetadata<'_> {
    fn get_retention(&self) -> Retention {
        match (&self.preserved_messages, &self.preserved_segment) {
            (Some(messages), _) => Retention::Rows(messages.uuids.iter().copied().map(hash_text).collect()),
            (None, Some(_)) if self.messages_summarized.is_none() => Retention::LastRound,
            (None, _) => Retention::default(),
        }
    }
}

impl<'a> Entry<'a> {
    /// Returns the id of the preceding row in the conversation.
    fn get_parent_id(&self) -> Option<&'a str> {
        let Some(compaction) = &self.compact_metadata else { return self.parent_uuid.or(self.logical_parent_uuid) };
        // A manual compaction's logical parent is often not in the log.
        let last_preserved = compaction.preserved_segment.as_ref().and_then(|segment| segment.tail_uuid);
        // A partial summary references the row at which the range was split off, although nothing is rewound.
        self.parent_uuid
            .or(last_preserved)
            .or(self.logical_parent_uuid)
            .filter(|_| compaction.messages_summarized.is_none())
    }
}

fn parse_row(line: &[u8], file_name: &str) -> Option<Row> {
    if prefilter::is_progress_row(line) {
        return None;
    }
    let stripped = prefilter::strip_large_content(line);
    let stripped_entry = stripped.as_ref().and_then(|(json, stripped_bytes)| {
        let mut entry =
            parse_json::<Entry<'_>>(json).filter(|entry| entry.uuid.is_some() && entry.timestamp.is_some())?;
        let message = entry.message.as_mut().filter(|message| entry.r#type == "user" || message.usage.is_some())?;
        message.content.stripped_bytes = *stripped_bytes;
        message.content.has_call_ids_and_names().then_some(entry)
    });
    convert_entry(stripped_entry.or_else(|| parse_json(line))?, file_name)
}

fn convert_entry(entry: Entry<'_>, file_name: &str) -> Option<Row> {
    // A subagent's rows count only in its own log.
    let is_subagent = entry.is_sidechain == Some(true);
    if is_subagent && !file_name.starts_with("agent-") {
        return None;
    }
    let (mut calls, mut results, mut failed_calls) = (Vec::new(), Vec::new(), Vec::new());
    let (parent, mut contents) = (entry.get_parent_id(), Vec::new());
    let kind = match (entry.r#type, entry.message) {
        ("assistant", Some(message)) if message.model.as_deref() == Some("<synthetic>") => {
            contents.push(context::Content::Placeholder);
            RowKind::NoResponse
        }
        ("assistant", Some(message)) => {
            (calls, contents) = (message.content.list_calls(), message.content.list_note_calls());
            let response = message.into_response(entry.requested_model, entry.request_ref.or(entry.request_id));
            let calls = calls.iter().map(|(id, _)| id.clone()).collect();
            response.map_or(RowKind::Other, |response| RowKind::Response(Response { calls, ..response }))
        }
        ("user", Some(message)) => {
            let estimate;
            failed_calls = message.content.list_failed_calls();
            (estimate, results) = message.content.estimate_tokens();
            if entry.tool_use_result.is_some() || message.content.has_tool_result() {
                contents = entry
                    .tool_use_result
                    .filter(|_| failed_calls.is_empty())
                    .map(prompts::parse_tool_result)
                    .unwrap_or_default();
                RowKind::ToolResult(estimate)
            } else if entry.is_compact_summary == Some(true) {
                contents.push(context::Content::Summary(message.content.into_texts().join("\n")));
                RowKind::Attachment(estimate)
            } else if entry.is_meta == Some(true) {
                RowKind::Attachment(estimate)
            } else {
                let texts = Some(message.content.into_texts()).filter(|_| entry.prompt_source != Some("system"));
                contents.extend(texts.and_then(|texts| prompts::parse_prompt(texts, entry.origin)));
                RowKind::Prompt
            }
        }
        ("attachment", _) => {
            let attachment = entry.attachment?;
            match serde_json::from_str::<AttachmentHeader<'_>>(attachment.get()).map_or("", |it| it.r#type) {
                // The system prompt and a hook's raw output are logged, but not sent as messages.
                "prompt_snapshot" | "hook_success" => RowKind::Other,
                kind => {
                    contents = parse_attachment(kind, attachment).unwrap_or_default();
                    RowKind::Attachment(TokenEstimate::from_json(attachment))
                }
            }
        }
        ("api-request", _) => RowKind::Request,
        // Written at once. If the host is killed before it has logged the response, it rebuilds the call from this.
        ("call-started", _) => {
            contents.push(context::Content::CallStart);
            RowKind::Other
        }
        ("system", _) if entry.subtype == Some("compact_boundary") => {
            let metadata = entry.compact_metadata.unwrap_or_default();
            RowKind::Compaction(Compaction {
                tokens_before: metadata.pre_tokens,
                cause: Cause::from_flag(metadata.trigger.map(|trigger| trigger == "auto")),
                summary_id: None,
                retention: metadata.get_retention(),
            })
        }
        _ => RowKind::Other,
    };
    let link = entry.uuid.map(|id| ParentLink::new(id, parent));
    Some(Row {
        timestamp: parse_timestamp_millis(entry.timestamp),
        kind,
        link,
        copied_from: entry.request_session_id,
        is_subagent,
        calls,
        results,
        call_outcomes: failed_calls.into_iter().map(CallOutcome::Failed).collect(),
        contents,
        ..Row::default()
    })
}

fn parse_attachment(kind: &str, attachment: &RawValue) -> Option<Vec<context::Content>> {
    match kind {
        "hook_additional_context" => {
            let texts = serde_json::from_str::<HookContext>(attachment.get()).ok()?.content;
            Some(texts.into_iter().map(context::Content::Message).collect())
        }
        "queued_command" => {
            let command = serde_json::from_str::<QueuedCommand<'_>>(attachment.get()).ok()?;
            let is_prompt = command.command_mode.is_none_or(|mode| mode == "prompt") && command.is_meta != Some(true);
            is_prompt.then(|| Vec::from_iter(prompts::parse_prompt(command.prompt.into_texts(), command.origin)))
        }
        _ => None,
    }
}

impl Message<'_> {
    fn into_response(self, requested_model: Option<String>, request: Option<&str>) -> Option<Response> {
        // The top-level usage sums all iterations, including an advisor's; the context size is the last message's.
        let usage = self.usage.as_ref()?;
        let last =
            usage.iterations.iter().flatten().rfind(|it| it.r#type.as_deref() == Some("message")).unwrap_or(usage);
        // Output tokens are excluded, as in the host: `output_tokens` can be a placeholder.
        let tokens = sum_counts([last.input_tokens, last.cache_creation_input_tokens, last.cache_read_input_tokens]);
        let uncounted_output = last.output_tokens.unwrap_or_default();
        let parts = watch::Usage {
            input: usage.input_tokens,
            cache_read: usage.cache_read_input_tokens,
            cache_write: usage.cache_creation_input_tokens,
            output: usage.output_tokens,
        };
        // A gateway may give every response the same id.
        let request = request.map_or_else(|| tokens.to_string(), String::from);
        (tokens > 0).then(|| Response {
            id: self.id.map(|id| format!("{id} {request}")),
            tokens,
            uncounted_output_tokens: uncounted_output,
            model: requested_model.or(self.model),
            usage: parts,
            ..Response::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Generates strings that contain the patterns that `strip_large_content` searches for.
    fn generate_text() -> impl Strategy<Value = String> {
        let patterns = r#"\}\]\},"|\}\],"stop_reason":|,"toolUseResult":|"content":\[\{|"is_error":true|"tool_use"|;base64,|é\n\\"#;
        prop::collection::vec(
            prop_oneof![1 => prop::string::string_regex(patterns).unwrap(), 4 => "[a-z ]{400}"],
            0..12,
        )
        .prop_map(|parts| json!(parts.concat()).to_string())
    }

    fn generate_block() -> impl Strategy<Value = String> {
        let templates = prop::sample::select(vec![
            r#"{"tool_use_id":"a","type":"tool_result","content":TEXT,"is_error":false}"#,
            r#"{"tool_use_id":"b","type":"tool_result","content":[{"type":"text","text":TEXT}],"is_error":true}"#,
            r#"{"type":"tool_result","content":TEXT,"tool_use_id":"c"}"#,
            r#"{"type":"tool_use","id":"d","name":"Edit","input":{"edits":[{"old":TEXT}],"stop_reason":1}}"#,
            r#"{"type":"tool_use","input":{"text":TEXT},"id":"e","name":"Write"}"#,
            r#"{"type":"text","text":TEXT}"#,
            r#"{"type":"thinking","thinking":TEXT,"signature":"s"}"#,
        ]);
        (templates, generate_text()).prop_map(|(template, text)| template.replace("TEXT", &text))
    }

    proptest! {
        #![proptest_config(crate::seeded::build_config_with_cases(400))]

        #[test]
        fn stripped_row_parses_same_as_full_row(blocks in prop::collection::vec(generate_block(), 1..3), copy in generate_text()) {
            let (blocks, ids) = (blocks.join(","), r#""uuid":"u","timestamp":"2026-01-05T10:00:00Z""#);
            let usage = r#""stop_reason":null,"usage":{"input_tokens":9}"#;
            let mut line = format!(r#"{{"type":"assistant","message":{{"id":"m","content":[{blocks}],{usage}}},{ids}}}"#);
            if blocks.contains("tool_result") {
                line = format!(r#"{{"type":"user","message":{{"role":"user","content":[{blocks}]}},{ids},"toolUseResult":{copy}}}"#);
            }
            let (mut stripped, full) = (parse_row(line.as_bytes(), "").unwrap(), convert_entry(parse_json(line.as_bytes()).unwrap(), "").unwrap());
            // The stripped estimate includes a few bytes of the block's other keys, and never undercounts.
            if let (RowKind::ToolResult(estimate), RowKind::ToolResult(exact)) = (&stripped.kind, &full.kind) {
                prop_assert!(estimate.is_approximate == exact.is_approximate && estimate.tokens + 30 >= exact.tokens);
                stripped.kind = full.kind.clone();
                stripped.results.iter_mut().zip(&full.results).for_each(|(result, exact)| result.1 = exact.1);
            }
            prop_assert_eq!(stripped, full);
        }
    }
}
