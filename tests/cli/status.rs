//! `status` and `metrics`

use serde_json::{Value, json};

use crate::home::{CLAUDE_TOKENS, Home, assert_contains, assert_private};
use crate::rows::with_field;
use crate::session::Session;

pub const CLAUDE_SESSION_ID: &str = "4f2a1b00-0000-4000-8000-00000000aaaa";
pub const PI_SESSION_ID: &str = "01900000-0000-7000-8000-00000099ff01";
pub const TELEMETRY_DIRECTORY: &str = ".local/state/token-aware/telemetry";

pub fn build_snapshot(id: &str, tokens: u64, age_seconds: u64) -> Value {
    let window = json!({ "context_window_size": 200_000, "total_tokens": tokens });
    json!({ "session_id": id, "updated_at": crate::home::get_epoch_seconds() - age_seconds, "context_window": window })
}

pub fn write_snapshot(home: &Home, subdirectory: &str, snapshot: Value) -> String {
    home.write_file(
        &format!("{TELEMETRY_DIRECTORY}/{subdirectory}/{}.json", snapshot["session_id"].as_str().unwrap()),
        snapshot.to_string(),
    )
}

fn run_status(home: &Home, arguments: &[&str]) -> String {
    home.run_program(CLAUDE_TOKENS, &[&["status"], arguments].concat(), "").expect_success()
}

#[test]
fn targets_are_resolved_in_order_from_both_roots() {
    let mut home = Home::new();
    write_snapshot(&home, "v3/claude-code", build_snapshot(CLAUDE_SESSION_ID, 76_000, 3_600));
    let parts = json!({ "context_window_size": 1e6, "total_input_tokens": 82_000, "total_output_tokens": 900 });
    home.write_file(
        &format!("cccp/telemetry/inline/pi/{PI_SESSION_ID}.json"),
        json!({ "session_id": PI_SESSION_ID, "context_window": parts }).to_string(),
    );
    let root = home.get_path("cccp");
    home.set_env("CCCP_PLUGIN_DATA", root.to_str().unwrap());
    assert_eq!(run_status(&home, &["cc-4f2a1b"]), "38% (76k/200k) | snapshot 1h old\n");
    let expected = format!(
        "{CLAUDE_SESSION_ID}: 38% (76k/200k) | snapshot 1h old\nme@box:PI-99FF01: 8% (82.9k/1M) | snapshot age unknown\ncc-000000: no snapshot\n"
    );
    assert_eq!(run_status(&home, &[CLAUDE_SESSION_ID, "me@box:PI-99FF01", "cc-000000"]), expected);
}

#[test]
fn missing_reading_is_not_zero_and_ambiguous_target_is_reported() {
    let home = Home::new();
    write_snapshot(
        &home,
        "v3/pi",
        with_field(
            build_snapshot("abcdef-1", 0, 0),
            "context_window",
            json!({ "context_window_size": 200_000, "used_percentage": 5 }),
        ),
    );
    write_snapshot(&home, "v3/pi", with_field(build_snapshot("abcdef-2", 0, 0), "context_window", Value::Null));
    let expected = "abcdef-1: no reading\nabcdef-2: no reading\ncc-abcdef: ambiguous: 2 match (abcdef-1, abcdef-2)\n";
    assert_eq!(run_status(&home, &["abcdef-1", "abcdef-2", "cc-abcdef"]), expected);
}

