//! A hook failure never breaks the agent, and each error is reported to the user once.

use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::session::{Session, get_notice, get_warning, invoke_hook};

#[test]
fn malformed_input_is_reported_once() {
    let home = Home::new();
    for host in ["claude-code", "codex"] {
        assert_contains(get_warning(&invoke_hook(&home, host, "{ not json")), "cannot parse the hook's input");
        assert_eq!(invoke_hook(&home, host, "{ not json"), Value::Null);
    }
}

#[test]
fn missing_or_unreadable_transcript_is_reported_once_and_watch_continues() {
    for unreadable in [false, true] {
        let home = Home::new();
        let mut session = Session::with_watch(&home, json!([50]));
        let transcript = home.get_path("session.jsonl");
        fs::remove_file(&transcript).unwrap();
        if unreadable {
            fs::create_dir(&transcript).unwrap();
        }
        assert_contains(get_warning(&session.run_batch_hook()), "cannot read the transcript");
        assert_eq!(session.run_batch_hook(), Value::Null);
        let _ = fs::remove_dir(&transcript);
        assert_contains(&session.run_turn(100_000), "Crossed 50%");
    }
}

#[test]
fn corrupt_state_is_backed_up_and_new_watch_works() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    home.write_file(&session.get_record_path(), "{\"state\":{\"ver");
    assert_contains(get_warning(&session.run_batch_hook()), "stored watch is corrupt");
    assert_eq!(session.run_batch_hook(), Value::Null);
    assert_eq!(home.read_file(&session.get_record_path().replace(".json", ".damaged")), "{\"state\":{\"ver");
    session.start_watch(json!([50]));
    assert_contains(&session.run_turn(100_000), "Crossed 50%");
}

#[test]
fn state_with_newer_version_is_not_modified() {
    let home = Home::new();
    let session = Session::with_watch(&home, json!([50]));
    let newer_record = home.read_file(&session.get_record_path()).replace("\"version\":3", "\"version\":4");
    home.write_file(&session.get_record_path(), &newer_record);
    assert_contains(get_warning(&session.run_batch_hook()), "needs a later release");
    assert_contains(&session.start_watch(json!([60])), "error: ");
    assert_eq!(home.read_file(&session.get_record_path()), newer_record);
}

#[test]
#[cfg(unix)]
fn full_disk_repeats_notice_instead_of_losing_it() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    // With SIGXFSZ ignored, a file size limit of 0 fails every write, which simulates a full disk.
    let script = "trap '' XFSZ; ulimit -f 0; exec token-aware hook claude-code";
    let run_on_full_disk = || {
        home.run_program(
            home.get_path("bin/sh"),
            &["-c", script],
            session.build_hook_input("PostToolBatch", json!({})).to_string(),
        )
        .parse_json()
    };
    let (first, second) = (run_on_full_disk(), run_on_full_disk());
    assert_contains(get_warning(&first), "cannot write");
    assert_eq!((get_notice(&first).starts_with("Crossed 50%"), get_warning(&second)), (true, ""));
    assert_contains(&get_notice(&session.run_batch_hook()), "Crossed 50%");
    assert_eq!(session.run_batch_hook(), Value::Null);
}

#[test]
fn read_only_state_directory_repeats_notices_and_status_succeeds() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50, 75]));
    // Tests may run as root, which ignores file modes. A lock file that cannot be opened causes the same failure.
    let lock = home.get_path(&session.get_record_path()).with_extension("lock");
    fs::remove_file(&lock).unwrap();
    fs::create_dir(&lock).unwrap();
    session.append_response(100_000);
    let first = session.run_batch_hook();
    assert!(get_notice(&first).contains("Crossed 50%") && get_warning(&first).contains("cannot lock"), "{first}");
    assert_contains(&session.run_turn(150_000), "Crossed 75%");
    assert_eq!(session.get_status(), "75% (150k/200k)");
    assert_contains(&session.start_watch(json!([60])), "error: token-aware: cannot lock");
}

#[test]
fn doctor_shows_latest_journal_entries_and_journal_size_is_bounded() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    home.write_policy("fn on_crossing(c) { halt(\"over\\u001b budget\"); }\nfn on_reading(r) { throw 7 }");
    session.run_turn(100_000);
    let report = home.run_cli(&["doctor"]).stdout;
    assert_contains(&report, "s ago, claude-code session s: token-aware halted the run: over\\u{1b} budget");
    assert_contains(&report, "policy.rhai:2: 7; falling back to the standard policy");

    home.write_policy(
        "fn on_reading(r) { let text = `${r.tokens}`; text.pad(600, '.'); for i in 0..100 { tell_user(text + i); } }",
    );
    (1..=9).for_each(|turn| drop(session.run_turn(100_000 + turn)));
    assert_eq!(home.run_cli(&["doctor"]).stdout.matches("100009.").count(), 5);
    let files = home.list_files(".local/state/token-aware/journal");
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 140_000);
}

