//! Separates the rows of the active branch from those that a rewind abandoned.

use std::collections::VecDeque;

use super::{Row, RowKind};
use crate::context::Content;

/// Far above the rows that one rewind abandons. It bounds the memory that a broken link takes.
const MAX_SKIPPED_ROWS: usize = 20_000;

/// Yields each row of a reverse scan with whether it is on the active branch.
///
/// A rewind always resumes with a prompt or a compaction, so parent links are followed only from such a row back to
/// the previous response. Within a turn they also fork at parallel tool calls, which abandons nothing.
pub struct BranchFilter<F> {
    /// Its argument says whether the next row's id is needed. If not, it may skip rows of no interest.
    read_next_row: F,
    /// Follow every link: another process interleaves its own branch with ours.
    is_strict: bool,
    expected: Expected,
    /// Rows that were read ahead, with their result.
    ready: VecDeque<(Row, bool)>,
    /// Rows to read again, because the link that skipped them was broken.
    unread: VecDeque<Row>,
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    AnyRow,
    Row(u64),
    /// The branch's first row has been passed.
    NoRow,
}

impl<F: FnMut(bool) -> Option<Row>> BranchFilter<F> {
    pub fn new(read_next_row: F, is_strict: bool) -> Self {
        Self { read_next_row, is_strict, expected: Expected::AnyRow, ready: VecDeque::new(), unread: VecDeque::new() }
    }

    fn read_row(&mut self) -> Option<Row> {
        self.unread.pop_front().or_else(|| (self.read_next_row)(matches!(self.expected, Expected::Row(_))))
    }

    fn follow_link(&mut self, row: &Row) {
        let Some(link) = row.link else { return };
        let is_followed = match row.kind {
            _ if self.is_strict || row.has_exact_link => true,
            RowKind::Prompt | RowKind::Compaction(_) => true,
            RowKind::Response(_) => false,
            _ => self.expected != Expected::AnyRow,
        };
        self.expected = match link.parent {
            Some(parent) if is_followed => Expected::Row(parent),
            None if is_followed && !matches!(row.kind, RowKind::Compaction(_) | RowKind::Response(_)) => {
                Expected::NoRow
            }
            _ => Expected::AnyRow,
        };
    }

    /// Reads up to the row `id`, and marks the rows in between as abandoned.
    fn skip_to_row(&mut self, id: u64) {
        let mut skipped: Vec<Row> = Vec::new();
        let mut has_skipped_turn = false;
        while skipped.len() < MAX_SKIPPED_ROWS
            && let Some(row) = self.read_row()
        {
            // An unparsed row hides its id. It is assumed to match, unless that would abandon a prompt or a compaction:
            // a broken link is more likely than a rewind to exactly that row.
            if row.link.is_some_and(|link| link.id == id) || (row.kind == RowKind::Unparsed && !has_skipped_turn) {
                self.queue_skipped_rows(skipped, id);
                self.follow_link(&row);
                self.expected = if row.link.is_some() { self.expected } else { Expected::AnyRow };
                return self.ready.push_back((row, true));
            }
            has_skipped_turn |= matches!(row.kind, RowKind::Prompt | RowKind::Compaction(_));
            skipped.push(row);
        }
        skipped.into_iter().rev().for_each(|row| self.unread.push_front(row));
        self.expected = Expected::AnyRow;
    }

    fn queue_skipped_rows(&mut self, skipped: Vec<Row>, parent: u64) {
        let has_linked_row = skipped.iter().any(|row| row.link.is_some());
        // A row may link to one that a compaction has kept. That compaction stays in effect.
        let is_in_effect = |row: &Row| match &row.kind {
            RowKind::Compaction(compaction) if !row.has_exact_link => {
                compaction.keeps_row(parent) || row.link.is_some_and(|link| link.parent == Some(parent))
            }
            _ => false,
        };
        let compaction_index = skipped.iter().rposition(is_in_effect);
        let has_summary = |row: &Row| matches!(row.contents.first(), Some(Content::Summary(_)));
        let summary_index = skipped[..compaction_index.unwrap_or_default()].iter().rposition(has_summary);
        // A link may skip only the error of a failed request. That request was still made on this branch.
        let has_turn = skipped.iter().any(|row| matches!(row.kind, RowKind::Prompt | RowKind::Response(_)));
        for (index, row) in skipped.into_iter().enumerate() {
            let is_active = !has_linked_row
                || (row.kind == RowKind::Request && !has_turn)
                || [compaction_index, summary_index].contains(&Some(index));
            self.ready.push_back((row, is_active));
        }
    }
}

impl<F: FnMut(bool) -> Option<Row>> Iterator for BranchFilter<F> {
    type Item = (Row, bool);

    fn next(&mut self) -> Option<Self::Item> {
        if let (true, Expected::Row(id)) = (self.ready.is_empty(), self.expected) {
            self.skip_to_row(id);
        }
        self.ready.pop_front().or_else(|| {
            let row = self.read_row()?;
            let is_active = self.expected == Expected::AnyRow;
            if is_active {
                self.follow_link(&row);
            }
            Some((row, is_active))
        })
    }
}
