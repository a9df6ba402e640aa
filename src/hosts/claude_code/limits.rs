//! Computes a model's effective window and Claude Code's compaction point.

use serde::Deserialize;

use super::environment;
use super::models::{self, ModelClass};
use super::settings::{Settings, parse_token_count};
use crate::drivers::hooks::LimitInputs;
use crate::watch::Limits;

/// The tokens that the host reserves for a response. It reserves `SUMMARY_RESERVE` more for the summary.
const RESPONSE_RESERVE: u64 = 20_000;
const SUMMARY_RESERVE: u64 = 13_000;
const MIN_WINDOW: u64 = 100_000;
const CAPPED_WINDOW: u64 = 400_000;
const FIRST_CAPPED_PATCH_VERSION: u64 = 334;

/// The limits reported by the host, as forwarded by the mod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReportedLimits {
    raw_max_tokens: u64,
    auto_compact_threshold: Option<u64>,
    autocompact_source: String,
}

#[derive(Debug, Default)]
pub struct Overrides {
    window: Option<u64>,
    percent: Option<f64>,
    max_output: Option<u64>,
    is_disabled: bool,
    has_no_cap: bool,
    is_window_enforcement_disabled: bool,
}

impl Overrides {
    fn from_settings(settings: &Settings) -> Self {
        let window = environment::get_auto_compact_window().and_then(|text| parse_token_count(&text));
        let off = settings.is_disabled || environment::is_auto_compaction_disabled();
        Self {
            window: window.map(|window| window.max(MIN_WINDOW)).or(settings.window.filter(|_| !off)),
            percent: environment::get_compact_percent().filter(|percent| *percent > 0.0 && *percent <= 100.0),
            max_output: environment::get_max_output_tokens().filter(|tokens| *tokens > 0),
            is_disabled: off,
            has_no_cap: environment::get_patch_version().is_some_and(|release| release < FIRST_CAPPED_PATCH_VERSION),
            is_window_enforcement_disabled: environment::is_window_enforcement_disabled(),
        }
    }

    /// Returns the compaction threshold for `window`, for a model that compacts before overflow.
    fn compute_threshold(&self, window: u64) -> u64 {
        let usable = window.saturating_sub(self.max_output.unwrap_or(RESPONSE_RESERVE).min(RESPONSE_RESERVE));
        let by_percent = self.percent.map_or(u64::MAX, |percent| (usable as f64 * percent / 100.0) as u64);
        usable.saturating_sub(SUMMARY_RESERVE).min(by_percent)
    }
}

/// Returns the limits reported by the host, or else the assumed limits.
pub fn resolve_limits(inputs: &LimitInputs<'_>) -> Limits {
    let settings = Settings::deserialize(inputs.settings).unwrap_or_default();
    let overrides = Overrides::from_settings(&settings);
    let Ok(reported) = ReportedLimits::deserialize(inputs.companion_limits) else {
        return compute_assumed_limits(
            settings.canonical_model.as_deref().unwrap_or(inputs.model),
            inputs.reported_window,
            &overrides,
        );
    };
    // The reported threshold ignores the percentage override, and is present even if the host never applies it.
    let window = reported.raw_max_tokens;
    let adjust_threshold = |threshold: u64| match reported.autocompact_source.as_str() {
        "auto" => window,
        _ if overrides.percent.is_some() => threshold.min(overrides.compute_threshold(window)),
        _ => threshold,
    };
    Limits {
        window,
        compact_at: reported.auto_compact_threshold.map(adjust_threshold),
        capacity: inputs.reported_window.max(Some(window)),
    }
}

pub fn compute_assumed_limits(model: &str, reported: Option<u64>, overrides: &Overrides) -> Limits {
    let (class, capacity) = (models::classify_model(model), reported.unwrap_or(models::get_default_window(model)));
    let is_capped =
        class == ModelClass::Capped && !overrides.has_no_cap && !overrides.is_disabled && overrides.percent.is_none();
    let window = overrides.window.or(is_capped.then_some(CAPPED_WINDOW)).unwrap_or(capacity).min(capacity);
    let compacts_on_overflow = class == ModelClass::CompactsOnOverflow
        || (class == ModelClass::Unknown && overrides.is_window_enforcement_disabled);
    let threshold =
        if compacts_on_overflow && overrides.window.is_none() { window } else { overrides.compute_threshold(window) };
    Limits { window, compact_at: (!overrides.is_disabled).then_some(threshold), capacity: Some(capacity) }
}

/// Returns the request size at which the host stops sending, for the window size `reported`.
pub fn compute_blocking_limit(reported: u64) -> u64 {
    const BLOCKING_MARGIN: u64 = 3_000;
    reported
        .saturating_sub(RESPONSE_RESERVE + BLOCKING_MARGIN)
        .min(environment::get_blocking_limit_override().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assumed_limits_match_measured_values() {
        let defaults = Overrides::default;
        let measured = [
            ("claude-opus-5-6", 1_000_000, defaults(), 400_000, Some(367_000)),
            ("claude-opus-5-6", 200_000, defaults(), 200_000, Some(167_000)),
            ("claude-sonnet-4-6", 200_000, defaults(), 200_000, Some(167_000)),
            ("claude-sonnet-4-6[1m]", 1_000_000, defaults(), 1_000_000, Some(1_000_000)),
            (
                "claude-haiku-4-5-20251001",
                200_000,
                Overrides { percent: Some(50.0), ..defaults() },
                200_000,
                Some(200_000),
            ),
            ("claude-opus-5-7", 1_000_000, defaults(), 1_000_000, Some(967_000)),
            ("claude-opus-5-6", 1_000_000, Overrides { has_no_cap: true, ..defaults() }, 1_000_000, Some(967_000)),
            ("anthropic/claude-opus-4.8", 1_000_000, defaults(), 400_000, Some(367_000)),
            ("us.anthropic.claude-opus-4-8-v1:0", 1_000_000, defaults(), 400_000, Some(367_000)),
            ("claude-opus-4-8@20260101", 1_000_000, defaults(), 400_000, Some(367_000)),
            ("claude-sonnet-4-20250514", 200_000, defaults(), 200_000, Some(200_000)),
            ("claude-sonnet-4-0", 200_000, defaults(), 200_000, Some(200_000)),
            ("claude-3-7-sonnet-20250219", 200_000, defaults(), 200_000, Some(200_000)),
            ("foo", 1_000_000, defaults(), 1_000_000, Some(967_000)),
            ("claude-opus-5-6", 1_000_000, Overrides { percent: Some(50.0), ..defaults() }, 1_000_000, Some(490_000)),
            (
                "claude-opus-5-6",
                1_000_000,
                Overrides { percent: Some(50.0), window: Some(300_000), ..defaults() },
                300_000,
                Some(140_000),
            ),
            ("claude-opus-5-6", 1_000_000, Overrides { max_output: Some(8_000), ..defaults() }, 400_000, Some(379_000)),
            ("claude-opus-5-6", 1_000_000, Overrides { is_disabled: true, ..defaults() }, 1_000_000, None),
        ];
        for (model, reported, overrides, window, compact_at) in measured {
            let limits = compute_assumed_limits(model, Some(reported), &overrides);
            assert_eq!((limits.window, limits.compact_at), (window, compact_at), "{model} {overrides:?}");
        }
    }
}
