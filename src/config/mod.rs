//! This program's environment variables and directories. Host-specific ones are defined in `hosts/`.

mod read;
mod user;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
pub use read::{check_version, read_json, read_toml};
pub use user::Config;

use crate::watch::Millis;

pub const POLICY_ENV_VAR: &str = "TOKEN_AWARE_POLICY";
pub const TELEMETRY_ENV_VARS: [&str; 2] = ["TOKEN_AWARE_TELEMETRY", "CCCP_DO_PI_TELEMETRY"];
pub const COMRADE_ID_ENV_VAR: &str = "CCCP_COMRADE_ID";
/// Set together with a derived comrade id, so that a child session does not treat the inherited id as explicit.
pub const DERIVED_COMRADE_ID_ENV_VAR: &str = "TOKEN_AWARE_DERIVED_ID";
/// The variable in which a companion passes readings to the command hooks.
pub const REPORTS_ENV_VAR: &str = "TOKEN_AWARE_REPORTS";
pub const TRACE_ENV_VAR: &str = "TOKEN_AWARE_LOG";
const CCCP_DATA_ENV_VAR: &str = "CCCP_PLUGIN_DATA";

/// The variables that the MCP server reads, for hosts that forward only an allowlist.
pub const SERVER_ENV_VARS: [&str; 3] = [POLICY_ENV_VAR, "XDG_CONFIG_HOME", "XDG_STATE_HOME"];

/// Reads the environment variable `name`. A blank value counts as unset.
pub fn get_env_var(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_truthy(value: &str) -> bool {
    !["", "0", "false", "no", "off"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
}

pub fn is_telemetry_enabled() -> bool {
    TELEMETRY_ENV_VARS.into_iter().filter_map(get_env_var).any(|value| is_truthy(&value))
}

/// The comrade id that the user set explicitly for this session.
pub fn get_explicit_comrade_id() -> Option<String> {
    get_env_var(COMRADE_ID_ENV_VAR).filter(|id| get_env_var(DERIVED_COMRADE_ID_ENV_VAR).as_ref() != Some(id))
}

pub fn get_time_millis() -> Millis {
    jiff::Timestamp::now().as_millisecond().try_into().unwrap_or_default()
}

pub fn get_config_directory() -> Result<PathBuf> {
    Ok(get_app_directory(Xdg::new()?.config_dir()))
}

pub fn get_state_directory() -> Result<PathBuf> {
    Ok(get_app_directory(Xdg::new()?.state_dir().context("there is no state directory")?))
}

pub fn get_data_directory() -> Result<PathBuf> {
    Ok(get_app_directory(Xdg::new()?.data_dir()))
}

fn get_app_directory(base: PathBuf) -> PathBuf {
    normalize_separators(base.join("token-aware"))
}

fn normalize_separators(path: PathBuf) -> PathBuf {
    path.components().collect()
}

/// The directories that snapshots are read from. Writes go to the first.
pub fn get_telemetry_directories() -> Result<Vec<PathBuf>> {
    let roots = get_env_var(CCCP_DATA_ENV_VAR).map(PathBuf::from).into_iter().chain([get_state_directory()?]);
    let mut directories =
        roots.map(|root| std::path::absolute(root.join("telemetry"))).collect::<Result<Vec<_>, _>>()?;
    directories.dedup();
    Ok(directories)
}

/// A host's config directory: the value of the variable `name`, or else `default` under the home directory.
pub fn get_host_directory(name: &str, default: &str) -> Result<PathBuf> {
    let default_path = normalize_separators(etcetera::home_dir()?.join(default));
    Ok(get_env_var(name).map_or(default_path, |directory| expand_home(&directory)))
}

pub fn expand_home(path: &str) -> PathBuf {
    let expanded = Path::new(path).strip_prefix("~").ok().and_then(|rest| Some(etcetera::home_dir().ok()?.join(rest)));
    expanded.unwrap_or_else(|| path.into())
}
