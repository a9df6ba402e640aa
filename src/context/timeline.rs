//! Finds the point in a recorded conversation at which each compaction's context is complete.

use super::{Content, ContextView, Entry};

/// Folds entries, oldest first. A compaction is complete after its summary, or before the next response without one.
#[derive(Debug, Default)]
pub struct Timeline {
    pub view: ContextView,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    AwaitingSummary,
    Summarized,
}

impl Timeline {
    /// Whether `view` is now the context just after a compaction. It is true once for each compaction.
    /// Call it before each `push_entry` with that entry, and with `None` after the last one.
    pub fn complete_compaction(&mut self, next: Option<&Entry>) -> bool {
        let is_complete = match (self.phase, next.map(|entry| &entry.content)) {
            (Phase::Idle, _) | (_, Some(Content::Summary(_))) => false,
            (Phase::Summarized, _) | (_, None | Some(Content::Response | Content::Compaction(_))) => true,
            (Phase::AwaitingSummary, _) => false,
        };
        self.phase = if is_complete { Phase::Idle } else { self.phase };
        is_complete
    }

    pub fn push_entry(&mut self, entry: &Entry) {
        self.phase = match (self.phase, &entry.content) {
            (_, Content::Compaction(_)) => Phase::AwaitingSummary,
            (Phase::AwaitingSummary, Content::Summary(_)) => Phase::Summarized,
            (phase, _) => phase,
        };
        self.view.push_entry(entry);
    }
}
