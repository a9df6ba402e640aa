//! Starts user operations without blocking, so that the runner can interrupt them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread::JoinHandle;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::process::HostProcess;
use crate::agent::{Agent, Host};
use crate::home::{TIMEOUT, wait_until};

pub trait Session {
    fn start_prompt(&mut self, text: &str);
    fn start_compaction(&mut self);
    fn has_finished(&mut self) -> bool;
    fn interrupt_operation(&mut self);
    /// Sends SIGKILL. The next operation resumes the session in a new process.
    fn kill_host(&mut self);
    fn fork_session(&mut self);
    /// Removes the previous operation, which is a prompt that has finished.
    fn rewind_prompt(&mut self);
}

pub fn create_session(agent: &Agent) -> Box<dyn Session + '_> {
    match agent.host {
        Host::Pi | Host::ClaudeCode => {
            Box::new(Headless { agent, process: None, is_fork_pending: false, is_rewind_pending: false, target: None })
        }
        Host::Codex => {
            Box::new(CodexServer { agent, process: None, thread_id: Value::Null, turn_id: Value::Null, offset: 0 })
        }
        Host::OpenCode => Box::new(OpenCodeServer { agent, server: None, session_path: None, operation: None }),
    }
}

/// Pi or Claude Code, with one process for each operation.
struct Headless<'a> {
    agent: &'a Agent,
    process: Option<HostProcess>,
    is_fork_pending: bool,
    is_rewind_pending: bool,
    /// The rewind target: the previous prompt in Pi, and the id of the response before it in Claude Code.
    target: Option<String>,
}

impl Headless<'_> {
    /// Returns the newest log that contains a response or a summary. A killed host can leave one without either.
    fn find_current_log(&self) -> Option<PathBuf> {
        let directory = if self.agent.host == Host::Pi { ".pi/agent/sessions" } else { ".claude/projects" };
        let is_resumable = |path: &PathBuf| {
            path.extension().is_some_and(|it| it == "jsonl")
                && std::fs::read_to_string(path).is_ok_and(|rows| rows.contains("marker_"))
        };
        let logs = self.agent.home.list_files(directory).into_iter().filter(is_resumable);
        logs.max_by_key(|log| log.metadata().unwrap().modified().unwrap())
    }
}

impl Session for Headless<'_> {
    fn start_prompt(&mut self, text: &str) {
        self.process = None;
        let (is_fork, is_rewind) =
            (std::mem::take(&mut self.is_fork_pending), std::mem::take(&mut self.is_rewind_pending));
        let rewind_target = self.target.take().filter(|_| is_rewind);
        let mut arguments = Vec::<String>::new();
        match self.find_current_log() {
            None => {}
            Some(log) if self.agent.host == Host::Pi => {
                arguments.extend([if is_fork { "--fork" } else { "--session" }.into(), log.display().to_string()]);
                arguments.extend(rewind_target.map(|prompt| format!("/do-rewind {prompt}")));
                self.target = Some(text.into());
            }
            Some(log) => {
                arguments.extend(["--resume".into(), log.file_stem().unwrap().display().to_string()]);
                arguments.extend(is_fork.then(|| "--fork-session".into()));
                arguments.extend(rewind_target.iter().map(|id| format!("--resume-session-at={id}")));
                let rows = std::fs::read_to_string(log).unwrap();
                let mut rows = rows.lines().filter_map(|line| line.parse::<Value>().ok());
                let last_response = rows.rfind(|row| row["type"] == "assistant").unwrap_or_default();
                self.target = rewind_target.or(last_response["uuid"].as_str().map(String::from));
            }
        }
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        let arguments = [&["--print"], &self.agent.flags[..], &arguments, &[text]].concat();
        self.process = Some(HostProcess::spawn(self.agent, &arguments, Stdio::null()));
    }

    fn start_compaction(&mut self) {
        self.start_prompt(if self.agent.host == Host::Pi { "/do-compact" } else { "/compact" });
    }

    fn has_finished(&mut self) -> bool {
        self.process.as_ref().is_none_or(HostProcess::has_exited)
    }

    fn interrupt_operation(&mut self) {
        self.process.as_ref().unwrap().send_signal(Signal::INT);
    }

    fn kill_host(&mut self) {
        self.process = None;
    }

    fn fork_session(&mut self) {
        self.is_fork_pending = true;
    }

    fn rewind_prompt(&mut self) {
        self.is_rewind_pending = true;
    }
}

/// `codex app-server`.
struct CodexServer<'a> {
    agent: &'a Agent,
    process: Option<HostProcess>,
    thread_id: Value,
    turn_id: Value,
    /// The number of lines in stdout when the current operation started.
    offset: usize,
}

