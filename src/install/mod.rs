//! Installs into and uninstalls from a host, as specified by the host's [`Installation`].
//!
//! The target directories can also contain user files. A receipt therefore lists the installed files,
//! and no other file is ever replaced or removed.

mod change;
mod dependents;
mod host_version;
pub mod marketplace;
mod program;
mod receipt;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use change::Change;
use dependents::Dependents;
pub use program::Program;
use receipt::{FileStatus, Receipt};
use semver::Version;

use crate::files;

pub const SKILL: &str = include_str!("../../SKILL.md");

#[derive(Debug)]
pub struct Installation {
    /// The name of the host's executable.
    pub command: &'static str,
    /// The minimum supported host version. `tests/hosts/oldest` pins the same version.
    pub min_version: Version,
    pub program: Program,
    /// The host's config directory.
    pub host_directory: PathBuf,
    /// The base directory of the paths in `files` and `receipt_path`.
    pub root: PathBuf,
    /// Each file's path and text.
    pub files: Vec<(String, String)>,
    /// The path of the receipt.
    pub receipt_path: &'static str,
    /// The fallback receipt for an install by release 0.1.0, which wrote none.
    pub legacy_receipt: Option<&'static str>,
    pub plugin_list: Option<PluginList>,
    /// Post-install instructions for the user.
    pub next_steps: &'static str,
}

/// A host's plugin list. It is modified only through the host's CLI.
#[derive(Debug)]
pub struct PluginList {
    /// The arguments of each command that adds the plugin.
    pub add_commands: Vec<Vec<String>>,
    /// The arguments of each command that removes a listed plugin; an error if the settings cannot be parsed.
    pub remove_commands: Result<Vec<Vec<String>>>,
    pub enabled: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum InstallStatus {
    Absent,
    /// The installed files are from another release, or were modified or disabled after the install.
    Outdated,
    /// The installed executable is missing or differs from the running one.
    StaleProgram,
    Current,
}

impl Installation {
    pub fn find_host_executable(&self) -> Option<PathBuf> {
        which::which(self.command).ok()
    }

    pub fn check_host_version(&self) -> Result<()> {
        let Self { command, min_version: oldest_release, .. } = self;
        match self.find_host_executable().and_then(|program| host_version::detect_version(&program)) {
            Some(found) if found < *oldest_release => {
                bail!("`{command}` is release {found}, and token-aware needs {oldest_release} or later")
            }
            _ => Ok(()),
        }
    }

    pub fn get_status(&self) -> InstallStatus {
        let is_enabled = self.plugin_list.as_ref().is_none_or(|list| list.enabled);
        match self.load_receipt() {
            Ok(receipt) if receipt.is_empty() => InstallStatus::Absent,
            Ok(_) if !is_enabled && self.read_dependents().is_ok_and(|users| users.has_only_others()) => {
                InstallStatus::Absent
            }
            Ok(_) if !is_enabled || self.find_outdated_files().next().is_some() => InstallStatus::Outdated,
            Ok(_) if !self.program.is_current() => InstallStatus::StaleProgram,
            Ok(_) => InstallStatus::Current,
            Err(_) => InstallStatus::Outdated,
        }
    }

    /// Returns the changes of an install. All checks run before any is applied, so an error leaves no partial install.
    pub fn plan_install(&self) -> Result<Vec<Change>> {
        self.check_host_version()?;
        let (stored, expected) = (self.load_receipt()?, Receipt::from_files(&self.files));
        let mut changes = Vec::from_iter(self.program.plan_install());
        changes.extend(self.read_dependents()?.plan_registration()?);
        for name in stored.file_names().filter(|name| !expected.contains_file(name)) {
            changes.extend(self.plan_removal(&stored, name));
        }
        let mut writes = Vec::new();
        for (name, text) in self.find_outdated_files() {
            let path = self.root.join(name);
            match stored.get_file_status(&self.root, name) {
                FileStatus::Missing | FileStatus::Unmodified => {}
                FileStatus::Modified => changes.push(Change::backup_file(path.clone())),
                FileStatus::Untracked => {
                    bail!("`{}` was not installed by token-aware; move or rename it and install again", path.display())
                }
            }
            writes.push(Change::Write(path, text.clone()));
        }
        // Write the receipt first, so that an interrupted install leaves no unlisted file.
        if stored != expected || !self.root.join(self.receipt_path).exists() {
            changes.push(Change::Write(self.root.join(self.receipt_path), expected.to_json()?));
        }
        changes.extend(writes);

        if let Some(list) = &self.plugin_list {
            self.get_removal_commands()?;
            ensure!(self.find_host_executable().is_some(), "`{}` is not on PATH", self.command);
            changes.extend(list.add_commands.iter().map(|arguments| Change::Run(self.command, arguments.clone())));
        }
        Ok(changes)
    }

