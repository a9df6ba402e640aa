//! The inputs and outputs of `step`.

use super::{Action, Cost, Milestones, Millis, NoteText, Quota, ToolUse, Usage, view};

/// A session event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The model has responded.
    Reading(Reading),
    /// The model has responded, but the context size could not be determined.
    Unmeasured,
    /// Tool output of about this many tokens has been added since the last reading.
    ToolOutput(u64),
    /// The results of these tools were appended; the next reading is the first to include them.
    ToolResults(Vec<ToolUse>),
    /// A `token_status` call. If the tool runs before its turn's reading, `tokens` is the current context size.
    Status { tokens: Option<u64> },
    /// A `token_watch` call; `tokens` is as in `Status`.
    Watch { request: WatchRequest, tokens: Option<u64> },
    /// The host is about to compact.
    Compacting(Compacting),
    /// The conversation has been replaced by a summary.
    Compacted(Compacted),
    /// Additional details of the most recently reported compaction.
    CompactionDetails(Compacted),
    /// The notices delivered since the last response are no longer in the conversation.
    NoticesErased,
    /// The conversation was rewound to a context size of `tokens`.
    Rewound { tokens: u64 },
    /// The user submitted a prompt; the time since the last event counts as idle time.
    Prompt,
    /// Idle time spent waiting for the user, in milliseconds.
    Waited(Millis),
}

/// The context usage that a host reports after one model response.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The context size in tokens.
    pub tokens: u64,
    /// The estimated tokens that the next request adds, such as tool output.
    pub pending: u64,
    /// Tokens that the host adds to `tokens + pending` in its compaction check, though no request contains them.
    pub overhead: u64,
    /// The response was the final one: no further request follows unless the agent is woken.
    pub finished: bool,
    pub usage: Usage,
    pub cost: Option<Cost>,
    /// Empty if the response carried no rate limit data.
    pub quota: Vec<Quota>,
}

impl Reading {
    /// A reading with `finished` unset.
    pub fn new(tokens: u64) -> Self {
        Self { tokens, ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum WatchRequest {
    /// Replaces the watch. If the milestone list is empty, the policy's milestones apply.
    Start(Milestones, Option<NoteText>),
    /// Saves the note, and starts the default watch if none is running.
    Note(NoteText),
    Stop,
}

impl WatchRequest {
    /// The text of the `note` argument, if the call has one.
    pub(crate) fn get_note(&self) -> Option<&str> {
        match self {
            Self::Start(_, Some(note)) | Self::Note(note) => Some(note.as_str()),
            Self::Start(_, None) | Self::Stop => None,
        }
    }
}

/// A compaction that the host has announced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compacting {
    /// The user did not request it.
    pub automatic: bool,
    /// If it were postponed, a request would follow and is guaranteed to fit in the window.
    pub can_wait: bool,
}

/// The details that a host reports about a completed compaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Compacted {
    /// The context size just before it, if the host has a more accurate value than the last reading.
    pub before: Option<u64>,
    pub cause: Cause,
    /// No further request follows unless the agent is woken.
    pub finished: bool,
    /// The notices that no model response had followed were replaced by the summary.
    pub erased_notices: bool,
    /// `erased_notices` will be known only from [`Event::CompactionDetails`].
    pub may_have_erased_notices: bool,
    /// A response that was not reported as a reading preceded the compaction.
    pub overtook_response: bool,
}

impl Compacted {
    pub fn new(cause: Cause) -> Self {
        Self { cause, ..Self::default() }
    }
}

/// Why a compaction was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// The context reached the host's compaction point, so the context size identifies that point.
    Threshold,
    /// The host triggered it for another reason, or for an unknown one.
    Automatic,
    /// The user requested it.
    Manual,
    /// Treated as automatic if the context had reached 75% of the compaction point.
    #[default]
    Unknown,
}

impl Cause {
    /// `tokens` is the context size at the compaction, and `point` is the session's compaction point.
    pub(crate) fn is_automatic(self, tokens: u64, point: Option<u64>) -> bool {
        match self {
            Self::Threshold | Self::Automatic => true,
            Self::Manual => false,
            Self::Unknown => point.is_some_and(|point| tokens >= point / 4 * 3),
        }
    }

    /// For a host that reports at most an `automatic` flag.
    pub(crate) fn from_flag(automatic: Option<bool>) -> Self {
        automatic.map_or(Self::Unknown, |automatic| if automatic { Self::Automatic } else { Self::Manual })
    }
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// The result of a tool call.
    Reply(String),
    /// A granted action. Any change to the state or the outbox has already been applied.
    Act(Action),
    /// A rejected action, with a `reason` to show to the user.
    Refused { action: &'static str, reason: String },
    /// A structured record of the event, emitted before the notices and actions that it caused.
    Report(Box<Report>),
}

#[derive(Clone, Debug)]
pub enum Report {
    Start(view::Start),
    Crossing(Box<view::Crossing>),
    LastCall(view::LastCall),
    Compaction(view::Compaction),
}
