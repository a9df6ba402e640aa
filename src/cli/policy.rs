use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::policy::trust::Project;
use crate::policy::{
    self, CheckReport, Origin, PROJECT_POLICY, PolicySelection, Script, SelectionReason, find_project_root,
    get_user_policy_path, list, shipped,
};
use crate::watch::{Limits, Policy};
use crate::{files, hosts, system, terminal};

/// Write and vet policies
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  token-aware policy use handoff spike
  token-aware policy init
  token-aware policy show handoff
  token-aware policy check .token-aware/policy.rhai")]
pub enum Command {
    /// List the shipped policies, and say which policy applies here
    List,
    /// Choose the policies for all your sessions
    Use {
        /// Shipped names, or paths inside your config directory; `standard` goes back to the default
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Print a policy's source
    Show {
        /// A shipped name or a path [default: the policy that applies here]
        policy: Option<String>,
    },
    /// Write a commented policy, with a scenario file beside it
    Init {
        /// A file, or a directory to put `policy.rhai` in
        #[arg(default_value = PROJECT_POLICY)]
        path: PathBuf,
    },
    /// Compile a policy and call each of its functions on sample values
    Check {
        /// A shipped name or a path [default: this project's, else the one that applies here]
        policy: Option<String>,
    },
    /// Let this repository's own policies run
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
    },
    /// The same as `token-aware test`
    #[command(hide = true)]
    Test(super::test::Args),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let current_directory = std::env::current_dir()?;
        let text = match self {
            Self::List => list_shipped_policies(&current_directory)?,
            Self::Show { policy } => super::replay::resolve_origin(policy.as_deref())?.read_source()?.text,
            Self::Init { path } => init_policy(path)?,
            Self::Use { names } => use_policies(&names)?,
            Self::Trust { revoke: false } => trust_project(&current_directory)?,
            Self::Trust { revoke: true } => revoke_project_trust(&current_directory)?,
            Self::Check { policy } => return check_policy(policy.as_deref(), &current_directory),
            Self::Test(args) => return args.run(),
        };
        io::stdout().write_all(terminal::escape_multiline(&text).as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list_shipped_policies(current_directory: &Path) -> Result<String> {
    let rows: String =
        shipped::ALL.iter().map(|policy| format!("{:<14} {}\n", policy.name, policy.get_summary())).collect();
    let PolicySelection { origin, reason, warning, .. } = PolicySelection::resolve_for_directory(current_directory);
    origin.read_source()?;
    let note = warning.map(|warning| format!("Note: {warning}\n")).unwrap_or_default();
    Ok(format!("{rows}\nIn force here: {origin} ({reason})\n{note}"))
}

/// Rewrites the user's policy file so that it only includes `names`.
fn use_policies(names: &[String]) -> Result<String> {
    let path = get_user_policy_path()?;
    let existing_text = files::ignore_not_found(files::read_text(&path, u64::MAX))
        .with_context(|| format!("cannot read `{}`", path.display()))?;
    ensure!(
        existing_text.is_none_or(|text| list::parse_include_list(&text).is_some()),
        "`{}` contains more than a list of policies, so it was not modified; add `include(\"NAME\");` lines to it yourself",
        path.display()
    );

    let names =
        Vec::from_iter(names.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|name| !name.is_empty()));
    for name in &names {
        policy::resolve_include(name, &Origin::File(path.clone()))?.read_source()?;
    }
    files::replace_contents(&path, list::format_include_list(&names)?)
        .with_context(|| format!("cannot write `{}`", path.display()))?;
    let selection = PolicySelection::resolve_for_directory(&std::env::current_dir()?);
    let note = (selection.reason != SelectionReason::User)
        .then(|| format!("Note: in this directory {} applies instead ({})\n", selection.origin, selection.reason));
    Ok(format!("Wrote {}: your sessions now use {}\n{}", path.display(), names.join(", "), note.unwrap_or_default()))
}

fn init_policy(path: PathBuf) -> Result<String> {
    let path = match path.extension() {
        _ if path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator) => path.join("policy.rhai"),
        None => path.with_extension("rhai"),
        Some(_) => path,
    };
    let scenario_path = path.with_extension("test.toml");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let files = [(&path, shipped::STARTER.into()), (&scenario_path, shipped::render_starter_scenarios(&name))];
    for (path, _) in &files {
        ensure!(path.symlink_metadata().is_err(), "`{}` exists already, and nothing was written", path.display());
    }
    for (path, text) in &files {
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| File::create_new(path)?.write_all(text.as_bytes()))
        };
        write().with_context(|| format!("cannot write `{}`", path.display()))?;
    }
    let use_command = if path.ends_with(PROJECT_POLICY) {
        "token-aware policy trust".into()
    } else {
        system::format_shell_assignment(crate::config::POLICY_ENV_VAR, &std::path::absolute(&path)?.to_string_lossy())?
    };
    let (path, scenarios) = (path.display(), scenario_path.to_string_lossy());
    let test_command = system::format_shell_command("token-aware", &["test", &scenarios])?;
    Ok(format!("Wrote {path} and {scenarios}\n  test it:  {test_command}\n  use it:   {use_command}\n"))
}

