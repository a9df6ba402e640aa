//! Restores what a compaction dropped. The policy sets the limits and the headings, and never sees the text.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Line, NoticeKind, Policy, Session, State, view};
use crate::context::text::{contains_path, escape_path, quote_text};
use crate::context::{Content, ContextView, Inventory, RestoredItems};

/// Files and prompts take at most this share of the window, so that they cannot cause the next compaction.
const MAX_WINDOW_PERCENT: u64 = 3;
/// A low estimate, which also holds for dense text.
const BYTES_PER_TOKEN: u64 = 3;

/// The sections, in the order in which they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SectionKind {
    Pins,
    TeamPins,
    Note,
    Files,
    Prompts,
}

/// What to send after a compaction, apart from the note itself.
#[derive(Debug, Default)]
pub struct Restoration {
    /// The parts of the sections, in order. A message may end between two parts.
    parts: Vec<(SectionKind, String)>,
    pub items: RestoredItems,
    pub pin_count: usize,
}

impl Restoration {
    /// Omits whatever one of `sent_messages` already contains, so a second call for one compaction adds nothing.
    pub fn new(
        context: &ContextView,
        sent_messages: &[&str],
        project: &Path,
        session: &Session,
        policy: &dyn Policy,
    ) -> Self {
        Self::from_inventory(&context.build_inventory(project), sent_messages, session, policy)
    }

    pub fn from_inventory(
        inventory: &Inventory<'_>,
        sent_messages: &[&str],
        session: &Session,
        policy: &dyn Policy,
    ) -> Self {
        let format_heading = |kind, count, omitted_count| {
            policy.format_line(Line::RestoreHeading(&view::Section {
                kind,
                count,
                omitted_count,
                newer_prompt_count: 0,
            }))
        };
        let limits = policy.get_restore_limits(session);
        let mut items = RestoredItems::default();
        if limits != Default::default() {
            let heading_bytes =
                [SectionKind::Files, SectionKind::Prompts].map(|it| format_heading(it, 99, 99).len() + 1);
            let max_bytes = session.window.saturating_mul(MAX_WINDOW_PERCENT * BYTES_PER_TOKEN) / 100;
            items = inventory.select_items(limits, (max_bytes as usize).saturating_sub(heading_bytes.iter().sum()));
        }

        let sent = format!("{}\n", sent_messages.join("\n"));
        let is_unsent = |quotation: &str| !sent.contains(&format!("{quotation}\n"));
        let quote_unsent =
            |texts: &[String]| Vec::from_iter(texts.iter().map(|it| quote_text(it)).filter(|it| is_unsent(it)));
        let paths =
            Vec::from_iter(items.files.iter().map(|path| escape_path(path)).filter(|it| !contains_path(&sent, it)));
        let mut parts = Vec::new();
        for (kind, texts, omitted_count) in [
            (SectionKind::Pins, quote_unsent(inventory.pins.list()), 0),
            (SectionKind::TeamPins, quote_unsent(&policy.get_pins(session)), 0),
            (
                SectionKind::Files,
                Vec::from_iter((!paths.is_empty()).then(|| paths.join(", "))),
                items.omitted_file_count,
            ),
            (SectionKind::Prompts, quote_unsent(&items.prompts), items.omitted_prompt_count),
        ] {
            let (count, separator) = if kind == SectionKind::Files { (paths.len(), " ") } else { (texts.len(), "\n") };
            for (index, text) in texts.into_iter().enumerate() {
                // A blank line separates two quotations.
                let prefix = if index == 0 {
                    join_heading(format_heading(kind, count, omitted_count), separator)
                } else {
                    "\n".into()
                };
                parts.push((kind, prefix + text.as_str()));
            }
        }
        Self { parts, items, pin_count: inventory.pins.list().len() }
    }

    /// The sections as the model is sent them.
    pub fn to_text(&self) -> String {
        Vec::from_iter(self.parts.iter().map(|(_, text)| text.as_str())).join("\n")
    }
}

fn join_heading(heading: String, separator: &str) -> String {
    if heading.trim().is_empty() { String::new() } else { heading + separator }
}

impl State {
    /// Queues what `context` lacks after its last compaction, and puts the heading on a queued note.
    pub fn restore_context(
        &mut self,
        context: &ContextView,
        project: &Path,
        session: &Session,
        policy: &dyn Policy,
    ) -> Restoration {
        let envelope = policy.get_envelope();
        let own_messages =
            context.iter_retained_messages().filter(|text| envelope.opening.is_empty() || envelope.encloses(text));
        let sent_messages = Vec::from_iter(own_messages.chain(self.outbox.iter_restored_texts()));
        let restoration = Restoration::new(context, &sent_messages, project, session, policy);
        log::debug!(
            "restoring {} parts; {} prompts are over the budget",
            restoration.parts.len(),
            restoration.items.omitted_prompt_count
        );
        self.pin_count = restoration.pin_count;
        for (kind, text) in &restoration.parts {
            self.outbox.push_notice(NoticeKind::Restored(*kind), text.clone());
        }

        let count_prompts =
            |(_, later): (&str, _)| Iterator::filter(later, |it: &&Content| matches!(it, Content::Prompt(_))).count();
        let newer_prompt_count = context.find_note().map_or(0, count_prompts);
        self.outbox.add_note_heading(|| {
            let section = view::Section { kind: SectionKind::Note, count: 1, omitted_count: 0, newer_prompt_count };
            join_heading(policy.format_line(Line::RestoreHeading(&section)), "\n")
        });
        restoration
    }
}
