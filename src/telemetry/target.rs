//! Session selectors given on the command line. A target is compared as text, never as a glob or a path.

use super::{Liveness, ShortIdFormat, SnapshotFile};
use crate::config;

#[derive(Clone, Debug)]
pub struct Target {
    pub raw_text: String,
    kind: TargetKind,
}

#[derive(Clone, Debug)]
enum TargetKind {
    SessionId(String),
    Short(ShortIdFormat, String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetLookup {
    NotFound,
    Unique(Box<SnapshotFile>),
    /// The ids of the sessions that match.
    Ambiguous(Vec<String>),
}

impl Target {
    pub fn new(raw_text: &str, short_ids: impl IntoIterator<Item = ShortIdFormat>) -> Self {
        let name = strip_user_host(raw_text.trim());
        let short =
            short_ids.into_iter().find_map(|form| Some(TargetKind::Short(form, form.parse_fragment(name)?.into())));
        let kind = short.unwrap_or_else(|| TargetKind::SessionId(name.into()));
        Self { raw_text: raw_text.into(), kind }
    }

    pub(super) fn session_id(&self) -> Option<&str> {
        match &self.kind {
            TargetKind::SessionId(id) => Some(id),
            TargetKind::Short(..) => None,
        }
    }

    pub fn matches_session_id(&self, session_id: &str) -> bool {
        match &self.kind {
            TargetKind::SessionId(id) => id.eq_ignore_ascii_case(session_id),
            TargetKind::Short(form, fragment) => form.extract_fragment(session_id).eq_ignore_ascii_case(fragment),
        }
    }

    pub fn matches(&self, file: &SnapshotFile) -> bool {
        self.rank_match(file).is_some()
    }

    /// A lower rank is a better match: 0 for the session ID, 1 for the full comrade ID, 2 for it on any machine.
    /// Successive sessions reuse a comrade ID, so the second element ranks live sessions first.
    fn rank_match(&self, SnapshotFile { snapshot, .. }: &SnapshotFile) -> Option<(u8, bool)> {
        let text = self.raw_text.trim();
        if self.matches_session_id(&snapshot.session_id) || snapshot.session_id == text {
            return Some((0, false));
        }
        let comrade_id = snapshot.comrade_id.as_deref()?;
        let rank = if comrade_id == text { 1 } else { 2 };
        (strip_user_host(comrade_id) == strip_user_host(text))
            .then_some((rank, snapshot.get_liveness(config::get_time_millis()) != Liveness::Live))
    }

    /// Returns the best-ranked match. `sessions` must contain at most one snapshot per session.
    pub fn find_session<'a>(&self, sessions: impl IntoIterator<Item = &'a SnapshotFile>) -> TargetLookup {
        let mut matches: Vec<_> =
            sessions.into_iter().filter_map(|file| Some((self.rank_match(file)?, file))).collect();
        let best_rank = matches.iter().map(|(rank, _)| *rank).min();
        matches.retain(|(rank, _)| Some(*rank) == best_rank);
        match matches[..] {
            [] => TargetLookup::NotFound,
            [(_, found)] => TargetLookup::Unique(Box::new(found.clone())),
            _ => TargetLookup::Ambiguous(matches.iter().map(|(_, found)| found.snapshot.session_id.clone()).collect()),
        }
    }
}

impl TargetLookup {
    pub(super) fn or_else(self, next: impl FnOnce() -> Self) -> Self {
        if self == Self::NotFound { next() } else { self }
    }
}

/// Drops a `user@host:` prefix.
fn strip_user_host(id: &str) -> &str {
    id.split_once(':').filter(|(prefix, _)| prefix.contains('@')).map_or(id, |(_, rest)| rest)
}
