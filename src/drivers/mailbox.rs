//! An on-disk queue for messages that the current process cannot deliver. A later process drains it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::digest::compute_digest;
use crate::watch::Session;
use crate::{config, files, system};

const RETENTION_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Mailbox {
    pub name: String,
}

/// Locks on the messages that this process is delivering. If it is killed, the next process claims them again.
#[derive(Default)]
pub struct MailboxClaims(Vec<(PathBuf, File)>);

impl MailboxClaims {
    /// Call it after the messages have been written to the host.
    pub fn remove_messages(self) {
        for (path, _lock) in self.0 {
            // This removes the directory along with its last message.
            let _ = fs::remove_file(&path).and_then(|()| path.parent().map_or(Ok(()), fs::remove_dir));
        }
    }
}

impl Mailbox {
    /// The mailbox for user messages. An external observer of `session` gets a separate one, keyed by its PID.
    pub fn for_user(session: &Session) -> Self {
        Self { name: compute_digest(&format!("{} {:?}", session.id, session.observed.then(std::process::id))) }
    }

    /// The mailbox for notices to the model of the session `session_id`.
    pub fn for_agent(session_id: &str) -> Self {
        Self { name: compute_digest(&format!("agent {session_id}")) }
    }

    pub fn for_summaries(session_id: &str) -> Self {
        Self { name: compute_digest(&format!("summary {session_id}")) }
    }

    pub fn create_directory(&self) -> Result<()> {
        Ok(system::create_private_directory(&self.get_directory()?)?)
    }

    pub fn exists(&self) -> bool {
        self.get_directory().is_ok_and(|directory| directory.exists())
    }

    pub fn post_message(&self, text: &str) -> Result<()> {
        // The mailbox of an ended session is never drained, so delete expired messages here.
        for other in fs::read_dir(config::get_state_directory()?.join("mail")).into_iter().flatten().flatten() {
            files::remove_expired_files(&other.path(), RETENTION_PERIOD, |_| true);
        }
        Ok(files::write_private(
            &self.get_directory()?.join(format!("{}-{}", config::get_time_millis(), compute_digest(text))),
            text,
        )?)
    }

    /// Reads the messages that no other process has claimed. They stay on disk until `claims` removes them.
    pub fn claim_messages(&self, claims: &mut MailboxClaims) -> Vec<String> {
        let Some(entries) = self.get_directory().ok().and_then(|it| fs::read_dir(it).ok()) else { return Vec::new() };
        let mut paths = Vec::from_iter(entries.flatten().map(|it| it.path()).filter(|path| !files::is_temp_file(path)));
        paths.sort();
        let claim_message = |path: PathBuf| {
            // The previous holder of the lock may have removed the file since it was opened.
            let file = File::open(&path).ok().filter(|file| file.try_lock().is_ok() && path.exists())?;
            let text = io::read_to_string(&file).ok()?;
            claims.0.push((path, file));
            Some(text)
        };
        paths.into_iter().filter_map(claim_message).collect()
    }

    fn get_directory(&self) -> Result<PathBuf> {
        Ok(config::get_state_directory()?.join("mail").join(files::encode_file_name(&self.name)?))
    }
}
