mod events;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::status::{self, StatusEntry};
use crate::drivers::observer::Observer;
use crate::drivers::runtime::RuntimeConfig;
use crate::engine::{InMemoryWarnings, Outcome};
use crate::policy::{Origin, PolicySelection};
use crate::telemetry::{ChangeMonitor, Liveness, SnapshotChange, SnapshotFile, SnapshotIndex, Target, TargetLookup};
use crate::watch::{Milestone, Milestones, Session};
use crate::{config, hosts, system, terminal};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Follow sessions from outside, and print a line at each milestone
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  token-aware watch pi-99ff01 -t 50 -t '85% plan its hand-off'\n  token-aware watch --all --json"
)]
pub struct Args {
    /// A session id or a comrade id [default: the calling session, else the newest]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// Follow every live session, and those that start later
    #[arg(long, conflicts_with = "targets")]
    all: bool,
    /// A milestone, as 'PCT[%] [REMINDER]'; repeatable [default: the policy's]
    #[arg(short = 't', long = "threshold", value_name = "SPEC")]
    thresholds: Vec<Milestone>,
    /// Poll instead of following file events, for network directories
    #[arg(long, value_name = "SECONDS", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// A path or a shipped name
    #[arg(long)]
    policy: Option<String>,
    /// Print a JSON object a line, one for each event
    #[arg(long)]
    json: bool,
}

fn parse_interval(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|span| !span.is_zero()).context("expected a number of seconds above 0")
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let milestones = Milestones::new(self.thresholds.clone())?;
        let interval = self.interval.or((!system::USES_FILE_EVENTS).then_some(DEFAULT_POLL_INTERVAL));
        let mut monitor = interval
            .map_or_else(ChangeMonitor::subscribe_to_events, |interval| Ok(ChangeMonitor::Polling(interval)))?;
        // SIGINT is the normal way to stop `watch`, so it exits with code 0.
        signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGINT, 0, Arc::new(true.into()))?;
        std::thread::spawn(exit_on_stdout_close);
        let mut tracker = SessionTracker {
            args: self,
            milestones,
            targets: Vec::new(),
            matched_snapshots: HashMap::new(),
            tracked_sessions: BTreeMap::new(),
            shown_warnings: Rc::default(),
            start_directory: std::env::current_dir()?,
            runtime_config: None,
        };
        let mut change = SnapshotChange::Unknown;
        loop {
            tracker.handle_change(change)?;
            change = monitor.wait_for_change()?;
        }
    }
}

/// Without this, `watch | head -1` would keep running until its next write failed.
fn exit_on_stdout_close() {
    if system::wait_for_stdout_close() {
        std::process::exit(0);
    }
}

struct SessionTracker {
    args: Args,
    milestones: Milestones,
    targets: Vec<Target>,
    /// The snapshots that match at least one of `targets`, by path.
    matched_snapshots: HashMap<PathBuf, SnapshotFile>,
    tracked_sessions: BTreeMap<String, TrackedSession>,
    /// Shared by all tracked sessions, so that a policy error is reported only once.
    shown_warnings: Rc<InMemoryWarnings>,
    /// The working directory at startup, cached because it may be deleted while `watch` runs.
    start_directory: PathBuf,
    runtime_config: Option<RuntimeConfig>,
}

#[derive(Default)]
struct TrackedSession {
    observer: Option<Observer>,
    /// The last message printed for a target that has no reading, to suppress duplicates.
    waiting_message: Option<String>,
    has_ended: bool,
}

impl SessionTracker {
    fn handle_change(&mut self, change: SnapshotChange) -> Result<()> {
        let changed = match change {
            SnapshotChange::Files(paths) => {
                paths.iter().filter(|path| !path.exists()).for_each(|path| drop(self.matched_snapshots.remove(path)));
                paths.into_iter().filter_map(SnapshotFile::read).collect()
            }
            SnapshotChange::Unknown => {
                self.matched_snapshots.retain(|path, _| path.exists());
                SnapshotIndex::open()?.load_all().to_vec()
            }
        };
        let lookups =
            if self.args.all { self.resolve_all_sessions(changed) } else { self.resolve_target_sessions(changed)? };
        if lookups.is_empty() {
            return Ok(());
        }
        let selection = match &self.args.policy {
            Some(name) => PolicySelection::from_origin(Origin::from_name(name, &self.start_directory)),
            None => PolicySelection::resolve_for_directory(&self.start_directory),
        };
        let runtime_config = RuntimeConfig::reload(selection, self.runtime_config.take());
        lookups.iter().try_for_each(|(target, lookup)| self.update_session(target, lookup, &runtime_config))?;
        self.runtime_config = Some(runtime_config);
        Ok(())
    }

