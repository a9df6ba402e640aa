//! `request_note`: a request reaches the model only while it is still needed.

use serde_json::json;
use token_aware::{Cause, Event};

use crate::driver::Driver;

/// Returns a driver whose last reading has queued a request, for each shipped policy that makes one.
fn queue_requests() -> [Driver; 2] {
    [("handoff", 20_000, 20), ("checkpoint", 121_000, 1)].map(|(name, tokens, turn_count)| {
        let mut driver = Driver::new(&format!("include(\"{name}\");"));
        let notices = Vec::from_iter((0..turn_count).flat_map(|_| driver.send_reading(tokens)));
        assert!(notices.last().unwrap().contains("token_watch with a `note`"), "{notices:?}");
        driver
    })
}

fn has_request(driver: &mut Driver) -> bool {
    driver.watcher.take_notice().is_some_and(|message| message.contains("token_watch with a `note`"))
}

#[test]
fn saved_note_withdraws_queued_request_after_restart() {
    for mut driver in queue_requests() {
        driver.watcher.restore(&driver.watcher.save().unwrap()).unwrap();
        driver.call_token_watch(json!({ "note": "plan" }));
        assert!(!has_request(&mut driver));
    }
}

#[test]
fn call_that_saves_no_note_keeps_request() {
    for mut driver in queue_requests() {
        driver.call_token_watch(json!({ "note": "", "thresholds": [99] }));
        assert!(has_request(&mut driver));
    }
}

#[test]
fn compaction_withdraws_queued_request() {
    for mut driver in queue_requests() {
        driver.send_compaction(Cause::Manual);
        assert!(!has_request(&mut driver));
    }
}

#[test]
fn erased_request_is_resent_unless_note_was_saved() {
    for mut driver in queue_requests() {
        assert!(has_request(&mut driver));
        driver.handle_event(Event::NoticesErased);
        assert!(has_request(&mut driver));
        driver.call_token_watch(json!({ "note": "plan" }));
        driver.handle_event(Event::NoticesErased);
        assert!(!has_request(&mut driver));
    }
}

#[test]
fn checkpoint_does_not_ask_when_save_precedes_its_reading() {
    let mut driver = Driver::new("include(\"checkpoint\");");
    driver.send_reading(100_000);
    let request = token_aware::WatchRequest::Note(token_aware::NoteText::new("plan").unwrap());
    driver.handle_event(Event::Watch { request, tokens: Some(121_000) });
    driver.send_reading(121_000);
    assert!(!has_request(&mut driver));
}

#[test]
fn only_one_request_is_outstanding() {
    let mut driver =
        Driver::new("fn on_reading(r) { request_note(`at ${r.tokens}`) } fn on_request(r) { request_note(\"call\") }");
    driver.send_reading(1);
    driver.call_token_watch(json!({}));
    driver.send_reading(2);
    assert_eq!(driver.watcher.take_notice().unwrap(), "at 2");
    driver.call_token_watch(json!({}));
    assert_eq!(driver.watcher.take_notice(), None);
}
