//! Claude Code: a plugin with our MCP server, command hooks, and a mod as their companion.

mod content;
mod environment;
mod fork;
mod header;
mod hold;
mod hooks;
mod install;
mod limits;
mod log;
mod models;
mod prefilter;
mod prompts;
mod retention;
mod settings;

use super::host::{Driver, Host};
use crate::telemetry::ShortIdFormat;
use crate::watch::Abilities;

pub static HOST: Host = Host {
    name: "claude-code",
    program: "claude",
    abilities: Abilities { wake: true, halt: true, hold: true, focus: true, ..Abilities::NONE },
    driver: Driver::Hooks(&hooks::ClaudeCode),
    log: &log::FORMAT,
    parse_header: header::parse_header,
    list_log_paths: || Ok(vec![environment::get_config_directory()?.join("projects")]),
    get_default_limits: |inputs| {
        limits::compute_assumed_limits(inputs.model, inputs.reported_window, &limits::Overrides::default())
    },
    build_installation: install::build_installation,
    diagnose_installation: install::diagnose_installation,
    short_id: ShortIdFormat::First("cc"),
    session_variable: Some("CLAUDE_CODE_SESSION_ID"),
};
