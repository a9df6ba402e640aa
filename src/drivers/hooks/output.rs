//! A hook's output, serialized in the format that the host and event require.

use anyhow::Result;
use serde_json::{Map, json};

use super::{HookEvent, HostAdapter};
use crate::drivers::Answer;
use crate::terminal;

/// By default, hosts truncate or offload text beyond 10,000 characters or bytes. A limit in bytes satisfies both.
pub const DEFAULT_MAX_NOTICE_BYTES: usize = 10_000;

/// The key in a tool's input that holds the prepared answer.
pub const ANSWER_KEY: &str = "_token_aware_answer";

#[derive(Debug, Default)]
pub struct HookOutput {
    pub event: HookEvent,
    pub notice: Option<String>,
    pub answer: Option<Answer>,
    /// The tool's input, which is returned with `answer` inserted.
    pub arguments: Map<String, serde_json::Value>,
    pub halt: Option<String>,
    /// Postpone the compaction that was announced.
    pub hold: bool,
    /// Text to add to the compaction's summary instructions.
    pub focus: Vec<String>,
    pub user_messages: Vec<String>,
}

impl HookOutput {
    /// Returns an empty string if there is no output, because a host may insert any output into a prompt.
    pub fn to_line(&self, adapter: &dyn HostAdapter) -> Result<String> {
        if self.hold {
            let reason = "token-aware: one more request first, so that the agent gets its reminder";
            return Ok(format!("{}\n", json!({ "decision": "block", "reason": reason })));
        }
        if !self.focus.is_empty() {
            // Format as a list, so that the host never parses the text as JSON output.
            return Ok(self.focus.iter().map(|text| format!("- {text}\n")).collect());
        }
        let mut output = match &self.notice {
            Some(notice) if self.event.is_stop() => adapter.build_wake_output(self.event, notice),
            Some(notice) => self.event.build_context_output(notice),
            None => json!({}),
        };
        if let Some(answer) = &self.answer {
            let mut input = self.arguments.clone();
            input.insert(ANSWER_KEY.into(), serde_json::to_value(answer)?);
            output["hookSpecificOutput"] =
                json!({ "hookEventName": self.event, "permissionDecision": "allow", "updatedInput": input });
        }
        if let Some(reason) = &self.halt {
            output["continue"] = false.into();
            output["stopReason"] = terminal::escape_multiline(reason).into();
        }
        if !self.user_messages.is_empty() {
            output["systemMessage"] = terminal::escape_multiline(&self.user_messages.join("\n")).into();
        }
        Ok(if output == json!({}) { String::new() } else { format!("{output}\n") })
    }
}
