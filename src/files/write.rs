//! Atomic file writes: a reader never sees partial contents.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::NamedTempFile;

use super::ignore_not_found;
use crate::system::{self, create_private_directory};

const TEMP_FILE_PREFIX: &str = ".token-aware-";

/// Atomically replaces `path` with a file that only its owner can read.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    persist_atomically(write_temp_file(path, contents)?, path)
}

/// Replaces the contents of `path`, preserving a symlink and the file's permissions.
pub fn replace_contents(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let Some(target) = ignore_not_found(dunce::canonicalize(path))? else {
        // `path` may be a dangling symlink; create its target.
        let target = path.read_link().map_or_else(|_| path.into(), |target| path.with_file_name("").join(target));
        return write_private(&target, contents);
    };
    let temp_file = write_temp_file(&target, contents)?;
    temp_file.as_file().set_permissions(target.metadata()?.permissions())?;
    persist_atomically(temp_file, &target)
}

/// Appends `line` to `path`. A newly created file is readable only by its owner.
pub fn append_private_line(path: &Path, line: &str) -> io::Result<()> {
    create_private_directory(path.parent().unwrap_or(Path::new(".")))?;
    let mut file = system::get_private_open_options().create(true).append(true).open(path)?;
    // Write the newline first, so that a partial line from a killed process does not corrupt the next.
    file.write_all(format!("\n{line}").as_bytes())
}

/// Writes `contents` to a private temp file in the directory of `path`, for [`persist_atomically`].
pub fn write_temp_file(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<NamedTempFile> {
    let directory = path.parent().unwrap_or(Path::new("."));
    create_private_directory(directory)?;
    let mut temp_file = NamedTempFile::with_prefix_in(TEMP_FILE_PREFIX, directory)?;
    temp_file.as_file_mut().write_all(contents.as_ref())?;
    Ok(temp_file)
}

pub fn persist_atomically(temp_file: NamedTempFile, path: &Path) -> io::Result<()> {
    let temp_path = temp_file.into_temp_path().keep()?;
    let result = system::rename(&temp_path, path);
    if result.is_err() {
        let _ = fs::remove_file(temp_path);
    }
    result
}

/// Whether `path` is a temp file, either being written or left by a killed process.
pub fn is_temp_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(TEMP_FILE_PREFIX.as_bytes()))
}

/// Removes the files in `directory` that are older than `max_age` and match `is_removable`.
/// Errors are ignored; the next call retries.
pub fn remove_expired_files(directory: &Path, max_age: Duration, is_removable: impl Fn(&Path) -> bool) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > max_age))
            && is_removable(&entry.path())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Percent-encodes `id` as one path component. ASCII alphanumerics, `-` and `_` are unchanged.
pub fn encode_file_name(id: &str) -> anyhow::Result<String> {
    const MAX_NAME_BYTES: usize = 200;
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    let name = utf8_percent_encode(id, ESCAPED).to_string();
    anyhow::ensure!(!name.is_empty(), "the session id is empty");
    anyhow::ensure!(name.len() <= MAX_NAME_BYTES, "the session id is longer than {MAX_NAME_BYTES} bytes");
    Ok(name)
}
