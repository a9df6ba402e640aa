//! OpenCode's installation files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use semver::Version;

use crate::config;
use crate::drivers::extension;
use crate::hosts::host::Diagnostic;
use crate::install::{InstallStatus, Installation, Program, SKILL};

/// OpenCode loads every file in `plugins/` as a plugin, so the other sources are in `token-aware/`.
const LOADER: &str = "export { TokenAware } from \"../token-aware/index.ts\";\n";

fn get_config_directory() -> Result<PathBuf> {
    Ok(config::get_host_directory("XDG_CONFIG_HOME", ".config")?.join("opencode"))
}

pub fn build_installation(program: Program) -> Result<Installation> {
    let sources = [
        ("messages.ts", include_str!("messages.ts")),
        ("rows.ts", include_str!("rows.ts")),
        ("session.ts", include_str!("session.ts")),
        ("index.ts", include_str!("index.ts")),
    ];
    let mut files = extension::build_files("token-aware", &program, &sources)?;
    files.push(("plugins/token-aware.ts".into(), LOADER.into()));
    files.push(("skills/token-aware/SKILL.md".into(), SKILL.into()));
    Ok(Installation {
        command: "opencode",
        min_version: Version::new(1, 18, 11),
        program,
        host_directory: get_config_directory()?,
        root: get_config_directory()?,
        files,
        receipt_path: "token-aware/.installed.json",
        legacy_receipt: None,
        plugin_list: None,
        next_steps: "Start OpenCode, or restart a running one.",
    })
}

pub fn diagnose_installation(condition: &InstallStatus, _project: &Path) -> Result<Vec<Diagnostic>> {
    let mut diagnostics = Vec::new();
    if *condition == InstallStatus::Absent {
        return Ok(diagnostics);
    }
    if config::get_env_var("OPENCODE_PURE").is_some_and(|value| ["1", "true"].contains(&value.to_lowercase().as_str()))
    {
        diagnostics
            .push(Diagnostic::Problem { problem: "`OPENCODE_PURE` disables plugin loading".into(), fix: "unset it" });
    }
    if !get_config_directory()?.join("node_modules").exists() {
        diagnostics.push(Diagnostic::Note(
            "it fetches its plugin library at its next start; offline, that takes over a minute",
        ));
    }
    Ok(diagnostics)
}
