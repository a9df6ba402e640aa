//! A host in memory: a context, a log that can lag behind it, and the hook events of each operation.

use serde_json::{Value, json};

use super::Operation;
use super::oracle::{self, Purpose, Request, Watch, format_marker};
use super::process::{HookProcess, Storage};
use crate::context::{Content, Retention};
use crate::drivers::extension::Report;
use crate::drivers::hooks::HookEvent::{PostToolBatch, PostToolUse, SessionStart, UserPromptSubmit};
use crate::drivers::hooks::{HookCapabilities, HookInput};
use crate::log::{Compaction, Format, ParentLink, Response, Row, RowKind};
use crate::watch::{Cause, Millis};

pub const WINDOW: u64 = 200_000;
pub const COMPACTION_POINT: u64 = 167_000;
const REMINDERS: [(&str, u64); 3] = [("first", 40), ("second", 55), ("third", 99)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostKind {
    /// Its log lags, a compaction is logged after its hooks, and it keeps the last round.
    Lagging,
    LaggingWithCompanion,
    /// Its log is current, a compaction is logged before its hooks, and it keeps nothing.
    Immediate,
}

static IMMEDIATE: HookCapabilities = HookCapabilities {
    log_format: &Format::json_lines(|_, _| None),
    delivery_events: &[SessionStart, UserPromptSubmit, PostToolUse, PostToolBatch],
    max_notice_bytes: 10_000,
    halt_events: &[],
    question_tools: &[],
    logs_compaction_before_hooks: true,
    hooks_disabled_hint: "",
};
static LAGGING: HookCapabilities = HookCapabilities {
    log_format: &Format { has_call_ids: true, ..Format::json_lines(|_, _| None) },
    logs_compaction_before_hooks: false,
    ..IMMEDIATE
};

/// What the model would be sent.
#[derive(Clone, Default)]
struct Context {
    /// The id of each row, its text, and whether it is a response.
    items: Vec<(u64, String, bool)>,
    tokens: u64,
}

pub struct Host {
    pub requests: Vec<Request>,
    kind: HostKind,
    storage: Storage,
    rows: Vec<Row>,
    /// The context after each of `rows`.
    contexts: Vec<Context>,
    written_count: usize,
    lag: usize,
    context: Context,
    report: Option<Report>,
    now: Millis,
    /// The source of the `SessionStart` event that precedes the next operation.
    pending_start: Option<&'static str>,
    is_running: bool,
    kills_next_hook: bool,
    tolerated_delay: Option<&'static str>,
}

pub fn build_oracle_watch() -> Watch {
    let reminders = REMINDERS.iter().map(|(text, percent)| (text.to_string(), percent * WINDOW / 100)).collect();
    Watch { reminders, compaction_point: COMPACTION_POINT }
}

impl Host {
    pub fn new(kind: HostKind) -> Self {
        Self {
            requests: Vec::new(),
            kind,
            storage: Storage::default(),
            rows: Vec::new(),
            contexts: Vec::new(),
            written_count: 0,
            lag: 0,
            context: Context { tokens: 10_000, ..Context::default() },
            report: None,
            now: 0,
            pending_start: Some("startup"),
            is_running: false,
            kills_next_hook: false,
            tolerated_delay: None,
        }
    }

    pub fn apply_operation(&mut self, operation: Operation) {
        match operation {
            Operation::Work(percent) => self.respond(percent, Some("work")),
            Operation::SaveNote => self.respond(1, Some("token_watch")),
            Operation::FinalAnswer => self.respond(1, None),
            Operation::FailRequest => {
                self.send_request(None);
                self.append_row(RowKind::NoResponse, "");
                self.end_run();
            }
            Operation::Overflow => {
                self.send_request(None);
                self.compact(Cause::Automatic, false);
            }
            Operation::CompactManually => {
                self.interrupt_run();
                self.compact(Cause::Manual, false);
            }
            Operation::KillInCompaction => {
                self.interrupt_run();
                self.compact(Cause::Manual, true);
                self.restart("resume");
            }
            Operation::Kill => self.restart("resume"),
            Operation::KillHook => self.kills_next_hook = self.is_running,
            Operation::Fork => {
                self.interrupt_run();
                self.storage.record = self.storage.record.clone().into_fork(&Default::default());
                self.restart("fork");
            }
            Operation::Rewind => {
                self.interrupt_run();
                self.start_process();
                self.run_hook("Rewind", json!({}));
                // The first prompt starts the watch, so it stays.
                let index = self.rows.iter().rposition(|row| row.kind == RowKind::Prompt);
                self.written_count = index.filter(|index| *index > 0).unwrap_or(self.rows.len());
                self.restart("fork");
            }
            Operation::SetLag(lag) => self.lag = if self.kind == HostKind::Immediate { 0 } else { lag },
        }
    }

    fn respond(&mut self, percent: u64, tool: Option<&str>) {
        let tokens = self.send_request(Some(percent * WINDOW / 100));
        let (index, is_watch_call) = (self.requests.len() - 1, tool == Some("token_watch"));
        self.requests[index].response =
            Some(oracle::Response { tokens: Some(tokens), saves_note: is_watch_call, ..Default::default() });
        let id = format_marker(index);
        let calls = Vec::from_iter(tool.map(|_| id.clone()));
        self.context.tokens = tokens;
        self.append_row(
            RowKind::Response(Response { id: Some(id.clone()), tokens, calls: calls.clone(), ..Default::default() }),
            &id,
        );
        self.report = (self.kind == HostKind::LaggingWithCompanion).then(|| {
            let report = json!({ "session": "", "id": id, "model": "", "tokens": tokens, "usage": {}, "quota": [], "calls": calls });
            serde_json::from_value(report).unwrap()
        });
        if is_watch_call {
            let thresholds = REMINDERS.map(|(reminder, percent)| json!({ "percent": percent, "reminder": reminder }));
            let arguments =
                if index == 0 { json!({ "note": id, "thresholds": thresholds }) } else { json!({ "note": id }) };
            let tool_name = "mcp__token_aware__token_watch";
            self.run_hook("PreToolUse", json!({ "tool_name": tool_name, "tool_use_id": id, "tool_input": arguments }));
            // A note whose call the log has lost may be kept or not, so the oracle could not judge it.
            self.written_count = self.rows.len();
        }
        let notice = match (tool, self.kind) {
            (None, _) => self.run_hook("Stop", json!({})),
            (_, HostKind::Immediate) => self.run_hook("PostToolUse", json!({ "tool_use_id": id })),
            _ => self.run_hook("PostToolBatch", json!({ "tool_calls": [{ "tool_use_id": id }] })),
        };
        self.append_message(notice);
        if tool.is_none() {
            self.end_run();
        }
    }

    /// Returns the size of the context after a response of `added_tokens`.
    fn send_request(&mut self, added_tokens: Option<u64>) -> u64 {
        let is_continuation = std::mem::replace(&mut self.is_running, true);
        if !is_continuation {
            self.start_process();
            let notice = self.run_hook("UserPromptSubmit", json!({}));
            self.append_row(RowKind::Prompt, "");
            self.append_message(notice);
        }
        if self.context.tokens >= COMPACTION_POINT {
            self.compact(Cause::Automatic, false);
        }
        self.record_request(Purpose::Turn);
        self.append_row(RowKind::Request, "");
        (self.context.tokens + added_tokens.unwrap_or_default()).min(WINDOW * 98 / 100)
    }

    fn record_request(&mut self, purpose: Purpose) {
        let text = self.context.items.iter().map(|(_, text, _)| format!("{text}\n")).collect();
        let tolerated_delay = self.tolerated_delay.take_if(|_| purpose == Purpose::Turn);
        self.requests.push(Request { purpose, text, tolerated_delay, ..Request::default() });
    }

    fn compact(&mut self, cause: Cause, is_killed: bool) {
        self.start_process();
        self.run_hook("PreCompact", json!({ "trigger": if cause == Cause::Manual { "manual" } else { "auto" } }));
        let items = &self.context.items;
        let keeps_last_round = self.kind != HostKind::Immediate && items.iter().filter(|item| item.2).count() > 1;
        let kept =
            items[items.iter().rposition(|item| item.2).filter(|_| keeps_last_round).unwrap_or(items.len())..].to_vec();
        let input = json!({ "source": "compact", "keeps_last_round": keeps_last_round });
        let early_notice = (self.kind != HostKind::Immediate).then(|| self.run_hook("SessionStart", input.clone()));
        if is_killed {
            return;
        }
        let summary = (0, format_marker(self.requests.len()), false);
        self.record_request(if cause == Cause::Manual { Purpose::ManualSummary } else { Purpose::AutomaticSummary });
        let retention = Retention::Rows(kept.iter().map(|item| item.0).collect());
        self.context = Context { items: [vec![summary], kept].concat(), tokens: 10_000 };
        self.append_row(RowKind::Compaction(Compaction { cause, retention, ..Compaction::default() }), "");
        let notice = early_notice.unwrap_or_else(|| self.run_hook("SessionStart", input));
        self.append_message(notice);
    }

    fn start_process(&mut self) {
        if let Some(source) = self.pending_start.take() {
            self.run_hook("SessionStart", json!({ "source": source }));
        }
    }

    fn interrupt_run(&mut self) {
        if self.is_running {
            self.append_row(RowKind::NoResponse, "");
        }
        self.end_run();
    }

    /// The user's next input comes long after the log has caught up.
    fn end_run(&mut self) {
        (self.is_running, self.kills_next_hook, self.written_count) = (false, false, self.rows.len());
        self.now += 60_000;
    }

    fn restart(&mut self, source: &'static str) {
        self.rows.truncate(self.written_count);
        self.contexts.truncate(self.written_count);
        self.context = self.contexts.last().cloned().unwrap_or_default();
        self.report = None;
        self.pending_start = self.pending_start.filter(|it| *it == "fork").or(Some(source));
        self.end_run();
    }

    fn append_message(&mut self, message: Option<String>) {
        message.iter().for_each(|text| self.append_row(RowKind::Other, text));
    }

    fn append_row(&mut self, kind: RowKind, text: &str) {
        self.now += 1;
        let link = ParentLink { id: self.now, parent: self.rows.last().and_then(|row| Some(row.link?.id)) };
        self.context.items.push((link.id, text.into(), matches!(kind, RowKind::Response(_))));
        let contents = Vec::from_iter((kind == RowKind::Other).then(|| Content::Message(text.into())));
        self.rows.push(Row { timestamp: Some(self.now), kind, link: Some(link), contents, ..Row::default() });
        self.contexts.push(self.context.clone());
        self.written_count = self.written_count.max(self.rows.len().saturating_sub(self.lag));
    }

    fn run_hook(&mut self, event: &str, mut input: Value) -> Option<String> {
        if event.starts_with("PostTool") && std::mem::take(&mut self.kills_next_hook) {
            (self.tolerated_delay, self.written_count) = (Some("killed hook"), self.rows.len());
            return None;
        }
        (input["hook_event_name"], input["session_id"]) = (event.into(), "".into());
        let process = HookProcess {
            input: HookInput::parse(input.to_string().as_bytes()).unwrap(),
            capabilities: if self.kind == HostKind::Immediate { &IMMEDIATE } else { &LAGGING },
            report: self.report.as_ref(),
            // As in a real host, a prompt's timestamp is not later than its hook.
            now: self.now + 1,
            is_branched: input["source"] == "fork",
            expected_retention: if input["keeps_last_round"] == true {
                Retention::LastRound
            } else {
                Retention::default()
            },
        };
        process.run(&mut self.storage, &self.rows, &mut self.written_count)
    }
}
