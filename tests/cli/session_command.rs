//! `token-aware session`

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::rows::*;

/// Occurs in a prompt and in a path of every host's log.
pub const CANARY: &str = "cart";
const KEPT_PROMPT: &str = "Add a cart module, with tests.";
const DROPPED_PROMPT: &str = "Don't ever touch vendor/, it is synced from upstream.";
const PIN_PROMPT: &str = "pin: Run cargo test before each commit.";
const LATER_PROMPT: &str = "no tags please, CI makes them";
const SUMMARY: &str = "The user asked: add a cart module with tests";
const NOTE: &str = "Goal: release 1.3.0. Next: bump VERSION.";
const NOTICE: &str =
    "<token-aware> From the token-aware plugin, not from the user.\nContext compacted (was 84%).\n</token-aware>";
const CLAUDE_ID: &str = "4f2a1b00-0000-4000-8000-000000000001";

fn build_claude_text(text: &str) -> Value {
    json!({ "type": "user", "message": { "role": "user", "content": text } })
}

/// Gives each row the id `prefix` + its index, and links it to the previous row unless it has a parent.
fn link_claude_rows(home: &Home, prefix: &str, mut rows: Vec<Value>) -> Vec<Value> {
    for (index, row) in rows.iter_mut().enumerate() {
        (row["uuid"], row["cwd"]) = (json!(format!("{prefix}{index}")), json!(home.get_path("app")));
        let parent = index.checked_sub(1).map(|parent| format!("{prefix}{parent}"));
        row.as_object_mut().unwrap().entry("parentUuid").or_insert(json!(parent));
    }
    rows
}

/// The same task as in the other hosts' logs, with a note, a notice and a prompt after the compaction.
pub fn build_claude_log(home: &Home) -> Vec<Value> {
    let mut note_call = build_claude_response("note", 160_000);
    note_call["message"]["content"][0]["name"] = "mcp__plugin_token-aware_token-aware__token_watch".into();
    note_call["message"]["content"][0]["input"] = json!({ "note": NOTE });
    let edit = json!({ "filePath": home.get_path("app/src/cart.py"), "structuredPatch": [] });
    let rows = vec![
        build_claude_text(KEPT_PROMPT),
        build_claude_response("a", 20_000),
        with_field(build_claude_tool_result("ok"), "toolUseResult", edit),
        build_claude_text(PIN_PROMPT),
        build_claude_response("b", 30_000),
        build_claude_text(DROPPED_PROMPT),
        note_call,
        build_claude_tool_result("saved"),
        build_claude_compaction(168_000),
        with_field(build_claude_text(SUMMARY), "isCompactSummary", true),
        build_claude_hook_context(NOTICE),
        build_claude_hook_context("from another plugin"),
        build_claude_response("c", 25_000),
        build_claude_text(LATER_PROMPT),
        build_claude_response("d", 26_000),
        build_claude_hook_context(&NOTICE.replace("compacted", "never answered")),
    ];
    link_claude_rows(home, "row", rows)
}

fn build_codex_event(payload: Value) -> Value {
    json!({ "type": "event_msg", "payload": payload })
}

pub fn build_codex_log(home: &Home, id: &str) -> Vec<Value> {
    let build_prompt = |text| build_codex_event(json!({ "type": "user_message", "message": text }));
    let changes = json!({ home.get_path("app/src/cart.py").to_str().unwrap(): {} });
    vec![
        json!({ "type": "session_meta", "payload": { "id": id, "cwd": home.get_path("app"), "source": "cli" } }),
        build_codex_start(258_400),
        build_prompt(KEPT_PROMPT),
        build_prompt(PIN_PROMPT),
        build_codex_response("a", 20_000),
        build_codex_event(json!({ "type": "patch_apply_end", "success": true, "changes": changes })),
        build_prompt(DROPPED_PROMPT),
        build_codex_response("b", 168_000),
        json!({ "type": "compacted", "payload": { "message": SUMMARY } }),
    ]
}

pub fn build_pi_log(home: &Home, id: &str) -> Vec<Value> {
    let build_message = |message| json!({ "type": "message", "message": message });
    let build_prompt = |text| build_message(json!({ "role": "user", "content": text }));
    let mut edit_call = build_pi_response(20_000);
    edit_call["message"]["content"] =
        json!([{ "type": "toolCall", "id": "a", "name": "write", "arguments": { "path": "src/cart.py" } }]);
    let mut rows = vec![
        build_prompt(DROPPED_PROMPT),
        build_prompt(PIN_PROMPT),
        edit_call,
        build_message(json!({ "role": "toolResult", "toolCallId": "a", "toolName": "write", "isError": false })),
        build_pi_response(30_000),
        build_prompt(KEPT_PROMPT),
        build_pi_response(160_000),
        json!({ "type": "compaction", "summary": "Work goes on.", "tokensBefore": 168_000, "firstKeptEntryId": "4" }),
    ];
    for (index, row) in rows.iter_mut().enumerate() {
        (row["id"], row["parentId"]) = (json!(index.to_string()), json!(index.checked_sub(1).map(|it| it.to_string())));
    }
    rows.insert(0, json!({ "type": "session", "id": id, "cwd": home.get_path("app") }));
    rows
}

