//! `token-aware test`: the shipped scenarios pass, and incorrect ones fail.

use serde_json::json;

use crate::home::{CommandOutput, Home, REPOSITORY_ROOT, assert_contains, list_shipped_policies};

fn run_scenario(home: &Home, steps: &str, arguments: &[&str]) -> CommandOutput {
    home.write_file("app/a.toml", format!("[[scenario]]\nname = \"it\"\nwindow = 200_000\nsteps = [\n{steps}\n]\n"));
    home.run_cli(&[&["test", "a.toml"], arguments].concat())
}

#[test]
fn shipped_policies_are_valid_and_their_scenarios_pass() {
    let home = Home::new();
    let report = home
        .run_cli(&["test", &format!("{REPOSITORY_ROOT}/policies"), &format!("{REPOSITORY_ROOT}/tests/scenarios")])
        .expect_success();
    for policy in list_shipped_policies() {
        assert_contains(&report, &format!("/policies{}{policy}.test.toml", std::path::MAIN_SEPARATOR));
        assert_eq!(home.run_cli(&["policy", "check", &policy]).stderr, "");
    }
}

#[test]
fn shipped_policies_have_full_line_coverage() {
    for policy in list_shipped_policies() {
        let file = format!("{REPOSITORY_ROOT}/policies/{policy}.test.toml");
        let coverage = Home::new().run_cli(&["test", &file, "--coverage", "--json"]).parse_json()["coverage"].take();
        let policy_coverage =
            coverage.as_array().unwrap().iter().find(|it| it["policy"].as_str().unwrap().contains(&policy)).unwrap();
        assert!(policy_coverage["lines"].as_u64() > Some(1), "{coverage}");
        assert_eq!(policy_coverage["lines_not_run"], json!([]), "{policy}");
    }
}

#[test]
fn coverage_lists_unexecuted_lines_of_sibling_policy() {
    let home = Home::new();
    let policy = "include(\"spike\");\nfn format_status(r) {\n if r.stale {\n \"old\"\n } else {\n \"new\"\n }\n}\nfn format_stop() { \"x\" }";
    home.write_file("app/a.rhai", policy);
    let report =
        run_scenario(&home, "{ tokens = 1 }, { status = true, reply = 'new' }", &["--coverage"]).expect_success();
    assert_contains(
        &report,
        "coverage of a.rhai: 3 of 5 lines\n  functions not run: format_stop\n  lines not run: 4, 9\n1 passed",
    );
}

#[test]
fn filter_selects_scenarios_and_junit_has_one_case_per_host() {
    let home = Home::new();
    let scenario = |name: &str, step: &str| {
        format!("[[scenario]]\nname = \"{name}\"\nwindow = 9\nhost = ['pi', 'codex']\nsteps = [{step}]\n")
    };
    let failing = scenario("Second <&>\\u001b", "{ status = true, reply = ']]>' }");
    home.write_file("app/a.toml", scenario("first", "{ tokens = 1 }") + failing.as_str());
    assert_contains(
        &home.run_cli(&["test", "a.toml", "--filter", "FIRST"]).expect_success(),
        "first [codex]\n2 passed",
    );
    assert_contains(
        &home.run_cli(&["test", "a.toml", "--filter", "third"]).expect_failure(),
        "no scenario has `third`",
    );
    home.run_cli(&["test", "a.toml", "--junit", "out/results.xml"]).expect_failure();
    let xml = home.read_file("app/out/results.xml");
    assert!(
        xml.contains("tests=\"4\"") && xml.contains("failures=\"2\"") && xml.contains("Second &lt;&amp;&gt;"),
        "{xml}"
    );
    assert!(!xml.contains('\u{1b}') && !xml.contains("]]>"), "{xml}");
}

