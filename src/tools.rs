//! The two tools, defined once for every host: their schemas and their arguments.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::context::Content;
use crate::watch::{Event, Milestones, NoteText, WatchRequest};

/// One of the two tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    TokenStatus,
    TokenWatch,
}

/// A tool definition. It is sent to the model with every request, so its length costs tokens.
#[derive(Debug, Serialize)]
pub struct Definition {
    pub name: &'static str,
    pub description: &'static str,
    /// A JSON Schema.
    pub parameters: Value,
}

impl Tool {
    pub const ALL: [Self; 2] = [Self::TokenStatus, Self::TokenWatch];

    pub fn name(self) -> &'static str {
        match self {
            Self::TokenStatus => "token_status",
            Self::TokenWatch => "token_watch",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    pub fn definition(self) -> Definition {
        let (description, properties) = match self {
            Self::TokenStatus => ("How full your context window is now.", json!({})),
            Self::TokenWatch => (
                "Get a notice at each context milestone, with your reminder played back, and keep a note that is \
                 played back after each compaction. Work goes on after a compaction, and milestones re-arm.",
                json!({
                    "enabled": { "type": "boolean", "description": "false stops the watch" },
                    "note": { "type": "string", "description": "Your goal, progress and next steps; replaces the last note" },
                    "thresholds": {
                        "type": "array",
                        "description": "Replaces the milestones; omit for the defaults, or to save only a note",
                        "items": {
                            "type": "object",
                            "properties": {
                                "percent": { "type": "number", "description": "0 to 100" },
                                "tokens": { "type": "number", "description": "In place of percent" },
                                "reminder": { "type": "string", "description": "A self-contained instruction to yourself" },
                            },
                        },
                    },
                }),
            ),
        };
        Definition { name: self.name(), description, parameters: json!({ "type": "object", "properties": properties }) }
    }

    /// Converts a call's `arguments` to an event. `tokens` is the context size at the time of the call.
    pub(crate) fn build_event(self, arguments: &Value, tokens: Option<u64>) -> Result<Event> {
        Ok(match self {
            Self::TokenStatus => Event::Status { tokens },
            Self::TokenWatch => Event::Watch { request: parse_watch_request(arguments)?, tokens },
        })
    }
}

/// Parses `token_watch`'s arguments. Accepts several encodings of a value, but rejects unknown keys and invalid values.
pub fn parse_watch_request(arguments: &Value) -> Result<WatchRequest> {
    let keys = match arguments {
        Value::Null => None,
        _ => Some(
            arguments.as_object().with_context(|| format!("the arguments `{arguments}` are not an object"))?.keys(),
        ),
    };
    if let Some(unknown) =
        keys.into_iter().flatten().find(|key| !["enabled", "note", "thresholds"].contains(&key.as_str()))
    {
        bail!("unknown key `{unknown}`, expected `enabled`, `note` or `thresholds`");
    }
    let items = match decode_embedded_json(&arguments["thresholds"]) {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        item => vec![item],
    };
    match decode_embedded_json(&arguments["enabled"]) {
        Value::Null | Value::Bool(true) => {}
        Value::Bool(false) if arguments["note"].as_str().is_some_and(|note| !note.trim().is_empty()) => bail!(
            "`enabled: false` drops the note, so it cannot be combined with a `note`. Nothing was changed; \
             omit `enabled` to save the note, or omit `note` to stop the watch"
        ),
        Value::Bool(false) => return Ok(WatchRequest::Stop),
        other => bail!("`enabled` is `{other}`, expected true or false"),
    }
    let note = match &arguments["note"] {
        Value::Null => None,
        Value::String(text) => Some(NoteText::new(text)?),
        _ => bail!("`note` is not a string"),
    };
    Ok(match note {
        Some(note) if items.is_empty() => WatchRequest::Note(note),
        note => WatchRequest::Start(Milestones::from_json(&items)?, note),
    })
}

/// The change to the note that a logged `token_watch` call has requested, if any.
pub(crate) fn parse_note_call(call_id: String, arguments: &serde_json::value::RawValue) -> Option<Content> {
    // A host may log the arguments with the answer that our hook has added.
    let mut arguments = serde_json::from_str::<serde_json::Map<_, _>>(arguments.get()).ok()?;
    arguments.retain(|key, _| !key.starts_with('_'));
    let text = match parse_watch_request(&arguments.into()).ok()? {
        WatchRequest::Start(_, note) => note?.as_str().into(),
        WatchRequest::Note(note) => note.as_str().into(),
        WatchRequest::Stop => String::new(),
    };
    Some(Content::Note { call_id, text })
}

/// Models sometimes send a value as JSON text inside a string.
fn decode_embedded_json(value: &Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_parse_error(arguments: Value) -> String {
        parse_watch_request(&arguments).unwrap_err().to_string()
    }

    #[test]
    fn equivalent_threshold_encodings_parse_identically() {
        let expected = parse_watch_request(&json!({ "thresholds": [{ "percent": 80 }] })).unwrap();
        let encodings = [
            json!([80]),
            json!(["80"]),
            json!([" 80 %"]),
            json!([{ "percent": "80%", "reminder": null }]),
            json!(80.0),
            json!("[80]"),
        ];
        for thresholds in encodings {
            assert_eq!(parse_watch_request(&json!({ "enabled": "true", "thresholds": thresholds })).unwrap(), expected);
        }
    }

    #[test]
    fn parse_error_includes_invalid_value() {
        assert_eq!(get_parse_error(json!({ "thresholds": [50, "50.0%"] })), "milestone `50%` is repeated");
        assert_eq!(get_parse_error(json!({ "thresholds": [100.5] })), "percent `100.5` is outside 0 to 100");
        assert_eq!(get_parse_error(json!({ "thresholds": ["NaN"] })), "percent `NaN` is outside 0 to 100");
        assert_eq!(get_parse_error(json!({ "thresholds": ["half"] })), "`half` is not a percentage");
        assert_eq!(
            get_parse_error(json!({ "threshold": [5] })),
            "unknown key `threshold`, expected `enabled`, `note` or `thresholds`"
        );
        assert_eq!(
            get_parse_error(json!({ "thresholds": [{ "percent": 5, "remindr": "x" }] })),
            "unknown key `remindr` in a threshold, expected `percent`, `tokens` or `reminder`"
        );
    }

    #[test]
    fn definitions_fit_in_1200_bytes_with_host_overhead() {
        assert!(serde_json::to_string(&Tool::ALL.map(Tool::definition)).unwrap().len() < 1_000);
    }
}
