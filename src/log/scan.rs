//! Scans a conversation in reverse for the position from which the watch continues.

use super::cursor::format_checkpoint_id;
use super::{BranchFilter, Format, LogCursor, Response, Row, RowKind};

#[derive(Clone, Copy)]
pub struct ScanRequest<'a> {
    pub format: &'static Format,
    pub cursor: Option<&'a LogCursor>,
    /// A tool call whose response the log is expected to contain.
    pub call_id: Option<&'a str>,
    /// Returns the sequence number of the newest checkpoint with the given id.
    pub find_checkpoint: &'a dyn Fn(&str) -> Option<u64>,
    /// The conversation may have left `cursor` behind without any row that shows it, as after a fork.
    pub may_be_rewound: bool,
    /// Another process writes to the same log.
    pub is_shared: bool,
    /// Without a cursor, read the whole compaction cycle.
    pub needs_totals: bool,
}

/// The state that belongs to the start of a scan's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ScanStart {
    /// The current state: its cursor is on the active branch.
    #[default]
    Cursor,
    /// A rewind abandoned the cursor. This is the newest checkpoint on the active branch.
    Checkpoint(u64),
    /// A rewind abandoned the cursor, and the active branch has no checkpoint.
    BeforeCheckpoints,
    /// There is no cursor, or the log does not contain it.
    Unknown,
}

pub struct Scan {
    pub start: ScanStart,
    /// The position of that state, and its response.
    pub anchor: Option<(LogCursor, Response)>,
    /// The rows of the active branch after that response, newest first.
    pub rows: Vec<Row>,
}

