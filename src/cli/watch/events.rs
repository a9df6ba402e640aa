//! The JSON events of `watch`. Plain-text output prints each event's `text` field.

use serde_json::{Value, json};

use crate::watch::view::Milestone;
use crate::watch::{Action, Effect, Report};

/// Converts `effects` to one JSON object per event, with the policy's notice in `text`.
pub fn build_events(effects: Vec<Effect>) -> Vec<Value> {
    let mut events: Vec<Value> = Vec::new();
    for effect in effects {
        match (effect, events.last_mut()) {
            (Effect::Report(report), _) => events.push(serialize_report(&report)),
            (Effect::Act(Action::Notify(text)), Some(event)) if event["text"].is_null() => event["text"] = text.into(),
            (Effect::Act(Action::Notify(text)), Some(event)) if event["event"] == "compacted" => {
                event["text"] = format!("{}\n{text}", event["text"].as_str().unwrap_or_default()).into();
            }
            (Effect::Act(Action::Notify(text)), _) => events.push(json!({ "event": "notice", "text": text })),
            _ => {}
        }
    }
    events
}

fn serialize_report(report: &Report) -> Value {
    // `50`, not `50.0`.
    let serialize_milestone = |milestone: &Milestone| {
        let threshold = milestone.percent.to_string().parse::<Value>().unwrap_or_default();
        json!({ "threshold": threshold, "reminder": milestone.reminder })
    };
    let serialize_list = |milestones: &[Milestone]| Value::from_iter(milestones.iter().map(serialize_milestone));
    let (name, mut event) = match report {
        Report::Start(start) => ("start", json!({ "already_passed": serialize_list(&start.too_late) })),
        Report::Crossing(crossing) => ("crossed", serialize_milestone(&crossing.milestone)),
        Report::LastCall(last_call) => ("last_call", serialize_milestone(&last_call.milestone)),
        Report::Compaction(compaction) => ("compacted", json!({ "missed": serialize_list(&compaction.missed) })),
    };
    if let Report::Crossing(crossing) = report {
        event["velocity_per_min"] = crossing.velocity.into();
    }
    event["event"] = name.into();
    event
}
