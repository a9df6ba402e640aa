//! Seeded API errors, signals, compactions, forks and rewinds in real hosts, checked by `delivery_oracle`.
//!
//! `FAULT_SEEDS=FIRST..END` selects the seeds. `FAULT_KEEP=DIR` saves the HOME and the requests of each failure.

mod generator;
mod process;
mod regressions;
mod responder;
mod runner;
mod session;
mod steps;
mod tolerances;

use crate::agent::{Agent, MOD_PATH};

suite!(on every host: seeded_faults_keep_delivery_promises);

fn seeded_faults_keep_delivery_promises(template: Agent) {
    let range = std::env::var("FAULT_SEEDS").unwrap_or_else(|_| "0..3".into());
    let bounds = range.split_once("..").and_then(|(first, end)| Some((first.parse().ok()?, end.parse().ok()?)));
    let (first, end): (u64, u64) = bounds.unwrap_or_else(|| panic!("FAULT_SEEDS must be FIRST..END, got `{range}`"));
    let (mut failed_seeds, mut reports) = (Vec::new(), String::new());
    for seed in first..end {
        let agent = Agent::new(template.host);
        let agent = if is_mod_disabled(&template) { agent.without_mod() } else { agent };
        if let Err(report) = runner::run_steps(agent, &format!("seed-{seed}"), &generator::generate_steps(seed)) {
            failed_seeds.push(seed);
            reports += &report;
        }
    }
    assert!(failed_seeds.is_empty(), "{reports}\nfailed seeds of {range}: {failed_seeds:?}");
}

fn is_mod_disabled(agent: &Agent) -> bool {
    agent.home.read_file(MOD_PATH) == crate::agent::DISABLED_MOD_TEXT
}