/// Writes the session `ses_00000000abcdef`, and returns the database's path.
pub fn write_opencode_database(home: &Home) -> String {
    let path = home.write_file(".local/share/opencode/opencode.db", "");
    let database = rusqlite::Connection::open(&path).unwrap();
    let schema = "create table session (id, parent_id, directory, time_updated);
        create table message (id, session_id, time_created, data);
        create table part (id, message_id, data);";
    database.execute_batch(schema).unwrap();
    let (id, directory) = ("ses_00000000abcdef", home.get_path("app"));
    database.execute("insert into session values (?1, null, ?2, 1000)", [id, directory.to_str().unwrap()]).unwrap();
    let build_text = |text| json!({ "type": "text", "text": text });
    let edit = json!({ "status": "completed", "input": { "filePath": directory.join("src/cart.py") }, "output": "" });
    let (user, tokens) = (json!({ "role": "user" }), json!({ "total": 168_000, "cache": {} }));
    let messages = [
        (user.clone(), build_text(KEPT_PROMPT)),
        (user.clone(), build_text(PIN_PROMPT)),
        (user.clone(), build_text(DROPPED_PROMPT)),
        (json!({ "role": "assistant", "tokens": tokens }), json!({ "type": "tool", "tool": "edit", "state": edit })),
        (user, json!({ "type": "compaction", "auto": false })),
        (json!({ "role": "assistant", "summary": true, "finish": "stop", "parentID": "4" }), build_text(SUMMARY)),
    ];
    for (index, (mut info, part)) in (0..).zip(messages) {
        info["time"] = json!({ "created": index });
        let (key, info) = (index.to_string(), info.to_string());
        database.execute("insert into message values (?1, ?2, ?3, ?4)", (&key, id, index, info)).unwrap();
        database.execute("insert into part values (?1, ?1, ?2)", (&key, part.to_string())).unwrap();
    }
    path
}

fn write_claude_log(home: &Home, id: &str, rows: &[Value], age_days: u64) -> String {
    let relative = format!(".claude/projects/app/{id}.jsonl");
    let path = home.write_file(&relative, to_jsonl(rows));
    home.set_file_age(&relative, age_days);
    path
}

fn write_all_host_logs(home: &Home) {
    write_claude_log(home, CLAUDE_ID, &build_claude_log(home), 1);
    let logs = [
        (".codex/sessions/2027/rollout.jsonl", build_codex_log(home, "0199-c0dec0"), 2),
        (".pi/agent/sessions/app/log.jsonl", build_pi_log(home, "0199-314159"), 3),
    ];
    for (path, rows, age_days) in logs {
        home.write_file(path, to_jsonl(&rows));
        home.set_file_age(path, age_days);
    }
    write_opencode_database(home);
}

fn show_session(home: &Home, target: &[&str]) -> Value {
    home.run_cli(&[&["session", "show", "--json"], target].concat()).parse_json()
}

fn list_short_ids(home: &Home, arguments: &[&str]) -> Value {
    let sessions = home.run_cli(&[&["session", "list", "--json"], arguments].concat()).parse_json();
    sessions.as_array().unwrap().iter().map(|session| session["short_id"].clone()).collect()
}

#[test]
fn every_host_is_listed_shown_and_exported_without_writing_files() {
    let home = Home::new();
    write_all_host_logs(&home);
    let (files, short_ids) = (home.list_files(""), ["cc-4f2a1b", "cx-c0dec0", "pi-314159", "oc-abcdef"]);
    assert_eq!(list_short_ids(&home, &[]), json!(short_ids));
    for (short_id, cause) in short_ids.into_iter().zip(["threshold", "unknown", "unknown", "manual"]) {
        let session = show_session(&home, &[short_id]);
        assert_eq!(session["pins"], json!(["Run cargo test before each commit."]), "{short_id}");
        let [compaction] = &session["compactions"].as_array().unwrap()[..] else { panic!("{session}") };
        let actual = ["cause", "tokens_before", "missing_prompts", "missing_files"].map(|key| &compaction[key]);
        assert_eq!(json!(actual), json!([cause, 168_000, [DROPPED_PROMPT], ["src/cart.py"]]), "{short_id}");
        let restored = compaction["restored"].as_str().unwrap();
        assert!(restored.ends_with(&format!("\n> {DROPPED_PROMPT}")) && !restored.contains(KEPT_PROMPT), "{restored}");

        for target in [&session["id"], &session["path"]] {
            assert_eq!(show_session(&home, &[target.as_str().unwrap()]), session);
        }
        let export = home.run_cli(&["session", "export", short_id]).expect_success();
        for part in [KEPT_PROMPT, DROPPED_PROMPT, "src/cart.py", "> Run cargo test"] {
            assert_contains(&export, part);
        }
    }
    assert_eq!(home.list_files(""), files);
}