    fn resolve_all_sessions(&self, changed: Vec<SnapshotFile>) -> Vec<(String, TargetLookup)> {
        let now = config::get_time_millis();
        let is_relevant = |file: &SnapshotFile| {
            self.tracked_sessions.contains_key(&file.snapshot.session_id)
                || file.snapshot.get_liveness(now) == Liveness::Live
        };
        changed
            .into_iter()
            .filter(is_relevant)
            .map(|found| (found.snapshot.session_id.clone(), TargetLookup::Unique(Box::new(found))))
            .collect()
    }

    fn resolve_target_sessions(&mut self, changed: Vec<SnapshotFile>) -> Result<Vec<(String, TargetLookup)>> {
        if self.targets.is_empty() {
            self.targets = status::resolve_targets(&self.args.targets, &SnapshotIndex::open()?);
        }
        let is_first_update = self.tracked_sessions.is_empty();
        let matching: Vec<_> =
            changed.into_iter().filter(|found| self.targets.iter().any(|target| target.matches(found))).collect();
        if matching.is_empty() && !is_first_update {
            return Ok(Vec::new());
        }
        self.matched_snapshots.extend(matching.into_iter().map(|found| (found.path.clone(), found)));
        let sessions = SnapshotFile::dedup_by_session(self.matched_snapshots.values().cloned().collect());
        let lookups = self.targets.iter().map(|target| (target.raw_text.clone(), target.find_session(&sessions)));
        Ok(if self.targets.is_empty() { vec![(String::new(), TargetLookup::NotFound)] } else { lookups.collect() })
    }

    fn update_session(&mut self, target: &str, lookup: &TargetLookup, runtime_config: &RuntimeConfig) -> Result<()> {
        let tracked = self.tracked_sessions.entry(target.into()).or_default();
        let (mut effects, mut waiting_message) = (Vec::new(), None);
        match lookup {
            TargetLookup::NotFound if tracked.observer.is_some() => {}
            TargetLookup::NotFound => waiting_message = Some("Waiting for first snapshot...".into()),
            TargetLookup::Ambiguous(_) => waiting_message = Some(status::format_lookup_error(lookup)),
            TargetLookup::Unique(file) => {
                tracked.observer.take_if(|observer| !observer.is_tracking(file));
                let observer = tracked.observer.get_or_insert_with(|| {
                    let host = hosts::find_by_name(file.get_producer())
                        .map_or_else(|_| Session::new(file.get_producer(), 0), |host| host.create_session());
                    Observer::new(self.milestones.clone(), host, self.shown_warnings.clone())
                });
                let (outcomes, host_actions) = observer.process_snapshot(file, runtime_config);
                let reply = outcomes.iter().find_map(Outcome::reply);
                waiting_message = reply.filter(|_| file.snapshot.get_usage().is_none()).map(String::from);
                effects.extend(outcomes.into_iter().flat_map(|outcome| outcome.effects));
                host_actions
                    .warnings
                    .iter()
                    .chain(&host_actions.messages)
                    .for_each(|text| eprintln!("{}", terminal::escape_multiline(text)));
            }
        }
        let mut events = events::build_events(effects);
        if waiting_message != tracked.waiting_message {
            events.extend(waiting_message.iter().map(|text| json!({ "event": "waiting", "text": text })));
            tracked.waiting_message = waiting_message;
        }
        let has_ended = matches!(lookup, TargetLookup::Unique(found) if found.snapshot.ended);
        if has_ended && !tracked.has_ended {
            events.push(json!({ "event": "ended", "text": "Session ended" }));
        }
        tracked.has_ended = has_ended;
        if self.args.all && has_ended {
            self.tracked_sessions.remove(target);
        }
        events.into_iter().try_for_each(|event| self.print_event(target, lookup, event))
    }

    fn print_event(&self, target: &str, lookup: &TargetLookup, event: Value) -> Result<()> {
        let mut out = io::stdout().lock();
        if self.args.json {
            let fields = [serde_json::to_value(StatusEntry::new(target, lookup, config::get_time_millis()))?, event];
            writeln!(out, "{}", Value::from_iter(fields.iter().filter_map(Value::as_object).flat_map(Clone::clone)))?;
            return Ok(());
        }
        let label = if self.args.all || self.targets.len() > 1 { format!("{target}: ") } else { String::new() };
        for line in event["text"].as_str().unwrap_or_default().lines() {
            writeln!(out, "{}", terminal::escape_line(&format!("{label}{line}")))?;
        }
        Ok(())
    }
}
