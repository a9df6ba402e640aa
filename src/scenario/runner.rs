//! Runs scenario files and compares the actual effects with the expected ones.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use serde::Serialize;
use wildmatch::WildMatchPattern;

use super::file::{Scenario, ScenarioFile};
use super::simulator::Simulator;
use super::step::Step;
use crate::engine::Watcher;
use crate::hosts::{self, Host};
use crate::policy::{Coverage, DebugOptions, Fault, Origin, Script};
use crate::watch::{Action, Effect, Session};

pub const SESSION_ID: &str = "scenario";

#[derive(Debug, Serialize)]
pub struct ScenarioResult {
    pub file: String,
    pub scenario: String,
    pub passed: bool,
    pub failures: Vec<Failure>,
}

#[derive(Debug, Default, Serialize)]
pub struct Failure {
    /// 1-based. `None` if the file or its policy could not be loaded.
    pub step: Option<usize>,
    pub line: Option<usize>,
    pub expected: Vec<String>,
    pub actual: Vec<String>,
    pub error: Option<String>,
}

impl Failure {
    fn from_error(error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::default() }
    }
}

#[derive(Default)]
pub struct Runner {
    /// Overrides the policy that a scenario or its file specifies.
    pub policy_override: Option<Origin>,
    /// Only scenarios whose name contains this substring are run. The match is case-insensitive.
    pub name_filter: String,
    pub collects_coverage: bool,
    /// Cache of compiled policies, each with its load-time faults.
    pub scripts: HashMap<Origin, (Rc<Script>, Vec<Fault>)>,
}

impl Runner {
    pub fn run_file(&mut self, path: &Path) -> Vec<ScenarioResult> {
        let build_result = |scenario: String, failures: Vec<Failure>| ScenarioResult {
            file: path.display().to_string(),
            scenario,
            passed: failures.is_empty(),
            failures,
        };
        let file = match ScenarioFile::from_path(path) {
            Ok(file) => file,
            Err(error) => return vec![build_result(String::new(), vec![Failure::from_error(format!("{error:#}"))])],
        };
        let (mut results, filter) = (Vec::new(), self.name_filter.to_lowercase());
        for scenario in file.scenarios.iter().filter(|scenario| scenario.name.to_lowercase().contains(&filter)) {
            let default_host = scenario.hosts.is_empty().then_some(hosts::ALL[0].name);
            for host in scenario.hosts.iter().map(String::as_str).chain(default_host) {
                let failures = hosts::find_by_name(host).map_or_else(
                    |error| vec![Failure::from_error(error)],
                    |host| self.run_scenario(&file, scenario, host),
                );
                let name = &scenario.name;
                results.push(build_result(
                    if scenario.hosts.len() > 1 { format!("{name} [{host}]") } else { name.clone() },
                    failures,
                ));
            }
        }
        results
    }

    pub fn compute_coverage(&self) -> Coverage {
        Coverage::from_scripts(&Vec::from_iter(self.scripts.values().map(|(script, _)| &**script)))
    }

    fn run_scenario(&mut self, file: &ScenarioFile, scenario: &Scenario, host: &Host) -> Vec<Failure> {
        let origin = self.policy_override.clone().unwrap_or_else(|| file.resolve_policy(scenario));
        let (script, faults) = self.scripts.entry(origin).or_insert_with_key(|origin| {
            let script = Script::load_with_options(
                origin,
                DebugOptions { enable_print: true, collect_coverage: self.collects_coverage },
            );
            let faults = script.take_faults();
            (Rc::new(script), faults)
        });
        if !faults.is_empty() {
            return faults.iter().map(Failure::from_error).collect();
        }

        let (mut simulator, mut failures) =
            (Simulator::new(build_watcher(scenario, host, Rc::clone(script))), Vec::new());
        for (index, step) in scenario.steps.iter().enumerate() {
            let outcome = simulator.execute_step(step.get_ref());
            let auxiliary_lines =
                simulator.render_auxiliary_lines(step.get_ref(), outcome.as_deref().unwrap_or_default());
            let with_location =
                |failure| Failure { step: Some(index + 1), line: Some(file.get_line_number(step)), ..failure };
            // After a fault the standard policy is the fallback, so later results would be misleading.
            if let Some(fault) = simulator.faults.first() {
                failures.push(with_location(Failure::from_error(fault)));
                // An aborted function stays disabled, which must not make a later scenario pass.
                if script.has_blocked_call_sites() {
                    faults.push(fault.clone());
                }
                break;
            }
            failures.extend(check_expectations(step.get_ref(), outcome, auxiliary_lines).map(with_location));
        }
        failures
    }
}

