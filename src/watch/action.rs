//! The actions that a policy can request.

use super::{Milestone, Position};

/// An action requested by a policy. `docs/policies.md` describes each variant.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    Notify(String),
    /// A notice that is withdrawn by a saved note or a compaction. An outcome reports it as `Notify`.
    RequestNote(String),
    TellUser(String),
    Arm(Milestone),
    Disarm(Position),
    StopWatch,
    Dismiss,
    Wake,
    Compact {
        focus: String,
    },
    Hold,
    Focus(String),
    Refuse(String),
    Halt {
        reason: String,
    },
    Send {
        channel: String,
        text: String,
    },
}

impl Action {
    pub const NAMES: [&str; 14] = [
        "notify",
        "request_note",
        "tell_user",
        "arm",
        "disarm",
        "stop_watch",
        "dismiss",
        "wake",
        "compact",
        "hold",
        "focus",
        "refuse",
        "halt",
        "send",
    ];

    /// The name of the Rhai function that requests this action.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Notify(_) => "notify",
            Self::RequestNote(_) => "request_note",
            Self::TellUser(_) => "tell_user",
            Self::Arm(_) => "arm",
            Self::Disarm(_) => "disarm",
            Self::StopWatch => "stop_watch",
            Self::Dismiss => "dismiss",
            Self::Wake => "wake",
            Self::Compact { .. } => "compact",
            Self::Hold => "hold",
            Self::Focus(_) => "focus",
            Self::Refuse(_) => "refuse",
            Self::Halt { .. } => "halt",
            Self::Send { .. } => "send",
        }
    }

    /// The action's arguments, formatted as in scenarios and replay output.
    pub fn text(&self) -> String {
        let format_position = |position: &Position| position.to_string().replace('%', "");
        match self {
            Self::Notify(text)
            | Self::RequestNote(text)
            | Self::TellUser(text)
            | Self::Focus(text)
            | Self::Refuse(text)
            | Self::Compact { focus: text }
            | Self::Halt { reason: text } => text.clone(),
            Self::Arm(Milestone { position, reminder: Some(reminder) }) => {
                format!("{} {reminder}", format_position(position))
            }
            Self::Arm(Milestone { position, .. }) | Self::Disarm(position) => format_position(position),
            Self::Send { channel, text } => format!("{channel}: {text}"),
            Self::StopWatch | Self::Dismiss | Self::Wake | Self::Hold => String::new(),
        }
    }
}
