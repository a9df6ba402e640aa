//! Converts a recorded session to a scenario. The output has numbers and tool names, but no conversation text.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use toml_edit::{Array, InlineTable, Value};

use super::file::MAX_FILE_BYTES;
use super::simulator::Simulator;
use super::step::Step;
use crate::engine::Watcher;
use crate::hosts;
use crate::policy::Script;
use crate::replay::Frame;
use crate::watch::{Cause, Effect, Milestones, Millis, Position, Session, Usage};

/// Executes each step as `test` does and records its effects as expectations, so the scenario always passes.
pub struct Recorder {
    script: Rc<Script>,
    milestones: Milestones,
    /// `None` until the first reading.
    simulator: Option<Simulator>,
    header: String,
    steps: String,
    /// The session after the steps recorded so far.
    session: Session,
    working_time: Millis,
    idle_time: Millis,
}

impl Recorder {
    pub const FIRST_LINE: &str = "# Recorded by `token-aware replay`.";

    pub fn new(script: Rc<Script>, milestones: Milestones) -> Self {
        let (header, steps, session) = Default::default();
        Self { script, milestones, simulator: None, header, steps, session, working_time: 0, idle_time: 0 }
    }

    pub fn record_frame(&mut self, frame: &Frame) -> Result<()> {
        if self.simulator.is_none() {
            self.start_scenario(&frame.reading.session)?;
        }
        let idle = frame.idle_time.saturating_sub(std::mem::replace(&mut self.idle_time, frame.idle_time));
        if idle > 0 {
            self.append_step(InlineTable::from_iter([("idle", format!("{idle}ms"))]))?;
        }
        let mut step = match frame.compaction_cause {
            Some(Cause::Unknown) => InlineTable::from_iter([("compact", true)]),
            Some(Cause::Manual) => InlineTable::from_iter([("compact", "manual")]),
            Some(Cause::Threshold | Cause::Automatic) => InlineTable::from_iter([("compact", "auto")]),
            None => self.build_reading_step(frame)?,
        };
        let after = frame.working_time - std::mem::replace(&mut self.working_time, frame.working_time);
        step.extend((after > 0).then(|| ("after", format!("{after}ms"))));
        self.append_step(step)
    }

    fn start_scenario(&mut self, session: &Session) -> Result<()> {
        let Session { ref host, window, subagent, .. } = *session;
        self.session = Session {
            id: super::runner::SESSION_ID.into(),
            window,
            subagent,
            ..hosts::find_by_name(host)?.create_session()
        };
        self.header = format!("host = {}\nwindow = {window}\nsubagent = {subagent}\n", Value::from(host));
        self.simulator = Some(Simulator::new(Watcher::new(self.session.clone(), Rc::clone(&self.script))));
        let build_threshold = |milestone: &crate::watch::Milestone| {
            let position_entry = match milestone.position {
                Position::Percent(percent) => ("percent", Value::from(percent)),
                Position::Tokens(tokens) => ("tokens", to_toml_integer(tokens)),
            };
            InlineTable::from_iter(
                [position_entry].into_iter().chain(milestone.reminder.as_ref().map(|text| ("reminder", text.into()))),
            )
        };
        let thresholds = Array::from_iter(self.milestones.list().iter().map(build_threshold));
        self.append_step(InlineTable::from_iter([("watch", InlineTable::from_iter([("thresholds", thresholds)]))]))
    }

    fn build_reading_step(&mut self, Frame { reading, .. }: &Frame) -> Result<InlineTable> {
        let (current, previous) = (&reading.session, &self.session);
        let tools = InlineTable::from_iter(reading.tools.iter().map(|tool| (&tool.name, to_toml_integer(tool.tokens))));
        let has_new_window = current.window != previous.window;
        let fields = [
            ("tokens", Some(to_toml_integer(reading.tokens))),
            ("pending", (reading.pending > 0).then(|| to_toml_integer(reading.pending))),
            ("tools", (!tools.is_empty()).then(|| tools.into())),
            ("model", (current.model != previous.model).then(|| (&current.model).into())),
            ("window", has_new_window.then(|| to_toml_integer(current.window))),
            (
                "compact_at",
                (has_new_window || current.compact_at != previous.compact_at)
                    .then(|| to_toml_integer(current.compact_at.unwrap_or_default())),
            ),
            ("cost", current.cost.filter(|_| current.cost != previous.cost).map(Value::from)),
            ("usage", (reading.usage != Usage::default()).then(|| to_toml_value(&reading.usage)).transpose()?),
            ("quota", (current.quota != previous.quota).then(|| to_toml_value(&current.quota)).transpose()?),
        ];
        self.session.clone_from(current);
        Ok(fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn append_step(&mut self, mut fields: InlineTable) -> Result<()> {
        let step = Step::deserialize(fields.to_string().parse::<toml::Value>()?.into_deserializer())?;
        let simulator = self.simulator.as_mut().context("cannot append a step before the first reading")?;
        let effects = simulator.execute_step(&step)?;
        simulator.render_auxiliary_lines(&step, &effects);
        if let Some(fault) = simulator.faults.pop() {
            return Err(fault.into());
        }
        let expect = Array::from_iter(effects.into_iter().filter_map(|effect| match effect {
            Effect::Act(action) => Some(InlineTable::from_iter([(action.name(), action.text())])),
            _ => None,
        }));
        fields.extend((!expect.is_empty()).then_some(("expect", expect)));
        self.steps += &format!("  {fields},\n");
        ensure!(self.steps.len() as u64 + 64 * 1024 < MAX_FILE_BYTES, "the session is too long for one scenario file");
        Ok(())
    }

    /// `policy` is written verbatim as the file's `policy` value.
    pub fn into_toml(self, name: &str, policy: &str) -> String {
        let (name, policy) = (Value::from(name), Value::from(policy));
        let (first_line, Self { header: heading, steps, .. }) = (Self::FIRST_LINE, self);
        format!("{first_line}\npolicy = {policy}\n\n[[scenario]]\nname = {name}\n{heading}steps = [\n{steps}]\n")
    }
}

fn to_toml_integer(count: u64) -> Value {
    i64::try_from(count).unwrap_or(i64::MAX).into()
}

fn to_toml_value(value: &impl Serialize) -> Result<Value> {
    Ok(toml::Value::try_from(value)?.to_string().parse()?)
}
