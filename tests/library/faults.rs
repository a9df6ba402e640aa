//! A faulty policy never suppresses a reminder, and each fault reports its location and cause.

use serde_json::json;

use crate::driver::Driver;

const STANDARD_NOTICE: &str = "Crossed 50%: 50% (100k/200k) (+0s since 10%/20k) | REMINDER: save";

/// Crosses one milestone under `policy`, and returns the notices and faults.
pub fn cross_milestone(policy: &str) -> (Vec<String>, Vec<String>) {
    let mut driver = Driver::new(policy);
    driver.send_reading(20_000);
    driver.call_token_watch(json!({ "thresholds": [{ "percent": 50, "reminder": "save" }] }));
    (driver.send_reading(100_000), driver.take_faults())
}

#[test]
fn fault_reports_file_line_and_cause_and_falls_back_to_standard_notice() {
    let policies = [
        "\nfn on_crossing(c) { notify( }",
        "fn on_crossing(c) {\n notify(\"half done\");\n throw \"gave up\" }",
        "fn on_crossing(c) {\n notfy(\"x\") }",
        "fn on_crossing(c) { notify(42) }",
        "fn on_crossing(c) { arm(150) }",
        "fn on_crossing(c) {\n\n notify(`${c.reading.tokns}`) }",
        "fn on_crossing(c) { c.percent = 1 }",
        "fn on_crossing(c) { helper() }\nfn helper() { this.n = 1 }",
        "fn on_crossing(c) { this.f = || 1 }",
        "fn on_crossing(c) { this = 3 }",
        "fn on_crosing(c) {}",
        "fn threshold(session) { [1] }",
        "fn on_crossing() {}",
        "fn format_crossing(c) { 42 }",
        "fn format_crossing(c) { notify(\"x\"); \"x\" }",
        "\nfn format_crossing(c) { standard::format_crossing(1) }",
        "fn format_crossing(c) { standard::format_crosing(c) }",
        "fn format_crossing(c) { standard::on_crossing(c) }",
        "\n\nfn format_reminder(text) { text.len(); }",
        "fn format_reminder(text) { text.pad(65_530, 'x'); text }",
        "fn on_reading(r) { sleep(5) }",
        "fn on_reading(r) { sleep(0.5) }",
        "fn on_reading(r) { timestamp() }",
        "fn on_reading(r) { eval(\"1\") }",
        "import \"other\" as other;",
        "notify(\"at the top\");",
        "fn on_reading(r) { on_reading(r) }",
        "fn on_reading(r) { for i in 0..1000 { notify(\"x\") } }",
    ];
    let mut report = String::new();
    for policy in policies {
        let (notices, faults) = cross_milestone(policy);
        assert_eq!(notices, [STANDARD_NOTICE], "{policy}");
        assert_eq!(faults.len(), 1, "{policy}: {faults:?}");
        report += &format!("{policy:?}\n    {}\n", faults[0]);
    }
    insta::assert_snapshot!(report);
}

#[test]
fn only_the_faulty_function_is_replaced() {
    let (notices, faults) = cross_milestone(
        "fn on_crossing(c) { notify(`mine: ${standard::format_missed(c)}`) }\nfn format_reminder(text) { 1 }",
    );
    assert_eq!(notices, ["mine: Missed 50% | REMINDER: save"]);
    assert_eq!(faults.len(), 1);
}

#[test]
fn failed_hook_rolls_back_policy_state() {
    let mut driver =
        Driver::new("fn on_reading(r) { this.n = (this.n ?? 0) + 1; if r.turn == 1 { throw 1 } notify(`${this.n}`) }");
    driver.call_token_watch(json!({}));
    assert_eq!(driver.send_reading(1_000)[1], "1");
    assert!(driver.send_reading(2_000).is_empty());
    assert_eq!(driver.take_faults().len(), 1);
    assert_eq!(driver.send_reading(3_000), ["2"]);
}

#[test]
fn invalid_thresholds_fall_back_to_standard_thresholds() {
    for thresholds in ["50", "[50, 50.0]", "[101]", "[#{ percent: 5, remindr: \"x\" }]", "[#{ tokens: -1 }]"] {
        let mut driver = Driver::new(&format!("fn thresholds(session) {{ {thresholds} }}"));
        driver.call_token_watch(json!({}));
        driver.send_reading(20_000);
        assert_eq!(driver.send_reading(100_000), ["Crossed 50%: 50% (100k/200k) (+0s since 10%/20k)"]);
        assert_eq!(driver.take_faults().len(), 1, "{thresholds}");
    }
}
