//! Executes the examples in the documentation.
//!
//! A page's code blocks run in order in one temporary project. The word after a block's language is the file
//! name to save it under. `console` blocks hold commands and expected output, in which `...` matches any text.

use std::fs;

use token_aware::{Action, Script, Session, Tool, Watcher};
use wildmatch::WildMatchPattern;

use crate::home::{Home, REPOSITORY_ROOT, assert_contains, list_shipped_policies};
use crate::rows::to_jsonl;
use crate::session_command::build_claude_log;
use crate::status::{CLAUDE_SESSION_ID, PI_SESSION_ID, build_snapshot, write_snapshot};

fn read_page(name: &str) -> String {
    fs::read_to_string(format!("{REPOSITORY_ROOT}/{name}")).unwrap()
}

fn list_pages() -> Vec<String> {
    let docs = fs::read_dir(format!("{REPOSITORY_ROOT}/docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    docs.filter(|name| name.ends_with(".md")).chain(["README.md".into(), "SKILL.md".into()]).collect()
}

fn run_console_block(home: &Home, block: &str) {
    for exchange in format!("\n{block}").split("\n$ ").skip(1) {
        let (command, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let printed = home.run_program(home.get_path("bin/sh"), &["-c", &format!("{{ {command}\n}} 2>&1")], "").stdout;
        let pattern = WildMatchPattern::<'\u{1}', '\0'>::new(&expected.trim().replace("...", "\u{1}"));
        assert!(pattern.matches(printed.trim()), "$ {command}\n{printed}\nexpected:\n{expected}");
    }
}

#[test]
fn all_doc_examples_pass() {
    let mut example_count = 0;
    for name in list_pages() {
        let home = Home::new();
        write_snapshot(&home, "v3/claude-code", build_snapshot(CLAUDE_SESSION_ID, 76_000, 4));
        write_snapshot(&home, "v3/pi", build_snapshot(PI_SESSION_ID, 164_000, 9));
        home.write_file("app/session.jsonl", read_page("src/replay/demo.jsonl"));
        if name == "docs/sessions.md" {
            home.write_file(
                &format!(".claude/projects/app/{CLAUDE_SESSION_ID}.jsonl"),
                to_jsonl(&build_claude_log(&home)),
            );
        }
        for block in read_page(&name).split("```").skip(1).step_by(2) {
            let (header, text) = block.split_once('\n').unwrap();
            match header.split_whitespace().collect::<Vec<_>>()[..] {
                ["console"] => run_console_block(&home, text),
                ["json"] if name == "SKILL.md" => {
                    let mut watcher = Watcher::new(Session::new("reader", 200_000), Script::named("standard"));
                    watcher.call(Tool::TokenWatch, &text.parse().unwrap(), 0).unwrap();
                }
                ["json", "snapshot"] => {
                    let snapshot: serde_json::Value = text.parse().unwrap();
                    write_snapshot(&home, "v3/pi", snapshot.clone());
                    assert_contains(
                        &home.run_cli(&["status", snapshot["comrade_id"].as_str().unwrap()]).expect_success(),
                        "% (",
                    );
                }
                ["toml", "config.toml"] => {
                    home.write_file(".config/token-aware/config.toml", text);
                    let report = home.run_cli(&["doctor"]).stdout;
                    assert_contains(&report, "token-aware/config.toml\n");
                    assert!(!report.contains("config.toml:"), "{name}: {report}");
                }
                ["rhai"] => {
                    home.write_file("app/example.rhai", text);
                    assert_eq!(home.run_cli(&["policy", "check", "example.rhai"]).stderr, "", "{name}");
                }
                ["rhai" | "toml", file] => drop(home.write_file(&format!("app/{file}"), text)),
                // Installation, plain text, and the YAML that the Prometheus test runs.
                ["sh" | "text" | "yaml"] => continue,
                _ => panic!("{name}: no test runs a `{header}` block"),
            }
            example_count += 1;
        }
    }
    assert!(example_count > 15, "{example_count}");
}

#[test]
fn readme_svg_matches_demo_output() {
    let home = Home::new();
    home.run_cli(&["demo", "--svg", "demo.svg"]).expect_success();
    assert!(
        home.read_file("app/demo.svg") == read_page("docs/demo.svg"),
        "run `cargo run -- demo --svg docs/demo.svg`"
    );
}

#[test]
fn reference_documents_every_function_action_field_and_policy() {
    let (home, reference) = (Home::new(), read_page("docs/policies.md"));
    home.write_file("app/copy.rhai", read_page("policies/standard.rhai"));
    let checked = home.run_cli(&["policy", "check", "copy.rhai"]).expect_success();
    let functions = checked.trim().split_once("overrides ").unwrap().1.split(", ");
    for name in functions.chain(Action::NAMES).chain(list_shipped_policies().iter().map(String::as_str)) {
        assert_contains(&reference, &format!("`{name}"));
    }
    let dump = [
        "format_start(v) { v.to_json() }",
        "on_crossing(v) { notify(v.to_json()) }",
        "on_compaction(v) { notify(v.to_json()) }",
    ];
    home.write_file("app/dump.rhai", dump.map(|function| format!("fn {function}\n")).concat());
    let values = home.run_cli(&["demo", "--policy", "dump.rhai"]).expect_success();
    for field in
        values.split("\":").filter_map(|before| Some(before.rsplit_once('"')?.1)).filter(|field| !field.contains(' '))
    {
        assert_contains(&reference, &format!("`{field}`"));
    }
}

#[test]
fn relative_links_resolve() {
    for name in list_pages() {
        let text = read_page(&name);
        for target in
            text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap()).filter(|it| !it.contains("://"))
        {
            assert!(
                std::path::Path::new(REPOSITORY_ROOT).join(&name).with_file_name(target).exists(),
                "{name}: {target}"
            );
        }
    }
}
