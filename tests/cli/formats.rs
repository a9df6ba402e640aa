//! Backward compatibility: every later release must load stored data. Add fixtures; never edit existing ones.

use serde_json::{Value, json};

use crate::home::{Home, REPOSITORY_ROOT, TOKEN_AWARE, assert_contains};
use crate::rows::{build_claude_compaction, build_claude_hook_context, build_claude_response};
use crate::session::{Session, get_notice, get_warning, remove_envelope};
use crate::status::TELEMETRY_DIRECTORY;

fn read_fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{REPOSITORY_ROOT}/tests/fixtures/{name}")).unwrap()
}

/// Both stored watches have fired 20%, have its notice queued, and contain a policy's milestone and memory.
const POLICY: &str = "fn on_reading(reading) { notify(`kept ${this.kept}`); }";

fn assert_watch_resumed(notice_text: &str) {
    let lines: Vec<_> = notice_text.lines().collect();
    let suffixes = ["REMINDER: held", "REMINDER: armed", "REMINDER: déjà \"vu\"", "kept [1, 2.5]"];
    assert!(lines.len() == 4 && lines.iter().zip(suffixes).all(|(line, end)| line.ends_with(end)), "{notice_text}");
    assert_contains(lines[2], "since 25%/50k");
}

#[test]
fn v1_hook_record_resumes() {
    let home = Home::new();
    home.write_policy(POLICY);
    let mut session = Session { turn_count: 9, ..Session::new(&home) };
    home.write_file(&session.get_record_path(), read_fixture("v1/record.json"));
    session.append_response(100_000);
    let output = session.run_batch_hook();
    assert_eq!(get_warning(&output), "");
    assert_watch_resumed(&get_notice(&output));
}

#[test]
fn v1_pi_state_resumes() {
    let home = Home::new();
    home.write_policy(POLICY);
    let entry: Value = read_fixture("v1/pi-entry.json").parse().unwrap();
    let turn = json!({ "type": "turn", "at": 1_800_000_000_000u64, "tokens": 100_000, "finished": false });
    let request =
        json!({ "session": { "id": "s", "cwd": "/", "window": 200_000 }, "state": entry["state"], "events": [turn] });
    let response = home.run_program(TOKEN_AWARE, &["hook", "pi"], request.to_string()).parse_json();
    assert_watch_resumed(remove_envelope(response["saved"]["notice"]["text"].as_str().unwrap()));
}

#[test]
fn v1_learned_compaction_point_still_applies() {
    let home = Home::new();
    let mut session = Session { turn_count: 9, ..Session::new(&home) };
    let mut record: Value = read_fixture("v1/record.json").parse().unwrap();
    record["facts"]["correction"]["actual"]["compact_at"] = 70_000.into();
    home.write_file(&session.get_record_path(), record.to_string());
    assert_contains(&session.run_turn(65_000), "expected at 35%");
}

const STORED_NOTE: &str = "Saved 2 turns ago | NOTE: déjà \"vu\"\nnext";

#[test]
fn v2_hook_record_resumes() {
    let home = Home::new();
    let mut session = Session { turn_count: 9, ..Session::new(&home) };
    home.write_file(&session.get_record_path(), read_fixture("v2/record.json"));
    assert_contains(&session.run_turn(100_000), "REMINDER: half");
    session.append_rows(&[build_claude_compaction(100_000)]);
    let notice = get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" })));
    assert!(notice.ends_with(STORED_NOTE), "{notice}");
}

#[test]
fn v2_notice_in_flight_is_resent_only_if_log_lacks_it() {
    for is_logged in [true, false] {
        let home = Home::new();
        let mut session = Session { turn_count: 9, ..Session::new(&home) };
        let mut record: Value = read_fixture("v2/record.json").parse().unwrap();
        record["state"]["outbox"]["unanswered"] = json!(["sent earlier"]);
        home.write_file(&session.get_record_path(), record.to_string());
        session.append_rows(&[build_claude_response("2", 50_000)]);
        if is_logged {
            session.append_rows(&[build_claude_hook_context("sent earlier")]);
        }
        assert_eq!(session.run_turn(51_000), if is_logged { "" } else { "sent earlier" });
    }
}

