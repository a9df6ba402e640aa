//! The scenario file format. Parsing is strict, so that a misspelled key is an error and is not ignored.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Deserializer};
use toml::{Spanned, Value};
use walkdir::WalkDir;

use super::step::{self, Step};
use crate::files;
use crate::policy::Origin;
use crate::watch::Quota;

pub const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

#[derive(Debug)]
pub struct ScenarioFile {
    pub path: PathBuf,
    policy: Vec<String>,
    pub(super) scenarios: Vec<Scenario>,
    line_starts: Vec<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default, deserialize_with = "deserialize_names")]
    policy: Vec<String>,
    #[serde(default)]
    scenario: Vec<Scenario>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    pub name: String,
    pub window: NonZeroU64,
    #[serde(default, deserialize_with = "deserialize_names")]
    policy: Vec<String>,
    #[serde(default, rename = "host", deserialize_with = "deserialize_names")]
    pub hosts: Vec<String>,
    pub compact_at: Option<u64>,
    pub id: Option<String>,
    #[serde(default)]
    pub cwd: String,
    #[serde(default)]
    pub model: String,
    #[serde(default)]
    pub subagent: bool,
    #[serde(default)]
    pub observed: bool,
    #[serde(default)]
    pub unattended: bool,
    pub agent_type: Option<String>,
    pub can_hold: Option<bool>,
    #[serde(default)]
    pub compactions: u64,
    #[serde(default)]
    pub spent: u64,
    pub cost: Option<f64>,
    #[serde(default, deserialize_with = "step::deserialize_quota")]
    pub quota: Option<Vec<Quota>>,
    pub steps: Vec<Spanned<Step>>,
}

/// Accepts a string or an array of strings.
fn deserialize_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = step::normalize_to_array(Value::deserialize(deserializer)?).into_iter().map(Value::try_into);
    names.collect::<Result<_, _>>().map_err(serde::de::Error::custom)
}

impl ScenarioFile {
    pub fn from_path(path: &Path) -> Result<Self> {
        let text = files::read_text(path, MAX_FILE_BYTES).context("cannot read the file")?;
        let Document { policy, scenario: scenarios } = toml::from_str(&text).map_err(|error| anyhow!("{error}"))?;
        ensure!(!scenarios.is_empty(), "the file has no scenarios: start one with `[[scenario]]`");
        if let Some(empty) = scenarios.iter().find(|scenario| scenario.steps.is_empty()) {
            bail!("the scenario `{}` has no steps", empty.name);
        }
        let line_starts = memchr::memchr_iter(b'\n', text.as_bytes()).map(|newline| newline + 1).collect();
        Ok(Self { path: path.into(), policy, scenarios, line_starts })
    }

    /// Precedence: `scenario.policy`, the file's `policy`, a sibling script, then the standard policy.
    pub(super) fn resolve_policy(&self, scenario: &Scenario) -> Origin {
        let directory = self.path.parent().unwrap_or(Path::new(""));
        if let Some(names) = [&scenario.policy, &self.policy].into_iter().find(|names| !names.is_empty()) {
            return Origin::from_name(&names.join(","), directory);
        }
        let stem = Path::new(self.path.file_stem().unwrap_or_default());
        let has_test_suffix = stem.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("test"));
        let script_name = if has_test_suffix { stem.with_extension("rhai") } else { stem.with_added_extension("rhai") };
        let sibling_scripts = [directory.join(script_name), directory.join("policy.rhai")];
        sibling_scripts.into_iter().find(|script| script.exists()).map_or(Origin::STANDARD, Origin::File)
    }

    pub(super) fn get_line_number(&self, step: &Spanned<Step>) -> usize {
        self.line_starts.partition_point(|start| *start <= step.span().start) + 1
    }
}

/// Returns the scenario files under `path`, recursively, or `path` itself if it is not a directory.
pub fn find_scenario_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let file = match entry {
            Ok(entry) => entry.into_path(),
            // A dangling or cyclic symlink is classified by its file name.
            Err(error) => error.path().filter(|path| path.is_symlink()).map(PathBuf::from).ok_or(error)?,
        };
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.ends_with(".test.toml") || (name.ends_with(".toml") && has_scenarios(&file)) {
            found.push(file);
        }
    }
    ensure!(!found.is_empty(), "there are no scenario files (`*.test.toml`) in `{}`", path.display());
    Ok(found)
}

/// Searches the text without parsing it, so that a scenario file with a syntax error is also found.
fn has_scenarios(file: &Path) -> bool {
    let text = files::read_text(file, MAX_FILE_BYTES).unwrap_or_default();
    text.lines().any(|line| line.replace([' ', '\t'], "").starts_with("[[scenario]]"))
}
