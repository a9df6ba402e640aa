//! Determines each compaction's cause and size during a reverse scan. Both depend on the rows that precede it.

use std::collections::HashSet;

use super::merge::Merger;
use super::{Format, LogEvent, MergedResponse, Row, RowKind};
use crate::watch::Compacted;

/// Enough rows before a compaction to reach the response that precedes its summary request.
const MAX_PRECEDING_ROWS: usize = 64;

#[derive(Debug, Default)]
pub struct CompactionRecord {
    pub compacted: Compacted,
    /// The last response before the compaction, unless another compaction came between them.
    pub last_response: Option<Box<MergedResponse>>,
}

pub(super) struct CompactionCollector {
    format: &'static Format,
    /// The current compaction's row and the rows before it, newest first.
    rows: Vec<Row>,
    /// Newest first, each with the id of its row.
    records: Vec<(Option<u64>, CompactionRecord)>,
}

impl CompactionCollector {
    pub fn new(format: &'static Format) -> Self {
        Self { format, rows: Vec::new(), records: Vec::new() }
    }

    /// Takes the rows of the active branch, newest first.
    pub fn push_row(&mut self, row: &Row) {
        let is_compaction = matches!(row.kind, RowKind::Compaction(_));
        if is_compaction || self.rows.len() > MAX_PRECEDING_ROWS {
            self.merge_rows();
        }
        if is_compaction || (!self.rows.is_empty() && !matches!(row.kind, RowKind::Other | RowKind::Attachment(_))) {
            self.rows.push(Row { contents: Vec::new(), ..row.clone() });
        }
    }

    /// Oldest first, without copies of earlier rows.
    pub fn into_records(mut self) -> Vec<CompactionRecord> {
        self.merge_rows();
        let mut seen_ids = HashSet::new();
        let originals = self.records.into_iter().rev().filter(|(id, _)| id.is_none_or(|id| seen_ids.insert(id)));
        originals.map(|(_, record)| record).collect()
    }

    fn merge_rows(&mut self) {
        let Some(row_id) = self.rows.first().map(Row::get_id) else { return };
        let (mut merger, mut record) = (Merger::new(self.format), CompactionRecord::default());
        self.rows.drain(..).rev().for_each(|row| merger.push_row(Row { link: None, ..row }));
        for (_, event) in merger.drain_events() {
            match event {
                LogEvent::Response(response) => record.last_response = Some(response),
                LogEvent::Compaction(compacted, _) => record.compacted = compacted,
                _ => {}
            }
        }
        self.records.push((row_id, record));
    }
}
