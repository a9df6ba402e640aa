//! The host-independent representation of a log row.

use super::TokenEstimate;
use crate::context::{Content, Retention};
use crate::digest::hash_text;
use crate::watch::{Cause, Cost, Millis, Quota, Reading, Usage};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub timestamp: Option<Millis>,
    pub kind: RowKind,
    /// The context window size, if the row records it.
    pub window: Option<u64>,
    /// The row's id and parent id, in a log that can branch.
    pub link: Option<ParentLink>,
    /// The host follows `link` alone to build the context, and a branch can start at any row.
    pub has_exact_link: bool,
    /// The hash of the row's id, in a log that cannot branch.
    pub unlinked_id: Option<u64>,
    /// The session that this row was copied from.
    pub copied_from: Option<String>,
    /// The row identifies the log as a subagent's.
    pub is_subagent: bool,
    /// The id and tool name of each tool call in this row.
    pub calls: Vec<(String, String)>,
    /// The call id and estimated size of each tool result in this row.
    pub results: Vec<(String, TokenEstimate)>,
    pub call_outcomes: Vec<CallOutcome>,
    /// What the row adds to the context, apart from a response or a compaction.
    pub contents: Vec<Content>,
    pub quota: Vec<Quota>,
}

impl Row {
    pub fn get_id(&self) -> Option<u64> {
        self.link.map(|link| link.id).or(self.unlinked_id)
    }

    /// Whether this row is a copy older than `time`. A branching log can contain copies with the original timestamp.
    pub fn is_copy_older_than(&self, time: Option<Millis>) -> bool {
        self.link.is_some() && self.timestamp.is_some() && self.timestamp < time
    }
}

/// Ids are only compared for equality, so their hashes are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParentLink {
    pub id: u64,
    pub parent: Option<u64>,
}

impl ParentLink {
    pub fn new(id: &str, parent: Option<&str>) -> Self {
        Self { id: hash_text(id), parent: parent.map(hash_text) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum RowKind {
    Response(Response),
    /// A later duplicate of a response's usage. Used only in a log that has no `Response` rows.
    DuplicateUsage(Response),
    /// The model of all subsequent responses.
    Model(String),
    /// The number of reasoning tokens, which belong to the next response.
    Reasoning(u64),
    /// The model called a tool, and the response's usage is not logged yet.
    ToolCall,
    ToolResult(TokenEstimate),
    /// Other content that the host added to the conversation.
    Attachment(TokenEstimate),
    /// A request has been sent to the model.
    Request,
    /// A placeholder that the host wrote instead of a response, for example after a failed request.
    NoResponse,
    Prompt,
    /// A compaction was requested. It can still fail.
    CompactionRequest(Cause),
    Compaction(Compaction),
    /// Not parsed because of its size.
    Unparsed,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Response {
    /// Shared by all rows of one response.
    pub id: Option<String>,
    pub tokens: u64,
    /// The output tokens that `tokens` excludes.
    pub uncounted_output_tokens: u64,
    /// The number of output tokens that were reasoning.
    pub reasoning_tokens: u64,
    pub model: Option<String>,
    /// The ids of the tool calls in this row.
    pub calls: Vec<String>,
    pub usage: Usage,
    /// In dollars.
    pub cost: Option<f64>,
}

impl Response {
    /// Whether the two rows belong to one response.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id
    }

    pub fn to_reading(&self) -> Reading {
        let Self { tokens, uncounted_output_tokens: uncounted_output, usage, cost, .. } = *self;
        Reading { pending: uncounted_output, usage, cost: cost.map(Cost::Response), ..Reading::new(tokens) }
    }

    pub fn contains_call(&self, call_id: &str) -> bool {
        self.calls.iter().any(|id| id == call_id)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compaction {
    pub tokens_before: Option<u64>,
    pub cause: Cause,
    /// The id of the response that generated the summary. Its usage is not a reading of the conversation.
    pub summary_id: Option<String>,
    pub retention: Retention,
}

impl Compaction {
    pub fn keeps_row(&self, id: u64) -> bool {
        matches!(&self.retention, Retention::Rows(ids) if ids.contains(&id))
    }
}

/// How a tool call ended, by its id.
#[derive(Clone, Debug, PartialEq)]
pub enum CallOutcome {
    Completed(String),
    Failed(String),
    /// A script reported that one of its calls was denied. The log has no id for that call.
    NestedDenial,
}

/// Validates `row` as UTF-8 in one pass, which is much faster than validating each JSON string.
pub fn parse_json<'a, T: serde::Deserialize<'a>>(row: &'a [u8]) -> Option<T> {
    match simdutf8::basic::from_utf8(row) {
        Ok(text) => serde_json::from_str(text).ok(),
        Err(_) => serde_json::from_slice(row).ok(),
    }
}

pub fn parse_timestamp_millis(timestamp: Option<&str>) -> Option<Millis> {
    timestamp?.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

pub fn sum_counts(counts: impl IntoIterator<Item = Option<u64>>) -> u64 {
    counts.into_iter().flatten().fold(0, u64::saturating_add)
}
