//! The adapter for Codex's command hooks.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::{limits, log, rollout, settings};
use crate::drivers::hooks::HookEvent::{PostToolUse, PreCompact, PreToolUse, SessionStart, UserPromptSubmit};
use crate::drivers::hooks::{HookCapabilities, HookEvent, HookInput, HostAdapter, LimitInputs};
use crate::watch::Limits;

pub static CAPABILITIES: HookCapabilities = HookCapabilities {
    log_format: &log::FORMAT,
    // Includes `PreToolUse`, since Codex runs no `PostToolUse` hook for a command that is still running.
    delivery_events: &[SessionStart, UserPromptSubmit, PreToolUse, PostToolUse],
    // The limit that our hook configuration requests. It fits the longest note and all reminders.
    max_notice_bytes: 32_000,
    halt_events: &[],
    question_tools: &["request_user_input"],
    logs_compaction_before_hooks: true,
    hooks_disabled_hint: "Codex skips hooks until you trust them: start Codex, open /hooks and trust those of token-aware.",
};

pub struct Codex;

impl HostAdapter for Codex {
    fn get_capabilities(&self) -> &'static HookCapabilities {
        &CAPABILITIES
    }

    /// Hooks of `/review` receive the parent's session id. Only the rollout file distinguishes them.
    fn infer_subagent_id(&self, input: &HookInput) -> Option<String> {
        let rollout = input.transcript_path.as_ref()?;
        let is_session_rollout = rollout.file_name()?.to_string_lossy().contains(&input.session_id);
        if is_session_rollout { None } else { rollout::read_subagent_id(rollout) }
    }

    fn get_transcript_path(&self, input: &HookInput) -> Option<PathBuf> {
        input.agent_transcript_path.clone().or_else(|| input.transcript_path.clone())
    }

    fn has_log(&self, transcript: &Path) -> bool {
        rollout::exists(transcript)
    }

    fn get_project_directory(&self, input: &HookInput) -> PathBuf {
        input.cwd.clone().into()
    }

    fn read_settings(&self, project: &Path, _model: &str) -> Value {
        let flags = settings::find_command_line().unwrap_or_default();
        let mut settings = json!(settings::read_compaction_settings(project, &flags));
        settings["unattended"] = ["exec", "e", "review"].iter().any(|command| flags.has_flag(command)).into();
        settings
    }

    fn is_unattended(&self, settings: &Value) -> bool {
        settings["unattended"] == true
    }

    fn compute_limits(&self, known: &LimitInputs<'_>) -> Limits {
        limits::compute_limits(known)
    }

    /// Codex reports a fork only at its first prompt, and not at all if the fork was rewound before that.
    fn may_start_fork(&self, input: &HookInput) -> bool {
        let may_be_first = matches!(input.hook_event_name, SessionStart | PreCompact) && input.agent_id.is_none();
        input.is_session_start_from("fork")
            || (may_be_first && input.transcript_path.as_deref().is_some_and(rollout::is_fork))
    }

    fn list_ancestors(&self, transcript: &Path) -> io::Result<Vec<String>> {
        rollout::list_ancestors(transcript)
    }

    fn build_wake_output(&self, _event: HookEvent, notice: &str) -> Value {
        json!({ "decision": "block", "reason": notice })
    }

    /// Codex passes the caller's `threadId`, which is sufficient to find its usage.
    fn identify_mcp_caller(&self, metadata: &Map<String, Value>) -> Option<HookInput> {
        let thread = metadata.get("threadId")?.as_str()?;
        Some(HookInput {
            session_id: thread.into(),
            transcript_path: rollout::find_by_thread(thread),
            ..HookInput::default()
        })
    }
}
