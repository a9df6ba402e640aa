//! Detects rewinds in a log that is read forwards. A rewind returns to just before a prompt.

use std::collections::HashMap;

use super::{Row, RowKind};
use crate::watch::Millis;

#[derive(Default)]
pub struct RewindDetector {
    /// Maps the id of each row between a response and the next prompt to that prompt's index.
    prompt_index_by_row: HashMap<u64, usize>,
    row_ids_since_response: Vec<u64>,
    prompt_count: usize,
    /// The value of `prompt_count` at the last response.
    answered_prompt_count: usize,
    last_response_time: Option<Millis>,
    /// The index of the prompt before which the rows since the last response branch off.
    branch_prompt_index: Option<usize>,
}

impl RewindDetector {
    /// If `row` is a prompt that replaces an earlier one, returns the zero-based index of the earlier one.
    pub fn detect_rewind(&mut self, row: &Row) -> Option<usize> {
        let is_prompt = row.kind == RowKind::Prompt;
        self.prompt_count += usize::from(is_prompt);
        let link = row.link.as_ref().filter(|_| !row.is_copy_older_than(self.last_response_time))?;
        let prompt = link.parent.as_ref().and_then(|parent| self.prompt_index_by_row.get(parent)).copied();
        self.branch_prompt_index =
            prompt.filter(|prompt| *prompt < self.answered_prompt_count).or(self.branch_prompt_index);

        if matches!(row.kind, RowKind::Response(_) | RowKind::Compaction(_)) {
            self.row_ids_since_response.clear();
            (self.answered_prompt_count, self.last_response_time, self.branch_prompt_index) =
                (self.prompt_count, row.timestamp, None);
        }
        if !is_prompt {
            self.row_ids_since_response.push(link.id);
            return None;
        }
        self.prompt_index_by_row.extend(self.row_ids_since_response.drain(..).map(|id| (id, self.prompt_count - 1)));
        self.branch_prompt_index.take()
    }
}
