//! Turns a hook's event and the new part of the log into engine events, and reconciles the outbox with the log.

use std::mem::take;

use super::wait::{MAX_LOG_LAG, is_reading_needed};
use super::{LogObservation, Observation, denial};
use crate::context::{Content, ContextView, Presence, Retention};
use crate::drivers::extension::Report;
use crate::drivers::hooks::HookEvent;
use crate::drivers::hooks::record::{HookState, Phase, ReportedResponse, Unlogged};
use crate::drivers::runtime::SessionRuntime;
use crate::log::{LogEvent, LogTail, MergedResponse, Response, ScanStart};
use crate::watch::{Cause, Compacted, Event, Millis, Reading, State};

struct Sync<'a, 'b> {
    observation: &'a Observation<'a>,
    hooks: &'a mut HookState,
    runtime: &'a mut SessionRuntime<'b>,
    view: ContextView,
    /// New responses since the last compaction. A compaction makes their crossings stale, so they are deferred.
    responses: Vec<MergedResponse>,
}

pub fn sync_with_log(
    observation: &Observation<'_>,
    log: LogObservation,
    hooks: &mut HookState,
    runtime: &mut SessionRuntime<'_>,
    checkpoints: &mut Vec<(String, State)>,
) {
    let (input, has_log) = (observation.input, log.tail.is_some());
    let is_lagging = input.get_call_id().is_some();
    let mut tail = log.tail.unwrap_or(LogTail { is_lagging, has_tool_result: true, ..LogTail::default() });
    let expects_reading = is_reading_needed(input, hooks, &runtime.watcher);
    let mut sync = Sync { observation, hooks, runtime, view: take(&mut tail.view), responses: Vec::new() };
    // Where the log has no call ids, this hook cannot tell whether an earlier one followed the same response.
    if input.follows_response() && (observation.capabilities.log_format.has_call_ids || !has_log) {
        sync.runtime.watcher.state.outbox.acknowledge_in_flight();
    }
    let is_rewound = sync.restore_rewound_state(&tail, log.checkpoint);
    denial::roll_back_denied_calls(observation, &tail, sync.hooks, sync.runtime, checkpoints);
    // Before any reading, so that one that is found late does not count the wait as work.
    sync.record_idle_time();

    let report = observation.report.filter(|report| sync.hooks.is_report_current(report, input));
    let reported_reading = report.and_then(|report| sync.accept_report(report, &tail));
    let is_final = log.is_final || input.is_process_start();
    let has_new_compaction = sync.apply_events(&tail, is_final);
    let is_withdrawn = sync.is_prompt_withdrawn(&tail);
    if tail.start == ScanStart::Unknown {
        // The scan did not reach the rows that would confirm these.
        sync.runtime.watcher.state.outbox.remove_acknowledged();
    }
    if is_withdrawn {
        sync.view.withdraw_last_prompt();
    }
    let complete_until = if is_final || is_rewound { Millis::MAX } else { sync.get_complete_until(&tail) };
    sync.runtime.watcher.state.outbox.reconcile(&mut sync.view, complete_until);

    let is_announced = input.is_session_start_from("compact")
        && sync.hooks.phase != Phase::Compacted
        && !(has_new_compaction && tail.ends_in_compaction())
        && !(has_log && observation.capabilities.logs_compaction_before_hooks);
    if !has_log {
        sync.assume_delivery(is_announced);
    }
    if is_announced {
        sync.apply_announced_compaction(log.expected_retention.clone(), has_log);
    }
    if let Some(mut context) = log.context {
        if is_announced {
            let summary = Content::Summary(log.summary.unwrap_or_default());
            [Content::Compaction(log.expected_retention), summary]
                .into_iter()
                .for_each(|it| context.push_entry(&it.into()));
        }
        // An announced compaction is restored again once it is logged, in case it has kept less than was predicted.
        if is_announced || tail.has_compaction() {
            sync.runtime.watcher.restore_context(&context, &log.project);
        }
        let command = input.prompt.as_deref().filter(|_| input.is_pin_command());
        sync.runtime
            .actions
            .confirmations
            .extend(command.and_then(|it| sync.runtime.watcher.confirm_pin_command(&context, it)));
    }
    let mut readings = Vec::from_iter(sync.responses.drain(..).map(|merged| merged.reading).chain(reported_reading));
    let is_unmeasured = report.map_or(tail.is_lagging && !tail.has_only_duplicate_usage, |it| it.tokens == 0);
    if expects_reading && is_unmeasured && readings.is_empty() && sync.is_new_turn(&tail) {
        sync.handle_event(Event::Unmeasured);
    }
    let previous_state = sync.runtime.watcher.state.clone();
    sync.apply_readings(&mut readings);
    let State { outbox, history, .. } = &runtime.watcher.state;
    if outbox.get_last_id() != previous_state.outbox.get_last_id() || history.stale != previous_state.history.stale {
        hooks.unlogged.readings.extend(hooks.unlogged.response.clone().map(|response| (response, previous_state)));
    }

    hooks.cursor = tail.cursor.or(hooks.cursor.take());
    hooks.last_report = observation.report.map(|report| report.id.clone()).or(hooks.last_report.take());
}

