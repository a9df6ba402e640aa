//! Benchmarks of the hook process, which runs on every turn.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{BenchCase, compare_cases, create_case, measure_command};
use crate::home::{Home, REPOSITORY_ROOT, TOKEN_AWARE};
use crate::rows::{self, to_jsonl, with_field};

/// Writes a Claude Code transcript of about `megabytes` MB, and returns its path.
pub fn write_transcript(home: &Home, megabytes: u64) -> String {
    let path = home.write_file("session.jsonl", "");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    let result = rows::build_claude_tool_result(&"a line of output\n".repeat(200)).to_string();
    for turn in 0..megabytes * 1_000_000 / 3_900 {
        writeln!(file, "{}\n{result}", rows::build_claude_response(&format!("old{turn}"), 20_000 + turn % 1_000))
            .unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    path
}

/// A session in which each hook invocation reads one new response.
struct BenchSession {
    home: Home,
    host: &'static str,
    turn: u64,
    output_bytes: u64,
}

impl BenchSession {
    fn new(host: &'static str, megabytes: u64) -> Self {
        let home = Home::new();
        write_transcript(&home, megabytes);
        Self { home, host, turn: 0, output_bytes: 200 }
    }

    fn with_env(mut self, name: &str, value: &str) -> Self {
        self.home.set_env(name, value);
        self
    }

    fn start_watch(mut self) -> Self {
        let (command, input) = self.prepare_next_turn();
        let call = with_field(
            with_field(input.parse().unwrap(), "hook_event_name", "PreToolUse"),
            "tool_name",
            "mcp__token_aware__token_watch",
        );
        measure_command((command, call.to_string()));
        assert_eq!(self.measure_state_bytes().min(1), 1, "the watch must be running");
        self
    }

    fn measure_state_bytes(&self) -> u64 {
        self.home
            .list_files(".local/state/token-aware/sessions")
            .iter()
            .map(|path| path.metadata().unwrap().len())
            .sum()
    }

    fn prepare_next_turn(&mut self) -> (Command, String) {
        self.turn += 1;
        let (id, tokens) = (format!("turn{}", self.turn), 30_000 + self.turn % 100 * 500);
        let (event, rows) = match self.host {
            "codex" => ("PostToolUse", vec![rows::build_codex_start(258_400), rows::build_codex_response(&id, tokens)]),
            _ => ("PostToolBatch", vec![rows::build_claude_response(&id, tokens)]),
        };
        let log = to_jsonl(&rows) + to_jsonl(&[rows::build_claude_tool_result("OUTPUT")]).as_str();
        let (before, after) = log.split_once("OUTPUT").unwrap();
        // Streamed, to keep this process's peak memory low.
        let mut log = before.as_bytes().chain(io::repeat(b'x').take(self.output_bytes)).chain(after.as_bytes());
        io::copy(&mut log, &mut File::options().append(true).open(self.home.get_path("session.jsonl")).unwrap())
            .unwrap();
        let input = json!({
            "hook_event_name": event, "session_id": "bench", "transcript_path": self.home.get_path("session.jsonl"), "cwd": self.home.get_path("app"),
            "model": "claude-sonnet-4-6", "tool_calls": [{ "tool_use_id": id, "tool_response": "ok" }],
        });
        (self.home.build_command(TOKEN_AWARE, &["hook", self.host]), input.to_string())
    }

    fn into_case(mut self, name: &str) -> BenchCase<'_> {
        create_case(name, move || self.prepare_next_turn())
    }
}

