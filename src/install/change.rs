//! One step of an install or an uninstall.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::program;
use crate::{files, system};

#[derive(Debug)]
pub enum Change {
    Write(PathBuf, String),
    Remove(PathBuf),
    /// Renames an installed file that the user has edited to a name that no host loads.
    Backup {
        from: PathBuf,
        to: PathBuf,
    },
    CopyProgram {
        from: PathBuf,
        to: PathBuf,
    },
    RemoveProgram(PathBuf),
    Run(&'static str, Vec<String>),
}

impl Change {
    pub fn backup_file(from: PathBuf) -> Self {
        let mut to = from.with_added_extension("edited");
        while to.symlink_metadata().is_ok() {
            to.add_extension("edited");
        }
        Self::Backup { from, to }
    }

    pub fn apply(&self) -> Result<()> {
        match self {
            Self::Write(path, text) => files::replace_contents(path, text)?,
            Self::Remove(path) => {
                fs::remove_file(path)?;
                remove_empty_ancestors(path);
            }
            Self::Backup { from, to } => system::rename(from, to)?,
            Self::CopyProgram { from, to } => program::copy_executable(from, to)?,
            Self::RemoveProgram(path) => {
                program::remove_executable(path)?;
                remove_empty_ancestors(path);
            }
            Self::Run(program, arguments) => {
                let output = Command::new(which::which(program)?).args(arguments).stdin(Stdio::null()).output()?;
                let combined_output = [output.stdout, output.stderr].concat();
                ensure!(output.status.success(), "{}", String::from_utf8_lossy(&combined_output).trim());
            }
        }
        Ok(())
    }
}

/// Removes empty ancestors of `removed` up to the `token-aware` directory. Higher ones belong to the host.
fn remove_empty_ancestors(removed: &Path) {
    let is_in_app_directory = |directory: &&Path| directory.iter().any(|name| name == "token-aware");
    for directory in removed.ancestors().skip(1).take_while(is_in_app_directory) {
        // `remove_dir` fails on a non-empty directory.
        if fs::remove_dir(directory).is_err() {
            break;
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(path, _) => write!(formatter, "write {}", path.display()),
            Self::CopyProgram { to, .. } => write!(formatter, "copy this program to {}", to.display()),
            Self::Remove(path) | Self::RemoveProgram(path) => write!(formatter, "remove {}", path.display()),
            Self::Backup { from, to } => {
                write!(formatter, "keep the edited {} as {}", from.display(), to.display())
            }
            Self::Run(program, arguments) => write!(formatter, "run {program} {}", arguments.join(" ")),
        }
    }
}
