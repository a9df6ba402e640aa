//! Computes OpenCode's compaction point: the model's limit minus the tokens reserved for one response.

use serde::Deserialize;

use crate::config;
use crate::drivers::extension::SessionInfo;
use crate::drivers::hooks::LimitInputs;
use crate::watch::{Abilities, Limits, Session};

const MAX_OUTPUT_TOKENS: u64 = 32_000;
/// The maximum reserve below `limit.input`, unless the user sets `compaction.reserved`.
const INPUT_RESERVE: u64 = 20_000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    limit: ModelLimit,
    compaction: CompactionSettings,
}

/// Zero means unknown.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ModelLimit {
    input: u64,
    output: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CompactionSettings {
    auto: Option<bool>,
    reserved: Option<u64>,
}

pub fn apply_settings(session: Session, info: &SessionInfo) -> Session {
    let Settings { limit, compaction } = Settings::deserialize(&info.settings).unwrap_or_default();
    let max_output = config::get_env_var("OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX").and_then(|text| text.parse().ok());
    let max_output = max_output.unwrap_or(MAX_OUTPUT_TOKENS);
    let output = if limit.output == 0 { max_output } else { limit.output.min(max_output) };
    let threshold = match limit.input {
        0 => session.window.checked_sub(output),
        input => input.checked_sub(compaction.reserved.unwrap_or(output.min(INPUT_RESERVE))),
    };
    Session {
        compact_at: threshold.filter(|_| compaction.auto != Some(false)),
        // The parent uses a subagent's first final answer as its result.
        abilities: Abilities { wake: !session.subagent, ..session.abilities },
        ..session
    }
}

/// An export does not record the window.
pub fn get_default_limits(_inputs: &LimitInputs<'_>) -> Limits {
    Limits { compact_at: Some(Limits::FALLBACK.window - MAX_OUTPUT_TOKENS), ..Limits::FALLBACK }
}
