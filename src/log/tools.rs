//! Matches the tool results in a log to their tool calls.

use std::collections::VecDeque;
use std::mem::{replace, take};

use super::TokenEstimate;
use crate::watch::ToolUse;

/// A call that has no result after this many later calls is discarded.
const MAX_PENDING_CALLS: usize = 256;

#[derive(Default)]
pub struct ToolResultMatcher {
    pending_calls: VecDeque<(String, String)>,
    results: Vec<ToolUse>,
    deferred_results: Vec<ToolUse>,
}

impl ToolResultMatcher {
    pub fn add_calls_and_results(&mut self, calls: Vec<(String, String)>, results: Vec<(String, TokenEstimate)>) {
        self.pending_calls.extend(calls);
        for (id, estimate) in results {
            let call = self
                .pending_calls
                .iter()
                .rposition(|(pending_id, _)| *pending_id == id)
                .and_then(|index| self.pending_calls.remove(index));
            ToolUse::merge_totals(&mut self.results, call.map(|(_, name)| estimate.to_tool_use(&name)));
        }
        self.pending_calls.drain(..self.pending_calls.len().saturating_sub(MAX_PENDING_CALLS));
    }

    /// Returns the results first included in the current response. A duplicate usage row follows the results of its
    /// own calls, so with `is_duplicate_usage` they are deferred to the next response.
    pub fn take_results(&mut self, is_duplicate_usage: bool) -> Vec<ToolUse> {
        let results = take(&mut self.results);
        if is_duplicate_usage { replace(&mut self.deferred_results, results) } else { results }
    }
}
