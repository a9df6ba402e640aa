//! Handles requests from a companion: an in-process extension that runs alongside the command hooks.
//!
//! The companion reports readings to the hooks, which maintain the watch. It calls this module for what hooks
//! cannot do: displaying the footer, compacting, and applying a rewind immediately.

use anyhow::Result;

use super::context::HookContext;
use super::record::SessionRecord;
use super::store::RecordFile;
use super::transcript::Transcript;
use super::{HookInput, HostAdapter, sharing};
use crate::drivers::extension::{self, EventKind, Response};
use crate::drivers::runtime::{RuntimeConfig, SessionRuntime};
use crate::policy::PolicySelection;
use crate::watch::Session;

/// `host` is a session with only the host's name and abilities filled in.
pub fn handle_request(host: Session, adapter: &dyn HostAdapter, request: &[u8]) -> Result<String> {
    let request = extension::parse_request(&host, request)?;
    let input = HookInput { session_id: request.session.id, cwd: request.session.cwd, ..HookInput::default() };
    let context = HookContext::new(host, adapter, &input);
    let runtime_config =
        RuntimeConfig::load(PolicySelection::resolve_for_directory(&adapter.get_project_directory(&input)));
    let mut record_file = RecordFile::new(&context.identity.host, &input.session_id, None)?;
    if record_file.exists() {
        record_file.lock(adapter)?;
    }
    let stored = record_file.read_record()?;
    let SessionRecord { state, mut hooks } =
        sharing::acquire_record(&context, &record_file, stored.clone())?.unwrap_or_default();

    // A dry run, because the hooks deliver the user messages.
    let mut runtime = SessionRuntime::dry_run(&runtime_config, context.build_session(&hooks));
    runtime.watcher.state = state;
    for event in request.events {
        let EventKind::Rewound { ids } = event.kind else { continue };
        // Without a watch, a compaction before the next prompt would restore the abandoned prompts.
        if stored.is_none() && runtime.watcher.is_restoring() {
            record_file.lock(adapter)?;
            hooks.transcript = adapter.find_transcript(&input.session_id);
        }
        let transcript = Transcript::new(&context, hooks.transcript.clone());
        transcript.apply_rewind(&ids, &record_file.get_checkpoints(), &mut hooks, &mut runtime);
    }
    let response = Response {
        footer: runtime.format_footer(),
        compact: hooks.compact.take(),
        may_compact: runtime.watcher.may_compact(),
        ..Response::default()
    };

    let record = SessionRecord { state: runtime.watcher.state, hooks };
    if stored.map_or(record.hooks.has_pending_work(), |stored| stored != record) {
        record_file.prepare_commit(Some(&record))?.apply()?;
    }
    Ok(serde_json::to_string(&response)?)
}

/// Whether the most recently tracked session of `host` got its readings from a companion.
pub fn was_used_by_last_session(host: &str) -> Option<bool> {
    RecordFile::read_latest_record(host).map(|record| record.hooks.has_companion)
}