pub fn compare_with_peer() {
    let (home, node, peer) =
        (Home::new(), which::which("node").unwrap(), std::env::var("PEER_HOOK").expect("run scripts/bench"));
    let usage =
        json!({ "remaining_percentage": 70, "used_pct": 30, "timestamp": crate::home::get_epoch_seconds() + 3_600 });
    home.write_file("tmp/claude-ctx-bench.json", usage.to_string());
    let build_pi_request = |state: &Value, event: Value| json!({ "session": { "id": "s", "cwd": home.get_path("app"), "window": 200_000 }, "state": state, "events": [event] });
    let start = build_pi_request(
        &Value::Null,
        json!({ "type": "tool", "at": 0, "name": "token_watch", "arguments": {}, "tokens": 20_000 }),
    );
    let state = home.run_program(TOKEN_AWARE, &["hook", "pi"], start.to_string()).parse_json()["saved"]["state"].take();
    let turn = build_pi_request(&state, json!({ "type": "turn", "at": 9_000, "tokens": 30_000, "finished": false }));
    let create_claude_session = || BenchSession::new("claude-code", 1);
    let cases = vec![
        create_case("peer: gsd-context-monitor.js", || {
            (home.build_command(&node, &[&peer]), json!({ "session_id": "bench" }).to_string())
        }),
        create_claude_session().into_case("claude-code, nothing watched"),
        create_claude_session().with_env("TOKEN_AWARE_POLICY", "restore").into_case("claude-code, `restore` policy"),
        create_claude_session().start_watch().into_case("claude-code, watching"),
        create_claude_session()
            .with_env("TOKEN_AWARE_POLICY", "handoff")
            .start_watch()
            .into_case("claude-code, watching, `handoff` policy"),
        create_claude_session()
            .with_env("TOKEN_AWARE_TELEMETRY", "1")
            .start_watch()
            .into_case("claude-code, watching, telemetry on"),
        BenchSession::new("codex", 0).start_watch().into_case("codex, watching"),
        create_case("pi, watching", || (home.build_command(TOKEN_AWARE, &["hook", "pi"]), turn.to_string())),
        create_case("floor: `echo`", || (home.build_command(home.get_path("bin/echo"), &[]), String::new())),
    ];
    compare_cases("One hook", 200, cases);
}

pub fn measure_policy_layers() {
    let create_session =
        |policy| BenchSession::new("claude-code", 1).with_env("TOKEN_AWARE_POLICY", policy).start_watch();
    let five_layers = create_session("handoff,spike,breakdown,spend-limit,quota").into_case("five");
    compare_cases("Layers", 200, vec![create_session("handoff").into_case("one"), five_layers]);
}

pub fn measure_session_growth() {
    let create_session = |megabytes| BenchSession::new("claude-code", megabytes).start_watch();
    compare_cases(
        "Transcript size",
        200,
        vec![create_session(1).into_case("1 MB"), create_session(1_000).into_case("1 GB")],
    );

    let run_turns = |turns| {
        let mut session = create_session(1);
        (1..turns).for_each(|_| _ = measure_command(session.prepare_next_turn()));
        println!("state after turn {turns}: {} bytes", session.measure_state_bytes());
        session
    };
    println!();
    let (early, _full, late) = (run_turns(10), run_turns(30), run_turns(10_000));
    compare_cases("Turns so far", 200, vec![early.into_case("from turn 10"), late.into_case("from turn 10,000")]);

    let large_row_session = BenchSession { output_bytes: 10_000_000, ..create_session(1) };
    compare_cases(
        "Size of the last row",
        20,
        vec![create_session(1).into_case("small"), large_row_session.into_case("10 MB")],
    );
}

pub fn measure_pi_startup() {
    let prepare = |install_extension: fn(&Home)| {
        let mut home = Home::new();
        home.link_program("node", &which::which("node").unwrap());
        let provider = json!({ "baseUrl": "http://127.0.0.1:9", "api": "openai-completions", "apiKey": "dummy", "models": [{ "id": "m" }] });
        home.set_env("PI_OFFLINE", "1")
            .write_file(".pi/agent/models.json", json!({ "providers": { "mock": provider } }).to_string());
        install_extension(&home);
        // With no prompt, Pi starts a session, loads all extensions and exits.
        move || {
            (
                home.build_command(
                    format!("{REPOSITORY_ROOT}/node_modules/.bin/pi"),
                    &["--provider", "mock", "--model", "m", "--print"],
                ),
                String::new(),
            )
        }
    };
    let cases = vec![
        create_case("no extension", prepare(|_| ())),
        create_case(
            "an empty extension",
            prepare(|home| _ = home.write_file(".pi/agent/extensions/a.ts", "export default () => {};")),
        ),
        create_case("token-aware", prepare(|home| _ = home.run_cli(&["install", "pi"]).expect_success())),
    ];
    compare_cases("Pi start-up", 100, cases);
}
