//! Merges rows, oldest first, into log events. A response can span several rows.

use std::mem::take;

use serde::{Deserialize, Serialize};

use super::tools::ToolResultMatcher;
use super::{Compaction, Format, Response, Row, RowKind};
use crate::context::{Content, Entry, Retention};
use crate::digest::hash_message;
use crate::watch::{Cause, Compacted, Millis, Quota, Reading, ToolUse};

#[derive(Clone, Debug, PartialEq)]
pub enum LogEvent {
    Response(Box<MergedResponse>),
    Prompt,
    /// The conversation is rewound to just before the prompt with this zero-based index.
    Rewind(usize),
    Compaction(Compacted, Retention),
    /// Any other addition to the context.
    Entry(Entry),
}

impl LogEvent {
    pub fn as_response(&self) -> Option<&Response> {
        if let Self::Response(merged) = self { Some(&merged.response) } else { None }
    }

    pub fn to_entry(&self) -> Option<Entry> {
        match self {
            Self::Response(_) => Some(Content::Response.into()),
            Self::Compaction(_, retention) => Some(Content::Compaction(retention.clone()).into()),
            Self::Entry(entry) => Some(entry.clone()),
            Self::Prompt => Some(Content::TurnStart.into()),
            Self::Rewind(_) => None,
        }
    }
}

/// A response, combined with the data of its adjacent rows.
#[derive(Clone, Debug, PartialEq)]
pub struct MergedResponse {
    pub response: Response,
    /// `reading.pending` excludes `tool_output_tokens`, which an active log may not contain yet.
    pub reading: Reading,
    /// The estimated token count of this response's tool results.
    pub tool_output_tokens: u64,
    /// The tool results first included in this response's context.
    pub tool_results: Vec<ToolUse>,
    pub window: Option<u64>,
    pub totals: CycleTotals,
    pub is_subagent: bool,
    /// See `LogCursor::unanswered_messages`.
    pub unanswered_messages: Vec<u64>,
}

/// Totals accumulated since the last compaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CycleTotals {
    pub first_reading: Option<u64>,
    /// Reasoning tokens before the newest prompt; `current_reasoning` counts those after it.
    earlier_reasoning: u64,
    current_reasoning: u64,
}

pub struct Merger {
    format: &'static Format,
    /// Completed events with their timestamps, which are non-decreasing.
    completed_events: Vec<(Millis, LogEvent)>,
    /// The latest response is buffered, since later rows may repeat it or identify it as a summary.
    buffered_response: Option<BufferedResponse>,
    now: Millis,
    /// The timestamp of the last response or compaction.
    last_measurement_time: Option<Millis>,
    window: Option<u64>,
    model: Option<String>,
    is_subagent: bool,
    totals: CycleTotals,
    /// Token counts logged before the response that they belong to.
    pending_reasoning_tokens: u64,
    pending_tool_output_tokens: u64,
    tool_matcher: ToolResultMatcher,
    quota: Vec<Quota>,
    has_response_rows: bool,
    last_duplicate_tokens: u64,
    requested_cause: Cause,
    /// The last response called tools, and neither a prompt nor a request has followed.
    is_between_requests: bool,
    /// While a response has logged a tool call but not its usage: the entries since then, which belong after it.
    deferred_entries: Option<Vec<Entry>>,
}

struct BufferedResponse {
    timestamp: Millis,
    merged: MergedResponse,
    /// The value of `is_between_requests` before this response, used if the response is a summary.
    was_between_requests: bool,
    later_entries: Vec<Entry>,
}

impl Merger {
    pub fn new(format: &'static Format) -> Self {
        Self {
            format,
            completed_events: Vec::new(),
            buffered_response: None,
            now: 0,
            last_measurement_time: None,
            window: None,
            model: None,
            is_subagent: false,
            totals: CycleTotals::default(),
            pending_reasoning_tokens: 0,
            pending_tool_output_tokens: 0,
            tool_matcher: ToolResultMatcher::default(),
            quota: Vec::new(),
            has_response_rows: false,
            last_duplicate_tokens: 0,
            requested_cause: Cause::Unknown,
            is_between_requests: false,
            deferred_entries: None,
        }
    }

