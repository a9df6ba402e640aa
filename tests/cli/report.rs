//! `token-aware report`

use serde_json::{Value, json};

use crate::home::{Home, REPOSITORY_ROOT, assert_contains};
use crate::rows::*;
use crate::session_command::{CANARY, build_claude_log, build_codex_log, build_pi_log, write_opencode_database};
use crate::synthetic;

fn run_report(home: &Home, arguments: &[&str]) -> Value {
    home.run_cli(&[&["report", "--json"], arguments].concat()).parse_json()
}

fn extract_counts(report: &Value) -> Value {
    json!([report["sessions"], report["readings"], report["skipped"], report["compactions"]["total"]])
}

fn build_tool_result(call: &str, bytes: usize) -> Value {
    json!({ "type": "user", "message": { "content": [{ "type": "tool_result", "tool_use_id": call, "content": "SECRET".repeat(bytes / 6) }] } })
}

/// Builds a compaction cycle with a last call at 160k tokens and a compaction two responses later.
fn build_compaction_cycle() -> Vec<Value> {
    let responses = [("b", 100_000), ("c", 160_000), ("d", 162_000), ("e", 166_000)]
        .map(|(id, tokens)| build_claude_response(id, tokens));
    [
        &[build_claude_response("a", 20_000), build_tool_result("a", 30_000)],
        &responses[..],
        &[build_claude_compaction(168_000), build_claude_response("f", 30_000)],
    ]
    .concat()
}

#[test]
fn report_discovers_all_host_logs_without_printing_content_or_writing_files() {
    let home = Home::new();
    home.write_file(".claude/projects/app/one.jsonl", to_jsonl(&build_compaction_cycle()));
    home.write_file(
        ".claude/projects/app/one/subagents/agent-a.jsonl",
        to_jsonl(&[with_field(build_claude_response("s", 9_000), "isSidechain", true)]),
    );
    home.write_file(".claude/projects/app/one/subagents/agent-a.meta.json", "{}");
    home.write_file(
        ".pi/agent/sessions/app/two.jsonl",
        to_jsonl(&[build_pi_response(20_000), build_pi_response(30_000)]),
    );
    let rollout = to_jsonl(&[build_codex_start(258_400), build_codex_response("x", 50_000)]);
    let compressed = ruzstd::encoding::compress_to_vec(rollout.as_bytes(), ruzstd::encoding::CompressionLevel::Fastest);
    home.write_file(".codex/archived_sessions/three.jsonl.zst", compressed);
    let files = home.list_files("");

    let all = run_report(&home, &[]);
    assert_eq!(extract_counts(&all), json!([4, 10, 0, 1]));
    let expected = json!({
        "host": "claude-code", "model": "claude-sonnet-4-6", "sessions": 2, "peak": 166_000,
        "compactions": 1, "compacted_at": 168_000, "expected_at": 167_000, "window_is_assumed": false,
    });
    assert_eq!(all["models"][0], expected);
    assert_eq!(all["tools"], json!([{ "name": "Bash", "tokens": 10_000, "calls": 1 }]));
    assert_eq!([&all["policies"][0]["notices"], &all["policies"][1]["notices"]], [0, 0], "no policy starts a watch");
    let standard = &run_report(&home, &["-t", "95"])["policies"][0];
    assert_eq!([&standard["warned"], &standard["lead_turns"], &standard["false_calls"]], [1, 2, 0]);
    let stdout = home.run_cli(&["report"]).expect_success();
    assert!(!stdout.contains("SECRET"));
    assert_eq!(
        (stdout.matches("k?").count(), stdout.matches("183.6k?").count()),
        (1, 1),
        "only Pi's window is a guess"
    );
    assert_eq!(home.list_files(""), files);
}

#[test]
fn suggested_command_depends_on_active_policy() {
    let home = Home::new();
    home.write_file(".claude/projects/app/one.jsonl", to_jsonl(&build_compaction_cycle()));
    for (policy, is_restoring) in [("standard", false), ("restore", true), ("spike,handoff", true)] {
        home.run_cli(&["policy", "use", policy]).expect_success();
        let rows = run_report(&home, &[])["policies"].take();
        let names = Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row["policy"].as_str().unwrap()));
        assert_eq!(names, if policy == "restore" { vec![policy] } else { vec![policy, "restore"] });
        for command in [&["report"][..], &["install", "pi"]] {
            assert_eq!(
                home.run_cli(command).expect_success().contains("policy use restore"),
                !is_restoring,
                "{command:?}"
            );
        }
    }
}

