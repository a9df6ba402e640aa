//! Compares the hook that restores after a compaction with `grep -c` on the same log.

use std::fs::File;
use std::io::BufWriter;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::harness::{compare_cases, create_case};
use crate::home::{Home, TOKEN_AWARE, assert_contains};
use crate::synthetic;

const BYTES_PER_TURN: u64 = 13_000;

pub fn run_benchmarks() {
    let grep = which::which("grep").unwrap();
    for (megabytes, round_count) in [(20, 50), (1_000, 5)] {
        let mut home = Home::new();
        home.set_env("TOKEN_AWARE_POLICY", "restore");
        let path = home.write_file("session.jsonl", "");
        let file = File::create(&path).unwrap();
        synthetic::write_session(&mut BufWriter::new(&file), 0, megabytes * 1_000_000 / BYTES_PER_TURN);
        file.sync_all().unwrap();
        // A real summary takes seconds, so the hook does not wait for late rows.
        file.set_modified(SystemTime::now() - Duration::from_secs(10)).unwrap();

        let mut session_count = 0;
        let mut build_input = || {
            session_count += 1;
            json!({
                "hook_event_name": "SessionStart", "source": "compact", "session_id": session_count.to_string(),
                "transcript_path": path, "cwd": "/project",
            })
            .to_string()
        };
        let output = home.run_program(TOKEN_AWARE, &["hook", "claude-code"], build_input()).expect_success();
        assert_contains(&output, "> Add tests for the cart module.");
        let cases = vec![
            // With its output discarded, GNU grep stops at the first match. So the pattern does not occur.
            create_case("peer: grep -c", || {
                let script = format!("{} -c compact_boundaries \"$0\"; true", grep.display());
                (home.build_command(home.get_path("bin/sh"), &["-c", &script, &path]), String::new())
            }),
            create_case("restore", || (home.build_command(TOKEN_AWARE, &["hook", "claude-code"]), build_input())),
        ];
        compare_cases(&format!("A log of {} MB", file.metadata().unwrap().len() / 1_000_000), round_count, cases);
    }
}
