//! Drives the user operations of a host's interface: prompt, rewind, fork and compact.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::agent::{Agent, Host, HostRun};
use crate::home::ChildGuard;
use crate::model::{RequestKind, Turn};
use crate::opencode::Server;

pub struct InteractiveSession<'a> {
    agent: &'a Agent,
    transport: Transport<'a>,
    prompt_count: usize,
    /// For each remaining prompt, the id that the host needs to rewind to before that prompt.
    rewind_targets: Vec<Value>,
    /// The rewind, and the fork below, that the next headless run applies first.
    pending_rewind: Option<Value>,
    is_fork_pending: bool,
}

enum Transport<'a> {
    /// Starts a new headless process for each operation.
    Headless,
    Codex(AppServer),
    OpenCode(Server<'a>),
}

impl<'a> InteractiveSession<'a> {
    pub fn start(agent: &'a Agent) -> Self {
        let transport = match agent.host {
            Host::Pi => {
                crate::pi::add_extension(agent, "commands", "commands");
                Transport::Headless
            }
            Host::ClaudeCode => Transport::Headless,
            Host::Codex => Transport::Codex(AppServer::start(agent)),
            Host::OpenCode => Transport::OpenCode(Server::start(agent)),
        };
        Self {
            agent,
            transport,
            prompt_count: 0,
            rewind_targets: Vec::new(),
            pending_rewind: None,
            is_fork_pending: false,
        }
    }

    /// The returned run contains every request since the previous prompt.
    pub fn send_prompt(&mut self, script: impl IntoIterator<Item = Turn>) -> HostRun {
        self.send_text(&format!("prompt-{}", self.prompt_count + 1), script)
    }

    pub fn send_text(&mut self, text: &str, script: impl IntoIterator<Item = Turn>) -> HostRun {
        self.prompt_count += 1;
        let agent = self.agent;
        let (run, rewind_target) = match &mut self.transport {
            Transport::OpenCode(server) => server.send_text("build", text, script),
            Transport::Codex(server) => {
                agent.model.state.lock().unwrap().main_turns = script.into_iter().collect();
                let turn = server.run_turn("turn/start", json!({ "input": [{ "type": "text", "text": text }] }));
                (agent.take_run(Default::default()), turn)
            }
            Transport::Headless => {
                let rewind_target = match agent.host {
                    Host::Pi => text.into(),
                    _ => self.pending_rewind.clone().unwrap_or_else(|| find_last_response_id(agent)),
                };
                let run = if self.prompt_count == 1 {
                    agent.run_with_arguments(&[text], script)
                } else {
                    self.resume_headless(text, script)
                };
                (run, rewind_target)
            }
        };
        self.rewind_targets.push(rewind_target);
        run
    }

    fn resume_headless(&mut self, text: &str, script: impl IntoIterator<Item = Turn>) -> HostRun {
        let (agent, rewind_target) = (self.agent, self.pending_rewind.take());
        let rewind_target = rewind_target.as_ref().and_then(Value::as_str);
        let (command, log) =
            (format!("/do-rewind {}", rewind_target.unwrap_or_default()), find_latest_transcript(agent));
        let mut arguments = match (rewind_target, agent.host) {
            (None, _) => vec!["--continue"],
            (Some(_), Host::Pi) => vec!["--continue", &command],
            (Some(row), _) => vec!["--resume", log.file_stem().unwrap().to_str().unwrap(), "--resume-session-at", row],
        };
        arguments.extend(std::mem::take(&mut self.is_fork_pending).then_some("--fork-session"));
        arguments.push(text);
        agent.run_with_arguments(&arguments, script)
    }

    /// Only in Claude Code and Codex.
    pub fn fork_session(&mut self) {
        match &mut self.transport {
            Transport::Codex(server) => server.open_thread("thread/fork", json!({ "excludeTurns": true })),
            _ => self.is_fork_pending = true,
        }
    }

    /// Only in Codex.
    pub fn run_review(&mut self, script: impl IntoIterator<Item = Turn>) -> HostRun {
        let Transport::Codex(server) = &mut self.transport else { panic!("only Codex supports /review") };
        self.agent.model.state.lock().unwrap().subagent_turns = script.into_iter().collect();
        let target = json!({ "type": "custom", "instructions": "review" });
        server.run_turn("review/start", json!({ "target": target, "delivery": "inline" }));
        self.agent.take_run(Default::default())
    }

