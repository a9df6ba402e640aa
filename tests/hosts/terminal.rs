//! Runs each host's TUI in a pseudoterminal and asserts on the rendered screen.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize};
use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::wait_until;
use crate::model::*;

suite!(on pi, claude_code, codex, opencode: [agent_and_policy_text_cannot_inject_escape_sequences]);

const ROWS: u16 = 70;
const COLUMNS: u16 = 200;

pub struct Terminal {
    _pty: Box<dyn MasterPty>,
    host_process: Box<dyn Child>,
    input_writer: Arc<Mutex<Box<dyn Write + Send>>>,
    output: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    /// Starts the host with an initial prompt, skipping its onboarding dialogs.
    pub fn start(agent: &Agent, script: impl IntoIterator<Item = Turn>) -> Self {
        agent.model.state.lock().unwrap().main_turns = script.into_iter().collect();
        let project = agent.home.get_path("app").display().to_string();
        let prompt: &[&str] = match agent.host {
            Host::Pi => &["go"],
            Host::ClaudeCode => {
                let onboarding_state = json!({
                    "hasCompletedOnboarding": true,
                    "hasSeenAutoDefaultNudge": true,
                    "customApiKeyResponses": { "approved": ["dummy"] },
                    "projects": { project: { "hasTrustDialogAccepted": true } },
                });
                agent.home.write_file(".claude.json", onboarding_state.to_string());
                &["--verbose", "go"]
            }
            Host::Codex => {
                agent.home.append_to_file(
                    ".codex/config.toml",
                    &format!("\n[projects.'{project}']\ntrust_level = 'trusted'\n"),
                );
                &["--no-daemon", "go"]
            }
            Host::OpenCode => &["--prompt", "go"],
        };
        let mut command = CommandBuilder::new(agent.get_program_path());
        command.env_clear();
        agent.home.env.iter().for_each(|(name, value)| command.env(name, value));
        command.env("TERM", "xterm-256color");
        command.cwd(agent.home.get_path("app"));
        command.args([&agent.flags, prompt].concat());

        let pty = portable_pty::native_pty_system()
            .openpty(PtySize { rows: ROWS, cols: COLUMNS, ..PtySize::default() })
            .unwrap();
        let host_process = pty.slave.spawn_command(command).unwrap();
        let (mut output_reader, input_writer) =
            (pty.master.try_clone_reader().unwrap(), pty.master.take_writer().unwrap());
        let terminal = Self {
            _pty: pty.master,
            host_process,
            input_writer: Arc::new(input_writer.into()),
            output: Arc::default(),
        };
        let (input_writer, output) = (Arc::clone(&terminal.input_writer), Arc::clone(&terminal.output));
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 16];
            while let Ok(count @ 1..) = output_reader.read(&mut bytes) {
                // Reply to the cursor position query (`ESC [6n`), which the host blocks on.
                if bytes[..count].windows(4).any(|part| part == b"\x1b[6n") {
                    let _ = input_writer.lock().unwrap().write_all(b"\x1b[1;1R");
                }
                output.lock().unwrap().extend(&bytes[..count]);
            }
        });
        terminal
    }

    fn get_raw_output(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap()).into()
    }

    /// Hosts redraw incrementally, so the raw output is rendered through a terminal emulator.
    fn render_screen(&self) -> String {
        let mut terminal = vt100::Parser::new(ROWS.try_into().unwrap(), COLUMNS.try_into().unwrap(), 0);
        terminal.process(&self.output.lock().unwrap());
        terminal.screen().contents().replace('\u{a0}', " ")
    }

    pub fn wait_for_text(&self, text: &str) {
        wait_until(text, || self.render_screen().contains(text));
    }

    /// Sends `keys`, and waits until the screen contains `text`.
    pub fn send_keys(&self, keys: &str, text: &str) {
        self.input_writer.lock().unwrap().write_all(keys.as_bytes()).unwrap();
        self.wait_for_text(text);
    }

    /// Types `text` and Enter. A host takes keys in quick succession for a paste, so Enter is sent apart.
    pub fn submit_text(&self, text: &str) {
        self.send_keys(text, text.trim_start_matches('!'));
        for keys in ["", "\r"] {
            self.send_keys(keys, "");
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    }

    /// Resends `keys` until the screen contains `text`, for a dialog that ignores input just after it opens.
    pub fn send_keys_until(&self, keys: &str, text: &str) {
        wait_until(text, || {
            self.input_writer.lock().unwrap().write_all(keys.as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.render_screen().contains(text)
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.render_screen());
        }
        let _ = self.host_process.kill();
        let _ = self.host_process.wait();
    }
}

fn agent_and_policy_text_cannot_inject_escape_sequences(agent: Agent) {
    // An OSC 52 clipboard write, in its 7-bit and its C1 encoding.
    let payload = "\u{1b}]52;c;QVRUQUNL\u{7} \u{9d}52;c;QVRUQUNL\u{9c} end";
    agent.home.write_policy(&format!(
        "const TEXT = {}; fn format_footer(next) {{ TEXT }} fn format_status(reading) {{ TEXT }}
         fn on_crossing(c) {{ standard::on_crossing(c); tell_user(TEXT); }}",
        json!(payload)
    ));
    // OpenCode prints the string arguments of any plugin's tool unescaped, before a plugin can intercept them.
    let note = if agent.host == Host::OpenCode { "plain" } else { payload };
    let thresholds = json!([{ "percent": 1, "reminder": payload }, { "percent": 50, "reminder": payload }]);
    let terminal = Terminal::start(
        &agent,
        [
            make_tool_turn(
                agent.percent_to_tokens(10),
                [ToolCall::TokenAware("token_watch", json!({ "thresholds": thresholds, "note": note }))],
            ),
            make_status_turn(agent.percent_to_tokens(11)),
            make_tool_turn(
                agent.percent_to_tokens(12),
                [ToolCall::TokenAware("token_watch", json!({ "thresholds": [{ payload: 1 }] }))],
            ),
            make_large_turn(agent.percent_to_tokens(60)),
            make_large_turn(agent.percent_to_tokens(61)),
            make_echo_turn(agent.percent_to_tokens(98)),
            make_final_turn(agent.percent_to_tokens(10)),
        ],
    );
    terminal.wait_for_text("all done");
    let raw = terminal.get_raw_output();
    let injections = ["\u{1b}]52;c;QVRU", "\u{9d}52;c;QVRU"]
        .map(|start| raw.find(start).map(|at| &raw[raw.floor_char_boundary(at.saturating_sub(300))..at]));
    assert_eq!(injections, [None, None]);
    let run = agent.take_run(Default::default());
    assert_eq!(run.find_first_request(&format!("REMINDER: {payload}")), Some(4));
    assert_eq!(run.find_first_request(&format!("NOTE: {note}")), Some(6));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_footer_updates_after_crossing_and_rewind() {
    let agent = Agent::new(Host::ClaudeCode);
    let script = [
        make_watch_turn(20_000, json!([50, 75])),
        make_final_turn(21_000),
        make_final_turn(110_000),
        make_echo_turn(30_000),
        make_echo_turn(120_000),
        make_final_turn(121_000),
    ];
    let terminal = Terminal::start(&agent, script);
    terminal.wait_for_text("token watch: next 50%");
    // A real user sends the next prompt only after the turn has ended and been written to the transcript.
    terminal.wait_for_text("· done");
    agent.wait_for_transcript("all done");
    let submit_prompt = |prompt: &str, text: &str| {
        terminal.send_keys(prompt, prompt);
        terminal.send_keys("\r", text);
    };
    submit_prompt("second", "next 75%");
    submit_prompt("/rewind", "Restore the code");
    terminal.send_keys("\u{1b}[A", "  ❯ second");
    terminal.send_keys("\r", "Restore conversation");
    terminal.send_keys("\r", "next 50%");

    // The rewind restored the prompt to the input box and discarded the notice that was pending for it.
    agent.take_run(Default::default());
    terminal.send_keys("\r", "all done");
    wait_until("three requests", || agent.model.state.lock().unwrap().main_turns.is_empty());
    assert_eq!(agent.take_run(Default::default()).count_matches("Crossed 50%"), [0, 0, 1]);
}
