//! Accumulators over all sessions, and the summary computed from them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::context::Inventory;
use crate::hosts;
use crate::policy::Origin;
use crate::watch::ToolUse;

/// (host name, model name).
type ModelKey = (&'static str, String);

#[derive(Default)]
pub struct Totals {
    pub session_count: u64,
    pub skipped_count: u64,
    compactions: CompactionCounts,
    retention: RetentionCounts,
    pub models: BTreeMap<ModelKey, ModelTotals>,
    /// Maps a tool name to (token count, call count).
    tools: BTreeMap<String, (u64, u64)>,
    pub policies: Vec<PolicyTotals>,
}

#[derive(Default)]
pub struct ModelTotals {
    pub session_count: u64,
    reading_count: u64,
    /// The largest reading, and the expected compaction point at that reading.
    peak: (u64, Option<u64>),
    /// (context size, expected compaction point) of each automatic compaction.
    compactions: Vec<(u64, Option<u64>)>,
}

#[derive(Clone, Default)]
pub struct PolicyTotals {
    pub notice_count: u64,
    pub notice_tokens: u64,
    /// For each automatic compaction preceded by a last call: the number of responses between the two.
    pub lead_turns: Vec<u64>,
    pub false_call_count: u64,
    pub restored_prompt_count: usize,
    pub restored_file_count: usize,
}

/// The output of `report --json`. `docs/report.md` documents each field.
#[derive(Serialize)]
pub struct Summary {
    pub sessions: u64,
    pub readings: u64,
    pub skipped: u64,
    pub compactions: CompactionCounts,
    pub retention: RetentionCounts,
    pub models: Vec<ModelRow>,
    pub tools: Vec<ToolUse>,
    pub policies: Vec<PolicyRow>,
}

#[derive(Default, Serialize)]
pub struct CompactionCounts {
    pub total: u64,
    pub automatic: u64,
}

/// Each item counts at each compaction after it.
#[derive(Default, Serialize)]
pub struct RetentionCounts {
    pub prompts: ItemCounts,
    pub files: ItemCounts,
}

#[derive(Default, Serialize)]
pub struct ItemCounts {
    pub total: usize,
    pub missing: usize,
}

impl ItemCounts {
    fn add_counts(&mut self, total: usize, missing: usize) {
        self.total += total;
        self.missing += missing;
    }
}

#[derive(Serialize)]
pub struct ModelRow {
    pub host: &'static str,
    pub model: String,
    pub sessions: u64,
    pub peak: u64,
    pub compactions: usize,
    pub compacted_at: Option<u64>,
    pub expected_at: Option<u64>,
    pub window_is_assumed: bool,
}

#[derive(Serialize)]
pub struct PolicyRow {
    pub policy: String,
    pub notices: u64,
    pub notice_tokens: u64,
    pub warned: usize,
    pub lead_turns: Option<u64>,
    pub false_calls: u64,
    pub restored_prompts: usize,
    pub restored_files: usize,
}

impl Totals {
    pub fn new(policy_count: usize) -> Self {
        Self { policies: vec![PolicyTotals::default(); policy_count], ..Self::default() }
    }

    pub fn add_reading(&mut self, model: &ModelKey, tokens: u64, expected_point: Option<u64>, tools: &[ToolUse]) {
        let model = self.models.entry(model.clone()).or_default();
        model.reading_count += 1;
        model.peak = model.peak.max((tokens, expected_point));
        tools.iter().for_each(|tool| self.add_tool(tool.name.clone(), (tool.tokens, tool.calls)));
    }

    fn add_tool(&mut self, name: String, (tokens, calls): (u64, u64)) {
        let total = self.tools.entry(name).or_default();
        *total = (total.0.saturating_add(tokens), total.1 + calls);
    }

    /// `automatic` is (context size, expected compaction point), or `None` for a manual compaction.
    pub fn add_compaction(&mut self, model: &ModelKey, automatic: Option<(u64, Option<u64>)>) {
        self.compactions.total += 1;
        self.compactions.automatic += u64::from(automatic.is_some());
        self.models.entry(model.clone()).or_default().compactions.extend(automatic);
    }

    /// `inventory` describes the context just after a compaction.
    pub fn add_inventory(&mut self, inventory: &Inventory<'_>) {
        self.retention.prompts.add_counts(inventory.prompts.len(), inventory.iter_missing_prompts().count());
        self.retention.files.add_counts(inventory.files.len(), inventory.iter_missing_files().count());
    }

    pub fn merge_from(&mut self, other: Self) {
        self.session_count += other.session_count;
        self.skipped_count += other.skipped_count;
        self.compactions.total += other.compactions.total;
        self.compactions.automatic += other.compactions.automatic;
        let RetentionCounts { prompts, files } = other.retention;
        self.retention.prompts.add_counts(prompts.total, prompts.missing);
        self.retention.files.add_counts(files.total, files.missing);
        other.tools.into_iter().for_each(|(name, total)| self.add_tool(name, total));
        for (name, source) in other.models {
            let target = self.models.entry(name).or_default();
            target.session_count += source.session_count;
            target.reading_count += source.reading_count;
            target.peak = target.peak.max(source.peak);
            target.compactions.extend(source.compactions);
        }
        for (target, source) in self.policies.iter_mut().zip(other.policies) {
            target.notice_count += source.notice_count;
            target.notice_tokens += source.notice_tokens;
            target.lead_turns.extend(source.lead_turns);
            target.false_call_count += source.false_call_count;
            target.restored_prompt_count += source.restored_prompt_count;
            target.restored_file_count += source.restored_file_count;
        }
    }

    pub fn into_summary(self, policies: &[Origin]) -> Summary {
        let readings = self.models.values().map(|model| model.reading_count).sum();
        let mut models = Vec::from_iter(self.models.into_iter().map(|((host, model), totals)| ModelRow {
            host,
            model,
            sessions: totals.session_count,
            peak: totals.peak.0,
            compactions: totals.compactions.len(),
            compacted_at: compute_median(totals.compactions.iter().map(|(size, _)| *size)),
            expected_at: compute_median(totals.compactions.iter().filter_map(|(_, point)| *point)).or(totals.peak.1),
            window_is_assumed:
                hosts::find_by_name(host).is_ok_and(|host| !host.log.records_window && !host.log.implies_window),
        }));
        models.sort_by_key(|row| Reverse((row.compactions, row.sessions)));
        let mut tools =
            Vec::from_iter(self.tools.into_iter().map(|(name, (tokens, calls))| ToolUse { name, tokens, calls }));
        tools.sort_by_key(|tool| Reverse(tool.tokens));
        let build_row = |(origin, totals): (&Origin, PolicyTotals)| PolicyRow {
            policy: origin.to_string(),
            notices: totals.notice_count,
            notice_tokens: totals.notice_tokens,
            warned: totals.lead_turns.len(),
            lead_turns: compute_median(totals.lead_turns),
            false_calls: totals.false_call_count,
            restored_prompts: totals.restored_prompt_count,
            restored_files: totals.restored_file_count,
        };
        let policies = policies.iter().zip(self.policies).map(build_row).collect();
        Summary {
            sessions: self.session_count,
            readings,
            skipped: self.skipped_count,
            compactions: self.compactions,
            retention: self.retention,
            models,
            tools,
            policies,
        }
    }
}

fn compute_median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(values[values.len() / 2]))
}
