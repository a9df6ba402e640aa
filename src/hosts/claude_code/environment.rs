//! Reads Claude Code's directories, process id and compaction settings from environment variables.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::config::{get_env_var, get_host_directory};

pub fn get_config_directory() -> Result<PathBuf> {
    get_host_directory("CLAUDE_CONFIG_DIR", ".claude")
}

/// The path of `.claude.json`, a sibling of the config directory unless `CLAUDE_CONFIG_DIR` is set.
pub fn get_global_settings_path() -> Result<PathBuf> {
    Ok(get_host_directory("CLAUDE_CONFIG_DIR", "")?.join(".claude.json"))
}

/// The directory of an organization's managed settings, which override all others.
pub fn get_managed_settings_directory() -> &'static Path {
    Path::new(match std::env::consts::OS {
        "macos" => "/Library/Application Support/ClaudeCode",
        "windows" => r"C:\Program Files\ClaudeCode",
        _ => "/etc/claude-code",
    })
}

pub fn get_project_directory() -> Option<String> {
    get_env_var("CLAUDE_PROJECT_DIR")
}

pub fn get_process_id() -> Option<u32> {
    get_env_var("CLAUDE_PID")?.parse().ok()
}

pub fn get_auto_compact_window() -> Option<String> {
    get_env_var("CLAUDE_CODE_AUTO_COMPACT_WINDOW")
}

pub fn get_compact_percent() -> Option<f64> {
    get_env_var("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE")?.trim().trim_end_matches('%').parse().ok()
}

pub fn get_max_output_tokens() -> Option<u64> {
    get_env_var("CLAUDE_CODE_MAX_OUTPUT_TOKENS")?.trim().parse().ok()
}

/// An unparsable value is treated as 0, the most conservative limit.
pub fn get_blocking_limit_override() -> Option<u64> {
    get_env_var("CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE").map(|text| text.trim().parse().unwrap_or_default())
}

/// The number after `2.1.`, from a value such as `claude-code_2-1-358_harness`.
pub fn get_patch_version() -> Option<u64> {
    get_env_var("AI_AGENT")?.strip_prefix("claude-code_2-1-")?.split('_').next()?.parse().ok()
}

/// Older releases set only `CLAUDE_CODE_ENTRYPOINT`, which reports `--print` as an SDK.
pub fn is_unattended() -> bool {
    match get_env_var("CLAUDE_CODE_SESSION_ATTENDED") {
        Some(attended) => attended == "0",
        None => get_env_var("CLAUDE_CODE_ENTRYPOINT").is_some_and(|entry| entry.starts_with("sdk-")),
    }
}

pub fn is_auto_compaction_disabled() -> bool {
    is_flag_set("DISABLE_AUTO_COMPACT") || is_manual_compaction_disabled()
}

pub fn is_manual_compaction_disabled() -> bool {
    is_flag_set("DISABLE_COMPACT")
}

pub fn is_window_enforcement_disabled() -> bool {
    is_flag_set("CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT")
}

fn is_flag_set(name: &str) -> bool {
    get_env_var(name)
        .is_some_and(|value| ["1", "true", "yes", "on"].iter().any(|on| value.trim().eq_ignore_ascii_case(on)))
}