impl Sync<'_, '_> {
    fn handle_event(&mut self, event: Event) {
        self.runtime.handle_event(event, self.observation.now);
    }

    /// Returns whether the conversation has been rewound.
    fn restore_rewound_state(&mut self, tail: &LogTail, checkpoint: Option<State>) -> bool {
        let (state, hooks) = (&mut self.runtime.watcher.state, &mut *self.hooks);
        let tokens = tail.iter_responses().next().or(tail.anchor.as_ref()).map(|response| response.tokens);
        let is_smaller = tokens < state.history.get_fresh_tokens() && hooks.cursor.is_some() && !tail.has_compaction();
        match (tail.start, checkpoint, tokens) {
            (ScanStart::Cursor, ..) => return false,
            (_, Some(checkpoint), _) => *state = checkpoint,
            (ScanStart::BeforeCheckpoints, ..) if hooks.has_all_checkpoints => *state = State::default(),
            // A missing checkpoint never resets the watch.
            (.., Some(tokens)) if is_smaller => {
                _ = self.runtime.handle_event(Event::Rewound { tokens }, self.observation.now)
            }
            _ => return false,
        }
        log::debug!("the conversation was rewound: continuing from {:?}", tail.start);
        // The responses that acknowledged these are at or before the checkpoint.
        self.runtime.watcher.state.outbox.remove_acknowledged();
        (hooks.unlogged, hooks.halt, hooks.compact, hooks.cursor) = (Unlogged::default(), None, None, None);
        hooks.unconfirmed_calls.clear();
        self.handle_event(Event::Prompt);
        true
    }

    fn record_idle_time(&mut self) {
        let Observation { input, capabilities, now, .. } = *self.observation;
        match self.hooks.phase {
            _ if input.ends_idle_period(capabilities.question_tools) => self.handle_event(Event::Prompt),
            Phase::AwaitingPermission { since } if input.is_after_tools() => {
                self.handle_event(Event::Waited(now.saturating_sub(since)));
            }
            _ => {}
        }
    }

    /// Returns the reading of `report`, unless it has been processed. The log's row for it will be skipped.
    fn accept_report(&mut self, report: &Report, tail: &LogTail) -> Option<Reading> {
        let Report { tokens, usage, cost, quota, calls, .. } = report.clone();
        let response = ReportedResponse { call_id: calls.into_iter().next(), tokens };
        let was_logged = tail.iter_responses().next().is_none() && tail.anchor.iter().any(|it| response.matches(it));
        if self.hooks.last_report.as_ref() == Some(&report.id) || was_logged || tokens == 0 {
            return None;
        }
        self.hooks.unlogged.response = Some(response);
        Some(Reading { pending: usage.output.unwrap_or_default(), usage, cost, quota, ..Reading::new(tokens) })
    }

