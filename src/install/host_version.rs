//! Detects the version of the host executable on PATH.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use semver::Version;
use wait_timeout::ChildExt;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `program --version`. `None` if it reports no version; the caller then assumes that it is supported.
pub fn detect_version(program: &Path) -> Option<Version> {
    let mut output = tempfile::tempfile().ok()?;
    let mut command = Command::new(program);
    command.arg("--version").stdin(Stdio::null()).stdout(output.try_clone().ok()?).stderr(output.try_clone().ok()?);
    let mut child = command.spawn().ok()?;
    let Some(status) = child.wait_timeout(TIMEOUT).ok()? else {
        child.kill().ok()?;
        return None;
    };
    let mut text = String::new();
    output.rewind().and_then(|()| output.read_to_string(&mut text)).ok()?;
    // A build from source reports version 0.0.0.
    let is_release = |version: &Version| status.success() && (version.major, version.minor) != (0, 0);
    text.split_whitespace().find_map(|word| Version::parse(word).ok()).filter(is_release)
}
