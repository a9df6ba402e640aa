//! Handles two processes that have the same session open. Each has its own conversation, and so its own watch.
//!
//! The session's record belongs to the most recently active process, because a later resume continues from
//! its conversation. The other process's record is stashed in a sibling file.

use anyhow::Result;

use super::HookEvent;
use super::context::HookContext;
use super::record::{SessionRecord, Sharing};
use super::store::RecordFile;
use crate::process;

/// Returns this process's record, or `None` if the event must not modify the other process's record.
pub fn acquire_record(
    context: &HookContext<'_>,
    record_file: &RecordFile,
    stored: Option<SessionRecord>,
) -> Result<Option<SessionRecord>> {
    let (input, mut record) = (context.input, stored.unwrap_or_default());
    let Some(current_pid) = context.adapter.get_process_id().filter(|_| record_file.is_locked()) else {
        return Ok(Some(record));
    };
    if let Some(other_pid) = record.hooks.owner_pid.filter(|owner| *owner != current_pid) {
        let stashed = record_file.get_stash_file(current_pid).take_record()?;
        if input.hook_event_name == HookEvent::SessionEnd {
            return Ok(None);
        }
        let is_shared = process::is_running(other_pid);
        if is_shared {
            record_file.get_stash_file(other_pid).prepare_commit(Some(&record))?.apply()?;
        }
        // At `SessionStart`, discard a stashed record with this PID: the PID was reused.
        if let Some(stashed) = stashed.filter(|_| !input.is_process_start()) {
            record = stashed;
            record.hooks.sharing = Sharing::Interleaved;
        } else if is_shared {
            record.hooks.sharing = Sharing::Shared;
        }
    }
    record.hooks.owner_pid = Some(current_pid);
    Ok(Some(record))
}
