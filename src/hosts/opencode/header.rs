//! Identifies the output of `opencode export` by its first response. A prompt does not record the directory.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::log::{SessionHeader, parse_json};

#[derive(Deserialize)]
struct Message {
    info: MessageInfo,
}

#[derive(Deserialize)]
struct MessageInfo {
    #[serde(rename = "sessionID")]
    session_id: String,
    path: Paths,
}

#[derive(Deserialize)]
struct Paths {
    cwd: PathBuf,
}

pub fn parse_header(row: &[u8], _path: &Path) -> Option<SessionHeader> {
    let MessageInfo { session_id, path } = parse_json::<Message>(row)?.info;
    Some(SessionHeader { id: session_id, directory: path.cwd, is_subagent: false })
}
