//! Wraps a `Watcher` with the side effects common to all drivers: channels, snapshots and warnings.

use std::rc::Rc;

use super::mailbox::{Mailbox, MailboxClaims};
use super::warning_markers::WarningMarkers;
use super::{Answer, channel, journal};
use crate::config::{self, Config};
use crate::engine::{InMemoryWarnings, Outcome, ShownWarnings, Watcher};
use crate::policy::trust::Project;
use crate::policy::{Fault, Origin, PolicySelection, Script};
use crate::telemetry::{self, SnapshotMetadata};
use crate::terminal;
use crate::watch::{Action, Event, Millis, Session, State};

/// The active policy and config. Loading never fails: an invalid part is replaced by its default and reported.
pub struct RuntimeConfig {
    pub script: Rc<Script>,
    pub config: Config,
    load_warnings: Vec<String>,
    project: Option<(Origin, Project)>,
}

impl RuntimeConfig {
    pub fn load(selection: PolicySelection) -> Self {
        Self::reload(selection, None)
    }

    #[cfg(test)]
    pub fn from_script(script: Script) -> Self {
        Self { script: Rc::new(script), config: Config::default(), load_warnings: Vec::new(), project: None }
    }

    /// Reuses the script of `previous` if its files are unchanged, so that its leaks count against one memory budget.
    pub fn reload(selection: PolicySelection, previous: Option<Self>) -> Self {
        let mut problems = Vec::from_iter(selection.warning);
        let config = Config::load().unwrap_or_else(|error| {
            problems.push(format!("{error:#}; the default settings apply"));
            Config::default()
        });
        let previous_script = previous
            .map(|runtime_config| runtime_config.script)
            .filter(|script| script.is_up_to_date(&selection.origin));
        let script = previous_script.unwrap_or_else(|| Rc::new(Script::from_origin(&selection.origin)));
        Self {
            script,
            config,
            load_warnings: problems,
            project: selection.project.map(|project| (selection.origin, project)),
        }
    }
}

/// The actions that the host must execute. Notices are queued separately, in the state's outbox.
#[derive(Debug, Default)]
pub struct HostActions {
    /// Messages from the policy to the user.
    pub messages: Vec<String>,
    /// Confirmations of pin commands. They are shown like `messages`, but not journaled.
    pub confirmations: Vec<String>,
    /// Warnings for the user.
    pub warnings: Vec<String>,
    pub wake: bool,
    /// Compact now, with this focus.
    pub compact: Option<String>,
    /// Postpone the compaction that was announced.
    pub hold: bool,
    /// Text to add to the compaction's summary instructions.
    pub focus: Vec<String>,
    /// Halt the run and show this reason to the user.
    pub halt: Option<String>,
}

pub struct SessionRuntime<'a> {
    runtime_config: &'a RuntimeConfig,
    pub watcher: Watcher,
    pub actions: HostActions,
    is_dry_run: bool,
    /// The I/O that [`Self::finish`] performs, so that handling an event has none.
    channel_messages: Vec<(String, serde_json::Result<String>)>,
    parent_notice: Option<String>,
}

/// Whether `session` writes telemetry snapshots.
pub fn should_publish(session: &Session) -> bool {
    config::is_telemetry_enabled() && !session.subagent && !session.observed
}

impl<'a> SessionRuntime<'a> {
    pub fn new(runtime_config: &'a RuntimeConfig, session: Session) -> Self {
        Self::with_warning_store(Rc::new(WarningMarkers { scope: session.id.clone() }), runtime_config, session)
    }

    /// Creates a runtime that has no side effects outside this process.
    pub fn dry_run(runtime_config: &'a RuntimeConfig, session: Session) -> Self {
        Self {
            is_dry_run: true,
            ..Self::with_warning_store(Rc::new(InMemoryWarnings::default()), runtime_config, session)
        }
    }

    pub fn with_warning_store(
        shown_warnings: Rc<dyn ShownWarnings>,
        runtime_config: &'a RuntimeConfig,
        session: Session,
    ) -> Self {
        let watcher =
            Watcher::new(Session::default(), Rc::clone(&runtime_config.script)).with_warning_store(shown_warnings);
        let mut runtime = Self {
            runtime_config,
            watcher,
            actions: HostActions::default(),
            is_dry_run: false,
            channel_messages: Vec::new(),
            parent_notice: None,
        };
        runtime.update_session(session);
        runtime_config.load_warnings.iter().for_each(|problem| runtime.add_warning(problem, problem));
        runtime
    }

    /// Replaces the watcher's session, and applies the config's limit overrides unless it is observed.
    pub fn update_session(&mut self, session: Session) {
        self.watcher.session =
            if session.observed { session } else { self.runtime_config.config.override_limits(session) };
    }

    /// Whether telemetry or a watch consumes this session's readings. If not, the driver can skip reading them.
    pub fn is_tracked(&self) -> bool {
        should_publish(&self.watcher.session) || self.watcher.state.is_active() || self.watcher.will_auto_watch()
    }

    /// Whether the state must be persisted. A `token_status` call alone must not create any.
    pub fn should_persist(&self) -> bool {
        should_publish(&self.watcher.session)
            || self.watcher.state.is_decided()
            || self.watcher.state.is_active()
            || self.watcher.state.pin_count > 0
    }

