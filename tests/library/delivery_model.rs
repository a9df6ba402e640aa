//! Model-based test: no reminder or note is lost, for any host behaviour and any error in the estimated limits.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};
use token_aware::{Action, Cause, Compacting, Event};

use crate::driver::Driver;
use crate::seeded::build_seeded_config;

#[derive(Clone, Debug)]
enum Operation {
    /// Changes usage by a token delta, after a delay in milliseconds.
    Grow(i64, u64),
    /// Reduces usage to this percentage of its current value, without a compaction.
    Prune(u64),
    Idle(u64),
    /// The host announces a compaction, and performs it unless it is held.
    Compact(Cause, bool),
    SetWindow(u64),
    /// Sets the estimated compaction point to this percentage of the window. The simulated host ignores it.
    SetCompactionPoint(Option<u64>),
    SetNote(u8),
    /// Restores the state from this many operations earlier.
    Rewind(usize),
    Restart,
}

fn generate_operations() -> impl Strategy<Value = Vec<Operation>> {
    let causes = prop::sample::select(vec![Cause::Threshold, Cause::Automatic, Cause::Manual]);
    let operation = prop_oneof![
        14 => (-8_000..30_000i64, prop_oneof![Just(0), 0..600_000u64]).prop_map(|(by, after)| Operation::Grow(by, after)),
        1 => (0..150_000i64).prop_map(|by| Operation::Grow(by, 1)),
        1 => (10..90u64).prop_map(Operation::Prune),
        1 => (0..40_000_000u64).prop_map(Operation::Idle),
        3 => (causes, any::<bool>()).prop_map(|(cause, can_wait)| Operation::Compact(cause, can_wait)),
        1 => prop::sample::select(vec![128_000, 200_000, 1_000_000]).prop_map(Operation::SetWindow),
        2 => prop::option::of(20..=100u64).prop_map(Operation::SetCompactionPoint),
        1 => any::<u8>().prop_map(Operation::SetNote),
        1 => (0..8usize).prop_map(Operation::Rewind),
        2 => Just(Operation::Restart),
    ];
    prop::collection::vec(operation, 0..50)
}

const POLICIES: [&str; 5] = [
    "",
    "fn on_crossing(c) {} fn on_last_call(c) {} fn on_compaction(c) {} fn format_note(note) { \"\" }",
    "fn on_crossing(c) { notify(\"lost\"); throw 1 } fn format_reminder(text) { 7 } fn format_note(note) { throw 1 }",
    "fn on_reading(r) { this.n = (this.n ?? 0) + 0.5 } fn last_call_margin(r) { 0 }",
    "fn on_compacting(c) { hold(); hold(); }",
];

fn format_reminder(percent: u64) -> String {
    format!("<{percent} ${{x}} \"é\\>")
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    /// Delivered at its milestone, or returned in the reply as set too late.
    OnTime,
    /// Delivered as a last call, for a compaction point of at most this many tokens.
    Early(u64),
}

/// Reference model, independent of the implementation: the deliveries of this compaction cycle that remain valid.
#[derive(Clone, Debug, Default)]
struct ReferenceModel {
    tokens: u64,
    /// `(tokens, window)` at the last reading of this compaction cycle.
    previous_reading: Option<(u64, u64)>,
    deliveries: BTreeMap<u64, Delivery>,
    note: Option<String>,
    was_held: bool,
    is_holding: bool,
}

struct Simulation<'a> {
    driver: Driver,
    percents: &'a BTreeSet<u64>,
    expected: ReferenceModel,
    compaction_percent: Option<u64>,
}

