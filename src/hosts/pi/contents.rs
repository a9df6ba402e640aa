//! Extracts prompts, edits, notes and extension messages from the entries of a Pi session.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::log::{Entry, Message};
use crate::context::Content;
use crate::digest::hash_text;
use crate::tools::{self, Tool};

const EDIT_TOOLS: [&str; 2] = ["edit", "write"];

/// A content block, or a call that another tool has made.
#[derive(Deserialize)]
struct Block<'a> {
    id: Option<String>,
    name: Option<String>,
    status: Option<&'a str>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct NestedCalls<'a> {
    #[serde(borrow)]
    calls: Vec<Block<'a>>,
}

#[derive(Deserialize)]
struct EditArguments {
    path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StateEntry {
    inserted_text: String,
}

/// What the user typed for the prompt `entry_id`. `typed` is absent if an extension sent that prompt.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InputEntry {
    entry_id: String,
    typed: Option<String>,
}

pub fn list_contents(entry: &Entry<'_>) -> Vec<Content> {
    let content = match (entry.r#type, entry.custom_type.as_deref(), &entry.message) {
        // A compaction never keeps a result without its call, so this row needs no placeholder.
        ("message", _, Some(message)) if message.role == "toolResult" => return parse_tool_result(message),
        ("message", _, Some(message)) if message.role == "assistant" => {
            return parse_tool_calls(message).chain([Content::Placeholder]).collect();
        }
        ("message", _, Some(message)) if message.role == "user" => join_texts(message.content).map(parse_prompt),
        ("message", _, Some(message)) if message.role == "bashExecution" => {
            decode_json(message.output).filter(|_| message.exclude_from_context != Some(true)).map(Content::ShellOutput)
        }
        ("compaction", ..) => decode_json(entry.summary).map(Content::Summary),
        ("custom_message", ..) => join_texts(entry.content).map(Content::Message),
        ("custom", Some("token-aware"), _) => {
            decode_json(entry.data).map(|StateEntry { inserted_text }| Content::Message(inserted_text))
        }
        ("custom", Some("token-aware-input"), _) => decode_json(entry.data).map(build_correction),
        _ => None,
    };
    vec![content.unwrap_or(Content::Placeholder)]
}

/// Pi puts the body of a skill, or the files named by `@PATH` arguments, before the typed text.
fn parse_prompt(text: String) -> Content {
    if let Some((name, rest)) = text.strip_prefix("<skill name=\"").and_then(|rest| rest.split_once('"')) {
        let arguments = rest.rsplit_once("\n</skill>").map_or("", |(_, arguments)| arguments.trim());
        return Content::from_command(&format!("/skill:{name} {arguments}"));
    }
    let after_files = text.strip_prefix("<file name=\"").and_then(|rest| rest.rsplit_once("</file>"));
    Content::Prompt(after_files.map_or(text.as_str(), |(_, typed)| typed.trim_start()).into())
}

fn build_correction(InputEntry { entry_id, typed }: InputEntry) -> Content {
    let replacement = match typed {
        Some(command) if command.starts_with('/') => Content::from_command(&command),
        Some(text) => parse_prompt(text),
        None => Content::Placeholder,
    };
    Content::PromptCorrection { row_id: hash_text(&entry_id), replacement: replacement.into() }
}

fn parse_tool_calls<'a>(message: &Message<'a>) -> impl Iterator<Item = Content> + use<'a> {
    let content = message.content.filter(|_| !matches!(message.stop_reason, Some("aborted" | "error")));
    decode_json::<Vec<Block<'_>>>(content).into_iter().flatten().filter_map(parse_call)
}

fn parse_call(Block { id, name, arguments, .. }: Block<'_>) -> Option<Content> {
    let (call_id, name) = (id?, name?);
    if name == Tool::TokenWatch.name() {
        return tools::parse_note_call(call_id, arguments?);
    }
    let EditArguments { path } = decode_json(arguments.filter(|_| EDIT_TOOLS.contains(&name.as_str())))?;
    // Pi's tools ignore a leading `@`.
    Some(Content::EditCall { call_id, path: path.strip_prefix('@').unwrap_or(&path).into() })
}

fn parse_tool_result(message: &Message<'_>) -> Vec<Content> {
    let calls = decode_json::<NestedCalls<'_>>(message.nested_calls).into_iter().flat_map(|nested| nested.calls);
    let nested = calls.filter(|call| call.status == Some("ok")).filter_map(parse_call).map(|content| match content {
        Content::EditCall { path, .. } => Content::Edit(path),
        content => content,
    });
    let outcome = message.tool_call_id.clone().zip(message.tool_name.as_deref()).and_then(|(id, name)| {
        if message.is_error == Some(true) {
            (name == Tool::TokenWatch.name()).then_some(Content::CallFailure(id))
        } else {
            EDIT_TOOLS.contains(&name).then_some(Content::EditSuccess(id))
        }
    });
    nested.chain(outcome).collect()
}

/// `content` is a string or a list of blocks.
fn join_texts(content: Option<&RawValue>) -> Option<String> {
    decode_json(content).or_else(|| {
        let texts = decode_json::<Vec<Block<'_>>>(content)?.into_iter().filter_map(|it| decode_json::<String>(it.text));
        texts.reduce(|joined, text| format!("{joined}\n{text}"))
    })
}

