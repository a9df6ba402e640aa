//! What is stored for each session or subagent.

use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::LimitInputs;
use crate::log::{LogBase, LogCursor};
use crate::watch::{Correction, Millis, State};

/// The state's version covers the whole record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionRecord {
    pub state: State,
    #[serde(default, rename = "facts")]
    pub hooks: HookState,
}

/// What earlier hooks have learned. No single hook input contains all of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookState {
    pub transcript: Option<PathBuf>,
    /// The log that `transcript` continues; `None` until it has been looked up.
    pub log_base: Option<LogBase>,
    /// The bytes of `transcript` that a rewind has abandoned, if that was known before the log showed it.
    pub abandoned_bytes: Range<u64>,
    #[serde(rename = "bookmark")]
    pub cursor: Option<LogCursor>,
    pub unlogged: Unlogged,
    pub phase: Phase,

    pub model: String,
    pub reported_window: Option<u64>,
    /// In the host's own form; null until they have been read.
    pub settings: Value,
    /// The limits that the companion has reported; null if none.
    #[serde(rename = "stated_limits")]
    pub companion_limits: Value,
    /// The id of the companion's last processed report.
    pub last_report: Option<String>,
    /// The companion reported the last response.
    #[serde(rename = "reads_reports")]
    pub has_companion: bool,

    /// Every `token_watch` call has a checkpoint, so a branch without any has no watch.
    pub has_all_checkpoints: bool,
    /// The session is a fork whose log does not identify its parent yet.
    pub awaits_parent: bool,
    /// The host process that this record belongs to.
    #[serde(rename = "process")]
    pub owner_pid: Option<u32>,
    pub sharing: Sharing,

    /// The reason of a halt, until an event occurs that can end the run.
    pub halt: Option<String>,
    /// The focus of a compaction that the policy has requested, until the companion fetches it.
    pub compact: Option<String>,
    /// Calls of `token_watch` that the host may still deny, oldest first.
    #[serde(rename = "unconfirmed")]
    pub unconfirmed_calls: Vec<UnconfirmedCall>,

    /// Format 1 stored this here. It moves to the state when the record is read.
    #[serde(skip_serializing)]
    pub correction: Option<Correction>,
}

/// What the host is doing, as of the last hook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Running,
    /// The session has been opened or rewound, and has had no prompt since.
    Started,
    /// No response has followed the last prompt yet.
    Prompted,
    AwaitingPermission {
        since: Millis,
    },
    /// A batch of tools has ended, so a compaction could be held for the next request.
    BetweenRequests,
    /// As above, and the policy has requested the hold. Its last call has been sent.
    HoldCommitted,
    Compacting {
        is_manual: bool,
    },
    /// A compaction has been announced. Further hooks of that event carry the rest of a long message.
    Compacted,
}

/// Events that were processed before the log showed them. They are skipped when it does.
/// If the host dies before it logs them, they are rolled back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Unlogged {
    /// The newest response that the companion has reported.
    pub response: Option<ReportedResponse>,
    /// Each reported response that caused a notice or began a compaction cycle, and the state before it.
    pub readings: Vec<(ReportedResponse, State)>,
    /// The state before each announced compaction.
    pub compactions: Vec<State>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportedResponse {
    /// The id of its first tool call. A response without one is identified by `tokens`.
    pub call_id: Option<String>,
    pub tokens: u64,
}

/// Whether another process has had the session open at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    #[default]
    Exclusive,
    Shared,
    /// It has been active since our last response, so the end of the log may be its branch.
    Interleaved,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnconfirmedCall {
    #[serde(rename = "call")]
    pub call_id: String,
    pub arguments: Value,
    pub reply: String,
    /// The state and the pending host actions before the call.
    #[serde(rename = "before")]
    pub previous_state: State,
    pub halt: Option<String>,
    pub compact: Option<String>,
}

impl HookState {
    /// Whether later hooks must read the log, even if no watch is running.
    pub fn has_pending_work(&self) -> bool {
        let is_compacting = matches!(self.phase, Phase::Compacting { .. }) || !self.unlogged.compactions.is_empty();
        let is_rewind_unlogged = self.phase == Phase::Started && !self.abandoned_bytes.is_empty();
        is_compacting || is_rewind_unlogged || !self.unconfirmed_calls.is_empty()
    }

    pub fn get_limit_inputs(&self) -> LimitInputs<'_> {
        LimitInputs {
            model: &self.model,
            reported_window: self.reported_window,
            settings: &self.settings,
            companion_limits: &self.companion_limits,
            first_reading: self.cursor.as_ref().and_then(|cursor| cursor.totals.first_reading),
            last_reading: self.cursor.as_ref().map(|cursor| cursor.tokens),
        }
    }
}

impl SessionRecord {
    /// The record of a fork of this session. `fork` is what the fork's own hooks have stored so far.
    pub fn into_fork(self, fork: &HookState) -> Self {
        let HookState { cursor, unlogged, phase, model, reported_window, has_all_checkpoints, .. } = self.hooks;
        // A compaction that the parent has not read yet needs its cause.
        let phase =
            if fork.phase == Phase::Running && matches!(phase, Phase::Compacting { .. }) { phase } else { fork.phase };
        let hooks =
            HookState { cursor, unlogged, phase, model, reported_window, has_all_checkpoints, ..HookState::default() };
        Self { state: self.state, hooks: HookState { owner_pid: fork.owner_pid, ..hooks } }
    }
}
