//! The user's `config.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use super::{check_version, get_config_directory, read_toml};
use crate::watch::Session;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    version: Option<u32>,
    /// The commands that `send` may run, as argument vectors.
    pub channels: BTreeMap<String, Vec<String>>,
    pub telemetry: TelemetryConfig,
    models: BTreeMap<String, ModelLimits>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TelemetryConfig {
    pub segment: String,
}

impl Default for TelemetryConfig {
    fn default() -> Self {
        Self { segment: "v3".into() }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelLimits {
    window: Option<NonZeroU64>,
    compact_at: Option<u64>,
}

impl Config {
    pub fn get_path() -> Result<PathBuf> {
        Ok(get_config_directory()?.join("config.toml"))
    }

    pub fn load() -> Result<Self> {
        let path = Self::get_path()?;
        let config: Self = read_toml(&path)?;
        check_version(config.version, &path)?;
        Ok(config)
    }

    /// Returns `session` with the limits configured under `[models]` overriding the host's.
    pub fn override_limits(&self, session: Session) -> Session {
        let Some((_, overrides)) = self.models.iter().find(|(model, _)| model.eq_ignore_ascii_case(&session.model))
        else {
            return session;
        };
        let mut limits = session.get_limits();
        if let Some(window) = overrides.window {
            limits = limits.with_window(window.get());
        }
        if let Some(point) = overrides.compact_at {
            limits.compact_at = (point > 0).then_some(point);
        }
        session.with_limits(limits)
    }
}