#[test]
fn retention_is_counted_in_every_host_without_printing_prompts_or_paths() {
    let home = Home::new();
    let paths = [
        home.write_file("logs/claude.jsonl", to_jsonl(&build_claude_log(&home))),
        home.write_file("logs/codex.jsonl", to_jsonl(&build_codex_log(&home, "thread"))),
        home.write_file("logs/pi.jsonl", to_jsonl(&build_pi_log(&home, "session"))),
        write_opencode_database(&home),
    ];
    for path in &paths {
        let report = run_report(&home, &[path]);
        let expected = json!({ "prompts": { "total": 2, "missing": 1 }, "files": { "total": 1, "missing": 1 } });
        assert_eq!(report["retention"], expected, "{path}");
        let get_restored = |row: &Value| json!([row["policy"], row["restored_prompts"], row["restored_files"]]);
        let rows = Value::from_iter(report["policies"].as_array().unwrap().iter().map(get_restored));
        assert_eq!(rows, json!([["standard", 0, 0], ["restore", 1, 1]]), "{path}");
        assert_eq!(run_report(&home, &[path, "-t", "50"])["policies"][0]["restored_prompts"], 1, "{path}");

        let screen = home.run_cli(&["report", path, "--svg", "out.svg"]);
        assert!(screen.stdout.starts_with("Your summaries omitted 1 of 2 prompts and 1 of 1 edited files\n"));
        let outputs = [report.to_string(), screen.stdout, screen.stderr, home.read_file("app/out.svg")];
        assert!(!outputs.concat().contains(CANARY), "{path}");
    }
}

#[test]
fn retention_counts_each_item_at_each_later_compaction_and_ignores_copies() {
    let home = Home::new();
    let later = [build_claude_response("y", 90_000), build_claude_compaction(91_000)];
    let log = to_jsonl(&[&build_claude_log(&home)[..], &later].concat());
    home.write_file("logs/a.jsonl", &log);
    home.write_file("logs/copy.jsonl", &log);
    let expected = json!({ "prompts": { "total": 5, "missing": 4 }, "files": { "total": 2, "missing": 2 } });
    assert_eq!(run_report(&home, &["../logs"])["retention"], expected);
}

#[test]
fn fault_in_restore_limits_stops_report() {
    let home = Home::new();
    let path = home.write_file("logs/a.jsonl", to_jsonl(&build_claude_log(&home)));
    home.write_file("app/faulty.rhai", "fn get_restore_limits(session) { throw 1 }");
    assert_contains(&home.run_cli(&["report", &path, "--policy", "faulty.rhai"]).expect_failure(), "faulty.rhai:1");
}

#[test]
fn duplicated_history_is_counted_once() {
    let home = Home::new();
    home.write_file("logs/parent.jsonl", to_jsonl(&build_compaction_cycle()));
    let baseline = run_report(&home, &["../logs"]);
    home.write_file("logs/backup.jsonl", to_jsonl(&build_compaction_cycle()));
    assert_eq!(run_report(&home, &["../logs", "../logs/parent.jsonl"]), baseline);

    home.write_file(
        "logs/fork.jsonl",
        to_jsonl(&[build_compaction_cycle(), vec![build_claude_response("g", 31_000)]].concat()),
    );
    let forked = run_report(&home, &["../logs"]);
    assert_eq!(extract_counts(&forked), json!([2, 7, 0, 1]));
    assert_eq!((&forked["tools"], &forked["policies"]), (&baseline["tools"], &baseline["policies"]));
}

#[test]
fn invalid_files_do_not_abort_report() {
    let home = Home::new();
    home.write_file("logs/torn.jsonl", format!("{}{{\"type\":\"assis", to_jsonl(&build_compaction_cycle())));
    home.write_file(
        "logs/huge.jsonl",
        format!("{}\n{}", "x".repeat(40_000_000), to_jsonl(&[build_pi_response(20_000)])),
    );
    for (name, bytes) in
        [("empty.jsonl", &b""[..]), ("binary.jsonl", b"\xff\0\x80"), ("plain.zst", b"text"), ("other.db", b"text")]
    {
        home.write_file(&format!("logs/{name}"), bytes);
    }
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", home.get_path("logs/dangling.jsonl")).unwrap();
    #[cfg(unix)]
    std::os::unix::fs::symlink(".", home.get_path("logs/loop")).unwrap();
    assert_eq!(extract_counts(&run_report(&home, &["../logs"])), json!([2, 7, if cfg!(unix) { 5 } else { 4 }, 1]));
}

