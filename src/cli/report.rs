use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

use super::output::OutputFormat;
use crate::context::RestoreLimits;
use crate::policy::{Origin, Script, list};
use crate::replay::{Options, RESTORE_POLICY};
use crate::report::{self, ReportQuery, ReportView};
use crate::watch::{Limits, Milestone, Milestones, Millis, Policy, Session};
use crate::{config, hosts, scenario};

const PROGRESS_DELAY: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Show what your past compactions dropped, and what each policy would have restored and said
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  token-aware report
  token-aware report --since 30d --policy standard --policy handoff,spike --svg report.svg")]
pub struct Args {
    /// Session logs, or directories of them [default: each host's own]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Count only this recent a span, such as 30d or 12h
    #[arg(long, value_name = "SPAN", value_parser = scenario::parse_duration)]
    since: Option<Millis>,
    /// A path, a shipped name or a list of layers; repeat it for more rows [default: the active one, and restore]
    #[arg(long = "policy", value_name = "POLICY")]
    policies: Vec<String>,
    /// Assume a watch with this milestone, as 'PCT[%] [REMINDER]'; repeatable [default: only a policy starts one]
    #[arg(short = 't', long = "threshold", value_name = "SPEC")]
    thresholds: Vec<Milestone>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also draw the screen
    #[arg(long, value_name = "OUT")]
    svg: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(missing) = self.paths.iter().find(|path| !path.exists()) {
            anyhow::bail!("path `{}` does not exist", missing.display());
        }

        let active_policy = super::replay::resolve_origin(None)?;
        let is_restoring = is_restoring(&active_policy);
        let mut policies = Vec::from_iter(self.policies.iter().map(|name| Origin::from_name(name, Path::new(""))));
        if policies.is_empty() {
            policies.push(list::expand_include_list(active_policy));
            if policies[0].to_string() != RESTORE_POLICY {
                policies.push(Origin::from_name(RESTORE_POLICY, Path::new("")));
            }
        }
        let is_unwatched = self.thresholds.is_empty();
        let options = Options { is_unwatched, milestones: Milestones::new(self.thresholds)?, ..Options::default() };
        let query = ReportQuery {
            policies,
            options,
            since: self.since.map_or(0, |span| config::get_time_millis().saturating_sub(span)),
        };

        let search_paths = if self.paths.is_empty() { report::get_default_log_paths()? } else { self.paths.clone() };
        let sources = report::find_sources(&search_paths, !self.paths.is_empty(), query.since);
        let (total_bytes, bytes_read) = (sources.iter().map(|source| source.size_bytes).sum(), AtomicU64::new(0));
        let summary = std::thread::scope(|scope| {
            let (_done_sender, done) = mpsc::channel();
            scope.spawn(|| show_progress(done, &bytes_read, total_bytes));
            report::summarise_sources(sources, &query, &bytes_read)
        })?;

        let screen = ReportView::new(&summary, is_restoring);
        if summary.sessions == 0 {
            eprintln!("{}", format_no_logs_message(&search_paths, summary.skipped, self.since.is_some()));
        } else if let Some(path) = &self.svg {
            OutputFormat::SVG.write_file(path, report::render_svg(&screen))?;
        }
        if self.json {
            writeln!(io::stdout(), "{}", serde_json::to_string(&summary)?)?;
        } else if summary.sessions > 0 {
            write!(anstream::stdout(), "{screen}")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether the policy restores prompts or files in any host, in a session whose agent calls no tool of ours.
pub fn is_restoring(origin: &Origin) -> bool {
    let (script, watched) = (Script::from_origin(origin), super::policy::has_auto_watch(origin));
    let mut sessions = hosts::ALL.iter().map(|host| Session { watched, ..host.create_session() });
    sessions
        .any(|session| script.get_restore_limits(&session.with_limits(Limits::FALLBACK)) != RestoreLimits::default())
}

fn format_no_logs_message(search_paths: &[PathBuf], skipped_count: u64, has_time_range: bool) -> String {
    let time_range = if has_time_range { " in the `--since` range" } else { "" };
    let skipped = if skipped_count > 0 { format!(" Files without readings: {skipped_count}.") } else { String::new() };
    let path_list = String::from_iter(
        search_paths.iter().map(|path| format!("\n  {}", crate::terminal::escape_line(&path.to_string_lossy()))),
    );
    format!("No session logs{time_range} were found.{skipped} Searched paths:{path_list}")
}

/// Returns when the sender of `done` is dropped.
fn show_progress(done: Receiver<()>, bytes_read: &AtomicU64, total_bytes: u64) {
    let is_running_after = |timeout| done.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
    if !io::stderr().is_terminal() || !is_running_after(PROGRESS_DELAY) {
        return;
    }
    let format_line = |read: u64| format!("Reading the logs: {} of {} MB", read / 1_000_000, total_bytes / 1_000_000);
    loop {
        eprint!("\r{}", format_line(bytes_read.load(Relaxed)));
        if !is_running_after(PROGRESS_INTERVAL) {
            return eprint!("\r{}\r", " ".repeat(format_line(total_bytes).len()));
        }
    }
}
