//! Sample arguments for policy functions, with every field present and one item in every list.

use serde_json::{Value, json};

use super::contract::{self, Function};
use crate::watch::view::{self, Compacting, Compaction, Crossing, Eta, LastCall, Note, Reading, Request, Start};
use crate::watch::{Milestone, Position, Quota, SectionKind, Session, ToolUse};

pub fn build_sample_argument(function: Function) -> Value {
    let session = Session { quota: vec![Quota::default()], ..Session::default() };
    let (tools, largest) = (vec![view::Tool::default()], vec![ToolUse::default()]);
    let reading = Reading { tools, largest, session: session.clone(), ..Reading::default() };
    let milestone = view::Milestone::new(&Milestone::new(Position::Tokens(0), ""), 1);
    let milestone_list = || vec![milestone.clone()];
    match function.parameter.unwrap_or_default() {
        "session" => json!(session),
        "reading" => json!(reading),
        "start" => {
            json!(Start { reading, milestones: milestone_list(), too_late: milestone_list(), early: milestone_list() })
        }
        "crossing" => json!(Crossing {
            milestone,
            last: false,
            after_compaction: false,
            previous: reading.clone(),
            reading,
            elapsed: 0.0,
            idle: 0.0,
            velocity: None,
            etas: vec![Eta::default()],
        }),
        "last_call" => json!(LastCall { milestone, reading, held: false }),
        "compacting" => json!(Compacting { reading, automatic: false, pending: milestone_list() }),
        "compaction" => json!(Compaction { before: reading, rearmed: milestone_list(), missed: milestone_list() }),
        "section" => {
            json!(view::Section { kind: SectionKind::Note, count: 0, omitted_count: 0, newer_prompt_count: 0 })
        }
        "details" => json!(view::FooterDetails::default()),
        "note" => json!(Note { text: String::new(), age: 0, reading: Some(reading) }),
        "request" => json!(Request { enabled: true, milestones: milestone_list(), note: None, session }),
        _ if [contract::FORMAT_MISSED, contract::FORMAT_DROPPED, contract::FORMAT_FOOTER].contains(&function) => {
            json!(milestone)
        }
        _ => Value::Null,
    }
}
