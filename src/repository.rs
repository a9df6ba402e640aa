//! Discovers the git repository that contains a directory.

use std::path::{Path, PathBuf};

use crate::files;

const MAX_POINTER_BYTES: u64 = 4_096;

pub struct Repository {
    /// The root of the nearest checkout, which may be a linked worktree.
    pub checkout: PathBuf,
    /// The path common to all worktrees: the main checkout, or the git directory of a bare repository.
    pub path: PathBuf,
    pub git_directory: PathBuf,
}

impl Repository {
    pub fn discover(directory: &Path) -> Option<Self> {
        let checkout = directory.ancestors().find(|directory| directory.join(".git").exists())?;
        let git_directory = find_common_git_directory(checkout).unwrap_or_else(|| checkout.join(".git"));
        let path = git_directory.parent().filter(|_| git_directory.ends_with(".git")).unwrap_or(&git_directory).into();
        Some(Self { checkout: checkout.into(), path, git_directory })
    }
}

/// If `checkout` is a linked worktree, returns its repository's common git directory.
fn find_common_git_directory(checkout: &Path) -> Option<PathBuf> {
    let read_pointer = |path: PathBuf| files::read_text(&path, MAX_POINTER_BYTES).ok();
    let worktree_git_directory = checkout.join(read_pointer(checkout.join(".git"))?.strip_prefix("gitdir:")?.trim());
    // A `.git` file is untrusted, so the repository's `gitdir` file must point back to this worktree.
    let back_reference =
        dunce::canonicalize(worktree_git_directory.join(read_pointer(worktree_git_directory.join("gitdir"))?.trim()))
            .ok()?;
    let common = dunce::canonicalize(
        worktree_git_directory.join(read_pointer(worktree_git_directory.join("commondir"))?.trim()),
    )
    .ok()?;
    let is_valid = back_reference == dunce::canonicalize(checkout.join(".git")).ok()?
        && dunce::canonicalize(&worktree_git_directory).ok()?.parent() == Some(&common.join("worktrees"));
    is_valid.then_some(common)
}
