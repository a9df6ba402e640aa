use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::output::OutputFormat;
use crate::log::Recording;
use crate::policy::{DebugOptions, Origin, PolicySelection, Script};
use crate::replay::{Chart, Frame, Options, replay_recording};
use crate::scenario::Recorder;
use crate::terminal;
use crate::watch::{Effect, Milestone, Milestones, human};

/// Show what a policy would have said in a recorded session
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  token-aware replay session.jsonl --policy handoff --compact-at 167000
  token-aware replay session.jsonl -t 50 -t '80% commit what works' --svg usage.svg")]
pub struct Args {
    /// A session log of any host
    file: PathBuf,
    /// The context window in tokens [default: from the log and its model]
    #[arg(long, value_name = "N")]
    window: Option<NonZeroU64>,
    /// The size in tokens at which the host compacts; 0 for never [default: as a live session would assume]
    #[arg(long, value_name = "N")]
    compact_at: Option<u64>,
    /// Also write a scenario that expects what the policy does in this session
    #[arg(long, value_name = "OUT")]
    to_scenario: Option<PathBuf>,
    #[command(flatten)]
    playback: PlaybackArgs,
}

#[derive(clap::Args)]
pub struct PlaybackArgs {
    /// A path or a shipped name
    #[arg(long)]
    pub policy: Option<String>,
    /// A milestone, as 'PCT[%] [REMINDER]'; repeatable [default: the policy's]
    #[arg(short = 't', long = "threshold", value_name = "SPEC")]
    pub thresholds: Vec<Milestone>,
    /// Print a JSON object a line, one for each action
    #[arg(long)]
    pub json: bool,
    /// Also draw usage over time
    #[arg(long, value_name = "OUT")]
    svg: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        self.replay_file().with_context(|| format!("cannot replay `{}`", self.file.display()))
    }

    fn replay_file(&self) -> Result<ExitCode> {
        let (recording, origin) = (Recording::open(&self.file)?, resolve_origin(self.playback.policy.as_deref())?);
        let options = Options { window: self.window.map(u64::from), compact_at: self.compact_at, ..Options::default() };
        let Some(path) = &self.to_scenario else {
            return self.playback.run_replay(recording, &origin, options, |_| Ok(()));
        };

        let mut recorder =
            Recorder::new(Rc::new(Script::from_origin(&origin)), Milestones::new(self.playback.thresholds.clone())?);
        self.playback.run_replay(recording, &origin, options, |frame| recorder.record_frame(frame))?;
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let policy = format_relative_origin(&origin, &canonicalize_parent(path)?)?;
        OutputFormat::SCENARIO.write_file(path, recorder.into_toml("a recorded session", &policy))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Formats `origin` for a scenario file in `directory`: paths are relative and use `/` on every platform.
fn format_relative_origin(origin: &Origin, directory: &Path) -> Result<String> {
    Ok(match origin {
        Origin::List(origins) => {
            origins.iter().map(|it| format_relative_origin(it, directory)).collect::<Result<Vec<_>>>()?.join(",")
        }
        Origin::File(path) => {
            let path = canonicalize_parent(path)?.join(path.file_name().unwrap_or_default());
            pathdiff::diff_paths(&path, directory).unwrap_or(path).to_string_lossy().replace(MAIN_SEPARATOR, "/")
        }
        _ => origin.to_string(),
    })
}

/// The parent directory of `file`, with `..` components and symlinks resolved.
fn canonicalize_parent(file: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(std::path::absolute(file)?.parent().unwrap_or(file))
}

/// Resolves `name`, or, if it is `None`, the policy that applies in the current directory.
pub fn resolve_origin(name: Option<&str>) -> Result<Origin> {
    if let Some(name) = name {
        return Ok(Origin::from_name(name, Path::new("")));
    }
    let selection = PolicySelection::resolve_for_directory(&std::env::current_dir()?);
    selection.warning.iter().for_each(|warning| eprintln!("warning: {}", terminal::escape_line(warning)));
    Ok(selection.origin)
}

impl PlaybackArgs {
    pub fn run_replay(
        &self,
        recording: Recording,
        origin: &Origin,
        options: Options,
        mut on_frame: impl FnMut(&Frame) -> Result<()>,
    ) -> Result<ExitCode> {
        let options = Options { milestones: Milestones::new(self.thresholds.clone())?, ..options };
        let (mut out, mut chart) = (BufWriter::new(io::stdout().lock()), self.svg.as_ref().map(|_| Chart::default()));
        let (mut reading_count, mut compaction_count, mut peak_tokens) = (0, 0, 0);
        let script =
            Rc::new(Script::load_with_options(origin, DebugOptions { enable_print: true, collect_coverage: false }));
        let handle_frame = |frame: &Frame| {
            if reading_count == 0 && !self.json {
                writeln!(out, " turn   worked  usage  action")?;
            }
            (reading_count, compaction_count, peak_tokens) = (
                frame.reading.turn + 1,
                compaction_count + u64::from(frame.compaction_cause.is_some()),
                frame.reading.tokens.max(peak_tokens),
            );
            chart.iter_mut().for_each(|chart| chart.add_frame(frame));
            on_frame(frame)?;
            Ok(self.print_frame(frame, &mut out)?)
        };
        replay_recording(recording, script, &options, handle_frame)?;
        if !self.json {
            let (origin, peak) = (origin.to_string(), human::format_tokens(peak_tokens as f64));
            writeln!(
                out,
                "\nreadings: {reading_count}, compactions: {compaction_count}, peak: {peak} tokens, policy: {}",
                terminal::escape_line(&origin)
            )?;
        }
        if let Some((path, chart)) = self.svg.as_ref().zip(chart) {
            OutputFormat::SVG.write_file(path, chart.render())?;
        }
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }

    fn print_frame(
        &self,
        Frame { reading, working_time: worked, effects, .. }: &Frame,
        out: &mut impl Write,
    ) -> io::Result<()> {
        for effect in effects {
            let Effect::Act(action) = effect else { continue };
            let (turn, name, text) = (reading.turn, action.name(), action.text());
            if self.json {
                writeln!(
                    out,
                    "{}",
                    serde_json::json!({ "turn": turn, "tokens": reading.tokens, "action": name, "text": text })
                )?;
            } else {
                let (active_time, usage) =
                    (human::format_duration(*worked as f64 / 1_000.0), human::format_percent(reading.percent));
                writeln!(out, "{turn:>5}  {active_time:>7}  {usage:>5}  {name:<9} {}", terminal::escape_line(&text))?;
            }
        }
        Ok(())
    }
}
