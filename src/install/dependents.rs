//! Tracks the config directories of a host that have an install. They share the copied executable and the
//! files in the data directory, so those are removed only when the last one is uninstalled.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Change, Program, format_json};
use crate::{config, files};

pub struct Dependents {
    file: PathBuf,
    registered: BTreeSet<PathBuf>,
    /// The config directory that the current command targets.
    current: PathBuf,
}

impl Dependents {
    pub fn read(program: &Program, config_directory: &Path) -> Result<Self> {
        let file = program.path.with_file_name("used-by.json");
        Ok(Self { registered: config::read_json(&file)?, file, current: std::path::absolute(config_directory)? })
    }

    /// The other registered directories that still exist.
    pub fn list_others(&self) -> Vec<PathBuf> {
        let is_existing_other = |directory: &&PathBuf| directory.exists() && !self.is_current(directory);
        self.registered.iter().filter(is_existing_other).cloned().collect()
    }

    pub fn has_only_others(&self) -> bool {
        !self.list_others().is_empty() && !self.registered.iter().any(|directory| self.is_current(directory))
    }

    pub fn plan_registration(&self) -> Result<Option<Change>> {
        self.plan_update(self.list_others().into_iter().chain([self.current.clone()]).collect())
    }

    pub fn plan_deregistration(&self) -> Result<Option<Change>> {
        self.plan_update(self.list_others().into_iter().collect())
    }

    fn is_current(&self, directory: &Path) -> bool {
        files::resolve_path(directory) == files::resolve_path(&self.current)
    }

    fn plan_update(&self, directories: BTreeSet<PathBuf>) -> Result<Option<Change>> {
        Ok(if directories == self.registered {
            None
        } else if directories.is_empty() {
            Some(Change::Remove(self.file.clone()))
        } else {
            Some(Change::Write(self.file.clone(), format_json(serde_json::to_value(directories)?)))
        })
    }
}
