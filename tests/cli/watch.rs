//! `watch`

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::home::{CLAUDE_TOKENS, ChildGuard, Home, assert_contains};
use crate::rows::with_field;
use crate::session::Session;
use crate::status::{CLAUDE_SESSION_ID, PI_SESSION_ID, build_snapshot, write_snapshot};

struct WatchProcess {
    _process: ChildGuard,
    lines: Receiver<String>,
}

impl WatchProcess {
    fn start(home: &Home, arguments: &[&str]) -> Self {
        let mut process = ChildGuard(
            home.build_command(CLAUDE_TOKENS, &[&["watch"], arguments].concat())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let (out, (sender, lines)) = (BufReader::new(process.0.stdout.take().unwrap()), channel());
        std::thread::spawn(move || out.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { _process: process, lines }
    }

    #[track_caller]
    fn read_line(&self) -> String {
        self.lines.recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

fn build_timed_snapshot(tokens: u64, seconds: u64) -> Value {
    with_field(build_snapshot(CLAUDE_SESSION_ID, tokens, 0), "updated_at", 1_700_000_000 + seconds)
}

#[test]
fn target_created_later_is_tracked_across_compaction() {
    for mode in [&[][..], &["--interval", "0.02"]] {
        let home = Home::new();
        let watch_process = WatchProcess::start(
            &home,
            &[&["cc-4f2a1b", "-t", "5 note", "-t", "50% check in", "-t", "75"], mode].concat(),
        );
        assert_eq!(watch_process.read_line(), "Waiting for first snapshot...");
        write_snapshot(&home, "v9/new-host", with_field(build_timed_snapshot(0, 0), "context_window", Value::Null));
        assert_eq!(watch_process.read_line(), "Waiting for first context reading...");
        write_snapshot(&home, "v9/new-host", build_timed_snapshot(20_000, 0));
        assert_eq!(watch_process.read_line(), "Start watch: 10% (20k/200k) | SET TOO LATE, WILL NOT FIRE: 5% note");
        write_snapshot(&home, "v9/new-host", build_timed_snapshot(100_000, 600));
        assert_eq!(
            watch_process.read_line(),
            "Crossed 50%: 50% (100k/200k) (+10m since 10%/20k, ~8k/min avg, ETA to 75% ~6m15s) | REMINDER: check in"
        );
        write_snapshot(&home, "v9/new-host", build_timed_snapshot(30_000, 700));
        assert_eq!(watch_process.read_line(), "Context compacted (was 50%). Milestones re-armed: 5%, 50%, 75%");
        assert_contains(&watch_process.read_line(), "Crossed 5%");
        write_snapshot(&home, "v9/new-host", build_timed_snapshot(100_000, 800));
        assert_contains(&watch_process.read_line(), "Crossed 50%");
    }
}

#[test]
fn json_events_have_documented_fields() {
    let home = Home::new();
    write_snapshot(&home, "v3/claude-code", build_timed_snapshot(20_000, 0));
    let watch_process = WatchProcess::start(&home, &[CLAUDE_SESSION_ID, "--json", "-t", "5 note", "-t", "50 check in"]);
    let read_fields = |names: &[&str]| {
        let event: Value = watch_process.read_line().parse().unwrap();
        Value::from_iter(names.iter().map(|name| event[name].clone()))
    };
    assert_eq!(
        read_fields(&["event", "target", "already_passed"]),
        json!(["start", CLAUDE_SESSION_ID, [{ "threshold": 5, "reminder": "note" }]])
    );
    write_snapshot(&home, "v3/claude-code", build_timed_snapshot(100_000, 600));
    assert_eq!(
        read_fields(&["event", "threshold", "reminder", "velocity_per_min", "used"]),
        json!(["crossed", 50, "check in", 8_000.0, 100_000])
    );
}

#[test]
fn all_flag_tracks_live_sessions_with_policy_and_detects_compactions() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    write_snapshot(&home, "v3/pi", build_snapshot("stale", 20_000, 9_000));
    write_snapshot(&home, "v3/pi", build_snapshot(PI_SESSION_ID, 20_000, 0));
    let watch_process = WatchProcess::start(&home, &["--all", "--policy", "terse", "-t", "50"]);
    assert_eq!(watch_process.read_line(), format!("{PI_SESSION_ID}: Watching from 10%"));
    let mut session = Session::new(&home);
    session.run_turn(40_000);
    assert_eq!(watch_process.read_line(), "s: Watching from 20%");
    session.run_turn(100_000);
    assert_eq!(watch_process.read_line(), "s: Context 50%");
    session.run_hook("SessionStart", json!({ "source": "compact" }));
    assert_eq!(watch_process.read_line(), "s: Compacted");
}

#[test]
#[cfg(unix)]
fn watch_exits_cleanly_on_closed_pipe_or_sigint() {
    for interrupt in [false, true] {
        let home = Home::new();
        let mut process = ChildGuard(
            home.build_command(CLAUDE_TOKENS, &["watch", "x"])
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        if interrupt {
            rustix::process::kill_process(rustix::process::Pid::from_child(&process.0), rustix::process::Signal::INT)
                .unwrap();
        } else {
            drop(lines);
        }
        crate::home::wait_until("the end", || process.0.try_wait().unwrap().is_some());
        assert!(process.0.wait().unwrap().success());
        assert_eq!(std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap(), "");
    }
}

#[test]
fn milestones_use_producer_percentage_like_status() {
    let home = Home::new();
    let write_reading = |tokens: u64, percent: u64| {
        let window = json!({ "context_window_size": 1_000_000, "total_tokens": tokens, "used_percentage": percent });
        write_snapshot(&home, "v3/claude-code", with_field(build_timed_snapshot(0, 0), "context_window", window))
    };
    write_reading(21_000, 5);
    let watch_process = WatchProcess::start(&home, &[CLAUDE_SESSION_ID, "-t", "50"]);
    assert_eq!(watch_process.read_line(), "Start watch: 5% (21k/1M)");
    write_reading(198_300, 50);
    assert_contains(&watch_process.read_line(), "Crossed 50%: 50% (198.3k/1M)");
}

#[test]
fn watch_continues_after_directory_or_ancestor_is_moved_and_recreated() {
    for directory in
        [crate::status::TELEMETRY_DIRECTORY, ".local/state/token-aware", ".local/state/token-aware/telemetry/v3"]
    {
        let home = Home::new();
        write_snapshot(&home, "v3/claude-code", build_timed_snapshot(20_000, 0));
        let watch_process = WatchProcess::start(&home, &[CLAUDE_SESSION_ID, "-t", "50", "-t", "75"]);
        assert_contains(&watch_process.read_line(), "Start watch");
        std::fs::rename(home.get_path(directory), home.get_path("moved")).unwrap();
        for (tokens, line) in [(100_000, "Crossed 50%"), (150_000, "Crossed 75%")] {
            write_snapshot(&home, "v3/claude-code", build_timed_snapshot(tokens, tokens));
            assert_contains(&watch_process.read_line(), line);
        }
    }
}

#[test]
fn unknown_host_name_is_preserved() {
    let home = Home::new();
    home.write_policy("fn format_start(start) { start.reading.session.host }");
    write_snapshot(&home, "v3/new-host", build_timed_snapshot(20_000, 0));
    assert_eq!(WatchProcess::start(&home, &[CLAUDE_SESSION_ID]).read_line(), "new-host");
}

#[test]
fn session_end_is_reported() {
    let home = Home::new();
    write_snapshot(&home, "v3/claude-code", build_snapshot(CLAUDE_SESSION_ID, 20_000, 0));
    let (one, all) =
        (WatchProcess::start(&home, &[CLAUDE_SESSION_ID]), WatchProcess::start(&home, &["--all", "--json"]));
    assert!(one.read_line().contains("Start watch") && all.read_line().contains("Start watch"));
    write_snapshot(&home, "v3/claude-code", with_field(build_snapshot(CLAUDE_SESSION_ID, 20_000, 0), "ended", true));
    assert_eq!(one.read_line(), "Session ended");
    assert_contains(&all.read_line(), r#""event":"ended""#);
}
