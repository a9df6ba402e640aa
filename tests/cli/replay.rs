//! `token-aware replay` and `demo`

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::rows::*;

fn run_replay(home: &Home, log: impl AsRef<[u8]>, arguments: &[&str]) -> Vec<Value> {
    home.write_file("app/log", log);
    home.run_cli(&[&["replay", "log", "--json"], arguments].concat())
        .expect_success()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn with_timestamp(row: Value, time: &str) -> Value {
    with_field(row, "timestamp", format!("2026-01-05T{time}Z"))
}

#[test]
fn log_format_is_detected_despite_truncated_blank_and_unknown_rows() {
    let logs = [
        [build_pi_response(20_000), build_pi_response(50_000), build_pi_response(100_000)],
        [build_claude_response("a", 20_000), build_claude_response("b", 50_000), build_claude_response("c", 100_000)],
        [build_codex_response("a", 20_000), build_codex_response("b", 50_000), build_codex_response("c", 100_000)],
    ];
    for rows in logs {
        let log = format!("\u{feff}{{\"type\":\"new\"}}\n\n{}{{\"torn", to_jsonl(&rows).replace('\n', "\r\n[1]\r\n"));
        let utf16: Vec<u8> = log.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [log.into_bytes(), utf16] {
            let text = "Crossed 50%: 50% (100k/200k) (+0s since 10%/20k) | REMINDER: a  b";
            let actions = run_replay(&Home::new(), bytes, &["-t", "50% a  b", "--compact-at", "0"]);
            assert_eq!(actions[1..], [json!({ "turn": 2, "tokens": 100_000, "action": "notify", "text": text })]);
        }
    }
}

#[test]
fn resume_emits_no_notice_and_velocity_excludes_idle_time() {
    let rows = [
        with_timestamp(build_claude_response("a", 20_000), "00:50:00"),
        with_timestamp(build_claude_response("b", 100_000), "01:00:00"),
        with_timestamp(build_claude_prompt(), "10:00:00"),
        with_timestamp(build_claude_response("c", 110_000), "10:01:00"),
        with_timestamp(build_claude_tool_result("ok"), "10:04:00"),
        with_timestamp(build_claude_response("d", 152_000), "10:05:00"),
    ];
    let actions = run_replay(&Home::new(), to_jsonl(&rows), &["-t", "50", "-t", "75", "--compact-at", "0"]);
    assert_eq!(actions.len(), 3);
    assert_eq!(actions[2]["text"], "Crossed 75%: 76% (152k/200k) (+9h05m since 50%/100k, idle 9h, ~10.4k/min avg)");
}

#[test]
fn window_is_resolved_from_flag_log_or_model() {
    let home = Home::new();
    let get_start_notice =
        |rows: &[Value], arguments: &[&str]| run_replay(&home, to_jsonl(rows), arguments)[0]["text"].to_string();
    assert_contains(
        &get_start_notice(&[build_codex_start(258_400), build_codex_response("a", 20_000)], &[]),
        "/258.4k)",
    );
    assert_contains(
        &get_start_notice(&[with_field(build_claude_response("a", 20_000), "requestedModel", "claude-opus-5-6")], &[]),
        "/400k)",
    );
    assert_contains(&get_start_notice(&[build_claude_response("a", 219_000)], &[]), "22% (219k/1M)");
    assert_contains(
        &get_start_notice(&[build_pi_response(20_000)], &["--window", "50000", "--compact-at", "40000"]),
        "/50k) | compaction expected at 80%",
    );
}

#[test]
fn log_without_readings_or_faulty_policy_is_an_error() {
    let home = Home::new();
    home.write_file("app/log", to_jsonl(&[build_claude_prompt()]));
    assert_contains(&home.run_cli(&["replay", "log"]).expect_failure(), "cannot replay `log`: it has no readings");
    home.write_file("app/log", to_jsonl(&[build_pi_response(20_000)]));
    home.write_file("app/bad.rhai", "fn on_reading(r) { r.tokns }");
    assert_contains(&home.run_cli(&["replay", "log", "--policy", "bad.rhai"]).expect_failure(), "bad.rhai:1:22");
}

#[test]
fn output_flag_overwrites_only_files_of_same_format() {
    let (home, scenario) = (Home::new(), "[[scenario]]\nname = 'x'\nwindow = 9\nsteps = [{ tokens = 1 }]");
    let files = [
        ("log", &*to_jsonl(&[build_pi_response(20_000)])),
        ("p.rhai", "// Ours"),
        ("a.test.toml", scenario),
        ("b.svg", "text"),
    ];
    files.iter().for_each(|(name, text)| drop(home.write_file(&format!("app/{name}"), text)));
    let commands = [
        ["replay", "log", "--svg"],
        ["replay", "log", "--to-scenario"],
        ["report", "log", "--svg"],
        ["test", ".", "--junit"],
    ];
    for (index, command) in commands.into_iter().enumerate() {
        let write = |name: &str| home.run_cli(&[&command[..], &[name]].concat());
        for (name, text) in files {
            assert_contains(&write(name).expect_failure(), "would overwrite");
            assert_eq!(home.read_file(&format!("app/{name}")), text);
        }
        write(&format!("../out/{index}")).expect_success();
        write(&format!("../out/{index}")).expect_success();
    }
}

#[test]
fn watch_refused_by_policy_is_reported() {
    let home = Home::new();
    home.write_file("app/p.rhai", "fn on_request(request) { refuse(\"not here\") }");
    let actions =
        run_replay(&home, to_jsonl(&[build_pi_response(20_000), build_pi_response(150_000)]), &["--policy", "p.rhai"]);
    assert_eq!(actions, [json!({ "turn": 0, "tokens": 20_000, "action": "refuse", "text": "not here" })]);
}

#[test]
fn subagent_log_is_replayed_as_subagent_session() {
    let home = Home::new();
    home.write_file("app/p.rhai", "fn format_start(start) { `subagent: ${start.reading.session.subagent}` }");
    let build_session_meta = |source: Value| json!({ "type": "session_meta", "payload": { "source": source } });
    let logs = [
        (vec![with_field(build_claude_response("a", 20_000), "isSidechain", true)], true),
        (vec![build_claude_response("a", 20_000)], false),
        (
            vec![build_session_meta(json!({ "subagent": { "other": "review" } })), build_codex_response("a", 20_000)],
            true,
        ),
        (vec![build_session_meta(json!("cli")), build_codex_response("a", 20_000)], false),
    ];
    for (rows, is_subagent) in logs {
        home.write_file("app/agent-1.jsonl", to_jsonl(&rows));
        let replayed = home
            .run_cli(&["replay", "agent-1.jsonl", "--policy", "p.rhai", "--to-scenario", "a.toml"])
            .expect_success();
        assert_contains(&replayed, &format!("subagent: {is_subagent}"));
        assert_contains(&home.read_file("app/a.toml"), &format!("subagent: {is_subagent}"));
        home.run_cli(&["test", "a.toml"]).expect_success();
    }
}

#[test]
fn recorded_scenario_includes_usage_and_quota_and_resolves_policy_from_any_directory() {
    let home = Home::new();
    let limits = json!({ "primary": { "used_percent": 93.0, "window_minutes": 300 } });
    let count = json!({ "type": "event_msg", "payload": { "type": "token_count", "rate_limits": limits } });
    let mut response = build_codex_response("b", 30_000);
    response["payload"]["usage"]["output_tokens"] = json!(77);
    home.write_file("app/log", to_jsonl(&[build_codex_response("a", 20_000), count, response]));
    home.write_file("app/p.rhai", "include(\"quota\"); fn on_reading(r) { notify(`output ${r.usage.output}`) }");
    home.run_cli(&["replay", "log", "--policy", "p.rhai", "--to-scenario", "../tests/a.toml"]).expect_success();
    let scenario = home.read_file("tests/a.toml");
    assert!(scenario.contains("output 77") && scenario.contains("93%"), "{scenario}");
    home.run_cli(&["test", "../tests"]).expect_success();
}

#[test]
fn replay_runs_no_channel_and_escapes_terminal_and_svg_text() {
    let home = Home::new();
    home.write_file(".config/token-aware/config.toml", "channels.team = ['sh', '-c', 'echo > ~/ran']");
    home.write_file("app/log", to_jsonl(&[build_pi_response(20_000), build_pi_response(190_000)]));
    let timeline = home
        .run_cli(&["replay", "log", "--policy", "page-the-team", "-t", "90 <script>&\u{1b}[2J", "--svg", "out.svg"])
        .expect_success();
    assert_contains(&timeline, "send      team: pi session replay passed 90%");
    assert_contains(&timeline, "REMINDER: <script>&\\u{1b}[2J");
    assert_contains(&home.read_file("app/out.svg"), "REMINDER: &lt;script&gt;&amp;\\u{1b}[2J");
    assert!(!home.get_path("ran").exists());
}

#[test]
fn svg_size_is_bounded_for_long_log() {
    let home = Home::new();
    run_replay(
        &home,
        to_jsonl(&Vec::from_iter((0..9_000).map(|turn| build_pi_response(1_000 + turn)))),
        &["--svg", "out.svg"],
    );
    assert!((10_000..60_000).contains(&home.read_file("app/out.svg").len()));
}

#[test]
fn compressed_log_produces_identical_replay() {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};
    let (home, log) = (
        Home::new(),
        to_jsonl(&[build_codex_start(258_400), build_codex_response("a", 20_000), build_codex_response("b", 140_000)]),
    );
    home.write_file("app/a.jsonl.zst", compress_to_vec(log.as_bytes(), CompressionLevel::Fastest));
    home.write_file("app/a.jsonl", log);
    let replayed = home.run_cli(&["replay", "a.jsonl.zst"]).expect_success();
    assert_contains(&replayed, "Crossed 50%");
    assert_eq!(replayed, home.run_cli(&["replay", "a.jsonl"]).expect_success());
}

