//! A log of recent user messages. `doctor` prints it, because some hosts display nothing in headless mode.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::watch::{Millis, Session};
use crate::{config, files, system};

/// The rotation threshold. Only one rotated file is retained, so the journal is bounded by twice this size.
const MAX_FILE_BYTES: u64 = 64 * 1024;
const MAX_TEXT_BYTES: usize = 700;

#[derive(Serialize, Deserialize)]
pub struct JournalEntry {
    pub at: Millis,
    pub host: String,
    pub session: String,
    /// `true` for a warning or error, `false` for a message from the policy.
    pub is_problem: bool,
    pub text: String,
}

/// Ignores write errors: the host still displays `texts` if it can.
pub fn append_messages<'a>(session: &Session, is_problem: bool, texts: impl IntoIterator<Item = &'a String>) {
    let truncate = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
    for text in texts {
        let (host, session) = (session.host.clone(), truncate(&session.id));
        let _ = append_entry(&JournalEntry {
            at: config::get_time_millis(),
            host,
            session,
            is_problem,
            text: truncate(text),
        });
    }
}

fn append_entry(entry: &JournalEntry) -> Result<()> {
    let [older, newer] = get_file_paths()?;
    if newer.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        system::rename(&newer, &older)?;
    }
    Ok(files::append_private_line(&newer, &serde_json::to_string(entry)?)?)
}

/// Returns the entries oldest first.
pub fn read_entries() -> Vec<JournalEntry> {
    let texts =
        get_file_paths().into_iter().flatten().filter_map(|path| files::read_bytes(&path, 16 * MAX_FILE_BYTES).ok());
    let parse_entries = |text: Vec<u8>| {
        Vec::from_iter(text.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()))
    };
    texts.flat_map(parse_entries).collect()
}

fn get_file_paths() -> Result<[PathBuf; 2]> {
    let directory = config::get_state_directory()?.join("journal");
    Ok(["older.jsonl", "newer.jsonl"].map(|name| directory.join(name)))
}
