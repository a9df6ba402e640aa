//! The snapshot format. Other programs also write it, so only `session_id` is required.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::watch::{Millis, TYPICAL_TOKENS_PER_TURN};

const STALE_AFTER_SECONDS: f64 = 3_600.0;
/// If `updated_at` is further in the future than this, the age is unknown.
const CLOCK_SKEW_SECONDS: f64 = 300.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub session_id: String,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub updated_at: Option<f64>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub session_name: Option<String>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub transcript_path: Option<String>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub comrade_id: Option<String>,
    #[serde(default, deserialize_with = "deserialize_or_default", skip_serializing_if = "Option::is_none")]
    pub context_window: Option<ContextWindow>,
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub ended: bool,
    /// Present only in snapshots written by token-aware.
    #[serde(default, deserialize_with = "deserialize_or_default")]
    pub token_aware: Option<VendorFields>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub display_name: String,
}

/// Token counts are deserialized from any JSON number and serialized as integers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContextWindow {
    pub context_window_size: Option<serde_json::Number>,
    pub total_tokens: Option<serde_json::Number>,
    pub total_input_tokens: Option<serde_json::Number>,
    pub total_output_tokens: Option<serde_json::Number>,
    pub used_percentage: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VendorFields {
    pub version: u32,
    pub compact_at: Option<u64>,
    pub turns_to_compaction: Option<u64>,
    pub compactions: u64,
    pub idle_ms: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub used_tokens: u64,
    pub window_size: u64,
    pub percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Liveness {
    Live,
    /// Not updated for `STALE_AFTER_SECONDS`, or of unknown age.
    Stale,
    Ended,
}

impl Snapshot {
    pub fn get_usage(&self) -> Option<Usage> {
        let window = self.context_window.as_ref()?;
        let parse_count = |number: &Option<serde_json::Number>| number.as_ref()?.as_f64().filter(|count| *count >= 0.0);
        let parts = [&window.total_input_tokens, &window.total_output_tokens].into_iter().filter_map(parse_count);
        let used = parse_count(&window.total_tokens).or(parts.reduce(|sum, part| sum + part))?;
        let size = parse_count(&window.context_window_size).filter(|size| *size >= 1.0)?;
        let percent = window.used_percentage.filter(|percent| *percent >= 0.0).unwrap_or(used * 100.0 / size);
        Some(Usage { used_tokens: used as u64, window_size: size as u64, percent: percent.min(100.0) })
    }

    /// Seconds since `updated_at`. The file's mtime is not used, because a copy between machines resets it.
    pub fn get_age_seconds(&self, now: Millis) -> Option<f64> {
        let age = (now as f64 - self.updated_at? * 1_000.0).round() / 1_000.0;
        (age >= -CLOCK_SKEW_SECONDS).then_some(age.max(0.0))
    }

    pub fn get_liveness(&self, now: Millis) -> Liveness {
        match self.get_age_seconds(now) {
            _ if self.ended => Liveness::Ended,
            Some(age) if age < STALE_AFTER_SECONDS => Liveness::Live,
            _ => Liveness::Stale,
        }
    }

    pub fn model_name(&self) -> Option<&str> {
        self.model.as_ref().map(|model| model.display_name.as_str())
    }

    /// The snapshot's forecast, else an estimate from typical growth up to `compact_at` (default: the window size).
    pub fn estimate_turns_to_compaction(&self) -> Option<u64> {
        let usage = self.get_usage()?;
        let compact_at = self.token_aware.and_then(|extras| extras.compact_at);
        let remaining_tokens = compact_at.map_or(usage.window_size as f64 * (1.0 - usage.percent / 100.0), |point| {
            point.saturating_sub(usage.used_tokens) as f64
        });
        Some(self.turns_to_compaction().unwrap_or((remaining_tokens / TYPICAL_TOKENS_PER_TURN) as u64))
    }

    /// The display name: `session_name`, else the last component of `cwd`, else `comrade_id`.
    pub fn get_title(&self) -> Option<&str> {
        let directory = || self.cwd.as_deref()?.rsplit(['/', '\\']).find(|part| !part.is_empty());
        self.session_name.as_deref().filter(|name| !name.is_empty()).or_else(directory).or(self.comrade_id.as_deref())
    }

    pub fn turns_to_compaction(&self) -> Option<u64> {
        self.token_aware?.turns_to_compaction
    }
}

/// Deserializes a field of an unexpected type as its default, so that the rest of the snapshot still parses.
fn deserialize_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get()).unwrap_or_default())
}
