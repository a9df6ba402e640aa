//! Identifies a transcript. The host names each file after its session, and a copied row can have another id.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::log::{SessionHeader, parse_json};

#[derive(Deserialize)]
struct Entry {
    cwd: PathBuf,
}

pub fn parse_header(row: &[u8], path: &Path) -> Option<SessionHeader> {
    let (entry, id) = (parse_json::<Entry>(row)?, path.file_stem()?.to_string_lossy());
    Some(SessionHeader { is_subagent: id.starts_with("agent-"), id: id.into(), directory: entry.cwd })
}
