//! Extracts prompts, edits, answers and hook messages from the rows of a Codex rollout.

use std::collections::BTreeMap;

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::context::Content;
use crate::tools::{self, Tool};

const QUESTION_TOOL: &str = "request_user_input";
/// The text of `/init` is logged like a typed prompt.
const INIT_PROMPT_PREFIX: &str = "Generate a file named AGENTS.md that serves as a contributor guide";

/// The fields of a payload, or of its `item`, that can contain such text.
#[derive(Default, Deserialize)]
struct Fields<'a> {
    r#type: Option<&'a str>,
    id: Option<String>,
    role: Option<&'a str>,
    status: Option<&'a str>,
    success: Option<bool>,
    message: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    changes: Option<BTreeMap<String, Change>>,
    name: Option<&'a str>,
    tool: Option<&'a str>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    author: Option<String>,
    recipient: Option<String>,
    num_turns: Option<usize>,
    #[serde(borrow)]
    item: Option<Box<Fields<'a>>>,
    #[serde(borrow)]
    replacement_history: Option<Vec<Fields<'a>>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    payload: Fields<'a>,
}

#[derive(Deserialize)]
struct Change {
    move_path: Option<String>,
}

#[derive(Deserialize)]
struct ContentPart {
    text: Option<String>,
    /// A message between agents. It is plain text if the provider does not encrypt.
    encrypted_content: Option<String>,
}

/// Looks only at the start of `row`, where the host writes the row's types.
pub fn lacks_contents(row: &[u8]) -> bool {
    const HEAD_BYTES: usize = 400;
    const BULK_TYPES: [&[u8]; 7] = [
        b"reasoning\"",
        b"custom_tool_call",
        b"token_count\"",
        b"exec_command_end\"",
        b"additional_tools\"",
        b"agent_reasoning\"",
        b"task_",
    ];
    let head = &row[..row.len().min(HEAD_BYTES)];
    let find_after = |key: &[u8]| memmem::find(head, key).map(|index| &head[index + key.len()..]);
    let Some(kind) = find_after(br#""payload":{"type":""#) else {
        return find_after(br#""type":"token_usage_record""#).is_some();
    };
    let item = find_after(br#""item":{"type":""#).unwrap_or_default();
    BULK_TYPES.iter().any(|name| kind.starts_with(name))
        || (kind.starts_with(b"function_call\"")
            && find_after(b"\"name\":").is_some()
            && find_after(QUESTION_TOOL.as_bytes()).is_none())
        || (kind.starts_with(b"function_call_output")
            && find_after(b"\"output\":").is_some()
            && find_after(b"answers").is_none())
        || (kind.starts_with(b"message\"") && find_after(br#""role":"assistant""#).is_some())
        || [&b"CommandExecution"[..], b"AgentMessage", b"Reasoning"].iter().any(|name| item.starts_with(name))
}

pub fn parse_contents(row: &[u8]) -> Vec<Content> {
    let entry = Some(row).filter(|row| !lacks_contents(row)).and_then(crate::log::parse_json::<Entry<'_>>);
    entry.and_then(|Entry { r#type, payload }| convert_payload(r#type, payload)).unwrap_or_default()
}

fn convert_payload(row_type: &str, payload: Fields<'_>) -> Option<Vec<Content>> {
    // A rollback counts `/init` as a prompt.
    let to_prompt = |text: String| {
        Some(vec![Content::Prompt(if text.starts_with(INIT_PROMPT_PREFIX) { "/init".into() } else { text })])
    };
    match (row_type, payload.r#type) {
        ("compacted", _) => {
            let retained = payload.replacement_history.iter().flatten().flat_map(Fields::list_texts);
            Some(vec![Content::Summary(Vec::from_iter(payload.message.into_iter().chain(retained)).join("\n"))])
        }
        ("event_msg", Some("item_completed")) => convert_payload("item", *payload.item?),
        ("event_msg", Some("user_message")) => to_prompt(payload.message?),
        ("item", Some("UserMessage")) => to_prompt(payload.list_texts().join("\n")),
        ("event_msg", Some("thread_rolled_back")) => Some(vec![Content::Rollback(payload.num_turns?)]),
        ("event_msg", Some("patch_apply_end")) | ("item", Some("FileChange")) => {
            let changes = payload.changes.filter(|_| payload.success.unwrap_or(payload.status == Some("completed")))?;
            Some(changes.into_iter().map(|(path, change)| Content::Edit(change.move_path.unwrap_or(path))).collect())
        }
        ("item", Some("McpToolCall")) if payload.tool == Some(Tool::TokenWatch.name()) => {
            Some(vec![tools::parse_note_call(payload.id?, payload.arguments?)?])
        }
        ("response_item", Some("function_call")) if payload.name == Some(QUESTION_TOOL) => {
            let to_question = |it: &Value| {
                Some(Content::Question { key: it["id"].as_str()?.into(), text: it["question"].as_str()?.into() })
            };
            Some(
                decode_json_string(payload.arguments?)?["questions"]
                    .as_array()?
                    .iter()
                    .filter_map(to_question)
                    .collect(),
            )
        }
        ("response_item", Some("function_call_output")) => {
            let to_answer = |(key, answer): (&String, &Value)| {
                let text = Vec::from_iter(answer["answers"].as_array()?.iter().filter_map(Value::as_str)).join(", ");
                Some(Content::Answer { key: key.clone(), text })
            };
            Some(decode_json_string(payload.output?)?["answers"].as_object()?.iter().filter_map(to_answer).collect())
        }
        // Agents are named by paths, so a task goes from a path to a longer one.
        ("response_item", Some("agent_message"))
            if payload.recipient.as_ref()?.starts_with(payload.author.as_ref()?) =>
        {
            Some(vec![Content::Task(payload.list_texts().concat().split_once("Payload:\n")?.1.into())])
        }
        ("response_item", Some("message")) if payload.role == Some("developer") => {
            Some(payload.list_texts().into_iter().map(Content::Message).collect())
        }
        ("response_item", Some("message")) if payload.role == Some("user") => {
            Some(payload.list_texts().iter().filter_map(|text| parse_generated_message(text)).collect())
        }
        _ => None,
    }
}

/// The reason of a `Stop` hook and the output of a shell escape are XML elements in the user's role.
fn parse_generated_message(text: &str) -> Option<Content> {
    if let Some(element) = text.strip_prefix("<hook_prompt") {
        let (_, reason) = element.strip_suffix("</hook_prompt>")?.split_once('>')?;
        return Some(Content::Message(quick_xml::escape::unescape(reason).ok()?.into_owned()));
    }
    let (_, output) = text.strip_prefix("<user_shell_command>")?.split_once("Output:\n")?;
    Some(Content::ShellOutput(output.rsplit_once("</result>")?.0.into()))
}

fn decode_json_string(json: &RawValue) -> Option<Value> {
    serde_json::from_str(&serde_json::from_str::<String>(json.get()).ok()?).ok()
}

impl Fields<'_> {
    fn list_texts(&self) -> Vec<String> {
        let parts = self.content.and_then(|json| serde_json::from_str::<Vec<ContentPart>>(json.get()).ok());
        let is_plain_text = |text: &String| text.contains(' ');
        parts
            .into_iter()
            .flatten()
            .filter_map(|part| part.text.or(part.encrypted_content.filter(is_plain_text)))
            .collect()
    }
}
