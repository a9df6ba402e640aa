use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::Result;

use crate::drivers::{extension, hooks};
use crate::hosts::{self, Driver, Host};

/// Handle one event from a host, given as JSON on standard input (hosts call this)
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = super::build_host_parser())]
    host: &'static Host,
    /// The event is a request from the extension that runs beside the host's command hooks
    #[arg(long)]
    companion: bool,
    /// Distinguishes several hooks of one event, each of which carries a part of a long message
    #[arg(long)]
    part: Option<u8>,
}

impl Args {
    /// Parses exactly `hook HOST` without clap: it runs on every turn, and building the full parser is slow.
    pub fn parse_fast_path() -> Option<Self> {
        let [_, command, host] = <[_; 3]>::try_from(Vec::from_iter(std::env::args_os())).ok()?;
        hosts::find_by_name(host.to_str().filter(|_| command == "hook")?).ok().map(|host| Self {
            host,
            companion: false,
            part: None,
        })
    }

    pub fn run(self) -> Result<ExitCode> {
        super::trace::start_trace();
        let mut input = Vec::new();
        let read_result = io::stdin().read_to_end(&mut input);
        match &self.host.driver {
            Driver::Extension(extension) => {
                read_result?;
                extension::handle_request(self.host.create_session(), extension, &input, &mut io::stdout())?;
            }
            Driver::Hooks(adapter) if self.companion => {
                read_result?;
                writeln!(
                    io::stdout(),
                    "{}",
                    hooks::companion::handle_request(self.host.create_session(), *adapter, &input)?
                )?;
            }
            Driver::Hooks(adapter) => {
                // These hosts treat a non-zero exit code as an error, or as a request to block the agent.
                let handle = || hooks::handle_hook(self.host.create_session(), *adapter, &input, &mut io::stdout());
                if let Ok(Err(error)) = catch_unwind(AssertUnwindSafe(handle)) {
                    super::print_error(&error);
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