impl CodexServer<'_> {
    fn start_if_stopped(&mut self) {
        if self.process.is_none() {
            self.process = Some(HostProcess::spawn(self.agent, &["app-server"], Stdio::piped()));
            let client = json!({ "name": "test", "version": "1" });
            self.call_method(
                "initialize",
                json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } }),
            );
            if self.thread_id.is_null() {
                self.open_thread("thread/start", json!({ "historyMode": "paginated" }));
            } else {
                self.open_thread("thread/resume", json!({ "excludeTurns": true }));
            }
        }
    }

    fn open_thread(&mut self, method: &str, mut params: Value) {
        (params["approvalPolicy"], params["config"]) = (json!("never"), json!({ "bypass_hook_trust": true }));
        self.thread_id = self.call_method(method, params)["thread"]["id"].clone();
    }

    fn call_method(&mut self, method: &str, mut params: Value) -> Value {
        if !self.thread_id.is_null() {
            params["threadId"] = self.thread_id.clone();
        }
        let process = self.process.as_mut().unwrap();
        let offset = process.read_lines().len();
        process.write_line(&json!({ "id": method, "method": method, "params": params }).to_string());
        let mut response = None;
        wait_until(method, || {
            response = self.find_message(offset, "id", method);
            response.is_some()
        });
        let response = response.unwrap();
        assert!(response["error"].is_null(), "{response}");
        response["result"].clone()
    }

    /// Returns the first message from line `offset` whose field `key` equals `value`.
    fn find_message(&self, offset: usize, key: &str, value: &str) -> Option<Value> {
        let lines = self.process.as_ref()?.read_lines().into_iter().skip(offset).filter(|line| line.contains(value));
        lines.filter_map(|line| line.parse::<Value>().ok()).find(|message| message[key] == value)
    }

    fn start_turn(&mut self, method: &str, params: Value) {
        self.start_if_stopped();
        self.offset = self.process.as_ref().unwrap().read_lines().len();
        self.call_method(method, params);
        wait_until("turn/started", || self.find_message(self.offset, "method", "turn/started").is_some());
        self.turn_id = self.find_message(self.offset, "method", "turn/started").unwrap()["params"]["turn"]["id"].take();
    }
}

impl Session for CodexServer<'_> {
    fn start_prompt(&mut self, text: &str) {
        self.start_turn("turn/start", json!({ "input": [{ "type": "text", "text": text }] }));
    }

    fn start_compaction(&mut self) {
        self.start_turn("thread/compact/start", json!({}));
    }

    fn has_finished(&mut self) -> bool {
        self.process.is_none() || self.find_message(self.offset, "method", "turn/completed").is_some()
    }

    fn interrupt_operation(&mut self) {
        self.call_method("turn/interrupt", json!({ "turnId": self.turn_id }));
    }

    fn kill_host(&mut self) {
        self.process = None;
    }

    fn fork_session(&mut self) {
        self.start_if_stopped();
        self.open_thread("thread/fork", json!({ "excludeTurns": true }));
    }

    fn rewind_prompt(&mut self) {
        self.call_method("thread/revert", json!({ "beforeTurnId": self.turn_id }));
    }
}

/// `opencode serve`.
struct OpenCodeServer<'a> {
    agent: &'a Agent,
    /// The process and its loopback address.
    server: Option<(HostProcess, String)>,
    session_path: Option<String>,
    operation: Option<JoinHandle<Option<Value>>>,
}

impl OpenCodeServer<'_> {
    /// Posts `body` to `path` under the session's URL. Starts the server and creates the session if necessary.
    fn start_request(&mut self, path: &str, body: Value) -> JoinHandle<Option<Value>> {
        let (_, address) = self.server.get_or_insert_with(|| {
            let process = HostProcess::spawn(self.agent, &["serve", "--port", "0"], Stdio::null());
            let find_address =
                || process.read_lines().iter().find_map(|line| Some(line.split_once("http://")?.1.into()));
            wait_until("the server's address", || find_address().is_some());
            let address: String = find_address().unwrap();
            (process, address)
        });
        let session_path =
            self.session_path.get_or_insert_with(|| format_session_path(post_json(address, "/session", &json!({}))));
        let (address, path) = (address.clone(), format!("{session_path}{path}"));
        std::thread::spawn(move || post_json(&address, &path, &body))
    }
}

impl Session for OpenCodeServer<'_> {
    fn start_prompt(&mut self, text: &str) {
        let body = json!({ "agent": "build", "parts": [{ "type": "text", "text": text }] });
        self.operation = Some(self.start_request("/message", body));
    }

    fn start_compaction(&mut self) {
        self.operation = Some(self.start_request("/summarize", json!({ "providerID": "mock", "modelID": "small" })));
    }

    fn has_finished(&mut self) -> bool {
        self.operation.as_ref().is_none_or(JoinHandle::is_finished)
    }

    fn interrupt_operation(&mut self) {
        self.start_request("/abort", json!({})).join().unwrap().expect("/abort failed");
    }

    fn kill_host(&mut self) {
        (self.server, self.operation) = (None, None);
    }

    fn fork_session(&mut self) {
        self.session_path = Some(format_session_path(self.start_request("/fork", json!({})).join().unwrap()));
    }

    fn rewind_prompt(&mut self) {
        let response = self.operation.take().unwrap().join().unwrap().expect("/message failed");
        let body = json!({ "messageID": response["info"]["parentID"] });
        self.start_request("/revert", body).join().unwrap().expect("/revert failed");
    }
}

fn format_session_path(session: Option<Value>) -> String {
    format!("/session/{}", session.expect("no session was created")["id"].as_str().unwrap())
}

/// Returns the response's body, or `None` if the connection fails or the status is not 200.
fn post_json(address: &str, path: &str, body: &Value) -> Option<Value> {
    let (mut stream, body) = (TcpStream::connect(address).ok()?, body.to_string());
    stream.set_read_timeout(Some(TIMEOUT)).ok()?;
    let headers = format!("host: {address}\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    stream
        .write_all(format!("POST {path} HTTP/1.0\r\n{headers}\r\nconnection: close\r\n\r\n{body}").as_bytes())
        .ok()?;
    // The server can keep the connection open, so the response ends when its body is valid JSON.
    let (mut response, mut buffer) = (Vec::new(), [0; 16_384]);
    loop {
        let length = stream.read(&mut buffer).ok().filter(|length| *length > 0)?;
        response.extend(&buffer[..length]);
        if let Some((head, body)) = String::from_utf8_lossy(&response).split_once("\r\n\r\n") {
            if head.split(' ').nth(1) != Some("200") {
                return None;
            }
            if let Ok(value) = body.parse() {
                return Some(value);
            }
        }
    }
}