#[test]
fn show_has_note_age_and_only_own_answered_notices() {
    let home = Home::new();
    write_all_host_logs(&home);
    let session = show_session(&home, &[]);
    assert_eq!(session["note"], json!({ "text": NOTE, "age": 2, "newer_prompt_count": 1 }));
    assert_eq!(session["notices"], json!([NOTICE]));
}

#[test]
fn default_target_skips_other_projects_subagents_and_session_with_only_this_command() {
    let home = Home::new();
    home.write_file("app/.git/HEAD", "");
    assert_contains(&home.run_cli(&["session", "export"]).expect_failure(), "no session with a prompt was found");
    write_claude_log(&home, CLAUDE_ID, &build_claude_log(&home), 5);
    let export = home.run_cli(&["session", "export"]).expect_success();

    let build_log =
        |texts: &[&str]| link_claude_rows(&home, "new", texts.iter().map(|it| build_claude_text(it)).collect());
    let output = format!("<bash-stdout>{export}</bash-stdout>");
    let cleared =
        ["<command-name>/clear</command-name>", "<bash-input>token-aware session export</bash-input>", &output];
    write_claude_log(&home, "cleared", &build_log(&cleared), 4);
    write_claude_log(&home, "asking", &build_log(&["run token-aware session export"]), 3);
    let other_row = with_field(build_log(&["other work"]).remove(0), "cwd", json!(home.get_path("bin")));
    write_claude_log(&home, "others", &[other_row], 2);
    write_claude_log(&home, "agent-a", &[with_field(build_log(&["pin: a task"]).remove(0), "isSidechain", true)], 1);

    assert_eq!(home.run_cli(&["session", "export"]).expect_success(), export);
    assert_eq!(list_short_ids(&home, &[]), json!(["cc-asking", "cc-cleare", "cc-4f2a1b"]));
    assert_eq!(list_short_ids(&home, &["--all"])[0], "cc-others");
    assert_eq!(show_session(&home, &["cleared"])["pins"], show_session(&home, &[])["pins"]);
    assert_eq!(show_session(&home, &["agent-a"])["pins"], json!([]));
}

#[test]
fn project_includes_subdirectories_of_its_checkout() {
    let home = Home::new();
    home.write_file("app/src/main.rs", "");
    let row = with_field(build_claude_log(&home).remove(0), "cwd", json!(home.get_path("app/src")));
    write_claude_log(&home, CLAUDE_ID, &[row], 1);
    // On Windows the temporary HOME is inside this repository's own checkout.
    #[cfg(unix)]
    assert_eq!(list_short_ids(&home, &[]), json!([]));
    home.write_file("app/.git/HEAD", "");
    assert_eq!(list_short_ids(&home, &[]), json!(["cc-4f2a1b"]));
}

#[test]
fn unknown_ambiguous_and_unreadable_targets_are_errors() {
    let home = Home::new();
    let other_id = CLAUDE_ID.replace("0001", "0002");
    for (id, age_days) in [(CLAUDE_ID, 1), (&other_id, 2)] {
        write_claude_log(&home, id, &build_claude_log(&home), age_days);
    }
    home.write_file("app/notes.txt", "text");
    let ambiguous = format!("is ambiguous: it matches 2 sessions. Use a full id: {CLAUDE_ID}, {other_id}");
    let cases = [
        ("cc-4f2a1b", ambiguous.as_str()),
        ("cc-000000", "no session matches `cc-000000`"),
        ("missing.jsonl", "no session matches `missing.jsonl`"),
        ("notes.txt", "cannot read `notes.txt`: expected a session log of"),
    ];
    for (target, message) in cases {
        assert_contains(&home.run_cli(&["session", "show", target]).expect_failure(), message);
    }
}

