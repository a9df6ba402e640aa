//! A mock model server on loopback that returns scripted responses and records every request.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use crate::wire;

const FAILURE_MESSAGE: &str = "this request has failed";
const OVERFLOW_MESSAGE: &str = "prompt is too long: 210000 tokens > 200000 maximum";

pub const SUBAGENT_TASK: &str = "survey the parser and leave generated code alone";

/// One response: the context size that it reports, and the tools that it calls.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub tokens: u64,
    pub calls: Vec<ToolCall>,
    pub text: String,
    /// If set, the request is rejected with HTTP 400 and this message.
    pub error_message: Option<&'static str>,
    /// Bytes of encrypted reasoning, in Codex.
    pub reasoning_bytes: usize,
    /// Simulates a gateway in Claude Code: all responses share one id, and `message_start` reports this count.
    /// The actual count, `tokens`, follows 150 ms later in `message_delta`.
    pub gateway_initial_tokens: Option<u64>,
    pub transport_fault: Option<TransportFault>,
}

#[derive(Clone, Copy, Debug)]
pub enum TransportFault {
    /// An error response with this HTTP status, which asks for an immediate retry.
    Status(u16),
    /// The context overflow error in the format of the requested API.
    Overflow,
    /// The stream fails before its first content block is complete.
    TruncatedStream,
    /// The request is stored in `ModelState::stalled_requests` and gets no response.
    Stall,
}

/// Computes the response to a request from its kind and body.
pub type Responder = Box<dyn FnMut(RequestKind, &Value) -> Turn + Send>;