    /// Applies the log's new events, apart from the last readings. Returns whether a compaction was among them.
    fn apply_events(&mut self, tail: &LogTail, is_final: bool) -> bool {
        let caller_index =
            self.observation.input.get_call_id().and_then(|id| tail.find_response(|it| it.contains_call(id)));
        let mut skipped_count = self.count_reported_events(tail, caller_index);
        self.settle_unlogged_events(tail, is_final, caller_index.is_some());

        let mut has_new_compaction = false;
        for event in &tail.events {
            let is_processed = skipped_count > 0 || !self.hooks.unlogged.compactions.is_empty();
            skipped_count = skipped_count.saturating_sub(1);
            // A message on a withdrawn prompt is in the log, although its notices are rightly queued.
            if let (LogEvent::Entry(entry), false) = (event, is_processed || tail.ends_in_unanswered_prompt) {
                self.adopt_unrecorded_message(&entry.content);
            }
            event.to_entry().iter().for_each(|entry| self.view.push_entry(entry));
            match event {
                LogEvent::Response(merged) if !is_processed => self.responses.push(*merged.clone()),
                LogEvent::Compaction(compacted, _) => {
                    let compacted = Compacted { cause: self.resolve_cause(compacted.cause), ..*compacted };
                    if self.hooks.unlogged.compactions.is_empty() {
                        self.apply_compaction(compacted, Millis::MAX);
                        has_new_compaction = true;
                    } else {
                        let last_id = self.hooks.unlogged.compactions.remove(0).outbox.get_last_id();
                        self.runtime.watcher.state.outbox.reconcile_up_to(last_id, &mut self.view, Millis::MAX);
                        self.handle_event(Event::CompactionDetails(compacted));
                    }
                }
                _ => {}
            }
        }
        has_new_compaction
    }

    /// Once the log is complete, an event that it lacks will never appear. If the host has died, it is rolled back.
    fn settle_unlogged_events(&mut self, tail: &LogTail, is_final: bool, has_caller: bool) {
        let Unlogged { response, readings, compactions } = &mut self.hooks.unlogged;
        readings.retain(|(reported, _)| !reported.is_logged(tail));
        if is_final || has_caller {
            let logged_count = tail.events.iter().filter(|event| matches!(event, LogEvent::Compaction(..))).count();
            let lost_compactions = compactions.split_off(logged_count.min(compactions.len()));
            let states = readings.drain(..).map(|(_, state)| state).chain(lost_compactions);
            if let Some(state) = states.min_by_key(|state| state.outbox.get_last_id()).filter(|_| is_final) {
                log::debug!("the host never logged an event that was processed: rolling it back");
                let later = std::mem::replace(&mut self.runtime.watcher.state, state);
                self.runtime.watcher.state.outbox.remove_settled_in(&later.outbox);
            }
            if is_final {
                self.runtime.watcher.state.outbox.revoke_acknowledgements();
                // The lost report may have covered a logged response that no hook had read.
                let cursor = tail.cursor.as_ref().filter(|it| response.is_some() && it.compaction_count == 0);
                let last_tokens = self.runtime.watcher.state.history.get_fresh_tokens();
                if let Some(cursor) = cursor.filter(|it| last_tokens.is_some_and(|tokens| tokens < it.tokens)) {
                    self.handle_event(Event::Reading(Reading::new(cursor.tokens)));
                }
                self.hooks.unlogged.response = None;
            }
        }
    }

    /// The number of leading events in `tail` that the companion's reports have covered.
    fn count_reported_events(&mut self, tail: &LogTail, caller_index: Option<usize>) -> usize {
        let Some(reported) = self.hooks.unlogged.response.take() else { return 0 };
        let count = tail.find_response(|response| reported.matches(response)).map(|index| index + 1);
        let count = count.or(tail.anchor.as_ref().filter(|response| reported.matches(response)).map(|_| 0));
        // A response that is newer than the reported one ends the search.
        count.or(caller_index).unwrap_or_else(|| {
            self.hooks.unlogged.response = Some(reported);
            tail.events.len()
        })
    }

    /// A hook that could not store its record has still sent its message. Replaying the events before that message
    /// queues the same notices again, and the message then counts as their delivery.
    fn adopt_unrecorded_message(&mut self, content: &Content) {
        let (Content::Message(text), watcher) = (content, &self.runtime.watcher) else { return };
        if watcher.state.outbox.expects_message(text, &self.view) || !watcher.get_envelope().encloses(text) {
            return;
        }
        for MergedResponse { reading, tool_output_tokens, .. } in take(&mut self.responses) {
            self.handle_event(Event::Reading(Reading { pending: reading.pending + tool_output_tokens, ..reading }));
        }
        let (watcher, max_bytes) = (&mut self.runtime.watcher, self.observation.capabilities.max_notice_bytes);
        watcher.state.outbox.adopt_message(text, &watcher.get_envelope(), max_bytes);
    }

    fn resolve_cause(&self, logged: Cause) -> Cause {
        match (self.hooks.phase, logged) {
            (Phase::Compacting { is_manual: true }, Cause::Unknown | Cause::Threshold) => Cause::Manual,
            (Phase::Compacting { is_manual: false }, Cause::Unknown) => Cause::Automatic,
            _ => logged,
        }
    }