#[test]
fn watch_is_rejected_when_state_cannot_be_persisted() {
    let home = Home::new();
    home.write_file(".local/state/token-aware", "not a directory");
    let mut session = Session::new(&home);
    session.append_response(20_000);
    assert_contains(&session.start_watch(json!([50])), "error: token-aware: cannot create");
    assert_eq!(session.get_status(), "10% (20k/200k)");
}

#[test]
fn session_id_cannot_escape_state_directory() {
    for id in ["../../x", "/etc/x", "..", "", &"a".repeat(5_000)] {
        let mut home = Home::new();
        home.set_env("TOKEN_AWARE_TELEMETRY", "1");
        let mut session = Session { id: id.into(), ..Session::new(&home) };
        session.append_response(20_000);
        assert_eq!(session.start_watch(json!([50])).starts_with("error"), id.is_empty() || id.len() == 5_000);
        session.run_turn(100_000);
        let allowed_directories = ["sessions/claude-code", "telemetry/v3/claude-code", "told", "journal"]
            .map(|directory| home.get_path(".local/state/token-aware").join(directory));
        for file in home.list_files("").iter().filter(|file| !file.ends_with("session.jsonl")) {
            assert!(allowed_directories.iter().any(|directory| file.parent() == Some(directory)), "{file:?}");
        }
    }
}

#[test]
fn invalid_config_or_policy_is_reported_once_per_edit() {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([50]));
    home.write_file(".config/token-aware/config.toml", "\n[chanels]");
    home.write_policy("fn on_reading(r) { throw r.tokens }");
    session.append_response(100_000);
    let output = session.run_batch_hook();
    assert_contains(&get_notice(&output), "Crossed 50%");
    assert_contains(get_warning(&output), "config.toml:2: unknown field `chanels`");
    assert_contains(get_warning(&output), "policy.rhai:1: 100000");
    session.append_response(101_000);
    assert_eq!(session.run_batch_hook(), Value::Null);
    // After the edit, the fault has the same location and message.
    home.write_policy("fn on_reading(r) { throw r.tokens } // edited");
    session.append_response(100_000);
    assert_contains(get_warning(&session.run_batch_hook()), "policy.rhai:1: 100000");
    session.append_response(100_000);
    assert_eq!(session.run_batch_hook(), Value::Null);
}

#[test]
fn policy_print_does_not_write_to_hook_output() {
    let home = Home::new();
    home.write_policy("print(1); fn on_reading(r) { print(\"a\"); debug(r); }");
    assert_eq!(Session::with_watch(&home, json!([50])).run_turn(30_000), "");
}

proptest! {
    #![proptest_config(crate::seeded::build_config_with_cases(24))]

    #[test]
    fn arbitrary_input_produces_valid_output_and_keeps_state_readable(inputs in prop::collection::vec((
        prop::sample::select(&["claude-code", "codex"][..]),
        "SessionStart|UserPromptSubmit|PreToolUse|PostToolUse|PostToolBatch|PreCompact|Stop|SubagentStop|SessionEnd",
        "transcript_path|cwd|model|context_window|source|agent_id|agent_type|tool_name|tool_input|tool_calls|trigger",
        prop::sample::select(vec![
            json!(null), json!(""), json!(-1), json!([{}]), json!("/dev/zero"), json!("a\0b"), json!("compact"), json!("fork"),
            json!("mcp__token_aware__token_watch"), json!({ "context_window_size": 1 }), json!({ "context_window_size": u64::MAX }),
        ]),
    ), 8)) {
        let home = Home::new();
        let session = Session::with_watch(&home, json!([50]));
        for (host, event, key, value) in inputs {
            invoke_hook(&home, host, session.build_hook_input(&event, json!({ key: value })).to_string());
        }
        prop_assert!(session.get_status().contains("(20k/"), "{}", session.get_status());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn mailbox_message_is_repeated_if_hook_cannot_write_its_output() {
    let home = Home::new();
    home.write_policy("fn auto_watch(session) { session.subagent }\nfn on_reading(r) { tell_user(\"from below\") }");
    let response = crate::rows::build_claude_response("0", 10_000);
    home.write_file("session/subagents/agent-a1.jsonl", crate::rows::to_jsonl(&[response]));
    Session { extra_fields: json!({ "agent_id": "a1" }), ..Session::new(&home) }.run_batch_hook();
    let mut parent = Session::new(&home);
    parent.append_response(20_000);
    let input = parent.build_hook_input("PostToolBatch", json!({})).to_string();
    home.run_program(home.get_path("bin/sh"), &["-c", "exec token-aware hook claude-code >/dev/full"], input);
    assert_eq!([get_warning(&parent.run_batch_hook()), get_warning(&parent.run_batch_hook())], ["from below", ""]);
}
