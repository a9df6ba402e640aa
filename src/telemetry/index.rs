//! The snapshots on disk: `ROOT/telemetry/SEGMENT/HOST/SESSION_ID.json`.

use std::cmp::Ordering;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use once_cell::unsync::OnceCell;
use rayon::prelude::*;

use super::{Snapshot, Target, TargetLookup};
use crate::{config, files};

const MAX_SNAPSHOT_BYTES: u64 = 1024 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotFile {
    pub path: PathBuf,
    pub snapshot: Snapshot,
}

impl SnapshotFile {
    /// Returns `None` unless `path` is a readable `.json` snapshot with a non-empty `session_id`.
    pub fn read(path: PathBuf) -> Option<Self> {
        path.extension().filter(|extension| *extension == "json")?;
        let snapshot: Snapshot = serde_json::from_str(&files::read_text(&path, MAX_SNAPSHOT_BYTES).ok()?).ok()?;
        (!snapshot.session_id.is_empty()).then_some(Self { path, snapshot })
    }

    /// The host that wrote the snapshot, which is the name of its parent directory.
    pub fn get_producer(&self) -> &str {
        self.path.parent().and_then(Path::file_name).and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn compare_update_time(&self, other: &Self) -> Ordering {
        let now = config::get_time_millis();
        let update_time =
            |Self { snapshot, .. }: &Self| snapshot.get_age_seconds(now).and(snapshot.updated_at).unwrap_or(f64::MIN);
        update_time(self).total_cmp(&update_time(other))
    }

    /// Retains the newest snapshot for each `session_id`.
    pub fn dedup_by_session(mut snapshots: Vec<Self>) -> Vec<Self> {
        snapshots
            .sort_by(|a, b| a.snapshot.session_id.cmp(&b.snapshot.session_id).then_with(|| b.compare_update_time(a)));
        snapshots.dedup_by(|later, first| later.snapshot.session_id == first.snapshot.session_id);
        snapshots
    }
}

/// One scan of every host's directory. File names and snapshots are each loaded lazily, at most once.
pub struct SnapshotIndex {
    directories: Vec<PathBuf>,
    file_names: OnceCell<Vec<(usize, OsString)>>,
    snapshots: OnceCell<Vec<SnapshotFile>>,
}

impl SnapshotIndex {
    pub fn open() -> Result<Self> {
        let list_children =
            |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
        let directories =
            config::get_telemetry_directories()?.into_iter().flat_map(list_children).flat_map(list_children).collect();
        Ok(Self { directories, file_names: OnceCell::new(), snapshots: OnceCell::new() })
    }

    pub fn load_all(&self) -> &[SnapshotFile] {
        self.snapshots.get_or_init(|| {
            let directories = &self.directories;
            let read = |(directory, name): &(usize, OsString)| SnapshotFile::read(directories[*directory].join(name));
            SnapshotFile::dedup_by_session(self.list_file_names().par_iter().filter_map(read).collect())
        })
    }

    /// Tries the path derived from the session ID, then matching file names, and only then parses every file.
    pub fn look_up_target(&self, target: &Target) -> TargetLookup {
        let resolve_paths = |paths: Vec<PathBuf>| {
            target.find_session(&SnapshotFile::dedup_by_session(
                paths.into_iter().filter_map(SnapshotFile::read).collect(),
            ))
        };
        let find_by_id = || {
            let name = target.session_id().and_then(|id| files::encode_file_name(id).ok()).map(|name| name + ".json");
            resolve_paths(
                name.iter()
                    .flat_map(|name| self.directories.iter().map(move |directory| directory.join(name)))
                    .collect(),
            )
        };
        let find_by_file_name = || {
            let match_stem = |name: &OsString| {
                name.to_str()?.strip_suffix(".json").filter(|stem| target.matches_session_id(stem)).map(drop)
            };
            let matching = self.list_file_names().iter().filter(|(_, name)| match_stem(name).is_some());
            resolve_paths(matching.map(|(directory, name)| self.directories[*directory].join(name)).collect())
        };
        find_by_id().or_else(find_by_file_name).or_else(|| target.find_session(self.load_all()))
    }

    fn list_file_names(&self) -> &[(usize, OsString)] {
        let list_entries = |(index, directory)| {
            fs::read_dir(directory).into_iter().flatten().flatten().map(move |entry| (index, entry.file_name()))
        };
        self.file_names.get_or_init(|| self.directories.iter().enumerate().flat_map(list_entries).collect())
    }
}
