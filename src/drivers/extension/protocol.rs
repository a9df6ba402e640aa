//! The request and response types of the extension protocol. `protocol.ts` is generated from them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::drivers::Answer;
use crate::tools::Tool;
use crate::watch::{Cost, Millis, Quota, Usage};

#[derive(Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub session: SessionInfo,
    /// Passed as text, since JavaScript would turn `1.0` into `1` and round large integers.
    pub state: Option<String>,
    /// The events since `state` was saved, oldest first.
    pub events: Vec<Event>,
    /// The active branch in the host's log format, oldest first. Set with a `compaction` or a `pin_command` event.
    #[cfg_attr(test, ts(type = "Array<unknown>", optional))]
    #[serde(default)]
    pub rows: Vec<Box<RawValue>>,
    /// Dry run: compute `answers` only, and do not store, send or display anything.
    pub trial: Option<bool>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[serde(rename_all = "camelCase")]
pub struct SessionInfo {
    pub id: String,
    pub cwd: String,
    pub name: Option<String>,
    /// The path of its log.
    pub file: Option<String>,
    /// For a subagent, the id of the parent session.
    pub parent: Option<String>,
    pub agent_type: Option<String>,
    pub unattended: Option<bool>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub model_name: Option<String>,
    pub window: Option<u64>,
    /// The settings that affect the compaction point, in a host-specific format.
    #[serde(default)]
    #[cfg_attr(test, ts(type = "unknown"))]
    pub settings: Value,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Event {
    /// Milliseconds since 1970.
    pub at: Millis,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum EventKind {
    Prompt,
    /// The user has answered a question or a permission request.
    Dialog {
        opened_at: Millis,
    },
    /// A response, and the results of its tools.
    Turn {
        tokens: Option<u64>,
        finished: bool,
        #[serde(default, deserialize_with = "deserialize_or_default")]
        #[cfg_attr(test, ts(as = "Usage"))]
        usage: Usage,
        #[serde(default, deserialize_with = "deserialize_or_default")]
        #[cfg_attr(test, ts(as = "Option<Cost>"))]
        cost: Option<Cost>,
    },
    /// The size of any tool's result, which is first counted in the next turn's `tokens`. The text is not sent.
    Result {
        tool: String,
        characters: u64,
        pictures: u64,
    },
    /// A call of a token-aware tool. `tokens` is set by hosts that report the call before its `Turn`.
    Tool {
        name: Tool,
        #[cfg_attr(test, ts(type = "unknown"))]
        arguments: Value,
        tokens: Option<u64>,
    },
    /// The host is about to compact. `request_follows`: another request would be sent without the compaction.
    Compacting {
        automatic: bool,
        request_follows: bool,
    },
    Compaction {
        tokens_before: Option<u64>,
        automatic: Option<bool>,
        finished: bool,
    },
    /// `rows[row_index]` is a new prompt or shell output that may change the pins.
    PinCommand {
        row_index: usize,
    },
    /// `ids` has the log row ids of the last messages that a rewind has retained. It is empty if none is retained.
    Rewound {
        ids: Vec<String>,
    },
    End,
}

/// The latest response of a session or subagent. A companion writes a list of these to the environment
/// variable `TOKEN_AWARE_REPORTS`, so that the hooks need not wait for the log.
#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
pub struct Report {
    pub session: String,
    pub agent: Option<String>,
    /// The unique id of the response.
    pub id: String,
    pub model: String,
    /// The context size; 0 if the response reported none.
    pub tokens: u64,
    /// `tokens` excludes `usage.output`.
    pub usage: Usage,
    pub cost: Option<Cost>,
    pub quota: Vec<Quota>,
    /// The ids of its tool calls.
    pub calls: Vec<String>,
    /// The model's window and compaction point, in a host-specific format.
    #[serde(default)]
    #[cfg_attr(test, ts(type = "unknown"))]
    pub limits: Value,
}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Response {
    /// Whether turns are to be reported at all.
    pub active: bool,
    /// Whether the end of the session is to be reported.
    pub publishing: bool,
    /// Whether the session has state or its policy restores, so that the origin of each prompt is to be stored.
    pub stores_origins: bool,
    /// The state to store in the session; absent if there is nothing new to persist.
    pub saved: Option<Saved>,
    /// One for each tool call among the events.
    pub answers: Vec<Answer>,
    pub footer: Option<String>,
    pub messages: Vec<String>,
    pub warnings: Vec<String>,
    pub wake: bool,
    /// Whether the policy could ask for a wake at the next reading.
    pub may_wake: bool,
    /// Whether the policy could request a compaction.
    pub may_compact: bool,
    pub halt: bool,
    /// Compact now, with this focus.
    pub compact: Option<String>,
    /// Postpone the compaction that was announced.
    pub hold: bool,
    /// Text to add to the compaction's summary instructions.
    pub focus: Vec<String>,
    /// Environment variables for the agent's shell.
    pub env: BTreeMap<&'static str, String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
pub struct Saved {
    pub state: String,
    pub notice: Option<Notice>,
}

/// A message for the model, and the state to store once `text` has been appended.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Notice {
    pub text: String,
    pub state: String,
}

/// An invalid value from a provider, such as a negative count, must not invalidate the enclosing reading.
fn deserialize_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use ts_rs::{Config, TS};

    use super::*;

    #[test]
    fn generated_typescript_matches_protocol_ts() {
        let config = Config::new().with_large_int("number");
        let declarations = [
            Request::decl,
            SessionInfo::decl,
            Event::decl,
            Tool::decl,
            Report::decl,
            Usage::decl,
            Cost::decl,
            Quota::decl,
            Response::decl,
            Answer::decl,
            Saved::decl,
            Notice::decl,
        ];
        let types = declarations.map(|declare| format!("\nexport {}\n", declare(&config))).concat();
        let generated = format!("// Generated from protocol.rs by `UPDATE_PROTOCOL=1 cargo test --lib`.\n{types}");
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/drivers/extension/protocol.ts");
        if std::env::var_os("UPDATE_PROTOCOL").is_some() {
            std::fs::write(path, &generated).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == generated, "run `UPDATE_PROTOCOL=1 cargo test --lib`");
    }
}
