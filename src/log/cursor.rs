//! A position in a conversation. It is the same in every log that contains the conversation.

use serde::{Deserialize, Serialize};

use super::{CycleTotals, Response};
use crate::watch::Millis;

/// The last response that was processed, and the compactions after it. The default precedes the first response.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogCursor {
    pub id: Option<String>,
    pub tokens: u64,
    pub totals: CycleTotals,
    #[serde(rename = "at")]
    pub timestamp: Option<Millis>,
    pub compaction_count: usize,
    /// The hashes of the messages that were logged while that response was streaming, so it has not seen them.
    pub unanswered_messages: Vec<u64>,
}

impl LogCursor {
    pub fn from_response(response: &Response) -> Self {
        Self { id: response.id.clone(), tokens: response.tokens, ..Self::default() }
    }

    /// The id under which the state at this position is checkpointed.
    pub fn get_checkpoint_id(&self) -> Option<String> {
        Some(format_checkpoint_id(self.id.as_deref()?, self.compaction_count))
    }

    pub(super) fn is_at_log_start(&self) -> bool {
        self.id.is_none() && self.tokens == 0
    }

    /// Responses without an id are matched by their token count.
    pub(super) fn matches_response(&self, response: &Response) -> bool {
        self.id == response.id && (self.id.is_some() || self.tokens == response.tokens)
    }
}

pub(super) fn format_checkpoint_id(response_id: &str, compaction_count: usize) -> String {
    if compaction_count == 0 { response_id.into() } else { format!("{response_id} +{compaction_count}") }
}
