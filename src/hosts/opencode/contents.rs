//! Extracts prompts, edits, answers, notes and our notices from the parts of an OpenCode message.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::log::Part;
use crate::context::Content;
use crate::tools::{self, Tool};
use crate::watch::Millis;

/// The keys that our plugin adds to a part's metadata.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginMetadata {
    token_aware: Option<StoredMetadata>,
    /// What the user typed, on a part that a command has expanded to.
    token_aware_command: Option<String>,
}

#[derive(Deserialize)]
struct StoredMetadata {
    notices: Vec<String>,
    created: Millis,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditedFile {
    file_path: String,
    move_path: Option<String>,
}

#[derive(Deserialize)]
struct PatchMetadata {
    files: Vec<EditedFile>,
}

#[derive(Deserialize)]
struct QuestionInput {
    questions: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    question: String,
}

#[derive(Deserialize)]
struct QuestionMetadata {
    answers: Vec<Vec<String>>,
}

pub fn parse_prompt(parts: &[Part<'_>]) -> Option<Content> {
    let command = parts.iter().find_map(|part| decode_json::<PluginMetadata>(part.metadata)?.token_aware_command);
    if let Some(command) = command {
        return Some(Content::from_command(&command));
    }
    let text = join_texts(parts.iter().filter(|part| part.synthetic != Some(true) && part.ignored != Some(true)))?;
    Some(Content::Prompt(unquote_argument(&text).unwrap_or(text)))
}

/// `opencode run` puts an argument that contains a space in quotes, and escapes the quotes inside it.
fn unquote_argument(text: &str) -> Option<String> {
    let inner = text.trim_end().strip_prefix('"')?.strip_suffix('"')?;
    (inner.matches('"').count() == inner.matches("\\\"").count()).then(|| inner.replace("\\\"", "\""))
}

pub fn join_texts<'a>(parts: impl Iterator<Item = &'a Part<'a>>) -> Option<String> {
    let texts = parts.filter(|part| part.r#type == "text").filter_map(|part| decode_json::<String>(part.text));
    texts.reduce(|joined, text| format!("{joined}\n{text}"))
}

/// A user's `!` command is an assistant message with one part. A model's response also has a `step-start` part.
pub fn parse_shell_output(parts: &[Part<'_>]) -> Option<Content> {
    let [Part { tool: Some(tool), state: Some(state), .. }] = parts else { return None };
    decode_json(state.output.filter(|_| tool == "bash")).map(Content::ShellOutput)
}

pub fn parse_tool_parts(parts: &[Part<'_>]) -> Vec<Content> {
    parts.iter().filter_map(parse_tool_part).flatten().collect()
}

fn parse_tool_part(part: &Part<'_>) -> Option<Vec<Content>> {
    let state = part.state.as_ref().filter(|state| state.status == Some("completed"))?;
    let to_edit = |file: EditedFile| Content::Edit(file.move_path.unwrap_or(file.file_path));
    match part.tool.as_deref()? {
        "edit" | "multiedit" | "write" => Some(vec![to_edit(decode_json(state.input)?)]),
        "apply_patch" => Some(decode_json::<PatchMetadata>(state.metadata)?.files.into_iter().map(to_edit).collect()),
        "question" => {
            let (QuestionInput { questions }, QuestionMetadata { answers }) =
                (decode_json(state.input)?, decode_json(state.metadata)?);
            let answered = questions.into_iter().zip(answers).filter(|(_, labels)| !labels.is_empty());
            Some(answered.map(|(it, labels)| Content::Answer { key: it.question, text: labels.join(", ") }).collect())
        }
        name if name == Tool::TokenWatch.name() => {
            Some(vec![tools::parse_note_call(part.call_id.clone().unwrap_or_default(), state.input?)?])
        }
        _ => None,
    }
}

/// `created` is the message's creation time. A copy of a prompt has another one, and its notices are not sent.
pub fn list_notices(parts: &[Part<'_>], created: Millis) -> impl Iterator<Item = Content> {
    let metadata = parts.iter().map(|part| part.state.as_ref().map_or(part.metadata, |state| state.metadata));
    let stored = metadata.filter_map(|json| decode_json::<PluginMetadata>(json)?.token_aware);
    stored.filter(move |it| it.created == created).flat_map(|it| it.notices).map(Content::Message)
}

fn decode_json<'a, T: Deserialize<'a>>(json: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(json?.get()).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::context::ContextView;
    use crate::log::Conversation;

    /// A message's id and creation time are its index.
    fn build_view(messages: impl IntoIterator<Item = Value>) -> ContextView {
        let parse_row = |(index, mut message): (usize, Value)| {
            (message["info"]["id"], message["info"]["time"]) = (index.to_string().into(), json!({ "created": index }));
            super::super::log::FORMAT.parse_row(message.to_string().as_bytes(), "").unwrap()
        };
        let mut rows = Vec::from_iter(messages.into_iter().enumerate().map(parse_row));
        Conversation::from_reversed_rows(|_| rows.pop()).into_view(false)
    }

    fn make_user_message(part: Value) -> Value {
        json!({ "info": { "role": "user" }, "parts": [part] })
    }

    fn make_prompt(text: &str) -> Value {
        make_user_message(json!({ "type": "text", "text": text }))
    }

    fn make_request(tail_start_id: Option<&str>) -> Value {
        make_user_message(json!({ "type": "compaction", "auto": true, "tail_start_id": tail_start_id }))
    }

    fn make_summary(parent_id: &str) -> Value {
        let info = json!({ "role": "assistant", "summary": true, "finish": "stop", "parentID": parent_id });
        json!({ "info": info, "parts": [{ "type": "text", "text": "Goal: add a cart." }] })
    }

    fn make_call(tool: &str, state: Value) -> Value {
        let parts = json!([{ "type": "step-start" }, { "type": "tool", "tool": tool, "state": state }]);
        json!({ "info": { "role": "assistant" }, "parts": parts })
    }

    #[test]
    fn summary_removes_what_its_request_says() {
        let list_missing_prompts = |later: Vec<Value>| {
            let view = build_view(["add a cart", "no tags", "use tabs"].map(make_prompt).into_iter().chain(later));
            Vec::from_iter(view.build_inventory("".as_ref()).iter_missing_prompts().map(String::from))
        };
        assert_eq!(list_missing_prompts(vec![make_request(None), make_summary("3")]), ["no tags", "use tabs"]);
        assert_eq!(list_missing_prompts(vec![make_request(Some("2")), make_summary("3")]), ["no tags"]);
        assert!(list_missing_prompts(vec![make_request(None), make_prompt("go"), make_summary("4")]).is_empty());
        let resumed = vec![make_request(Some("2")), make_prompt("go"), make_summary("4")];
        assert_eq!(list_missing_prompts(resumed), ["no tags"]);
    }

    #[test]
    fn completed_calls_give_edits_answers_and_note() {
        let questions = json!({ "questions": [{ "question": "Which?" }, { "question": "Skipped?" }] });
        let files = json!({ "files": [{ "filePath": "/app/old", "movePath": "/app/moved" }] });
        let view = build_view([
            make_call("write", json!({ "status": "completed", "input": { "filePath": "/app/written" } })),
            make_call("edit", json!({ "status": "error", "input": { "filePath": "/app/failed" } })),
            make_call("apply_patch", json!({ "status": "completed", "metadata": files })),
            make_call(
                "question",
                json!({ "status": "completed", "input": questions, "metadata": { "answers": [["A", "B"], []] } }),
            ),
            make_call("token_watch", json!({ "status": "completed", "input": { "note": "saved" } })),
            make_call("token_watch", json!({ "status": "error", "input": { "note": "denied" } })),
        ]);
        let inventory = view.build_inventory("/app".as_ref());
        assert_eq!(inventory.files, [("moved".into(), true), ("written".into(), true)]);
        assert_eq!(inventory.prompts, [("Question: Which?\nAnswer: A, B", true)]);
        assert_eq!(view.find_note().unwrap().0, "saved");
    }

    #[test]
    fn only_typed_text_is_prompt_or_pin() {
        let metadata = json!({ "tokenAwareCommand": "/review the cart" });
        let view = build_view([
            make_user_message(json!({ "type": "text", "text": "pin: synthetic text", "synthetic": true })),
            make_user_message(json!({ "type": "text", "text": "pin: ignored text", "ignored": true })),
            make_user_message(json!({ "type": "text", "text": "pin: a template", "metadata": metadata })),
            make_prompt(r#""pin: say \"done\"""#),
            make_prompt(r#""a b" or "c d""#),
        ]);
        let inventory = view.build_inventory("".as_ref());
        assert_eq!(inventory.prompts, [("/review the cart", true), (r#""a b" or "c d""#, true)]);
        assert_eq!(inventory.pins.list(), [r#"say "done""#]);
    }

    #[test]
    fn export_has_pins_only_as_output_of_user_command() {
        let export = crate::context::export::format_export(&["use tabs".into()], None, &Default::default());
        let count_pins = |message| build_view([message]).build_inventory("".as_ref()).pins.list().len();
        let mut call = make_call("bash", json!({ "status": "completed", "output": export }));
        assert_eq!(count_pins(call.clone()), 0);
        call["parts"].as_array_mut().unwrap().remove(0);
        assert_eq!(count_pins(call), 1);
    }

    #[test]
    fn notices_of_copied_prompt_are_ignored() {
        let metadata = json!({ "tokenAware": { "notices": ["sent"], "created": 0 } });
        let prompt = make_user_message(json!({ "type": "text", "text": "", "synthetic": true, "metadata": metadata }));
        assert_eq!(Vec::from_iter(build_view([prompt.clone(), prompt]).iter_retained_messages()), ["sent"]);
    }
}
