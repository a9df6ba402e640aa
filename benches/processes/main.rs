//! Whole-process benchmarks of every interface against its peer. `scripts/bench` installs the peers and runs them.

#![allow(clippy::unwrap_used, clippy::expect_used)]

// The mock model and host runners are shared with the tests; the benchmarks use only part of them.
#[allow(dead_code)]
#[path = "../../tests/hosts/agent.rs"]
mod agent;
#[allow(dead_code)]
#[path = "../../tests/hosts/model.rs"]
mod model;
#[path = "../../tests/hosts/wire.rs"]
mod wire;

mod authoring;
mod fleet;
mod harness;
#[path = "../../tests/support/home.rs"]
mod home;
mod hooks;
mod in_host;
mod report;
mod restore;
#[path = "../../tests/support/rows.rs"]
mod rows;
#[path = "../../tests/support/synthetic.rs"]
mod synthetic;

/// Runs one group per process, because a child's reported peak RSS is never below its parent's.
fn main() {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "hosts" => in_host::run_benchmarks(),
        "hooks" => {
            hooks::compare_with_peer();
            hooks::measure_policy_layers();
        }
        "growth" => hooks::measure_session_growth(),
        "pi" => hooks::measure_pi_startup(),
        "authoring" => authoring::run_benchmarks(),
        "report" => report::run_benchmarks(),
        "restore" => restore::run_benchmarks(),
        "fleet" => fleet::run_benchmarks(),
        other => {
            eprintln!(
                "unknown group `{other}`, expected hosts, hooks, growth, pi, authoring, report, restore or fleet"
            );
            std::process::exit(2);
        }
    }
}
