//! Reads the active branch of a whole conversation, in bounded memory, for a `ContextView`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::compactions::{CompactionCollector, CompactionRecord};
use super::{BranchFilter, CallOutcome, Format, Lineage, Row, RowFilter, RowKind};
use crate::context::text::clip_text;
use crate::context::{Content, ContextView, Entry, Pins};
use crate::digest::hash_text;

/// Well below any host's timeout for a hook. A log of several gigabytes can be read in it.
const TIMEOUT: Duration = Duration::from_secs(3);
/// More than is ever restored of one prompt.
const MAX_PROMPT_BYTES: usize = 8_000;
/// Older prompts than this much text will only be counted, so little of each is kept.
const MAX_TOTAL_PROMPT_BYTES: usize = 2 * 1024 * 1024;
const COUNTED_PROMPT_BYTES: usize = 64;

#[derive(Debug, Default)]
pub struct Conversation {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// Why part of the conversation could not be read.
    pub problem: Option<String>,
}

impl Conversation {
    /// Reads only what the current context needs, as fast as the log can be searched.
    pub fn read_for_restoring(mut rows: Lineage) -> Self {
        let (deadline, mut has_response) = (Some(Instant::now() + TIMEOUT), false);
        let read_row = |needs_links: bool| {
            let row = rows.read_row(RowFilter::Contents { needs_links: needs_links || !has_response, deadline })?;
            has_response |= matches!(row.kind, RowKind::Response(_) | RowKind::DuplicateUsage(_));
            Some(row)
        };
        let mut trimmer = Trimmer::default();
        let mut entries = Vec::new();
        iter_entries(iter_active_rows(read_row)).for_each(|entry| trimmer.push_entry(&mut entries, entry));
        Self { problem: rows.problem, ..Self::from_reversed_entries(entries) }
    }

    /// Keeps every entry whole. `read_row` yields the rows newest first.
    pub fn from_reversed_rows(read_row: impl FnMut(bool) -> Option<Row>) -> Self {
        Self::from_reversed_entries(iter_entries(iter_active_rows(read_row)).collect())
    }

    /// Keeps every entry, trimmed by [`trim_entry`], and returns a record for each compaction among them.
    pub fn read_history(
        format: &'static Format,
        read_row: impl FnMut(bool) -> Option<Row>,
        is_message_needed: &dyn Fn(&str) -> bool,
    ) -> (Self, Vec<CompactionRecord>) {
        let (mut compactions, mut entries) = (CompactionCollector::new(format), Vec::new());
        for mut entry in iter_entries(iter_active_rows(read_row).inspect(|row| compactions.push_row(row))) {
            trim_entry(&mut entry, is_message_needed);
            entries.push(entry);
        }
        (Self::from_reversed_entries(entries), compactions.into_records())
    }

    pub fn into_view(mut self, is_subagent: bool) -> ContextView {
        if is_subagent {
            self.convert_prompts_to_tasks();
        }
        let mut view = ContextView::default();
        self.entries.into_iter().for_each(|entry| view.push_entry(&entry));
        view
    }

    /// A subagent's prompts come from an agent, so they cannot be pins.
    pub fn convert_prompts_to_tasks(&mut self) {
        for entry in &mut self.entries {
            if let Content::Prompt(text) = &mut entry.content {
                entry.content = Content::Task(std::mem::take(text));
            }
        }
    }

    fn from_reversed_entries(mut entries: Vec<Entry>) -> Self {
        entries.reverse();
        let mut copies = CopyFilter::default();
        entries.retain(|entry| !copies.is_copy(entry));
        Self { entries, problem: None }
    }
}

/// A host may append copies of old rows. Only the original counts.
#[derive(Default)]
pub struct CopyFilter {
    seen_row_ids: HashSet<u64>,
    current_row_id: Option<u64>,
}

impl CopyFilter {
    /// Takes the entries oldest first.
    pub fn is_copy(&mut self, Entry { row_id, .. }: &Entry) -> bool {
        self.current_row_id = row_id.filter(|id| self.current_row_id == Some(*id) || self.seen_row_ids.insert(*id));
        self.current_row_id != *row_id
    }
}

