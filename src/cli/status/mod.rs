mod entry;
mod table;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use entry::print_json;
pub use entry::{StatusEntry, format_lookup_error};

use crate::policy::{Origin, Script};
use crate::telemetry::{SnapshotIndex, Target, TargetLookup};
use crate::watch::view::Reading;
use crate::watch::{Line, Millis, Policy, human};
use crate::{config, hosts, terminal};

/// Print sessions' usage, from the snapshots that they leave with telemetry on
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  token-aware status cc-4f2a1b pi-99ff01\n  token-aware status --all")]
pub struct Args {
    /// A session id or a comrade id [default: the calling session, else the newest]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// A table of every live session, nearest to a compaction first
    #[arg(long, conflicts_with = "targets")]
    all: bool,
    /// With --all: stale and ended sessions too
    #[arg(long, requires = "all")]
    inactive: bool,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let (index, now, mut out) =
            (SnapshotIndex::open()?, config::get_time_millis(), BufWriter::with_capacity(1 << 16, io::stdout().lock()));
        if self.all {
            table::print_sessions(index.load_all(), self.inactive, self.json, now, &mut out)?;
        } else {
            let targets = resolve_targets(&self.targets, &index);
            let lookups: Vec<_> =
                targets.iter().map(|target| (target.raw_text.as_str(), index.look_up_target(target))).collect();
            if self.json {
                print_json(lookups.iter().map(|(target, lookup)| StatusEntry::new(target, lookup, now)), &mut out)?;
            } else {
                print_lines(&lookups, now, &mut out)?;
            }
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Parses `names`. If it is empty, defaults to the calling session, then to the most recently updated one.
pub fn resolve_targets(names: &[String], index: &SnapshotIndex) -> Vec<Target> {
    let parse_target = |name: &String| Target::new(name, hosts::ALL.iter().map(|host| host.short_id));
    if !names.is_empty() {
        return names.iter().map(parse_target).collect();
    }
    let find_newest_id =
        || Some(index.load_all().iter().max_by(|a, b| a.compare_update_time(b))?.snapshot.session_id.clone());
    get_calling_session_id().or_else(find_newest_id).iter().map(parse_target).collect()
}

/// The ID of the session whose shell spawned this process, from the environment.
fn get_calling_session_id() -> Option<String> {
    let host_variables = hosts::ALL.iter().filter_map(|host| host.session_variable);
    [config::COMRADE_ID_ENV_VAR].into_iter().chain(host_variables).find_map(config::get_env_var)
}

fn print_lines(lookups: &[(&str, TargetLookup)], now: Millis, out: &mut impl Write) -> io::Result<()> {
    // Scripts parse these lines, so they are always formatted by the standard policy.
    let standard = Script::from_origin(&Origin::STANDARD);
    for (target, lookup) in lookups {
        let label = if lookups.len() > 1 { format!("{target}: ") } else { String::new() };
        let line = match lookup {
            TargetLookup::Unique(file) => file.snapshot.get_usage().map(|usage| {
                let reading = Reading {
                    tokens: usage.used_tokens,
                    window: usage.window_size,
                    percent: usage.percent,
                    ..Reading::default()
                };
                let age = file
                    .snapshot
                    .get_age_seconds(now)
                    .map_or("age unknown".into(), |age| format!("{} old", human::format_duration(age)));
                format!("{} | snapshot {age}", standard.format_line(Line::Status(&reading)))
            }),
            _ => None,
        };
        writeln!(
            out,
            "{}",
            terminal::escape_line(&format!("{label}{}", line.unwrap_or_else(|| format_lookup_error(lookup))))
        )?;
    }
    if lookups.is_empty() {
        writeln!(out, "{}", format_lookup_error(&TargetLookup::NotFound))?;
    }
    Ok(())
}
