//! The Codex plugins. The host runs a copy of each, which `plugin add` refreshes.
//!
//! Codex prompts for trust again when any byte changes in a plugin that has hooks. That plugin therefore has no
//! version-dependent content, and the skill is in a second plugin.

use std::path::Path;

use anyhow::Result;
use semver::Version;
use serde_json::{Value, json};

use super::hooks::CAPABILITIES;
use super::{settings, trust};
use crate::hosts::host::Diagnostic;
use crate::install::marketplace::{self, PLUGIN_ID};
use crate::install::{InstallStatus, Installation, PluginList, Program, SKILL, format_json, path_to_str, to_arguments};
use crate::{config, files, system};

const SKILL_PLUGIN: &str = "token-aware-skill@token-aware";

/// The ratio that Codex applies to hook output.
const BYTES_PER_TOKEN: usize = 4;

const EVENTS: [&str; 9] = [
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PreCompact",
    "Stop",
    "SubagentStop",
    "SessionEnd",
];

pub fn build_installation(program: Program) -> Result<Installation> {
    let directory = config::get_data_directory()?.join("codex");
    // Codex always runs a hook through a shell. On Windows that is PowerShell.
    let hook = json!([{ "type": "command", "command": system::format_shell_command(program.path_to_str()?, &["hook", "codex"])? }]);
    let mut hooks = Value::from_iter(EVENTS.map(|event| (event, json!([{ "hooks": hook }]))));
    for event in CAPABILITIES.delivery_events {
        hooks[format!("{event:?}")][0]["hooks"][0]["additionalContextLimit"] =
            json!(CAPABILITIES.max_notice_bytes / BYTES_PER_TOKEN);
    }
    let plugin = json!({
        "name": "token-aware",
        "description": "Tells a coding agent how full its context is",
        "hooks": "./hooks/hooks.json",
        "mcpServers": { "token-aware": {
            "command": program.path_to_str()?,
            "args": ["mcp"],
            "cwd": ".",
            "env_vars": ([&config::SERVER_ENV_VARS[..], &[settings::DIRECTORY_VARIABLE]].concat()),
            "omit_tools_from": ["deferred"],
            "default_tools_approval_mode": "approve",
        } },
    });
    let skill_plugin = json!({
        "name": "token-aware-skill",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "Teaches the agent to use token-aware",
        "skills": "./skills/",
    });
    let files = vec![
        marketplace::build_manifest(&[("token-aware", "./plugin"), ("token-aware-skill", "./skill")]),
        ("plugin/.codex-plugin/plugin.json".into(), format_json(plugin)),
        ("plugin/hooks/hooks.json".into(), format_json(json!({ "hooks": hooks }))),
        ("skill/.codex-plugin/plugin.json".into(), format_json(skill_plugin)),
        ("skill/skills/token-aware/SKILL.md".into(), SKILL.into()),
    ];

    let settings = settings::read_user_settings();
    let remove_marketplace = || to_arguments(&["plugin", "marketplace", "remove", "token-aware"]);
    // Codex refuses to add a marketplace that is already registered with another directory.
    let registered_source =
        settings.as_ref().ok().and_then(|file| file.marketplaces.get("token-aware")?.get("source")?.as_str());
    let has_moved =
        registered_source.is_some_and(|source| files::resolve_path(source.as_ref()) != files::resolve_path(&directory));
    let add = [
        to_arguments(&["plugin", "marketplace", "add", path_to_str(&directory)?]),
        to_arguments(&["plugin", "add", PLUGIN_ID]),
        to_arguments(&["plugin", "add", SKILL_PLUGIN]),
    ];
    let is_enabled =
        |file: &settings::SettingsFile| file.plugins.get(PLUGIN_ID).is_some_and(|it| it.enabled != Some(false));
    let plugin_list = PluginList {
        add_commands: has_moved.then(remove_marketplace).into_iter().chain(add).collect(),
        enabled: !has_moved && settings.as_ref().is_ok_and(is_enabled),
        remove_commands: settings.map(|file| {
            let added = [PLUGIN_ID, SKILL_PLUGIN].into_iter().filter(|plugin| file.plugins.contains_key(*plugin));
            let marketplace_entry = file.marketplaces.get("token-aware");
            added
                .map(|plugin| to_arguments(&["plugin", "remove", plugin]))
                .chain(marketplace_entry.map(|_| remove_marketplace()))
                .collect()
        }),
    };
    Ok(Installation {
        command: "codex",
        min_version: Version::new(0, 146, 0),
        program,
        host_directory: settings::get_config_directory()?,
        root: directory,
        files,
        receipt_path: marketplace::RECEIPT_FILE_NAME,
        legacy_receipt: Some(include_str!("first-receipt.json")),
        plugin_list: Some(plugin_list),
        next_steps: "Start Codex, and trust the hooks if it asks: it skips them until you trust them.",
    })
}

pub fn diagnose_installation(condition: &InstallStatus, project: &Path) -> Result<Vec<Diagnostic>> {
    if *condition != InstallStatus::Current {
        return Ok(Vec::new());
    }
    let diagnostic = match trust::query_hooks_enabled(project) {
        Some(true) => Diagnostic::Note("its TUI keeps the variables of its first start; see `codex --no-daemon`"),
        Some(false) => Diagnostic::Problem {
            problem: "its hooks are not trusted, or are disabled, so no watch can start".into(),
            fix: CAPABILITIES.hooks_disabled_hint,
        },
        None => Diagnostic::Note("it did not report whether it trusts the hooks; `/hooks` in Codex shows that"),
    };
    Ok(vec![diagnostic])
}