    pub fn handle_event(&mut self, event: Event, now: Millis) -> Outcome {
        if matches!(event, Event::Compacting(_) | Event::Compacted(_)) {
            // A compaction requested at an earlier reading is now redundant.
            self.actions.compact = None;
        }
        let outcome = self.watcher.apply_event(event, now);
        outcome.actions().for_each(|action| self.execute_action(action, now));
        self.report_faults(&outcome.faults);
        outcome
    }

    /// Handles a tool call, or returns its argument validation error as the answer.
    pub fn answer_tool_call(&mut self, call: anyhow::Result<Event>, now: Millis) -> Answer {
        match call.map(|event| self.handle_event(event, now)) {
            Ok(outcome) => match outcome.refusal() {
                Some(reason) => Answer::Error(reason.into()),
                None => Answer::Reply(outcome.reply().unwrap_or_default().into()),
            },
            Err(error) => Answer::from_error(&error),
        }
    }

    fn execute_action(&mut self, action: &Action, now: Millis) {
        match action {
            Action::TellUser(text) => self.actions.messages.push(text.clone()),
            Action::Wake => self.actions.wake = true,
            Action::Compact { focus } => self.actions.compact = Some(focus.clone()),
            Action::Hold => self.actions.hold = true,
            Action::Focus(text) => self.actions.focus.push(text.clone()),
            Action::Halt { reason } => self.halt_run(reason),
            Action::Send { channel, text } => {
                self.channel_messages
                    .push((channel.clone(), channel::format_message(channel, text, &self.watcher, now)));
            }
            Action::Notify(_)
            | Action::RequestNote(_)
            | Action::Arm(_)
            | Action::Disarm(_)
            | Action::StopWatch
            | Action::Dismiss
            | Action::Refuse(_) => {}
        }
    }

    /// Also notifies a subagent's parent, which would otherwise see only an empty result.
    fn halt_run(&mut self, reason: &str) {
        let is_first = self.actions.halt.replace(format!("token-aware halted the run: {reason}")).is_none();
        if is_first && self.watcher.session.parent.is_some() {
            self.parent_notice = Some(self.watcher.format_parent_notice(reason));
        }
    }

    fn send_deferred_messages(&mut self) {
        for (channel, message) in std::mem::take(&mut self.channel_messages) {
            let (config, session) = (&self.runtime_config.config, &self.watcher.session);
            if let Err(error) =
                message.map_err(Into::into).and_then(|it| channel::send_message(config, &channel, &it, session))
            {
                self.add_warning(&channel, &format!("cannot send to the channel `{channel}`: {error:#}"));
            }
        }
        if let Some((parent, notice)) = self.watcher.session.parent.as_ref().zip(self.parent_notice.take())
            && let Err(error) = Mailbox::for_agent(parent).post_message(&notice)
        {
            self.add_warning(
                "parent",
                &format!("cannot notify the parent agent that its subagent was halted: {error:#}"),
            );
        }
    }

    pub fn format_footer(&self) -> Option<String> {
        self.watcher.format_footer().map(|text| terminal::escape_line(&text).into_owned())
    }

    /// Writes a snapshot for coordinators if telemetry is enabled.
    pub fn publish_snapshot(&mut self, details: SnapshotMetadata, now: Millis) {
        if should_publish(&self.watcher.session)
            && !self.is_dry_run
            && let Err(error) = telemetry::publish_snapshot(&self.runtime_config.config, &self.watcher, details, now)
        {
            self.add_warning("snapshot", &format!("telemetry is on, but no snapshot can be written: {error:#}"));
        }
    }

    /// Sends the deferred messages, and collects the remaining ones for the user. Call it after all policy calls.
    pub fn finish(mut self, claims: &mut MailboxClaims) -> (State, HostActions) {
        self.report_faults(&self.watcher.take_faults());
        if self.is_dry_run {
            return (self.watcher.state, HostActions::default());
        }
        self.send_deferred_messages();
        if let Some((origin, project)) = &self.runtime_config.project
            && project.record_policy_version(self.runtime_config.script.compute_digest())
        {
            let text = format!(
                "the trusted policy `{origin}` has changed, and the modified version is running; `token-aware policy trust --revoke` stops it"
            );
            self.add_warning(&self.runtime_config.script.compute_digest(), &text);
        }
        let session = &self.watcher.session;
        if !session.observed {
            journal::append_messages(session, true, self.actions.warnings.iter().chain(&self.actions.halt));
            journal::append_messages(session, false, &self.actions.messages);
        }
        self.actions.messages.append(&mut self.actions.confirmations);
        if !session.subagent {
            self.actions.messages.extend(Mailbox::for_user(session).claim_messages(claims));
        }
        self.actions.wake &= self.actions.halt.is_none();
        (self.watcher.state, self.actions)
    }

    pub fn add_warning(&mut self, topic: &str, text: &str) {
        self.actions.warnings.extend(self.watcher.format_warning_once(topic, text));
    }

    fn report_faults(&mut self, faults: &[Fault]) {
        for fault in faults {
            self.add_warning(&fault.get_deduplication_key(), &format!("{fault}; falling back to the standard policy"));
        }
    }
}
