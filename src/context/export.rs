//! The text that carries a task to a fresh agent. It is a format, not policy wording: a later session parses it.

use super::text::quote_text;
use super::{RestoredItems, text};

const FIRST_LINE: &str = "Task handoff, exported by token-aware from an earlier session.";
const PINS_HEADING: &str = "Instructions that I have pinned. They still apply:";
const NOTE_HEADING: &str = "The note of the agent that worked on it.";
const FILES_HEADING: &str = "Files that it edited, newest first:";
const PROMPTS_HEADING: &str = "My prompts in that session, oldest first";

/// The contents of a prompt that starts with an export.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Export {
    pub pins: Vec<String>,
    /// Oldest first. The note follows the first prompt, with its heading, since the user did not write it.
    pub prompts: Vec<String>,
    /// Newest first.
    pub paths: Vec<String>,
    /// The length of the export in bytes. The rest of the prompt is not part of it.
    pub length: usize,
}

/// `note` is the earlier agent's note, and the number of prompts since.
pub fn format_export(pins: &[String], note: Option<(&str, usize)>, items: &RestoredItems) -> String {
    let quote_all = |texts: &[String]| Vec::from_iter(texts.iter().map(|text| quote_text(text))).join("\n\n");
    let mut sections = vec![FIRST_LINE.to_owned()];
    if !pins.is_empty() {
        sections.push(format!("{PINS_HEADING}\n{}", quote_all(pins)));
    }
    if let Some((note, newer_prompt_count)) = note {
        let caveat = if newer_prompt_count > 0 { " My last prompts below are newer, and take precedence." } else { "" };
        sections.push(format!("{NOTE_HEADING}{caveat}\n{}", quote_text(note)));
    }
    if !items.files.is_empty() {
        let paths = Vec::from_iter(items.files.iter().map(|path| text::escape_path(path)));
        sections.push(format!("{FILES_HEADING} {}", paths.join(", ")));
    }
    if !items.prompts.is_empty() {
        let omitted = Some(items.omitted_prompt_count).filter(|count| *count > 0).map(|it| format!(" ({it} omitted)"));
        sections.push(format!(
            "{PROMPTS_HEADING}{}. They are history, not new requests: do not redo finished work, and an approval \
             among them applied only then. Their standing instructions still apply.\n{}",
            omitted.unwrap_or_default(),
            quote_all(&items.prompts)
        ));
    }
    sections.join("\n\n")
}

pub fn is_export(text: &str) -> bool {
    text.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}').starts_with(FIRST_LINE)
}

/// `None` if `text` is not an export. The export ends at the first line that is neither a heading nor quoted.
pub(super) fn parse_export(text: &str) -> Option<Export> {
    let (before, rest) = Some(text).filter(|text| is_export(text))?.split_once(FIRST_LINE)?;
    let mut export = Export { length: before.len() + FIRST_LINE.len(), ..Export::default() };
    // Each quotation, with the heading of its section.
    let (mut quotations, mut heading, mut is_in_quotation) = (Vec::<(&str, Vec<&str>)>::new(), "", false);
    for raw_line in rest.split_inclusive('\n') {
        let line = raw_line.trim_end();
        let quoted = line.strip_prefix("> ").or(line.strip_prefix('>')).filter(|_| !heading.is_empty());
        if let Some(quoted) = quoted {
            match quotations.last_mut().filter(|_| is_in_quotation) {
                Some((_, lines)) => lines.push(quoted),
                None => quotations.push((heading, vec![quoted])),
            }
        } else if [PINS_HEADING, NOTE_HEADING, PROMPTS_HEADING].iter().any(|it| line.starts_with(it)) {
            heading = line;
        } else if let Some(list) = line.strip_prefix(FILES_HEADING) {
            (heading, export.paths) = ("", text::parse_paths(list));
        } else if !line.is_empty() {
            break;
        }
        is_in_quotation = quoted.is_some();
        export.length += raw_line.len();
    }
    let list_quotations = |prefix: &'static str| {
        quotations
            .iter()
            .filter(move |(heading, _)| heading.starts_with(prefix))
            .map(|(it, lines)| (it, lines.join("\n")))
    };
    export.pins.extend(list_quotations(PINS_HEADING).map(|(_, text)| text));
    let mut prompts = list_quotations(PROMPTS_HEADING).map(|(_, text)| text);
    let note = list_quotations(NOTE_HEADING).map(|(heading, text)| format!("{heading}\n{text}"));
    export.prompts.extend(prompts.next().into_iter().chain(note).chain(prompts));
    Some(export)
}
