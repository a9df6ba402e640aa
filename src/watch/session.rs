//! The session metadata that a host supplies with every event.

use serde::{Serialize, Serializer};

use super::{Limits, Quota};

/// The watched session. A policy receives it as `session`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Session {
    pub id: String,
    pub cwd: String,
    /// The name of the program that runs the agent.
    pub host: String,
    pub model: String,
    /// The size of the context window, in tokens.
    pub window: u64,
    /// The context size at which the host compacts automatically.
    pub compact_at: Option<u64>,
    pub subagent: bool,
    /// Observed read-only through snapshots, so no action can control it.
    pub observed: bool,
    /// A headless run, with no interactive user.
    pub unattended: bool,
    /// The agent type, if the host reports one.
    pub agent_type: Option<String>,
    /// This field, `spent`, `cost` and `quota` are accumulated from the events.
    pub(crate) compactions: u64,
    pub(crate) spent: u64,
    pub(crate) cost: Option<f64>,
    pub(crate) quota: Vec<Quota>,
    /// A watch is running.
    pub(crate) watched: bool,
    #[serde(rename = "can_hold", serialize_with = "serialize_can_hold")]
    pub abilities: Abilities,
    /// For a subagent, the id of its parent session.
    #[serde(skip)]
    pub(crate) parent: Option<String>,
    /// A compaction is being announced, and a hold would be granted.
    #[serde(skip)]
    pub(crate) may_hold: bool,
    /// See [`Limits::capacity`].
    #[serde(skip)]
    pub(crate) capacity: Option<u64>,
    /// The window to display, if another program's percentages imply a `window` other than the one it reports.
    #[serde(skip)]
    pub(crate) display_window: Option<u64>,
}

/// The actions that a host can execute for a policy. All default to `false`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// It can give a finished agent one more turn.
    pub wake: bool,
    /// It can end the run.
    pub halt: bool,
    /// It can compact on request, and then continue the run.
    pub compact: bool,
    /// It announces a compaction, and can postpone it by one request.
    pub hold: bool,
    /// It announces a compaction, and can add to the instructions for the summary.
    pub focus: bool,
}

impl Abilities {
    pub const NONE: Self = Self { wake: false, halt: false, compact: false, hold: false, focus: false };
}

/// Serializes only `hold`, which a policy needs before a compaction is announced. `can` covers the others.
fn serialize_can_hold<S: Serializer>(abilities: &Abilities, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(abilities.hold)
}

impl Session {
    pub fn new(host: &str, window: u64) -> Self {
        Self { host: host.into(), window, ..Self::default() }
    }

    pub(crate) fn get_limits(&self) -> Limits {
        Limits { window: self.window, compact_at: self.compact_at, capacity: self.capacity }
    }

    pub(crate) fn with_limits(self, Limits { window, compact_at, capacity }: Limits) -> Self {
        Self { window, compact_at, capacity, ..self }
    }

    /// Whether `action` would be executed now.
    pub(crate) fn can_execute(&self, action: &str) -> bool {
        self.supports_action(action) && (action != "hold" || self.may_hold)
    }

    /// Whether this session supports `action` at any time.
    pub(crate) fn supports_action(&self, action: &str) -> bool {
        match action {
            "notify" | "request_note" | "tell_user" | "arm" | "disarm" | "stop_watch" | "dismiss" | "refuse"
            | "send" => true,
            _ if self.observed => false,
            "wake" => self.abilities.wake,
            "halt" => self.abilities.halt,
            "compact" => self.abilities.compact,
            "hold" => self.abilities.hold,
            "focus" => self.abilities.focus,
            _ => false,
        }
    }
}