    fn apply_compaction(&mut self, compacted: Compacted, complete_until: Millis) {
        let before = compacted.before.max(take(&mut self.responses).pop().map(|merged| merged.reading.tokens));
        log::debug!("compaction: {:?} at {before:?} tokens", compacted.cause);
        self.runtime.watcher.state.outbox.reconcile(&mut self.view, complete_until);
        self.handle_event(Event::Compacted(Compacted { before, ..compacted }));
    }

    /// The next request follows this hook, and the log shows the compaction only after that.
    fn apply_announced_compaction(&mut self, retention: Retention, has_log: bool) {
        let state = &self.runtime.watcher.state;
        self.hooks.unlogged.compactions.extend(has_log.then(|| state.clone()));
        self.runtime.watcher.state.outbox.remove_acknowledged();
        let complete_until = if retention == Retention::default() { Millis::MAX } else { 0 };
        self.view.push_entry(&Content::Compaction(retention).into());
        let is_manual = self.hooks.phase == Phase::Compacting { is_manual: true };
        self.apply_compaction(Compacted::new(if is_manual { Cause::Manual } else { Cause::Automatic }), complete_until);
    }

    /// Without a log, a response acknowledges. Anything else may have dropped a message, so it is repeated.
    fn assume_delivery(&mut self, is_compacted: bool) {
        let outbox = &mut self.runtime.watcher.state.outbox;
        outbox.remove_acknowledged();
        if is_compacted || self.observation.input.hook_event_name == HookEvent::UserPromptSubmit {
            outbox.apply_presence(|_, _| Presence::Absent);
        }
    }

    /// The user interrupted a prompt before any response. The log shows that only once the next prompt follows.
    fn is_prompt_withdrawn(&self, tail: &LogTail) -> bool {
        let input = self.observation.input;
        let is_user_input = input.hook_event_name == HookEvent::UserPromptSubmit || input.is_manual();
        tail.ends_in_unanswered_prompt && is_user_input && self.hooks.phase == Phase::Prompted
    }

    /// The time before which every message that the host accepted is in the log.
    fn get_complete_until(&self, tail: &LogTail) -> Millis {
        let Observation { input, now, .. } = *self.observation;
        let has_caller = input.get_call_id().is_some() && !tail.is_lagging;
        let by_event = match input.hook_event_name {
            // It runs once for each response, so every earlier message preceded that response's request.
            HookEvent::PostToolBatch if has_caller => Millis::MAX,
            HookEvent::UserPromptSubmit => now.saturating_sub(MAX_LOG_LAG),
            _ if has_caller => now.saturating_sub(MAX_LOG_LAG),
            _ => 0,
        };
        by_event.max(tail.prompt_time.unwrap_or_default())
    }

    /// Where each tool has its own hook, a new turn shows in the results of the turn before.
    fn is_new_turn(&self, tail: &LogTail) -> bool {
        self.observation.input.hook_event_name == HookEvent::PostToolBatch
            || tail.has_tool_result
            || self.runtime.watcher.state.history.unmeasured_count == 0
    }

    fn apply_readings(&mut self, readings: &mut Vec<Reading>) {
        let input = self.observation.input;
        let tool_output_tokens = input.estimate_tool_output().tokens;
        match readings.last_mut() {
            Some(Reading { pending, finished, .. }) => {
                (*pending, *finished) = (pending.saturating_add(tool_output_tokens), input.hook_event_name.is_stop());
            }
            None if tool_output_tokens > 0 => self.handle_event(Event::ToolOutput(tool_output_tokens)),
            None => {}
        }
        readings.drain(..).for_each(|reading| self.handle_event(Event::Reading(reading)));
        let results = Vec::from_iter(input.estimate_tool_results().iter().map(|(name, size)| size.to_tool_use(name)));
        if !results.is_empty() {
            self.handle_event(Event::ToolResults(results));
        }
    }
}

impl ReportedResponse {
    pub(super) fn is_logged(&self, tail: &LogTail) -> bool {
        tail.iter_responses().chain(&tail.anchor).any(|response| self.matches(response))
    }

    fn matches(&self, response: &Response) -> bool {
        match &self.call_id {
            Some(id) => response.contains_call(id),
            None => response.calls.is_empty() && response.tokens == self.tokens,
        }
    }
}
