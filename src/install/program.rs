//! The copy of this program that a host runs.
//!
//! The executable that the user starts may be in npm's cache or in a versioned directory. Each host
//! therefore gets a copy at a stable path, which always matches the other installed files.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Change;
use crate::{config, files, system};

const BACKUP_PREFIX: &str = "replaced-";

#[derive(Debug)]
pub struct Program {
    /// The executable path that the host is configured to run.
    pub path: PathBuf,
    current_exe: PathBuf,
}

impl Program {
    pub fn for_host(host: &str) -> Result<Self> {
        let path = config::get_data_directory()?.join("programs").join(host).join(format!("token-aware{EXE_SUFFIX}"));
        Ok(Self { path, current_exe: std::env::current_exe()? })
    }

    /// `path` as UTF-8, for use in JSON or a command line.
    pub fn path_to_str(&self) -> Result<&str> {
        super::path_to_str(&self.path)
    }

    pub fn is_current(&self) -> bool {
        let size = |path: &Path| path.metadata().ok().map(|file| file.len());
        let bytes = |path: &Path| fs::read(path).ok();
        which::which(&self.path).is_ok()
            && size(&self.path) == size(&self.current_exe)
            && bytes(&self.path) == bytes(&self.current_exe)
    }

    pub fn plan_install(&self) -> Option<Change> {
        (!self.is_current()).then(|| Change::CopyProgram { from: self.current_exe.clone(), to: self.path.clone() })
    }

    pub fn plan_uninstall(&self) -> Option<Change> {
        let has_copy = self.path.is_file() || list_backups(&self.path).next().is_some();
        has_copy.then(|| Change::RemoveProgram(self.path.clone()))
    }
}

/// Copies atomically, so that a concurrent hook never runs a partially written executable.
pub fn copy_executable(from: &Path, to: &Path) -> Result<()> {
    let temp_file = files::write_temp_file(to, fs::read(from)?)?;
    temp_file.as_file().set_permissions(from.metadata()?.permissions())?;
    modify_executable(to, || files::persist_atomically(temp_file, to))?;
    which::which(to).ok().context("programs may not run from that directory; set `XDG_DATA_HOME` to another")?;
    Ok(())
}

pub fn remove_executable(program: &Path) -> Result<()> {
    modify_executable(program, || files::ignore_not_found(fs::remove_file(program)).map(drop))
}

/// `program` may be running. If the OS therefore keeps its backup locked, a later install or uninstall removes it.
fn modify_executable(program: &Path, change: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    let backup_path = program.with_file_name(format!("{BACKUP_PREFIX}{}", config::get_time_millis()));
    system::release_executable_path(program, &backup_path)?;
    // If `change` fails, restore the previous executable.
    change().inspect_err(|_| _ = system::rename(&backup_path, program))?;
    list_backups(program).for_each(|copy| _ = fs::remove_file(copy));
    Ok(())
}

fn list_backups(program: &Path) -> impl Iterator<Item = PathBuf> {
    let is_backup = |name: &str| name.strip_prefix(BACKUP_PREFIX).is_some_and(|time| time.parse::<u64>().is_ok());
    let entries = fs::read_dir(program.with_file_name("")).into_iter().flatten().flatten();
    entries.filter(move |entry| entry.file_name().to_str().is_some_and(is_backup)).map(|entry| entry.path())
}
