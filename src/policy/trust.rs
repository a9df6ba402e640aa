//! The repositories whose policies the user has authorized to run.
//!
//! `trusted.toml` lists them by path, and may be shared between machines. The state directory stores a
//! machine-local record for each path: the repository's identity, and the known versions of the policy.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut};

use crate::digest::compute_digest;
use crate::repository::Repository;
use crate::{config, files, system};

/// Branches and worktrees alternate between policy versions, and each version is reported only once.
const MAX_STORED_VERSIONS: usize = 64;
const MAX_LIST_BYTES: u64 = 16 * 1024 * 1024;

#[derive(Default, Deserialize)]
#[serde(default)]
struct TrustList {
    version: Option<u32>,
    projects: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct TrustRecord {
    /// The creation time of the repository's git directory. It distinguishes another clone at the same path.
    #[serde(rename = "created")]
    creation_time: Option<SystemTime>,
    /// The digests of each project's policy, with the project's path relative to the repository.
    versions: Vec<(PathBuf, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrustStatus {
    Trusted,
    Untrusted,
    /// Trust was granted to a different repository at this path.
    RepositoryReplaced,
}

/// A directory that has a project policy, or a subdirectory of one.
#[derive(Clone, Debug)]
pub struct Project {
    directory: PathBuf,
    /// The repository's path, or the directory itself if it is outside any repository.
    pub trust_root: PathBuf,
    relative_path: PathBuf,
    creation_time: Option<SystemTime>,
}

impl Project {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let directory = dunce::canonicalize(directory)?;
        // Ignore a repository at the home directory: trusting it would trust every subdirectory.
        let is_home = |repository: &Repository| {
            etcetera::home_dir().is_ok_and(|home| dunce::canonicalize(home).is_ok_and(|home| home == repository.path))
        };
        Ok(match Repository::discover(&directory).filter(|repository| !is_home(repository)) {
            Some(Repository { path, checkout, git_directory }) => Self {
                relative_path: directory.strip_prefix(checkout)?.into(),
                directory,
                trust_root: path,
                creation_time: system::get_creation_time(&git_directory),
            },
            None => {
                Self { trust_root: directory.clone(), directory, relative_path: PathBuf::new(), creation_time: None }
            }
        })
    }

    pub fn get_trust_status(&self) -> Result<TrustStatus> {
        let candidate_paths = [&self.trust_root, &self.directory, &self.trust_root.join(&self.relative_path)];
        if !read_trusted_paths()?.iter().any(|entry| candidate_paths.contains(&entry)) {
            return Ok(TrustStatus::Untrusted);
        }
        let creation_time = self.read_record().creation_time;
        Ok(if creation_time.is_none() || creation_time == self.creation_time {
            TrustStatus::Trusted
        } else {
            TrustStatus::RepositoryReplaced
        })
    }

    /// `version` is the current digest of the project's policy.
    pub fn grant_trust(&self, version: String) -> Result<()> {
        if !read_trusted_paths()?.contains(&self.trust_root) {
            let name = self.trust_root.to_str().context("the project's path is not valid Unicode")?;
            edit_trust_list(|list| list.push(name))?;
        }
        self.write_record(&TrustRecord {
            creation_time: self.creation_time,
            versions: vec![(self.relative_path.clone(), version)],
        })
    }

    /// Returns the paths removed from `trusted.toml`.
    pub fn revoke_trust(&self) -> Result<Vec<PathBuf>> {
        let mut entries = read_trusted_paths()?;
        let is_same_repository =
            |entry: &Path| Self::from_directory(entry).is_ok_and(|other| other.trust_root == self.trust_root);
        let nearest = self.directory.ancestors().find(|directory| entries.iter().any(|entry| entry == directory));
        let nearest = nearest.filter(|_| !entries.iter().any(|entry| is_same_repository(entry)));
        entries.retain(|entry| is_same_repository(entry) || Some(entry.as_path()) == nearest);
        ensure!(!entries.is_empty(), "no project is trusted at `{}` or above it", self.directory.display());
        edit_trust_list(|list| list.retain(|item| !item.as_str().is_some_and(|name| entries.contains(&name.into()))))?;
        Ok(entries)
    }

    /// Records the policy digest `version`, and returns whether it is a change that has not been reported.
    pub fn record_policy_version(&self, version: String) -> bool {
        let (mut record, version) = (self.read_record(), (self.relative_path.clone(), version));
        if record.versions.contains(&version) && record.creation_time == self.creation_time {
            return false;
        }
        let has_changed = !record.versions.is_empty() && !record.versions.contains(&version);
        record.versions.insert(0, version);
        record.versions.truncate(MAX_STORED_VERSIONS);
        // If the write fails, the change is reported again in the next session.
        let _ = self.write_record(&TrustRecord { creation_time: self.creation_time, ..record });
        has_changed
    }

    fn read_record(&self) -> TrustRecord {
        self.get_record_path().and_then(|path| config::read_json(&path)).unwrap_or_default()
    }

    fn write_record(&self, record: &TrustRecord) -> Result<()> {
        let path = self.get_record_path()?;
        files::write_private(&path, serde_json::to_vec(record)?)
            .with_context(|| format!("cannot write `{}`", path.display()))
    }

    fn get_record_path(&self) -> Result<PathBuf> {
        Ok(config::get_state_directory()?
            .join("trusted")
            .join(compute_digest(&self.trust_root.to_string_lossy()) + ".json"))
    }
}

fn get_trust_list_path() -> Result<PathBuf> {
    Ok(config::get_config_directory()?.join("trusted.toml"))
}

fn read_trusted_paths() -> Result<Vec<PathBuf>> {
    let path = get_trust_list_path()?;
    let trusted: TrustList = config::read_toml(&path)?;
    config::check_version(trusted.version, &path)?;
    Ok(trusted.projects)
}

/// Applies `edit` to the `projects` array, preserving the user's comments and formatting.
fn edit_trust_list(edit: impl FnOnce(&mut Array)) -> Result<()> {
    let path = get_trust_list_path()?;
    let text = files::ignore_not_found(files::read_text(&path, MAX_LIST_BYTES))?;
    let mut document: DocumentMut = text.as_deref().unwrap_or("version = 1\n").parse()?;
    let list = document.entry("projects").or_insert(toml_edit::value(Array::new()));
    edit(list.as_array_mut().context("`projects` is not a list")?);
    files::replace_contents(&path, document.to_string()).with_context(|| format!("cannot write `{}`", path.display()))
}
