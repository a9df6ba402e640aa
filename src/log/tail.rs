//! What a conversation has gained since a cursor. The rows are passed in, so there is no I/O here.

use super::merge::Merger;
use super::scan::{Scan, ScanRequest, ScanStart};
use super::{CallOutcome, CycleTotals, LogCursor, LogEvent, Response, Row, RowKind};
use crate::context::{Content, ContextView, Entry};
use crate::watch::Millis;

#[derive(Debug, Default)]
pub struct LogTail {
    pub start: ScanStart,
    /// The last response before `events`.
    pub anchor: Option<Response>,
    /// The context before `events`.
    pub view: ContextView,
    /// The new events, oldest first. Without an anchor, only those since the second-newest response.
    pub events: Vec<LogEvent>,
    /// The position after `events`.
    pub cursor: Option<LogCursor>,
    pub model: Option<String>,
    pub window: Option<u64>,
    /// The response that made the requested tool call is not logged yet.
    pub is_lagging: bool,
    /// The time of the newest prompt. Every earlier message that the host accepted is logged.
    pub prompt_time: Option<Millis>,
    pub call_outcomes: Vec<CallOutcome>,
    pub has_tool_result: bool,
    /// The log records a response's usage only after its tools have run, so waiting for it is useless.
    pub has_only_duplicate_usage: bool,
    /// The log ends with a prompt's first request, which has neither a response nor an error.
    pub ends_in_unanswered_prompt: bool,
}

impl LogTail {
    /// `rows` is the conversation in reverse.
    pub fn from_rows(rows: impl Iterator<Item = Row>, request: &ScanRequest<'_>) -> Self {
        let Scan { start, anchor, rows } = request.scan_rows(rows);
        let has_kind = |matches_kind: fn(&RowKind) -> bool| rows.iter().any(|row| matches_kind(&row.kind));
        let mut since_response =
            rows.iter().map(|row| &row.kind).take_while(|kind| !matches!(kind, RowKind::Response(_)));
        let is_caller = |response: &Response| request.call_id.is_some_and(|id| response.contains_call(id));
        let has_caller = anchor.iter().any(|(_, response)| is_caller(response))
            || rows.iter().any(|row| matches!(&row.kind, RowKind::Response(response) if is_caller(response)));
        let turn_kinds = since_response.clone().filter(|kind| !matches!(kind, RowKind::Attachment(_) | RowKind::Other));
        let mut tail = Self {
            start,
            ends_in_unanswered_prompt: turn_kinds.take(2).eq([&RowKind::Request, &RowKind::Prompt]),
            is_lagging: request.call_id.is_some()
                && if request.format.has_call_ids {
                    !has_caller
                } else {
                    since_response.any(|it| *it == RowKind::ToolCall)
                },
            prompt_time: rows
                .iter()
                .find(|row| row.kind == RowKind::Prompt)
                .map(|row| row.timestamp.unwrap_or_default()),
            call_outcomes: rows.iter().flat_map(|row| row.call_outcomes.clone()).collect(),
            has_tool_result: has_kind(|kind| matches!(kind, RowKind::ToolResult(_))),
            has_only_duplicate_usage: has_kind(|kind| matches!(kind, RowKind::DuplicateUsage(it) if it.tokens > 0))
                && !has_kind(|kind| matches!(kind, RowKind::Response(_)))
                && anchor.iter().all(|(_, response)| response.id.is_none()),
            ..Self::default()
        };

        let mut merger = match &anchor {
            Some((cursor, response)) => Merger::resume_after(request.format, response, cursor.totals),
            None => Merger::new(request.format),
        };
        rows.into_iter().rev().for_each(|row| merger.push_row(row));
        merger.finish(false);
        tail.window = merger.window();
        tail.add_events(anchor, merger.drain_events().collect());
        tail
    }

    /// The new responses, oldest first.
    pub fn iter_responses(&self) -> impl DoubleEndedIterator<Item = &Response> {
        self.events.iter().filter_map(LogEvent::as_response)
    }

    /// The index in `events` of the newest response that `matches_response`.
    pub fn find_response(&self, matches_response: impl Fn(&Response) -> bool) -> Option<usize> {
        self.events.iter().rposition(|event| event.as_response().is_some_and(&matches_response))
    }

    /// Whether nothing but its summary follows the last compaction.
    pub fn ends_in_compaction(&self) -> bool {
        let is_summary =
            |event: &&LogEvent| matches!(event, LogEvent::Entry(Entry { content: Content::Summary(_), .. }));
        matches!(self.events.iter().rfind(|event| !is_summary(event)), Some(LogEvent::Compaction(..)))
    }

    pub fn has_compaction(&self) -> bool {
        self.events.iter().any(|event| matches!(event, LogEvent::Compaction(..)))
    }

    /// Whether the conversation contains a message with `hash`, since the cursor.
    pub fn contains_message(&self, hash: u64) -> bool {
        let mut view = self.view.clone();
        self.events.iter().filter_map(LogEvent::to_entry).for_each(|entry| view.push_entry(&entry));
        view.find_messages(hash).next().is_some()
    }

    fn add_events(&mut self, anchor: Option<(LogCursor, Response)>, events: Vec<(Millis, LogEvent)>) {
        let find_end = |matches_event: fn(&LogEvent) -> bool| {
            let indices = events.iter().enumerate().filter(move |(_, (_, event))| matches_event(event));
            Vec::from_iter(indices.map(|(index, _)| index + 1))
        };
        // The number of leading events that were processed before, or are too old to process.
        let old_count = match &anchor {
            Some((cursor, _)) => {
                let ends = find_end(|event| matches!(event, LogEvent::Compaction(..)));
                ends.into_iter().take(cursor.compaction_count).next_back()
            }
            None => find_end(|event| event.as_response().is_some()).into_iter().nth_back(1),
        };
        let (cursor, anchor) = anchor.unzip();
        cursor.iter().flat_map(|it| &it.unanswered_messages).for_each(|hash| self.view.push_message_hash(*hash));
        self.model = anchor.as_ref().and_then(|response| response.model.clone());
        (self.anchor, self.cursor) = (anchor, cursor);

        for (index, (timestamp, event)) in events.into_iter().enumerate() {
            if Some(index) < old_count {
                event.to_entry().iter().for_each(|entry| self.view.push_entry(entry));
                if self.anchor.is_some() {
                    self.view.forget_settled_messages();
                }
                continue;
            }
            match &event {
                LogEvent::Response(merged) => {
                    self.model.clone_from(&merged.response.model);
                    self.cursor = Some(LogCursor {
                        totals: merged.totals,
                        timestamp: Some(timestamp),
                        unanswered_messages: merged.unanswered_messages.clone(),
                        ..LogCursor::from_response(&merged.response)
                    });
                }
                LogEvent::Compaction(..) => {
                    let cursor = self.cursor.get_or_insert_default();
                    (cursor.compaction_count, cursor.totals) = (cursor.compaction_count + 1, CycleTotals::default());
                }
                _ => {}
            }
            self.events.push(event);
        }
    }
}
