//! Streams a complete recording, with memory use independent of its length.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use ruzstd::decoding::StreamingDecoder;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::merge::Merger;
use super::rewinds::RewindDetector;
use super::{Format, Layout, LogEvent, MAX_ROW_BYTES, Row, RowKind, get_file_name};
use crate::watch::Millis;

/// The length of the prefix that is read to detect a log's layout.
const HEAD_BYTES: u64 = 256;
const BLOCK_BYTES: usize = 128 * 1024;

pub struct Recording {
    file_name: String,
    source: RecordingSource,
}

enum RecordingSource {
    Text(Box<dyn Read>),
    Session { format: &'static Format, database: PathBuf, id: String },
}

impl Recording {
    /// Only the file name of `path` is used: it can identify a subagent's log.
    pub fn new(log: impl Read + 'static, path: &Path) -> Self {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(log);
        Self { file_name: get_file_name(path), source: RecordingSource::Text(Box::new(text)) }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        if is_compressed(path) {
            return Ok(Self::new(StreamingDecoder::new(BufReader::new(file))?, path));
        }
        Ok(Self::new(file, path))
    }

    /// Whether the file at `path` is neither compressed nor in UTF-16, so that its bytes are its rows.
    pub fn is_plain_text(path: &Path) -> bool {
        let mut head = [0; 2];
        let _ = File::open(path).and_then(|mut file| file.read_exact(&mut head));
        !is_compressed(path) && encoding_rs::Encoding::for_bom(&head).is_none()
    }

    pub fn from_database(format: &'static Format, database: &Path, session: &str) -> Self {
        Self {
            file_name: String::new(),
            source: RecordingSource::Session { format, database: database.into(), id: session.into() },
        }
    }