impl Simulation<'_> {
    fn get_window(&self) -> u64 {
        self.driver.watcher.session.window
    }

    fn set_window(&mut self, window: u64) {
        self.driver.watcher.session.window = window;
        self.driver.watcher.session.compact_at = self.compaction_percent.map(|percent| window * percent / 100);
    }

    fn record_deliveries(&mut self, messages: &[String], compact_at: u64) {
        for &percent in self.percents {
            let Some(line) = messages.iter().find(|line| line.contains(&format_reminder(percent))) else { continue };
            let delivery =
                if line.starts_with("Compaction near") { Delivery::Early(compact_at) } else { Delivery::OnTime };
            let earlier = self.expected.deliveries.insert(percent, delivery);
            assert_ne!(earlier, Some(Delivery::OnTime), "{percent}% came twice: {messages:?}");
        }
    }

    fn send_reading(&mut self, tokens: u64) -> Vec<String> {
        let (window, expected) = (self.get_window(), &mut self.expected);
        let is_reached = |percent: u64| tokens * 100 >= percent * window;
        if let Some((previous, previous_window)) = expected.previous_reading {
            if tokens * 3 < previous * 2 || window > previous_window {
                expected.deliveries.retain(|percent, _| tokens.min(previous) * 100 >= percent * window);
            }
            if !expected.is_holding {
                expected.deliveries.retain(
                    |_, delivery| !matches!(delivery, Delivery::Early(point) if previous.min(tokens) >= *point),
                );
            }
        }
        (expected.tokens, expected.previous_reading, expected.is_holding) = (tokens, Some((tokens, window)), false);

        let messages = self.driver.send_reading(tokens);
        self.record_deliveries(&messages, self.driver.watcher.session.compact_at.unwrap_or(u64::MAX));
        for percent in self.percents.iter().filter(|percent| is_reached(**percent)) {
            assert!(self.expected.deliveries.contains_key(percent), "{percent}% is silent at {tokens}: {messages:?}");
        }
        messages
    }

    fn run_compaction(&mut self, cause: Cause, can_wait: bool) -> Vec<String> {
        let automatic = cause != Cause::Manual;
        let outcome =
            self.driver.watcher.handle(Event::Compacting(Compacting { automatic, can_wait }), self.driver.now);
        if outcome.actions().any(|action| *action == Action::Hold) {
            assert!(automatic && can_wait && !self.expected.was_held, "a hold that must not be granted");
            (self.expected.was_held, self.expected.is_holding) = (true, true);
            let messages = Vec::from_iter(outcome.actions().map(Action::text));
            self.record_deliveries(&messages, u64::MAX);
            assert!(self.percents.iter().all(|percent| self.expected.deliveries.contains_key(percent)), "{messages:?}");
            return messages;
        }

        let messages = self.driver.send_compaction(cause);
        self.record_deliveries(&messages, 0);
        if automatic && self.expected.previous_reading.is_some() {
            assert!(self.percents.iter().all(|percent| self.expected.deliveries.contains_key(percent)), "{messages:?}");
        }
        if let Some(note) = &self.expected.note {
            let message = self.driver.watcher.take_notice().unwrap();
            assert!(message.ends_with(note) && message.matches(note).count() == 1, "{message}");
        }
        self.expected = ReferenceModel {
            tokens: self.expected.tokens / 5,
            note: self.expected.note.take(),
            ..ReferenceModel::default()
        };
        messages
    }
}

/// Applies `operations`, checks the invariants after each, and returns all messages sent to the agent.
fn run_simulation(
    policy: &str,
    percents: &BTreeSet<u64>,
    operations: &[Operation],
    apply_restarts: bool,
) -> Vec<String> {
    let mut simulation = Simulation {
        driver: Driver::new(policy),
        percents,
        expected: ReferenceModel::default(),
        compaction_percent: Some(90),
    };
    simulation.driver.watcher.session.abilities.hold = true;
    simulation.set_window(200_000);
    simulation.driver.send_reading(30_000);
    (simulation.expected.tokens, simulation.expected.previous_reading) = (30_000, Some((30_000, 200_000)));
    let thresholds: Vec<Value> =
        percents.iter().map(|p| json!({ "percent": p, "reminder": format_reminder(*p) })).collect();
    let mut all_messages = simulation.driver.call_token_watch(json!({ "thresholds": thresholds }));
    simulation.record_deliveries(&all_messages, 0);

    let mut history = Vec::new();
    for operation in operations {
        history.push((simulation.driver.watcher.save().unwrap(), simulation.expected.clone()));
        match *operation {
            Operation::Grow(token_delta, delay_ms) => {
                simulation.driver.now += delay_ms;
                all_messages
                    .extend(simulation.send_reading(simulation.expected.tokens.saturating_add_signed(token_delta)));
            }
            Operation::Prune(percent) => {
                all_messages.extend(simulation.send_reading(simulation.expected.tokens * percent / 100))
            }
            Operation::Compact(cause, can_wait) => all_messages.extend(simulation.run_compaction(cause, can_wait)),
            Operation::Idle(duration_ms) => {
                simulation.driver.now += duration_ms;
                all_messages.extend(simulation.driver.handle_event(Event::Prompt));
            }
            Operation::SetWindow(window) => simulation.set_window(window),
            Operation::SetCompactionPoint(point) => {
                simulation.compaction_percent = point;
                simulation.set_window(simulation.get_window());
            }
            Operation::SetNote(number) => {
                let note = format!("[plan {number}\r\n ${{x}} é ]");
                all_messages.extend(simulation.driver.call_token_watch(json!({ "note": note })));
                simulation.expected.note = Some(note);
            }
            Operation::Rewind(count) => {
                let (saved, expected) = &history[history.len().saturating_sub(count + 1)];
                simulation.driver.watcher.restore(saved).unwrap();
                simulation.expected = expected.clone();
            }
            Operation::Restart if apply_restarts => {
                simulation.driver.watcher.restore(&history[history.len() - 1].0).unwrap()
            }
            Operation::Restart => {}
        }
    }
    assert!(!["inf", "NaN", "~-", "+-"].iter().any(|bad| all_messages.join("").contains(bad)), "{all_messages:?}");
    all_messages
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn reminders_and_note_are_always_delivered_and_restart_preserves_output(
        policy in prop::sample::select(&POLICIES[..]),
        percents in prop::collection::btree_set(0..=100u64, 1..6),
        moves in generate_operations(),
    ) {
        prop_assert_eq!(run_simulation(policy, &percents, &moves, true), run_simulation(policy, &percents, &moves, false));
    }
}
