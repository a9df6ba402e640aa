//! Pi: an extension forwards its events, and persists our state in Pi's own session.

mod contents;
mod header;
mod install;
mod limits;
mod log;

use super::host::{Driver, Host};
use crate::drivers::extension::Extension;
use crate::telemetry::ShortIdFormat;
use crate::watch::Abilities;

/// Pi's ids start with a timestamp, so the suffix distinguishes them.
const SHORT_ID: ShortIdFormat = ShortIdFormat::Last("pi");

pub static HOST: Host = Host {
    name: "pi",
    program: "pi",
    abilities: Abilities { wake: true, halt: true, compact: true, hold: true, focus: true },
    driver: Driver::Extension(Extension {
        configure_session: limits::apply_settings,
        short_id: SHORT_ID,
        log_format: &log::FORMAT,
    }),
    log: &log::FORMAT,
    parse_header: header::parse_header,
    list_log_paths: install::list_session_directories,
    get_default_limits: limits::get_default_limits,
    build_installation: install::build_installation,
    diagnose_installation: install::diagnose_installation,
    short_id: SHORT_ID,
    session_variable: Some("PI_SESSION_ID"),
};