#[test]
fn json_has_documented_fields_and_prefers_producer_percentage() {
    let home = Home::new();
    let mut latest_snapshot = with_field(
        with_field(build_snapshot(CLAUDE_SESSION_ID, 100_000, 5), "comrade_id", "me@box:lead"),
        "model",
        json!({ "display_name": "Opus" }),
    );
    latest_snapshot["context_window"]["used_percentage"] = 25.into();
    write_snapshot(&home, "v2/claude-code", build_snapshot(CLAUDE_SESSION_ID, 1_000, 99));
    let path = write_snapshot(&home, "v3/claude-code", latest_snapshot);
    let entries = home.run_cli(&["status", "--json", "lead", "nobody"]).parse_json();
    let expected = json!({
        "target": "lead", "session_id": CLAUDE_SESSION_ID, "session_name": null, "comrade_id": "me@box:lead", "producer": "claude-code",
        "model": "Opus", "pct": 25.0, "used": 100_000, "size": 200_000, "turns_to_compaction": null, "state": "live",
        "age": entries[0]["age"].as_f64(), "updated_at": entries[0]["updated_at"].as_f64(), "cwd": null,
        "transcript_path": null, "snapshot_path": path,
    });
    assert_eq!(entries, json!([expected, { "target": "nobody", "error": "no snapshot" }]));
}

#[test]
fn default_target_is_calling_session_then_newest() {
    let mut home = Home::new();
    assert_eq!(run_status(&home, &[]), "no snapshot\n");
    write_snapshot(&home, "v3/pi", build_snapshot(PI_SESSION_ID, 20_000, 1));
    write_snapshot(&home, "v3/claude-code", build_snapshot(CLAUDE_SESSION_ID, 40_000, 9));
    assert_contains(&run_status(&home, &[]), "10% (");
    assert_contains(&run_status(home.set_env("CLAUDE_CODE_SESSION_ID", CLAUDE_SESSION_ID), &[]), "20% (");
}

#[test]
fn invalid_files_are_ignored_and_target_is_not_a_glob_or_path() {
    let home = Home::new();
    write_snapshot(
        &home,
        "v3/pi",
        with_field(with_field(build_snapshot(PI_SESSION_ID, 20_000, 0), "model", 7), "cwd", json!([])),
    );
    let invalid_files = [
        ("empty", String::new()),
        ("torn", "{\"session_id\":".into()),
        ("auth", "{\"ok\":1}".into()),
        ("deep", "[".repeat(99_999)),
    ];
    for (name, text) in invalid_files {
        home.write_file(&format!("{TELEMETRY_DIRECTORY}/v3/pi/{name}.json"), text);
    }
    std::fs::File::create(home.get_path(&format!("{TELEMETRY_DIRECTORY}/v3/pi/huge.json")))
        .unwrap()
        .set_len(1 << 32)
        .unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink("/dev/zero", home.get_path(&format!("{TELEMETRY_DIRECTORY}/v3/pi/endless.json")))
        .unwrap();
    home.write_file(&format!("{TELEMETRY_DIRECTORY}/outside.json"), build_snapshot("../../outside", 1, 0).to_string());
    assert_contains(&run_status(&home, &["pi-99ff01"]), "10% (20k/200k)");
    assert_eq!(
        run_status(&home, &["*", "../../outside", "torn", "huge", "endless"]).matches(": no snapshot\n").count(),
        5
    );
    assert_eq!(run_status(&home, &["--all"]).lines().count(), 2);
}

#[test]
fn table_and_metrics_list_live_sessions_with_escaped_text() {
    let home = Home::new();
    let unescaped_text = "a\"b\u{1b}[31m\nc";
    write_snapshot(
        &home,
        "v3/pi",
        with_field(
            with_field(build_snapshot("low", 20_000, 600), "session_name", unescaped_text),
            "model",
            json!({ "display_name": unescaped_text }),
        ),
    );
    write_snapshot(
        &home,
        "v3/codex",
        with_field(build_snapshot("high", 180_000, 600), "token_aware", json!({ "turns_to_compaction": 4 })),
    );
    write_snapshot(&home, "v3/pi", build_snapshot("silent", 190_000, 7_200));
    write_snapshot(&home, "v3/pi", with_field(build_snapshot("over", 190_000, 3_600), "ended", true));
    let table = run_status(&home, &["--all"]);
    let normalize_ages = |table: &str| {
        table
            .split_whitespace()
            .map(|word| if word.starts_with("10m") { "10m" } else { word })
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        normalize_ages(&table),
        "TARGET NAME HOST MODEL USAGE TOKENS TURNS LEFT UPDATED high - codex - █████████░ 90% 180k/200k ~4 10m ago \
         low a\"b\\u{1b}[31m\\nc pi a\"b\\u{1b}[31m\\nc █░░░░░░░░░ 10% 20k/200k - 10m ago not shown: 1 stale, 1 ended (--inactive lists them)"
    );
    let full_table = run_status(&home, &["--all", "--inactive"]);
    assert!(full_table.contains("2h ago, stale") && full_table.contains("1h ago, ended"), "{full_table}");

    let metrics = home.run_cli(&["metrics"]).expect_success();
    assert_contains(
        &metrics,
        r#"token_aware_context_tokens{session="low",host="pi",model="a\"b\\u{1b}[31m\\nc"} 20000"#,
    );
    assert_eq!(metrics.lines().filter(|line| !line.starts_with('#')).count(), 7, "{metrics}");
}

