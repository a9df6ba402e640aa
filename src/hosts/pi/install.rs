//! Pi's installation files, and detection of conflicting extensions.

use std::path::{Path, PathBuf};

use anyhow::Result;
use semver::Version;
use serde_json::Value;
use walkdir::WalkDir;

use crate::drivers::extension;
use crate::hosts::host::Diagnostic;
use crate::install::{InstallStatus, Installation, Program, SKILL};
use crate::tools::Tool;
use crate::{config, files};

const EXTENSION: &str = "extensions/token-aware";
const MAX_SOURCE_BYTES: u64 = 4 * 1024 * 1024;

fn get_config_directory() -> Result<PathBuf> {
    config::get_host_directory("PI_CODING_AGENT_DIR", ".pi/agent")
}

pub fn list_session_directories() -> Result<Vec<PathBuf>> {
    let settings: Value = config::read_json(&get_config_directory()?.join("settings.json")).unwrap_or_default();
    let configured =
        config::get_env_var("PI_CODING_AGENT_SESSION_DIR").or(settings["sessionDir"].as_str().map(String::from));
    Ok([get_config_directory()?.join("sessions")]
        .into_iter()
        .chain(configured.map(|directory| config::expand_home(&directory)))
        .collect())
}

pub fn build_installation(program: Program) -> Result<Installation> {
    let sources = [
        ("session.ts", include_str!("session.ts")),
        ("rows.ts", include_str!("rows.ts")),
        ("compact.ts", include_str!("compact.ts")),
        ("display.ts", include_str!("display.ts")),
        ("index.ts", include_str!("index.ts")),
    ];
    let mut files = extension::build_files(EXTENSION, &program, &sources)?;
    files.push(("skills/token-aware/SKILL.md".into(), SKILL.into()));
    Ok(Installation {
        command: "pi",
        min_version: Version::new(0, 99, 1),
        program,
        host_directory: get_config_directory()?,
        root: get_config_directory()?,
        files,
        receipt_path: "extensions/token-aware/.installed.json",
        legacy_receipt: Some(include_str!("first-receipt.json")),
        plugin_list: None,
        next_steps: "Start Pi, or type /reload in a running one.",
    })
}

pub fn diagnose_installation(_condition: &InstallStatus, project: &Path) -> Result<Vec<Diagnostic>> {
    let to_diagnostic = |path: PathBuf| Diagnostic::Problem {
        problem: format!("`{}` also contains `token_watch`, and tool names must be unique", path.display()),
        fix: "remove that extension, or disable it with `pi config`",
    };
    Ok(find_conflicting_extensions(project)?.into_iter().map(to_diagnostic).collect())
}

/// Returns the source files of other user or `project` extensions that contain `token_watch`.
fn find_conflicting_extensions(project: &Path) -> Result<Vec<PathBuf>> {
    let agent_directory = get_config_directory()?;
    let own_extension = agent_directory.join(EXTENSION);
    let mut search_paths = Vec::new();
    for root in [agent_directory, project.join(".pi")] {
        let settings: Value = config::read_json(&root.join("settings.json")).unwrap_or_default();
        let listed = ["extensions", "packages"].into_iter().filter_map(|key| settings[key].as_array()).flatten();
        let sources = listed.filter_map(|item| item.as_str().or(item["source"].as_str()));
        search_paths.extend(sources.map(|source| match source.strip_prefix("npm:") {
            Some(package) => {
                root.join("npm/node_modules").join(
                    package.rsplit_once('@').filter(|(name, _)| !name.is_empty()).map_or(package, |(name, _)| name),
                )
            }
            None => root.join(config::expand_home(source)),
        }));
        search_paths.extend([root.join("extensions"), root.join("git")]);
    }
    let walk = |search_path| {
        let entries = WalkDir::new(search_path).follow_links(true).max_depth(8).into_iter();
        entries.filter_entry(|entry| {
            entry.path() != own_extension && entry.file_name() != "node_modules" && entry.file_name() != ".git"
        })
    };
    let contains_tool_name = |path: &PathBuf| {
        let is_source = path.extension().is_some_and(|extension| extension == "ts" || extension == "js");
        is_source && files::read_text(path, MAX_SOURCE_BYTES).is_ok_and(|text| text.contains(Tool::TokenWatch.name()))
    };
    let mut conflicts: Vec<_> = search_paths
        .into_iter()
        .flat_map(walk)
        .flatten()
        .map(|entry| entry.into_path())
        .filter(contains_tool_name)
        .collect();
    conflicts.sort();
    conflicts.dedup();
    Ok(conflicts)
}
