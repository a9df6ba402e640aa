//! Live sessions as Prometheus gauges.

use anyhow::Result;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Liveness, SnapshotIndex};
use crate::terminal;
use crate::watch::Millis;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    session: String,
    host: String,
    model: String,
}

pub fn render_metrics(now: Millis) -> Result<String> {
    let mut registry = Registry::with_prefix("token_aware");
    let gauges = [
        ("context_tokens", "Tokens in the session's context"),
        ("window_tokens", "Size of the session's context window"),
        ("turns_to_compaction", "Forecast of the turns left before the host compacts"),
        ("last_update_timestamp_seconds", "When the session last left a snapshot"),
    ];
    let families = gauges.map(|(name, help)| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });

    for file in
        SnapshotIndex::open()?.load_all().iter().filter(|found| found.snapshot.get_liveness(now) == Liveness::Live)
    {
        let snapshot = &file.snapshot;
        let sanitize_label = |text: &str| terminal::escape_line(text).into_owned();
        let model = sanitize_label(snapshot.model_name().unwrap_or_default());
        let labels =
            Labels { session: sanitize_label(&snapshot.session_id), host: sanitize_label(file.get_producer()), model };
        let (used, size) = snapshot.get_usage().map(|usage| (usage.used_tokens, usage.window_size)).unzip();
        let values = [used, size, snapshot.turns_to_compaction(), snapshot.updated_at.map(|seconds| seconds as u64)];
        for (family, value) in families.iter().zip(values) {
            // An unknown value has no sample, rather than a zero.
            if let Some(value) = value.and_then(|value| i64::try_from(value).ok()) {
                family.get_or_create(&labels).set(value);
            }
        }
    }
    let mut body = String::new();
    text::encode(&mut body, &registry)?;
    Ok(body)
}
