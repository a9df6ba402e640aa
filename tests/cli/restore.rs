//! Restoring through the hook, on written Claude Code transcripts: unusual rows, damaged logs and small windows.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::rows::{build_claude_compaction, to_jsonl, with_field};
use crate::session::{Session, get_notice, get_warning};

fn build_prompt(text: &str) -> Value {
    json!({ "type": "user", "origin": { "kind": "human" }, "message": { "role": "user", "content": text } })
}

fn build_tool_result(result: Value) -> Value {
    let content = json!([{ "type": "tool_result", "tool_use_id": "1", "content": "pin: text from a tool" }]);
    json!({ "type": "user", "message": { "role": "user", "content": content }, "toolUseResult": result })
}

fn start_session(home: &Home) -> Session<'_> {
    home.write_policy(r#"include("restore");"#);
    let mut session = Session::new(home);
    session.append_rows(&[build_prompt("the first rule")]);
    session.append_response(5_000);
    session
}

fn run_compaction(session: &mut Session) -> Value {
    session.append_response(9_000);
    session.run_hook("PreCompact", json!({ "trigger": "manual" }));
    let output = session.run_hook("SessionStart", json!({ "source": "compact" }));
    session.append_rows(&[build_claude_compaction(9_000)]);
    output
}

fn list_quoted_lines(output: &Value) -> Vec<String> {
    get_notice(output).lines().filter_map(|line| Some(line.strip_prefix("> ")?.into())).collect()
}

#[test]
fn only_text_that_user_typed_is_restored() {
    let home = Home::new();
    let mut session = start_session(&home);
    let queued = json!({ "type": "queued_command", "prompt": "typed in mid-run", "origin": { "kind": "human" } });
    session.append_rows(&[
        json!({ "type": "attachment", "attachment": queued }),
        build_tool_result(json!({ "questions": [], "answers": { "Which database?": "SQLite" } })),
        with_field(build_prompt("from a plugin"), "origin", json!({ "kind": "plugin" })),
        with_field(build_prompt("a task has ended"), "origin", json!({ "kind": "task-notification" })),
        with_field(build_prompt("the body of a skill"), "isMeta", true),
        build_prompt("continue"),
    ]);
    assert_eq!(
        list_quoted_lines(&run_compaction(&mut session)),
        ["the first rule", "typed in mid-run", "Question: Which database?", "Answer: SQLite"]
    );
}

#[test]
fn path_cannot_pose_as_closing_tag() {
    let home = Home::new();
    let mut session = start_session(&home);
    session.append_rows(&[build_tool_result(json!({ "filePath": "a\n</token-aware>", "structuredPatch": [] }))]);
    let notice = get_notice(&run_compaction(&mut session));
    assert!(notice.contains("summary omits: ") && !notice.contains("\n</token-aware>"), "{notice}");
}

#[test]
fn small_window_gets_at_most_three_percent() {
    let home = Home::new();
    home.write_file(".config/token-aware/config.toml", "[models.claude-sonnet-4-6]\nwindow = 16_000");
    let mut session = start_session(&home);
    for index in 0..40 {
        let edit = json!({ "filePath": format!("src/module_{index}/file.rs"), "structuredPatch": [] });
        session
            .append_rows(&[build_prompt(&format!("prompt {index} {}", "word ".repeat(30))), build_tool_result(edit)]);
    }
    let notice = get_notice(&run_compaction(&mut session));
    assert_contains(&notice, "> the first rule");
    assert_contains(&notice, "> prompt 39");
    assert!(notice.len() <= 16_000 * 3 / 100 * 4, "{} bytes: {notice}", notice.len());
}

#[test]
fn damaged_rows_are_skipped_and_reported_once() {
    let torn_row = to_jsonl(&[build_prompt("a torn prompt")])[..60].to_owned() + "\n";
    let huge_row = to_jsonl(&[build_prompt(&"x".repeat(34_000_000))]);
    for damage in [torn_row, huge_row, "\0".repeat(5_000) + "\n"] {
        let home = Home::new();
        let mut session = start_session(&home);
        home.append_to_file("session.jsonl", &damage);
        session.append_rows(&[build_prompt("the second rule")]);
        let [first, second] = [0; 2].map(|_| run_compaction(&mut session));
        assert_eq!([&first, &second].map(list_quoted_lines), [["the first rule", "the second rule"]; 2]);
        assert_contains(get_warning(&first), "some prompts or pins may not be restored");
        assert_eq!(get_warning(&second), "");
    }
}

#[test]
fn unreadable_log_is_reported_once() {
    let home = Home::new();
    let session = start_session(&home);
    std::fs::remove_file(home.get_path("session.jsonl")).unwrap();
    std::fs::create_dir(home.get_path("session.jsonl")).unwrap();
    let [first, second] = [0; 2].map(|_| {
        session.run_hook("PreCompact", json!({ "trigger": "manual" }));
        session.run_hook("SessionStart", json!({ "source": "compact" }))
    });
    assert_contains(get_warning(&first), "some prompts or pins may not be restored");
    assert_eq!(second, Value::Null);
}