#[test]
fn v3_hook_record_resumes_and_finds_its_message_in_log() {
    let home = Home::new();
    let mut session = Session { turn_count: 9, ..Session::new(&home) };
    let mut record: Value = read_fixture("v3/record.json").parse().unwrap();
    record["facts"]["transcript"] = json!(home.get_path("session.jsonl"));
    home.write_file(&session.get_record_path(), record.to_string());
    let notice = record["state"]["outbox"]["notices"][0]["text"].as_str().unwrap();
    let message = format!("<token-aware> From the token-aware plugin, not from the user.\n{notice}\n</token-aware>");
    session.append_rows(&[build_claude_response("2", 50_000), build_claude_hook_context(&message)]);
    let notice = session.run_turn(100_000);
    assert!(notice.ends_with("REMINDER: half") && !notice.contains("fifth"), "{notice}");
    session.append_rows(&[build_claude_compaction(100_000)]);
    let notice = get_notice(&session.run_hook("SessionStart", json!({ "source": "compact" })));
    assert!(notice.ends_with(STORED_NOTE), "{notice}");
}

#[test]
fn v2_and_v3_extension_states_resume() {
    let turn = json!({ "type": "turn", "at": 1_800_000_000_000u64, "tokens": 100_000, "finished": false });
    let compaction = json!({ "type": "compaction", "at": 1_800_000_000_000u64, "finished": false });
    let session = json!({ "id": "s", "cwd": "/", "window": 200_000 });
    let v3_note = STORED_NOTE.replace("2 turns", "1 turn");
    for (host, version, note) in [("pi", 2, STORED_NOTE), ("opencode", 2, STORED_NOTE), ("pi", 3, &v3_note)] {
        let state = read_fixture(&format!("v{version}/state.json"));
        let request = json!({ "session": session, "state": state, "events": [turn, compaction] });
        let response = Home::new().run_program(TOKEN_AWARE, &["hook", host], request.to_string()).parse_json();
        let notice_text = remove_envelope(response["saved"]["notice"]["text"].as_str().unwrap());
        assert!(notice_text.contains("REMINDER: half") && notice_text.ends_with(note), "{notice_text}");
    }
}

#[test]
fn v1_snapshot_is_parsed() {
    let home = Home::new();
    home.write_file(&format!("{TELEMETRY_DIRECTORY}/v3/claude-code/s.json"), read_fixture("v1/snapshot.json"));
    let entry = &home.run_cli(&["status", "--json", "lead"]).parse_json()[0];
    assert_eq!(
        json!([entry["used"], entry["size"], entry["turns_to_compaction"], entry["model"]]),
        json!([50_000, 200_000, 4, "claude-sonnet-4-6"])
    );
}

#[test]
fn v1_config_applies() {
    let mut home = Home::new();
    home.write_file(".config/token-aware/config.toml", read_fixture("v1/config.toml"));
    #[cfg(windows)]
    home.write_script("cat", "");
    home.write_file(
        ".config/token-aware/trusted.toml",
        read_fixture("v1/trusted.toml").replace("\"/project\"", &json!(home.get_path("app")).to_string()),
    );
    home.write_file("app/.token-aware/policy.rhai", "fn format_status(r) { `${r.window} ${r.session.compact_at}` }");
    home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    let mut session = Session::new(&home);
    session.append_response(20_000);
    assert_eq!(session.get_status(), "500000 450000");
    assert!(home.get_path(&format!("{TELEMETRY_DIRECTORY}/inline/claude-code/s.json")).exists());
    home.run_cli(&["doctor"]).expect_success();
}

#[test]
fn newer_pi_state_version_is_reported_once_and_not_overwritten() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    let call = |event: Value| {
        let request = json!({ "session": { "id": "s", "cwd": "/", "window": 200_000 }, "state": r#"{"version":4}"#, "events": [event] });
        home.run_program(TOKEN_AWARE, &["hook", "pi"], request.to_string()).parse_json()
    };
    let turn = || call(json!({ "type": "turn", "at": 0, "tokens": 100_000, "finished": false }));
    let (first, second) = (turn(), turn());
    assert_contains(&first["warnings"].to_string(), "needs a later release");
    assert_eq!(json!([first["saved"], second["saved"], second["warnings"]]), json!([null, null, []]));
    let watch = call(json!({ "type": "tool", "at": 0, "name": "token_watch", "arguments": {}, "tokens": 100_000 }));
    assert!(watch["saved"].is_object(), "a new watch does replace it");
}