    /// Creates a merger for the rows after `response`, which is already processed and had `totals`.
    pub fn resume_after(format: &'static Format, response: &Response, totals: CycleTotals) -> Self {
        Self {
            model: response.model.clone(),
            totals,
            has_response_rows: response.id.is_some(),
            last_duplicate_tokens: response.tokens,
            is_between_requests: !response.calls.is_empty(),
            ..Self::new(format)
        }
    }

    pub fn push_row(&mut self, row: Row) {
        if matches!(row.kind, RowKind::Response(_) | RowKind::Compaction(_)) {
            if row.is_copy_older_than(self.last_measurement_time) {
                return;
            }
            self.last_measurement_time = row.timestamp;
        }
        if matches!(
            row.kind,
            RowKind::Response(_) | RowKind::DuplicateUsage(_) | RowKind::Prompt | RowKind::Compaction(_)
        ) {
            self.now = self.now.max(row.timestamp.unwrap_or_default());
        }
        self.window = row.window.filter(|window| *window > 0).or(self.window);
        self.is_subagent |= row.is_subagent;
        let row_id = row.get_id();
        if !row.quota.is_empty() {
            self.quota = row.quota;
        }
        match row.kind {
            RowKind::Response(response) => {
                self.has_response_rows = true;
                self.pending_tool_output_tokens = 0;
                self.handle_response(response);
            }
            RowKind::DuplicateUsage(duplicate)
                if !self.has_response_rows
                    && duplicate.tokens > 0
                    && duplicate.tokens != self.last_duplicate_tokens =>
            {
                self.last_duplicate_tokens = duplicate.tokens;
                self.handle_response(duplicate);
            }
            RowKind::DuplicateUsage(_) => {
                self.buffered_response.iter_mut().for_each(|buffered| buffered.merged.window = self.window)
            }
            RowKind::Model(model) => self.model = Some(model),
            RowKind::Reasoning(tokens) => {
                self.pending_reasoning_tokens = self.pending_reasoning_tokens.saturating_add(tokens)
            }
            RowKind::ToolResult(added) => self.add_tool_output(added.tokens),
            RowKind::Request => self.is_between_requests = false,
            RowKind::Prompt => self.handle_prompt(),
            RowKind::CompactionRequest(cause) => self.requested_cause = cause,
            RowKind::Compaction(compaction) => self.handle_compaction(compaction),
            RowKind::ToolCall => _ = self.deferred_entries.get_or_insert_default(),
            RowKind::NoResponse | RowKind::Attachment(_) | RowKind::Unparsed | RowKind::Other => {}
        }
        row.contents.into_iter().for_each(|content| self.add_entry(Entry { row_id, content }));
        self.tool_matcher.add_calls_and_results(row.calls, row.results);
    }

    /// Ends the input. `finished` is whether the last response was a final answer.
    pub fn finish(&mut self, finished: bool) {
        self.flush_response(finished);
    }

    /// Drains the completed events, oldest first.
    pub fn drain_events(&mut self) -> impl Iterator<Item = (Millis, LogEvent)> {
        self.completed_events.drain(..)
    }

    /// The last window size recorded in the log.
    pub fn window(&self) -> Option<u64> {
        self.window
    }

    fn add_entry(&mut self, entry: Entry) {
        match self.deferred_entries.as_mut().or(self.buffered_response.as_mut().map(|it| &mut it.later_entries)) {
            Some(entries) => entries.push(entry),
            None => self.completed_events.push((self.now, LogEvent::Entry(entry))),
        }
    }