    pub fn rewind_last_prompt(&mut self) {
        let rewind_target = self.rewind_targets.pop().unwrap();
        match &mut self.transport {
            Transport::Headless => self.pending_rewind = Some(rewind_target),
            Transport::Codex(server) => {
                drop(server.call_method("thread/revert", json!({ "beforeTurnId": rewind_target })))
            }
            Transport::OpenCode(server) => drop(server.post_json("/revert", json!({ "messageID": rewind_target }))),
        }
    }

    pub fn compact_session(&mut self) {
        match &mut self.transport {
            Transport::Headless => {
                let command = if self.agent.host == Host::Pi { "/do-compact" } else { "/compact" };
                let run = self.resume_headless(command, []);
                assert!(!run.filter_requests(RequestKind::Summary).is_empty(), "{:?}", run.output);
                let mut state = self.agent.model.state.lock().unwrap();
                state.requests = run.requests;
                // Pi exits with the error of its last response, even if that is from an earlier run.
                if !(self.agent.host == Host::Pi && state.is_failing) {
                    run.output.expect_success();
                }
            }
            Transport::Codex(server) => drop(server.run_turn("thread/compact/start", json!({}))),
            Transport::OpenCode(server) => {
                drop(server.post_json("/summarize", json!({ "providerID": "mock", "modelID": "small" })))
            }
        }
    }
}

/// The path of the most recently modified Claude Code transcript.
fn find_latest_transcript(agent: &Agent) -> PathBuf {
    let files = agent.home.list_files(".claude/projects").into_iter();
    let logs = files.filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
    logs.max_by_key(|log| log.metadata().unwrap().modified().unwrap()).unwrap_or_default()
}

/// The id of the newest response's row in Claude Code's transcript.
fn find_last_response_id(agent: &Agent) -> Value {
    let text = std::fs::read_to_string(find_latest_transcript(agent)).unwrap_or_default();
    let mut rows = text.lines().map(|line| line.parse::<Value>().unwrap());
    rows.rfind(|row| row["type"] == "assistant").unwrap_or_default()["uuid"].clone()
}

/// `codex app-server` with one thread, called with the same requests as the TUI sends.
struct AppServer {
    process: ChildGuard,
    lines: Lines<BufReader<ChildStdout>>,
    thread_id: Value,
}

impl AppServer {
    fn start(agent: &Agent) -> Self {
        let mut command = agent.home.build_command(agent.home.get_path("bin/codex"), &["app-server"]);
        let mut process =
            ChildGuard(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut server = Self { process, lines, thread_id: Value::Null };
        server.call_method(
            "initialize",
            json!({ "clientInfo": { "name": "test", "version": "1" }, "capabilities": { "experimentalApi": true } }),
        );
        server.open_thread("thread/start", json!({ "historyMode": "paginated" }));
        server
    }

    /// Calls `method` and switches to the thread that it creates.
    fn open_thread(&mut self, method: &str, mut params: Value) {
        (params["approvalPolicy"], params["config"]) = (json!("never"), json!({ "bypass_hook_trust": true }));
        self.thread_id = self.call_method(method, params)["thread"]["id"].clone();
    }

    fn call_method(&mut self, method: &str, mut params: Value) -> Value {
        if !self.thread_id.is_null() {
            params["threadId"] = self.thread_id.clone();
        }
        let request = json!({ "id": method, "method": method, "params": params });
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{request}").unwrap();
        let response = self.read_until(|message| message["id"] == method);
        assert!(response["error"].is_null(), "{response}");
        response["result"].clone()
    }

    /// Calls `method`, waits for the turn that it starts to complete, and returns the turn's id.
    fn run_turn(&mut self, method: &str, params: Value) -> Value {
        self.call_method(method, params);
        self.read_until(|message| message["method"] == "turn/completed")["params"]["turn"]["id"].clone()
    }

    fn read_until(&mut self, predicate: impl Fn(&Value) -> bool) -> Value {
        self.lines.by_ref().map(|line| line.unwrap().parse().unwrap()).find(predicate).unwrap()
    }
}
