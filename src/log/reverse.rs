//! Reads a log's rows newest first, at a cost proportional to the bytes read.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use super::{Format, MAX_ROW_BYTES, Row, RowKind, get_file_name};
use crate::files;

/// The chunk size doubles between these two: most scans read a few rows, and some read the whole log.
const MIN_CHUNK_BYTES: u64 = 32 * 1024;
const MAX_CHUNK_BYTES: u64 = 256 * 1024;
/// A row above this size is almost always tool output, so it is inspected before it is read whole.
const LARGE_ROW_BYTES: u64 = 1024 * 1024;
const HEAD_BYTES: u64 = 64 * 1024;
/// The most that a scan for readings reads, whether or not it finds a response.
const MAX_SCAN_BYTES: u64 = 256 * 1024 * 1024;

/// Which rows a scan needs. A large row that is not needed is returned as [`RowKind::Unparsed`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowFilter {
    /// Every row, for its reading or its link.
    Readings,
    /// The rows with contents. With `needs_links`, every other row too. The scan fails at `deadline`.
    Contents { needs_links: bool, deadline: Option<Instant> },
}

pub struct ReverseLogReader {
    file: File,
    format: &'static Format,
    file_name: String,
    /// The bytes of the file from `chunk_start` on.
    chunk: Vec<u8>,
    chunk_start: u64,
    /// The bytes to read, and those of them that are still unread.
    range: Range<u64>,
    unread_end: u64,
    row: Range<u64>,
    damaged_row_count: usize,
}

impl ReverseLogReader {
    pub fn open(format: &'static Format, path: &Path) -> io::Result<Self> {
        let (file, size) = files::open_regular_file(path)?;
        let (file_name, chunk, range) = (get_file_name(path), Vec::new(), 0..size);
        Ok(Self {
            file,
            format,
            file_name,
            chunk,
            chunk_start: size,
            range,
            unread_end: size,
            row: 0..0,
            damaged_row_count: 0,
        })
    }

    /// Ignores all bytes at or after the offset `end`.
    pub fn with_end_offset(self, end: u64) -> Self {
        let end = self.range.end.min(end);
        Self { range: self.range.start..end, chunk_start: end, unread_end: end, ..self }
    }

    /// Ignores all bytes before the offset `start`.
    pub fn with_start_offset(self, start: u64) -> Self {
        Self { range: start.min(self.range.end)..self.range.end, ..self }
    }

    /// The end offset of the unread rows.
    pub fn offset(&self) -> u64 {
        self.unread_end
    }

    /// The start offset of the row that was read last.
    pub fn get_row_offset(&self) -> u64 {
        self.row.start
    }

    /// The offset after the row that was read last, and after its newline.
    pub fn get_row_end(&self) -> u64 {
        self.row.end + 1
    }

    /// The rows so far that were truncated, or too long to parse.
    pub fn count_damaged_rows(&self) -> usize {
        self.damaged_row_count
    }

    pub fn read_previous_row(&mut self) -> io::Result<Option<Row>> {
        self.read_filtered_row(RowFilter::Readings)
    }

    pub fn read_filtered_row(&mut self, filter: RowFilter) -> io::Result<Option<Row>> {
        while self.unread_end > self.range.start {
            self.row = self.find_previous_line(filter)?;
            let (line, length) = (self.row.clone(), self.row.end - self.row.start);
            let may_skip = matches!(filter, RowFilter::Contents { needs_links: false, .. });
            if length > LARGE_ROW_BYTES && !self.is_large_row_needed(&line, filter)? {
                if may_skip {
                    continue;
                }
                return Ok(Some(Row { kind: RowKind::Unparsed, ..Row::default() }));
            }
            let long_row;
            let bytes = match self
                .chunk
                .get((line.start - self.chunk_start) as usize..(line.end - self.chunk_start) as usize)
            {
                Some(bytes) => bytes,
                None => {
                    long_row = self.read_range(line.clone())?;
                    &long_row
                }
            };
            // The host may still be writing the last line.
            let is_truncated = bytes.trim_ascii_end().last().is_some_and(|last| *last != b'}');
            self.damaged_row_count += usize::from(is_truncated && line.end < self.range.end);
            if may_skip && (self.format.lacks_contents)(bytes) {
                continue;
            }
            if let Some(row) = self.format.parse_row(bytes, &self.file_name) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// The line lies wholly in `chunk` unless it is longer than a chunk.
    fn find_previous_line(&mut self, filter: RowFilter) -> io::Result<Range<u64>> {
        let end = self.unread_end;
        let mut searched_from = end;
        let start = loop {
            let unsearched =
                &self.chunk[..(searched_from.saturating_sub(self.chunk_start) as usize).min(self.chunk.len())];
            if let Some(index) = memchr::memrchr(b'\n', unsearched) {
                break self.chunk_start + index as u64 + 1;
            }
            if self.chunk_start == self.range.start {
                break self.range.start;
            }
            searched_from = self.chunk_start;
            self.read_chunk(end, filter)?;
        };
        self.unread_end = start.saturating_sub(1).max(self.range.start);
        Ok(start..end)
    }

    /// Reads the preceding chunk. It overlaps the current one up to `line_end`, if that is near.
    fn read_chunk(&mut self, line_end: u64, filter: RowFilter) -> io::Result<()> {
        let scanned_bytes = self.range.end - self.chunk_start;
        match filter {
            RowFilter::Readings if scanned_bytes >= MAX_SCAN_BYTES => return Err(io::ErrorKind::FileTooLarge.into()),
            RowFilter::Contents { deadline: Some(deadline), .. } if Instant::now() > deadline => {
                return Err(io::Error::other(format!(
                    "only its last {} MB could be read in time",
                    scanned_bytes >> 20
                )));
            }
            _ => {}
        }
        let size = scanned_bytes.clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
        let end = if line_end - self.chunk_start < size / 2 { line_end } else { self.chunk_start };
        self.chunk_start = end.saturating_sub(size).max(self.range.start);
        self.chunk.resize((end - self.chunk_start) as usize, 0);
        self.file.seek(SeekFrom::Start(self.chunk_start))?;
        self.file.read_exact(&mut self.chunk)
    }

    fn is_large_row_needed(&mut self, line: &Range<u64>, filter: RowFilter) -> io::Result<bool> {
        const OVERLAP: u64 = 32;
        let is_too_long = line.end - line.start >= MAX_ROW_BYTES as u64;
        if filter != RowFilter::Readings {
            let may_have_contents =
                !(self.format.lacks_contents)(&self.read_range(line.start..line.start + HEAD_BYTES)?);
            self.damaged_row_count += usize::from(may_have_contents && is_too_long);
            return Ok(may_have_contents && !is_too_long);
        }
        for start in line.clone().step_by(HEAD_BYTES as usize).filter(|_| !is_too_long) {
            let chunk = self.read_range(start..line.end.min(start + HEAD_BYTES + OVERLAP))?;
            if self.format.keywords.iter().any(|word| memchr::memmem::find(&chunk, word.as_bytes()).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_range(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut file = &self.file;
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