#[derive(Clone, Debug)]
pub enum ToolCall {
    Shell(String),
    /// Only in Claude Code.
    Read(std::path::PathBuf),
    Write(std::path::PathBuf),
    TokenAware(&'static str, Value),
    /// One of the host's own tools.
    HostBuiltin(&'static str, Value),
    Subagent,
    AwaitSubagent,
}

pub fn make_tool_turn(tokens: u64, calls: impl Into<Vec<ToolCall>>) -> Turn {
    Turn { tokens, calls: calls.into(), ..Turn::default() }
}

pub fn make_shell_turn(tokens: u64, command: &str) -> Turn {
    make_tool_turn(tokens, [ToolCall::Shell(command.into())])
}

pub fn make_echo_turn(tokens: u64) -> Turn {
    make_shell_turn(tokens, "echo a")
}

/// A turn with enough text that Pi can compact the conversation.
pub fn make_large_turn(tokens: u64) -> Turn {
    Turn { text: "lorem ipsum ".repeat(8_000), ..make_echo_turn(tokens) }
}

pub fn make_watch_turn(tokens: u64, thresholds: Value) -> Turn {
    make_tool_turn(tokens, [ToolCall::TokenAware("token_watch", json!({ "thresholds": thresholds }))])
}

pub fn make_note_turn(tokens: u64, text: &str) -> Turn {
    make_tool_turn(tokens, [ToolCall::TokenAware("token_watch", json!({ "note": text }))])
}

pub fn make_status_turn(tokens: u64) -> Turn {
    make_tool_turn(tokens, [ToolCall::TokenAware("token_status", json!({}))])
}

pub fn make_final_turn(tokens: u64) -> Turn {
    Turn { tokens, text: "all done".into(), ..Turn::default() }
}

pub fn make_overflow_turn() -> Turn {
    Turn { error_message: Some(OVERFLOW_MESSAGE), ..Turn::default() }
}

/// The error is also returned for each retry by the host, so this turn must be the last in its script.
pub fn make_error_turn() -> Turn {
    Turn { error_message: Some(FAILURE_MESSAGE), ..Turn::default() }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestKind {
    Main,
    Subagent,
    Summary,
    Other,
}

#[derive(Default)]
pub struct ModelState {
    pub main_turns: VecDeque<Turn>,
    pub subagent_turns: VecDeque<Turn>,
    pub summary_turns: VecDeque<Turn>,
    pub requests: Vec<(RequestKind, Value)>,
    /// The time at which each request of the main conversation was fully read.
    pub request_times: Vec<Instant>,
    response_count: usize,
    pub is_failing: bool,
    /// If set, it replaces the scripted turns.
    pub responder: Option<Responder>,
    pub stalled_requests: Vec<tiny_http::Request>,
}

pub struct MockModel {
    server: Arc<Server>,
    pub state: Arc<Mutex<ModelState>>,
}

impl MockModel {
    pub fn start() -> Self {
        let model = Self { server: Arc::new(Server::http("127.0.0.1:0").unwrap()), state: Arc::default() };
        let (server, state) = (Arc::clone(&model.server), Arc::clone(&model.state));
        std::thread::spawn(move || server.incoming_requests().for_each(|request| handle_request(request, &state)));
        model
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn handle_request(mut request: tiny_http::Request, state: &Mutex<ModelState>) {
    let body: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    if body["stream"] != true {
        return drop(request.respond(Response::from_string("{}").with_status_code(404)));
    }
    let headers: String = request.headers().iter().map(|header| format!("{header}\n").to_lowercase()).collect();
    let kind = wire::classify_request(request.url(), &headers, &body);
    let mut state = state.lock().unwrap();
    let turn = match kind {
        _ if state.responder.is_some() => state.responder.as_mut().map(|respond| respond(kind, &body)),
        RequestKind::Main => {
            let turn = state.main_turns.pop_front().or_else(|| state.is_failing.then(make_error_turn));
            state.is_failing = turn.as_ref().is_some_and(|turn| turn.error_message == Some(FAILURE_MESSAGE));
            turn
        }
        RequestKind::Subagent => state.subagent_turns.pop_front(),
        RequestKind::Summary => state.summary_turns.pop_front(),
        RequestKind::Other => None,
    };
    let turn = turn.unwrap_or(Turn { text: "<summary>unscripted</summary>".into(), ..make_final_turn(5_000) });
    state.response_count += 1;
    state.request_times.extend((kind == RequestKind::Main).then(Instant::now));
    let model = body["model"].clone();
    state.requests.push((kind, body));
    match turn.transport_fault {
        Some(TransportFault::Stall) => return state.stalled_requests.push(request),
        Some(fault) => {
            let events = wire::format_event_stream(request.url(), &turn, state.response_count, &model);
            return send_fault(request, fault, &events);
        }
        None => {}
    }
    if let Some(message) = turn.error_message {
        let json = Header::from_bytes("content-type", "application/json").unwrap();
        return drop(
            request.respond(
                Response::from_string(wire::format_error_body(message)).with_header(json).with_status_code(400),
            ),
        );
    }
    let events = wire::format_event_stream(request.url(), &turn, state.response_count, &model);
    let delayed_offset = events.rfind("event: message_delta").filter(|_| turn.gateway_initial_tokens.is_some());
    let (immediate_events, delayed_events) = events.split_at(delayed_offset.unwrap_or(events.len()));
    // Serialized manually, so that the headers and the events are sent in one packet.
    let head = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}\r\n{}\r\n",
        events.len(),
        wire::format_rate_limit_headers()
    );
    let mut stream = request.into_writer();
    let _ = stream.write_all((head + immediate_events).as_bytes()).and_then(|()| stream.flush());
    if !delayed_events.is_empty() {
        std::thread::sleep(Duration::from_millis(150));
        let _ = stream.write_all(delayed_events.as_bytes()).and_then(|()| stream.flush());
    }
}

/// Responds to `request` with `fault`. `events` is the complete stream, which `TruncatedStream` sends a prefix of.
fn send_fault(request: tiny_http::Request, fault: TransportFault, events: &str) {
    let (status, content_type, body) = match fault {
        TransportFault::Overflow if request.url().contains("/responses") => {
            (200, "text/event-stream", wire::format_responses_overflow_event())
        }
        TransportFault::Overflow => (400, "application/json", wire::format_error_body(OVERFLOW_MESSAGE)),
        TransportFault::Status(status) => (status, "application/json", wire::format_status_error_body(status)),
        TransportFault::TruncatedStream | TransportFault::Stall => {
            let prefix = wire::truncate_event_stream(events);
            let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
            let mut stream = request.into_writer();
            let _ = write!(stream, "{head}{:x}\r\n{prefix}\r\n", prefix.len()).and_then(|()| stream.flush());
            // tiny_http cannot close the socket, so an invalid chunk size causes the client's transport error.
            std::thread::sleep(Duration::from_millis(30));
            return drop(stream.write_all(b"truncated\r\n").and_then(|()| stream.flush()));
        }
    };
    let mut response = Response::from_string(body).with_status_code(status);
    for (name, value) in [("content-type", content_type), ("retry-after-ms", "10"), ("retry-after", "0")] {
        response.add_header(Header::from_bytes(name, value).unwrap());
    }
    drop(request.respond(response));
}
