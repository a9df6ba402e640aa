//! Computes Pi's compaction point: the model's window minus `reserve_tokens`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::drivers::extension::SessionInfo;
use crate::drivers::hooks::LimitInputs;
use crate::watch::{Limits, Session};

const DEFAULT_RESERVE: u64 = 16_384;

/// Pi's `compaction` settings.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    enabled: Option<bool>,
    reserve_tokens: Option<u64>,
    model_overrides: BTreeMap<String, Settings>,
}

pub fn apply_settings(session: Session, info: &SessionInfo) -> Session {
    let settings = Settings::deserialize(&info.settings).unwrap_or_default();
    let model = format!("{}/{}", info.provider.as_deref().unwrap_or_default(), session.model);
    let model_reserve = settings.model_overrides.get(&model).and_then(|overrides| overrides.reserve_tokens);
    let reserve = model_reserve.or(settings.reserve_tokens).unwrap_or(DEFAULT_RESERVE);
    let compact_at = session.window.checked_sub(reserve).filter(|_| settings.enabled != Some(false));
    Session { compact_at, ..session }
}

/// Pi does not record its window.
pub fn get_default_limits(_inputs: &LimitInputs<'_>) -> Limits {
    Limits { compact_at: Some(Limits::FALLBACK.window - DEFAULT_RESERVE), ..Limits::FALLBACK }
}
