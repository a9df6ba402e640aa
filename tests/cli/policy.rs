//! `token-aware policy`

use crate::home::{Home, assert_contains};

#[test]
fn init_writes_valid_policy_with_passing_scenarios_and_never_overwrites() {
    let home = Home::new();
    for (arguments, policy) in [(&[][..], ".token-aware/policy"), (&["our team.rhai"][..], "our team")] {
        home.run_cli(&[&["policy", "init"], arguments].concat()).expect_success();
        assert_contains(&home.run_cli(&["test", &format!("{policy}.test.toml")]).expect_success(), "1 passed");
        assert_contains(
            &home.run_cli(&["policy", "check", &format!("{policy}.rhai")]).expect_success(),
            "ok, overrides on_crossing, thresholds",
        );
    }
    home.write_file("app/.token-aware/policy.rhai", "// mine");
    assert_contains(&home.run_cli(&["policy", "init"]).expect_failure(), "exists already");
    assert_eq!(home.read_file("app/.token-aware/policy.rhai"), "// mine");
}

#[test]
fn check_reports_all_faults_as_compiler_diagnostics() {
    let home = Home::new();
    let policy = "fn on_crosing(c) {}\n\nfn on_crossing(c) {\n    if c.percent == 90 { notify(`é ${c.reading.tokns}`); }\n}\n\n\
                  fn format_crossing(c) { human_token(c.reading.tokens) }\nfn format_stop() { 7 }\n";
    home.write_file("app/team.rhai", policy);
    insta::assert_snapshot!(home.run_cli(&["policy", "check", "team.rhai"]).expect_failure());
}

#[test]
fn check_warns_when_formatter_omits_reminder() {
    let home = Home::new();
    home.write_file("app/team.rhai", "fn format_crossing(c) { c.label }");
    assert_contains(&home.run_cli(&["policy", "check", "team.rhai"]).stderr, "leaves its reminder out");
}

#[test]
fn policy_precedence_is_env_then_trusted_project_then_user() {
    let mut home = Home::new();
    let show_policy = |home: &Home| home.run_cli(&["policy", "show"]).expect_success();
    assert_contains(&show_policy(&home), "[50, 75, 90, 95]");
    home.write_policy("// user");
    home.write_file(".token-aware/policy.rhai", "// project, one directory up");
    assert_eq!(show_policy(&home), "// user");
    assert_contains(&home.run_cli(&["policy", "list"]).expect_success(), "is not trusted");
    home.run_cli(&["policy", "trust"]).expect_success();
    assert_eq!(show_policy(&home), "// project, one directory up");
    home.set_env("TOKEN_AWARE_POLICY", "Terse");
    assert_contains(&show_policy(&home), "as few tokens as will do");
    home.set_env("TOKEN_AWARE_POLICY", "").run_cli(&["policy", "trust", "--revoke"]).expect_success();
    assert_eq!(show_policy(&home), "// user");
}

#[test]
fn copy_of_standard_policy_passes_standard_scenarios() {
    let home = Home::new();
    home.write_file("app/copy.rhai", home.run_cli(&["policy", "show", "standard"]).expect_success());
    let scenarios =
        std::fs::read_to_string(format!("{}/policies/standard.test.toml", crate::home::REPOSITORY_ROOT)).unwrap();
    home.write_file("app/copy.test.toml", scenarios.replace("policy = \"standard\"", ""));
    assert_contains(&home.run_cli(&["test", "copy.test.toml", "--coverage"]).expect_success(), "coverage of copy.rhai");
}
