//! Usage statistics that a host reports besides the context size. Only policies use them; no milestone does.

use std::cmp::Reverse;
use std::mem::take;

use serde::{Deserialize, Serialize};

use super::Reading;

/// The maximum length of `view::Reading::largest`.
const MAX_LARGEST_TOOLS: usize = 5;
/// Exceeds `MAX_LARGEST_TOOLS`, since a tool with a small total can still become one of the largest.
const MAX_TRACKED_TOOLS: usize = 32;
const MAX_NAME_BYTES: usize = 100;

/// The tokens of one request and its response. A part that the host does not report is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    pub output: Option<u64>,
}

impl Usage {
    pub fn total(&self) -> u64 {
        [self.input, self.cache_read, self.cache_write, self.output].into_iter().flatten().fold(0, u64::saturating_add)
    }
}

/// A cost in dollars.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Cost {
    /// The cost of one response. Hosts report 0 for a model with an unknown price.
    Response(f64),
    /// The cumulative cost of the session.
    Session(f64),
}

/// One of the provider's rate limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub name: String,
    /// The percentage of the limit that is used.
    pub percent: f64,
    /// Seconds until the limit resets.
    pub resets_in: Option<u64>,
}

/// The tokens that one tool's results have added to the context.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolUse {
    pub name: String,
    pub tokens: u64,
    pub calls: u64,
}

impl ToolUse {
    /// One call, whose result is an estimated `tokens` long.
    pub fn new(name: &str, tokens: u64) -> Self {
        Self { name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].into(), tokens, calls: 1 }
    }

    /// Merges `additions` into `totals`, which has one entry per name, sorted by descending `tokens`.
    pub(crate) fn merge_totals(totals: &mut Vec<Self>, additions: impl IntoIterator<Item = Self>) {
        for tool in additions {
            match totals.iter_mut().find(|total| total.name == tool.name) {
                Some(total) => {
                    (total.tokens, total.calls) = (total.tokens.saturating_add(tool.tokens), total.calls + tool.calls)
                }
                None => totals.push(tool),
            }
        }
        totals.sort_by_key(|total| Reverse(total.tokens));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageStats {
    /// The usage of the last reading.
    pub usage: Usage,
    /// The cumulative tokens of all requests.
    pub spent: u64,
    pub cost: Option<f64>,
    pub quota: Vec<Quota>,
    /// The tool results first included in the last reading.
    pub tools: Vec<ToolUse>,
    /// The tool results that no reading includes yet.
    unmeasured_tools: Vec<ToolUse>,
    #[serde(rename = "climb_tools")]
    cycle_tools: Vec<ToolUse>,
}

impl UsageStats {
    pub fn add_tools(&mut self, tools: &[ToolUse]) {
        ToolUse::merge_totals(&mut self.unmeasured_tools, tools.iter().cloned());
        self.unmeasured_tools.truncate(MAX_TRACKED_TOOLS);
    }

    /// `previous_tokens` is the context size at the previous reading, or `None` at the start of a cycle.
    pub(super) fn record_reading(&mut self, reading: &Reading, previous_tokens: Option<u64>) {
        self.usage = reading.usage;
        let total = Some(reading.usage.total()).filter(|total| *total > 0);
        self.spent = self.spent.saturating_add(total.unwrap_or(reading.tokens));
        self.cost = match reading.cost {
            Some(Cost::Response(dollars)) if dollars > 0.0 => Some(self.cost.unwrap_or_default() + dollars),
            Some(Cost::Session(dollars)) => Some(dollars),
            _ => self.cost,
        };
        if !reading.quota.is_empty() {
            self.quota.clone_from(&reading.quota);
        }

        self.tools = take(&mut self.unmeasured_tools);
        let Some(previous) = previous_tokens else {
            self.tools.clear();
            self.cycle_tools.clear();
            return;
        };
        // Scale the estimates down so that their sum does not exceed the measured `growth`.
        let growth = u128::from(reading.tokens.saturating_sub(previous));
        let estimated: u128 = self.tools.iter().map(|tool| u128::from(tool.tokens)).sum();
        for tool in self.tools.iter_mut().filter(|_| estimated > growth) {
            tool.tokens = (u128::from(tool.tokens) * growth / estimated) as u64;
        }
        ToolUse::merge_totals(&mut self.cycle_tools, self.tools.iter().cloned());
        self.cycle_tools.truncate(MAX_TRACKED_TOOLS);
    }

    pub(super) fn get_largest_tools(&self) -> Vec<ToolUse> {
        self.cycle_tools.iter().filter(|tool| tool.tokens > 0).take(MAX_LARGEST_TOOLS).cloned().collect()
    }
}