    /// Calls `visit` for each event, with the index of the log's format in `formats` and the event's timestamp.
    ///
    /// On a read error, all preceding events have been visited.
    pub fn for_each_event(
        self,
        formats: &[&'static Format],
        mut visit: impl FnMut(usize, Millis, LogEvent) -> Result<()>,
    ) -> Result<()> {
        let (mut merger, mut rewinds) = (None, RewindDetector::default());
        let read_result = self.for_each_row(formats, |format, row| {
            let (_, merger) = merger.get_or_insert_with(|| (format, Merger::new(formats[format])));
            let rewind = rewinds.detect_rewind(&row);
            merger.push_row(row);
            for (timestamp, event) in merger.drain_events() {
                if let Some(prompt) = rewind.filter(|_| event == LogEvent::Prompt) {
                    visit(format, timestamp, LogEvent::Rewind(prompt))?;
                }
                visit(format, timestamp, event)?;
            }
            Ok(())
        });
        let Some((format, mut merger)) = merger else { return read_result };
        merger.finish(true);
        let finish_result = merger.drain_events().try_for_each(|(timestamp, event)| visit(format, timestamp, event));
        read_result.and(finish_result)
    }

    /// Calls `visit` for each row, with the index of the log's format in `formats`.
    /// The first row that is significant in one of `formats` determines that format, and earlier rows are skipped.
    pub fn for_each_row(
        mut self,
        formats: &[&'static Format],
        mut visit: impl FnMut(usize, Row) -> Result<()>,
    ) -> Result<()> {
        let (file_name, mut format) = (std::mem::take(&mut self.file_name), None);
        let is_significant = |row: Row| row.is_subagent || !matches!(row.kind, RowKind::Other | RowKind::Attachment(_));
        self.for_each_raw_row(formats, |layout_format, bytes| {
            let detect_format =
                || formats.iter().position(|it| it.parse_row(bytes, &file_name).is_some_and(is_significant));
            format = format.or(layout_format).or_else(detect_format);
            let row = format.and_then(|index| Some((index, formats[index].parse_row(bytes, &file_name)?)));
            row.map_or(Ok(()), |(index, row)| visit(index, row))
        })
    }

    /// Calls `visit` for each row's bytes, with the index of the log's format if the layout alone determines it.
    pub fn for_each_raw_row(
        self,
        formats: &[&'static Format],
        mut visit: impl FnMut(Option<usize>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let result = match self.source {
            RecordingSource::Text(text) => read_stream(text, formats, visit),
            RecordingSource::Session { format, database, id } => {
                let index = formats.iter().position(|candidate| std::ptr::eq(*candidate, format));
                format.database.iter().try_for_each(|it| it.for_each_row(&database, &id, |row| visit(index, row)))
            }
        };
        result.or_else(|error| if error.is::<StopReading>() { Ok(()) } else { Err(error) })
    }
}

/// A visitor returns this error to end the read early. The read then succeeds.
#[derive(Debug)]
pub struct StopReading;

impl fmt::Display for StopReading {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the read was stopped")
    }
}

impl std::error::Error for StopReading {}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zst"))
}

/// Returns the document's start offset and `rows_key`, if `head` starts a document in `format`.
fn detect_document(format: &Format, head: &[u8]) -> Option<(usize, &'static str)> {
    let Layout::Document { first_key, rows_key } = format.layout else { return None };
    let start = memchr::memchr(b'{', head)?;
    head[start + 1..].trim_ascii_start().starts_with(format!("\"{first_key}\"").as_bytes()).then_some((start, rows_key))
}

fn read_stream(
    mut text: Box<dyn Read>,
    formats: &[&'static Format],
    mut visit: impl FnMut(Option<usize>, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let document =
        formats.iter().enumerate().find_map(|(index, format)| Some((index, detect_document(format, &head)?)));
    if let Some((index, (start, rows_key))) = document {
        let text = BufReader::new(head[start..].chain(text));
        return for_each_document_row(text, rows_key, &mut |row| visit(Some(index), row));
    }
    for_each_block(Cursor::new(head).chain(text), |block| {
        let mut start = 0;
        let mut ends = memchr::memchr_iter(b'\n', block).chain([block.len()]);
        ends.try_for_each(|end| visit(None, &block[std::mem::replace(&mut start, end + 1).min(end)..end]))
    })
}

type RowHandler<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Passes `text` to `handle_lines` in blocks of complete lines, without copying. Skips lines over `MAX_ROW_BYTES`.
fn for_each_block(mut text: impl Read, mut handle_lines: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut buffer, mut filled, mut is_skipping) = (vec![0; BLOCK_BYTES], 0, false);
    loop {
        if filled >= MAX_ROW_BYTES {
            (filled, is_skipping) = (0, true);
        } else if filled == buffer.len() {
            buffer.resize(filled + BLOCK_BYTES, 0);
        }
        let read_range = match text.read(&mut buffer[filled..]) {
            Ok(0) => return if is_skipping { Ok(()) } else { handle_lines(&buffer[..filled]) },
            Ok(count) => filled..filled + count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error.into()),
        };
        filled = read_range.end;
        let Some(end) = memchr::memrchr(b'\n', &buffer[read_range.clone()]).map(|index| read_range.start + index)
        else {
            continue;
        };
        let start = if std::mem::take(&mut is_skipping) { memchr::memchr(b'\n', &buffer).unwrap_or(end) } else { 0 };
        handle_lines(&buffer[start..end])?;
        buffer.copy_within(end + 1..filled, 0);
        filled -= end + 1;
    }
}

/// A truncated document is read up to the point of truncation.
fn for_each_document_row(text: impl Read, rows_key: &str, take_row: RowHandler<'_>) -> Result<()> {
    let mut visitor = DocumentVisitor { rows_key, handle_row: take_row, result: Ok(()) };
    match serde_json::Deserializer::from_reader(text).deserialize_map(&mut visitor) {
        Err(error) if error.is_io() => Err(error.into()),
        _ => visitor.result,
    }
}

/// Visits a document, and passes each element of the `rows_key` array to `handle_row` as it is parsed.
struct DocumentVisitor<'a> {
    rows_key: &'a str,
    handle_row: RowHandler<'a>,
    /// Stored here because the callback's error cannot propagate through the deserializer.
    result: Result<()>,
}

impl<'de> Visitor<'de> for &mut DocumentVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "an object with a list of `{}`", self.rows_key)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == self.rows_key {
                map.next_value_seed(&mut *self)?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(item) = list.next_element::<Box<RawValue>>()? {
            self.result = (self.handle_row)(item.get().as_bytes());
            if self.result.is_err() {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut DocumentVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}
