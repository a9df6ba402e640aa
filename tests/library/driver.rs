use serde_json::Value;
use token_aware::{Action, Cause, Compacted, Event, Outcome, Reading, Script, Session, Tool, Watcher};

/// A session on a virtual clock.
pub struct Driver {
    pub watcher: Watcher,
    pub now: u64,
    faults: Vec<String>,
}

impl Driver {
    pub fn new(policy: &str) -> Self {
        let watcher = Watcher::new(Session::new("test", 200_000), Script::from_text("team.rhai", policy));
        Self { watcher, now: 0, faults: Vec::new() }
    }

    /// Handles `event`, and returns the messages sent to the agent.
    pub fn handle_event(&mut self, event: Event) -> Vec<String> {
        let outcome = self.watcher.handle(event, self.now);
        self.collect_messages(&outcome)
    }

    pub fn call_token_watch(&mut self, arguments: Value) -> Vec<String> {
        let outcome = self.watcher.call(Tool::TokenWatch, &arguments, self.now).unwrap();
        self.collect_messages(&outcome)
    }

    pub fn send_reading(&mut self, tokens: u64) -> Vec<String> {
        self.handle_event(Event::Reading(Reading::new(tokens)))
    }

    pub fn send_compaction(&mut self, cause: Cause) -> Vec<String> {
        self.handle_event(Event::Compacted(Compacted::new(cause)))
    }

    /// Drains the faults recorded since the last call, without consecutive duplicates.
    pub fn take_faults(&mut self) -> Vec<String> {
        self.faults.dedup();
        std::mem::take(&mut self.faults)
    }

    fn collect_messages(&mut self, outcome: &Outcome) -> Vec<String> {
        self.faults.extend(outcome.faults.iter().map(ToString::to_string));
        let notices = outcome.actions().filter(|action| matches!(action, Action::Notify(_))).map(Action::text);
        notices.chain(outcome.reply().map(String::from)).collect()
    }
}
