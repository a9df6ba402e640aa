//! Measures the accuracy of the forecast and the last call on recorded sessions.
//!
//! `cargo bench --bench forecast -- DIRECTORY`; `docs/performance.md` explains the figures.

#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use serde_json::{Value, json};
use token_aware::{Action, Event, Reading, Script, Session, Tool, Watcher};

const MIN_READINGS: usize = 16;

/// A policy that makes `replay` print every reading and every compaction.
const TRACE_POLICY: &str = "fn thresholds(session) { [] }
    fn on_reading(reading) { tell_user(reading.to_json()) }
    fn on_compaction(compaction) { tell_user(\"compacted\") }";

/// The standard policy, with crossings and last calls emitted as JSON.
const JSON_POLICY: &str =
    "fn on_crossing(it) { tell_user(it.to_json()) } fn on_last_call(it) { tell_user(it.to_json()) }";

struct Turn {
    tokens: u64,
    pending_tokens: u64,
    /// Cumulative active time at this turn, in milliseconds.
    active_ms: u64,
    can_hold: bool,
}

type CompactionCycle = Vec<Turn>;

fn main() {
    let directory = std::env::args()
        .skip(1)
        .find(|argument| argument != "--bench")
        .expect("expected a directory of recordings as the argument");
    let files =
        walkdir::WalkDir::new(&directory).sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    let logs: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")).collect();
    let cycles: Vec<CompactionCycle> = logs.iter().flat_map(|log| read_cycles(log)).collect();
    assert!(!cycles.is_empty(), "`{directory}` has no compaction cycle of {MIN_READINGS} readings or more");
    println!("{} compaction cycles, {} readings", cycles.len(), cycles.iter().map(Vec::len).sum::<usize>());

    let script = Rc::new(Script::from_text("as data", JSON_POLICY));
    score_forecasts("50% and 75%", &build_percent_pairs(&[50, 75, 90], 1), &cycles, &script);
    score_forecasts(
        "every fifth percent from 40%",
        &build_percent_pairs(&Vec::from_iter((40..=90).step_by(5)), 15),
        &cycles,
        &script,
    );
    let (with_hold, without_hold): (Vec<_>, Vec<_>) = cycles.into_iter().partition(|cycle| cycle[0].can_hold);
    score_last_calls("that can hold", &with_hold, &script);
    score_last_calls("that cannot", &without_hold, &script);
    score_real_compactions(&logs);
}

/// Runs `replay --json` on `log` and parses the actions that it prints.
fn run_replay(log: &Path, arguments: &[&str]) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_token-aware"));
    let output = command.args(["replay", "--json"]).args(arguments).arg(log).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(|line| line.parse().unwrap()).collect()
}

fn read_cycles(log: &Path) -> Vec<CompactionCycle> {
    let policy = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&policy, TRACE_POLICY).unwrap();
    let mut actions = run_replay(log, &["--policy", policy.path().to_str().unwrap()]);
    actions.retain(|action| action["action"] == "tell_user");
    let parse_turn = |action: &Value| {
        let reading: Value = action["text"].as_str().unwrap().parse().unwrap();
        let get_number = |field: &str| reading[field].as_f64().unwrap();
        Turn {
            tokens: get_number("tokens") as u64,
            pending_tokens: get_number("pending") as u64,
            active_ms: ((get_number("at") - get_number("idle")) * 1e3) as u64,
            can_hold: reading["session"]["can_hold"] == true,
        }
    };
    let cycles = actions.split(|it| it["text"] == "compacted").map(|cycle| cycle.iter().map(parse_turn).collect());
    cycles.filter(|cycle: &CompactionCycle| cycle.len() >= MIN_READINGS).collect()
}

fn build_percent_pairs(percents: &[u64], min_gap: u64) -> Vec<(u64, u64)> {
    let from = |&from: &u64| percents.iter().filter(move |&&to| to >= from + min_gap).map(move |&to| (from, to));
    percents.iter().flat_map(from).collect()
}

/// Every crossing and last call with its reading's index, using a window in which `cycle` peaks at 92%.
fn collect_reports(
    cycle: &CompactionCycle,
    percents: &[u64],
    compact_at: Option<u64>,
    script: &Rc<Script>,
) -> Vec<(usize, Value)> {
    let mut session = Session::new("bench", (get_peak_tokens(cycle) as f64 / 0.92) as u64);
    session.compact_at = compact_at;
    session.abilities.hold = cycle[0].can_hold;
    let mut watcher = Watcher::new(session, Rc::clone(script));
    watcher.call(Tool::TokenWatch, &json!({ "thresholds": percents }), 0).unwrap();
    let mut reports = Vec::new();
    for (index, turn) in cycle.iter().enumerate() {
        let mut reading = Reading::new(turn.tokens);
        reading.pending = turn.pending_tokens;
        for action in watcher.handle(Event::Reading(reading), turn.active_ms).actions() {
            if let Action::TellUser(json) = action {
                reports.push((index, json.parse().unwrap()));
            }
        }
    }
    reports
}

