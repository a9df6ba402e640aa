//! `status --all`

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use comfy_table::{Cell, CellAlignment, Color, Table, presets};

use super::entry::{NO_READING, StatusEntry, print_json};
use crate::telemetry::{Liveness, SnapshotFile};
use crate::watch::{Millis, human};
use crate::{hosts, terminal};

const BAR_CELLS: usize = 10;
const MAX_CELL_CHARS: usize = 48;

pub fn print_sessions(
    sessions: &[SnapshotFile],
    include_inactive: bool,
    json: bool,
    now: Millis,
    out: &mut impl Write,
) -> io::Result<()> {
    let sort_key = |SnapshotFile { snapshot, .. }: &SnapshotFile| {
        let scaled_percent = snapshot.get_usage().map(|usage| (usage.percent * 1e3) as u64);
        (
            snapshot.get_liveness(now),
            (snapshot.estimate_turns_to_compaction().unwrap_or(u64::MAX), Reverse(scaled_percent)),
        )
    };
    let mut sorted: Vec<_> = sessions.iter().map(|file| (sort_key(file), file)).collect();
    sorted.sort_by_key(|(rank, _)| *rank);
    let (shown, hidden) =
        sorted.split_at(sorted.partition_point(|((liveness, _), _)| include_inactive || *liveness == Liveness::Live));

    if json {
        return print_json(
            shown.iter().map(|(_, file)| StatusEntry::from_snapshot(&file.snapshot.session_id, file, now)),
            out,
        );
    }
    if shown.is_empty() {
        writeln!(out, "no live sessions")?;
    } else {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([
            "TARGET",
            "NAME",
            "HOST",
            "MODEL",
            "USAGE",
            "TOKENS",
            "TURNS LEFT",
            "UPDATED",
        ]);
        let short_ids = ShortIdCounts::from_sessions(sessions);
        table.add_rows(shown.iter().map(|(_, file)| build_row(&short_ids.get_shortest_id(file), file, now)));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        writeln!(out, "{}", table.trim_fmt())?;
    }
    let stale_count = hidden.partition_point(|((liveness, _), _)| *liveness == Liveness::Stale);
    if !hidden.is_empty() {
        writeln!(out, "not shown: {stale_count} stale, {} ended (--inactive lists them)", hidden.len() - stale_count)?;
    }
    Ok(())
}

/// The number of sessions that each lowercase short ID matches.
struct ShortIdCounts(HashMap<String, usize>);

impl ShortIdCounts {
    fn from_sessions(sessions: &[SnapshotFile]) -> Self {
        let mut counts = HashMap::new();
        for (found, host) in sessions.iter().flat_map(|found| hosts::ALL.iter().map(move |host| (found, host))) {
            *counts.entry(host.short_id.format_id(&found.snapshot.session_id).to_ascii_lowercase()).or_default() += 1;
        }
        Self(counts)
    }

    /// The short ID in the host's format if it is shorter and unique; otherwise the full session ID.
    fn get_shortest_id(&self, file: &SnapshotFile) -> String {
        let id = &file.snapshot.session_id;
        let short = hosts::find_by_name(file.get_producer()).ok().map(|host| host.short_id.format_id(id));
        let is_usable =
            |short: &String| short.len() < id.len() && id.is_ascii() && self.0[&short.to_ascii_lowercase()] == 1;
        short.filter(is_usable).unwrap_or_else(|| id.clone())
    }
}

fn build_row(target: &str, file: &SnapshotFile, now: Millis) -> [Cell; 8] {
    let snapshot = &file.snapshot;
    let text_cell =
        |text: &str| Cell::new(terminal::escape_line(text).chars().take(MAX_CELL_CHARS).collect::<String>());
    let number_cell =
        |text: Option<String>| Cell::new(text.unwrap_or_else(|| "-".into())).set_alignment(CellAlignment::Right);
    let usage = snapshot.get_usage();
    let age =
        snapshot.get_age_seconds(now).map_or("unknown".into(), |age| format!("{} ago", human::format_duration(age)));
    let updated = match snapshot.get_liveness(now) {
        Liveness::Live => age,
        Liveness::Stale => format!("{age}, stale"),
        Liveness::Ended => format!("{age}, ended"),
    };
    [
        Cell::new(terminal::escape_line(target)),
        text_cell(snapshot.get_title().unwrap_or("-")),
        text_cell(file.get_producer()),
        text_cell(snapshot.model_name().unwrap_or("-")),
        usage.map_or(Cell::new(NO_READING), |usage| build_usage_bar(usage.percent)),
        number_cell(usage.map(|usage| {
            format!(
                "{}/{}",
                human::format_tokens(usage.used_tokens as f64),
                human::format_tokens(usage.window_size as f64)
            )
        })),
        number_cell(snapshot.turns_to_compaction().map(|turns| format!("~{turns}"))),
        Cell::new(updated),
    ]
}

/// `comfy_table` omits the colour if stdout is not a terminal.
fn build_usage_bar(percent: f64) -> Cell {
    let filled_cells = (percent / 100.0 * BAR_CELLS as f64).round() as usize;
    let cell = Cell::new(format!(
        "{}{} {:>4}",
        "█".repeat(filled_cells),
        "░".repeat(BAR_CELLS - filled_cells),
        human::format_percent(percent)
    ));
    cell.fg(match filled_cells {
        0..=5 => Color::Green,
        6..=7 => Color::Yellow,
        _ => Color::Red,
    })
}