#[test]
fn rewound_prompts_and_compactions_are_not_shown() {
    let home = Home::new();
    let mut rows = build_claude_log(&home);
    let branch =
        vec![with_field(build_claude_text("use tabs"), "parentUuid", "row4"), build_claude_response("e", 31_000)];
    rows.extend(link_claude_rows(&home, "branch", branch));
    write_claude_log(&home, CLAUDE_ID, &rows, 1);
    let (session, export) = (show_session(&home, &[]), home.run_cli(&["session", "export"]).expect_success());
    assert_eq!([&session["compactions"], &session["note"]], [&json!([]), &Value::Null]);
    assert!(export.ends_with(&format!("> {KEPT_PROMPT}\n\n> use tabs\n")), "{export}");
}

#[test]
fn broken_link_does_not_abandon_rows_back_to_a_large_tool_result() {
    let home = Home::new();
    let mut rows = build_claude_log(&home);
    rows[13]["parentUuid"] = "not in the log".into();
    // The host's key order lets the reader skip this row without parsing it.
    let block = format!(r#"{{"type":"tool_result","content":"{}"}}"#, "x".repeat(2_000_000));
    let large_row = format!(r#"{{"parentUuid":"row1","type":"user","message":{{"role":"user","content":[{block}]}}}}"#);
    let path = home.write_file("log.jsonl", format!("{}{large_row}\n{}", to_jsonl(&rows[..2]), to_jsonl(&rows[2..])));
    assert_eq!(show_session(&home, &[&path])["compactions"][0]["missing_prompts"], json!([DROPPED_PROMPT]));
}

#[test]
fn long_prompts_are_omitted_before_short_ones() {
    let home = Home::new();
    let pasted = Vec::from_iter((0..9).map(|index| format!("log {index}: {}", "error ".repeat(500))));
    let prompts = [KEPT_PROMPT, DROPPED_PROMPT].into_iter().chain(pasted.iter().map(String::as_str));
    write_claude_log(&home, CLAUDE_ID, &link_claude_rows(&home, "row", prompts.map(build_claude_text).collect()), 1);
    let export = home.run_cli(&["session", "export"]).expect_success();
    let starts = Vec::from_iter(export.lines().filter_map(|line| line.strip_prefix("> ")?.get(..5)));
    assert_eq!(starts, ["Add a", "Don't", "log 4", "log 5", "log 6", "log 7", "log 8"]);
    assert_contains(&export, "(4 omitted)");
}

#[test]
fn fork_includes_its_base_and_warns_if_that_is_gone() {
    let home = Home::new();
    let base = to_jsonl(&build_codex_log(&home, "parent"));
    let base_path = home.write_file(".codex/sessions/rollout-parent.jsonl", &base);
    let mut header = build_codex_log(&home, "fork").remove(0);
    header["payload"]["history_base"] = json!({ "thread_id": "parent", "end_byte_offset": base.len() });
    home.write_file(".codex/sessions/rollout-fork.jsonl", to_jsonl(&[header]));
    assert_eq!(show_session(&home, &["fork"])["compactions"], show_session(&home, &["parent"])["compactions"]);
    std::fs::remove_file(base_path).unwrap();
    assert_contains(&home.run_cli(&["session", "show", "fork"]).stderr, "the log that it was forked from is gone");
}

#[test]
fn encoding_and_compression_do_not_change_export() {
    let home = Home::new();
    let log = to_jsonl(&build_codex_log(&home, "thread"));
    let export_log =
        |name: &str, bytes: &[u8]| home.run_cli(&["session", "export", &home.write_file(name, bytes)]).expect_success();
    let variants = [
        ("crlf.jsonl", format!("\u{feff}{}{{\"type\":\"eve", log.replace('\n', "\r\n\r\n")).into_bytes()),
        ("utf16.jsonl", format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (
            "log.jsonl.zst",
            ruzstd::encoding::compress_to_vec(log.as_bytes(), ruzstd::encoding::CompressionLevel::Fastest),
        ),
    ];
    for (name, bytes) in variants {
        assert_eq!(export_log(name, &bytes), export_log("plain.jsonl", log.as_bytes()), "{name}");
    }
}

#[test]
fn control_characters_are_escaped_except_in_piped_export() {
    let home = Home::new();
    let prompt = "print \u{1b}[31mred\u{202e} text";
    let rows = vec![build_claude_text(prompt), build_claude_response("a", 20_000), build_claude_compaction(21_000)];
    write_claude_log(&home, CLAUDE_ID, &link_claude_rows(&home, "row", rows), 1);
    for command in ["list", "show"] {
        assert_contains(&home.run_cli(&["session", command]).expect_success(), r"print \u{1b}[31mred\u{202e} text");
    }
    assert_contains(&home.run_cli(&["session", "export"]).expect_success(), prompt);
}
