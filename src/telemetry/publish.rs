//! Writing this session's snapshot.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::SnapshotFile;
use super::snapshot::{ContextWindow, Model, Snapshot, VendorFields};
use crate::config::{self, Config};
use crate::engine::Watcher;
use crate::files;
use crate::watch::Millis;

const RETENTION_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);

/// The snapshot fields that do not come from the `Watcher`.
#[derive(Debug, Default)]
pub struct SnapshotMetadata {
    pub session_name: Option<String>,
    pub model_name: Option<String>,
    pub transcript_path: Option<String>,
    pub comrade_id: Option<String>,
    pub ended: bool,
}

pub fn publish_snapshot(config: &Config, watcher: &Watcher, metadata: SnapshotMetadata, now: Millis) -> Result<()> {
    let (session, history) = (watcher.get_corrected_session(), &watcher.state.history);
    let reading = watcher.get_latest_reading().filter(|reading| !reading.stale);
    let display_name = metadata.model_name.unwrap_or_else(|| session.model.clone());
    let snapshot = Snapshot {
        session_id: session.id.clone(),
        updated_at: Some(now as f64 / 1_000.0),
        session_name: metadata.session_name,
        model: (!display_name.is_empty()).then_some(Model { display_name }),
        cwd: Some(session.cwd.clone()),
        transcript_path: metadata.transcript_path,
        comrade_id: metadata.comrade_id,
        context_window: reading.as_ref().map(|reading| ContextWindow {
            context_window_size: Some(reading.window.into()),
            total_tokens: Some(reading.tokens.into()),
            // Some consumers ignore `total_tokens` and sum the input and output counts.
            total_input_tokens: Some(reading.tokens.into()),
            total_output_tokens: Some(0.into()),
            used_percentage: Some(reading.percent),
        }),
        ended: metadata.ended,
        token_aware: Some(VendorFields {
            version: 1,
            compact_at: session.compact_at,
            turns_to_compaction: reading.and_then(|reading| reading.turns_to_compaction),
            compactions: history.compactions,
            idle_ms: history.idle,
        }),
    };

    let root = config::get_telemetry_directories()?.swap_remove(0);
    let directory =
        root.join(files::encode_file_name(&config.telemetry.segment).context("invalid `segment`")?).join(&session.host);
    let path = directory.join(files::encode_file_name(&session.id)? + ".json");
    if !path.exists() {
        files::remove_expired_files(&directory, RETENTION_PERIOD, is_token_aware_file);
    }
    files::write_private(&path, serde_json::to_vec(&snapshot)?).with_context(|| format!("`{}`", path.display()))
}

fn is_token_aware_file(path: &Path) -> bool {
    files::is_temp_file(path) || SnapshotFile::read(path.into()).is_some_and(|file| file.snapshot.token_aware.is_some())
}