    fn handle_response(&mut self, mut response: Response) {
        let mut later_entries = self.deferred_entries.take().unwrap_or_default();
        let hash_entry =
            |entry: &Entry| if let Content::Message(text) = &entry.content { Some(hash_message(text)) } else { None };
        let unanswered_messages = later_entries.iter().filter_map(hash_entry).collect();
        self.model = response.model.take().or(self.model.take());
        response.model.clone_from(&self.model);
        let earlier_row = self.buffered_response.take_if(|buffered| buffered.merged.response.is_same_as(&response));
        self.flush_response(false);
        if earlier_row.is_none() {
            let reasoning = response.reasoning_tokens.max(take(&mut self.pending_reasoning_tokens));
            self.totals.current_reasoning = self.totals.current_reasoning.saturating_add(reasoning);
            self.totals.first_reading.get_or_insert(response.tokens);
        }

        let (tool_output, tools, quota) = match earlier_row {
            Some(BufferedResponse { merged, later_entries: entries, .. }) => {
                response.calls.extend(merged.response.calls);
                later_entries = entries;
                (merged.tool_output_tokens, merged.tool_results, merged.reading.quota)
            }
            None => (
                take(&mut self.pending_tool_output_tokens),
                self.tool_matcher.take_results(!self.has_response_rows),
                take(&mut self.quota),
            ),
        };
        let was_between_requests = self.is_between_requests;
        self.is_between_requests = !response.calls.is_empty() || tool_output > 0;
        let counts_reasoning = (self.format.counts_earlier_reasoning)(self.model.as_deref().unwrap_or_default());
        let overhead = if counts_reasoning { self.totals.earlier_reasoning } else { 0 };
        let reading = Reading { overhead, quota, ..response.to_reading() };
        let Self { window, totals, is_subagent, .. } = *self;
        let merged = MergedResponse {
            response,
            reading,
            tool_output_tokens: tool_output,
            tool_results: tools,
            window,
            totals,
            is_subagent,
            unanswered_messages,
        };
        self.buffered_response =
            Some(BufferedResponse { timestamp: self.now, merged, was_between_requests, later_entries });
    }

    /// Tool results precede a duplicate usage row but follow a response row, so `tokens` is attributed accordingly.
    fn add_tool_output(&mut self, tokens: u64) {
        self.is_between_requests = true;
        let total = match &mut self.buffered_response {
            Some(buffered) if self.has_response_rows => &mut buffered.merged.tool_output_tokens,
            _ => &mut self.pending_tool_output_tokens,
        };
        *total = total.saturating_add(tokens);
    }

    fn handle_prompt(&mut self) {
        self.flush_response(true);
        self.is_between_requests = false;
        let totals = &mut self.totals;
        totals.earlier_reasoning = totals.earlier_reasoning.saturating_add(take(&mut totals.current_reasoning));
        self.completed_events.push((self.now, LogEvent::Prompt));
    }

    fn handle_compaction(&mut self, Compaction { tokens_before: before, cause, summary_id, retention }: Compaction) {
        let summary = self
            .buffered_response
            .take_if(|buffered| summary_id.is_some() && buffered.merged.response.id == summary_id);
        self.completed_events
            .extend(summary.iter().flat_map(|it| &it.later_entries).map(|it| (self.now, LogEvent::Entry(it.clone()))));
        self.flush_response(false);
        // A compaction after a prompt may be caused by idle time or a model change; after a request, by its rejection.
        let is_mid_run = summary.as_ref().map_or(self.is_between_requests, |buffered| buffered.was_between_requests);
        let cause = match (cause, take(&mut self.requested_cause)) {
            (Cause::Manual, _) | (_, Cause::Manual) => Cause::Manual,
            _ if is_mid_run => Cause::Threshold,
            (Cause::Unknown, cause) | (cause, _) => cause,
        };
        // The summary request contained the whole context.
        let before = before.or(summary.map(|buffered| buffered.merged.response.tokens));
        let compacted =
            Compacted { before, erased_notices: retention == Retention::default(), ..Compacted::new(cause) };
        self.completed_events.push((self.now, LogEvent::Compaction(compacted, retention)));
        (self.totals, self.pending_reasoning_tokens, self.is_between_requests) = (CycleTotals::default(), 0, false);
    }

    fn flush_response(&mut self, finished: bool) {
        let mut entries = Vec::new();
        if let Some(BufferedResponse { timestamp, mut merged, later_entries, .. }) = self.buffered_response.take() {
            merged.reading.finished = finished;
            self.completed_events.push((timestamp, LogEvent::Response(Box::new(merged))));
            entries = later_entries;
        }
        entries.extend(self.deferred_entries.take().into_iter().flatten());
        self.completed_events.extend(entries.into_iter().map(|entry| (self.now, LogEvent::Entry(entry))));
    }
}