fn build_watcher(scenario: &Scenario, host: &Host, script: Rc<Script>) -> Watcher {
    let mut session = Session {
        id: scenario.id.clone().unwrap_or(SESSION_ID.into()),
        cwd: scenario.cwd.clone(),
        model: scenario.model.clone(),
        window: scenario.window.get(),
        compact_at: scenario.compact_at.filter(|point| *point > 0),
        subagent: scenario.subagent,
        observed: scenario.observed,
        unattended: scenario.unattended,
        agent_type: scenario.agent_type.clone(),
        ..host.create_session()
    };
    session.abilities.hold = scenario.can_hold.unwrap_or(session.abilities.hold);
    let mut watcher = Watcher::new(session, script);
    let history = &mut watcher.state.history;
    (history.compactions, history.stats.spent, history.stats.cost) =
        (scenario.compactions, scenario.spent, scenario.cost);
    history.stats.quota = scenario.quota.clone().unwrap_or_default();
    watcher
}

fn check_expectations(
    step: &Step,
    outcome: Result<Vec<Effect>>,
    auxiliary_lines: Vec<(&'static str, String)>,
) -> Option<Failure> {
    let Step { reply, error, restored, footer, parent, .. } = step;
    let expected_fields =
        [("reply", reply), ("error", error), ("restored", restored), ("footer", footer), ("parent", parent)];
    let expected_fields = expected_fields.into_iter().filter_map(|(name, text)| Some((name, text.clone()?)));
    let expected: Vec<_> =
        step.expect.iter().map(|(name, text)| (name.as_str(), text.clone())).chain(expected_fields).collect();

    let checks_tool_result = step.reply.is_some() || step.error.is_some();
    let describe_effect = |effect| match effect {
        Effect::Act(action) => Some((action.name(), action.text())),
        Effect::Reply(text) if checks_tool_result => Some(("reply", text)),
        _ => None,
    };
    let mut actual: Vec<_> = match outcome {
        Ok(effects) => {
            // A refusal is both an action and the call's error. A step may expect either or both.
            let refusal = effects.iter().find_map(|effect| match effect {
                Effect::Act(Action::Refuse(reason)) => Some(reason.clone()),
                _ => None,
            });
            let expects_refusal = expected.iter().any(|(name, _)| *name == "refuse");
            let actions = effects
                .into_iter()
                .filter_map(describe_effect)
                .filter(|(name, _)| *name != "refuse" || expects_refusal);
            actions
                .chain(refusal.filter(|_| checks_tool_result || !expects_refusal).map(|reason| ("error", reason)))
                .collect()
        }
        Err(error) => vec![("error", format!("{error:#}"))],
    };
    actual.extend(auxiliary_lines);

    // `*` is the only wildcard: a `?` in a reminder matches literally.
    let matches_pattern = |(expected, actual): (&(&str, String), &(&str, String))| {
        expected.0 == actual.0 && WildMatchPattern::<'*', '\0'>::new(&expected.1).matches(&actual.1)
    };
    let format_entries = |list: &[(&str, String)]| {
        list.iter().map(|(name, text)| format!("{name} = {}", serde_json::json!(text))).collect()
    };
    let passed = expected.len() == actual.len() && expected.iter().zip(&actual).all(matches_pattern);
    (!passed).then(|| Failure {
        expected: format_entries(&expected),
        actual: format_entries(&actual),
        ..Failure::default()
    })
}