#[test]
fn scenario_sets_all_session_fields_and_interpolates_turns_linearly() {
    let home = Home::new();
    home.write_file("app/a.rhai", "fn on_reading(r) { let s = r.session; notify(`${r.tokens} ${r.at} ${s.cost} ${s.spent} ${s.model}`) }
        fn format_status(r) { let s = r.session; `${s.id} ${s.cwd} ${s.compactions} ${s.agent_type} ${s.unattended} ${s.quota[0].resets_in}` }");
    home.write_file("app/a.test.toml", "[[scenario]]\nname = 'it'\nwindow = 1000\nid = 'i'\ncwd = '/c'\ncompactions = 2\nspent = 5\ncost = 1
        agent_type = 't'\nunattended = true\nquota = [{ name = 'q', percent = 1, resets_in = 60 }]
        steps = [{ tokens = 10 }, { watch = {} }, { status = true, reply = 'i /c 2 t true 60' },
          { tokens = 30, turns = 2, after = '2m', cost = 2, model = 'm', expect = [{ notify = '20 60 1.5 35 m' }, { notify = '30 120 2 65 m' }] }]");
    home.run_cli(&["test", "a.test.toml"]).expect_success();
}

#[test]
fn mismatch_reports_step_expected_and_actual() {
    let steps = r#"{ tokens = 20_000, expect = [{ notify = "*" }] },
        { watch = { thresholds = [20, 30, 40, 50, 60] }, reply = "Start watch" },
        { tokens = 40_000 },
        { tokens = 60_000, expect = [{ tell_user = "Crossed 30%*" }] },
        { tokens = 100_000, expect = [{ notify = "Crossed 50%*" }, { notify = "Crossed 40%*" }] },
        { tokens = 120_000, expect = [{ notify = "Crossed 6?%*" }] },
        { watch = { thresholds = [101] } },
        { status = true, error = "*" },"#;
    let home = Home::new();
    insta::assert_snapshot!(run_scenario(&home, steps, &[]).expect_failure());
    let report: serde_json::Value = run_scenario(&home, steps, &["--json"]).stdout.parse().unwrap();
    assert_eq!((&report["failed"], &report["scenarios"][0]["failures"][2]["line"]), (&json!(1), &json!(7)));
}

#[test]
fn invalid_scenario_file_fails_with_specific_error() {
    let cases = [
        ("{ tokens = 1, expct = [] }", "unknown field `expct`"),
        ("{ tokens = 1, status = true }", "exactly one of"),
        ("{ after = \"1m\" }", "exactly one of"),
        ("{ tokens = -1 }", "`tokens` is `-1`"),
        ("{ tokens = 1, after = \"soon\" }", "`soon` is not a duration"),
        ("{ tokens = 1, after = \"-1m\" }", "`-1m` is not a duration"),
        ("{ tokens = 1, reply = \"x\" }", "only a `watch` or `status` step"),
        ("{ tokens = 1, expect = [{ notfy = \"x\" }] }", "unknown action `notfy`"),
        ("{ restart = false }", "`restart` can only be true"),
        ("{ status = true, turns = 2 }", "only a step with a number of `tokens`"),
        ("{ tokens = 1, turns = 10_001 }", "expected 1 to 10000"),
        ("{ tokens = 1, quota = { name = 'a', percnt = 1 } }", "unknown field `percnt`"),
        ("{ prompt = 'a b', edit = 'c' }", "exactly one of"),
        ("{ edit = '' }", "`edit` is blank"),
        ("{ prompt = 'a b', restored = '' }", "only a `compact` step"),
        ("{ compacting = true, summary = 'a' }", "only a `compact` step"),
        ("{ tokens = 1, expect = [{ request_note = '*' }] }", "expect it as `notify`"),
        ("{ prompt = 'pin: a' }, { compact = true, restored = '' }", "restored = \"Instructions that the user"),
        ("", "has no steps"),
    ];
    let home = Home::new();
    for (step, cause) in cases {
        assert_contains(&run_scenario(&home, step, &[]).expect_failure(), cause);
    }
    assert_contains(
        &run_scenario(&home, "{ tokens = 1 }", &["--policy", "handof"]).expect_failure(),
        "did you mean `handoff`?",
    );
    home.write_file("app/a.toml", "# nothing yet");
    assert_contains(&home.run_cli(&["test", "a.toml"]).expect_failure(), "no scenarios");
    assert_contains(&home.run_cli(&["test", "."]).expect_failure(), "no scenario files");
}

#[test]
fn policy_fault_fails_scenario_even_if_fallback_output_matches() {
    let home = Home::new();
    home.write_file("app/bad.rhai", "fn format_stop() { 1 }");
    let report = run_scenario(
        &home,
        "{ watch = { enabled = false }, reply = \"Token watch stopped\" }",
        &["--policy", "bad.rhai"],
    )
    .expect_failure();
    assert_contains(&report, "bad.rhai:1: `format_stop` must return a string");
}

#[test]
fn fault_in_unasserted_formatter_fails_scenario() {
    let steps = "{ watch = {} }, { tokens = 1, expect = [{ notify = '*' }, { halt = 'x' }] }";
    for function in ["format_footer", "format_subagent_halted"] {
        let home = Home::new();
        home.write_file("app/a.rhai", format!("fn on_reading(r) {{ halt(\"x\") }} fn {function}(it) {{ 1 }}"));
        home.write_file(
            "app/a.toml",
            format!("[[scenario]]\nname = 'x'\nwindow = 9\nsubagent = true\nsteps = [{steps}]"),
        );
        assert_contains(
            &home.run_cli(&["test", "a.toml"]).expect_failure(),
            &format!("`{function}` must return a string"),
        );
    }
}

#[test]
fn scenario_files_in_directory_use_its_policy_and_merge_coverage() {
    let home = Home::new();
    home.write_file("app/team/policy.rhai", "fn format_unavailable() { \"ours\" }\nfn format_stop() { \"ours\" }");
    let scenario = |step| format!("[[ scenario ]]\nname = 'x'\nwindow = 9\nsteps = [{{ {step}, reply = 'ours' }}]");
    home.write_file("app/team/extra.toml", scenario("status = true"));
    let stop = scenario("watch = { enabled = false }");
    home.write_file("app/team/more/stop.test.toml", format!("policy = '../policy.rhai'\n{stop}"));
    assert_contains(
        &home.run_cli(&["test", "team", "--coverage"]).expect_success(),
        "policy.rhai: 2 of 2 lines\n2 passed",
    );
}

#[cfg(unix)]
#[test]
fn symlinked_directory_is_searched_and_only_dangling_test_symlinks_fail() {
    let home = Home::new();
    home.write_file("shared/a.test.toml", "[[scenario]]\nname = 'x'\nwindow = 9\nsteps = [{ tokens = 1 }]");
    let link = |name, target| std::os::unix::fs::symlink(target, home.get_path("app").join(name)).unwrap();
    link("team", "../shared");
    link("circle", ".");
    link("broken", "nowhere");
    assert_contains(&home.run_cli(&["test", "."]).expect_success(), "1 passed");
    link("gone.test.toml", "nowhere");
    assert_contains(&home.run_cli(&["test", "."]).expect_failure(), "1 passed, 1 failed");
}

#[test]
fn zero_compact_at_disables_compaction_point() {
    let home = Home::new();
    let steps = "{ tokens = 20_000 }, { watch = {}, reply = 'Start watch: 10% (20k/200k)' }";
    home.write_file(
        "app/a.toml",
        format!("[[scenario]]\nname = 'x'\nwindow = 200_000\ncompact_at = 0\nsteps = [{steps}]"),
    );
    home.run_cli(&["test", "a.toml"]).expect_success();
}

#[test]
fn policy_precedence_is_flag_then_scenario_then_file() {
    let home = Home::new();
    for name in ["file", "scenario", "flag"] {
        home.write_file(&format!("app/sub/{name}.rhai"), format!("fn format_unavailable() {{ \"{name}\" }}"));
    }
    let scenario = |policy: &str, reply: &str| {
        format!("[[scenario]]\nname = 'x'\nwindow = 9\n{policy}\nsteps = [{{ status = true, reply = '{reply}' }}]\n")
    };
    home.write_file(
        "app/sub/a.toml",
        ["policy = 'file.rhai'\n", &scenario("", "file"), &scenario("policy = 'scenario.rhai'", "scenario")].concat(),
    );
    assert_contains(&home.run_cli(&["test", "sub"]).expect_success(), "2 passed");
    assert_eq!(
        home.run_cli(&["test", "sub", "--policy", "sub/flag.rhai"])
            .expect_failure()
            .matches("actual:   reply = \"flag\"")
            .count(),
        2
    );
}

#[test]
fn files_with_bom_crlf_and_utf16_are_accepted() {
    let home = Home::new();
    let policy = "fn format_stop() {\n`é\nb`\n}\n";
    let scenario = "policy = 'p.rhai'\n\n[[scenario]]\nname = 'x'\nwindow = 9\nsteps = [{ watch = { enabled = false }, reply = \"é\\nb\" }]\n";
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        for (name, text) in [("app/p.rhai", policy), ("app/a.toml", scenario)] {
            home.write_file(name, encode(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
        }
        assert_contains(&home.run_cli(&["test", "a.toml"]).expect_success(), "1 passed");
    }
    home.write_file("app/p.rhai", b"// caf\xe9");
    assert_contains(&home.run_cli(&["test", "a.toml"]).expect_failure(), "save it as UTF-8");
}

#[test]
fn standard_limits_restore_6000_prompt_bytes_and_40_files() {
    let edits = (0..42).map(|index| format!("{{ edit = 'f{index}.rs' }},"));
    let prompts = (0..9).map(|index| format!("{{ prompt = '{index} {}' }},", "x".repeat(998)));
    let files = "Files*(2 more not shown): f41.rs, *, f2.rs";
    let prompts_pattern = format!("Earlier*(3 more not shown)*\\n> 0 {}\\n\\n> 4 x*> 8 x*", "x".repeat(998));
    let compaction = format!("{{ compact = true, restored = \"{files}\\n{prompts_pattern}\" }}");
    let steps = format!("{{ watch = {{}} }}, {} {compaction}", String::from_iter(edits.chain(prompts)));
    for policy in ["standard", "restore"] {
        run_scenario(&Home::new(), &steps, &["--policy", policy]).expect_success();
    }
}

#[test]
fn envelope_and_note_heading_are_evaluated_but_not_compared() {
    let (home, steps) = (Home::new(), "{ watch = { note = 'a' } }, { tokens = 1, expect = [{ notify = 'Start*' }] }");
    home.write_file("app/a.rhai", "fn format_envelope() { throw \"reached\" }");
    assert_contains(&run_scenario(&home, steps, &[]).expect_failure(), "reached");
    home.write_file(
        "app/a.rhai",
        "fn format_restore_heading(s) { throw `${s.kind} ${s.newer_prompt_count}` }\nfn get_restore_limits(s) { #{} }",
    );
    let steps = "{ prompt = 'a' }, { watch = { note = 'a' } }, { prompt = 'b' }, { prompt = 'c' }, { compact = true }";
    assert_contains(&run_scenario(&home, steps, &[]).expect_failure(), "note 2");
}