fn score_forecasts(title: &str, pairs: &[(u64, u64)], cycles: &[CompactionCycle], script: &Rc<Script>) {
    let cases: Vec<[f64; 3]> = cycles
        .iter()
        .flat_map(|cycle| pairs.iter().filter_map(|pair| compute_error_factors(cycle, *pair, script)))
        .collect();
    println!("\nFrom crossings at {title}: {} forecasts (median / 90th percentile)", cases.len());
    for (index, name) in ["ETA in working time", "ETA in turns", "average velocity, for comparison"].iter().enumerate()
    {
        let errors: Vec<f64> = cases.iter().map(|case| case[index]).collect();
        println!("  {name:<34} x{:.2} / x{:.2}", compute_quantile(&errors, 0.5), compute_quantile(&errors, 0.9));
    }
}

fn compute_error_factors(cycle: &CompactionCycle, (from, to): (u64, u64), script: &Rc<Script>) -> Option<[f64; 3]> {
    let reports = collect_reports(cycle, &[from, to], None, script);
    let [(start, first), (end, second), ..] = &reports[..] else { return None };
    let (eta, seconds) = (first["etas"].get(0)?, (cycle[*end].active_ms - cycle[*start].active_ms) as f64 / 1_000.0);
    let distance = second["tokens"].as_f64()? - cycle[*start].tokens as f64;
    let error_factor = |forecast: f64, actual: f64| (forecast / actual).max(actual / forecast);
    Some([
        error_factor(eta["seconds"].as_f64()?, seconds),
        error_factor(eta["turns"].as_f64()?, (end - start) as f64),
        error_factor(distance / first["velocity"].as_f64()? * 60.0, seconds),
    ])
}

fn score_last_calls(hosts: &str, cycles: &[CompactionCycle], script: &Rc<Script>) {
    let calls: Vec<_> = cycles
        .iter()
        .flat_map(|cycle| (30..=100).filter_map(|percent| measure_last_call_lead(cycle, percent, script)))
        .collect();
    let on_time_ratio = calls.iter().filter(|(turns, _)| *turns >= 2).count() as f64 / calls.len() as f64;
    let median_margin = compute_quantile(&Vec::from_iter(calls.iter().map(|(_, spare)| *spare as f64)), 0.5);
    println!(
        "\nLast call at {} compaction points, in hosts {hosts}: {:.1}% at least two turns ahead, {median_margin} tokens to spare at the median",
        calls.len(),
        on_time_ratio * 100.0
    );
}

/// Turns and tokens between the last call and a compaction point at `percent` of the peak.
fn measure_last_call_lead(cycle: &CompactionCycle, percent: u64, script: &Rc<Script>) -> Option<(usize, u64)> {
    let compact_at = get_peak_tokens(cycle) * percent / 100;
    let compaction = cycle.iter().position(|turn| turn.tokens >= compact_at).filter(|index| *index >= 2)?;
    let call =
        collect_reports(cycle, &[100], Some(compact_at), script).into_iter().find(|(index, _)| *index < compaction);
    Some(call.map_or((0, 0), |(index, _)| (compaction - index, compact_at - cycle[index].tokens)))
}

/// Prints the lead time of notices before the hosts' real automatic compactions, grouped by log directory.
fn score_real_compactions(logs: &[PathBuf]) {
    for (title, prefix, arguments) in [
        ("a last call", "Compaction near", ["--policy", "standard", "-t", "100 reminder"]),
        ("`handoff`'s first request", "Compaction is near", ["--policy", "handoff", "-t", "100 reminder"]),
    ] {
        let mut by_directory = BTreeMap::<_, Vec<u64>>::new();
        for log in logs {
            by_directory
                .entry(log.parent().unwrap())
                .or_default()
                .extend(measure_lead_turns(&run_replay(log, &arguments), prefix));
        }
        println!("\nAutomatic compactions with {title} at least one response before");
        for (directory, lead_turns) in by_directory.iter().filter(|(_, leads)| !leads.is_empty()) {
            let positive_leads =
                Vec::from_iter(lead_turns.iter().filter(|turns| **turns > 0).map(|turns| *turns as f64));
            let (count, all, median) = (positive_leads.len(), lead_turns.len(), compute_quantile(&positive_leads, 0.5));
            println!("  {}: {count} of {all}, {median} turns ahead at the median", directory.display());
        }
    }
}

/// For each automatic compaction, the number of responses since the first notice that starts with `prefix`.
fn measure_lead_turns(actions: &[Value], prefix: &str) -> Vec<u64> {
    let has_prefix = |action: &Value, prefix: &str| action["text"].as_str().unwrap().starts_with(prefix);
    let turn = |action: &Value| action["turn"].as_u64().unwrap();
    let measure_lead = |cycle: &[Value]| {
        let compaction = cycle.last().filter(|action| has_prefix(action, "Context compacted"))?;
        // A reminder at 100% is delivered at an automatic compaction, and at a manual one only near the limit.
        cycle.iter().find(|action| action["text"].as_str().unwrap().ends_with("REMINDER: reminder"))?;
        Some(cycle.iter().find(|action| has_prefix(action, prefix)).map_or(0, |first| turn(compaction) - turn(first)))
    };
    actions.split_inclusive(|action| has_prefix(action, "Context compacted")).filter_map(measure_lead).collect()
}

fn get_peak_tokens(cycle: &CompactionCycle) -> u64 {
    cycle.iter().map(|turn| turn.tokens).max().unwrap_or_default()
}

fn compute_quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((fraction * sorted.len() as f64) as usize).copied().unwrap_or(f64::NAN)
}
