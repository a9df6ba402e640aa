//! The user's compaction settings, from Claude Code's command line and files.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::environment;
use super::models::normalize_model_name;
use crate::config;
use crate::process::CommandLine;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub window: Option<u64>,
    #[serde(rename = "off")]
    pub is_disabled: bool,
    /// The model name that `modelOverrides` maps to this model id.
    #[serde(rename = "stands_for")]
    pub canonical_model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SettingsFile {
    auto_compact_window: Value,
    auto_compact_enabled: Option<bool>,
    model_settings: BTreeMap<String, SettingsFile>,
    model_overrides: BTreeMap<String, String>,
}

impl SettingsFile {
    /// `Some(None)` is "auto", which overrides the window of lower-precedence files.
    fn get_window(&self, model: &str) -> Option<Option<u64>> {
        let tokens = |file: &Self| file.auto_compact_window.as_u64().filter(|tokens| *tokens >= 100_000).map(Some);
        let model_settings = self
            .model_settings
            .iter()
            .find(|(name, _)| normalize_model_name(name) == normalize_model_name(model))
            .map(|(_, own)| own);
        model_settings
            .and_then(|own| tokens(own).or((own.auto_compact_window == "auto").then_some(None)))
            .or(tokens(self))
    }
}

/// A file that cannot be parsed is skipped, as in the host.
pub fn read_settings(project: &Path, model: &str) -> Settings {
    let arguments = environment::get_process_id().and_then(CommandLine::from_pid).unwrap_or_default();
    let read = |path: &Path| config::read_json::<SettingsFile>(path).ok();
    let from_flag = arguments
        .get_flag_values(&["--settings"])
        .pop()
        .and_then(|value| serde_json::from_str(value).ok().or_else(|| read(&project.join(value))));
    let sources = arguments.get_flag_values(&["--setting-sources"]).pop();
    let is_loaded = |source: &str| sources.is_none_or(|list| list.split(',').any(|listed| listed.trim() == source));
    let paths = [
        ("local", Some(project.join(".claude/settings.local.json"))),
        ("project", Some(project.join(".claude/settings.json"))),
        ("user", environment::get_config_directory().ok().map(|directory| directory.join("settings.json"))),
    ];
    let loaded = paths.into_iter().filter(|(source, _)| is_loaded(source)).filter_map(|(_, path)| read(&path?));
    let managed = read(&environment::get_managed_settings_directory().join("managed-settings.json"));
    let files: Vec<SettingsFile> = managed.into_iter().chain(from_flag).chain(loaded).collect();
    let mapped = files.iter().flat_map(|file| &file.model_overrides).find(|(_, id)| *id == model);
    let model = mapped.map_or(model, |(name, _)| name);

    // On the command line, `150` means 150k.
    let window_from_flag = arguments
        .get_flag_values(&["--autocompact"])
        .pop()
        .map(|value| parse_token_count(value).map(|count| if count <= 1_000 { count * 1_000 } else { count }));
    let enabled = files.iter().find_map(|file| file.auto_compact_enabled);
    let enabled = enabled.or_else(|| read(&environment::get_global_settings_path().ok()?)?.auto_compact_enabled);
    Settings {
        window: window_from_flag.or_else(|| files.iter().find_map(|file| file.get_window(model))).flatten(),
        is_disabled: enabled == Some(false),
        canonical_model: mapped.map(|(name, _)| name.clone()),
    }
}

/// Parses forms such as `150000`, `150k`, `0.5M`, `250,000` and `3e5`.
pub fn parse_token_count(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase().replace(',', "").replace('k', "e3").replace('m', "e6");
    text.parse::<f64>().ok().filter(|count| count.is_finite() && *count >= 1.0).map(|count| count as u64)
}
