//! The agents that token-aware runs in. All host-specific code is in that host's directory.

mod claude_code;
mod codex;
mod host;
#[cfg(test)]
mod log_tests;
mod opencode;
mod pi;

use anyhow::{Context, Result};
pub use host::{Diagnostic, Driver, Host};

use crate::log::Format;

/// The host registry. The first entry is the default for a scenario that specifies no host.
pub const ALL: &[&Host] = &[&pi::HOST, &claude_code::HOST, &codex::HOST, &opencode::HOST];

/// Returns the host whose `name` or `program` equals `name`, ignoring ASCII case.
pub fn find_by_name(name: &str) -> Result<&'static Host> {
    let matches_name =
        |host: &&Host| [host.name, host.program].iter().any(|candidate| candidate.eq_ignore_ascii_case(name));
    ALL.iter()
        .copied()
        .find(matches_name)
        .with_context(|| format!("unknown host `{name}`, expected {}", format_list(|host| host.name, "or")))
}

/// The format of each host's log, in the registry's order.
pub fn list_log_formats() -> Vec<&'static Format> {
    ALL.iter().map(|host| host.log).collect()
}

/// Formats `get_label` of each host as a list joined by `conjunction`, as in "`a`, `b` and `c`".
pub fn format_list(get_label: fn(&Host) -> &'static str, conjunction: &str) -> String {
    let mut labels: Vec<String> = ALL.iter().map(|host| format!("`{}`", get_label(host))).collect();
    let last = labels.pop().unwrap_or_default();
    format!("{} {conjunction} {last}", labels.join(", "))
}
