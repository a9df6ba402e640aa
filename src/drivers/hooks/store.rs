//! One versioned record file per session or subagent, locked while in use and replaced atomically.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

use super::HostAdapter;
use super::checkpoints::Checkpoints;
use super::record::SessionRecord;
use crate::watch::State;
use crate::{config, files, system};

const MAX_RECORD_BYTES: u64 = 16 * 1024 * 1024;
const RETENTION_PERIOD: Duration = Duration::from_secs(90 * 24 * 3600);
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The path and lock of one session's record.
pub struct RecordFile {
    path: PathBuf,
    lock: Option<File>,
}

/// A pending write or removal of a record, which `apply` performs atomically. The lock is held until then.
pub struct Commit {
    record_file: RecordFile,
    temp_file: Option<NamedTempFile>,
}

impl RecordFile {
    pub fn new(host: &str, session_id: &str, agent_id: Option<&str>) -> Result<Self> {
        let mut name = files::encode_file_name(session_id)?;
        if let Some(agent_id) = agent_id {
            name = format!("{name}.{}", files::encode_file_name(agent_id)?);
        }
        Ok(Self { path: get_sessions_directory(host)?.join(name + ".json"), lock: None })
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether any session of this host has ever had a record.
    pub fn directory_exists(&self) -> bool {
        self.get_directory().exists()
    }

    pub fn get_checkpoints(&self) -> Checkpoints {
        Checkpoints::new(self.path.with_extension("checkpoints"))
    }

    /// The file that stashes the record of the process `pid`. The lock on `self` also protects it.
    pub fn get_stash_file(&self, pid: u32) -> Self {
        Self { path: self.path.with_extension(format!("parked-{pid}")), lock: None }
    }

    /// Reads another session's record without modifying the file, even if it is corrupt.
    pub fn peek_record(&self) -> Option<SessionRecord> {
        config::read_json(&self.path).ok()
    }

    /// Reads the record and removes it.
    pub fn take_record(&self) -> Result<Option<SessionRecord>> {
        let record = self.read_record()?;
        files::ignore_not_found(fs::remove_file(&self.path)).with_context(|| self.format_error("remove"))?;
        Ok(record)
    }

    /// Reads the most recently modified record of `host`.
    pub fn read_latest_record(host: &str) -> Option<SessionRecord> {
        let entries = fs::read_dir(get_sessions_directory(host).ok()?).ok()?.flatten();
        let records = entries.filter(|entry| entry.path().extension().is_some_and(|extension| extension == "json"));
        config::read_json(&records.max_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok())?.path()).ok()
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    pub fn lock(&mut self, adapter: &dyn HostAdapter) -> Result<()> {
        if !self.exists() {
            system::create_private_directory(self.get_directory())
                .with_context(|| self.format_error("create the directory of"))?;
            files::remove_expired_files(self.get_directory(), RETENTION_PERIOD, |path| {
                !is_record_sidecar(path) && !renew_record(path, adapter)
            });
        }
        let path = self.path.with_extension("lock");
        let file = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(path)
            .with_context(|| self.format_error("lock"))?;
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                    std::thread::sleep(Duration::from_micros(500))
                }
                Err(error) => return Err(error).with_context(|| self.format_error("lock")),
            }
        }
        self.lock = Some(file);
        Ok(())
    }

    /// Renames a corrupt record to `*.damaged`, so that a new watch can start. A record of a later version is retained.
    pub fn read_record(&self) -> Result<Option<SessionRecord>> {
        let bytes = files::ignore_not_found(files::read_bytes(&self.path, MAX_RECORD_BYTES))
            .with_context(|| self.format_error("read"))?;
        let Some(bytes) = bytes else { return Ok(None) };
        let error = match serde_json::from_slice::<SessionRecord>(&bytes) {
            Ok(mut record) => {
                record.state.correction = record.state.correction.or(record.hooks.correction.take());
                return Ok(Some(record));
            }
            Err(error) => error,
        };
        let version =
            serde_json::from_slice::<serde_json::Value>(&bytes).ok().and_then(|json| json["state"]["version"].as_u64());
        if version.is_some_and(|version| version > State::VERSION.into()) {
            return Err(error).with_context(|| self.format_error("read"));
        }
        let backup_path = self.path.with_extension("damaged");
        system::rename(&self.path, &backup_path).with_context(|| self.format_error("set aside"))?;
        bail!(
            "this session's stored watch is corrupt ({error}), so it has stopped; the file is kept as `{}`",
            backup_path.display()
        )
    }

    /// Writes `record` to a temp file. With `None`, the commit removes the record.
    pub fn prepare_commit(self, record: Option<&SessionRecord>) -> Result<Commit> {
        let temp_file =
            record.map(|record| anyhow::Ok(files::write_temp_file(&self.path, serde_json::to_vec(record)?)?));
        Ok(Commit { temp_file: temp_file.transpose().with_context(|| self.format_error("write"))?, record_file: self })
    }

    fn get_directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn format_error(&self, verb: &str) -> String {
        format!("cannot {verb} `{}`", self.path.display())
    }
}

fn get_sessions_directory(host: &str) -> Result<PathBuf> {
    Ok(config::get_state_directory()?.join("sessions").join(host))
}

/// Extends the life of an old record whose session the host can still resume. Returns whether it did.
fn renew_record(path: &Path, adapter: &dyn HostAdapter) -> bool {
    let record =
        config::read_json::<SessionRecord>(path).ok().filter(|_| path.extension().is_some_and(|it| it == "json"));
    let is_resumable = record.and_then(|record| record.hooks.transcript).is_some_and(|log| adapter.has_log(&log));
    // Half a period, so that it does not pass for the most recent record.
    let set_time = |file: File| file.set_modified(SystemTime::now() - RETENTION_PERIOD / 2);
    if is_resumable {
        let _ = File::options().write(true).open(path).and_then(set_time);
    }
    is_resumable
}

/// Lock and checkpoint files are not written every turn, so they must not expire while their record exists.
fn is_record_sidecar(path: &Path) -> bool {
    let is_sidecar = path.extension().is_some_and(|extension| extension == "lock" || extension == "checkpoints");
    is_sidecar && path.with_extension("json").exists()
}

impl Commit {
    pub fn apply(self) -> Result<()> {
        match self.temp_file {
            Some(temp_file) => files::persist_atomically(temp_file, &self.record_file.path)?,
            None => drop(files::ignore_not_found(fs::remove_file(&self.record_file.path))?),
        }
        Ok(())
    }
}
