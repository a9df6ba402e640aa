//! A host's SQLite session database. It is opened read-only, and no files are created in its directory.

use std::path::Path;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags};

use super::SessionHeader;
use crate::watch::Millis;

#[derive(Debug)]
pub struct Database {
    /// Selects `id`, `directory`, `is_subagent` and `modified_at` of each session modified since `?1`.
    /// Times are in epoch milliseconds.
    pub sessions_query: &'static str,
    /// Selects the rows of session `?1`, oldest first, in the form that `Format::parse` accepts.
    pub rows_query: &'static str,
}

impl Database {
    /// Returns each session with the time of its last modification.
    pub fn list_sessions(&self, path: &Path, since: Millis) -> Result<Vec<(SessionHeader, Millis)>> {
        let connection = open_read_only(path)?;
        let mut query = connection.prepare(self.sessions_query)?;
        let convert_row = |row: &rusqlite::Row<'_>| {
            let directory = row.get::<_, String>("directory").unwrap_or_default().into();
            let header = SessionHeader { id: row.get("id")?, directory, is_subagent: row.get("is_subagent")? };
            Ok((header, row.get::<_, i64>("modified_at")?.try_into().unwrap_or_default()))
        };
        Ok(query.query_map([i64::try_from(since)?], convert_row)?.collect::<Result<_, _>>()?)
    }

    pub fn for_each_row(
        &self,
        path: &Path,
        session: &str,
        mut handle_row: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let connection = open_read_only(path)?;
        let mut query = connection.prepare(self.rows_query)?;
        let mut rows = query.query([session])?;
        while let Some(row) = rows.next()? {
            handle_row(row.get_ref(0)?.as_bytes()?)?;
        }
        Ok(())
    }
}

fn open_read_only(path: &Path) -> Result<Connection> {
    // Even a read-only connection creates a `-wal` file, unless it is opened with `immutable=1`.
    let mut journal = path.as_os_str().to_owned();
    journal.push("-wal");
    let mode = if Path::new(&journal).exists() { "mode=ro" } else { "immutable=1" };
    let uri = format!("file:{}?{mode}", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC));
    Ok(Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?)
}
