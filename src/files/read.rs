//! Size-limited file reads, with encoding and line-ending normalization.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::system;

/// Decodes a UTF-8 or UTF-16 file, strips the byte-order mark and normalizes line endings to LF.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let bytes = read_bytes(path, max_bytes)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "it is not UTF-8 or UTF-16 text; save it as UTF-8")),
    }
}

pub fn read_bytes(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let (file, size) = open_regular_file(path)?;
    if size > max_bytes {
        let message = format!("the file size is {size} bytes, and the limit is {max_bytes}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns the file and its size. Rejects pipes and devices, because a read could block forever.
pub fn open_regular_file(path: &Path) -> io::Result<(File, u64)> {
    let file = system::open_for_reading(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok((file, metadata.len())),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

/// Resolves symlinks in `path`, or returns it unchanged if canonicalization fails.
pub fn resolve_path(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or(path.into())
}

/// Maps `NotFound` and `NotADirectory` errors to `None`.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}
