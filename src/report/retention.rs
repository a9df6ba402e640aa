//! Follows one session's context, to count what each compaction dropped. Only counts leave `report`.

use std::cell::OnceCell;
use std::path::PathBuf;

use super::Source;
use crate::context::{Inventory, Timeline};
use crate::hosts::Host;
use crate::log::{CopyFilter, LogEvent, trim_entry};
use crate::policy::Fault;

pub struct RetentionTracker<'a> {
    source: &'a Source,
    /// Read only if the session has a compaction.
    project: OnceCell<PathBuf>,
    timeline: Timeline,
    copies: CopyFilter,
    /// The host of the compaction in progress, if that compaction is counted.
    counted_host: Option<&'static Host>,
}

impl<'a> RetentionTracker<'a> {
    pub fn new(source: &'a Source) -> Self {
        let (timeline, copies) = Default::default();
        Self { source, project: OnceCell::new(), timeline, copies, counted_host: None }
    }

    /// Has the next completed compaction passed to `count_items`.
    pub fn mark_counted(&mut self, host: &'static Host) {
        self.counted_host = Some(host);
    }

    /// Calls `count_items` if `event` completes a counted compaction. `event` is `None` at the end of the log.
    pub fn process_event(
        &mut self,
        event: Option<&LogEvent>,
        count_items: impl FnOnce(&Inventory<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut entry = event.and_then(LogEvent::to_entry);
        if entry.as_ref().is_some_and(|entry| self.copies.is_copy(entry)) {
            return Ok(());
        }
        if self.timeline.complete_compaction(entry.as_ref())
            && let Some(host) = self.counted_host.take()
        {
            let project = self.project.get_or_init(|| self.source.read_header(host).directory);
            count_items(&self.timeline.view.build_inventory(project))?;
        }
        if let Some(LogEvent::Rewind(turn_index)) = event {
            self.timeline.view.rewind_to_turn(*turn_index);
        }
        if let Some(entry) = &mut entry {
            trim_entry(entry, &|_| false);
            self.timeline.push_entry(entry);
        }
        Ok(())
    }
}
