//! The host-specific parts of the command hook driver.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::{Map, Value};

use super::{HookEvent, HookInput};
use crate::context::Retention;
use crate::log::{Format, Lineage};
use crate::watch::Limits;

pub trait HostAdapter: Sync {
    fn get_capabilities(&self) -> &'static HookCapabilities;

    /// The id of the event's subagent, for events whose `input` omits `agent_id`.
    fn infer_subagent_id(&self, _input: &HookInput) -> Option<String> {
        None
    }

    /// The log path of the event's session or subagent.
    fn get_transcript_path(&self, input: &HookInput) -> Option<PathBuf>;

    /// Whether the host still has the session whose log was at `transcript`.
    fn has_log(&self, transcript: &Path) -> bool {
        transcript.exists()
    }

    /// The project directory whose policy and settings apply.
    fn get_project_directory(&self, input: &HookInput) -> PathBuf;

    /// Reads the settings that affect the host's limits. This is slow, so it is called once per prompt.
    fn read_settings(&self, project: &Path, model: &str) -> Value;

    /// Whether the run is headless. `settings` is the result of [`Self::read_settings`].
    fn is_unattended(&self, settings: &Value) -> bool;

    fn compute_limits(&self, inputs: &LimitInputs<'_>) -> Limits;

    /// Whether the user has disabled the host's compaction command.
    fn is_compaction_disabled(&self) -> bool {
        false
    }

    /// For a host that can hold a compaction: the request size at or above which a hold would end the run.
    fn get_hold_token_limit(&self, _inputs: &LimitInputs<'_>) -> Option<u64> {
        None
    }

    /// For such a host: an upper bound on the next request's tokens, if that request was certainly not rejected.
    /// `started` is the hook's start time.
    fn estimate_pending_request_tokens(&self, _transcript: &Path, _started: Instant) -> Option<u64> {
        None
    }

    /// Whether `input` may be the first event of a forked session.
    fn may_start_fork(&self, input: &HookInput) -> bool {
        input.is_session_start_from("fork")
    }

    /// The ids of the sessions that the fork with the log `transcript` descends from, nearest first.
    /// It fails if the host has not written that log yet.
    fn list_ancestors(&self, transcript: &Path) -> io::Result<Vec<String>>;

    /// The id of the row at which this host process has resumed its session, if that is not the end of the log.
    fn find_rewind_target(&self) -> Option<String> {
        None
    }

    /// The log of the session `session_id`, for a companion's request, which does not name it.
    fn find_transcript(&self, _session_id: &str) -> Option<PathBuf> {
        None
    }

    /// The summary of a compaction, if the internal event `input` carries one.
    fn find_summary(&self, _input: &HookInput) -> Option<String> {
        None
    }

    /// What the compaction that the host has just announced keeps. `rows` is the conversation before it.
    fn predict_retention(&self, _rows: Lineage) -> Retention {
        Retention::default()
    }

    /// Builds the output of a stop event that gives the agent one more turn, with `notice` as the message.
    fn build_wake_output(&self, event: HookEvent, notice: &str) -> Value;

    /// The host's PID, for a host in which two processes can open the same session.
    fn get_process_id(&self) -> Option<u32> {
        None
    }

    /// Whether the event comes from an internal task of the host rather than from an agent.
    fn is_internal(&self, _input: &HookInput) -> bool {
        false
    }

    /// If `metadata` shows that this host made the MCP call, returns an input that identifies the caller.
    fn identify_mcp_caller(&self, _metadata: &Map<String, Value>) -> Option<HookInput> {
        None
    }
}

/// Static properties of a host's hooks.
#[derive(Debug)]
pub struct HookCapabilities {
    pub log_format: &'static Format,
    /// The events whose output reaches the next request.
    pub delivery_events: &'static [HookEvent],
    /// The maximum size of a notice in the output of those events.
    pub max_notice_bytes: usize,
    /// The events whose output can end the run.
    pub halt_events: &'static [HookEvent],
    /// The tools that block on user input.
    pub question_tools: &'static [&'static str],
    /// Whether a compaction is logged before the `SessionStart` hook that announces it.
    pub logs_compaction_before_hooks: bool,
    /// Instructions for the user when the hooks are not running.
    pub hooks_disabled_hint: &'static str,
}

impl HookCapabilities {
    /// Whether the output of the event `input` reaches the next request.
    pub(super) fn can_deliver(&self, input: &HookInput) -> bool {
        // At a process start the prompt's hook follows, and only its output is logged without delay.
        self.delivery_events.contains(&input.hook_event_name) && input.get_tool().is_none() && !input.is_process_start()
    }
}

/// The inputs from which a session's limits are computed.
#[derive(Default)]
pub struct LimitInputs<'a> {
    pub model: &'a str,
    /// The window that the host reports, which may differ from the effective one.
    pub reported_window: Option<u64>,
    /// The result of [`HostAdapter::read_settings`].
    pub settings: &'a Value,
    /// The limits that the companion reported; null if none.
    pub companion_limits: &'a Value,
    /// The first and the last reading since the last compaction.
    pub first_reading: Option<u64>,
    pub last_reading: Option<u64>,
}
