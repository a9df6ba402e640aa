//! One target's lookup result: its JSON form, and its message if it has no reading.

use std::io::{self, Write};

use serde::Serialize;

use crate::telemetry::{Liveness, SnapshotFile, TargetLookup};
use crate::watch::Millis;

pub const NO_READING: &str = "no reading";

pub fn format_lookup_error(lookup: &TargetLookup) -> String {
    match lookup {
        TargetLookup::Ambiguous(ids) => {
            format!("{}: {} match ({})", get_error_label(lookup), ids.len(), ids.join(", "))
        }
        _ => get_error_label(lookup).into(),
    }
}

fn get_error_label(lookup: &TargetLookup) -> &'static str {
    match lookup {
        TargetLookup::NotFound => "no snapshot",
        TargetLookup::Unique(_) => NO_READING,
        TargetLookup::Ambiguous(_) => "ambiguous",
    }
}

pub fn print_json<'a>(entries: impl Iterator<Item = StatusEntry<'a>>, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &Vec::from_iter(entries))?;
    writeln!(out)
}

/// One element of the `status --json` array.
#[derive(Serialize)]
#[serde(untagged)]
pub enum StatusEntry<'a> {
    Resolved {
        target: &'a str,
        session_id: &'a str,
        session_name: Option<&'a str>,
        comrade_id: Option<&'a str>,
        producer: &'a str,
        model: Option<&'a str>,
        pct: f64,
        used: u64,
        size: u64,
        turns_to_compaction: Option<u64>,
        state: Liveness,
        age: Option<f64>,
        updated_at: Option<f64>,
        cwd: Option<&'a str>,
        transcript_path: Option<&'a str>,
        snapshot_path: std::borrow::Cow<'a, str>,
    },
    Unresolved {
        target: &'a str,
        error: &'static str,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        matches: &'a [String],
    },
}

impl<'a> StatusEntry<'a> {
    pub fn new(target: &'a str, lookup: &'a TargetLookup, now: Millis) -> Self {
        match lookup {
            TargetLookup::Unique(file) => Self::from_snapshot(target, file, now),
            TargetLookup::Ambiguous(matches) => Self::Unresolved { target, error: get_error_label(lookup), matches },
            TargetLookup::NotFound => Self::Unresolved { target, error: get_error_label(lookup), matches: &[] },
        }
    }

    pub fn from_snapshot(target: &'a str, file: &'a SnapshotFile, now: Millis) -> Self {
        let snapshot = &file.snapshot;
        snapshot.get_usage().map_or(Self::Unresolved { target, error: NO_READING, matches: &[] }, |usage| {
            Self::Resolved {
                target,
                session_id: &snapshot.session_id,
                session_name: snapshot.session_name.as_deref(),
                comrade_id: snapshot.comrade_id.as_deref(),
                producer: file.get_producer(),
                model: snapshot.model_name(),
                pct: usage.percent,
                used: usage.used_tokens,
                size: usage.window_size,
                turns_to_compaction: snapshot.turns_to_compaction(),
                state: snapshot.get_liveness(now),
                age: snapshot.get_age_seconds(now),
                updated_at: snapshot.updated_at,
                cwd: snapshot.cwd.as_deref(),
                transcript_path: snapshot.transcript_path.as_deref(),
                snapshot_path: file.path.to_string_lossy(),
            }
        })
    }
}
