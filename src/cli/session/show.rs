//! `session show`

use std::collections::HashSet;
use std::io::{self, Write};

use serde::{Serialize, Serializer};

use super::catalog::Identity;
use super::format_preview;
use super::history::{CompactionView, NoteView, SessionHistory};
use crate::context::text::{escape_path, quote_text};
use crate::report::format_count;
use crate::terminal::escape_line;
use crate::watch::human;

const MAX_PREVIEW_CHARS: usize = 110;

/// The output of `show --json`. `docs/sessions.md` documents each field.
#[derive(Serialize)]
struct SessionView<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    note: Option<NoteView<'a>>,
    pins: Vec<String>,
    notices: Vec<&'a str>,
    #[serde(serialize_with = "serialize_compactions")]
    compactions: &'a SessionHistory,
}

fn serialize_compactions<S: Serializer>(history: &&SessionHistory, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(history.iter_compactions())
}

pub fn write_json(history: &SessionHistory, output: &mut impl Write) -> io::Result<()> {
    let view = SessionView {
        identity: history.session.get_identity(),
        note: history.find_note(),
        pins: history.list_pins(),
        notices: history.list_notices(),
        compactions: history,
    };
    serde_json::to_writer(&mut *output, &view)?;
    writeln!(output)
}

pub fn write_text(history: &SessionHistory, output: &mut impl Write) -> io::Result<()> {
    let Identity { id, short_id, host, path, .. } = history.session.get_identity();
    writeln!(output, "{}", escape_line(&format!("{short_id}: {host} session {id}")))?;
    writeln!(output, "Log: {}\n", escape_line(&path))?;
    match history.find_note() {
        Some(NoteView { text, age, newer_prompt_count }) => {
            let (turns, prompts) =
                (format_count(age as u64, "turn"), format_count(newer_prompt_count as u64, "prompt"));
            writeln!(output, "Note, saved {turns} and {prompts} ago:\n{}", quote_text(text))?;
        }
        None => writeln!(output, "Note: none")?,
    }
    write_quotations("Pins", &history.list_pins(), output)?;
    write_quotations("Notices delivered", &history.list_notices(), output)?;

    let mut previous = None;
    for (index, compaction) in history.iter_compactions().enumerate() {
        write_compaction(index + 1, &compaction, previous.as_ref(), output)?;
        previous = Some(compaction);
    }
    if previous.is_none() {
        writeln!(output, "\nCompactions: none")?;
    }
    Ok(())
}

fn write_quotations(title: &str, texts: &[impl AsRef<str>], output: &mut impl Write) -> io::Result<()> {
    let quotations = Vec::from_iter(texts.iter().map(|text| quote_text(text.as_ref())));
    match quotations.len() {
        0 => writeln!(output, "\n{title}: none"),
        count => writeln!(output, "\n{title}: {count}\n{}", quotations.join("\n\n")),
    }
}

/// Lists only the items that were not already missing after the `previous` compaction.
fn write_compaction(
    number: usize,
    compaction: &CompactionView,
    previous: Option<&CompactionView>,
    output: &mut impl Write,
) -> io::Result<()> {
    let CompactionView { cause, tokens_before, prompt_count, file_count, missing_prompts, missing_files, .. } =
        compaction;
    let size = tokens_before.map(|tokens| format!(" at {} tokens", human::format_tokens(tokens as f64)));
    writeln!(
        output,
        "\nCompaction {number}{} (cause: {cause}) omitted {} of {} and {} of {}",
        size.unwrap_or_default(),
        missing_prompts.len(),
        format_count(*prompt_count as u64, "prompt"),
        missing_files.len(),
        format_count(*file_count as u64, "edited file"),
    )?;
    let listed: HashSet<_> =
        previous.iter().flat_map(|it| it.missing_prompts.iter().chain(&it.missing_files)).collect();
    for prompt in missing_prompts.iter().filter(|prompt| !listed.contains(prompt)) {
        writeln!(output, "> {}", format_preview(prompt, MAX_PREVIEW_CHARS))?;
    }
    let paths = Vec::from_iter(missing_files.iter().filter(|it| !listed.contains(it)).map(|path| escape_path(path)));
    if !paths.is_empty() {
        writeln!(output, "Files: {}", paths.join(", "))?;
    }
    match missing_prompts.iter().chain(missing_files).filter(|item| listed.contains(item)).count() {
        0 => Ok(()),
        count => writeln!(output, "Still missing: {} listed above", format_count(count as u64, "item")),
    }
}
