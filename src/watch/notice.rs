//! The record that the outbox keeps for each notice.

use serde::{Deserialize, Serialize};

use super::{Millis, Position, SectionKind, Trigger};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// Shared by the parts of a notice that was split over several messages.
    pub id: u64,
    pub kind: NoticeKind,
    /// Empty if the notice was cancelled in flight: its message is still expected in the log, but is never resent.
    pub text: String,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// The start line of a watch that the policy started.
    Start,
    Crossing(Position),
    /// A last call with a reminder.
    LastCall(Position),
    /// A line from `on_compaction`.
    Compaction,
    /// The note, without its heading. With it, the kind is `Restored(SectionKind::Note)`.
    Note,
    Restored(SectionKind),
    /// The text of a `request_note` action.
    NoteRequest,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    /// Given to the host, with no response since.
    InFlight(Delivery),
    /// A response has followed it. The record is deleted once the log confirms that.
    Acknowledged(Delivery),
}

/// Identifies the message that carried a notice.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// Distinguishes two messages with the same text.
    pub id: u64,
    /// The hash of the whole message.
    pub hash: u64,
    pub sent_at: Millis,
}

/// The lines around each message to the model. An empty one is omitted.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub opening: String,
    pub closing: String,
}

impl Notice {
    pub fn get_delivery(&self) -> Option<Delivery> {
        match self.status {
            Status::Queued => None,
            Status::InFlight(delivery) | Status::Acknowledged(delivery) => Some(delivery),
        }
    }

    pub fn is_queued(&self) -> bool {
        self.status == Status::Queued
    }
}

impl NoticeKind {
    pub(super) fn from_trigger(trigger: Trigger<'_>) -> Self {
        match trigger {
            Trigger::Crossing(crossing) => Self::Crossing(crossing.milestone.position),
            Trigger::LastCall(call) if call.milestone.reminder.is_some() => Self::LastCall(call.milestone.position),
            Trigger::Compaction(_) => Self::Compaction,
            _ => Self::Other,
        }
    }

    /// The sort key of notices within a message.
    pub(super) fn get_rank(self) -> u8 {
        match self {
            Self::Restored(section) => 1 + section as u8,
            Self::Note => 1 + SectionKind::Note as u8,
            _ => 0,
        }
    }

    pub(super) fn is_note(self) -> bool {
        matches!(self, Self::Note | Self::Restored(SectionKind::Note))
    }
}

impl Envelope {
    pub fn wrap_text(&self, text: &str) -> String {
        Vec::from_iter([&self.opening, text, &self.closing].into_iter().filter(|part| !part.is_empty())).join("\n")
    }

    /// Whether `message` was wrapped in this envelope. Without an opening line that cannot be known.
    pub fn encloses(&self, message: &str) -> bool {
        !self.opening.trim().is_empty() && message.trim_start().starts_with(self.opening.trim())
    }
}
