//! Waits for snapshots to change, by file events or by polling.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};
use same_file::Handle;

use crate::{config, system};

/// Time for the watcher to register a new directory before its existing files are scanned.
const RESCAN_DELAY: Duration = Duration::from_millis(20);
const ROOT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub enum SnapshotChange {
    Files(BTreeSet<PathBuf>),
    /// The changed paths are unknown, so a full rescan is required.
    Unknown,
}

pub enum ChangeMonitor {
    Events(EventSubscription),
    Polling(Duration),
}

pub struct EventSubscription {
    _watcher: RecommendedWatcher,
    events: Receiver<notify::Result<Event>>,
    /// The watched directories. `Handle` detects that a path refers to a different directory, which emits no event.
    roots: Vec<(PathBuf, Handle)>,
}

impl ChangeMonitor {
    pub fn subscribe_to_events() -> Result<Self> {
        let (sender, events) = channel();
        // Access events are dropped: otherwise this process's own reads would trigger a rescan.
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if !event.as_ref().is_ok_and(|event| event.kind.is_access()) {
                let _ = sender.send(event);
            }
        })?;
        let mut roots = Vec::new();
        for root in config::get_telemetry_directories()? {
            let mut watch_root = || {
                system::create_private_directory(&root)?;
                let handle = Handle::from_path(&root)?;
                watcher.watch(&root, RecursiveMode::Recursive)?;
                anyhow::Ok(handle)
            };
            let handle = watch_root().with_context(|| {
                format!("cannot watch `{}` for file events; poll it with `--interval`", root.display())
            })?;
            roots.push((root, handle));
        }
        Ok(Self::Events(EventSubscription { _watcher: watcher, events, roots }))
    }

    pub fn wait_for_change(&mut self) -> Result<SnapshotChange> {
        let subscription = match self {
            Self::Events(subscription) => subscription,
            Self::Polling(interval) => {
                std::thread::sleep(*interval);
                return Ok(SnapshotChange::Unknown);
            }
        };
        let first_event = loop {
            let event = subscription.events.recv_timeout(ROOT_CHECK_INTERVAL);
            if event.as_ref().is_err_and(|error| *error == RecvTimeoutError::Disconnected)
                || !subscription.are_roots_unchanged()
            {
                // The process that moved the directory may be about to replace it; wait before recreating it.
                std::thread::sleep(ROOT_CHECK_INTERVAL);
                *self = Self::subscribe_to_events()?;
                return Ok(SnapshotChange::Unknown);
            }
            if let Ok(event) = event {
                break event;
            }
        };
        let (mut paths, mut needs_rescan) = (BTreeSet::new(), false);
        for event in [first_event].into_iter().chain(subscription.events.try_iter()) {
            match event {
                Ok(event) if !event.need_rescan() => paths.extend(event.paths),
                _ => needs_rescan = true,
            }
        }
        if needs_rescan || paths.iter().any(|path| path.is_dir()) {
            std::thread::sleep(RESCAN_DELAY);
            return Ok(SnapshotChange::Unknown);
        }
        Ok(SnapshotChange::Files(paths))
    }
}

impl EventSubscription {
    fn are_roots_unchanged(&self) -> bool {
        self.roots.iter().all(|(path, handle)| Handle::from_path(path).is_ok_and(|current| current == *handle))
    }
}
