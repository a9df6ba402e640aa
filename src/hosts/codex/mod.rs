//! Codex: a plugin with our MCP server, and command hooks that run once the user trusts them.

mod contents;
mod header;
mod hooks;
mod install;
mod limits;
mod log;
mod rollout;
mod settings;
mod trust;

use super::host::{Driver, Host};
use crate::telemetry::ShortIdFormat;
use crate::watch::{Abilities, Limits};

pub static HOST: Host = Host {
    name: "codex",
    program: "codex",
    abilities: Abilities { wake: true, ..Abilities::NONE },
    driver: Driver::Hooks(&hooks::Codex),
    log: &log::FORMAT,
    parse_header: header::parse_header,
    list_log_paths: || {
        Ok(vec![
            settings::get_config_directory()?.join("sessions"),
            settings::get_config_directory()?.join("archived_sessions"),
        ])
    },
    get_default_limits: |inputs| inputs.reported_window.map_or(Limits::FALLBACK, |_| limits::compute_limits(inputs)),
    build_installation: install::build_installation,
    diagnose_installation: install::diagnose_installation,
    short_id: ShortIdFormat::Last("cx"),
    session_variable: Some("CODEX_THREAD_ID"),
};
