//! Policy composition with `include`.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains, list_shipped_policies};

/// Starts a watch at 10%, then runs the scenario `steps` against `p.rhai` in `files`.
#[track_caller]
fn run_scenario(files: &[(&str, &str)], steps: &str) {
    let home = Home::new();
    files.iter().for_each(|(name, text)| drop(home.write_file(&format!("app/{name}"), text)));
    let steps = format!("{{ tokens = 20_000 }}, {{ watch = {{}} }}, {steps}");
    home.write_file("app/p.test.toml", format!("[[scenario]]\nname = 'it'\nwindow = 200_000\nsteps = [{steps}]"));
    home.run_cli(&["test", "p.test.toml"]).expect_success();
}

fn get_check_error(files: &[(&str, &str)]) -> String {
    let home = Home::new();
    files.iter().for_each(|(name, text)| drop(home.write_file(&format!("app/{name}"), text)));
    home.run_cli(&["policy", "check", files[0].0]).expect_failure()
}

#[test]
fn layers_run_in_order_with_isolated_state_and_constants() {
    let counter = "const NAME = \"x\"; const LABEL = NAME + \":\";
        fn on_reading(r) { this.n = (this.n ?? 0) + 1; notify(label() + this.n) } fn label() { LABEL }";
    let root_policy = format!(
        "include(\"sub/c.rhai\", #{{ NAME: \"a\" }}); include(\"./sub/c.rhai\", #{{ NAME: \"b\" }}); {counter}"
    );
    run_scenario(
        &[("p.rhai", &root_policy), ("sub/c.rhai", counter)],
        "{ tokens = 1, expect = [{ notify = 'a:1' }, { notify = 'b:1' }, { notify = 'x:1' }] }, { restart = true }, { watch = {} },
         { tokens = 2, expect = [{ notify = 'a:2' }, { notify = 'b:2' }, { notify = 'x:2' }] }, { watch = { enabled = false } }, { watch = {} },
         { tokens = 3, expect = [{ notify = 'a:1' }, { notify = 'b:1' }, { notify = 'x:1' }] }",
    );
}

#[test]
fn standard_function_runs_once_and_only_if_called_or_not_overridden() {
    let build_policy = |name: &str| format!("fn on_crossing(c) {{ standard::on_crossing(c); tell_user(\"{name}\") }}");
    let root_policy = format!("include(\"a.rhai\"); {}", build_policy("own"));
    let expected =
        "{ tokens = 100_000, expect = [{ notify = 'Crossed 50%*' }, { tell_user = 'a' }, { tell_user = 'own' }] }";
    run_scenario(&[("p.rhai", &root_policy), ("a.rhai", &build_policy("a"))], expected);
    run_scenario(&[("p.rhai", "include(\"a.rhai\");"), ("a.rhai", "fn on_crossing(c) {}")], "{ tokens = 100_000 }");
}