    pub fn plan_uninstall(&self) -> Result<Vec<Change>> {
        let (commands, dependents) = (self.get_removal_commands()?, self.read_dependents()?);
        ensure!(
            commands.is_empty() || self.find_host_executable().is_some(),
            "`{}` is not on PATH, and is required to unregister the plugin. If it has been uninstalled, delete `{}` and `{}`",
            self.command,
            self.root.display(),
            self.program.path.with_file_name("").display()
        );
        let mut changes = Vec::from_iter(commands.iter().map(|arguments| Change::Run(self.command, arguments.clone())));
        let is_last = dependents.list_others().is_empty();
        if is_last || self.root == self.host_directory {
            let (stored, receipt) = (self.load_receipt()?, self.root.join(self.receipt_path));
            changes.extend(stored.file_names().filter_map(|name| self.plan_removal(&stored, name)));
            changes.extend(receipt.exists().then_some(Change::Remove(receipt)));
        }
        changes.extend(dependents.plan_deregistration()?);
        changes.extend(self.program.plan_uninstall().filter(|_| is_last));
        Ok(changes)
    }

    /// The host's other config directories that have an install.
    pub fn list_other_directories(&self) -> Result<Vec<PathBuf>> {
        Ok(self.read_dependents()?.list_others())
    }

    pub fn get_removal_commands(&self) -> Result<&[Vec<String>]> {
        match self.plugin_list.as_ref().map(|list| &list.remove_commands) {
            None => Ok(&[]),
            Some(Ok(commands)) => Ok(commands),
            Some(Err(error)) => bail!("{error:#}; the file was left untouched"),
        }
    }

    fn plan_removal(&self, stored: &Receipt, name: &str) -> Option<Change> {
        match stored.get_file_status(&self.root, name) {
            FileStatus::Unmodified => Some(Change::Remove(self.root.join(name))),
            // If it stayed without its dependencies, the host could fail to start.
            FileStatus::Modified => Some(Change::backup_file(self.root.join(name))),
            FileStatus::Missing | FileStatus::Untracked => None,
        }
    }

    fn read_dependents(&self) -> Result<Dependents> {
        Dependents::read(&self.program, &self.host_directory)
    }

    fn load_receipt(&self) -> Result<Receipt> {
        Receipt::load(&self.root, self.receipt_path, self.legacy_receipt)
    }

    fn find_outdated_files(&self) -> impl Iterator<Item = &(String, String)> {
        self.files.iter().filter(|(name, text)| read_installed_file(&self.root.join(name)).as_ref() != Some(text))
    }
}

/// Reads a file that an install may have written.
fn read_installed_file(path: &Path) -> Option<String> {
    const MAX_FILE_BYTES: u64 = 1024 * 1024;
    files::read_text(path, MAX_FILE_BYTES).ok()
}

pub fn to_arguments(arguments: &[&str]) -> Vec<String> {
    arguments.iter().map(|word| (*word).into()).collect()
}

/// Converts `path` to UTF-8, for use in JSON or a command line.
pub fn path_to_str(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("the path `{}` is not valid Unicode", path.display()))
}

/// Pretty-prints `json` with a trailing newline.
pub fn format_json(json: serde_json::Value) -> String {
    format!("{json:#}\n")
}
