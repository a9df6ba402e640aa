//! Reads a settings file of this program or of a host.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::files;

const MAX_SETTINGS_BYTES: u64 = 64 * 1024 * 1024;

/// Parses the TOML file at `path`, or returns the default if it is missing. An error is one line, with `path:line`.
pub fn read_toml<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    read_settings(path, |text| {
        toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("{}:{}: {}", path.display(), before.split('\n').count(), error.message())
        })
    })
}

pub fn read_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    read_settings(path, |text| serde_json::from_str(text).with_context(|| format!("cannot parse `{}`", path.display())))
}

fn read_settings<T: Default>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = files::ignore_not_found(files::read_text(path, MAX_SETTINGS_BYTES));
    let text = text.with_context(|| format!("cannot read `{}`", path.display()))?;
    text.filter(|text| !text.trim().is_empty()).map_or_else(|| Ok(T::default()), |text| parse(&text))
}

/// Rejects a settings file with a later format `version`. `None` means version 1.
pub fn check_version(version: Option<u32>, path: &Path) -> Result<()> {
    let version = version.unwrap_or(1);
    ensure!(version == 1, "{}: format version `{version}` needs a later release of token-aware", path.display());
    Ok(())
}
