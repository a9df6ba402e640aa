//! Tells what the user typed from the other text that Claude Code logs in the user's role.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::context::Content;

/// The host writes these itself. Older releases mark them in no other way.
const GENERATED_PREFIXES: [&str; 11] = [
    "<command-name>",
    "<local-command-",
    "<bash-input>",
    "<bash-stderr>",
    "<task-notification>",
    "<teammate-message",
    "<system-reminder>",
    "<user-prompt-submit-hook>",
    "<ide_",
    "[Request interrupted by user",
    "[Image: source:",
];

/// Who a prompt came from.
#[derive(Clone, Copy, Deserialize)]
pub struct Origin<'a> {
    kind: &'a str,
}

/// The fields of a `toolUseResult` that show an edit, or the user's answers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolUseResult {
    file_path: Option<String>,
    structured_patch: Option<IgnoredAny>,
    #[serde(rename = "notebook_path")]
    notebook_path: Option<String>,
    /// `NotebookEdit` reports a failure here.
    error: Option<String>,
    questions: Option<IgnoredAny>,
    #[serde(default)]
    answers: BTreeMap<String, String>,
}

/// `texts` are the text blocks of one message. A headless or older session's prompt has no `origin`.
pub fn parse_prompt(texts: Vec<String>, origin: Option<Origin<'_>>) -> Option<Content> {
    let first = texts.first().filter(|_| origin.is_none_or(|origin| origin.kind == "human"))?;
    if first.starts_with("<bash-stdout>") {
        let output = find_element(first, "bash-stdout")?;
        return Some(Content::ShellOutput(quick_xml::escape::unescape(output).unwrap_or(output.into()).into_owned()));
    }
    // A built-in command starts with `<command-name>` instead. Its arguments are settings, not instructions.
    if first.starts_with("<command-message>") {
        let arguments = remove_paste_tags(find_element(first, "command-args")?);
        let content = Content::from_command(&format!("{} {arguments}", find_element(first, "command-name")?));
        return Some(content).filter(|content| *content != Content::Placeholder);
    }
    let is_typed = |text: &String| !GENERATED_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
    let typed = texts.into_iter().filter(is_typed).reduce(|joined, text| format!("{joined}\n{text}"))?;
    Some(Content::Prompt(remove_paste_tags(&typed)))
}

/// The host puts pasted text between the lines `<pasted_content id="ID">` and `</pasted_content id="ID">`.
fn remove_paste_tags(text: &str) -> String {
    let is_tag = |line: &str| {
        let rest = line.strip_prefix("<pasted_content id=\"").or(line.strip_prefix("</pasted_content id=\""));
        rest.and_then(|rest| rest.trim_end().strip_suffix("\">"))
            .is_some_and(|id| id.chars().all(char::is_alphanumeric))
    };
    let untagged = String::from_iter(text.split_inclusive('\n').filter(|line| !is_tag(line)));
    if untagged.len() == text.len() { untagged } else { untagged.trim().into() }
}

pub fn parse_tool_result(result: &RawValue) -> Vec<Content> {
    let result = Some(result.get()).filter(|json| json.starts_with('{'));
    let Some(result) = result.and_then(|json| serde_json::from_str::<ToolUseResult>(json).ok()) else {
        return Vec::new();
    };
    let notebook = result.notebook_path.filter(|_| result.error.is_none_or(|error| error.is_empty()));
    let edit = result.structured_patch.and(result.file_path).or(notebook).map(Content::Edit);
    let answers = result.answers.into_iter().filter(|_| result.questions.is_some());
    edit.into_iter().chain(answers.map(|(key, text)| Content::Answer { key, text })).collect()
}

/// The part of a summary agent's answer that the host puts in the context.
pub fn extract_summary(answer: &str) -> String {
    let analysis =
        answer.split_once("<analysis>").and_then(|(before, rest)| Some((before, rest.split_once("</analysis>")?.1)));
    analysis.map_or(answer.into(), |(before, after)| [before, after].concat())
}

fn find_element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.rsplit_once(&format!("</{name}>"))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paste_tags_are_removed() {
        let paste = "\n\n<pasted_content id=\"ab12\">\npin: use tabs\n</pasted_content id=\"ab12\">\n";
        assert_eq!(parse_prompt(vec![paste.into()], None), Some(Content::Prompt("pin: use tabs".into())));
        let expected = Content::Prompt("before\n\npin: use tabs\nafter".into());
        assert_eq!(parse_prompt(vec![format!("before{paste}after")], None), Some(expected));
    }

    #[test]
    fn command_needs_one_argument() {
        let start = "<command-message>fix</command-message>\n<command-name>/fix</command-name>\n";
        let parse_command = |it: &str| parse_prompt(vec![format!("{start}<command-args>{it}</command-args>")], None);
        assert_eq!(["PROJ-1234", " "].map(parse_command), [Some(Content::Task("/fix PROJ-1234".into())), None]);
    }
}
