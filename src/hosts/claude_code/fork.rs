//! Finds the log that a fork was copied from. A copy keeps the ids of its rows, but starts at the last compaction,
//! and names its source only in responses, and only in newer releases.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::log::{Format, LogBase, MAX_ROW_BYTES, ReverseLogReader, Row, RowKind, get_file_name};
use crate::watch::Millis;
use crate::{files, system};

/// File times can be coarser than row timestamps.
const FILE_TIME_TOLERANCE: Duration = Duration::from_secs(2);

/// A log that shares rows with the fork.
struct Source {
    path: PathBuf,
    /// The end offsets of the shared rows, in this log and in the fork's.
    end: u64,
    copied_bytes: u64,
}

/// The fork's rows.
#[derive(Default)]
struct Copy {
    end_by_row: HashMap<u64, u64>,
    named_source: Option<String>,
    /// The time of a row that is certainly a copy.
    shared_time: Option<Millis>,
}

pub fn read_base(format: &'static Format, log: &Path) -> io::Result<LogBase> {
    if !matches!(read_first_row(format, log)?.kind, RowKind::Compaction(_)) {
        return Ok(LogBase::None);
    }
    let source = find_sources(format, log, &read_copy(format, log)?).into_iter().next();
    Ok(source.map_or(LogBase::Missing, |Source { path, end, copied_bytes }| LogBase::Log { path, end, copied_bytes }))
}

/// The sessions that share rows with the fork, nearest first.
pub fn list_ancestors(format: &'static Format, log: &Path) -> io::Result<Vec<String>> {
    read_first_row(format, log)?;
    let copy = read_copy(format, log)?;
    let sources = find_sources(format, log, &copy).into_iter();
    Ok(sources.filter_map(|it| Some(it.path.file_stem()?.to_str()?.into())).chain(copy.named_source).collect())
}

/// The conversation's first row. It is an error if the host has not written one yet.
fn read_first_row(format: &'static Format, log: &Path) -> io::Result<Row> {
    let (file, _) = files::open_regular_file(log)?;
    let lines = BufReader::new(file.take(MAX_ROW_BYTES as u64)).split(b'\n').map_while(Result::ok);
    let mut rows = lines.filter_map(|line| format.parse_row(&line, &get_file_name(log)));
    rows.find(|row| row.link.is_some() || row.kind != RowKind::Other).ok_or(io::ErrorKind::NotFound.into())
}

fn read_copy(format: &'static Format, log: &Path) -> io::Result<Copy> {
    let (mut rows, mut copy) = (ReverseLogReader::open(format, log)?, Copy::default());
    while let Some(row) = rows.read_previous_row()? {
        copy.end_by_row.extend(row.link.map(|link| (link.id, rows.get_row_end())));
        if copy.named_source.is_none() {
            (copy.named_source, copy.shared_time) = (row.copied_from, row.link.and(row.timestamp).or(copy.shared_time));
        }
    }
    Ok(copy)
}

/// All logs of a project are in one directory. A later one can only be a fork of this fork.
fn find_sources(format: &'static Format, log: &Path, copy: &Copy) -> Vec<Source> {
    let created = system::get_creation_time(log);
    let shared_time = SystemTime::UNIX_EPOCH + Duration::from_millis(copy.shared_time.unwrap_or_default());
    let is_candidate = |path: &PathBuf| {
        path != log
            && path.extension() == log.extension()
            && path.metadata().and_then(|it| it.modified()).is_ok_and(|time| time + FILE_TIME_TOLERANCE >= shared_time)
            && system::get_creation_time(path) <= created
    };
    let paths = log.parent().and_then(|it| fs::read_dir(it).ok()).into_iter().flatten().flatten().map(|it| it.path());
    let mut sources =
        Vec::from_iter(paths.filter(is_candidate).filter_map(|path| find_shared_rows(format, path, copy)));
    sources.sort_by_cached_key(|source| (Reverse(source.copied_bytes), system::get_creation_time(&source.path)));
    sources
}

fn find_shared_rows(format: &'static Format, path: PathBuf, copy: &Copy) -> Option<Source> {
    let mut rows = ReverseLogReader::open(format, &path).ok()?;
    loop {
        let row = rows.read_previous_row().ok()??;
        if let Some(&copied_bytes) = row.link.and_then(|link| copy.end_by_row.get(&link.id)) {
            return Some(Source { path, end: rows.get_row_end(), copied_bytes });
        }
        if matches!(row.kind, RowKind::Response(_)) && row.timestamp < copy.shared_time {
            return None;
        }
    }
}
