//! The rows of the active branch that an extension has sent, parsed like the host's log.

use serde_json::value::RawValue;

use crate::context::{Content, ContextView, export};
use crate::log::{Conversation, Format, Row, RowKind};

pub struct Branch {
    /// Oldest first. A row that cannot be parsed is empty, so that indices match the request's.
    rows: Vec<Row>,
    is_subagent: bool,
}

impl Branch {
    pub fn parse_rows(rows: &[Box<RawValue>], format: &Format, is_subagent: bool) -> Self {
        let rows = rows.iter().map(|row| format.parse_row(row.get().as_bytes(), "").unwrap_or_default()).collect();
        Self { rows, is_subagent }
    }

    pub fn build_view(&self) -> ContextView {
        self.build_view_before(self.rows.len())
    }

    /// Whether a compaction is newer than the last response.
    pub fn ends_in_compaction(&self) -> bool {
        let mut recent = self.rows.iter().rev().take_while(|row| !matches!(row.kind, RowKind::Response(_)));
        recent.any(|row| matches!(row.kind, RowKind::Compaction(_)))
    }

    /// The context before row `row_index`, and that row's text if the user can change the pins with it.
    pub fn find_pin_command(&self, row_index: usize) -> Option<(ContextView, &str)> {
        let row = self.rows.get(row_index).filter(|_| !self.is_subagent)?;
        let text = row.contents.iter().find_map(|content| match content {
            Content::Prompt(text) => Some(text),
            Content::ShellOutput(text) if export::is_export(text) => Some(text),
            _ => None,
        })?;
        Some((self.build_view_before(row_index), text))
    }

    fn build_view_before(&self, row_index: usize) -> ContextView {
        let mut rows = self.rows[..row_index].iter().cloned();
        Conversation::from_reversed_rows(|_| rows.next_back()).into_view(self.is_subagent)
    }
}
