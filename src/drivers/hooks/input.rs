//! The fields of a hook's JSON input that this program uses. Of tool output, only the size is used.

use std::cell::OnceCell;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::context::Pins;
use crate::log::TokenEstimate;
use crate::tools::Tool;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HookEvent {
    SessionStart,
    SessionEnd,
    UserPromptSubmit,
    PreToolUse,
    PermissionRequest,
    PostToolUse,
    PostToolBatch,
    PreCompact,
    Stop,
    SubagentStart,
    SubagentStop,
    #[default]
    #[serde(other)]
    Other,
}

impl HookEvent {
    /// Builds the hook output that appends `text` to the conversation.
    pub fn build_context_output(self, text: &str) -> Value {
        json!({ "hookSpecificOutput": { "hookEventName": self, "additionalContext": text } })
    }

    pub(super) fn is_stop(self) -> bool {
        matches!(self, Self::Stop | Self::SubagentStop)
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct HookInput {
    pub hook_event_name: HookEvent,
    pub session_id: String,
    pub agent_id: Option<String>,
    pub agent_type: Option<String>,
    pub transcript_path: Option<PathBuf>,
    pub agent_transcript_path: Option<PathBuf>,
    #[serde(default)]
    pub cwd: String,
    pub model: Option<String>,
    pub context_window: Option<ContextWindow>,
    pub source: Option<String>,
    pub trigger: Option<String>,
    pub prompt: Option<String>,
    pub last_assistant_message: Option<String>,
    pub tool_name: Option<String>,
    pub tool_input: Option<Box<RawValue>>,
    pub tool_use_id: Option<String>,
    pub tool_response: Option<Box<RawValue>>,
    #[serde(default)]
    pub tool_calls: Vec<ToolCall>,
    /// The input was constructed because no hook ran. Handling it must have no side effects.
    #[serde(skip)]
    pub is_synthetic: bool,
    #[serde(skip)]
    pub result_estimates: OnceCell<Vec<(String, TokenEstimate)>>,
}

#[derive(Debug, Deserialize)]
pub struct ContextWindow {
    pub context_window_size: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct ToolCall {
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    tool_response: Option<Box<RawValue>>,
}

impl HookInput {
    pub(super) fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json).context("cannot parse the hook's input")
    }

    /// The token-aware tool that is about to run, if any.
    pub(super) fn get_tool(&self) -> Option<Tool> {
        let name = self.tool_name.as_deref().filter(|_| self.hook_event_name == HookEvent::PreToolUse)?;
        let (server, tool) = name.strip_prefix("mcp__")?.rsplit_once("__")?;
        let is_token_aware = server.ends_with("token-aware") || server.ends_with("token_aware");
        Tool::named(tool).filter(|_| is_token_aware)
    }

    pub(super) fn parse_arguments(&self) -> Result<Value> {
        let json = self.tool_input.as_ref().map_or("null", |raw| raw.get());
        serde_json::from_str(json).context("the arguments are not valid JSON")
    }

    /// The id of the tool call whose response should be the latest in the transcript.
    pub(super) fn get_call_id(&self) -> Option<&str> {
        self.tool_use_id.as_deref().or(self.tool_calls.last().and_then(|call| call.tool_use_id.as_deref()))
    }

    /// The result of the tool call `call_id`, if the event includes it.
    pub(super) fn find_tool_result(&self, call_id: &str) -> Option<&RawValue> {
        let batch = self.tool_calls.iter().map(|it| (&it.tool_use_id, &it.tool_response));
        let mut results = batch.chain([(&self.tool_use_id, &self.tool_response)]);
        results.find(|(id, _)| id.as_deref() == Some(call_id))?.1.as_deref()
    }

    /// Whether the whole interval since the previous event was spent waiting for user input.
    pub(super) fn ends_idle_period(&self, question_tools: &[&str]) -> bool {
        let is_question = |name: &String| question_tools.contains(&name.as_str());
        match self.hook_event_name {
            HookEvent::UserPromptSubmit | HookEvent::SubagentStart | HookEvent::SessionEnd => true,
            HookEvent::SessionStart => self.is_process_start(),
            HookEvent::PreCompact => self.is_manual(),
            HookEvent::PostToolUse => self.tool_name.iter().any(is_question),
            _ => self.tool_calls.iter().flat_map(|call| &call.tool_name).any(is_question),
        }
    }

    pub(super) fn is_manual(&self) -> bool {
        self.trigger.as_deref() == Some("manual")
    }

    pub(super) fn is_after_tools(&self) -> bool {
        matches!(self.hook_event_name, HookEvent::PostToolBatch | HookEvent::PostToolUse)
    }

    pub(super) fn is_pin_command(&self) -> bool {
        let is_user_prompt = self.hook_event_name == HookEvent::UserPromptSubmit && self.agent_id.is_none();
        is_user_prompt && self.prompt.as_deref().is_some_and(Pins::is_command)
    }

    /// Whether a response has arrived since the last prompt or batch of tools.
    pub(super) fn follows_response(&self) -> bool {
        self.get_call_id().is_some() || self.is_after_tools() || self.hook_event_name.is_stop()
    }

    /// Whether the host has just opened the session: at startup, or for a resume or a fork.
    pub(super) fn is_process_start(&self) -> bool {
        self.hook_event_name == HookEvent::SessionStart && !self.is_session_start_from("compact")
    }

    pub fn is_session_start_from(&self, source: &str) -> bool {
        self.hook_event_name == HookEvent::SessionStart && self.source.as_deref() == Some(source)
    }

    /// Each tool's name, and an estimate of the tokens that its result adds to the next request.
    pub(super) fn estimate_tool_results(&self) -> &[(String, TokenEstimate)] {
        self.result_estimates.get_or_init(|| {
            let batch = self.tool_calls.iter().map(|call| (&call.tool_name, &call.tool_response));
            let results = batch.chain([(&self.tool_name, &self.tool_response)]);
            results
                .filter_map(|(name, result)| {
                    Some((name.clone().unwrap_or_default(), TokenEstimate::from_json(result.as_ref()?)))
                })
                .collect()
        })
    }

    pub(super) fn estimate_tool_output(&self) -> TokenEstimate {
        self.estimate_tool_results().iter().map(|(_, estimate)| *estimate).sum()
    }

    pub(super) fn get_reported_window(&self) -> Option<u64> {
        self.context_window.as_ref()?.context_window_size.filter(|size| *size > 0)
    }

    /// Whether the host displays this hook's messages to the user.
    pub(super) fn can_show_messages(&self) -> bool {
        let silent = [HookEvent::PermissionRequest, HookEvent::PreCompact, HookEvent::SessionEnd];
        self.agent_id.is_none() && !silent.contains(&self.hook_event_name)
    }

    /// Converts this to a synthetic `PreToolUse` input for a call of `tool`.
    pub fn into_synthetic_call(self, tool: Tool) -> Self {
        let tool_name = Some(format!("mcp__token_aware__{}", tool.name()));
        Self {
            hook_event_name: HookEvent::PreToolUse,
            tool_name,
            tool_use_id: Some(String::new()),
            is_synthetic: true,
            ..self
        }
    }
}
