//! Converts the replies of a step to model responses, and records each request for the oracle.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::{Value, json};

use super::steps::{Fault, Interrupt, Reply};
use super::tolerances::{self, Circumstances};
use crate::agent::Host;
use crate::delivery_oracle::{Purpose, Request, Response, format_marker, list_markers};
use crate::model::*;

pub const REMINDERS: [(u64, &str); 3] = [(40, "first reminder"), (55, "second reminder"), (99, "third reminder")];
/// A command that runs until the runner deletes its flag file.
pub const BLOCKING_COMMAND: &str = "block-tool";
const INITIAL_PERCENT: u64 = 10;

pub struct Responder {
    pub circumstances: Circumstances,
    pub tokens_per_percent: u64,
    pub compaction_point: u64,
    pub script: Script,
    pub requests: Vec<Request>,
    /// For each request, the context size after its response.
    pub context_sizes: Vec<u64>,
}

/// The state of the current step.
#[derive(Default)]
pub struct Script {
    pub replies: VecDeque<Reply>,
    pub summary_faults: VecDeque<Fault>,
    pub is_manual_compaction: bool,
    pub previous_request_time: Option<Instant>,
    /// The interrupt that the runner must send, and whether it must wait for `BLOCKING_COMMAND` to start.
    pub pending_interrupt: Option<(Interrupt, bool)>,
    pub has_final_answer: bool,
}

impl Responder {
    pub fn get_host(&self) -> Host {
        self.circumstances.host
    }

    pub fn respond_to_request(&mut self, kind: RequestKind, body: &Value) -> Turn {
        let purpose = match kind {
            RequestKind::Main => Purpose::Turn,
            RequestKind::Summary if self.script.is_manual_compaction || self.has_queued_compaction() => {
                Purpose::ManualSummary
            }
            RequestKind::Summary => Purpose::AutomaticSummary,
            RequestKind::Subagent | RequestKind::Other => return make_final_turn(1_000),
        };
        let mut text = String::new();
        ["messages", "input"].iter().for_each(|key| append_strings(&body[key], &mut text));
        let gap = self.script.previous_request_time.replace(Instant::now()).map(|time| time.elapsed());
        let previous = self.requests.last().filter(|_| gap.is_some());
        let tolerated_delay = tolerances::find_tolerated_delay(&self.circumstances, previous.zip(gap));
        let (turn, response) = if purpose == Purpose::Turn { self.build_turn(&text) } else { self.build_summary() };
        if response.as_ref().is_some_and(|response| !response.is_interrupted) {
            self.circumstances.is_new_fork = false;
            self.circumstances.is_summary_refused &= purpose != Purpose::Turn;
        }
        self.context_sizes.push(turn.tokens);
        self.requests.push(Request { purpose, text, response, is_continuation: gap.is_some(), tolerated_delay });
        turn
    }

    /// OpenCode retries a failed manual compaction at the next prompt.
    fn has_queued_compaction(&self) -> bool {
        let is_failed = |request: &Request| request.purpose == Purpose::ManualSummary && request.response.is_none();
        self.get_host() == Host::OpenCode && self.requests.last().is_some_and(is_failed)
    }

    /// When OpenCode retries a failed summary at the next prompt, it keeps the whole conversation before the summary.
    fn detect_appended_summary(&mut self, markers: &[usize]) {
        if let [.., previous, last] = *markers
            && self.get_host() == Host::OpenCode
            && self.requests[last].purpose != Purpose::Turn
        {
            self.requests[last].purpose = Purpose::AppendedSummary;
            self.context_sizes[last] = self.context_sizes[previous];
        }
    }

    fn build_summary(&mut self) -> (Turn, Option<Response>) {
        if let Some(fault) = self.script.summary_faults.pop_front() {
            self.circumstances.is_summary_refused |= matches!(fault, Fault::Overflow);
            return (self.build_failure(fault), None);
        }
        let text = format!("<summary>{}</summary>", format_marker(self.requests.len()));
        (Turn { text, ..make_final_turn(INITIAL_PERCENT * self.tokens_per_percent) }, Some(Response::default()))
    }

    fn build_turn(&mut self, request_text: &str) -> (Turn, Option<Response>) {
        let marker = format_marker(self.requests.len());
        let markers = list_markers(request_text);
        self.detect_appended_summary(&markers);
        let Some(&parent) = markers.iter().max() else {
            let thresholds = REMINDERS.map(|(percent, text)| json!({ "percent": percent, "reminder": text }));
            let call = ToolCall::TokenAware("token_watch", json!({ "thresholds": thresholds, "note": marker }));
            let tokens = INITIAL_PERCENT * self.tokens_per_percent;
            let response = Response { tokens: Some(tokens), saves_note: true, is_interrupted: false };
            return (make_tool_turn(tokens, [call]), Some(response));
        };
        let parent_tokens = self.context_sizes[parent];
        let limit = self.compaction_point + 1_000;
        // The 100 tokens keep each reading distinct, and off the exact milestones.
        let grow =
            |percent: u64| (parent_tokens + percent * self.tokens_per_percent).min(limit).max(parent_tokens) + 100;
        let reply = self.script.replies.pop_front().unwrap_or(Reply::Finish(1));
        let mut turn = match reply {
            Reply::Climb(percent) => make_shell_turn(grow(percent), &format!("true {marker}")),
            Reply::SaveNote(percent) => make_note_turn(grow(percent), &marker),
            Reply::Finish(percent) => Turn { text: marker, ..make_final_turn(grow(percent)) },
            Reply::InterruptTool(percent, interrupt) => {
                self.script.pending_interrupt = Some((interrupt, true));
                make_shell_turn(grow(percent), &format!("{BLOCKING_COMMAND} {marker}"))
            }
            Reply::Fail(fault) => return (self.build_failure(fault), None),
        };
        // Pi compacts only if the conversation is longer than `keepRecentTokens`.
        turn.text += &" lorem ipsum".repeat(20);
        self.script.has_final_answer = turn.calls.is_empty();
        let is_interrupted = matches!(reply, Reply::InterruptTool(..));
        let tokens = tolerances::is_reading_recorded(self.get_host(), reply).then_some(turn.tokens);
        (turn, Some(Response { tokens, saves_note: matches!(reply, Reply::SaveNote(_)), is_interrupted }))
    }

    fn build_failure(&mut self, fault: Fault) -> Turn {
        let transport_fault = match fault {
            Fault::Status(status) => TransportFault::Status(status),
            Fault::Overflow => TransportFault::Overflow,
            Fault::TruncatedStream => TransportFault::TruncatedStream,
            Fault::InterruptRequest(interrupt) => {
                self.script.pending_interrupt = Some((interrupt, false));
                TransportFault::Stall
            }
        };
        Turn { text: "partial".into(), transport_fault: Some(transport_fault), ..Turn::default() }
    }
}

/// Appends each string in `value` to `text`, followed by a newline.
fn append_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| append_strings(item, text)),
        Value::Object(fields) => fields.values().for_each(|field| append_strings(field, text)),
        _ => {}
    }
}
