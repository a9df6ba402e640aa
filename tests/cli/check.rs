//! Static analysis by `policy check` of branches that it does not execute.

use std::collections::BTreeSet;

use crate::home::{Home, assert_contains, list_shipped_policies};

fn check_policy(home: &Home, policy: &str) -> String {
    home.write_file("app/p.rhai", policy);
    home.run_cli(&["policy", "check", "p.rhai"]).stderr
}

fn wrap_in_dead_branch(body: &str) -> String {
    format!("fn on_crossing(c) {{ standard::on_crossing(c); if false {{ {body} }} }} fn helper(x) {{ x.tokens }}")
}

#[test]
fn check_detects_misspelled_identifiers() {
    let cases = [
        ("notfy(\"x\")", "did you mean `notify`?"),
        ("c.label.to_uper()", "did you mean `to_upper`?"),
        ("standard::format_crosing(c)", "unknown function `standard::format_crosing`"),
        ("can(\"compcat\")", "there is no action `compcat`"),
        ("let r = c.reading; let s = r.session; s.spnt", "`session` has no field `spnt`"),
        ("for tool in c.reading.largest { tool.cals }", "has no field `cals`"),
        ("c.etas[c.reading.trn].turns", "has no field `trn`"),
        ("c.etas[0].trns", "has no field `trns`"),
        ("c.etas.filter(|e| e.turns > 1).map(|e| e.secnds + c.elapsed)", "has no field `secnds`"),
        ("c.etas.map(|e| c.elapsd)", "has no field `elapsd`"),
        ("helper(c.reading.session)", "`session` has no field `tokens`"),
        ("reading.tokens", "unknown variable `reading`"),
        ("c.etas.map(|e| LIMT)", "unknown variable `LIMT`"),
        ("halt()", "no function `halt` that takes 0 arguments"),
        ("let r = c.reading ?? (); r.tokns", "has no field `tokns`"),
        ("this.count = 1; this.cuont", "`this.cuont` is never set"),
    ];
    let home = Home::new();
    for (body, cause) in cases {
        assert_contains(&check_policy(&home, &wrap_in_dead_branch(body)), cause);
    }
}

#[test]
fn check_reports_no_false_positives_for_unknown_types() {
    let valid_bodies = [
        "let r = c.reading; r = #{ mine: 1 }; r.mine",
        "let x = c.reading; { let x = #{ mine: 1 }; x.mine }",
        "helper(c.reading); helper(#{ tokens: 1 }); c.label.len; c.etas.len; c.etas.is_empty",
        "let m = #{ twice: |x| 2 * x }; m.twice(1); let f = Fn(\"helper\"); f.call(c); c.helper()",
        "try { throw #{ why: 1 } } catch (c) { c.why }",
        "c.etas.reduce(|c, eta| c.total + eta.turns, #{ total: 0 })",
        "let key = \"tokens\"; c.reading[key]; c?.reading?.tokens; \"a\" in c.label; type_of(c); print(c)",
        "let l = c.etas; l.push(#{ share: 2 }); l[-1].share",
        "let l = c.etas; l[0] = #{ share: 2 }; for x in l { x.share }",
        "c.etas.map(helper); for (x, i) in c.etas { i }",
        "this.first = 1; this.last; this.a1 = 1; this.a2",
        "if \"warned60\" !in this { this.warned60 = true } this.warned80 = this.warned80 ?? 1",
        "this.turn = 1; c.etas.map(|| this.turns)",
    ];
    let home = Home::new();
    for body in valid_bodies {
        assert_eq!(check_policy(&home, &wrap_in_dead_branch(body)), "", "{body}");
    }
}

#[test]
fn function_scope_includes_top_level_constants_but_not_variables() {
    let home = Home::new();
    let two_loops = wrap_in_dead_branch("for x in c.etas { x.turns } for x in STEPS { x.mine }");
    assert_eq!(check_policy(&home, &format!("const STEPS = [#{{ mine: 1 }}]; {two_loops}")), "");
    assert_contains(
        &check_policy(&home, &format!("let limit = 5; {}", wrap_in_dead_branch("limit"))),
        "sees a top-level `const`",
    );
}

#[test]
fn check_samples_include_subagent_and_missed_reminder() {
    let home = Home::new();
    assert_contains(
        &check_policy(&home, "fn on_reading(r) { if r.session.subagent { throw \"reached\" } }"),
        "reached",
    );
    assert_contains(&check_policy(&home, "fn format_missed(m) { \"Missed\" }"), "leaves its reminder out");
}

/// Returns offset and text of each distinct identifier after `.` or before `(`, outside comments and strings.
fn find_identifiers(policy: &str) -> Vec<(usize, &str)> {
    let (mut found, mut seen, mut start) = (Vec::new(), BTreeSet::new(), 0);
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    for segment in policy.split_inclusive(|character| !is_in_word(character)) {
        let (word, before) = (segment.trim_end_matches(|character| !is_in_word(character)), &policy[..start]);
        let line = before.rsplit('\n').next().unwrap();
        let is_code = !line.trim_start().starts_with("//") && line.matches('"').count() % 2 == 0;
        let is_name = word.starts_with(char::is_lowercase) && (before.ends_with('.') || segment.ends_with('('));
        if is_code && is_name && seen.insert((word, before.ends_with("fn "))) {
            found.push((start, word));
        }
        start += segment.len();
    }
    found
}

#[test]
fn check_detects_typo_in_every_identifier_of_shipped_policies() {
    let (home, mut mutation_count) = (Home::new(), 0);
    for name in list_shipped_policies() {
        let policy = home.run_cli(&["policy", "show", &name]).expect_success();
        assert_eq!(check_policy(&home, &policy), "", "{name}");
        for (start, word) in find_identifiers(&policy) {
            let mistyped = format!("{}x{}", &policy[..start + word.len()], &policy[start + word.len()..]);
            assert!(check_policy(&home, &mistyped).contains("error"), "{name}: `{word}x` is not found");
            mutation_count += 1;
        }
    }
    assert!(mutation_count > 200, "{mutation_count}");
}

#[test]
fn check_validates_restore_functions() {
    let cases = [
        ("get_restore_limits(s) { 6000 }", "must return a map with the whole numbers"),
        ("get_restore_limits(s) { #{ prompt_byte: 1 } }", "`prompt_bytes` and `file_count`"),
        ("get_restore_limits(s) { #{ file_count: if s.watched { -1 } else { 1 } } }", "whole numbers"),
        ("get_pins(s) { \"a\" }", "must return an array of strings"),
        ("get_pins(s) { if s.wached { [] } else { [] } }", "did you mean `watched`?"),
        ("get_pin(s) { [] }", "did you mean `get_pins`?"),
        ("format_envelope() { #{ opening: \"a\" } }", "`opening` and `closing`"),
        ("format_restore_heading(s) { if s.kind != \"team_pins\" { \"a\" } }", "must return a string"),
        ("format_restore_heading(s) { s.text }", "`section` has no field `text`"),
        ("format_footer_details(d) { d.pin_count }", "must return a string"),
        ("format_dropped(m) { 7 }", "must return a string"),
        ("get_pins(s) { request_note(\"a\"); [] }", "can only be called from an `on_*` function"),
    ];
    let home = Home::new();
    for (function, cause) in cases {
        assert_contains(&check_policy(&home, &format!("fn {function}")), cause);
    }
}

#[test]
fn helper_may_be_named_request_note() {
    let policy = "fn on_reading(r) { this.request_note() } fn request_note() { notify(\"a\") }";
    assert_eq!(check_policy(&Home::new(), policy), "");
}
