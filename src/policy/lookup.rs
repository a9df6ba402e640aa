//! Selects the policy for a directory, and records the reason.

use std::fmt;
use std::path::{Path, PathBuf};

use super::trust::{Project, TrustStatus};
use super::{Origin, list};
use crate::config;
use crate::repository::Repository;

pub const PROJECT_POLICY: &str = ".token-aware/policy.rhai";

#[derive(Debug)]
pub struct PolicySelection {
    pub origin: Origin,
    pub reason: SelectionReason,
    /// Why the project's policy was skipped.
    pub warning: Option<String>,
    /// The trusted project that owns the policy.
    pub project: Option<Project>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelectionReason {
    Explicit,
    Project,
    User,
    Default,
}

impl PolicySelection {
    pub fn from_origin(origin: Origin) -> Self {
        Self { origin, reason: SelectionReason::Explicit, warning: None, project: None }
    }

    pub fn resolve_for_directory(directory: &Path) -> Self {
        if let Some(name) = config::get_env_var(config::POLICY_ENV_VAR) {
            return Self::from_origin(Origin::from_name_with_resolver(&name, &|path| {
                resolve_policy_path(path, directory)
            }));
        }
        let mut warning = None;
        if let Some(root) = find_project_root(directory) {
            let path = root.join(PROJECT_POLICY);
            let remedy = "read it, then run `token-aware policy trust` in that project";
            let skip_reason =
                match Project::from_directory(root).and_then(|project| Ok((project.get_trust_status()?, project))) {
                    Ok((TrustStatus::Trusted, project)) => {
                        return Self {
                            origin: Origin::File(path),
                            reason: SelectionReason::Project,
                            warning,
                            project: Some(project),
                        };
                    }
                    Ok((TrustStatus::Untrusted, _)) => format!("is not trusted: {remedy}"),
                    Ok((TrustStatus::RepositoryReplaced, _)) => {
                        format!("is not trusted, since the repository at that path was replaced: {remedy}")
                    }
                    Err(error) => format!("cannot be trusted: {error:#}"),
                };
            warning = Some(format!("the policy `{}` {skip_reason}", path.display()));
        }
        let (origin, reason) = match get_user_policy_path() {
            Ok(path) if path.symlink_metadata().is_ok() => (Origin::File(path), SelectionReason::User),
            _ => (Origin::STANDARD, SelectionReason::Default),
        };
        Self { origin, reason, warning, project: None }
    }

    /// Whether an unwatched session's turn can skip loading the policy: it starts no watch, and has nothing to report.
    pub fn is_passive(&self) -> bool {
        let is_passive = |origin: &Origin| matches!(origin, Origin::Shipped(shipped) if shipped.is_passive());
        self.warning.is_none()
            && self.project.is_none()
            && match list::expand_include_list(self.origin.clone()) {
                Origin::List(members) => members.iter().all(is_passive),
                origin => is_passive(&origin),
            }
    }
}

pub fn get_user_policy_path() -> anyhow::Result<PathBuf> {
    Ok(config::get_config_directory()?.join("policy.rhai"))
}

/// Searches for `path` from `directory` up to the repository root, since an agent may start in any subdirectory.
fn resolve_policy_path(path: &str, directory: &Path) -> PathBuf {
    let repository_root = Repository::discover(directory).map(|repository| repository.checkout).unwrap_or_default();
    let mut candidates = directory
        .ancestors()
        .take_while(|ancestor| ancestor.starts_with(&repository_root))
        .map(|ancestor| ancestor.join(path));
    candidates.find(|candidate| candidate.exists()).unwrap_or_else(|| directory.join(path))
}

/// Returns the nearest ancestor of `directory`, itself included, that contains `PROJECT_POLICY`.
pub fn find_project_root(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|root| root.join(PROJECT_POLICY).symlink_metadata().is_ok())
}

impl fmt::Display for SelectionReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Explicit => write!(formatter, "named by {}", config::POLICY_ENV_VAR),
            Self::Project => formatter.write_str("this project's, and trusted"),
            Self::User => formatter.write_str("in your config directory"),
            Self::Default => formatter.write_str("no other applies"),
        }
    }
}
