//! Output files whose paths are given by command-line flags.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::scenario;

/// Covers a byte-order mark plus the longest `prefix`.
const HEADER_BYTES: u64 = 256;

/// An output file type. An existing file is overwritten only if it is empty or starts with `prefix`: a flag with a
/// missing value consumes the next argument, which is often the path of a log or a policy.
pub struct OutputFormat {
    description: &'static str,
    prefix: &'static str,
}

impl OutputFormat {
    pub const SVG: Self = Self { description: "an SVG written by token-aware", prefix: "<svg" };
    pub const JUNIT: Self = Self { description: "an XML file", prefix: "<?xml" };
    pub const SCENARIO: Self = Self { description: "a recorded scenario", prefix: scenario::Recorder::FIRST_LINE };

    pub fn write_file(&self, path: &Path, contents: String) -> Result<()> {
        let write = || {
            ensure!(self.can_overwrite(path)?, "that would overwrite a file that is not {}", self.description);
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            Ok(fs::write(path, contents)?)
        };
        write().with_context(|| format!("cannot write `{}`", path.display()))
    }

    fn can_overwrite(&self, path: &Path) -> io::Result<bool> {
        let mut header = Vec::new();
        if path.is_file() {
            File::open(path)?.take(HEADER_BYTES).read_to_end(&mut header)?;
        }
        Ok(header.is_empty() || encoding_rs::UTF_8.decode(&header).0.starts_with(self.prefix))
    }
}
