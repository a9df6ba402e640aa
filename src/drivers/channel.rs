//! The `send` action: passes an event to a user-configured command without blocking the agent.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use wait_timeout::ChildExt;

use super::journal;
use super::mailbox::Mailbox;
use super::warning_markers::WarningMarkers;
use crate::config::Config;
use crate::engine::{ShownWarnings, Watcher};
use crate::system::{self, ProcessTree};
use crate::watch::{Millis, Session};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// The JSON object written to the command's stdin.
#[derive(Serialize)]
struct ChannelMessage<'a> {
    channel: &'a str,
    text: &'a str,
    session: &'a Session,
    tokens: Option<u64>,
    percent: Option<f64>,
    /// Epoch seconds.
    at: u64,
}

/// The JSON that the command of `channel` gets on its standard input.
pub fn format_message(channel: &str, text: &str, watcher: &Watcher, now: Millis) -> serde_json::Result<String> {
    let session = &watcher.get_corrected_session();
    let (tokens, percent) = watcher.get_latest_reading().map(|reading| (reading.tokens, reading.percent)).unzip();
    serde_json::to_string(&ChannelMessage { channel, text, session, tokens, percent, at: now / 1_000 })
}

/// Starts the command of `channel` in a detached process, and does not wait for it.
pub fn send_message(config: &Config, channel: &str, message: &str, session: &Session) -> Result<()> {
    let Some(command) = config.channels.get(channel).filter(|command| !command.is_empty()) else {
        bail!("list its command under `[channels]` in `{}`", Config::get_path()?.display());
    };
    // A write to a file never blocks, unlike a write to a pipe.
    let mut input = tempfile::tempfile()?;
    input.write_all(format!("{message}\n").as_bytes())?;
    input.rewind()?;
    let mut supervisor = Command::new(std::env::current_exe()?);
    supervisor
        .args(["run-channel", "--", &session.host, &session.id, &Mailbox::for_user(session).name, channel])
        .args(command);
    let mut child = system::spawn_detached(supervisor.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()))?;
    // Reap the child: the long-running `watch` command would accumulate zombies.
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// Runs `command` with this process's stdin. On failure, posts a warning to `mailbox`.
pub fn supervise_command(session: &Session, mailbox: &str, channel: &str, command: &[String]) -> Result<()> {
    let Err(error) = run_command(command) else { return Ok(()) };
    let topic = format!("{channel} {}", error.root_cause());
    let text = format!("the channel `{channel}` failed: {error:#}");
    let warning = WarningMarkers { scope: mailbox.into() }.format_warning_once(&topic, &text);
    journal::append_messages(session, true, &warning);
    warning.map_or(Ok(()), |warning| Mailbox { name: mailbox.into() }.post_message(&warning))
}

fn run_command(command: &[String]) -> Result<()> {
    let (program, arguments) = command.split_first().context("the command is empty")?;
    let stderr_file = tempfile::tempfile()?;
    let spawn = || {
        let mut command = Command::new(which::which(program)?);
        anyhow::Ok(ProcessTree::spawn(command.args(arguments).stderr(stderr_file.try_clone()?))?)
    };
    let mut tree = spawn().with_context(|| format!("cannot run `{program}`"))?;
    let Some(status) = tree.root.wait_timeout(COMMAND_TIMEOUT)? else {
        tree.kill()?;
        tree.root.wait()?;
        bail!("`{program}` timed out after {} s", COMMAND_TIMEOUT.as_secs());
    };
    if status.success() {
        return Ok(());
    }
    let failure = anyhow::anyhow!("`{program}` failed with {status}");
    Err(match read_first_line(stderr_file) {
        Some(line) => failure.context(line),
        None => failure,
    })
}

fn read_first_line(mut file: File) -> Option<String> {
    file.rewind().ok()?;
    BufReader::new(file.take(300)).lines().next()?.ok().filter(|line| !line.trim().is_empty())
}
