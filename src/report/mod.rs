//! Aggregates statistics of past sessions and each policy's simulated effects. Conversation text is never included.

mod retention;
mod screen;
mod session;
mod sources;
mod svg_output;
mod totals;

use std::cmp::Reverse;
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, anyhow};
pub use screen::{ReportView, format_count};
pub use sources::{Source, find_sources, get_default_log_paths};
pub use svg_output::render_svg;
pub use totals::Summary;
use totals::Totals;

use crate::policy::{Fault, Origin, Script};
use crate::replay::Options;
use crate::watch::Millis;

pub struct ReportQuery {
    pub policies: Vec<Origin>,
    pub options: Options,
    /// Only events at or after this timestamp are counted.
    pub since: Millis,
}

/// Fingerprints of the responses and compactions already counted, for deduplication.
#[derive(Default)]
struct FingerprintSet(Mutex<HashSet<u64>>);

impl FingerprintSet {
    fn insert_if_new(&self, fingerprint: u64) -> bool {
        self.0.lock().is_ok_and(|mut fingerprints| fingerprints.insert(fingerprint))
    }
}

/// Reads `sources` in parallel and adds each size to `bytes_read`. Only a policy fault is an error.
pub fn summarise_sources(mut sources: Vec<Source>, query: &ReportQuery, bytes_read: &AtomicU64) -> Result<Summary> {
    // Largest first, to balance the load across the worker threads.
    sources.sort_by_key(|source| Reverse(source.size_bytes));
    let (next_index, fingerprints) = (AtomicUsize::new(0), FingerprintSet::default());
    let run_worker = || -> Result<Totals, Fault> {
        let scripts = Vec::from_iter(query.policies.iter().map(|origin| Rc::new(Script::from_origin(origin))));
        let mut totals = Totals::new(scripts.len());
        while let Some(source) = sources.get(next_index.fetch_add(1, Relaxed)) {
            session::accumulate_source(source, &scripts, query, &fingerprints, &mut totals)
                .inspect_err(|_| next_index.store(sources.len(), Relaxed))?;
            bytes_read.fetch_add(source.size_bytes, Relaxed);
        }
        Ok(totals)
    };

    let worker_count = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(sources.len());
    let mut totals = Totals::new(query.policies.len());
    thread::scope(|scope| {
        for worker in Vec::from_iter((0..worker_count).map(|_| scope.spawn(run_worker))) {
            totals.merge_from(worker.join().map_err(|_| anyhow!("a log reader thread panicked"))??);
        }
        Ok(totals.into_summary(&query.policies))
    })
}
