//! One hook event, and the description of its session.

use std::time::Instant;

use serde_json::Value;

use super::record::HookState;
use super::{HookEvent, HookInput, HostAdapter};
use crate::config;
use crate::drivers::extension::Report;
use crate::log::LogTail;
use crate::watch::{Millis, Session};

pub struct HookContext<'a> {
    pub adapter: &'a dyn HostAdapter,
    pub input: &'a HookInput,
    /// The session without its model and limits, which are slow to look up.
    pub identity: Session,
    /// The companion's report on this session or subagent. It may be out of date.
    pub report: Option<Report>,
    pub start_time: Instant,
    pub now: Millis,
}

impl<'a> HookContext<'a> {
    /// `host` is a session with only the host's name and abilities filled in.
    pub fn new(host: Session, adapter: &'a dyn HostAdapter, input: &'a HookInput) -> Self {
        let (id, cwd, subagent) = (input.session_id.clone(), input.cwd.clone(), input.agent_id.is_some());
        let reports = config::get_env_var(config::REPORTS_ENV_VAR)
            .and_then(|json| serde_json::from_str::<Vec<Report>>(&json).ok());
        // A host that the agent starts from its shell inherits the variable too.
        let report = reports.into_iter().flatten().find(|it| it.session == id && it.agent == input.agent_id);
        let identity = Session {
            agent_type: input.agent_type.clone().filter(|name| !name.is_empty()),
            parent: subagent.then(|| id.clone()),
            id,
            cwd,
            subagent,
            ..host
        };
        Self { adapter, input, identity, report, start_time: Instant::now(), now: config::get_time_millis() }
    }

    /// The session, with the model and the limits in `hooks`.
    pub fn build_session(&self, hooks: &HookState) -> Session {
        let mut session = Session { model: hooks.model.clone(), ..self.identity.clone() };
        session.unattended = self.adapter.is_unattended(&hooks.settings);
        // Only the companion can execute `compact`.
        session.abilities.compact |= hooks.has_companion && !session.subagent && !self.adapter.is_compaction_disabled();
        session.with_limits(self.adapter.compute_limits(&hooks.get_limit_inputs()))
    }

    /// Records the model, the window and the settings in `hooks`, from the event and from `tail`.
    pub fn update_model_info(&self, tail: &LogTail, hooks: &mut HookState) {
        let input = self.input;
        let reported_model = self.report.as_ref().map(|report| &report.model);
        let model = input.model.as_ref().or(reported_model.or(tail.model.as_ref()).filter(|_| hooks.model.is_empty()));
        if let Some(model) = model.filter(|model| **model != hooks.model) {
            hooks.model.clone_from(model);
            (hooks.settings, hooks.companion_limits) = (Value::Null, Value::Null);
            // A log that records the window will record the new one. Otherwise the model's default applies.
            hooks.reported_window.take_if(|_| !self.adapter.get_capabilities().log_format.records_window);
        }
        hooks.reported_window = input.get_reported_window().or(tail.window).or(hooks.reported_window);
        if let Some(report) = self.report.as_ref().filter(|report| report.model == hooks.model) {
            hooks.companion_limits.clone_from(&report.limits);
        } else if input.is_after_tools() {
            // This process has no companion, and may have other settings than the last one had.
            hooks.companion_limits = Value::Null;
        }
        if matches!(input.hook_event_name, HookEvent::UserPromptSubmit | HookEvent::SessionStart) {
            hooks.settings = Value::Null;
        }
        if hooks.settings.is_null() {
            hooks.settings = self.adapter.read_settings(&self.adapter.get_project_directory(input), &hooks.model);
        }
    }
}
