//! The command-line interfaces of both binaries, with one module per command.

mod allocator;
mod demo;
mod doctor;
mod hook;
mod install;
mod metrics;
mod output;
mod policy;
mod replay;
mod report;
mod session;
mod status;
mod test;
mod trace;
mod watch;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

pub use allocator::{Allocator, create_allocator};
use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand};

use crate::drivers::{channel, mcp};
use crate::hosts::{self, Driver, Host};
use crate::policy::Fault;
use crate::terminal;
use crate::watch::Session;

/// Tells a coding agent how full its context is, under policies written in Rhai
#[derive(Parser)]
#[command(
    name = "token-aware",
    version,
    after_help = "\
Examples:
  token-aware demo            see what an agent would be told
  token-aware install         connect every agent found on this machine
  token-aware policy init     start a policy for this project, with a test"
)]
enum TokenAwareCli {
    /// Connect an agent, or each one found
    #[command(after_help = "Examples:\n  token-aware install\n  token-aware install pi --dry-run")]
    Install(install::Args),
    /// Disconnect an agent, or all of them
    #[command(after_help = "Example:\n  token-aware uninstall codex")]
    Uninstall(install::Args),
    /// Show what is installed, which policy applies, and what is wrong
    Doctor,
    Demo(demo::Args),
    #[command(subcommand)]
    Policy(policy::Command),
    Test(test::Args),
    Replay(replay::Args),
    Report(report::Args),
    #[command(subcommand)]
    Session(session::Command),
    #[command(flatten)]
    Observe(ObserverCommand),
    Metrics(metrics::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  token-aware completions fish > ~/.config/fish/completions/token-aware.fish")]
    Completions {
        shell: clap_complete::Shell,
    },
    Hook(hook::Args),
    /// Serve the two tools over MCP (hosts call this)
    Mcp,
}

/// Reads other sessions' context usage from their snapshots
#[derive(Parser)]
#[command(
    name = "claude-tokens",
    version,
    after_help = "Examples:\n  claude-tokens status cc-4f2a1b\n  claude-tokens watch --all"
)]
struct ClaudeTokensCli {
    #[command(subcommand)]
    command: ObserverCommand,
}

#[derive(Subcommand)]
enum ObserverCommand {
    Status(status::Args),
    Watch(watch::Args),
    /// The detached subprocess that runs the channel command for a policy's `send`.
    #[command(hide = true)]
    RunChannel {
        host: String,
        session: String,
        mailbox: String,
        channel: String,
        command: Vec<String>,
    },
}

pub fn run_token_aware() -> ExitCode {
    if let Some(hook) = hook::Args::parse_fast_path() {
        return resolve_exit_code(hook.run());
    }
    resolve_exit_code(match TokenAwareCli::parse() {
        TokenAwareCli::Install(args) => args.run_install(),
        TokenAwareCli::Uninstall(args) => args.run_uninstall(),
        TokenAwareCli::Doctor => doctor::run(),
        TokenAwareCli::Demo(args) => args.run(),
        TokenAwareCli::Policy(command) => command.run(),
        TokenAwareCli::Test(args) => args.run(),
        TokenAwareCli::Replay(args) => args.run(),
        TokenAwareCli::Report(args) => args.run(),
        TokenAwareCli::Session(command) => command.run(),
        TokenAwareCli::Observe(command) => command.run(),
        TokenAwareCli::Metrics(args) => args.run(),
        TokenAwareCli::Completions { shell } => print_completions(shell),
        TokenAwareCli::Hook(args) => args.run(),
        TokenAwareCli::Mcp => serve_mcp(),
    })
}

pub fn run_claude_tokens() -> ExitCode {
    resolve_exit_code(ClaudeTokensCli::parse().command.run())
}

impl ObserverCommand {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Status(args) => args.run(),
            Self::Watch(args) => args.run(),
            Self::RunChannel { host, session, mailbox, channel, command } => {
                let session = Session { host, id: session, ..Session::default() };
                channel::supervise_command(&session, &mailbox, &channel, &command).map(|()| ExitCode::SUCCESS)
            }
        }
    }
}

/// Parses a host's name. The name of its executable is accepted as an alias.
fn build_host_parser() -> impl TypedValueParser<Value = &'static Host> {
    let names = hosts::ALL.iter().map(|host| PossibleValue::new(host.name).alias(host.program));
    PossibleValuesParser::new(names).try_map(|name| hosts::find_by_name(&name))
}

fn serve_mcp() -> Result<ExitCode> {
    let hook_hosts = hosts::ALL.iter().filter_map(|host| match host.driver {
        Driver::Hooks(adapter) => Some((host.create_session(), adapter)),
        Driver::Extension(_) => None,
    });
    mcp::run_server(hook_hosts.collect())?;
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut TokenAwareCli::command(), "token-aware", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn resolve_exit_code(result: Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // A broken pipe means that the consumer, such as `head`, needs no more output.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        print_error(&error);
        ExitCode::FAILURE
    })
}

fn print_error(error: &anyhow::Error) {
    match error.downcast_ref::<Fault>() {
        Some(fault) => anstream::eprintln!("{}", fault.render_diagnostic()),
        None => eprintln!("error: {}", terminal::escape_multiline(&format!("{error:#}"))),
    }
}

/// Writes `text` and ignores `BrokenPipe`, so that a closed pipe changes neither side effects nor the exit code.
fn write_stdout(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn to_exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
