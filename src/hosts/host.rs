//! The static descriptor of a host.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::drivers::extension::Extension;
use crate::drivers::hooks::{HostAdapter, LimitInputs};
use crate::install::{InstallStatus, Installation, Program};
use crate::log::{Format, SessionHeader};
use crate::telemetry::ShortIdFormat;
use crate::watch::{Abilities, Limits, Session};

pub struct Host {
    /// The identifier used in commands, policies and snapshots.
    pub name: &'static str,
    /// The name of the host's executable.
    pub program: &'static str,
    pub abilities: Abilities,
    pub driver: Driver,
    pub log: &'static Format,
    /// Parses one of the first rows of the log at the given path. Returns `None` if it does not identify the session.
    pub parse_header: fn(&[u8], &Path) -> Option<SessionHeader>,
    /// Lists the directories or files in which the host stores its sessions.
    pub list_log_paths: fn() -> Result<Vec<PathBuf>>,
    /// Returns the limits to assume for a recording, which contains none of the user's settings.
    pub get_default_limits: fn(&LimitInputs<'_>) -> Limits,
    /// Builds the installation that connects the host to the given copy of our executable.
    pub build_installation: fn(Program) -> Result<Installation>,
    /// Returns host-specific `doctor` findings for the given installation condition and project directory.
    pub diagnose_installation: fn(&InstallStatus, &Path) -> Result<Vec<Diagnostic>>,
    pub short_id: ShortIdFormat,
    /// The environment variable that contains the session id in the agent's shell.
    pub session_variable: Option<&'static str>,
}

pub enum Driver {
    Hooks(&'static dyn HostAdapter),
    Extension(Extension),
}

pub enum Diagnostic {
    Note(&'static str),
    Problem { problem: String, fix: &'static str },
}

impl Host {
    pub fn get_installation(&self) -> Result<Installation> {
        (self.build_installation)(Program::for_host(self.name)?)
    }

    /// Creates a session with this host's name and abilities, and defaults for all other fields.
    pub fn create_session(&self) -> Session {
        Session { host: self.name.into(), abilities: self.abilities, ..Session::default() }
    }
}
