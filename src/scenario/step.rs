//! One scenario step. Parsing is strict, so that a misspelled key is an error and is not ignored.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use anyhow::{Context, Result, bail, ensure};
use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer};
use toml::Value;

use crate::watch::{Action, Cause, Millis, Quota, ToolUse, Usage};

const MAX_TURNS: u64 = 10_000;

#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "RawStep")]
pub struct Step {
    pub delay: Millis,
    pub changes: SessionChanges,
    pub kind: StepKind,
    /// Each action's name, and a pattern for its text.
    pub expect: Vec<(String, String)>,
    pub reply: Option<String>,
    pub error: Option<String>,
    /// The expected footer after the step; empty if there is none.
    pub footer: Option<String>,
    /// The expected message to the main agent, if the step halts a subagent.
    pub parent: Option<String>,
    /// The expected sections after a compaction, apart from the note; empty if there are none.
    pub restored: Option<String>,
}

/// Session properties that apply from this step on.
#[derive(Debug, Default)]
pub struct SessionChanges {
    pub window: Option<NonZeroU64>,
    /// Zero means no compaction point.
    pub compact_at: Option<u64>,
    pub model: Option<String>,
    pub cost: Option<f64>,
    pub quota: Option<Vec<Quota>>,
}

#[derive(Debug, Default)]
pub enum StepKind {
    Readings(ReadingSeries),
    Unmeasured,
    Watch(serde_json::Value),
    #[default]
    Status,
    Compacting {
        automatic: bool,
    },
    Compact {
        cause: Cause,
        summary: String,
    },
    Prompt(String),
    Edit(String),
    Idle(Millis),
    Restart,
}

/// `turns` readings, interpolated linearly up to `tokens`. The other fields apply to the last reading.
#[derive(Debug)]
pub struct ReadingSeries {
    pub tokens: u64,
    pub turns: u64,
    pub pending: u64,
    pub usage: Usage,
    pub tools: Vec<ToolUse>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a step such as `{ tokens = 20_000 }`")]
struct RawStep {
    tokens: Option<Value>,
    watch: Option<serde_json::Value>,
    status: Option<bool>,
    compacting: Option<Value>,
    compact: Option<Value>,
    prompt: Option<String>,
    edit: Option<String>,
    idle: Option<String>,
    restart: Option<bool>,
    summary: Option<String>,
    turns: Option<u64>,
    pending: Option<u64>,
    usage: Option<Usage>,
    tools: Option<BTreeMap<String, u64>>,
    window: Option<NonZeroU64>,
    compact_at: Option<u64>,
    model: Option<String>,
    cost: Option<f64>,
    #[serde(default, deserialize_with = "deserialize_quota")]
    quota: Option<Vec<Quota>>,
    after: Option<String>,
    #[serde(default)]
    expect: Vec<BTreeMap<String, String>>,
    reply: Option<String>,
    error: Option<String>,
    footer: Option<String>,
    parent: Option<String>,
    restored: Option<String>,
}

impl TryFrom<RawStep> for Step {
    type Error = anyhow::Error;

