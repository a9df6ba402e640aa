//! Finds recorded sessions by searching paths recursively.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Result;
use walkdir::WalkDir;

use crate::hosts::{self, Host};
use crate::log::{Layout, Recording, SessionHeader, StopReading};
use crate::watch::Millis;

/// Hosts write a few rows of other metadata before the one that identifies the session.
const MAX_HEADER_ROWS: usize = 200;

/// A candidate log file, or one session in a host's database.
pub struct Source {
    pub path: PathBuf,
    database_session: Option<(&'static Host, SessionHeader)>,
    /// In epoch milliseconds.
    pub modified_at: Millis,
    /// Approximate size of the data to read.
    pub size_bytes: u64,
}

impl Source {
    pub fn open(&self) -> Result<Recording> {
        match &self.database_session {
            Some((host, header)) => Ok(Recording::from_database(host.log, &self.path, &header.id)),
            None => Recording::open(&self.path),
        }
    }

    /// Whether this is a plain file of lines, which can be read in reverse.
    pub fn is_seekable(&self, host: &Host) -> bool {
        host.log.layout == Layout::JsonLines && Recording::is_plain_text(&self.path)
    }

    /// If no row identifies the session, its id is the file's stem.
    pub fn read_header(&self, host: &Host) -> SessionHeader {
        if let Some((_, header)) = &self.database_session {
            return header.clone();
        }
        let (mut header, mut row_count) = (None, 0);
        let visit_row = |_, row: &[u8]| {
            (header, row_count) = ((host.parse_header)(row, &self.path), row_count + 1);
            if header.is_some() || row_count >= MAX_HEADER_ROWS { Err(StopReading.into()) } else { Ok(()) }
        };
        let _ = self.open().and_then(|recording| recording.for_each_raw_row(&[host.log], visit_row));
        let get_stem = || self.path.file_stem().unwrap_or_default().to_string_lossy().into();
        header.unwrap_or_else(|| SessionHeader { id: get_stem(), ..SessionHeader::default() })
    }
}

/// Returns the default log paths of all hosts.
pub fn get_default_log_paths() -> Result<Vec<PathBuf>> {
    Ok(hosts::ALL.iter().map(|host| (host.list_log_paths)()).collect::<Result<Vec<_>>>()?.concat())
}

/// Excludes files last modified before `since`, and deduplicates by canonical path.
///
/// `with_exports` also includes `.json` files. A host's own directory has many of those that are not logs.
pub fn find_sources(search_paths: &[PathBuf], with_exports: bool, since: Millis) -> Vec<Source> {
    let has_log_extension = |path: &Path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ["jsonl", "zst", "db"].iter().any(|known| extension == *known) || (with_exports && extension == "json")
    };
    let mut paths = BTreeSet::new();
    for entry in search_paths.iter().filter(|root| root.exists()).flat_map(|root| WalkDir::new(root).follow_links(true))
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && (entry.depth() == 0 || has_log_extension(entry.path())) => {
                paths.insert(crate::files::resolve_path(entry.path()));
            }
            Ok(_) => {}
            // Opening this path will fail, so it is counted as skipped.
            Err(error) => paths.extend(error.path().filter(|_| error.loop_ancestor().is_none()).map(Path::to_path_buf)),
        }
    }
    paths.into_iter().flat_map(|path| list_sources(path, since)).collect()
}

fn list_sources(path: PathBuf, since: Millis) -> Vec<Source> {
    let metadata = path.metadata().ok();
    let bytes = metadata.as_ref().map_or(0, |metadata| metadata.len());
    let query_sessions =
        |host: &&'static Host| Some((*host, host.log.database.as_ref()?.list_sessions(&path, since).ok()?));
    let is_database = path.extension().is_some_and(|extension| extension == "db");
    if let Some((host, sessions)) = hosts::ALL.iter().filter(|_| is_database).find_map(query_sessions) {
        let bytes = bytes / sessions.len().max(1) as u64;
        return sessions
            .into_iter()
            .map(|(header, modified_at)| Source {
                path: path.clone(),
                database_session: Some((host, header)),
                modified_at,
                size_bytes: bytes,
            })
            .collect();
    }
    let modified_at = metadata.and_then(|metadata| metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok());
    let is_too_old = modified_at.is_some_and(|changed| changed.as_millis() < since.into());
    let modified_at = modified_at.unwrap_or_default().as_millis() as Millis;
    Vec::from_iter((!is_too_old).then_some(Source { path, database_session: None, modified_at, size_bytes: bytes }))
}
