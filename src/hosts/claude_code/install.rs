//! The Claude Code plugin. The host loads it in place, from our data directory.

use std::path::Path;

use anyhow::Result;
use semver::Version;
use serde_json::{Value, json};

use super::environment;
use crate::config;
use crate::drivers::hooks::companion;
use crate::hosts::host::Diagnostic;
use crate::install::marketplace::{self, PLUGIN_ID};
use crate::install::{InstallStatus, Installation, PluginList, Program, SKILL, format_json, path_to_str, to_arguments};

const EVENTS: [&str; 9] = [
    "SessionStart",
    "UserPromptSubmit",
    "PermissionRequest",
    "PostToolBatch",
    "PreCompact",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "SessionEnd",
];

/// Each hook can add 10,000 bytes. Together they fit the longest note, the reminders, the pins and the restored text.
const COMPACTION_HOOK_COUNT: usize = 5;

pub fn build_installation(program: Program) -> Result<Installation> {
    let (directory, command) = (config::get_data_directory()?.join("claude-code"), program.path_to_str()?);
    let hook = json!([{ "type": "command", "command": command, "args": ["hook", "claude-code"], "timeout": 10 }]);
    let mut hooks = Value::from_iter(EVENTS.map(|event| (event, json!([{ "hooks": hook }]))));
    // The host runs identical commands only once, so each has its own number.
    let build_part_hook = |part: usize| json!({ "type": "command", "command": command, "args": ["hook", "claude-code", "--part", part.to_string()], "timeout": 10 });
    let part_hooks = Vec::from_iter((2..=COMPACTION_HOOK_COUNT).map(build_part_hook));
    hooks["SessionStart"] = json!([{ "hooks": hook }, { "matcher": "compact", "hooks": part_hooks }]);
    hooks["PreToolUse"] = json!([{ "matcher": "mcp__plugin_token-aware_token-aware__.*", "hooks": hook }]);
    let plugin = json!({
        "name": "token-aware",
        "version": env!("CARGO_PKG_VERSION"),
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "author": { "name": "token-aware" },
        "mcpServers": { "token-aware": { "command": command, "args": ["mcp"] } },
    });
    let files = vec![
        marketplace::build_manifest(&[("token-aware", "./plugin")]),
        ("plugin/.claude-plugin/plugin.json".into(), format_json(plugin)),
        ("plugin/skills/token-aware/SKILL.md".into(), SKILL.into()),
        ("plugin/hooks/hooks.json".into(), format_json(json!({ "hooks": hooks, "modules": ["./register.ts"] }))),
        ("plugin/hooks/register.ts".into(), include_str!("register.ts").into()),
        // A mod can import neither JSON nor the module that reads files.
        ("plugin/hooks/program.ts".into(), format!("export const PROGRAM: string = {};\n", json!(command))),
    ];

    let settings = config::read_json::<Value>(&environment::get_config_directory()?.join("settings.json"));
    let settings = config::read_json::<serde::de::IgnoredAny>(&environment::get_global_settings_path()?).and(settings);
    let plugin_list = PluginList {
        add_commands: vec![
            to_arguments(&["plugin", "marketplace", "add", path_to_str(&directory)?]),
            to_arguments(&["plugin", "install", PLUGIN_ID]),
        ],
        enabled: settings.as_ref().is_ok_and(|settings| settings["enabledPlugins"][PLUGIN_ID] == true),
        remove_commands: settings.map(|settings| {
            let plugin =
                settings["enabledPlugins"].get(PLUGIN_ID).map(|_| to_arguments(&["plugin", "uninstall", PLUGIN_ID]));
            let marketplace_entry = settings["extraKnownMarketplaces"].get("token-aware");
            plugin
                .into_iter()
                .chain(marketplace_entry.map(|_| to_arguments(&["plugin", "marketplace", "remove", "token-aware"])))
                .collect()
        }),
    };
    let next = "Start a new Claude Code session.";
    Ok(Installation {
        command: "claude",
        min_version: Version::new(2, 1, 221),
        program,
        host_directory: environment::get_config_directory()?,
        root: directory,
        files,
        receipt_path: marketplace::RECEIPT_FILE_NAME,
        legacy_receipt: Some(include_str!("first-receipt.json")),
        plugin_list: Some(plugin_list),
        next_steps: next,
    })
}

pub fn diagnose_installation(condition: &InstallStatus, _project: &Path) -> Result<Vec<Diagnostic>> {
    let note = match companion::was_used_by_last_session(super::HOST.name) {
        _ if *condition == InstallStatus::Absent => return Ok(Vec::new()),
        Some(true) => "the mod was in use in the last watched session",
        Some(false) => {
            "the mod did not run in the last watched session, so the hooks waited for the transcript; \
             mods need Claude Code 2.1.287, and can be disabled by an organization"
        }
        None => "no session has been watched yet, so it is not known whether the mod runs",
    };
    Ok(vec![Diagnostic::Note(note)])
}
