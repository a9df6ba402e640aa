//! Persists which warnings were shown, because each process handles only one event.

use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use crate::digest::compute_digest;
use crate::engine::ShownWarnings;
use crate::{config, files, system};

const RETENTION_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);

/// Each marker is an empty file, which can be created even on a full disk.
pub struct WarningMarkers {
    /// The deduplication scope: usually a session id, which a parent shares with its subagents.
    pub scope: String,
}

impl ShownWarnings for WarningMarkers {
    fn insert(&self, topic: &str) -> bool {
        let marker_directory = config::get_state_directory().unwrap_or_default().join("told");
        let name = format!(
            "token-aware-{}",
            compute_digest(&format!("{} {} {topic}", marker_directory.display(), self.scope))
        );
        let create_marker = |directory: PathBuf| {
            system::create_private_directory(&directory).and_then(|()| File::create_new(directory.join(&name)))
        };
        if marker_directory.join(&name).exists() {
            return false;
        }
        files::remove_expired_files(&marker_directory, RETENTION_PERIOD, |_| true);
        // Fall back to the temp directory: the warning may be that the state directory is unusable.
        let result = create_marker(marker_directory.clone()).or_else(|error| {
            if marker_directory.join(&name).exists() { Err(error) } else { create_marker(std::env::temp_dir()) }
        });
        !result.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
    }
}
