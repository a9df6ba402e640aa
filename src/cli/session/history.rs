//! One session's active branch, and what can be derived from it.

use anyhow::{Context, Result};
use serde::Serialize;

use super::catalog::RecordedSession;
use crate::context::{Content, ContextView, Timeline, export};
use crate::log::{CompactionRecord, Conversation, Lineage, RowFilter};
use crate::policy::Script;
use crate::replay::{self, Options};
use crate::terminal;
use crate::watch::{Cause, Envelope, Policy, Restoration, Session};

/// The shipped policies whose envelopes cover those of all the others.
const ENVELOPE_POLICIES: [&str; 2] = ["standard", "terse"];

pub struct SessionHistory {
    pub session: RecordedSession,
    conversation: Conversation,
    records: Vec<CompactionRecord>,
    /// The context at the end of the conversation.
    view: ContextView,
    restore_policy: Script,
}

#[derive(Serialize)]
pub struct NoteView<'a> {
    pub text: &'a str,
    /// In turns.
    pub age: usize,
    pub newer_prompt_count: usize,
}

#[derive(Serialize)]
pub struct CompactionView {
    pub cause: &'static str,
    pub tokens_before: Option<u64>,
    pub prompt_count: usize,
    pub file_count: usize,
    pub missing_prompts: Vec<String>,
    pub missing_files: Vec<String>,
    pub restored: String,
}

impl SessionHistory {
    pub fn read(session: RecordedSession) -> Result<Self> {
        let active_policy = Script::from_origin(&crate::cli::replay::resolve_origin(None)?);
        let policies = ENVELOPE_POLICIES.map(Script::named).into_iter().chain([active_policy]);
        let envelopes = Vec::from_iter(policies.map(|policy| policy.get_envelope()));
        let (conversation, records) = read_conversation(&session, &envelopes)
            .with_context(|| format!("cannot read `{}`", session.source.path.display()))?;
        if let Some(problem) = &conversation.problem {
            eprintln!("warning: part of the session could not be read: {}", terminal::escape_line(problem));
        }
        let mut view = ContextView::default();
        conversation.entries.iter().for_each(|entry| view.push_entry(entry));
        Ok(Self { session, conversation, records, view, restore_policy: Script::named(replay::RESTORE_POLICY) })
    }

    pub fn list_pins(&self) -> Vec<String> {
        self.view.build_inventory(&self.session.header.directory).pins.list().to_vec()
    }

    pub fn find_note(&self) -> Option<NoteView<'_>> {
        let (text, later) = self.view.find_note()?;
        let age = later.clone().filter(|content| **content == Content::Response).count();
        Some(NoteView { text, age, newer_prompt_count: later.filter(|it| matches!(it, Content::Prompt(_))).count() })
    }

    /// Our messages that a response followed. The text of every other message was removed when it was read.
    pub fn list_notices(&self) -> Vec<&str> {
        self.view.iter_answered_messages().filter(|text| !text.is_empty()).collect()
    }

    /// Oldest first. They are computed one at a time, since each can list all earlier prompts.
    pub fn iter_compactions(&self) -> impl Iterator<Item = CompactionView> {
        let (mut timeline, mut records) = (Timeline::default(), self.records.iter());
        let mut session = self.build_session(None);
        self.conversation.entries.iter().map(Some).chain([None]).filter_map(move |entry| {
            let record = timeline.complete_compaction(entry).then(|| records.next()).flatten();
            let compaction = record.map(|record| {
                if record.last_response.is_some() {
                    session = self.build_session(Some(record));
                }
                self.describe_compaction(record, &timeline.view, &session)
            });
            entry.iter().for_each(|entry| timeline.push_entry(entry));
            compaction
        })
    }

    pub fn format_export(&self) -> String {
        let mut inventory = self.view.build_inventory(&self.session.header.directory);
        inventory.mark_all_missing();
        let items =
            inventory.select_items(self.restore_policy.get_restore_limits(&self.build_session(None)), usize::MAX / 2);
        let note = self.find_note().map(|note| (note.text, note.newer_prompt_count));
        export::format_export(inventory.pins.list(), note, &items)
    }

    fn build_session(&self, record: Option<&CompactionRecord>) -> Session {
        let response = record.and_then(|record| record.last_response.as_deref());
        replay::build_session(self.session.host, response, &Options::default())
    }

    fn describe_compaction(&self, record: &CompactionRecord, view: &ContextView, session: &Session) -> CompactionView {
        let inventory = view.build_inventory(&self.session.header.directory);
        CompactionView {
            cause: get_cause_name(record.compacted.cause),
            tokens_before: record.compacted.before.or(record.last_response.as_ref().map(|it| it.response.tokens)),
            prompt_count: inventory.prompts.len(),
            file_count: inventory.files.len(),
            missing_prompts: inventory.iter_missing_prompts().map(String::from).collect(),
            missing_files: inventory.iter_missing_files().map(String::from).collect(),
            restored: Restoration::from_inventory(&inventory, &[], session, &self.restore_policy).to_text(),
        }
    }
}

/// `Cause::Automatic` can be any of `threshold`, `idle`, `overflow` and `agent`.
fn get_cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::Threshold => "threshold",
        Cause::Manual => "manual",
        Cause::Automatic | Cause::Unknown => "unknown",
    }
}

/// Keeps the text of a message only if one of `envelopes` encloses it.
fn read_conversation(
    RecordedSession { host, header, source }: &RecordedSession,
    envelopes: &[Envelope],
) -> Result<(Conversation, Vec<CompactionRecord>)> {
    let is_own_message = |text: &str| envelopes.iter().any(|envelope| envelope.encloses(text));
    let (mut conversation, records);
    if source.is_seekable(host) {
        let base = (host.log.read_base)(&source.path).unwrap_or_default();
        let mut lineage = Lineage::open(host.log, &source.path, base, 0..0)?;
        let read_row = |_| lineage.read_row(RowFilter::Contents { needs_links: true, deadline: None });
        (conversation, records) = Conversation::read_history(host.log, read_row, &is_own_message);
        conversation.problem = lineage.problem;
    } else {
        let mut rows = Vec::new();
        let result = source.open()?.for_each_row(&[host.log], |_, row| {
            rows.push(row);
            Ok(())
        });
        (conversation, records) = Conversation::read_history(host.log, |_| rows.pop(), &is_own_message);
        conversation.problem = result.err().map(|error| error.to_string());
    }
    if header.is_subagent {
        conversation.convert_prompts_to_tasks();
    }
    Ok((conversation, records))
}
