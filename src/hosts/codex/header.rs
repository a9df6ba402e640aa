//! Identifies a rollout by its `session_meta` row.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::log::{SessionHeader, parse_json};

#[derive(Deserialize)]
struct Entry<'a> {
    r#type: &'a str,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    id: String,
    #[serde(default)]
    cwd: PathBuf,
    #[serde(default)]
    source: Value,
}

pub fn parse_header(row: &[u8], _path: &Path) -> Option<SessionHeader> {
    let Payload { id, cwd, source } = parse_json::<Entry<'_>>(row).filter(|it| it.r#type == "session_meta")?.payload;
    Some(SessionHeader { id, directory: cwd, is_subagent: source.get("subagent").is_some() })
}
