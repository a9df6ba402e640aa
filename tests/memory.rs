//! For any script, the process stays under 64 MB and the reminder is in the next request.
//!
//! This is a separate test binary because a child's reported peak RSS is never lower than its parent's.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "support/home.rs"]
mod home;
#[path = "support/rows.rs"]
mod rows;
#[path = "support/seeded.rs"]
mod seeded;
#[allow(dead_code)]
#[path = "cli/session.rs"]
mod session;

use std::io::{Read, Write};
use std::process::Stdio;

use proptest::prelude::*;
use serde_json::{Value, json};
use wait4::Wait4;

use crate::home::{Home, TOKEN_AWARE, assert_contains};
use crate::session::{Session, get_notice, get_warning};

const MAX_BYTES: u64 = 64_000_000;

/// Returns the hook's output at a crossing under `policy`. `ulimit -v` keeps a failure from exhausting system memory.
fn cross_milestone(policy: &str) -> Value {
    let home = Home::new();
    let mut session = Session::with_watch(&home, json!([{ "percent": 50, "reminder": "save" }]));
    home.write_policy(policy);
    session.append_response(100_000);
    let script = format!("ulimit -v 400000; exec '{TOKEN_AWARE}' hook claude-code");
    let mut command = home.build_command(home.get_path("bin/sh"), &["-c", &script]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(session.build_hook_input("PostToolBatch", json!({})).to_string().as_bytes())
        .unwrap();
    let mut output = String::new();
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    let usage = child.wait4().unwrap();
    assert!(usage.status.success() && usage.rusage.maxrss < MAX_BYTES, "{usage:?}\n{policy}");
    let output = output.parse().unwrap();
    assert_contains(&get_notice(&output), "REMINDER: save");
    output
}

const SCRIPT_HELPERS: &str = r#"
    fn text(bytes) { let s = ""; s.pad(bytes, '\x01'); s }
    fn keyed(bytes) { let m = #{}; m[text(bytes)] = 0; m }
    fn doubled(item, times) { let a = [item]; for i in 0..times { a += a } a }
    fn chain(length) { let f = || 1; for i in 0..length { let g = take(f); f = || g } f }
    fn nest(length) { let f = || 1; for i in 0..length { let g = [[[[[[[[take(f)]]]]]]]]; f = || g } f }
    fn cycle(item) { let a = [item]; a.push(|| a); a }
"#;

#[test]
fn oversized_constant_is_a_fault_in_any_expression() {
    for expression in ["join(A + A, \"\")", "`${A}${A}`", "#{ a: A }.to_json()"] {
        let output = cross_milestone(&format!(
            "{SCRIPT_HELPERS} const A = doubled(keyed(32_000), 11); fn on_crossing(c) {{ {expression} }}"
        ));
        assert_contains(get_warning(&output), "memory limit of 8 MiB");
    }
}

#[test]
fn function_over_memory_limit_does_not_affect_other_functions() {
    let policy = format!(
        "{SCRIPT_HELPERS} fn on_reading(r) {{ doubled(keyed(60_000), 6).to_debug() }} fn format_reminder(text) {{ ` our REMINDER: ${{text}}` }}"
    );
    let output = cross_milestone(&policy);
    assert_contains(get_warning(&output), "policy.rhai:8: the policy is over its memory limit");
    assert_contains(&get_notice(&output), " our REMINDER");
}

#[test]
fn a_policy_runs_in_100_mb_of_address_space() {
    let mut home = Home::new();
    home.set_env("TOKEN_AWARE_POLICY", "terse");
    let mut session = Session::new(&home);
    session.append_response(20_000);
    session.start_watch(json!([50]));
    session.append_response(100_000);
    let script = format!("ulimit -v 100000; exec '{TOKEN_AWARE}' hook claude-code");
    let input = session.build_hook_input("PostToolBatch", json!({})).to_string();
    assert_eq!(
        get_notice(&home.run_program(home.get_path("bin/sh"), &["-c", &script], input).parse_json()),
        "Context 50%"
    );
}

fn generate_value_expression() -> impl Strategy<Value = String> {
    let item = prop_oneof![
        prop::sample::select(vec![1_000, 32_000, 60_000]).prop_map(|bytes| format!("keyed({bytes})")),
        Just("it".to_string()),
        Just("text(60_000)".to_string()),
        prop::sample::select(vec![3_000, 17_000, 30_000]).prop_map(|length| format!("chain({length})")),
        prop::sample::select(vec![1_000, 4_000, 6_000]).prop_map(|length| format!("nest({length})")),
        Just("cycle(keyed(60_000))".to_string()),
    ];
    (item, 0..13).prop_map(|(item, times)| format!("doubled({item}, {times})"))
}

proptest! {
    #![proptest_config(crate::seeded::build_config_with_cases(60))]

    #[test]
    fn generated_scripts_stay_within_memory_limit(
        value in generate_value_expression(),
        is_constant in any::<bool>(),
        use_of_it in prop::sample::select(vec![
            "`${A}${A}${A}`", "join(A + A, \"\")", "#{ a: A }.to_json()", "A.to_debug()", "throw A", "this.a = A; A",
            "let b = []; b.pad(5_000, A); b", "A.map(|x| A)", "let b = A; b.sort(); b.dedup(); b", "loop { cycle(A) }",
            "let keep = []; loop { let b = A; keep.push(|| b) }",
        ]),
    ) {
        let (top, inside) = if is_constant { (format!("const it = 1; const A = {value};"), String::new()) } else { (String::new(), format!("let A = {value};")) };
        let functions = ["on_reading", "on_crossing", "format_reminder", "format_crossing"];
        let functions = functions.map(|name| format!("fn {name}(it) {{ {inside} {use_of_it}; throw 0 }}\n"));
        cross_milestone(&format!("{SCRIPT_HELPERS} {top} {}", functions.concat()));
    }
}
