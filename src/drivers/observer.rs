//! An external watch: the same core and policy, driven by a session's telemetry snapshots.

use std::rc::Rc;

use super::mailbox::MailboxClaims;
use super::runtime::{HostActions, RuntimeConfig, SessionRuntime};
use crate::config;
use crate::engine::{Outcome, ShownWarnings};
use crate::telemetry::{Snapshot, SnapshotFile, Usage};
use crate::watch::{Compacted, Event, Milestones, Reading, Session, State, WatchRequest};

pub struct Observer {
    /// `Some` until the watch has started.
    milestones: Option<Milestones>,
    /// The name and abilities of the session's host.
    host: Session,
    shown_warnings: Rc<dyn ShownWarnings>,
    state: State,
    last_snapshot: Option<Snapshot>,
    /// The last known usage, the fallback for a snapshot without one.
    last_usage: Option<Usage>,
}

impl Observer {
    pub fn new(milestones: Milestones, host: Session, shown: Rc<dyn ShownWarnings>) -> Self {
        Self {
            milestones: Some(milestones),
            host,
            shown_warnings: shown,
            state: State::default(),
            last_snapshot: None,
            last_usage: None,
        }
    }

    pub fn is_tracking(&self, found: &SnapshotFile) -> bool {
        self.last_snapshot.as_ref().is_none_or(|last| last.session_id == found.snapshot.session_id)
    }

    pub fn process_snapshot(
        &mut self,
        found: &SnapshotFile,
        runtime_config: &RuntimeConfig,
    ) -> (Vec<Outcome>, HostActions) {
        let snapshot = &found.snapshot;
        let session = self.build_session(found);
        let events = self.derive_events(snapshot);
        self.last_snapshot = Some(snapshot.clone());
        let now =
            snapshot.updated_at.map_or_else(config::get_time_millis, |seconds| (seconds * 1_000.0).round() as u64);

        let mut runtime = SessionRuntime::with_warning_store(Rc::clone(&self.shown_warnings), runtime_config, session);
        runtime.watcher.state = std::mem::take(&mut self.state);
        let outcomes = events.into_iter().map(|event| runtime.handle_event(event, now)).collect();
        runtime.watcher.discard_notices();
        let mut claims = MailboxClaims::default();
        let actions;
        (self.state, actions) = runtime.finish(&mut claims);
        claims.remove_messages();
        (outcomes, actions)
    }

    fn derive_events(&mut self, snapshot: &Snapshot) -> Vec<Event> {
        let start = self
            .milestones
            .take()
            .map(|milestones| Event::Watch { request: WatchRequest::Start(milestones, None), tokens: None });
        let (usage, previous_tokens) = (snapshot.get_usage(), self.state.history.get_fresh_tokens());
        let extras = self.last_snapshot.as_ref().and_then(|last| last.token_aware).zip(snapshot.token_aware);
        let waited = extras.map(|(last, new)| Event::Waited(new.idle_ms.saturating_sub(last.idle_ms)));

        // Third-party writers do not record compactions, but only a compaction shrinks the context by a third.
        let has_shrunk = previous_tokens.zip(usage).is_some_and(|(before, usage)| usage.used_tokens < before / 3 * 2);
        let is_compacted = extras.map_or(has_shrunk, |(last, new)| new.compactions > last.compactions);
        let shrink = match usage {
            _ if is_compacted => Some(Event::Compacted(Compacted::default())),
            Some(usage) if has_shrunk => Some(Event::Rewound { tokens: usage.used_tokens }),
            _ => None,
        };

        // A snapshot is also rewritten between responses.
        let is_new = is_compacted || usage != self.last_snapshot.as_ref().and_then(Snapshot::get_usage);
        let reading = usage.filter(|_| is_new).map(|usage| Event::Reading(Reading::new(usage.used_tokens)));
        [start, waited, shrink, reading].into_iter().flatten().collect()
    }

    fn build_session(&mut self, found: &SnapshotFile) -> Session {
        let snapshot = &found.snapshot;
        self.last_usage = snapshot.get_usage().or(self.last_usage);
        Session {
            id: snapshot.session_id.clone(),
            cwd: snapshot.cwd.clone().unwrap_or_default(),
            model: snapshot.model_name().unwrap_or_default().into(),
            window: self.last_usage.map_or(0, infer_window),
            display_window: self.last_usage.map(|usage| usage.window_size),
            compact_at: snapshot.token_aware.and_then(|extras| extras.compact_at),
            observed: true,
            ..self.host.clone()
        }
    }
}

/// The window size for which `used` equals the writer's `percent`, so that milestones fire on that percentage.
fn infer_window(Usage { used_tokens: used, window_size: size, percent }: Usage) -> u64 {
    let ratio = (used as f64 * 100.0 / size as f64).min(100.0);
    if (ratio - percent).abs() < 1e-9 || percent == 0.0 || used == 0 {
        size
    } else {
        (used as f64 * 100.0 / percent) as u64
    }
}
