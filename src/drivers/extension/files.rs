//! The files of an installed extension: its sources, the shared client and a manifest, in one directory.

use anyhow::Result;
use serde_json::json;

use crate::install::{Program, format_json};
use crate::tools::Tool;

/// Returns each file's path under `directory` and its contents. `sources` are host-specific (name, contents) pairs.
pub fn build_files(directory: &str, program: &Program, sources: &[(&str, &str)]) -> Result<Vec<(String, String)>> {
    let manifest = format_json(json!({ "program": program.path_to_str()?, "tools": Tool::ALL.map(Tool::definition) }));
    let shared = [("client.ts", include_str!("client.ts")), ("protocol.ts", include_str!("protocol.ts"))];
    let sources =
        shared.iter().chain(sources).map(|(name, text)| (*name, text.replace("../../drivers/extension/", "./")));
    Ok(sources.chain([("manifest.json", manifest)]).map(|(name, text)| (format!("{directory}/{name}"), text)).collect())
}
