//! Concurrency tests in which some processes are killed.

use std::io::Write;
use std::process::{Output, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::{Value, json};

use crate::home::{Home, TOKEN_AWARE};
use crate::rows;
use crate::session::{Session, get_notice, get_warning};

/// Runs the hook. Kills every fifth run, after a delay derived from `run_index`.
fn run_or_kill_hook(home: &Home, host: &str, input: &Value, run_index: u64) -> (bool, Output) {
    let mut child =
        home.build_command(TOKEN_AWARE, &["hook", host]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).unwrap();
    if run_index.is_multiple_of(5) {
        // Every fourth kill has no delay, so that some kills precede the exit even on a fast machine.
        std::thread::sleep(Duration::from_micros(if run_index.is_multiple_of(20) {
            0
        } else {
            run_index * 7_919 % 40_000
        }));
        child.kill().unwrap();
    }
    let output = child.wait_with_output().unwrap();
    let killed = !output.status.success();
    let killed_status = if cfg!(windows) { "exit code: 1" } else { "signal: 9 (SIGKILL)" };
    assert!(!killed || (run_index.is_multiple_of(5) && output.status.to_string() == killed_status), "{output:?}");
    (killed, output)
}

/// Set `HOOK_RUNS=10000` for the full-size run.
#[test]
fn concurrent_hooks_deliver_every_reminder_and_duplicate_only_after_kill() {
    let run_count: u64 = std::env::var("HOOK_RUNS").map_or(800, |runs| runs.parse().unwrap());
    let mut home = Home::new();
    home.set_env("DISABLE_AUTO_COMPACT", "1");
    let (outputs, mut kill_count) = (Mutex::new(Vec::new()), 0);
    for round in 0..run_count.div_ceil(400) {
        let mut session = Session { id: format!("round-{round}"), ..Session::new(&home) };
        home.write_file("session.jsonl", "");
        session.append_response(1_000);
        session.start_watch(
            (1..=100).map(|percent| json!({ "percent": percent, "reminder": format!("<{percent}>") })).collect(),
        );
        let (next, input) = (Mutex::new(0), session.build_hook_input("PostToolBatch", json!({})));
        let append_next_response = || {
            let mut next = next.lock().unwrap();
            *next += 1;
            (*next <= 400)
                .then(|| session.append_rows(&[rows::build_claude_response(&format!("r{next}"), *next * 500)]))
                .map(|()| round * 400 + *next)
        };
        std::thread::scope(|scope| {
            // The lock is not fair, so with many more debug builds one could wait past its timeout.
            for _ in 0..6 {
                scope.spawn(|| {
                    while let Some(number) = append_next_response() {
                        let result = run_or_kill_hook(&home, "claude-code", &input, number);
                        outputs.lock().unwrap().push(result);
                    }
                });
            }
        });

        let mut results = std::mem::take(&mut *outputs.lock().unwrap());
        results.extend((0..2).map(|_| run_or_kill_hook(&home, "claude-code", &input, 1)));
        let (mut completed_output, mut killed_output) = (String::new(), String::new());
        for (killed, output) in results {
            let output: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
            assert_eq!(get_warning(&output), "", "the state must always open");
            *(if killed { &mut killed_output } else { &mut completed_output }) += &get_notice(&output);
            kill_count += u64::from(killed);
        }
        for reminder in (1..=100).map(|percent| format!("<{percent}>")) {
            let delivery_count = completed_output.matches(&reminder).count();
            assert!(
                delivery_count == 1 || (delivery_count == 0 && killed_output.contains(&reminder)),
                "{reminder} came {delivery_count} times"
            );
        }
    }
    println!("{run_count} runs, {kill_count} killed");
    assert!(kill_count >= run_count / 100, "only {kill_count} of {run_count} hooks were killed before they ended");
}

#[test]
fn snapshot_writes_are_atomic_with_64_concurrent_writers_and_kills() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    // `name` repeats `tokens`, and is long enough to expose a torn write.
    let request = |writer: u64, tokens: u64| {
        let session = json!({ "id": format!("s{}", writer % 8), "cwd": "/", "name": tokens.to_string().repeat(2_000), "window": 200_000 });
        json!({ "session": session, "events": [{ "type": "turn", "at": 0, "tokens": tokens, "finished": false }] })
    };
    for writer in 0..8 {
        run_or_kill_hook(&home, "pi", &request(writer, 1), 1);
    }
    let (number, done) = (AtomicU64::new(1), AtomicBool::new(false));
    let reader = || loop {
        let entries = home.run_cli(&["status", "--json", "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"]).parse_json();
        for entry in entries.as_array().unwrap() {
            assert_eq!(entry["session_name"], entry["used"].to_string().repeat(2_000), "{}", entry["error"]);
        }
        if done.load(SeqCst) {
            break;
        }
    };
    let write = |writer| {
        let numbers = (0..6).map(|_| number.fetch_add(1, SeqCst));
        numbers.filter(|number| run_or_kill_hook(&home, "pi", &request(writer, *number), *number).0).count()
    };
    std::thread::scope(|scope| {
        scope.spawn(reader);
        let writers: Vec<_> = (0..64).map(|writer| scope.spawn(move || write(writer))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, SeqCst);
        assert!(results.into_iter().map(Result::unwrap).sum::<usize>() > 0, "no writer was killed before it ended");
    });
}
