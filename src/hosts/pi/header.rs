//! Identifies a session file by its `session` row.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::log::{SessionHeader, parse_json};

#[derive(Deserialize)]
struct Entry<'a> {
    r#type: &'a str,
    id: String,
    #[serde(default)]
    cwd: PathBuf,
}

pub fn parse_header(row: &[u8], _path: &Path) -> Option<SessionHeader> {
    let Entry { id, cwd, .. } = parse_json::<Entry<'_>>(row).filter(|entry| entry.r#type == "session")?;
    Some(SessionHeader { id, directory: cwd, is_subagent: false })
}