#[test]
fn recorded_scenario_passes_and_contains_no_conversation_text() {
    let home = Home::new();
    let result = json!({ "type": "user", "message": { "content": [{ "type": "tool_result", "tool_use_id": "a", "content": "SECRET ".repeat(900) }] } });
    let rows = [
        with_timestamp(build_claude_response("a", 20_000), "10:00:00"),
        result,
        with_timestamp(build_claude_response("b", 100_000), "10:01:00"),
        with_timestamp(build_claude_prompt(), "11:00:00"),
    ];
    let end = [
        with_timestamp(build_claude_response("c", 160_000), "11:00:30"),
        build_claude_compaction(168_000),
        build_claude_response("d", 30_000),
    ];
    home.write_file("app/log.jsonl", [to_jsonl(&rows), to_jsonl(&end)].concat());
    home.write_file("app/team.rhai", "include(\"handoff\"); include(\"breakdown\");");
    let replayed = home
        .run_cli(&[
            "replay",
            "log.jsonl",
            "--policy",
            "team.rhai",
            "-t",
            "50 a \"b\"",
            "--to-scenario",
            "tests/it.test.toml",
        ])
        .expect_success();
    let scenario = home.read_file("app/tests/it.test.toml");
    assert!(replayed.contains("largest: Bash 2.1k") && scenario.contains("largest: Bash 2.1k"), "{scenario}");
    assert!(scenario.contains("Compaction is near") && !scenario.contains("SECRET"), "{scenario}");
    home.run_cli(&["test", "tests"]).expect_success();
    home.run_cli(&["test", "tests", "--policy", "terse"]).expect_failure();
}

#[test]
fn replay_applies_rewind() {
    let link_row = |row: Value, id: &str, parent: &str| with_field(with_field(row, "uuid", id), "parentUuid", parent);
    let rows = [
        link_row(build_claude_response("a", 90_000), "a", ""),
        link_row(build_claude_prompt(), "first", "a"),
        link_row(build_claude_response("b", 110_000), "b", "first"),
        link_row(build_claude_prompt(), "second", "a"),
        link_row(build_claude_response("c", 105_000), "c", "second"),
        link_row(build_claude_prompt(), "third", "c"),
        link_row(build_claude_response("d", 106_000), "d", "third"),
    ];
    let actions = run_replay(&Home::new(), to_jsonl(&rows), &["-t", "50"]);
    assert_eq!(Vec::from_iter(actions.iter().map(|action| &action["tokens"])), [90_000, 110_000, 105_000]);
}
