//! OpenCode: a plugin forwards its messages as events, and persists our state in their metadata.

mod contents;
mod header;
mod install;
mod limits;
mod log;

use super::host::{Driver, Host};
use crate::drivers::extension::Extension;
use crate::telemetry::ShortIdFormat;
use crate::watch::Abilities;

/// OpenCode's ids start with a timestamp, so the suffix distinguishes them.
const SHORT_ID: ShortIdFormat = ShortIdFormat::Last("oc");

pub static HOST: Host = Host {
    name: "opencode",
    program: "opencode",
    // `hold` is false: OpenCode can postpone compaction only for all sessions at once.
    abilities: Abilities { wake: true, halt: true, compact: true, hold: false, focus: true },
    driver: Driver::Extension(Extension {
        configure_session: limits::apply_settings,
        short_id: SHORT_ID,
        log_format: &log::FORMAT,
    }),
    log: &log::FORMAT,
    parse_header: header::parse_header,
    list_log_paths: || {
        Ok(vec![
            crate::config::get_host_directory("XDG_DATA_HOME", ".local/share")?.join("opencode").join("opencode.db"),
        ])
    },
    get_default_limits: limits::get_default_limits,
    build_installation: install::build_installation,
    diagnose_installation: install::diagnose_installation,
    short_id: SHORT_ID,
    session_variable: None,
};
