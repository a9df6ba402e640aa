//! Deduplicates warnings, so that the user sees each problem once.

use std::cell::RefCell;
use std::collections::HashSet;

/// The set of warning topics already shown to the user.
pub trait ShownWarnings {
    /// Records `topic`, and returns whether it is new.
    fn insert(&self, topic: &str) -> bool;

    /// The warning to show, or `None` if one with this `topic` was already shown.
    /// `topic` must be stable for one problem, whatever values `text` contains.
    fn format_warning_once(&self, topic: &str, text: &str) -> Option<String> {
        self.insert(topic).then(|| format!("token-aware: {text}"))
    }
}

/// An in-memory store, for a process that lives as long as the watched session.
#[derive(Default)]
pub struct InMemoryWarnings(RefCell<HashSet<String>>);

impl ShownWarnings for InMemoryWarnings {
    fn insert(&self, topic: &str) -> bool {
        self.0.borrow_mut().insert(topic.into())
    }
}
