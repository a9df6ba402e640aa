//! Milestones: their types, parsing from JSON and the command line, and size limits.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::human;

pub const MAX_MILESTONES: usize = 100;
/// Larger than any window, and still exactly representable as `f64`.
const MAX_TOKENS: f64 = 1e12;
const MAX_REMINDER_BYTES: usize = 8_000;

/// A milestone's position in the window. It also identifies the milestone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Percent(f64),
    Tokens(u64),
}

impl Position {
    pub fn from_percent(percent: f64) -> Result<Self> {
        ensure!((0.0..=100.0).contains(&percent), "percent `{percent}` is outside 0 to 100");
        Ok(Self::Percent(percent.abs()))
    }

    /// The smallest context size in tokens that reaches this position in `window`.
    pub fn tokens(self, window: u64) -> u64 {
        match self {
            // Without the epsilon, rounding error would put 33.3% of 200k at 66,601.
            Self::Percent(percent) => (percent * window as f64 / 100.0 - 1e-6).ceil() as u64,
            Self::Tokens(tokens) => tokens,
        }
    }

    pub fn percent(self, window: u64) -> f64 {
        match self {
            Self::Percent(percent) => percent,
            Self::Tokens(tokens) => tokens as f64 * 100.0 / window.max(1) as f64,
        }
    }

    fn from_percent_text(text: &str) -> Result<Self> {
        let number = text.trim().trim_end_matches('%').trim_end().parse();
        Self::from_percent(number.ok().with_context(|| format!("`{text}` is not a percentage"))?)
    }

    fn from_percent_json(value: &Value) -> Result<Self> {
        match value {
            Value::String(text) => Self::from_percent_text(text),
            _ => Self::from_percent(value.as_f64().with_context(|| format!("`{value}` is not a percentage"))?),
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Percent(percent) => write!(formatter, "{percent}%"),
            Self::Tokens(tokens) => formatter.write_str(&human::format_tokens(tokens as f64)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Milestone {
    #[serde(flatten)]
    pub position: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reminder: Option<String>,
}

impl Milestone {
    pub fn new(position: Position, reminder: &str) -> Self {
        let reminder = (!reminder.trim().is_empty()).then(|| reminder.to_owned());
        Self { position, reminder }
    }

    /// Appends `self` to `list`, or joins the two reminders if `list` has a milestone at the same position.
    pub(super) fn merge_into(&self, list: &mut Vec<Self>) {
        let Some(existing) = list.iter_mut().find(|milestone| milestone.position == self.position) else {
            return list.push(self.clone());
        };
        existing.reminder = match (self.reminder.clone(), existing.reminder.take()) {
            (Some(added), Some(own)) if added != own => Some(format!("{added}; {own}")),
            (added, own) => added.or(own),
        }
    }

    /// Parses `80`, `"80%"`, or an object with `percent` or `tokens` and an optional `reminder`.
    pub(crate) fn from_json(value: &Value) -> Result<Self> {
        let Value::Object(fields) = value else {
            return Ok(Self::new(Position::from_percent_json(value)?, ""));
        };
        if let Some(unknown) = fields.keys().find(|key| !["percent", "tokens", "reminder"].contains(&key.as_str())) {
            bail!("unknown key `{unknown}` in a threshold, expected `percent`, `tokens` or `reminder`");
        }
        let position = match (&value["percent"], &value["tokens"]) {
            (Value::Null, Value::Null) => bail!("threshold `{value}` has no `percent` or `tokens`"),
            (percent, Value::Null) => Position::from_percent_json(percent)?,
            (Value::Null, tokens) => {
                let count = tokens.as_f64().or_else(|| tokens.as_str()?.trim().parse().ok());
                let count = count.filter(|count| (0.0..=MAX_TOKENS).contains(count));
                Position::Tokens(count.with_context(|| format!("`{tokens}` is not a token count"))?.ceil() as u64)
            }
            _ => bail!("threshold `{value}` has both `percent` and `tokens`"),
        };
        match &value["reminder"] {
            Value::Null => Ok(Self::new(position, "")),
            Value::String(reminder) => Ok(Self::new(position, reminder)),
            other => bail!("reminder `{other}` is not a string"),
        }
    }
}

/// Parses the command-line syntax `PCT[%] [REMINDER]`.
impl FromStr for Milestone {
    type Err = anyhow::Error;

    fn from_str(spec: &str) -> Result<Self> {
        let spec = spec.trim_start();
        let (percent, reminder) = spec.split_once(char::is_whitespace).unwrap_or((spec, ""));
        Ok(Self::new(Position::from_percent_text(percent)?, reminder.trim_start()))
    }
}

/// A list with unique positions, within the limits on milestone count and reminder bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Milestones(Vec<Milestone>);

impl Milestones {
    pub fn new(list: Vec<Milestone>) -> Result<Self> {
        let count = list.len();
        ensure!(count <= MAX_MILESTONES, "{count} milestones are too many: the limit is {MAX_MILESTONES}");
        let bytes: usize = list.iter().flat_map(|milestone| &milestone.reminder).map(String::len).sum();
        ensure!(
            bytes <= MAX_REMINDER_BYTES,
            "the reminders total {bytes} bytes: the limit is {MAX_REMINDER_BYTES} bytes in all"
        );
        for (index, Milestone { position, .. }) in list.iter().enumerate() {
            ensure!(
                list[..index].iter().all(|earlier| earlier.position != *position),
                "milestone `{position}` is repeated"
            );
        }
        Ok(Self(list))
    }

    pub(crate) fn from_json(items: &[Value]) -> Result<Self> {
        Self::new(items.iter().map(Milestone::from_json).collect::<Result<_>>()?)
    }

    pub(crate) fn merge_with(&self, other: &Self) -> Result<Self> {
        let mut list = self.0.clone();
        other.0.iter().for_each(|milestone| milestone.merge_into(&mut list));
        Self::new(list)
    }

    pub fn list(&self) -> &[Milestone] {
        &self.0
    }

    pub(super) fn remove_position(&mut self, position: Position) {
        self.0.retain(|milestone| milestone.position != position);
    }
}
