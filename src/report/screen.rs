//! The report's layout and its terminal rendering. `svg_output.rs` renders the same layout as SVG.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

use super::Summary;
use super::totals::{ModelRow, PolicyRow, RetentionCounts};
use crate::terminal;
use crate::watch::{Limits, ToolUse, human};

const MAX_ROWS: usize = 8;
const MAX_NAME_CHARS: usize = 32;
pub const BAR_CELLS: usize = 24;

pub struct ReportView {
    /// The first line is the headline.
    pub summary_lines: Vec<String>,
    pub sections: Vec<Section>,
    pub suggestion_lines: Vec<String>,
}

pub struct Section {
    pub title: &'static str,
    /// The first row is the header.
    pub rows: Vec<Vec<Cell>>,
    pub footnotes: Vec<String>,
}

pub enum Cell {
    Label(String),
    Numeric(String),
    /// The bar length, as a fraction from 0 to 1.
    Bar(f64),
}

impl ReportView {
    /// `is_restoring` is whether the active policy restores without a `token_watch` call.
    pub fn new(summary: &Summary, is_restoring: bool) -> Self {
        let Summary { sessions, readings, skipped, compactions, retention, .. } = summary;
        let skipped = (*skipped > 0).then(|| format!("; {} without readings skipped", format_count(*skipped, "file")));
        let counts = format!(
            "{}, {}, {} ({} automatic){}",
            format_count(*sessions, "session"),
            format_count(*readings, "response"),
            format_count(compactions.total, "compaction"),
            compactions.automatic,
            skipped.unwrap_or_default()
        );
        let headline = (compactions.total > 0).then(|| {
            let RetentionCounts { prompts, files } = retention;
            format!(
                "Your summaries omitted {} of {} prompts and {} of {} edited files",
                prompts.missing, prompts.total, files.missing, files.total
            )
        });
        let sections = [
            build_restoration_section(&summary.policies, retention),
            build_models_section(&summary.models),
            build_tools_section(&summary.tools),
            build_policies_section(&summary.policies, compactions.automatic),
        ];
        let sections = sections.into_iter().filter(|section| section.rows.len() > 1).collect();
        let summary_lines = headline.into_iter().chain([counts]).collect();
        Self { summary_lines, sections, suggestion_lines: build_suggestion(is_restoring) }
    }
}

/// It has no rows if nothing is missing.
fn build_restoration_section(policies: &[PolicyRow], RetentionCounts { prompts, files }: &RetentionCounts) -> Section {
    let build_row = |it: &PolicyRow| {
        vec![
            build_label_cell(&it.policy),
            build_numeric_cell(Some(format!("{} of {}", it.restored_prompts, prompts.missing))),
            build_numeric_cell(Some(format!("{} of {}", it.restored_files, files.missing))),
        ]
    };
    let rows = policies.iter().filter(|_| prompts.missing + files.missing > 0).map(build_row);
    let rows = [build_header_row(&["POLICY"], &["PROMPTS", "FILES"])].into_iter().chain(rows).collect();
    Section { title: "What each policy would have restored", rows, footnotes: Vec::new() }
}

fn build_models_section(models: &[ModelRow]) -> Section {
    let build_row = |it: &ModelRow| {
        let compacted =
            it.compacted_at.map(|size| format!("{} ({}x)", human::format_tokens(size as f64), it.compactions));
        let suffix = if it.window_is_assumed { "?" } else { "" };
        vec![
            build_label_cell(it.host),
            build_label_cell(&it.model),
            build_numeric_cell(Some(it.sessions)),
            build_token_cell(Some(it.peak)),
            build_numeric_cell(compacted),
            build_numeric_cell(it.expected_at.map(|point| format!("{}{suffix}", human::format_tokens(point as f64)))),
        ]
    };
    let header = build_header_row(&["HOST", "MODEL"], &["SESSIONS", "PEAK", "COMPACTED AT", "EXPECTED AT"]);
    let mut section =
        build_section("Where each model compacted by itself (median)", header, models.iter().map(build_row), "model");
    if models.iter().take(MAX_ROWS).any(|it| it.window_is_assumed) {
        let window = human::format_tokens(Limits::FALLBACK.window as f64);
        section
            .footnotes
            .push(format!("? The log has no window, so {window} is assumed. A live session knows its own."));
    }
    section
}