/// Removes the text that no restoration needs, for a reader that keeps every entry of a long conversation.
pub fn trim_entry(entry: &mut Entry, is_message_needed: &dyn Fn(&str) -> bool) {
    match &mut entry.content {
        Content::Message(text) if !is_message_needed(text) => *text = String::new(),
        Content::ShellOutput(text) if !Pins::is_command(text) => *text = String::new(),
        Content::Prompt(text) if Pins::is_command(text) => {}
        Content::Prompt(text) | Content::Task(text) => *text = clip_text(text, MAX_PROMPT_BYTES).into(),
        _ => {}
    }
}

fn iter_active_rows(read_row: impl FnMut(bool) -> Option<Row>) -> impl Iterator<Item = Row> {
    BranchFilter::new(read_row, false).filter_map(|(row, is_active)| is_active.then_some(row))
}

/// The entries of `rows`. Both are newest first.
fn iter_entries(rows: impl Iterator<Item = Row>) -> impl Iterator<Item = Entry> {
    // A response can have several rows, and a summary has one too.
    let mut skipped_response_id = None;
    rows.flat_map(move |row| {
        let row_id = row.get_id();
        let own_content = match row.kind {
            RowKind::Prompt => Some(Content::TurnStart),
            RowKind::Response(response) if response.id.is_some() && response.id == skipped_response_id => None,
            RowKind::Response(response) => {
                skipped_response_id = response.id;
                Some(Content::Response)
            }
            RowKind::Compaction(compaction) => {
                skipped_response_id = compaction.summary_id;
                Some(Content::Compaction(compaction.retention))
            }
            _ => None,
        };
        let failures = row.call_outcomes.into_iter().filter_map(|outcome| match outcome {
            CallOutcome::Failed(id) => Some(Content::CallFailure(id)),
            _ => None,
        });
        let contents = own_content.into_iter().chain(row.contents).chain(failures);
        contents.rev().map(move |content| Entry { row_id, content })
    })
}

/// Drops what the current context does not need, from entries that come newest first.
#[derive(Default)]
struct Trimmer {
    compaction_count: usize,
    has_note: bool,
    /// How many more prompts a rollback has removed. Entries are dropped until it is 0.
    rollback_count: usize,
    edited_paths: HashSet<u64>,
    prompt_bytes: usize,
    /// The index of the oldest prompt so far. It stays long, since it may be the conversation's first.
    oldest_prompt_index: Option<usize>,
}

impl Trimmer {
    fn push_entry(&mut self, entries: &mut Vec<Entry>, mut entry: Entry) {
        // A compaction keeps rows of the cycle that it ends, and at most of the one before.
        let is_gone = self.compaction_count > 2;
        match &mut entry.content {
            Content::Rollback(count) => return self.rollback_count = self.rollback_count.saturating_add(*count),
            Content::Prompt(_) if self.rollback_count > 0 => return self.rollback_count -= 1,
            _ if self.rollback_count > 0 => return,
            Content::Compaction(_) => self.compaction_count += 1,
            Content::Summary(_) if self.compaction_count > 0 => return,
            Content::Message(_) | Content::Response | Content::TurnStart | Content::CallFailure(_) if is_gone => return,
            Content::Note { .. } if self.has_note && is_gone => return,
            Content::Note { text, .. } => (self.has_note, *text) = (true, clip_text(text, COUNTED_PROMPT_BYTES).into()),
            Content::Edit(path) if !self.edited_paths.insert(hash_text(path)) => return,
            Content::ShellOutput(text) if !Pins::is_command(text) => return,
            Content::Prompt(text) if Pins::is_command(text) => {}
            Content::Prompt(text) | Content::Task(text) => {
                *text = clip_text(text, MAX_PROMPT_BYTES).into();
                self.prompt_bytes += text.len();
                let newer = self.oldest_prompt_index.replace(entries.len()).map(|index| &mut entries[index].content);
                if let Some(Content::Prompt(text) | Content::Task(text)) =
                    newer.filter(|_| self.prompt_bytes > MAX_TOTAL_PROMPT_BYTES)
                {
                    *text = clip_text(text, COUNTED_PROMPT_BYTES).into();
                }
            }
            _ => {}
        }
        entries.push(entry);
    }
}