#[test]
fn exceeded_last_call_counts_as_false_and_each_policy_has_a_row() {
    let home = Home::new();
    home.write_file(
        "logs/a.jsonl",
        to_jsonl(&[20_000, 160_000, 170_000, 180_000].map(|tokens| build_claude_response(&tokens.to_string(), tokens))),
    );
    home.write_file(
        "app/quiet.rhai",
        "fn auto_watch(session) { true } fn thresholds(session) { [] } fn format_start(start) { \"12345678\" }",
    );
    home.write_file("app/watch.rhai", "fn auto_watch(session) { true }");
    let rows = run_report(&home, &["../logs", "--policy", "watch.rhai", "--policy", "quiet.rhai"])["policies"].take();
    assert_eq!([&rows[0]["false_calls"], &rows[0]["warned"]], [1, 0]);
    let quiet = json!({
        "policy": "quiet.rhai", "notices": 1, "notice_tokens": 2, "warned": 0, "lead_turns": null, "false_calls": 0,
        "restored_prompts": 0, "restored_files": 0,
    });
    assert_eq!(rows[1], quiet);
    home.write_file("app/quiet.rhai", "fn auto_watch(session) { true } fn on_reading(reading) { throw 1 }");
    assert_contains(&home.run_cli(&["report", "../logs", "--policy", "quiet.rhai"]).expect_failure(), "quiet.rhai:1");
}

#[test]
fn since_filters_old_rows_and_empty_report_lists_search_paths() {
    let home = Home::new();
    let stderr = home.run_cli(&["report"]).stderr.replace('\\', "/");
    for search_path in [".pi/agent/sessions", ".claude/projects", ".codex/sessions", "opencode/opencode.db"] {
        assert_contains(&stderr, search_path);
    }
    assert_contains(&home.run_cli(&["report", "nowhere"]).expect_failure(), "path `nowhere` does not exist");
    let old = with_field(build_claude_response("a", 20_000), "timestamp", "2020-01-01T00:00:00Z");
    let new = with_field(build_claude_response("b", 30_000), "timestamp", jiff::Timestamp::now().to_string());
    home.write_file(".claude/projects/app/both.jsonl", to_jsonl(&[old.clone(), new]));
    home.write_file(".claude/projects/app/old.jsonl", to_jsonl(&[old]));
    assert_eq!(extract_counts(&run_report(&home, &["--since", "30d"])), json!([1, 1, 0, 0]));
}

#[test]
fn tool_names_are_escaped_in_terminal_and_svg() {
    let home = Home::new();
    let mut rows = build_compaction_cycle();
    rows[0]["message"]["content"][0]["name"] = "<b>&\u{1b}[31m".into();
    home.write_file("logs/a.jsonl", to_jsonl(&rows));
    assert_contains(&home.run_cli(&["report", "../logs", "--svg", "out.svg"]).expect_success(), "<b>&\\u{1b}[31m");
    assert_contains(&home.read_file("app/out.svg"), "&lt;b&gt;&amp;\\u{1b}[31m");
    assert_contains(
        &home.run_cli(&["report", "../logs", "--svg", "../logs/a.jsonl"]).expect_failure(),
        "would overwrite",
    );
}

#[test]
fn readme_svg_matches_report_of_synthetic_sessions() {
    let home = Home::new();
    for seed in 0..24 {
        synthetic::write_session(
            &mut std::fs::File::create(home.write_file(&format!("logs/{seed}.jsonl"), "")).unwrap(),
            seed,
            60 + 23 * seed,
        );
    }
    let stdout = home
        .run_cli(&[
            "report", "../logs", "--policy", "standard", "--policy", "restore", "--policy", "handoff", "--svg",
            "out.svg",
        ])
        .expect_success();
    insta::assert_snapshot!(stdout);
    let path = format!("{REPOSITORY_ROOT}/docs/report.svg");
    if std::env::var_os("UPDATE_PICTURES").is_some() {
        std::fs::write(&path, home.read_file("app/out.svg")).unwrap();
    }
    assert!(
        home.read_file("app/out.svg") == std::fs::read_to_string(path).unwrap(),
        "run this test with UPDATE_PICTURES=1"
    );
}