fn build_tools_section(tools: &[ToolUse]) -> Section {
    let max_tokens = tools.first().map_or(1, |tool| tool.tokens.max(1));
    let build_row = |it: &ToolUse| {
        vec![
            build_label_cell(&it.name),
            Cell::Bar(it.tokens as f64 / max_tokens as f64),
            build_token_cell(Some(it.tokens)),
            build_numeric_cell(Some(it.calls)),
        ]
    };
    let header = build_header_row(&["TOOL", ""], &["TOKENS", "CALLS"]);
    build_section("The tools that filled the contexts (estimates)", header, tools.iter().map(build_row), "tool")
}

fn build_policies_section(policies: &[PolicyRow], automatic_count: u64) -> Section {
    let build_row = |it: &PolicyRow| {
        vec![
            build_label_cell(&it.policy),
            build_numeric_cell(Some(it.notices)),
            build_token_cell(Some(it.notice_tokens)),
            build_numeric_cell(Some(format!("{} of {automatic_count}", it.warned))),
            build_numeric_cell(it.lead_turns),
            build_numeric_cell(Some(it.false_calls)),
        ]
    };
    let header =
        build_header_row(&["POLICY"], &["NOTICES", "THEIR TOKENS", "WARNED IN TIME", "TURNS AHEAD", "FALSE CALLS"]);
    let rows = [header].into_iter().chain(policies.iter().map(build_row)).collect();
    Section { title: "What each policy would have said", rows, footnotes: Vec::new() }
}

fn build_suggestion(is_restoring: bool) -> Vec<String> {
    let (reason, command) = if is_restoring {
        (
            "Your policy already restores what a compaction drops. To compare it with others",
            "report --policy NAME --policy NAME",
        )
    } else {
        ("To have every session get back what a compaction drops", "policy use restore")
    };
    vec![format!("{reason}, run:"), format!("  token-aware {command}")]
}

fn build_section(
    title: &'static str,
    header: Vec<Cell>,
    rows: impl ExactSizeIterator<Item = Vec<Cell>>,
    noun: &str,
) -> Section {
    let omitted_count = rows.len().saturating_sub(MAX_ROWS) as u64;
    let footnote =
        (omitted_count > 0).then(|| format!("--json lists {}", format_count(omitted_count, &format!("more {noun}"))));
    Section {
        title,
        rows: [header].into_iter().chain(rows.take(MAX_ROWS)).collect(),
        footnotes: Vec::from_iter(footnote),
    }
}

fn build_header_row(label_columns: &[&str], numeric_columns: &[&str]) -> Vec<Cell> {
    label_columns
        .iter()
        .map(|text| Cell::Label((*text).into()))
        .chain(numeric_columns.iter().map(|text| build_numeric_cell(Some(text))))
        .collect()
}

/// Truncates a long `text` from the start, because the suffix of a path or tool name is the most specific part.
fn build_label_cell(text: &str) -> Cell {
    let text = terminal::escape_line(if text.is_empty() { "-" } else { text });
    Cell::Label(match text.chars().count().checked_sub(MAX_NAME_CHARS + 1) {
        Some(excess) => format!("…{}", String::from_iter(text.chars().skip(excess + 2))),
        None => text.into(),
    })
}

fn build_numeric_cell(value: Option<impl ToString>) -> Cell {
    Cell::Numeric(value.map_or("-".into(), |value| value.to_string()))
}

fn build_token_cell(count: Option<u64>) -> Cell {
    build_numeric_cell(count.map(|count| human::format_tokens(count as f64)))
}

pub fn format_count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl fmt::Display for ReportView {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bold = anstyle::Style::new().bold();
        let convert_cell = |cell: &Cell| match cell {
            Cell::Label(text) => comfy_table::Cell::new(text),
            Cell::Numeric(text) => comfy_table::Cell::new(text).set_alignment(CellAlignment::Right),
            Cell::Bar(fraction) => comfy_table::Cell::new("█".repeat((fraction * BAR_CELLS as f64).ceil() as usize))
                .fg(comfy_table::Color::Blue),
        };
        for (index, line) in self.summary_lines.iter().enumerate() {
            let style = if index == 0 { bold } else { anstyle::Style::new() };
            writeln!(formatter, "{style}{line}{style:#}")?;
        }
        writeln!(formatter)?;
        for Section { title, rows, footnotes } in &self.sections {
            let mut table = Table::new();
            table.load_style(presets::NOTHING).add_rows(rows.iter().map(|row| row.iter().map(convert_cell)));
            table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
            writeln!(formatter, "{bold}{title}{bold:#}\n{}", table.trim_fmt())?;
            footnotes.iter().try_for_each(|footnote| writeln!(formatter, "  {footnote}"))?;
            writeln!(formatter)?;
        }
        writeln!(formatter, "{}", self.suggestion_lines.join("\n"))
    }
}