fn decode_json<'a, T: Deserialize<'a>>(json: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::context::ContextView;
    use crate::log::Conversation;

    /// A row's id is its index. Its parent is the previous row, unless it has a `parentId`.
    fn build_view(rows: impl IntoIterator<Item = Value>) -> ContextView {
        let parse_row = |(index, mut row): (usize, Value)| {
            row["id"] = index.to_string().into();
            let parent = index.checked_sub(1).map(|parent| parent.to_string());
            row.as_object_mut().unwrap().entry("parentId").or_insert(parent.into());
            super::super::log::FORMAT.parse_row(row.to_string().as_bytes(), "").unwrap()
        };
        let mut rows = Vec::from_iter(rows.into_iter().enumerate().map(parse_row));
        Conversation::from_reversed_rows(|_| rows.pop()).into_view(false)
    }

    fn make_message(message: Value) -> Value {
        json!({ "type": "message", "message": message })
    }

    fn make_prompt(text: &str) -> Value {
        make_message(json!({ "role": "user", "content": [{ "type": "text", "text": text }] }))
    }

    fn make_call(id: &str, name: &str, arguments: Value) -> Value {
        let content = json!([{ "type": "toolCall", "id": id, "name": name, "arguments": arguments }]);
        make_message(json!({ "role": "assistant", "usage": { "totalTokens": 9 }, "content": content }))
    }

    fn make_result(id: &str, name: &str, is_error: bool) -> Value {
        make_message(json!({ "role": "toolResult", "toolCallId": id, "toolName": name, "isError": is_error }))
    }

    fn make_compaction(first_kept: Option<&str>) -> Value {
        json!({ "type": "compaction", "summary": "Goal: add a cart.", "firstKeptEntryId": first_kept })
    }

    #[test]
    fn compaction_keeps_summary_and_entries_from_first_kept() {
        let prompts = ["add a cart", "never touch vendor"].map(make_prompt);
        let tail = [json!({ "type": "model_change" }), make_prompt("use tabs"), make_compaction(Some("2"))];
        let view = build_view(prompts.into_iter().chain(tail));
        let expected = [("add a cart", true), ("never touch vendor", false), ("use tabs", true)];
        assert_eq!(view.build_inventory("".as_ref()).prompts, expected);
    }

    #[test]
    fn only_successful_calls_are_edits_or_notes() {
        let mut nested = make_result("f", "script", true);
        nested["message"]["nestedCalls"] = json!({ "calls": [
            { "id": "g", "name": "write", "arguments": { "path": "nested" }, "status": "ok" },
            { "id": "h", "name": "write", "arguments": { "path": "refused" }, "status": "error" },
        ] });
        let view = build_view([
            make_call("a", "write", json!({ "path": "@/app/written" })),
            make_result("a", "write", false),
            make_call("b", "edit", json!({ "path": "failed" })),
            make_result("b", "edit", true),
            make_call("c", "edit", json!({ "path": "interrupted" })),
            make_call("d", "token_watch", json!({ "note": "saved" })),
            make_call("e", "token_watch", json!({ "note": "denied" })),
            make_result("e", "token_watch", true),
            nested,
            make_compaction(None),
        ]);
        assert_eq!(Vec::from_iter(view.build_inventory("/app".as_ref()).iter_missing_files()), ["nested", "written"]);
        assert_eq!(view.find_note().unwrap().0, "saved");
    }

    #[test]
    fn generated_text_is_neither_prompt_nor_pin() {
        let make_input = |data| json!({ "type": "custom", "customType": "token-aware-input", "data": data });
        let view = build_view([
            make_prompt("pin: from an extension"),
            make_prompt("pin: from a template"),
            make_prompt("<skill name=\"ship\" location=\"x\">\nthe body\n</skill>\n\nwithout a tag"),
            make_prompt("<file name=\"a\">\nthe file\n</file>\nexplain this"),
            make_input(json!({ "entryId": "0" })),
            make_input(json!({ "entryId": "1", "typed": "/review the cart" })),
        ]);
        let inventory = view.build_inventory("".as_ref());
        let prompts = Vec::from_iter(inventory.prompts.iter().map(|(text, _)| *text));
        assert_eq!(prompts, ["/review the cart", "/skill:ship without a tag", "explain this"]);
        assert!(inventory.pins.list().is_empty());
    }

    #[test]
    fn export_has_pins_only_as_output_of_user_command() {
        let export = crate::context::export::format_export(&["use tabs".into()], None, &Default::default());
        let count_pins = |message| build_view([make_message(message)]).build_inventory("".as_ref()).pins.list().len();
        assert_eq!(count_pins(json!({ "role": "bashExecution", "output": export })), 1);
        assert_eq!(count_pins(json!({ "role": "bashExecution", "output": export, "excludeFromContext": true })), 0);
        assert_eq!(count_pins(json!({ "role": "toolResult", "toolName": "bash", "content": export })), 0);
    }

    #[test]
    fn notices_are_read_from_messages_and_state_entries() {
        let view = build_view([
            json!({ "type": "custom_message", "customType": "token-aware", "content": "stored" }),
            json!({ "type": "custom", "customType": "token-aware", "data": { "insertedText": "inserted" } }),
            json!({ "type": "custom", "customType": "token-aware", "data": { "notice": { "text": "queued" } } }),
        ]);
        assert_eq!(Vec::from_iter(view.iter_retained_messages()), ["stored", "inserted"]);
    }

    #[test]
    fn branch_from_any_entry_abandons_later_prompts_and_compactions() {
        let view = build_view([
            make_prompt("use tabs"),
            make_call("a", "bash", json!({})),
            make_result("a", "bash", false),
            make_compaction(None),
            make_prompt("abandoned prompt"),
            make_call("b", "bash", json!({})),
            json!({ "type": "branch_summary", "summary": "other work", "parentId": "2" }),
            make_call("c", "bash", json!({})),
        ]);
        assert_eq!(view.build_inventory("".as_ref()).prompts, [("use tabs", true)]);
    }
}