#[test]
fn snapshots_are_private_and_foreign_snapshots_never_expire() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_TELEMETRY", "yes")
        .write_file(".config/token-aware/config.toml", "telemetry.segment = 'v4'");
    let own_path = write_snapshot(
        &home,
        "v4/claude-code",
        with_field(build_snapshot("ours", 1, 0), "token_aware", json!({ "version": 1 })),
    );
    let foreign_path = write_snapshot(&home, "v4/claude-code", build_snapshot("theirs", 1, 0));
    home.set_file_age(&own_path, 8);
    home.set_file_age(&foreign_path, 8);
    Session::new(&home).run_turn(20_000);
    let remaining_files = home.list_files(TELEMETRY_DIRECTORY);
    assert_eq!(
        remaining_files,
        [home.get_path(&format!("{TELEMETRY_DIRECTORY}/v4/claude-code/s.json")), foreign_path.into()]
    );
    assert_private(remaining_files[0].clone());
}

#[test]
fn future_timestamp_has_unknown_age_and_does_not_shadow_valid_snapshot() {
    let home = Home::new();
    write_snapshot(
        &home,
        "v3/pi",
        with_field(
            build_snapshot(PI_SESSION_ID, 20_000, 0),
            "updated_at",
            crate::home::get_epoch_seconds() + 30 * 24 * 3_600,
        ),
    );
    assert_eq!(run_status(&home, &[PI_SESSION_ID]), "10% (20k/200k) | snapshot age unknown\n");
    assert_contains(&run_status(&home, &["--all"]), "no live sessions");
    write_snapshot(&home, "v2/pi", build_snapshot(PI_SESSION_ID, 40_000, 0));
    assert_contains(&run_status(&home, &[PI_SESSION_ID]), "20% (40k/200k)");
}

#[test]
fn table_is_sorted_by_proximity_to_compaction_and_targets_resolve() {
    let home = Home::new();
    let sessions = [
        ("pi", PI_SESSION_ID, 150_000, json!({ "turns_to_compaction": 58 })),
        ("codex", "01900000-0000-7000-8000-000000c0de01", 60_000, json!({ "turns_to_compaction": 1 })),
        ("opencode", "ses_0123456789abcDEFghi", 100_000, json!({ "compact_at": 110_000 })),
        ("claude-code", CLAUDE_SESSION_ID, 10_000, json!({})),
        ("claude-code", "4f2a1b00-0000-4000-8000-00000000bbbb", 9_000, json!({})),
    ];
    for (host, id, tokens, extras) in sessions {
        write_snapshot(
            &home,
            &format!("v3/{host}"),
            with_field(with_field(build_snapshot(id, tokens, 0), "token_aware", extras), "cwd", "/work/lexer/"),
        );
    }
    let table = run_status(&home, &["--all"]);
    let targets = Vec::from_iter(table.lines().skip(1).map(|row| row.split_once("  lexer ").unwrap().0.trim()));
    assert_eq!(
        targets[..4],
        ["cx-c0de01", "oc-DEFghi", "pi-99ff01", CLAUDE_SESSION_ID],
        "the last two share a short id"
    );
    assert_eq!(run_status(&home, &targets).matches("/200k)").count(), 5);
}