    fn try_from(fields: RawStep) -> Result<Self> {
        let parse_flag =
            |name: &str, set: bool, kind| set.then_some(kind).with_context(|| format!("`{name}` can only be true"));
        let kinds = [
            fields.tokens.as_ref().map(|tokens| parse_readings(tokens, &fields)),
            fields.watch.map(|arguments| Ok(StepKind::Watch(arguments))),
            fields.status.map(|set| parse_flag("status", set, StepKind::Status)),
            fields.compacting.map(|value| {
                Ok(StepKind::Compacting { automatic: parse_cause("compacting", value)? != Cause::Manual })
            }),
            fields.compact.map(|value| {
                let summary = fields.summary.clone().unwrap_or_default();
                Ok(StepKind::Compact { cause: parse_cause("compact", value)?, summary })
            }),
            fields.prompt.map(|text| Ok(StepKind::Prompt(text))),
            fields.edit.map(|path| {
                ensure!(!path.trim().is_empty(), "`edit` is blank, expected the path of a file");
                Ok(StepKind::Edit(path))
            }),
            fields.idle.map(|idle| parse_duration(&idle).map(StepKind::Idle)),
            fields.restart.map(|set| parse_flag("restart", set, StepKind::Restart)),
        ];
        let mut specified = kinds.into_iter().flatten();
        let (Some(kind), None) = (specified.next().transpose()?, specified.next()) else {
            bail!(
                "a step takes exactly one of `tokens`, `watch`, `status`, `compacting`, `compact`, `prompt`, `edit`, \
                 `idle` and `restart`"
            );
        };
        let result_count = fields.reply.iter().chain(&fields.error).count();
        let is_tool_call = matches!(kind, StepKind::Watch(_) | StepKind::Status);
        ensure!(
            result_count <= usize::from(is_tool_call),
            "only a `watch` or `status` step takes `reply` or `error`, and not both"
        );
        let has_details = fields.turns.or(fields.pending).is_some() || fields.usage.is_some() || fields.tools.is_some();
        ensure!(
            !has_details || matches!(kind, StepKind::Readings(_)),
            "only a step with a number of `tokens` takes `turns`, `pending`, `usage` or `tools`"
        );
        ensure!(
            (fields.summary.is_none() && fields.restored.is_none()) || matches!(kind, StepKind::Compact { .. }),
            "only a `compact` step takes `summary` or `restored`"
        );
        let RawStep { window, compact_at, model, cost, quota, .. } = fields;
        Ok(Self {
            delay: fields.after.as_deref().map_or(Ok(0), parse_duration)?,
            changes: SessionChanges { window, compact_at, model, cost, quota },
            kind,
            expect: fields.expect.into_iter().map(parse_expectation).collect::<Result<_>>()?,
            reply: fields.reply,
            error: fields.error,
            footer: fields.footer,
            parent: fields.parent,
            // A multi-line TOML string has the line endings of its file, and restored text has only LF.
            restored: fields.restored.map(|pattern| pattern.replace("\r\n", "\n")),
        })
    }
}

fn parse_readings(tokens: &Value, fields: &RawStep) -> Result<StepKind> {
    let turns = fields.turns.unwrap_or(1);
    ensure!((1..=MAX_TURNS).contains(&turns), "`turns` is `{turns}`, expected 1 to {MAX_TURNS}");
    match tokens {
        Value::Integer(tokens @ 0..) => Ok(StepKind::Readings(ReadingSeries {
            tokens: tokens.unsigned_abs(),
            turns,
            pending: fields.pending.unwrap_or_default(),
            usage: fields.usage.unwrap_or_default(),
            tools: fields.tools.iter().flatten().map(|(name, tokens)| ToolUse::new(name, *tokens)).collect(),
        })),
        Value::String(word) if word.eq_ignore_ascii_case("unknown") => Ok(StepKind::Unmeasured),
        other => bail!("`tokens` is `{other}`, expected a whole number or \"unknown\""),
    }
}

/// Accepts a table or an array of tables, in which `resets_in` is a number of seconds or a duration string.
pub fn deserialize_quota<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Quota>>, D::Error> {
    let parse_item = |mut item: Value| {
        if let Some(resets_in) = item.get_mut("resets_in")
            && let Some(text) = resets_in.as_str()
        {
            *resets_in = Value::Integer((parse_duration(text)? / 1_000).try_into()?);
        }
        anyhow::Ok(item.try_into()?)
    };
    let list = normalize_to_array(Value::deserialize(deserializer)?).into_iter().map(parse_item).collect::<Result<_>>();
    list.map(Some).map_err(serde::de::Error::custom)
}

pub fn normalize_to_array(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        item => vec![item],
    }
}

fn parse_cause(key: &str, value: Value) -> Result<Cause> {
    match value {
        Value::Boolean(true) => Ok(Cause::Unknown),
        Value::String(word) if word.eq_ignore_ascii_case("auto") => Ok(Cause::Automatic),
        Value::String(word) if word.eq_ignore_ascii_case("manual") => Ok(Cause::Manual),
        other => bail!("`{key}` is `{other}`, expected true, \"auto\" or \"manual\""),
    }
}

pub fn parse_duration(text: &str) -> Result<Millis> {
    let span = text
        .trim()
        .to_lowercase()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let millis = span.ok().and_then(|span| span.as_millis().try_into().ok());
    millis.with_context(|| format!("`{text}` is not a duration such as \"45s\", \"4m\" or \"1h30m\""))
}

fn parse_expectation(mut table: BTreeMap<String, String>) -> Result<(String, String)> {
    let (Some((action, text)), true) = (table.pop_first(), table.is_empty()) else {
        bail!("each item of `expect` is one action, such as `{{ notify = \"Crossed*\" }}`");
    };
    ensure!(action != "request_note", "`request_note` gives a notice: expect it as `notify`");
    ensure!(
        Action::NAMES.contains(&action.as_str()),
        "unknown action `{action}`, expected one of {}",
        Action::NAMES.join(", ")
    );
    Ok((action, text))
}
