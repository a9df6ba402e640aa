//! Benchmarks of `status`, `metrics` and `watch` with 10,000 snapshots.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;
use wait4::Wait4;

use crate::harness::{compare_cases, compute_median_ms, create_case};
use crate::home::{CLAUDE_TOKENS, Home, TOKEN_AWARE};

fn format_session_id(number: u64) -> String {
    format!("{number:06x}00-0000-4000-8000-000000{number:06x}")
}

fn write_snapshot(home: &Home, number: u64, tokens: u64) -> String {
    let snapshot = json!({
        "session_id": format_session_id(number), "updated_at": crate::home::get_epoch_seconds(), "cwd": "/project", "comrade_id": format!("worker-{number}"),
        "model": { "display_name": "a-model" }, "context_window": { "context_window_size": 200_000, "total_tokens": tokens },
    });
    home.write_file(
        &format!(".local/state/token-aware/telemetry/v3/pi/{}.json", format_session_id(number)),
        snapshot.to_string(),
    )
}

pub fn run_benchmarks() {
    let home = Home::new();
    let files: Vec<String> = (0..10_000).map(|number| write_snapshot(&home, number, 1_000 + number * 19)).collect();
    let build_command = |arguments: &[&str]| (home.build_command(CLAUDE_TOKENS, arguments), String::new());
    // The interpreter itself, not a version manager's wrapper around it.
    let python = std::env::var("PEER_PYTHON").expect("run scripts/bench");
    let cases = vec![
        create_case("python3 -c 'import argparse, json, pathlib, re'", || {
            (home.build_command(&python, &["-c", "import argparse, json, pathlib, re"]), String::new())
        }),
        create_case("status SESSION_ID", || build_command(&["status", &format_session_id(0x1234)])),
        create_case("status pi-xxxxxx", || build_command(&["status", "pi-001234"])),
        create_case("status CHOSEN_COMRADE_ID", || build_command(&["status", "worker-1234"])),
    ];
    compare_cases("One target among 10,000", 30, cases);
    let cases = vec![
        create_case("cat", || {
            (
                home.build_command(home.get_path("bin/cat"), &Vec::from_iter(files.iter().map(String::as_str))),
                String::new(),
            )
        }),
        create_case("status --all", || build_command(&["status", "--all"])),
        create_case("status --all --json", || build_command(&["status", "--all", "--json"])),
        create_case("metrics", || (home.build_command(TOKEN_AWARE, &["metrics"]), String::new())),
    ];
    compare_cases("All 10,000", 15, cases);

    let (cpu_time, mut latencies) = measure_watch(&home, 40, Duration::ZERO);
    let (cpu_time_with_idle, _) = measure_watch(&home, 40, Duration::from_secs(10));
    println!(
        "\nwatch: {:.2} ms from snapshot to line (median of {}), {:.2} ms at worst",
        compute_median_ms(&mut latencies),
        latencies.len(),
        latencies[39].as_secs_f64() * 1e3
    );
    println!(
        "watch: {cpu_time:.0?} of processor time for that, and {cpu_time_with_idle:.0?} with 10 s of idling added"
    );
}

/// Returns the CPU time of one `watch` process, and the latency from each snapshot write to its output line.
fn measure_watch(home: &Home, crossing_count: u64, idle_time: Duration) -> (Duration, Vec<Duration>) {
    write_snapshot(home, 7, 1_000);
    let mut command = home.build_command(CLAUDE_TOKENS, &["watch", "pi-000007"]);
    let mut child = command
        .args((1..=crossing_count).map(|percent| format!("-t{percent}")))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    let measure_crossing = |percent| {
        let started = Instant::now();
        write_snapshot(home, 7, percent * 2_000);
        assert!(lines.next().unwrap().unwrap().starts_with("Crossed"));
        started.elapsed()
    };
    let latencies = (1..=crossing_count).map(measure_crossing).collect();
    std::thread::sleep(idle_time);
    drop(lines);
    let usage = child.wait4().unwrap().rusage;
    (usage.utime + usage.stime, latencies)
}
