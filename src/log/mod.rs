//! Extracts readings from a host's session log, for both hooks and replay.
//!
//! Each host parses its own log into [`Row`]s. Rows are read forwards for a complete recording, or in
//! reverse for the new rows of an active log, and [`merge::Merger`] merges them into [`LogEvent`]s.
//! Truncated, blank and irrelevant rows are skipped.

mod branch;
mod compactions;
mod conversation;
mod cursor;
mod database;
mod estimate;
mod forward;
mod header;
mod lineage;
mod merge;
mod reverse;
mod rewinds;
mod row;
mod scan;
mod tail;
mod tools;

use std::io;
use std::path::Path;

pub use branch::BranchFilter;
pub use compactions::CompactionRecord;
pub use conversation::{Conversation, CopyFilter, trim_entry};
pub use cursor::LogCursor;
pub use database::Database;
pub use estimate::TokenEstimate;
pub use forward::{Recording, StopReading};
pub use header::SessionHeader;
pub use lineage::{Lineage, LogBase};
pub use merge::{CycleTotals, LogEvent, MergedResponse};
pub use reverse::{ReverseLogReader, RowFilter};
pub use row::{
    CallOutcome, Compaction, ParentLink, Response, Row, RowKind, parse_json, parse_timestamp_millis, sum_counts,
};
pub use scan::{ScanRequest, ScanStart};
pub use tail::LogTail;

/// Longer rows are skipped. A relevant row contains one model response, a few megabytes at most.
pub const MAX_ROW_BYTES: usize = 32 * 1024 * 1024;

/// A host's log format.
#[derive(Debug)]
pub struct Format {
    /// Parses one row. The second argument is the log's file name.
    pub parse: fn(&[u8], &str) -> Option<Row>,
    /// Whether a row certainly has no [`Row::contents`] and is no compaction. It gets the first 64 KiB at least.
    /// It must be much faster than `parse`.
    pub lacks_contents: fn(&[u8]) -> bool,
    pub layout: Layout,
    /// Finds the earlier log that a log continues. It fails if the log has no rows yet.
    pub read_base: fn(&Path) -> io::Result<LogBase>,
    /// Set if the host stores its sessions in SQLite.
    pub database: Option<Database>,
    /// Rows copied by a fork or a resume retain the original's timestamp.
    pub copies_preserve_timestamps: bool,
    /// Every response or compaction row contains one of these, so a large row without any is not parsed.
    pub keywords: &'static [&'static str],
    /// Responses list the ids of their tool calls.
    pub has_call_ids: bool,
    /// The log records the context window size at each prompt.
    pub records_window: bool,
    /// The window size can be derived from the model name in the log.
    pub implies_window: bool,
    /// The host's compaction point depends on [`CycleTotals`], so the first scan reads the whole compaction cycle.
    pub needs_totals: bool,
    /// Whether, for the given model, the host counts earlier prompts' reasoning tokens towards its compaction point.
    pub counts_earlier_reasoning: fn(&str) -> bool,
}

#[derive(Debug, PartialEq)]
pub enum Layout {
    /// A JSON value on each line.
    JsonLines,
    /// One JSON object whose first key is `first_key`, with an array of rows under `rows_key`.
    Document { first_key: &'static str, rows_key: &'static str },
}

impl Format {
    /// A JSON Lines format with the row parser `parse` and defaults for all other fields.
    pub const fn json_lines(parse: fn(&[u8], &str) -> Option<Row>) -> Self {
        Self {
            parse,
            layout: Layout::JsonLines,
            lacks_contents: |_| false,
            read_base: |_| Ok(LogBase::None),
            database: None,
            copies_preserve_timestamps: true,
            keywords: &[],
            has_call_ids: false,
            records_window: false,
            implies_window: false,
            needs_totals: false,
            counts_earlier_reasoning: |_| false,
        }
    }

    pub fn parse_row(&self, line: &[u8], file_name: &str) -> Option<Row> {
        (self.parse)(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line), file_name)
    }
}

pub fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