#[test]
fn thresholds_are_merged_and_last_formatter_applies_to_all_layers() {
    let root_policy = "include(\"terse\"); include(\"a.rhai\"); fn format_reminder(text) { ` >> ${text}` }
        fn thresholds(s) { [#{ percent: 30, reminder: \"ours\" }, #{ tokens: 70_000 }] }";
    run_scenario(
        &[("p.rhai", root_policy), ("a.rhai", "fn thresholds(s) { [20, #{ percent: 30, reminder: \"theirs\" }] }")],
        "{ tokens = 120_000, expect = [{ notify = 'Context 20%' }, { notify = 'Context 30% >> ours; theirs' }, { notify = 'Context 70k' }] }",
    );
}

#[test]
fn include_error_reports_line_number() {
    let cases = [
        ("include(\"handof\");", "did you mean `handoff`?"),
        ("include(\"spike\", #{ SPIKE_TOKEN: 1 });", "there is no constant `SPIKE_TOKEN`"),
        ("include(\"spend-limit\", #{ MAX_DOLLARS: \"10\" });", "the constant `MAX_DOLLARS` takes a number"),
        ("include(\"spend-limit\", #{ UNATTENDED_ONLY: \"no\" });", "takes `true` or `false`"),
        ("include(\"../p.rhai\");", "is not inside this file's directory"),
        ("include(\"/etc/hostname\");", "is not inside this file's directory"),
        ("include(\"p.rhai\");", "include cycle"),
        ("fn on_reading(r) { include(\"spike\") }", "can only be called at the top level"),
        ("for n in 0..16 { include(\"spike\", #{ QUIET_TURNS: n }); }", "the limit is 16"),
    ];
    for (line, cause) in cases {
        let report = get_check_error(&[("p.rhai", &format!("\n{line}"))]);
        assert!(report.contains(cause) && report.contains("p.rhai:2:"), "{report}");
    }
    run_scenario(&[("p.rhai", "for n in 0..15 { include(\"spike\", #{ QUIET_TURNS: n }); }")], "");
}

#[test]
#[cfg(unix)]
fn included_symlink_cannot_escape_policy_directory() {
    let home = Home::new();
    std::os::unix::fs::symlink(home.write_file("secret", "const A = 1;"), home.get_path("app/link.rhai")).unwrap();
    home.write_file("app/p.rhai", "include(\"link.rhai\");");
    assert_contains(
        &home.run_cli(&["policy", "check", "p.rhai"]).expect_failure(),
        "is not inside this file's directory",
    );
}

#[test]
fn fault_in_one_layer_does_not_affect_other_layers() {
    let broken = [
        "fn on_crossing(c) { throw 1 }",
        "fn on_crossing(c) {",
        "fn on_crossing(c) { let m = #{}; let s = \"\"; s.pad(60_000, '\\x01'); m[s] = 0; let a = [m]; for i in 0..6 { a += a } a.to_debug() }",
    ];
    for policy in broken {
        let home = Home::new();
        let mut session = crate::session::Session::with_watch(&home, json!([{ "percent": 50, "reminder": "save" }]));
        home.write_file(".config/token-aware/broken.rhai", policy);
        home.write_policy("include(\"terse\"); include(\"broken.rhai\"); include(\"spike\");");
        session.append_response(100_000);
        let output = session.run_batch_hook();
        assert_eq!(crate::session::get_notice(&output), "Context 50%: save\nThe last turn added 80k tokens: now 50%");
        assert_contains(crate::session::get_warning(&output), "broken.rhai:1: ");
    }
}

#[test]
fn includes_before_top_level_fault_remain_active() {
    let home = Home::new();
    home.write_policy("include(\"spend-limit\", #{ MAX_TOKENS: 5_000, MAX_DOLLARS: 0 }); const X = human_tokns(5);");
    let mut session = crate::session::Session::new(&home);
    session.append_response(20_000);
    assert_contains(&session.run_batch_hook().to_string(), "The spend limit is reached: 20k of 5k tokens");
}

#[test]
fn shipped_policy_pairs_emit_no_duplicate_action_and_lose_no_reminder() {
    let (home, policies) = (Home::new(), list_shipped_policies());
    for pair in policies.iter().flat_map(|first| policies.iter().map(move |second| format!("{first},{second}"))) {
        let arguments = ["demo", "--json", "--policy", &pair, "-t", "40 <a>", "-t", "75 <b>", "-t", "99 <c>"];
        let actions: Vec<Value> =
            home.run_cli(&arguments).expect_success().lines().map(|line| line.parse().unwrap()).collect();
        for (index, action) in actions.iter().enumerate() {
            assert!(!actions[..index].contains(action), "{pair}: {action}");
        }
        let count_notices = |reminder: &str| {
            actions
                .iter()
                .filter(|it| it["action"] == "notify" && it["text"].as_str().unwrap().ends_with(reminder))
                .count()
        };
        assert_eq!(["<a>", "<b>", "<c>"].map(count_notices), [2, 1, 1], "{pair}");
    }
}

#[test]
fn trusting_project_policy_lists_overridden_user_policies() {
    let home = Home::new();
    home.run_cli(&["policy", "init"]).expect_success();
    assert_contains(&home.run_cli(&["test"]).expect_success(), "ok   .token-aware");
    assert!(!home.run_cli(&["policy", "trust"]).expect_success().contains("Note"));

    home.run_cli(&["policy", "use", "handoff", "spike"]).expect_success();
    home.write_file("app/.token-aware/policy.rhai", "include(\"spike\");");
    assert_contains(
        &home.run_cli(&["policy", "trust"]).expect_success(),
        "replaces handoff. To have both, start it with:\ninclude(\"handoff\");",
    );
    home.append_to_file("app/.token-aware/policy.rhai", "include(\"handoff\");");
    assert!(!home.run_cli(&["policy", "trust"]).expect_success().contains("Note"));

    home.write_file(".config/token-aware/policy.rhai", "fn thresholds(session) { [10] }");
    assert_contains(&home.run_cli(&["policy", "trust"]).expect_success(), "replaces your own policy");
}

#[test]
fn policy_use_writes_includes_and_preserves_custom_policy() {
    const POLICY: &str = ".config/token-aware/policy.rhai";
    let home = Home::new();
    assert_contains(&home.run_cli(&["install", "pi"]).expect_success(), "token-aware policy use restore");
    home.run_cli(&["policy", "use", "terse"]).expect_success();
    home.run_cli(&["policy", "use", "handoff,spike", "page-the-team"]).expect_success();
    let written = "include(\"handoff\");\ninclude(\"spike\");\ninclude(\"page-the-team\");\n";
    assert_eq!(home.read_file(POLICY), written);
    assert_contains(
        &home.run_cli(&["doctor"]).expect_failure(),
        "sends to the channel `team`, which the config does not have",
    );

    assert_contains(&home.run_cli(&["policy", "use", "handof"]).expect_failure(), "did you mean `handoff`?");
    assert_contains(
        &home.run_cli(&["policy", "use", "none"]).expect_failure(),
        "`token-aware policy list` lists the shipped policies",
    );
    assert_eq!(home.read_file(POLICY), written);
    home.append_to_file(POLICY, "// mine");
    assert_contains(&home.run_cli(&["policy", "use", "terse"]).expect_failure(), "contains more than a list");
    assert!(home.read_file(POLICY).ends_with("// mine"));
}

#[test]
fn rejected_call_preserves_state_and_accepted_call_allows_extra_milestones() {
    let root_policy = "fn on_request(request) {
        if request.milestones.len() > 1 || request.note == \"no\" { refuse(`no to ${request.milestones.len()}`) }
        else { arm(#{ tokens: 30_000, reminder: \"ours\" }) } }";
    let home = Home::new();
    home.write_policy(root_policy);
    let mut session = crate::session::Session::with_watch(&home, json!([50]));
    assert_eq!(session.start_watch(json!([60, 70])), "error: no to 2");
    assert_eq!(session.call_tool("token_watch", json!({ "note": "no" })), "error: no to 0");
    let notice_text = session.run_turn(150_000);
    assert!(
        notice_text.contains("Crossed 30k")
            && notice_text.contains("Crossed 50%")
            && !notice_text.contains("Crossed 60%"),
        "{notice_text}"
    );
}

#[test]
fn restore_limits_take_larger_value_and_pins_are_united() {
    let build_layer = |limits: &str, pins: &str| {
        format!("fn get_restore_limits(s) {{ #{{ {limits} }} }} fn get_pins(s) {{ {pins} }}")
    };
    let root_policy = format!(
        "include(\"a.rhai\"); fn format_restore_heading(s) {{ `${{s.kind}} ${{s.count}}+${{s.omitted_count}}` }} {}",
        build_layer("prompt_bytes: 7, file_count: 1", r#"["both", "ours"]"#)
    );
    run_scenario(
        &[("p.rhai", &root_policy), ("a.rhai", &build_layer("file_count: 2", r#"["theirs", "both"]"#))],
        r#"{ edit = "a" }, { edit = "b" }, { edit = "c" }, { prompt = "one two" }, { prompt = "three four" },
        { compact = true, expect = [{ notify = "*" }], restored = "team_pins 3+0\n> theirs\n\n> both\n\n> ours\nfiles 2+1 c, b\nprompts 1+1\n> one two" }"#,
    );
}

#[test]
fn united_pins_are_limited() {
    let build_layer = |letter: &str| format!("fn get_pins(s) {{ [\"{}\"] }}", letter.repeat(4_001));
    let root_policy = format!("include(\"a.rhai\"); {}", build_layer("p"));
    assert_contains(
        &get_check_error(&[("p.rhai", &root_policy), ("a.rhai", &build_layer("a"))]),
        "the pins have 8002 bytes: the limit is 8000",
    );
}

/// The text for the model in a hook's `output`, with its envelope.
fn get_message(output: &Value) -> String {
    output["hookSpecificOutput"]["additionalContext"].as_str().unwrap().into()
}

/// Saves a note in Claude Code under `policy`, and returns the hook output that follows a compaction.
fn compact_with_note(policy: &str) -> Value {
    let home = Home::new();
    home.write_policy(policy);
    let mut session = crate::session::Session::new(&home);
    session.append_rows(&[json!({ "type": "user", "message": { "role": "user", "content": "Never touch vendor/." } })]);
    session.append_response(20_000);
    session.call_tool("token_watch", json!({ "note": "plan" }));
    session.append_response(21_000);
    session.run_batch_hook();
    session.run_hook("SessionStart", json!({ "source": "compact" }))
}

#[test]
fn standard_function_replaces_faulty_restore_function() {
    let expected = get_message(&compact_with_note(""));
    assert!(expected.starts_with("<token-aware> From the token-aware plugin"), "{expected}");
    assert_contains(&expected, "Your own note follows. It may be out of date.\nSaved 1 turn ago | NOTE: plan");
    assert_contains(&expected, "\n> Never touch vendor/.\n");
    for function in ["get_restore_limits(s)", "get_pins(s)", "format_restore_heading(s)", "format_envelope()"] {
        for body in ["throw 1", "7"] {
            let output = compact_with_note(&format!("fn {function} {{ {body} }}"));
            assert_eq!(get_message(&output), expected, "{function}: {body}");
            assert_contains(crate::session::get_warning(&output), "policy.rhai:1: ");
        }
    }
}

#[test]
fn last_layer_sets_envelope() {
    let compact_under = |policy| get_message(&compact_with_note(policy));
    let terse = compact_under("include(\"terse\");");
    assert!(terse.starts_with("<token-aware>\nCompacted\n") && terse.ends_with("\n</token-aware>"), "{terse}");
    let bare = compact_under("include(\"terse\"); fn format_envelope() { #{ opening: \"\", closing: \"\" } }");
    assert!(bare.starts_with("Compacted\n") && !bare.contains("token-aware>"), "{bare}");
}
