//! Reads the relevant parts of Codex's settings files and flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::Table;

use crate::process::CommandLine;
use crate::repository::Repository;
use crate::{config, system};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SettingsFile {
    pub plugins: BTreeMap<String, Plugin>,
    pub marketplaces: Table,
}

/// The settings that affect the compaction point.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CompactionSettings {
    #[serde(alias = "compact_at")]
    pub model_auto_compact_token_limit: Option<u64>,
    pub model_auto_compact_token_limit_scope: LimitScope,
    pub model_post_turn_compact_threshold_percent: u64,
}

/// Which tokens count towards `model_auto_compact_token_limit`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitScope {
    #[default]
    Total,
    /// Only the tokens added since the first request after a compaction.
    BodyAfterPrefix,
}

#[derive(Deserialize)]
pub struct Plugin {
    pub enabled: Option<bool>,
}

const SYSTEM_FILE: &str =
    if cfg!(windows) { r"C:\ProgramData\OpenAI\Codex\config.toml" } else { "/etc/codex/config.toml" };
pub const DIRECTORY_VARIABLE: &str = "CODEX_HOME";

pub fn get_config_directory() -> Result<PathBuf> {
    config::get_host_directory(DIRECTORY_VARIABLE, ".codex")
}

pub fn read_user_settings() -> Result<SettingsFile> {
    config::read_toml(&get_config_directory()?.join("config.toml"))
}

/// Later layers take precedence: the system file, the user file, a profile, a trusted project's files, `-c` flags.
pub fn read_compaction_settings(project: &Path, flags: &CommandLine) -> CompactionSettings {
    let read = |path: PathBuf| config::read_toml::<Table>(&path).unwrap_or_default();
    let home = get_config_directory().unwrap_or_default();
    let mut layers = vec![read(SYSTEM_FILE.into())];
    layers.extend((!flags.has_flag("--ignore-user-config")).then(|| read(home.join("config.toml"))));
    layers.extend(
        flags.get_flag_values(&["--profile", "-p"]).pop().map(|name| read(home.join(format!("{name}.config.toml")))),
    );

    let repository = Repository::discover(project);
    let (checkout_root, repository_root) =
        repository.as_ref().map_or((project, project), |it| (&it.checkout, &it.path));
    let mut directories =
        Vec::from_iter(project.ancestors().take_while(|directory| directory.starts_with(checkout_root)));
    directories.retain(|directory| is_trusted(&layers, [*directory, checkout_root, repository_root].into_iter()));
    layers.extend(directories.into_iter().rev().map(|directory| read(directory.join(".codex/config.toml"))));

    layers.extend(flags.get_flag_values(&["--config", "-c"]).into_iter().filter_map(parse_assignment));
    Table::from_iter(layers.into_iter().flatten()).try_into().unwrap_or_default()
}

/// The first of `directories` that has a `trust_level` in `layers` determines the result.
fn is_trusted<'a>(layers: &[Table], mut directories: impl Iterator<Item = &'a Path>) -> bool {
    let get_trust_level = |directory: &Path| {
        let projects = layers.iter().rev().filter_map(|layer| layer.get("projects")?.as_table()).flatten();
        let mut matching_projects = projects.filter(|(path, _)| system::is_same_path(path.as_ref(), directory));
        matching_projects.find_map(|(_, project)| project.get("trust_level")?.as_str())
    };
    directories.find_map(get_trust_level) == Some("trusted")
}

/// Parses `key=value`. A value that is not valid TOML is treated as a string.
fn parse_assignment(flag: &str) -> Option<Table> {
    let (key, value) = flag.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
    Some(Table::from_iter([(key.into(), value.parse().unwrap_or_else(|_| toml::Value::from(value)))]))
}

/// Codex starts a hook through a shell, so it is among the nearest ancestor processes.
pub fn find_command_line() -> Option<CommandLine> {
    let is_codex = |line: &CommandLine| {
        let program = line.arguments.first().and_then(|word| Path::new(word).file_name()?.to_str());
        program.is_some_and(|name| name.starts_with("codex"))
    };
    let ancestors = std::iter::successors(CommandLine::from_pid(std::process::id()), |line| {
        CommandLine::from_pid(line.parent_pid?)
    });
    ancestors.take(4).find(is_codex)
}
