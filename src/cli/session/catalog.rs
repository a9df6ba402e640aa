//! Finds recorded sessions, and resolves a target to one of them. Only the first rows of a log are read.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::context::{Content, export};
use crate::files;
use crate::hosts::{self, Host};
use crate::log::{RowKind, SessionHeader, StopReading};
use crate::report::{Source, find_sources};
use crate::repository::Repository;
use crate::telemetry::Target;

/// A session with more rows than this is not empty, whatever they contain.
const MAX_OPENING_ROWS: usize = 500;
const OWN_COMMAND: &str = "token-aware session";
const MAX_LISTED_MATCHES: usize = 10;

pub struct RecordedSession {
    pub host: &'static Host,
    pub header: SessionHeader,
    pub source: Source,
}

/// The JSON keys that `list` and `show` share.
#[derive(Serialize)]
pub struct Identity<'a> {
    pub id: &'a str,
    pub short_id: String,
    pub host: &'static str,
    pub directory: Option<String>,
    pub path: String,
    pub modified_at: String,
}

/// What the first rows of a session contain.
pub enum Opening {
    /// Nothing, or nothing but a `token-aware session` command.
    Empty,
    Prompt(String),
    /// Work without a typed prompt before it.
    Other,
}

/// The current directory's checkout, or only that directory if it is in no repository.
pub struct Project {
    pub root: PathBuf,
    is_checkout: bool,
}

impl Project {
    pub fn discover() -> Result<Self> {
        let directory = files::resolve_path(&std::env::current_dir()?);
        let checkout = Repository::discover(&directory).map(|repository| repository.checkout);
        Ok(Self { is_checkout: checkout.is_some(), root: checkout.unwrap_or(directory) })
    }

    pub fn contains_session(&self, session: &RecordedSession) -> bool {
        let directory = Some(&session.header.directory).filter(|it| it.is_absolute()).map(|it| files::resolve_path(it));
        directory.is_some_and(|it| it == self.root || (self.is_checkout && it.starts_with(&self.root)))
    }
}

impl RecordedSession {
    fn new(host: &'static Host, source: Source) -> Self {
        Self { host, header: source.read_header(host), source }
    }

    pub fn get_identity(&self) -> Identity<'_> {
        let modified_at = jiff::Timestamp::from_second((self.source.modified_at / 1_000) as i64).unwrap_or_default();
        Identity {
            id: &self.header.id,
            short_id: self.host.short_id.format_id(&self.header.id),
            host: self.host.name,
            directory: Some(self.header.directory.to_string_lossy().into_owned()).filter(|it| !it.is_empty()),
            path: self.source.path.to_string_lossy().into(),
            modified_at: modified_at.to_string(),
        }
    }

    pub fn read_opening(&self) -> Opening {
        let (mut opening, mut row_count) = (Opening::Empty, 0);
        let is_own_command = |text: &str| text.contains(OWN_COMMAND) && !export::is_export(text);
        // An unreadable log is empty up to the error.
        let _ = self.source.open().and_then(|recording| {
            recording.for_each_row(&[self.host.log], |_, row| {
                row_count += 1;
                let found = row.contents.into_iter().find_map(|content| match content {
                    Content::Prompt(text) | Content::Task(text) if !is_own_command(&text) => {
                        Some(Opening::Prompt(text))
                    }
                    Content::Edit(_) | Content::EditSuccess(_) | Content::Note { .. } => Some(Opening::Other),
                    _ => None,
                });
                let has_history = row_count > MAX_OPENING_ROWS || matches!(row.kind, RowKind::Compaction(_));
                let Some(found) = found.or(has_history.then_some(Opening::Other)) else { return Ok(()) };
                opening = found;
                Err(StopReading.into())
            })
        });
        opening
    }
}

/// Newest first. Each header is read when its session is yielded. Of several logs of a session, the newest counts.
pub fn iter_sessions() -> Result<impl Iterator<Item = RecordedSession>> {
    let mut sources = Vec::new();
    for host in hosts::ALL {
        sources.extend(find_sources(&(host.list_log_paths)()?, false, 0).into_iter().map(|source| (*host, source)));
    }
    sources.sort_by(|(_, a), (_, b)| Reverse((a.modified_at, &a.path)).cmp(&Reverse((b.modified_at, &b.path))));
    let mut seen = HashSet::new();
    let sessions = sources.into_iter().map(|(host, source)| RecordedSession::new(host, source));
    Ok(sessions.filter(move |session| seen.insert((session.host.name, session.header.id.clone()))))
}

pub fn resolve_target(target: Option<&str>) -> Result<RecordedSession> {
    let Some(text) = target else { return find_default_session() };
    if Path::new(text).is_file() {
        return open_log(Path::new(text)).with_context(|| format!("cannot read `{text}`"));
    }
    let target = Target::new(text, hosts::ALL.iter().map(|host| host.short_id));
    let mut matches = Vec::from_iter(iter_sessions()?.filter(|it| target.matches_session_id(&it.header.id)));
    if matches.len() > 1 {
        let ids = Vec::from_iter(matches.iter().take(MAX_LISTED_MATCHES).map(|it| it.header.id.as_str()));
        bail!("target `{text}` is ambiguous: it matches {} sessions. Use a full id: {}", matches.len(), ids.join(", "));
    }
    matches.pop().with_context(|| {
        format!(
            "no session matches `{text}`: expected a session id, a short id or the path of a log file. \
             `token-aware session list --all` lists the sessions"
        )
    })
}

fn find_default_session() -> Result<RecordedSession> {
    let project = Project::discover()?;
    let mut sessions = iter_sessions()?.filter(|it| !it.header.is_subagent && project.contains_session(it));
    sessions.find(|session| !matches!(session.read_opening(), Opening::Empty)).with_context(|| {
        format!(
            "no session with a prompt was found for `{}`. `token-aware session list --all` lists those of every project",
            project.root.display()
        )
    })
}

fn open_log(path: &Path) -> Result<RecordedSession> {
    let sources = find_sources(&[path.into()], true, 0);
    let Ok([source]) = <[Source; 1]>::try_from(sources) else {
        bail!("it is a database without exactly one session: use a session id as the target");
    };
    let mut host = None;
    let result = source.open()?.for_each_row(&hosts::list_log_formats(), |host_index, _| {
        host = Some(hosts::ALL[host_index]);
        Err(StopReading.into())
    });
    result?;
    let host = host.with_context(|| format!("expected a session log of {}", hosts::format_list(|it| it.name, "or")))?;
    Ok(RecordedSession::new(host, source))
}
