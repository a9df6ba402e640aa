use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::config::{self, Config};
use crate::drivers::journal;
use crate::hosts::{self, Diagnostic, Host};
use crate::install::{InstallStatus, Installation};
use crate::policy::PolicySelection;
use crate::watch::{Millis, human};
use crate::{files, terminal};

const MAX_JOURNAL_LINES: usize = 5;
const MAX_JOURNAL_AGE: Millis = 7 * 24 * 3_600_000;

pub fn run() -> Result<ExitCode> {
    let (mut report, directory) = (DoctorReport::default(), std::env::current_dir()?);
    let installations = hosts::ALL.iter().map(|host| host.get_installation()).collect::<Result<Vec<_>>>()?;
    let conditions = Vec::from_iter(installations.iter().map(Installation::get_status));
    let is_any_installed = conditions.iter().any(|condition| *condition != InstallStatus::Absent);
    for ((host, installation), condition) in hosts::ALL.iter().zip(&installations).zip(&conditions) {
        report.check_host(host, installation, condition, is_any_installed);
        for finding in (host.diagnose_installation)(condition, &directory)? {
            match finding {
                Diagnostic::Note(note) => report.add_line("  note:", note),
                Diagnostic::Problem { problem, fix } => report.add_problem(problem, fix),
            }
        }
    }
    report.check_policy(&directory);
    report.check_config()?;
    report.add_journal_entries();
    report.text += &match report.problem_count {
        0 => "\nNo problems found.\n".into(),
        count => format!("\nProblems found: {count}\n"),
    };
    super::write_stdout(&terminal::escape_multiline(&report.text))?;
    Ok(super::to_exit_code(report.problem_count == 0))
}

#[derive(Default)]
struct DoctorReport {
    text: String,
    problem_count: usize,
}

impl DoctorReport {
    fn add_line(&mut self, label: &str, text: impl AsRef<str>) {
        self.text += &format!("{label:<12} {}\n", text.as_ref());
    }

    fn add_problem(&mut self, problem: impl AsRef<str>, fix: impl AsRef<str>) {
        self.problem_count += 1;
        self.add_line("  problem:", problem);
        self.add_line("  fix:", fix);
    }

    /// If `is_any_installed`, a host without an installation is reported as a note, not as a problem.
    fn check_host(
        &mut self,
        host: &Host,
        installation: &Installation,
        condition: &InstallStatus,
        is_any_installed: bool,
    ) {
        let program = installation.find_host_executable();
        let location = program.as_ref().map_or("not on PATH".into(), |path| format!("found at {}", path.display()));
        self.add_line(
            host.name,
            format!("{location}, {}", if *condition == InstallStatus::Absent { "not installed" } else { "installed" }),
        );

        let install_hint = format!("run `token-aware install {}`", host.name);
        if let Err(error) = installation.check_host_version() {
            return match condition {
                InstallStatus::Absent if is_any_installed => self.add_line("  note:", error.to_string()),
                _ => self.add_problem(error.to_string(), format!("upgrade it, then {install_hint}")),
            };
        }
        match (installation.get_removal_commands(), condition) {
            (_, InstallStatus::Absent) if program.is_none() => {}
            (Err(error), _) => self.add_problem(format!("{error:#}"), format!("fix the file, then {install_hint}")),
            (_, InstallStatus::Absent) if is_any_installed => {
                self.add_line("  note:", format!("to connect it, {install_hint}"))
            }
            (_, InstallStatus::Absent) => self.add_problem("it does not have the two tools", install_hint),
            (_, InstallStatus::Outdated) => self.add_problem(
                "the installation is incomplete, disabled, modified, or from another release",
                install_hint,
            ),
            (_, InstallStatus::StaleProgram) => {
                let binary_path = installation.program.path.display();
                self.add_problem(
                    format!("it runs `{binary_path}`, which is missing or differs from this program"),
                    install_hint,
                )
            }
            (_, InstallStatus::Current) => {}
        }
    }

    fn check_policy(&mut self, directory: &Path) {
        let selection = PolicySelection::resolve_for_directory(directory);
        self.add_line("policy", format!("{} ({})", selection.origin, selection.reason));
        if let Some(warning) = selection.warning {
            self.add_problem(warning, "run `token-aware policy trust`");
        }
        let findings = super::policy::collect_findings(&selection.origin);
        for fault in findings.faults {
            self.add_problem(fault.to_string(), "fix the policy; `token-aware policy check` shows the source location");
        }
        // `check_config` reports a config file that fails to load.
        let Ok(config) = Config::load() else { return };
        for channel in findings.channels.iter().filter(|channel| !config.channels.contains_key(*channel)) {
            let problem = format!("it sends to the channel `{channel}`, which the config does not have");
            self.add_problem(problem, "list its command under `[channels]` in config.toml");
        }
    }

    fn check_config(&mut self) -> Result<()> {
        let path = Config::get_path()?;
        self.add_line(
            "config",
            format!("{}{}", path.display(), if path.exists() { "" } else { " (not there; none is needed)" }),
        );
        match Config::load() {
            Err(error) => self.add_problem(format!("{error:#}"), "fix the file; until then the defaults apply"),
            Ok(config) => {
                for (name, command) in &config.channels {
                    if command.first().is_none_or(|program| which::which(program).is_err()) {
                        self.add_problem(
                            format!("the command of the channel `{name}` is not found"),
                            "give the program's full path",
                        );
                    }
                }
            }
        }
        self.check_writable("state", "kept in", &config::get_state_directory()?);
        if config::is_telemetry_enabled() {
            self.check_writable("telemetry", "on, snapshots go to", &config::get_telemetry_directories()?[0]);
        } else {
            self.add_line(
                "telemetry",
                format!("off; set {}=1 to watch sessions from outside", config::TELEMETRY_ENV_VARS[0]),
            );
        }
        Ok(())
    }

    /// Journal entries describe past events, so they do not increment `problem_count`.
    fn add_journal_entries(&mut self) {
        let (entries, now) = (journal::read_entries(), config::get_time_millis());
        let recent_entries = || entries.iter().rev().filter(|entry| now.saturating_sub(entry.at) < MAX_JOURNAL_AGE);
        for (label, is_problem) in [("warnings", true), ("messages", false)] {
            let latest = recent_entries().filter(|entry| entry.is_problem == is_problem).take(MAX_JOURNAL_LINES);
            for (index, entry) in latest.enumerate() {
                let age = human::format_duration(now.saturating_sub(entry.at) as f64 / 1_000.0);
                let text = entry.text.trim_start_matches("token-aware: ");
                let line = format!("{age} ago, {} session {}: {text}", entry.host, entry.session);
                self.add_line(if index == 0 { label } else { "" }, terminal::escape_line(&line));
            }
        }
    }

    fn check_writable(&mut self, label: &str, description: &str, directory: &Path) {
        self.add_line(label, format!("{description} {}", directory.display()));
        // Probes the nearest existing ancestor, so that no directory is created.
        let existing_ancestor = directory.ancestors().find(|part| part.exists()).unwrap_or(directory);
        if let Err(error) = files::write_temp_file(&existing_ancestor.join("probe"), "probe") {
            self.add_problem(
                format!("cannot write in `{}`: {error}", existing_ancestor.display()),
                "make it a directory that you can write to",
            );
        }
    }
}
