//! `token-aware session`: the user's view of recorded sessions. It reads only the hosts' logs.

mod catalog;
mod history;
mod list;
mod show;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;

use self::history::SessionHistory;
use crate::terminal;

/// List recorded sessions, see what their compactions dropped, or move a task to another session
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  token-aware session list
  token-aware session show cc-4f2a1b
  token-aware session export > task.md")]
pub enum Command {
    /// List this project's sessions, newest first
    #[command(after_help = "Example:\n  token-aware session list --all")]
    List {
        /// List the sessions of every project
        #[arg(long)]
        all: bool,
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show the note, the pins, the delivered notices, and what each compaction dropped
    #[command(after_help = "Example:\n  token-aware session show cc-4f2a1b --json")]
    Show {
        /// A session id, a short id or the path of a log [default: this project's newest session]
        target: Option<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the pins, the note, the edited files and the prompts, worded for a fresh agent
    #[command(after_help = "Example:\n  token-aware session export cc-4f2a1b > task.md")]
    Export {
        /// A session id, a short id or the path of a log [default: this project's newest session]
        target: Option<String>,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let is_for_reading = matches!(self, Self::List { json: false, .. } | Self::Show { json: false, .. });
        let mut output = Output {
            stdout: BufWriter::new(io::stdout()),
            escapes_controls: is_for_reading || io::stdout().is_terminal(),
        };
        let read_history = |target: Option<String>| SessionHistory::read(catalog::resolve_target(target.as_deref())?);
        match self {
            Self::List { all, json } => list::write_list(all, json, &mut output)?,
            Self::Show { target, json: true } => show::write_json(&read_history(target)?, &mut output)?,
            Self::Show { target, json: false } => show::write_text(&read_history(target)?, &mut output)?,
            Self::Export { target } => writeln!(output, "{}", read_history(target)?.format_export())?,
        }
        output.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Standard output. With `escapes_controls`, each write must be whole UTF-8 characters.
struct Output {
    stdout: BufWriter<io::Stdout>,
    escapes_controls: bool,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.escapes_controls {
            return self.stdout.write(bytes);
        }
        self.stdout.write_all(terminal::escape_multiline(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

/// The start of `text`, on one line of at most `max_chars` characters.
fn format_preview(text: &str, max_chars: usize) -> String {
    let line = Vec::from_iter(text.split_whitespace().take(max_chars)).join(" ");
    let is_cut = line.chars().nth(max_chars).is_some();
    if is_cut { line.chars().take(max_chars - 1).chain(['…']).collect() } else { line }
}
