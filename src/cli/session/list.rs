//! `session list`

use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

use super::catalog::{self, Identity, Opening, Project, RecordedSession};
use super::format_preview;
use crate::{config, terminal};

const MAX_PREVIEW_CHARS: usize = 60;

#[derive(Serialize)]
struct ListEntry<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    first_prompt: Option<String>,
}

pub fn write_list(lists_all: bool, is_json: bool, output: &mut impl Write) -> Result<()> {
    let project = Project::discover()?;
    let is_listed = |it: &RecordedSession| !it.header.is_subagent && (lists_all || project.contains_session(it));
    let sessions = Vec::from_iter(catalog::iter_sessions()?.filter(is_listed));
    let entries = Vec::from_iter(sessions.iter().map(|session| ListEntry {
        identity: session.get_identity(),
        first_prompt: match session.read_opening() {
            Opening::Prompt(text) => Some(format_preview(&text, MAX_PREVIEW_CHARS)),
            Opening::Empty | Opening::Other => None,
        },
    }));
    if is_json {
        serde_json::to_writer(&mut *output, &entries).map_err(io::Error::from)?;
        writeln!(output)?;
    } else if !sessions.is_empty() {
        writeln!(output, "{}", build_table(&sessions, entries, lists_all).trim_fmt())?;
    } else if lists_all {
        eprintln!("No sessions were found.");
    } else {
        let root = project.root.to_string_lossy();
        eprintln!("No sessions were found for `{}`. `--all` lists every project's.", terminal::escape_line(&root));
    }
    Ok(())
}

fn build_table(sessions: &[RecordedSession], entries: Vec<ListEntry<'_>>, has_directory: bool) -> Table {
    let select_columns = |[target, host, age, directory, prompt]: [&str; 5]| {
        let cells = [target, host, age].into_iter().chain(has_directory.then_some(directory)).chain([prompt]);
        Vec::from_iter(cells.map(|text| terminal::escape_line(text).into_owned()))
    };
    let (mut table, now) = (Table::new(), config::get_time_millis());
    table.load_style(presets::NOTHING).add_row(select_columns(["TARGET", "HOST", "AGE", "DIRECTORY", "FIRST PROMPT"]));
    for (session, ListEntry { identity, first_prompt }) in sessions.iter().zip(entries) {
        let age = format_age(now.saturating_sub(session.source.modified_at) / 1_000);
        let [directory, prompt] = [&identity.directory, &first_prompt].map(|it| it.as_deref().unwrap_or("-"));
        table.add_row(select_columns([&identity.short_id, identity.host, &age, directory, prompt]));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

fn format_age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (unit_seconds, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / unit_seconds)
}
