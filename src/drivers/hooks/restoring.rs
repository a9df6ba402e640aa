//! Selects the hook events that need the whole conversation, also in a session without a watch.

use std::time::Duration;

use super::transcript::Transcript;
use super::{HookEvent, HookInput};
use crate::context::Pins;
use crate::engine::Watcher;

/// The hooks of one event run in parallel, and the host orders their messages by when they exit.
pub const CONTINUATION_DELAY: Duration = Duration::from_millis(25);

/// Whether this event may need to restore something or to confirm a pin, even in a session without a record.
pub fn is_trigger(input: &HookInput, transcript: &Transcript<'_>) -> bool {
    match input.hook_event_name {
        HookEvent::PreCompact => true,
        // No hook may have announced the compaction to this process, or a rewind may have removed our message.
        HookEvent::UserPromptSubmit => input.is_pin_command() || transcript.ends_in_compaction(),
        _ => input.is_session_start_from("compact"),
    }
}

/// Whether a session without a record needs one for a triggering event. `watcher` has no state yet.
pub fn needs_record(input: &HookInput, transcript: &Transcript<'_>, watcher: &Watcher) -> bool {
    let has_pins = || transcript.read_context(0..0).0.build_inventory("".as_ref()).pins != Pins::default();
    input.is_pin_command() || watcher.is_restoring() || (input.hook_event_name != HookEvent::PreCompact && has_pins())
}
