use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::replay::PlaybackArgs;
use crate::config;
use crate::log::Recording;
use crate::policy::Origin;
use crate::replay::{DEMO_LOG, Options};
use crate::watch::NoteText;

const DEMO_MILESTONES: [&str; 3] = ["50", "75 commit what works", "95 refresh the note"];
const DEMO_NOTE: &str = "Goal: port the lexer. Plan: 1 tokens, 2 strings, 3 comments, 4 cargo test.";

/// Play a bundled session through the real engine and policy; needs no host
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  token-aware demo\n  token-aware demo --policy handoff")]
pub struct Args {
    #[command(flatten)]
    playback: PlaybackArgs,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let mut playback = self.playback;
        let policy_name = playback.policy.clone().or_else(|| config::get_env_var(config::POLICY_ENV_VAR));
        let mut options = Options::default();
        if playback.thresholds.is_empty() && policy_name.is_none() {
            playback.thresholds = DEMO_MILESTONES.into_iter().map(str::parse).collect::<Result<_>>()?;
            options.note = Some(NoteText::new(DEMO_NOTE)?);
        }
        if !playback.json {
            writeln!(
                io::stdout(),
                "A synthetic session on a 200k window. The agent has called token_watch, and receives these notices:\n"
            )?;
        }
        let origin = policy_name.map_or(Origin::STANDARD, |name| Origin::from_name(&name, Path::new("")));
        playback.run_replay(Recording::new(DEMO_LOG.as_bytes(), Path::new("demo")), &origin, options, |_| Ok(()))
    }
}
