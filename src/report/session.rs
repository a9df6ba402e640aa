//! Replays one recording under each policy and accumulates the results in `Totals`.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use anyhow::Result;

use super::retention::RetentionTracker;
use super::totals::{PolicyTotals, Totals};
use super::{FingerprintSet, ReportQuery, Source};
use crate::hosts::{self, Host};
use crate::log::{LogEvent, MergedResponse, TokenEstimate};
use crate::policy::{Fault, Script};
use crate::replay::Replayer;
use crate::watch::{Action, Compacted, Effect, Limits, Millis, Report};

/// A compaction point that rises by less than this factor is still valid: the host's overhead varies that much.
const POINT_TOLERANCE: f64 = 1.02;
const LARGE_LOG_BYTES: u64 = 32 * 1024 * 1024;

/// A truncated or unreadable recording is counted up to the first error.
pub fn accumulate_source(
    source: &Source,
    scripts: &[Rc<Script>],
    query: &ReportQuery,
    fingerprints: &FingerprintSet,
    totals: &mut Totals,
) -> Result<(), Fault> {
    let build_evaluation = |script: &Rc<Script>| PolicyEvaluation {
        replayer: Replayer::new(Rc::clone(script), &query.options),
        pending_last_call: None,
    };
    let evaluations = scripts.iter().map(build_evaluation).collect();
    let retention = RetentionTracker::new(source);
    let mut session = SessionAggregator {
        evaluations,
        retention,
        query,
        fingerprints,
        totals,
        last_response: None,
        models: HashMap::new(),
    };
    let on_event = |host_index: usize, now, log_event: LogEvent| {
        Ok(session.process_event(hosts::ALL[host_index], now, &log_event)?)
    };
    let result = if source.size_bytes < LARGE_LOG_BYTES {
        read_events(source, on_event)
    } else {
        read_events_in_thread(source, on_event)
    };
    result.err().and_then(|error| error.downcast::<Fault>().ok()).map_or(Ok(()), Err)?;
    session.record_retention(None)?;
    session.record_session_end();
    Ok(())
}

fn read_events(source: &Source, on_event: impl FnMut(usize, Millis, LogEvent) -> Result<()>) -> Result<()> {
    source.open()?.for_each_event(&hosts::list_log_formats(), on_event)
}

/// Parsing takes about half of the time, so a reader thread lets one log use two cores.
fn read_events_in_thread(
    source: &Source,
    mut on_event: impl FnMut(usize, Millis, LogEvent) -> Result<()>,
) -> Result<()> {
    const BATCH_SIZE: usize = 256;
    std::thread::scope(|scope| {
        let (sender, batches) = std::sync::mpsc::sync_channel(2);
        scope.spawn(move || {
            let mut batch = Vec::with_capacity(BATCH_SIZE);
            // Events read before an error are still counted.
            let _ = read_events(source, |host, now, log_event| {
                batch.push((host, now, log_event));
                if batch.len() == BATCH_SIZE {
                    sender.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH_SIZE)))?;
                }
                Ok(())
            });
            sender.send(batch)
        });
        batches.into_iter().flatten().try_for_each(|(host, now, log_event)| on_event(host, now, log_event))
    })
}

struct SessionAggregator<'a> {
    evaluations: Vec<PolicyEvaluation<'a>>,
    retention: RetentionTracker<'a>,
    query: &'a ReportQuery,
    fingerprints: &'a FingerprintSet,
    totals: &'a mut Totals,
    last_response: Option<LastResponse>,
    /// The fingerprint of the last response of each model that responded at or after `query.since`.
    models: HashMap<(&'static str, String), u64>,
}

/// The state as of the last response.
struct LastResponse {
    fingerprint: u64,
    model: (&'static str, String),
    tokens: u64,
    /// The number of readings so far.
    turn: u64,
    expected_point: Option<u64>,
}

/// The evaluation of one policy on this session.
struct PolicyEvaluation<'a> {
    replayer: Replayer<'a>,
    /// The turn and limits of the first last call in this compaction cycle that has not been invalidated.
    pending_last_call: Option<(u64, Limits)>,
}

