//! An extension whose program is missing, hangs or crashes.

use serde_json::{Value, json};

use crate::agent::{Agent, Host};
use crate::home::{TOKEN_AWARE, assert_contains};
use crate::model::*;

/// Points the extension's manifest at a stub program that runs the shell script `script`.
pub fn replace_program(agent: &Agent, script: &str) {
    let program = agent.home.write_script("stand-in", script);
    let directory = if agent.host == Host::Pi { ".pi/agent/extensions" } else { ".config/opencode" };
    let path = format!("{directory}/token-aware/manifest.json");
    let mut manifest: Value = serde_json::from_str(&agent.home.read_file(&path)).unwrap();
    manifest["program"] = program.into();
    agent.home.write_file(&path, manifest.to_string());
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn host_continues_when_program_is_missing_hangs_or_crashes() {
    for host in [Host::Pi, Host::OpenCode] {
        for script in ["missing", "exec sleep 60", "kill -9 $$", "echo nonsense"] {
            let agent = Agent::new(host);
            replace_program(&agent, script);
            if script == "missing" {
                std::fs::remove_file(agent.home.get_path("bin/stand-in")).unwrap();
            }
            let run = agent.run_script([
                make_watch_turn(20_000, json!([50])),
                make_echo_turn(100_000),
                make_final_turn(101_000),
            ]);
            assert_contains(&run.find_message(1, "token-aware: "), "stand-in` failed");
            // OpenCode also prints the failed call's error, after a prefix of its own.
            let warnings = run.output.stderr.lines().filter(|line| line.starts_with("token-aware: "));
            assert_eq!(
                warnings.filter(|line| line.contains("stand-in` failed")).count(),
                1,
                "{host} {script}: {}",
                run.output.stderr
            );
            assert_contains(&run.output.expect_success(), "all done");
        }
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn transient_program_failure_only_delays_reminder() {
    for host in [Host::Pi, Host::OpenCode] {
        let agent = Agent::new(host);
        replace_program(&agent, &format!("[ -s \"$HOME/down\" ] && exit 1; exec '{TOKEN_AWARE}' \"$@\""));
        let run = agent.run_script([
            make_watch_turn(20_000, json!([50])),
            make_shell_turn(100_000, "echo > ~/down"),
            make_shell_turn(101_000, ": > ~/down"),
            make_final_turn(102_000),
        ]);
        assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 0, 1], "{host}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn unwatched_turns_start_no_process_before_or_after_restoring() {
    for host in [Host::Pi, Host::OpenCode] {
        let agent = Agent::new(host);
        agent.home.run_cli(&["policy", "use", "restore"]).expect_success();
        replace_program(&agent, &format!("echo call >> \"$HOME/calls\"; exec {TOKEN_AWARE} \"$@\""));
        let make_turns = |tokens| vec![make_shell_turn(tokens, "echo turn >> \"$HOME/calls\""); 5];
        let cycle =
            vec![make_large_turn(40_000), make_large_turn(42_000), make_echo_turn(196_000), make_echo_turn(20_000)];
        let script = [make_turns(20_000), cycle, make_turns(21_000), vec![make_final_turn(22_000)]].concat();
        let run = agent.run_with_arguments(&["use tabs"], script);
        assert_eq!(run.find_first_request("> use tabs"), Some(8), "{host}");
        let calls = agent.home.read_file("calls");
        assert_eq!(calls.matches(&"turn\n".repeat(5)).count(), 2, "{host}: {calls}");
    }
}
