//! The trace: with `TOKEN_AWARE_LOG=FILE`, each decision and its reason is appended to that file.
//!
//! No `log::debug!` call may include text from the conversation, a note or a reminder.

use std::io::Write;

use crate::{config, system};

pub fn start_trace() {
    let Some(path) = config::get_env_var(config::TRACE_ENV_VAR) else { return };
    // A trace that cannot be opened must not break the agent.
    let Ok(file) = system::get_private_open_options().create(true).append(true).open(path) else { return };
    let _ = env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), log::LevelFilter::Debug)
        .target(env_logger::Target::Pipe(Box::new(file)))
        .format(|out, record| writeln!(out, "{:.3} {} {}", jiff::Timestamp::now(), std::process::id(), record.args()))
        .try_init();
}