impl SessionAggregator<'_> {
    fn process_event(&mut self, host: &'static Host, now: Millis, log_event: &LogEvent) -> Result<(), Fault> {
        self.record_retention(Some(log_event))?;
        let mut effects = Vec::with_capacity(self.evaluations.len());
        for evaluation in &mut self.evaluations {
            effects.push(evaluation.replayer.process_event(host, now, log_event)?.unwrap_or_default());
        }
        let is_recent = now >= self.query.since;
        let (is_counted, was_automatic) = match log_event {
            LogEvent::Response(merged) => (self.record_response(host, now, merged, is_recent), false),
            LogEvent::Compaction(compacted, _) => self.record_compaction(compacted, is_recent),
            LogEvent::Prompt | LogEvent::Rewind(_) | LogEvent::Entry(_) => return Ok(()),
        };
        if is_counted && matches!(log_event, LogEvent::Compaction(..)) {
            self.retention.mark_counted(host);
        }

        let turn = self.last_response.as_ref().map_or(0, |last| last.turn);
        for ((evaluation, effects), totals) in self.evaluations.iter_mut().zip(effects).zip(&mut self.totals.policies) {
            let mut uncounted = PolicyTotals::default();
            let totals = if is_counted { totals } else { &mut uncounted };
            evaluation.score_effects(turn, &effects, totals);
            if matches!(log_event, LogEvent::Compaction(..)) {
                let lead = evaluation.pending_last_call.take().map(|(called_at, _)| turn - called_at);
                totals.lead_turns.extend(lead.filter(|lead| *lead > 0 && was_automatic));
            }
        }
        Ok(())
    }

    /// `log_event` is `None` at the end of the log.
    fn record_retention(&mut self, log_event: Option<&LogEvent>) -> Result<(), Fault> {
        self.retention.process_event(log_event, |inventory| {
            self.totals.add_inventory(inventory);
            for (evaluation, totals) in self.evaluations.iter().zip(&mut self.totals.policies) {
                let items = evaluation.replayer.select_restored_items(inventory)?;
                totals.restored_prompt_count += items.prompts.len();
                totals.restored_file_count += items.files.len();
            }
            Ok(())
        })
    }

    /// Returns whether the response was counted.
    fn record_response(
        &mut self,
        host: &'static Host,
        now: Millis,
        MergedResponse { response, .. }: &MergedResponse,
        is_recent: bool,
    ) -> bool {
        // A response with no id and no timestamp is identified by the preceding responses.
        let time = Some(now).filter(|now| *now > 0 && host.log.copies_preserve_timestamps);
        let previous_fingerprint = self
            .last_response
            .as_ref()
            .filter(|_| time.is_none() && response.id.is_none())
            .map(|last| last.fingerprint);
        let fingerprint =
            compute_hash((&response.id, response.tokens, response.usage.total(), time, previous_fingerprint));

        let Some(PolicyEvaluation { replayer: player, .. }) = self.evaluations.first() else { return false };
        let model = (host.name, response.model.clone().unwrap_or_default());
        let (turn, expected_point) =
            (self.last_response.as_ref().map_or(0, |last| last.turn) + 1, player.expected_limits().compact_at);
        let is_counted = is_recent && self.fingerprints.insert_if_new(fingerprint);
        if is_counted {
            self.totals.add_reading(&model, response.tokens, expected_point, player.last_tool_results());
        }
        if is_recent {
            self.models.insert(model.clone(), fingerprint);
        }
        self.last_response = Some(LastResponse { fingerprint, model, tokens: response.tokens, turn, expected_point });
        is_counted
    }

    /// Returns whether the compaction was counted, and whether it was automatic.
    fn record_compaction(&mut self, compacted: &Compacted, is_recent: bool) -> (bool, bool) {
        let Some(last) = &mut self.last_response else { return (false, false) };
        // Two compactions can occur with no response between them.
        last.fingerprint = compute_hash((last.fingerprint, "compaction", compacted.before));
        let is_counted = is_recent && self.fingerprints.insert_if_new(last.fingerprint);
        let size = compacted.before.unwrap_or_default().max(last.tokens);
        let is_automatic = compacted.cause.is_automatic(size, last.expected_point);
        if is_counted {
            self.totals.add_compaction(&last.model, is_automatic.then_some((size, last.expected_point)));
        }
        (is_counted, is_automatic)
    }

    /// A recording with the same final fingerprint as another is a duplicate, and is not counted as a session.
    fn record_session_end(self) {
        let Some(last) = self.last_response else { return self.totals.skipped_count += 1 };
        self.totals.session_count += u64::from(
            !self.models.is_empty() && self.fingerprints.insert_if_new(compute_hash((last.fingerprint, "end"))),
        );
        for (model, fingerprint) in self.models {
            self.totals.models.entry(model).or_default().session_count +=
                u64::from(self.fingerprints.insert_if_new(compute_hash((fingerprint, "model"))));
        }
    }
}

impl PolicyEvaluation<'_> {
    fn score_effects(&mut self, turn: u64, effects: &[Effect], totals: &mut PolicyTotals) {
        let limits = self.replayer.corrected_limits();
        let has_point_increased = |previous_point: u64| {
            limits.compact_at.is_none_or(|current_point| current_point as f64 > previous_point as f64 * POINT_TOLERANCE)
        };
        let was_compacted =
            effects.iter().any(|effect| matches!(effect, Effect::Report(it) if matches!(**it, Report::Compaction(_))));
        let invalidated_call = self
            .pending_last_call
            .take_if(|(_, call_limits)| !was_compacted && call_limits.compact_at.is_some_and(has_point_increased));
        totals.false_call_count += u64::from(invalidated_call.is_some());

        for effect in effects {
            match effect {
                Effect::Report(report) if matches!(**report, Report::LastCall(_)) => {
                    self.pending_last_call = self.pending_last_call.or(Some((turn, limits)));
                }
                Effect::Act(Action::Notify(text)) => {
                    totals.notice_count += 1;
                    totals.notice_tokens += TokenEstimate::bytes_to_tokens(text.len() as u64);
                }
                _ => {}
            }
        }
    }
}

/// The hash is never persisted, so it need not be stable across releases.
fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
