//! The adapter for Claude Code's command hooks.

use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use serde_json::{Value, json};

use super::{environment, fork, hold, limits, log, prompts, retention, settings};
use crate::context::Retention;
use crate::drivers::hooks::HookEvent::{
    PostToolBatch, SessionStart, Stop, SubagentStart, SubagentStop, UserPromptSubmit,
};
use crate::drivers::hooks::{
    DEFAULT_MAX_NOTICE_BYTES, HookCapabilities, HookEvent, HookInput, HostAdapter, LimitInputs,
};
use crate::files;
use crate::log::Lineage;
use crate::process::CommandLine;
use crate::watch::Limits;

static CAPABILITIES: HookCapabilities = HookCapabilities {
    log_format: &log::FORMAT,
    delivery_events: &[SessionStart, SubagentStart, UserPromptSubmit, PostToolBatch],
    max_notice_bytes: DEFAULT_MAX_NOTICE_BYTES,
    halt_events: &[PostToolBatch, Stop, SubagentStop],
    question_tools: &["AskUserQuestion", "ExitPlanMode"],
    logs_compaction_before_hooks: false,
    hooks_disabled_hint: "Run `token-aware doctor` to see why.",
};

pub struct ClaudeCode;

impl HostAdapter for ClaudeCode {
    fn get_capabilities(&self) -> &'static HookCapabilities {
        &CAPABILITIES
    }

    /// A subagent's hooks receive the parent's `transcript_path`.
    fn get_transcript_path(&self, input: &HookInput) -> Option<PathBuf> {
        let parent = input.transcript_path.clone()?;
        let Some(agent) = &input.agent_id else { return Some(parent) };
        if input.agent_transcript_path.is_some() {
            return input.agent_transcript_path.clone();
        }
        let directory = parent.with_extension("").join("subagents");
        let name = format!("agent-{}.jsonl", files::encode_file_name(agent).ok()?);
        // Workflow agents have one directory per workflow run.
        let runs = fs::read_dir(directory.join("workflows")).into_iter().flatten().flatten();
        Some(runs.map(|run| run.path().join(&name)).find(|path| path.exists()).unwrap_or(directory.join(name)))
    }

    /// Prefers `CLAUDE_PROJECT_DIR`, since `cwd` changes with the working directory of the agent's shell.
    fn get_project_directory(&self, input: &HookInput) -> PathBuf {
        environment::get_project_directory().unwrap_or_else(|| input.cwd.clone()).into()
    }

    fn read_settings(&self, project: &Path, model: &str) -> Value {
        json!(settings::read_settings(project, model))
    }

    fn is_unattended(&self, _settings: &Value) -> bool {
        environment::is_unattended()
    }

    fn compute_limits(&self, inputs: &LimitInputs<'_>) -> Limits {
        limits::resolve_limits(inputs)
    }

    fn is_compaction_disabled(&self) -> bool {
        environment::is_manual_compaction_disabled()
    }

    /// Uses only `reported_window`, never an assumed window size.
    fn get_hold_token_limit(&self, inputs: &LimitInputs<'_>) -> Option<u64> {
        inputs.reported_window.map(limits::compute_blocking_limit)
    }

    fn estimate_pending_request_tokens(&self, transcript: &Path, started: Instant) -> Option<u64> {
        hold::estimate_unsent_request(transcript, started).ok()?
    }

    fn list_ancestors(&self, transcript: &Path) -> io::Result<Vec<String>> {
        fork::list_ancestors(&log::FORMAT, transcript)
    }

    fn find_rewind_target(&self) -> Option<String> {
        let arguments = CommandLine::from_pid(environment::get_process_id()?)?;
        arguments.get_flag_values(&["--resume-session-at"]).pop().map(String::from)
    }

    fn find_transcript(&self, session_id: &str) -> Option<PathBuf> {
        let name = format!("{}.jsonl", files::encode_file_name(session_id).ok()?);
        let projects = fs::read_dir(environment::get_config_directory().ok()?.join("projects")).ok()?;
        projects.flatten().map(|project| project.path().join(&name)).find(|path| path.exists())
    }

    fn find_summary(&self, input: &HookInput) -> Option<String> {
        input.last_assistant_message.as_deref().filter(|_| is_summary_agent(input)).map(prompts::extract_summary)
    }

    fn predict_retention(&self, rows: Lineage) -> Retention {
        retention::predict_retention(rows)
    }

    /// Context added by a stop hook forces another turn.
    fn build_wake_output(&self, event: HookEvent, notice: &str) -> Value {
        event.build_context_output(notice)
    }

    fn get_process_id(&self) -> Option<u32> {
        environment::get_process_id()
    }

    /// A subagent with an empty `agent_type` writes compaction summaries. A hook can also be an agent, without a log.
    fn is_internal(&self, input: &HookInput) -> bool {
        is_summary_agent(input) || input.agent_id.as_ref().is_some_and(|id| id.starts_with("hook-agent-"))
    }
}

fn is_summary_agent(input: &HookInput) -> bool {
    input.hook_event_name == SubagentStop && input.agent_type.as_deref() == Some("")
}
