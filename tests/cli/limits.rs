//! Boundary tests of each documented limit: at `limit`, `limit + 1` and `limit * 10`.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains};
use crate::session::Session;
use crate::status::{TELEMETRY_DIRECTORY, build_snapshot};

/// Asserts that `attempt` succeeds at `limit`, and that above it the output contains `expected_error`.
#[track_caller]
fn assert_limit(limit: usize, expected_error: &str, attempt: impl Fn(&Home, usize) -> String) {
    let output_at_limit = attempt(&Home::new(), limit);
    assert!(!output_at_limit.contains(expected_error) && !output_at_limit.contains("error"), "{output_at_limit}");
    for size in [limit + 1, limit * 10] {
        assert_contains(&attempt(&Home::new(), size), expected_error);
    }
}

fn start_watch(home: &Home, thresholds: Value) -> String {
    let mut session = Session::new(home);
    session.append_response(1);
    session.start_watch(thresholds)
}

fn check_policy(home: &Home, policy: &str) -> String {
    home.write_file("app/p.rhai", policy);
    home.run_cli(&["policy", "check", "p.rhai"]).stderr
}

fn pad_to_size(text: &str, size: usize) -> String {
    format!("{text}{}", " ".repeat(size - text.len()))
}

#[test]
fn milestone_count_is_limited() {
    assert_limit(100, "the limit is 100", |home, count| {
        start_watch(home, (1..=count).map(|index| index as f64 / 20.0).collect())
    });
}

#[test]
fn total_reminder_size_is_limited() {
    let thresholds =
        |bytes: usize| json!([{ "percent": 5, "reminder": "é" }, { "percent": 6, "reminder": "x".repeat(bytes - 2) }]);
    assert_limit(8_000, "the limit is 8000 bytes", |home, bytes| start_watch(home, thresholds(bytes)));
}

#[test]
fn note_size_is_limited() {
    assert_limit(16_000, "the limit is 16000 bytes", |home, bytes| {
        Session::new(home).call_tool("token_watch", json!({ "note": format!("é{}", "x".repeat(bytes - 2)) }))
    });
}

#[test]
fn session_id_length_is_limited() {
    assert_limit(200, "longer than 200 bytes", |home, bytes| {
        Session { id: "a".repeat(bytes), ..Session::new(home) }.start_watch(json!([50]))
    });
}

#[test]
fn policy_file_size_is_limited() {
    assert_limit(256 * 1024, "the limit is 262144", |home, bytes| check_policy(home, &pad_to_size("", bytes)));
}

#[test]
fn string_size_and_array_length_are_limited() {
    assert_limit(64 * 1024, "over the size limit", |home, bytes| {
        check_policy(home, &format!("let s = \"\"; s.pad({bytes}, 'x');"))
    });
    assert_limit(10_000, "over the size limit", |home, items| {
        check_policy(home, &format!("let a = []; a.pad({items}, 0);"))
    });
}

#[test]
fn nested_map_entry_count_is_limited() {
    // Rhai computes a map's size on each insert. Nested maps of 100 entries keep this well below the timeout.
    let policy = |items: usize| {
        let (rows, rest) = (items / 100, items % 100);
        format!(
            "let row = #{{}}; for i in 1..100 {{ row[`${{i}}`] = i }}
            let all = #{{}}; for i in 0..{rows} {{ all[`row ${{i}}`] = row }}
            for i in 0..{rest} {{ all[`${{i}}`] = i }}
            all.len();"
        )
    };
    assert_limit(10_000, "over the size limit", |home, items| check_policy(home, &policy(items)));
}

#[test]
fn call_depth_is_limited() {
    assert_limit(24, "nested too deeply", |home, depth| {
        check_policy(home, &format!("fn f(n) {{ if n > 1 {{ f(n - 1) }} }} f({depth});"))
    });
}

#[test]
fn action_count_per_call_is_limited() {
    assert_limit(256, "256 actions", |home, count| {
        check_policy(home, &format!("fn on_compaction(c) {{ for i in 0..{count} {{ tell_user(\"x\") }} }}"))
    });
}

#[test]
fn policy_state_size_is_limited() {
    // `{"k":""}` adds 8 bytes.
    let policy =
        |bytes: usize| format!("fn on_compaction(c) {{ let s = \"\"; s.pad({}, 'x'); this.k = s; }}", bytes - 8);
    assert_limit(64 * 1024, "over the size limit", |home, bytes| check_policy(home, &policy(bytes)));
}

#[test]
fn scenario_file_size_is_limited() {
    assert_limit(16 << 20, "the limit is 16777216", |home, bytes| {
        home.write_file(
            "app/a.toml",
            pad_to_size("[[scenario]]\nname = 'x'\nwindow = 9\nsteps = [{ tokens = 1 }]\n", bytes),
        );
        home.run_cli(&["test", "a.toml"]).stdout
    });
}

#[test]
fn snapshot_size_is_limited() {
    assert_limit(1 << 20, "no snapshot", |home, bytes| {
        home.write_file(
            &format!("{TELEMETRY_DIRECTORY}/v3/pi/a.json"),
            pad_to_size(&build_snapshot("a", 1, 0).to_string(), bytes),
        );
        home.run_cli(&["status", "a"]).expect_success()
    });
}

#[test]
fn team_pin_size_is_limited() {
    let check_pins = |bytes: usize| {
        check_policy(&Home::new(), &format!("fn get_pins(s) {{ [\"é\", \"{}\"] }}", "b".repeat(bytes - 2)))
    };
    assert_eq!(check_pins(8_000), "");
    assert_contains(&check_pins(8_001), "at most 8000 bytes");
}

#[test]
fn envelope_size_is_limited() {
    assert_limit(1_000, "at most 1000 bytes", |home, bytes| {
        check_policy(
            home,
            &format!("fn format_envelope() {{ #{{ opening: \"{}\", closing: \"\" }} }}", "a".repeat(bytes)),
        )
    });
}