fn trust_project(current_directory: &Path) -> Result<String> {
    let root = find_project_root(current_directory).with_context(|| {
        format!("there is no `{PROJECT_POLICY}` here or above; `token-aware policy init` writes one")
    })?;
    let path = root.join(PROJECT_POLICY);
    let script = Script::from_origin(&Origin::File(path.clone()));
    Project::from_directory(root)?.grant_trust(script.compute_digest())?;
    Ok(format!("{} is trusted, later edits included\n{}", path.display(), describe_replaced_policies(&script)?))
}

/// Describes the user-level policies that `project` overrides and does not include. Empty if there are none.
fn describe_replaced_policies(project: &Script) -> Result<String> {
    let user_origin = Origin::File(get_user_policy_path()?);
    let Ok(source) = user_origin.read_source() else { return Ok(String::new()) };
    let Some(mut names) = list::parse_include_list(&source.text) else {
        return Ok(format!("Note: in this project it replaces your own policy, {user_origin}\n"));
    };
    names.retain(|name| name != shipped::STANDARD.name && !project.includes_policy(name));
    if names.is_empty() {
        return Ok(String::new());
    }
    let lines = list::format_include_list(&Vec::from_iter(names.iter().map(String::as_str)))?;
    Ok(format!("Note: in this project it replaces {}. To have both, start it with:\n{lines}", names.join(", ")))
}

fn revoke_project_trust(current_directory: &Path) -> Result<String> {
    let revoked = Project::from_directory(current_directory)?.revoke_trust()?;
    Ok(revoked.iter().map(|path| format!("{} is no longer trusted\n", path.display())).collect())
}

/// Whether the policy's `auto_watch` returns true for any host, in a session with `Limits::FALLBACK`.
pub fn has_auto_watch(origin: &Origin) -> bool {
    let script = Script::from_origin(origin);
    hosts::ALL.iter().any(|host| script.should_auto_watch(&host.create_session().with_limits(Limits::FALLBACK)))
}

pub fn collect_findings(origin: &Origin) -> CheckReport {
    policy::check_policy(origin, hosts::ALL.iter().map(|host| host.create_session()))
}

fn check_policy(name: Option<&str>, current_directory: &Path) -> Result<ExitCode> {
    let project_origin = find_project_root(current_directory)
        .filter(|_| name.is_none())
        .map(|root| Origin::File(root.join(PROJECT_POLICY)));
    let origin = project_origin.map_or_else(|| super::replay::resolve_origin(name), Ok)?;
    let findings = collect_findings(&origin);
    for fault in &findings.faults {
        anstream::eprintln!("{}\n", fault.render_diagnostic());
    }
    if findings.drops_reminders {
        eprintln!(
            "warning: a milestone's notice leaves its reminder out; add `format_reminder(crossing.reminder)`, or call `dismiss()`"
        );
    }
    if findings.faults.is_empty() {
        let overrides = if findings.overrides.is_empty() { "nothing".into() } else { findings.overrides.join(", ") };
        writeln!(io::stdout(), "{}: ok, overrides {overrides}", terminal::escape_line(&origin.to_string()))?;
    }
    Ok(super::to_exit_code(findings.faults.is_empty()))
}
