//! Computes Codex's compaction point.

use serde::Deserialize;

use super::settings::{CompactionSettings, LimitScope};
use crate::drivers::hooks::LimitInputs;
use crate::watch::Limits;

/// Used until the rollout records the window size, which it does at the start of every turn.
const DEFAULT_WINDOW: u64 = 258_400;

/// For these models Codex uses the server's token count. For others it adds the reasoning of earlier prompts.
const SERVER_COUNTED_MODEL_PREFIXES: [&str; 4] = ["gpt-5.6-", "gpt-6", "gpt-daybreak-", "codex-auto-review"];

pub fn compute_limits(inputs: &LimitInputs<'_>) -> Limits {
    let settings = CompactionSettings::deserialize(inputs.settings).unwrap_or_default();
    let window = inputs.reported_window.unwrap_or(DEFAULT_WINDOW);
    // The reported window is 95% of the model's, and Codex compacts at 90% of the model's.
    let default_threshold = window.saturating_mul(90) / 95;
    let limit = settings.model_auto_compact_token_limit;
    let mid_run = match settings.model_auto_compact_token_limit_scope {
        LimitScope::Total => limit.unwrap_or(default_threshold).min(default_threshold),
        LimitScope::BodyAfterPrefix => {
            limit.unwrap_or(default_threshold).saturating_add(inputs.first_reading.unwrap_or_default()).min(window)
        }
    };
    // The post-turn threshold applies only when a run ends. Once `last_reading` reaches it, `mid_run` applies.
    let post_turn = match settings.model_post_turn_compact_threshold_percent {
        0 => None,
        percent => Some(window.saturating_mul(percent) / 100).filter(|point| inputs.last_reading < Some(*point)),
    };
    Limits { window, compact_at: Some(mid_run.min(post_turn.unwrap_or(u64::MAX))), capacity: None }
}

pub fn counts_earlier_reasoning(model: &str) -> bool {
    let name = model.rsplit('/').next().unwrap_or(model);
    !SERVER_COUNTED_MODEL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
