//! Behaviour specific to OpenCode: settings, server mode and session export.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::agent::{Agent, Host, HostRun};
use crate::home::{ChildGuard, assert_contains, wait_until};
use crate::model::*;

pub const EXPORT: &str = "Task handoff, exported by token-aware from an earlier session.\n\n\
    Instructions that I have pinned. They still apply:\n> use tabs\n";

/// `opencode serve` with one session, called with the same requests as the TUI sends.
pub struct Server<'a> {
    agent: &'a Agent,
    url: String,
    _process: ChildGuard,
}

impl<'a> Server<'a> {
    pub fn start(agent: &'a Agent) -> Self {
        let mut command = agent.home.build_command(agent.home.get_path("bin/opencode"), &["serve", "--port", "0"]);
        let mut process = ChildGuard(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.find_map(|line| Some(format!("http://{}/session", line.split_once("http://")?.1))).unwrap();
        let mut server = Self { agent, url, _process: process };
        server.url += &format!("/{}", server.post_json("", json!({}))["id"].as_str().unwrap());
        server
    }

    pub fn post_json(&self, path: &str, body: Value) -> Value {
        let script = "const [url, body] = process.argv.slice(1);
            const response = await fetch(url, { method: 'POST', headers: { 'content-type': 'application/json' }, body });
            console.log((await response.text()) || null);
            process.exit(response.ok ? 0 : 1);";
        let arguments = ["--input-type=module", "-e", script, &format!("{}{path}", self.url), &body.to_string()];
        self.agent.home.run_program(self.agent.home.get_path("bin/node"), &arguments, "").parse_json()
    }

    /// Waits until every turn of `script` is consumed, then returns the run and the prompt's id.
    pub fn send_prompt(&self, agent_name: &str, script: impl IntoIterator<Item = Turn>) -> (HostRun, Value) {
        self.send_text(agent_name, "go", script)
    }

    pub fn send_text(&self, agent_name: &str, text: &str, script: impl IntoIterator<Item = Turn>) -> (HostRun, Value) {
        let state = &self.agent.model.state;
        state.lock().unwrap().main_turns = script.into_iter().collect();
        let response =
            self.post_json("/message", json!({ "agent": agent_name, "parts": [{ "type": "text", "text": text }] }));
        wait_until("the last request", || state.lock().unwrap().main_turns.is_empty());
        (self.agent.take_run(Default::default()), response["info"]["parentID"].clone())
    }
}

fn update_config(agent: &Agent, change: impl FnOnce(&mut Value)) {
    let mut config: Value = agent.home.read_file(".config/opencode/opencode.json").parse().unwrap();
    change(&mut config);
    agent.home.write_file(".config/opencode/opencode.json", config.to_string());
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_point_uses_model_limits_and_settings() {
    let agent = Agent::new(Host::OpenCode);
    update_config(&agent, |config| {
        config["provider"]["mock"]["models"]["small"]["limit"]["input"] = 150_000.into();
        config["compaction"] = json!({ "reserved": 30_000 });
    });
    let run = agent.run_script([
        make_watch_turn(20_000, json!([99])),
        make_echo_turn(119_999),
        make_echo_turn(120_000),
        make_final_turn(30_000),
    ]);
    assert_contains(&run.find_message(1, "Start watch"), "compaction expected at 60%");
    assert_eq!(run.find_first_request("Context compacted (was 60%)"), Some(3));

    update_config(&agent, |config| config["compaction"] = json!({ "auto": false }));
    let run = agent.run_script([make_watch_turn(20_000, json!([99])), make_final_turn(21_000)]);
    assert_eq!(run.find_message(1, "Start watch"), "Start watch: 10% (20k/200k)");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn watch_survives_model_switch() {
    let agent = Agent::new(Host::OpenCode);
    agent.run_script([make_watch_turn(20_000, json!([50])), make_final_turn(21_000)]).output.expect_success();
    let run = agent.run_with_arguments(
        &["--continue", "--model", "mock/large", "on"],
        [make_echo_turn(150_000), make_echo_turn(500_000), make_final_turn(501_000)],
    );
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compact_action_uses_focus_and_run_continues() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_reading(r) { if r.percent >= 50 { compact(\"keep the plan\"); } }");
    let run = agent.run_script([
        make_watch_turn(20_000, json!([1])),
        make_echo_turn(100_000),
        make_echo_turn(101_000),
        make_echo_turn(25_000),
        make_final_turn(26_000),
    ]);
    assert_eq!(run.count_matches_in(RequestKind::Summary, "keep the plan"), [1], "{:?}", run.output);
    assert_eq!(run.count_matches("Context compacted (was 51%)"), [0, 0, 0, 1, 1]);
    assert_contains(&run.output.expect_success(), "all done");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn halt_ends_run_and_retains_reminder() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_crossing(c) { halt(\"over budget\"); }");
    let run = agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "save" }])),
        make_echo_turn(100_000),
        make_final_turn(101_000),
    ]);
    assert_eq!(run.filter_requests(RequestKind::Main).len(), 2);
    assert_contains(&run.output.stderr, "token-aware halted the run: over budget");
    assert_eq!(agent.resume_session([make_final_turn(101_000)]).count_matches("REMINDER: save"), [1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn untriggered_wake_adds_no_request() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_crossing(c) { if c.percent > 60 { wake(); } }");
    let text_and_tool_turn = Turn { text: "next".into(), ..make_echo_turn(30_000) };
    let run = agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "save" }])),
        text_and_tool_turn,
        make_final_turn(100_000),
    ]);
    assert_eq!(run.filter_requests(RequestKind::Main).len(), 3);
    assert_contains(&run.output.expect_success(), "all done");
    assert_eq!(agent.resume_session([make_final_turn(101_000)]).count_matches("REMINDER: save"), [1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn server_wake_preserves_plan_mode_and_revert_rearms() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_crossing(c) { standard::on_crossing(c); wake(); }");
    let server = Server::start(&agent);
    server.send_prompt("plan", [make_watch_turn(20_000, json!([50])), make_final_turn(21_000)]);
    let (run, prompt) = server.send_prompt("plan", [make_final_turn(100_000), make_final_turn(101_000)]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 1]);
    assert_eq!(run.filter_requests(RequestKind::Main)[0]["tools"], run.filter_requests(RequestKind::Main)[1]["tools"]);
    assert_contains(&run.find_message(1, "Plan mode"), "Plan mode");

    // This prompt blocks until the turn started by `wake` ends: a busy session rejects a revert.
    server.send_prompt("plan", [make_final_turn(102_000)]);
    server.post_json("/revert", json!({ "messageID": prompt }));
    let (run, _) = server.send_prompt("plan", [make_status_turn(102_000), make_final_turn(103_000)]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn prompt_retry_after_overflow_does_not_rewind_watch() {
    let agent = Agent::new(Host::OpenCode);
    agent.run_script([make_watch_turn(20_000, json!([30, 50])), make_final_turn(21_000)]).output.expect_success();
    let run = agent.resume_session([
        make_watch_turn(22_000, json!([40])),
        make_echo_turn(70_000),
        make_overflow_turn(),
        make_echo_turn(20_000),
        make_echo_turn(100_000),
        make_final_turn(101_000),
    ]);
    assert_eq!(run.count_matches("Context compacted"), [0, 0, 0, 1, 1, 1]);
    assert_eq!((run.find_first_request("Crossed 40%"), run.count_matches("Crossed ")[5]), (Some(5), 1));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn replay_accepts_session_export() {
    let agent = Agent::new(Host::OpenCode);
    agent
        .run_script([
            make_echo_turn(20_000),
            make_echo_turn(100_000),
            make_echo_turn(170_000),
            make_echo_turn(30_000),
            make_final_turn(31_000),
        ])
        .output
        .expect_success();
    let export = agent.run_host_command(&["export", &agent.find_first_session_id()]).expect_success();
    agent.home.write_file("app/export.json", &export);
    let timeline = agent.home.run_cli(&["replay", "export.json", "-t", "50", "-t", "99 last"]).expect_success();
    for text in ["Crossed 50%: 50% (100k/200k)", "Missed 99% | REMINDER: last", "readings: 5, compactions: 1"] {
        assert_contains(&timeline, text);
    }
    agent.home.write_file("app/export.json", &export[..export.len() - 200]);
    assert_contains(&agent.home.run_cli(&["replay", "export.json"]).expect_success(), "readings: 4");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn agent_shell_reads_session_snapshot_and_doctor_passes() {
    let mut agent = Agent::new(Host::OpenCode);
    agent.home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    let run = agent.run_script([
        make_echo_turn(76_000),
        make_shell_turn(77_000, "echo $CCCP_COMRADE_ID; claude-tokens status"),
        make_final_turn(78_000),
    ]);
    assert_contains(&run.find_message(2, ":oc-"), "38% (76k/200k) | snapshot ");
    assert_contains(&agent.home.run_cli(&["doctor"]).expect_success(), "No problems found");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn incomplete_message_from_other_plugin_does_not_stop_run_or_watch() {
    let agent = Agent::new(Host::OpenCode);
    let plugin = r#"export const Other = async () => ({
        async "experimental.chat.messages.transform"(_input, { messages }) {
            const info = { id: "added", role: "user", sessionID: messages[0].info.sessionID };
            messages.unshift({ info, parts: [{ type: "text", text: "from another plugin" }] });
        },
    });"#;
    // Plugin load order is unspecified, so add one that sorts before `token-aware` and one after.
    for name in ["a", "z"] {
        agent.home.write_file(&format!(".config/opencode/plugins/{name}.js"), plugin);
    }
    let run = agent.run_script([
        make_watch_turn(20_000, json!([50])),
        make_echo_turn(agent.percent_to_tokens(55)),
        make_final_turn(agent.percent_to_tokens(56)),
    ]);
    assert_eq!(
        (run.find_first_request("from another plugin"), run.find_first_request("Crossed 50%")),
        (Some(0), Some(2))
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn halt_above_compaction_point_ends_run_after_summary() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_crossing(c) { halt(\"over budget\"); }");
    let run =
        agent.run_script([make_watch_turn(20_000, json!([50])), make_echo_turn(170_000), make_final_turn(30_000)]);
    assert_eq!((run.filter_requests(RequestKind::Main).len(), run.filter_requests(RequestKind::Summary).len()), (2, 1));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn resumed_compaction_counts_only_if_it_removes_messages() {
    for has_failed in [true, false] {
        let agent = Agent::new(Host::OpenCode);
        agent.home.write_policy("fn on_crossing(c) { compact(); }");
        let server = Server::start(&agent);
        server.send_prompt(
            "build",
            [
                make_note_turn(20_000, "the plan"),
                make_large_turn(30_000),
                make_large_turn(40_000),
                make_large_turn(50_000),
                make_final_turn(51_000),
            ],
        );
        if has_failed {
            agent.model.state.lock().unwrap().summary_turns.push_back(make_error_turn());
            server.post_json("/summarize", json!({ "providerID": "mock", "modelID": "small", "auto": true }));
        } else {
            // The compaction is queued behind a tool, which is then interrupted.
            agent.model.state.lock().unwrap().main_turns =
                [make_echo_turn(100_000), make_shell_turn(101_000, "echo > busy; sleep 60")].into();
            server.post_json("/prompt_async", json!({ "parts": [{ "type": "text", "text": "go" }] }));
            wait_until("the tool", || agent.home.get_path("app/busy").exists());
            server.post_json("/abort", json!({}));
        }
        agent.take_run(Default::default());

        let (run, _) = server.send_prompt("build", [make_final_turn(52_000)]);
        assert_eq!(run.filter_requests(RequestKind::Summary).len(), 1);
        let expected = (vec![usize::from(!has_failed)], vec![usize::from(has_failed)]);
        assert_eq!((run.count_matches("Start watch"), run.count_matches("NOTE: the plan")), expected);
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn policy_compaction_does_not_restart_finished_agent() {
    let agent = Agent::new(Host::OpenCode);
    agent.home.write_policy("fn on_note(note) { compact(); }");
    let run = agent.run_script([make_note_turn(20_000, "the plan"), make_final_turn(21_000)]);
    assert_eq!((run.filter_requests(RequestKind::Main).len(), run.filter_requests(RequestKind::Summary).len()), (2, 1));
    assert_contains(&run.output.expect_success(), "all done");
    assert_eq!(agent.resume_session([make_final_turn(10_000)]).count_matches("NOTE: the plan"), [1]);
}

/// Causes an automatic compaction before request 3.
fn make_compaction_script() -> [Turn; 4] {
    [make_large_turn(40_000), make_large_turn(42_000), make_echo_turn(196_000), make_final_turn(22_000)]
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn command_arguments_are_restored_but_not_template() {
    for (policy, template) in [("restore", "the body"), ("restore", "pin: the body"), ("standard", "the body")] {
        let agent = Agent::new(Host::OpenCode);
        agent.home.run_cli(&["policy", "use", policy]).expect_success();
        update_config(&agent, |config| config["command"] = json!({ "check": { "template": template } }));
        let server = Server::start(&agent);
        server.post_json("/command", json!({ "command": "check", "arguments": "only the cart" }));
        if policy == "standard" {
            let query = "select data from part";
            assert!(!agent.run_host_command(&["db", query]).expect_success().contains("tokenAware"));
            let earlier_turns = vec![make_echo_turn(20_000); 10];
            server.send_prompt(
                "build",
                [earlier_turns, vec![make_watch_turn(20_000, json!([])), make_final_turn(21_000)]].concat(),
            );
        }
        drop(server);
        agent.take_run(Default::default());
        let restored = agent.resume_session(make_compaction_script()).find_message(3, "<token-aware>");
        assert!(restored.ends_with("changed them.\n> /check only the cart\n</token-aware>"), "{restored}");
        assert!(!restored.contains("the body"), "{restored}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn run_argument_and_user_shell_export_are_pinned() {
    let agent = Agent::new(Host::OpenCode);
    let run = agent.run_with_arguments(&[r#"pin: say "done""#], [make_final_turn(20_000)]);
    assert_contains(&run.output.stderr, "pinned; 1 pin will follow");
    let restored = agent.resume_session(make_compaction_script()).find_message(3, "<token-aware>");
    assert!(restored.ends_with("They still apply:\n> say \"done\"\n</token-aware>"), "{restored}");

    // OpenCode runs a login shell, and `/etc/profile` prints an error if `id` is missing.
    agent.home.link_program("id", &which::which("id").unwrap());
    agent.home.write_file("app/export", EXPORT);
    let server = Server::start(&agent);
    server.post_json("/shell", json!({ "agent": "build", "command": "cat export" }));
    server.send_prompt("build", [make_shell_turn(20_000, "sed s/tabs/spaces/ export"), make_final_turn(21_000)]);
    let restored = server.send_prompt("build", make_compaction_script()).0.find_message(3, "<token-aware>");
    assert!(restored.ends_with("They still apply:\n> use tabs\n</token-aware>"), "{restored}");
}
