//! The list of files that an install wrote, with a digest of each.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{format_json, read_installed_file};
use crate::config;
use crate::digest::compute_digest;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    version: Option<u32>,
    files: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq)]
pub enum FileStatus {
    /// The file does not exist.
    Missing,
    Unmodified,
    Modified,
    Untracked,
}

impl Receipt {
    pub fn from_files(files: &[(String, String)]) -> Self {
        let files = files.iter().map(|(name, text)| (name.clone(), compute_digest(text))).collect();
        Self { version: Some(1), files }
    }

    /// Reads the receipt at `path`, or falls back to `legacy_receipt` if that matches the files under `root`.
    /// An empty receipt means that nothing is installed.
    pub fn load(root: &Path, path: &str, legacy_receipt: Option<&str>) -> Result<Self> {
        let path = root.join(path);
        let stored: Self = config::read_json(&path)?;
        config::check_version(stored.version, &path)?;
        let is_under_root = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            stored.file_names().all(is_under_root),
            "`{}` lists a file outside `{}`",
            path.display(),
            root.display()
        );

        let Some(legacy_receipt) = legacy_receipt.filter(|_| stored.is_empty()) else { return Ok(stored) };
        let legacy: Self = serde_json::from_str(legacy_receipt)?;
        // A single matching file may be a user's copy, so at least half of the files must match.
        let unmodified_count =
            legacy.file_names().filter(|name| legacy.get_file_status(root, name) == FileStatus::Unmodified).count();
        Ok(if 2 * unmodified_count >= legacy.files.len() { legacy } else { stored })
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(format_json(serde_json::to_value(self)?))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    pub fn contains_file(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    pub fn get_file_status(&self, root: &Path, name: &str) -> FileStatus {
        let path = root.join(name);
        match self.files.get(name) {
            _ if path.symlink_metadata().is_err() => FileStatus::Missing,
            None => FileStatus::Untracked,
            Some(expected_digest)
                if read_installed_file(&path).is_some_and(|text| {
                    [compute_digest(&text), digest_without_path(&text)].contains(expected_digest)
                }) =>
            {
                FileStatus::Unmodified
            }
            Some(_) => FileStatus::Modified,
        }
    }
}

/// The fallback receipt for 0.1.0 cannot know the executable's path, so its digests exclude the lines with it.
fn digest_without_path(text: &str) -> String {
    let contains_path =
        |line: &str| ["\"program\":", "\"command\":"].iter().any(|key| line.trim_start().starts_with(key));
    compute_digest(&text.split_inclusive('\n').filter(|line| !contains_path(line)).collect::<String>())
}
