//! Locates rollout files. A fork or a revert starts a new rollout, which references its predecessor.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use walkdir::WalkDir;

use super::settings;
use crate::files;
use crate::log::{LogBase, MAX_ROW_BYTES};

/// Far above the number of forks and rewinds between two prompts.
const MAX_ANCESTORS: usize = 32;

#[derive(Deserialize)]
struct FirstRow {
    payload: Header,
}

#[derive(Deserialize)]
struct Header {
    id: Option<String>,
    forked_from_id: Option<String>,
    parent_thread_id: Option<String>,
    history_base: Option<HistoryBase>,
}

#[derive(Deserialize)]
struct HistoryBase {
    /// The rollout's id. For a thread's first rollout it equals the thread id.
    thread_id: String,
    end_byte_offset: u64,
}

fn read_header(rollout: &Path) -> io::Result<Header> {
    let (file, _) = files::open_regular_file(rollout)?;
    let mut line = Vec::new();
    BufReader::new(file.take(MAX_ROW_BYTES as u64)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice::<FirstRow>(&line)?.payload)
}

/// Returns the thread id of `rollout` if it has a parent thread.
pub fn read_subagent_id(rollout: &Path) -> Option<String> {
    read_header(rollout).ok().filter(|header| header.parent_thread_id.is_some())?.id
}

/// Codex compresses old rollouts, and moves archived ones.
pub fn exists(rollout: &Path) -> bool {
    let archived = settings::get_config_directory().ok().zip(rollout.file_name());
    let mut paths =
        archived.map(|(home, name)| home.join("archived_sessions").join(name)).into_iter().chain([rollout.into()]);
    paths.any(|path| path.exists() || path.with_added_extension("zst").exists())
}

pub fn is_fork(rollout: &Path) -> bool {
    read_header(rollout).is_ok_and(|header| header.forked_from_id.is_some())
}

pub fn read_base(rollout: &Path) -> io::Result<LogBase> {
    let Some(base) = read_header(rollout)?.history_base else { return Ok(LogBase::None) };
    let end = base.end_byte_offset;
    Ok(base.find_rollout().map_or(LogBase::Missing, |path| LogBase::Log { path, end, copied_bytes: 0 }))
}

/// The threads that `rollout` continues, nearest first. Its own thread is among them.
pub fn list_ancestors(rollout: &Path) -> io::Result<Vec<String>> {
    let read_previous = |header: &Header| read_header(&header.history_base.as_ref()?.find_rollout()?).ok();
    let headers = std::iter::successors(Some(read_header(rollout)?), read_previous).take(MAX_ANCESTORS);
    Ok(headers.flat_map(|header| [header.id, header.forked_from_id]).flatten().collect())
}

impl HistoryBase {
    fn find_rollout(&self) -> Option<PathBuf> {
        find_newest(|name| name.ends_with(&format!("{}.jsonl", self.thread_id)))
    }
}

/// Returns the rollout that thread `id` is currently writing.
pub fn find_by_thread(id: &str) -> Option<PathBuf> {
    find_newest(|name| name.ends_with(".jsonl") && [".", "_"].iter().any(|next| name.contains(&format!("-{id}{next}"))))
}

/// File names contain a timestamp, so descending order finds the newest match first.
fn find_newest(matches_name: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let entries = WalkDir::new(settings::get_config_directory().ok()?.join("sessions"))
        .sort_by(|a, b| b.file_name().cmp(a.file_name()));
    entries
        .into_iter()
        .flatten()
        .find(|entry| matches_name(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.into_path())
}