impl ScanRequest<'_> {
    /// A request for the newest response alone.
    pub fn for_latest(format: &'static Format) -> Self {
        let (cursor, call_id, find_checkpoint) = (None, None, &|_: &str| None);
        Self { format, cursor, call_id, find_checkpoint, may_be_rewound: false, is_shared: false, needs_totals: false }
    }

    pub fn scan_rows(&self, mut rows: impl Iterator<Item = Row>) -> Scan {
        let mut rows = BranchFilter::new(|_| rows.next(), self.is_shared);
        let Some(cursor) = self.cursor else {
            let rows = self.collect_latest_rows(rows.filter_map(|(row, is_active)| is_active.then_some(row)));
            return Scan { start: ScanStart::Unknown, anchor: None, rows };
        };
        let (mut collected, mut is_rewound) = (Vec::new(), self.may_be_rewound);
        // These describe the compactions since the response that the scan reaches next.
        let (mut compaction_count, mut summary_id) = (0, None);
        while let Some((row, is_active)) = rows.next() {
            let response = match &row.kind {
                RowKind::Response(response) if summary_id.is_none() || response.id != summary_id => Some(response),
                RowKind::DuplicateUsage(usage) if cursor.id.is_none() && usage.tokens > 0 => Some(usage),
                _ => None,
            };
            let is_cursor = response.is_some_and(|response| cursor.matches_response(response));
            is_rewound |= is_cursor && (!is_active || compaction_count < cursor.compaction_count);
            if !is_active || (!is_cursor && !is_rewound && self.is_repeated_row(&row, cursor)) {
                continue;
            }
            if let Some(response) = response {
                // The current state may already include responses that are newer than its cursor.
                let may_restore = is_rewound && (cursor.timestamp.is_none() || row.timestamp <= cursor.timestamp);
                let found = match is_cursor && compaction_count >= cursor.compaction_count {
                    true => Some((ScanStart::Cursor, cursor.clone())),
                    false => may_restore.then(|| self.find_newest_checkpoint(response, compaction_count)).flatten(),
                };
                if let Some((start, position)) = found {
                    let response = self.read_earlier_rows(response.clone(), rows.map(|(row, _)| row), &mut collected);
                    return Scan { start, anchor: Some((position, response)), rows: collected };
                }
                compaction_count = 0;
            }
            if let RowKind::Compaction(compaction) = &row.kind {
                (compaction_count, summary_id) = (compaction_count + 1, compaction.summary_id.clone());
            }
            collected.push(row);
        }

        if cursor.is_at_log_start() {
            return Scan {
                start: ScanStart::Cursor,
                anchor: Some((cursor.clone(), Response::default())),
                rows: collected,
            };
        }
        let is_truncated = collected.last().is_some_and(|row| row.kind == RowKind::Unparsed);
        let start = if is_rewound && !is_truncated { ScanStart::BeforeCheckpoints } else { ScanStart::Unknown };
        Scan { start, anchor: None, rows: collected }
    }

    /// Collects the newest response, and any older rows that the window and the totals need.
    fn collect_latest_rows(&self, rows: impl Iterator<Item = Row>) -> Vec<Row> {
        let (mut needs_window, mut needs_compaction) = (self.format.records_window, self.needs_totals);
        let (mut collected, mut summary_id, mut has_response, mut duplicate_sizes) =
            (Vec::new(), None, false, Vec::new());
        for row in rows {
            match &row.kind {
                RowKind::Response(response) => has_response |= summary_id.is_none() || response.id != summary_id,
                RowKind::DuplicateUsage(usage) if usage.tokens > 0 => duplicate_sizes.push(usage.tokens),
                RowKind::Compaction(compaction) => {
                    (summary_id, needs_compaction) = (compaction.summary_id.clone(), false)
                }
                _ => {}
            }
            needs_window &= row.window.is_none();
            let needs_call = self.format.has_call_ids && self.call_id.is_some() && row.kind != RowKind::Request;
            let is_earlier_response = matches!((&row.kind, find_newest_response(&collected)),
                (RowKind::Response(response), Some(newest)) if !response.is_same_as(newest));
            collected.push(row);
            // The newest duplicate may repeat a response row before it, so two sizes are needed.
            let has_reading = has_response || duplicate_sizes.first() != duplicate_sizes.last();
            if has_reading && !needs_window && !needs_compaction && (!needs_call || is_earlier_response) {
                break;
            }
        }
        collected
    }

    /// A host may append copies of old rows. The expected response is never one, even if the clock was set back.
    fn is_repeated_row(&self, row: &Row, cursor: &LogCursor) -> bool {
        let is_expected =
            matches!((&row.kind, self.call_id), (RowKind::Response(it), Some(id)) if it.contains_call(id));
        !self.may_be_rewound && !is_expected && row.is_copy_older_than(cursor.timestamp)
    }

    fn find_newest_checkpoint(&self, response: &Response, compaction_count: usize) -> Option<(ScanStart, LogCursor)> {
        let by_call = response.calls.iter().map(|id| (id.clone(), 0));
        let by_response = response
            .id
            .iter()
            .flat_map(|id| (0..=compaction_count).map(|count| (format_checkpoint_id(id, count), count)));
        let (compaction_count, sequence_number) =
            by_call.chain(by_response).filter_map(|(id, count)| Some((count, (self.find_checkpoint)(&id)?))).max()?;
        let position = LogCursor { compaction_count, ..LogCursor::from_response(response) };
        Some((ScanStart::Checkpoint(sequence_number), position))
    }

    /// Completes `response`, of which the last row has been read.
    fn read_earlier_rows(
        &self,
        mut response: Response,
        rows: impl Iterator<Item = Row>,
        collected: &mut Vec<Row>,
    ) -> Response {
        let has_call = |response: &Response| self.call_id.is_none_or(|id| response.contains_call(id));
        let needs_calls = self.format.has_call_ids
            && !has_call(&response)
            && !collected.iter().any(|row| matches!(&row.kind, RowKind::Response(it) if has_call(it)));
        // Without an id, the response's usage can be repeated at any later point. Its first row is the position.
        let mut between = Vec::new();
        for row in rows.take_while(|_| needs_calls || self.cursor.is_some_and(|cursor| cursor.id.is_none())) {
            match row.kind {
                RowKind::Response(earlier) if earlier.is_same_as(&response) => response.calls.extend(earlier.calls),
                RowKind::DuplicateUsage(usage) if usage.tokens == response.tokens => collected.append(&mut between),
                RowKind::Response(_) | RowKind::Request => break,
                RowKind::DuplicateUsage(usage) if usage.tokens > 0 => break,
                _ => between.push(row),
            }
        }
        response
    }
}

fn find_newest_response(rows: &[Row]) -> Option<&Response> {
    rows.iter().find_map(|row| if let RowKind::Response(response) = &row.kind { Some(response) } else { None })
}
