//! The result of one event.

use crate::policy::Fault;
use crate::watch::{Action, Effect};

/// The result of one event. Notices for the model stay queued in the [`Watcher`](super::Watcher).
#[derive(Debug, Default)]
pub struct Outcome {
    pub(crate) effects: Vec<Effect>,
    /// The policy's errors. The standard policy was used as the fallback for each.
    pub faults: Vec<Fault>,
}

impl Outcome {
    /// The result of a tool call. If the policy refused the call, this is the [reason](Self::refusal).
    pub fn reply(&self) -> Option<&str> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Reply(text) | Effect::Act(Action::Refuse(text)) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The reason why the policy refused a `token_watch` call. Return it to the model as an error.
    pub fn refusal(&self) -> Option<&str> {
        self.actions().find_map(|action| match action {
            Action::Refuse(reason) => Some(reason.as_str()),
            _ => None,
        })
    }

    /// The policy's actions, in order. The host executes `TellUser`, `Send`, and those that it
    /// has declared in its [`Abilities`](crate::Abilities). The others have already been applied.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.effects.iter().filter_map(|effect| match effect {
            Effect::Act(action) => Some(action),
            _ => None,
        })
    }
}
