//! Invariants for arbitrary arguments and for sessions of any length.

use proptest::prelude::*;
use serde_json::{Value, json};
use token_aware::{Cause, Milestone, Script, Session, Tool, Watcher};

use crate::driver::Driver;
use crate::seeded::build_seeded_config;

fn generate_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        (-5..105).prop_map(Value::from),
        "[0-9%. e-]{0,5}|\\PC{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        let key = "enabled|note|thresholds|percent|reminder|tokens";
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn arbitrary_arguments_are_accepted_or_rejected_with_message(arguments in generate_json()) {
        let mut watcher = Watcher::new(Session::new("test", 200_000), Script::named("standard"));
        if let Err(error) = watcher.call(Tool::TokenWatch, &arguments, 0) {
            prop_assert!(error.to_string().contains('`'), "{error}");
        }
    }

    #[test]
    fn threshold_parsing_preserves_reminder(percent in 0..=1000u32, sign in "%?", reminder in "[^\\s]\\PC{0,20}", junk in "\\PC{0,8}") {
        let percent = f64::from(percent) / 10.0;
        let milestone: Milestone = format!("{percent}{sign} {reminder}").parse().unwrap();
        prop_assert_eq!((milestone.position.percent(1), milestone.reminder), (percent, Some(reminder)));
        prop_assert!(junk.parse::<Milestone>().ok().is_none_or(|parsed| (0.0..=100.0).contains(&parsed.position.percent(1))));
    }
}

#[test]
fn serialized_state_size_is_bounded() {
    let mut driver = Driver::new("");
    driver.now = 1_800_000_000_000;
    driver.call_token_watch(json!({}));
    let mut sizes = Vec::new();
    for turn in 0..10_000u64 {
        driver.now += 5_000;
        if turn % 100 == 0 {
            driver.send_compaction(Cause::Unknown);
        }
        driver.send_reading(20_000 + turn % 100 * 1_000);
        driver.watcher.take_notice();
        if turn % 100 == 50 {
            sizes.push(driver.watcher.save().unwrap().len());
        }
    }
    // The only growth is additional digits in counters.
    assert!(sizes[99] <= sizes[0] + 16, "{sizes:?}");
}
