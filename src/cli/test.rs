use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::OutputFormat;
use crate::policy::{CoverageGaps, Origin, PROJECT_POLICY, find_project_root};
use crate::scenario::{self, Failure, Runner, ScenarioResult};
use crate::terminal;

/// Run scenario files against a policy, on a virtual clock
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  token-aware test .token-aware\n  token-aware test team.test.toml --policy terse")]
pub struct Args {
    /// Scenario files, or directories of them [default: this project's .token-aware]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A path or a shipped name; beats the policy that the files name
    #[arg(long)]
    policy: Option<String>,
    /// Run only the scenarios with this in their name
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// List the functions and lines of the policy that no scenario ran
    #[arg(long)]
    coverage: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let policy_override = self.policy.map(|name| Origin::from_name(&name, Path::new("")));
        let filter = self.filter.unwrap_or_default();
        let mut runner =
            Runner { policy_override, name_filter: filter, collects_coverage: self.coverage, ..Runner::default() };
        let mut verdicts = Vec::new();
        let paths = if self.paths.is_empty() { vec![find_project_policy_directory()?] } else { self.paths };
        for path in &paths {
            verdicts.extend(scenario::find_scenario_files(path)?.iter().flat_map(|file| runner.run_file(file)));
        }
        ensure!(!verdicts.is_empty(), "no scenario has `{}` in its name", runner.name_filter);
        if let Some(path) = &self.junit {
            let xml = scenario::render_junit_xml(&verdicts, |verdict| {
                terminal::escape_multiline(&format_failures(verdict)).into()
            })?;
            OutputFormat::JUNIT.write_file(path, xml)?;
        }

        let failed_count = verdicts.iter().filter(|verdict| !verdict.passed).count();
        let passed_count = verdicts.len() - failed_count;
        let gaps = if self.coverage { runner.compute_coverage().find_gaps() } else { Vec::new() };
        let text = if self.json {
            let mut json = serde_json::json!({ "passed": passed_count, "failed": failed_count, "scenarios": verdicts });
            if self.coverage {
                json["coverage"] = serde_json::json!(gaps);
            }
            json.to_string()
        } else {
            let lines =
                String::from_iter(verdicts.iter().map(format_result).chain(gaps.iter().map(format_coverage_gaps)));
            format!("{}{passed_count} passed, {failed_count} failed", terminal::escape_multiline(&lines))
        };
        super::write_stdout(&format!("{text}\n"))?;
        Ok(super::to_exit_code(failed_count == 0))
    }
}

fn find_project_policy_directory() -> Result<PathBuf> {
    let current_directory = std::env::current_dir()?;
    let root = find_project_root(&current_directory).with_context(|| {
        format!("name a scenario file or a directory: there is no `{PROJECT_POLICY}` here or above")
    })?;
    Ok(pathdiff::diff_paths(root, &current_directory).unwrap_or_default().join(PROJECT_POLICY).with_file_name(""))
}

fn format_result(verdict: &ScenarioResult) -> String {
    let ScenarioResult { file, scenario, passed, .. } = verdict;
    let title = if scenario.is_empty() { file.clone() } else { format!("{file}: {}", terminal::escape_line(scenario)) };
    format!("{} {title}\n{}", if *passed { "ok  " } else { "FAIL" }, format_failures(verdict))
}

fn format_coverage_gaps(CoverageGaps { policy, lines, lines_not_run, functions_not_run }: &CoverageGaps) -> String {
    let format_list =
        |kind: &str, items: &[String]| (!items.is_empty()).then(|| format!("  {kind} not run: {}\n", items.join(", ")));
    let line_numbers = Vec::from_iter(lines_not_run.iter().map(usize::to_string));
    let details = String::from_iter(
        [format_list("functions", functions_not_run), format_list("lines", &line_numbers)].into_iter().flatten(),
    );
    format!("coverage of {policy}: {} of {lines} lines\n{details}", lines - lines_not_run.len())
}

fn format_failures(verdict: &ScenarioResult) -> String {
    verdict.failures.iter().map(|failure| format_failure(&verdict.file, failure)).collect()
}

fn format_failure(file: &str, failure: &Failure) -> String {
    let location = failure
        .step
        .zip(failure.line)
        .map(|(step, line)| format!("  step {step} ({file}:{line})\n"))
        .unwrap_or_default();
    let format_list =
        |items: &[String]| if items.is_empty() { "silence".into() } else { items.join("\n              ") };
    match &failure.error {
        Some(error) => format!("{location}    {}\n", error.trim_end().replace('\n', "\n    ")),
        None => format!(
            "{location}    expected: {}\n    actual:   {}\n",
            format_list(&failure.expected),
            format_list(&failure.actual)
        ),
    }
}
