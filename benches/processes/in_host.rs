//! End-to-end latency: the interval between two model requests in a real host, with tools that return immediately.
//!
//! `BENCH_HOST` selects one host, and `BENCH_TURNS` sets the number of turns per session.

use std::time::Duration;

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::harness::compute_median_ms;
use crate::model::{Turn, make_echo_turn, make_final_turn, make_watch_turn};

const ROUNDS: usize = 5;
/// The first requests of a run include host startup time, so they are discarded.
const WARM_UP_REQUESTS: usize = 5;

struct HostCase {
    name: &'static str,
    agent: Agent,
    is_watching: bool,
    request_intervals: Vec<Duration>,
}

impl HostCase {
    fn new(name: &'static str, agent: Agent, is_watching: bool) -> Self {
        Self { name, agent, is_watching, request_intervals: Vec::new() }
    }

    fn run_session(&mut self) {
        let first = if self.is_watching { make_watch_turn(20_000, json!([])) } else { make_echo_turn(20_000) };
        let turn_count: u64 = std::env::var("BENCH_TURNS").map_or(40, |count| count.parse().unwrap());
        let turns = (1..=turn_count).map(|turn| {
            make_echo_turn(self.agent.percent_to_tokens(15) + self.agent.percent_to_tokens(40) * turn / turn_count)
        });
        let script: Vec<Turn> =
            [first].into_iter().chain(turns).chain([make_final_turn(self.agent.percent_to_tokens(56))]).collect();
        let run = self.agent.run_script(script);
        assert_eq!(run.find_first_request("Crossed 50%").is_some(), self.is_watching, "{}", self.name);
        let times = std::mem::take(&mut self.agent.model.state.lock().unwrap().request_times);
        self.request_intervals.extend(times[WARM_UP_REQUESTS..].windows(2).map(|pair| pair[1] - pair[0]));
    }
}

/// Claude Code with the peer's hook installed instead of token-aware's.
fn create_peer_agent() -> Agent {
    let agent = Agent::without_install(Host::ClaudeCode);
    let command = format!("node {}", std::env::var("PEER_HOOK").expect("run scripts/bench"));
    let hooks = json!({ "PostToolUse": [{ "hooks": [{ "type": "command", "command": command }] }] });
    agent.home.write_file("app/.claude/settings.json", json!({ "hooks": hooks }).to_string());
    agent
}

pub fn run_benchmarks() {
    let mut cases = Vec::new();
    for host in [Host::ClaudeCode, Host::Pi, Host::Codex, Host::OpenCode] {
        cases.push(HostCase::new("no plugin", Agent::without_install(host), false));
        cases.push(HostCase::new("unwatched", Agent::new(host), false));
        let agent = Agent::new(host);
        agent.home.run_cli(&["policy", "use", "restore"]).expect_success();
        cases.push(HostCase::new("`restore` policy", agent, false));
        cases.push(HostCase::new("watching", Agent::new(host), true));
        if host == Host::ClaudeCode {
            cases.push(HostCase::new("watching, without the mod", Agent::new(host).without_mod(), true));
            cases.push(HostCase::new("the peer", create_peer_agent(), false));
        }
    }
    let host_filter = std::env::var("BENCH_HOST").ok();
    cases.retain(|case| host_filter.as_ref().is_none_or(|name| name == case.agent.host.name()));
    for _ in 0..ROUNDS {
        cases.iter_mut().for_each(HostCase::run_session);
    }

    println!("\nBetween two requests (median of {} each)", cases[0].request_intervals.len());
    let mut baseline = 0.0;
    for HostCase { name, agent, request_intervals, .. } in &mut cases {
        let time = compute_median_ms(request_intervals);
        if *name == "no plugin" {
            baseline = time;
        }
        println!("  {:<12} {name:<28} {time:>8.1} ms {:>+8.1} ms", agent.host.name(), time - baseline);
    }
}
