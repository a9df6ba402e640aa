use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::hosts::{self, Host};
use crate::install::{Change, Installation};
use crate::policy::PolicySelection;

const NEXT_STEP_HINT: &str = "\
`token-aware report` shows what your past compactions dropped.
So far token-aware acts only when an agent calls it. To have every session get back what a compaction drops, run:
  token-aware policy use restore";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "HOST", ignore_case = true, value_parser = super::build_host_parser())]
    hosts: Vec<&'static Host>,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run_install(self) -> Result<ExitCode> {
        let mut installations = self.get_installations()?;
        installations
            .retain(|(_, installation)| !self.hosts.is_empty() || installation.find_host_executable().is_some());
        ensure!(
            !installations.is_empty(),
            "none of {} is on PATH; install one of them first",
            hosts::format_list(|host| host.program, "and")
        );
        let code = self.apply_to_hosts(&installations, |installation| {
            Ok((installation.plan_install()?, format!("connected. {}", installation.next_steps)))
        })?;
        let policy = PolicySelection::resolve_for_directory(&std::env::current_dir()?).origin;
        if code == ExitCode::SUCCESS && !self.dry_run && !super::report::is_restoring(&policy) {
            super::write_stdout(&format!("\n{NEXT_STEP_HINT}\n"))?;
        }
        Ok(code)
    }

    pub fn run_uninstall(self) -> Result<ExitCode> {
        self.apply_to_hosts(&self.get_installations()?, |installation| {
            let changes = installation.plan_uninstall()?;
            let mut summary = String::from(if changes.is_empty() { "was not connected" } else { "disconnected" });
            for directory in installation.list_other_directories()? {
                summary += &format!("; `{}` stays connected", directory.display());
            }
            Ok((changes, summary))
        })
    }

    fn get_installations(&self) -> Result<Vec<(&'static str, Installation)>> {
        let hosts = if self.hosts.is_empty() { hosts::ALL } else { &self.hosts };
        hosts.iter().map(|host| Ok((host.name, host.get_installation()?))).collect()
    }

    /// Applies `plan_changes` to each installation. An error for one host is printed and does not skip the others.
    fn apply_to_hosts(
        &self,
        installations: &[(&'static str, Installation)],
        plan_changes: impl Fn(&Installation) -> Result<(Vec<Change>, String)>,
    ) -> Result<ExitCode> {
        let mut succeeded = true;
        for (host, installation) in installations {
            if let Err(error) =
                plan_changes(installation).and_then(|(changes, summary)| self.apply_changes(host, &changes, &summary))
            {
                super::print_error(&error.context(*host));
                succeeded = false;
            }
        }
        Ok(super::to_exit_code(succeeded))
    }

    fn apply_changes(&self, host: &str, changes: &[Change], summary: &str) -> Result<()> {
        let mut lines = String::new();
        for change in changes {
            if self.dry_run {
                lines += &format!("{host}: would {change}\n");
            } else {
                change.apply().with_context(|| format!("cannot {change}"))?;
                if let Change::Backup { from, to } = change {
                    lines += &format!("{host}: {} had been edited, and is kept as {}\n", from.display(), to.display());
                }
            }
        }
        if !self.dry_run {
            lines += &format!("{host}: {summary}\n");
        } else if changes.is_empty() {
            lines = format!("{host}: nothing to do\n");
        }
        super::write_stdout(&lines)
    }
}
