//! Reads a conversation in reverse across logs: a fork or a rewind can start a log that continues an earlier one.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Format, ReverseLogReader, Row, RowFilter, RowKind};

/// Far above the number of forks and rewinds in one conversation. It also ends a cycle.
const MAX_DEPTH: usize = 256;

/// Where the conversation before a log's own rows is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogBase {
    /// The log contains the whole conversation.
    #[default]
    None,
    /// The earlier log was deleted.
    Missing,
    Log {
        path: PathBuf,
        /// The offset in `path` at which the shared conversation ends.
        end: u64,
        /// The length of the later log's prefix that is a partial copy of `path`.
        copied_bytes: u64,
    },
}

/// Yields rows newest first. If part of the conversation cannot be read, the last row is [`RowKind::Unparsed`].
pub struct Lineage {
    format: &'static Format,
    reader: Option<ReverseLogReader>,
    base: LogBase,
    /// The rows of the newest log that a rewind has abandoned, though no later row shows that yet.
    abandoned: Range<u64>,
    depth: usize,
    /// Why some rows could not be read.
    pub problem: Option<String>,
}

impl Lineage {
    pub fn open(format: &'static Format, path: &Path, base: LogBase, abandoned: Range<u64>) -> io::Result<Self> {
        let reader = ReverseLogReader::open(format, path)?.with_start_offset(base.get_copied_bytes());
        Ok(Self { format, reader: Some(reader), base, abandoned, depth: 0, problem: None })
    }

    pub fn read_row(&mut self, filter: RowFilter) -> Option<Row> {
        self.try_read_row(filter).unwrap_or_else(|error| {
            log::debug!("the log ends early: {error}");
            (self.reader, self.problem) = (None, Some(error.to_string()));
            Some(Row { kind: RowKind::Unparsed, ..Row::default() })
        })
    }

    fn try_read_row(&mut self, filter: RowFilter) -> io::Result<Option<Row>> {
        while let Some(reader) = &mut self.reader {
            match reader.read_filtered_row(filter)? {
                Some(_) if self.abandoned.contains(&reader.get_row_offset()) => {}
                Some(row) => return Ok(Some(row)),
                None => {
                    let count = reader.count_damaged_rows();
                    let problem = (count > 0).then(|| format!("{count} of its rows are damaged or over 32 MiB"));
                    self.problem = problem.or(self.problem.take());
                    self.open_base()?;
                }
            }
        }
        Ok(None)
    }

    fn open_base(&mut self) -> io::Result<()> {
        (self.reader, self.abandoned, self.depth) = (None, 0..0, self.depth + 1);
        match std::mem::take(&mut self.base) {
            LogBase::None => return Ok(()),
            LogBase::Log { path, end, .. } if self.depth < MAX_DEPTH => {
                // A conversation that ends inside the copied prefix is read from that copy.
                let base = (self.format.read_base)(&path)?;
                self.base = if base.get_copied_bytes() > end { LogBase::Missing } else { base };
                let reader = ReverseLogReader::open(self.format, &path)?.with_end_offset(end);
                self.reader = Some(reader.with_start_offset(self.base.get_copied_bytes()));
            }
            _ => return Err(io::Error::other("the log that it was forked from is gone")),
        }
        Ok(())
    }
}

impl Iterator for Lineage {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        self.read_row(RowFilter::Readings)
    }
}

impl LogBase {
    fn get_copied_bytes(&self) -> u64 {
        if let Self::Log { copied_bytes, .. } = self { *copied_bytes } else { 0 }
    }
}
