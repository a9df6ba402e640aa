//! Runs a list of steps in a real host, and passes the recorded requests to the oracle.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::is_mod_disabled;
use super::responder::{BLOCKING_COMMAND, REMINDERS, Responder, Script};
use super::session::{Session, create_session};
use super::steps::{Interrupt, Step};
use super::tolerances::Circumstances;
use crate::agent::{Agent, Host};
use crate::delivery_oracle::{Purpose, Watch, find_violations, format_requests};
use crate::home::wait_until;

/// Exists while `BLOCKING_COMMAND` runs.
const TOOL_FLAG_PATH: &str = "tool-running";
/// Longer than the interval at which Claude Code writes its transcript.
const LOG_FLUSH_DELAY: Duration = Duration::from_millis(250);

/// Returns a report with the steps, the requests and the violations if there is a violation or the host fails.
pub fn run_steps(mut agent: Agent, case_name: &str, steps: &[Step]) -> Result<(), String> {
    let started = Instant::now();
    configure_host(&mut agent);
    let responder = install_responder(&agent);
    let outcome = catch_unwind(AssertUnwindSafe(|| execute_steps(&agent, &responder, steps)));
    let _ = std::fs::remove_file(agent.home.get_path(TOOL_FLAG_PATH));

    let requests = std::mem::take(&mut responder.lock().unwrap().requests);
    let watch = Watch {
        reminders: REMINDERS.map(|(percent, text)| (text.into(), agent.percent_to_tokens(percent))).into(),
        compaction_point: agent.get_compaction_point(),
    };
    let mut problems = Vec::from_iter(find_violations(&watch, &requests).iter().map(|it| format!("{it:?}")));
    if let Err(payload) = outcome {
        let message = payload.downcast_ref::<String>().map_or("see the panic above", String::as_str);
        problems.push(format!("the steps did not complete: {message}"));
    }
    let name = format!("{}{}-{case_name}", agent.host, if is_mod_disabled(&agent) { "-without-mod" } else { "" });
    println!("{name}: {} requests, {} problems, {:.1?}", requests.len(), problems.len(), started.elapsed());
    if problems.is_empty() {
        return Ok(());
    }
    let steps: String = steps.iter().map(|step| format!("{step:?}\n")).collect();
    let report = format!("\n=== {name}\n{steps}{}{}\n", format_requests(&watch, &requests), problems.join("\n"));
    if let Some(directory) = std::env::var_os("FAULT_KEEP") {
        save_failure(&agent, &Path::new(&directory).join(name), &report);
    }
    Err(report)
}

/// Sets short retry delays and the trace file, and installs `BLOCKING_COMMAND`.
fn configure_host(agent: &mut Agent) {
    let (trace_path, flag_path) = (agent.home.get_path("trace.log"), agent.home.get_path(TOOL_FLAG_PATH));
    agent.home.set_env("TOKEN_AWARE_LOG", trace_path.to_str().unwrap());
    let script = format!(": > {flag_path:?}\nwhile [ -e {flag_path:?} ]; do sleep 0.05; done");
    agent.home.write_script(BLOCKING_COMMAND, &script);
    match agent.host {
        Host::Pi => {
            crate::pi::add_extension(agent, "commands", "commands");
            let mut settings: Value = agent.home.read_file(".pi/agent/settings.json").parse().unwrap_or_default();
            settings["retry"] = json!({ "maxRetries": 2, "baseDelayMs": 10 });
            settings["compaction"] = json!({ "keepRecentTokens": 100 });
            agent.home.write_file(".pi/agent/settings.json", settings.to_string());
        }
        Host::ClaudeCode => {
            // The mock model serves only streaming requests.
            agent
                .home
                .set_env("CLAUDE_CODE_MAX_RETRIES", "2")
                .set_env("CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK", "1");
        }
        Host::Codex => {
            let config = agent.home.read_file(".codex/config.toml");
            let retries = "request_max_retries = 1\nstream_max_retries = 1\nwire_api";
            agent.home.write_file(".codex/config.toml", config.replace("wire_api", retries));
        }
        // OpenCode has no retry setting, and follows the `retry-after-ms` header.
        Host::OpenCode => {}
    }
}

fn install_responder(agent: &Agent) -> Arc<Mutex<Responder>> {
    let responder = Arc::new(Mutex::new(Responder {
        circumstances: Circumstances {
            host: agent.host,
            is_mod_disabled: is_mod_disabled(agent),
            is_new_fork: false,
            is_summary_refused: false,
        },
        tokens_per_percent: agent.percent_to_tokens(1),
        compaction_point: agent.get_compaction_point(),
        script: Script::default(),
        requests: Vec::new(),
        context_sizes: Vec::new(),
    }));
    let shared = Arc::clone(&responder);
    agent.model.state.lock().unwrap().responder =
        Some(Box::new(move |kind, body| shared.lock().unwrap().respond_to_request(kind, body)));
    responder
}

fn execute_steps(agent: &Agent, responder: &Mutex<Responder>, steps: &[Step]) {
    let mut session = create_session(agent);
    let (mut can_rewind, mut follows_final_answer) = (false, false);
    // OpenCode can spend a prompt on a queued compaction, so the last step is repeated if it gets no final answer.
    for (step_index, step) in steps.iter().chain(steps.last()).enumerate() {
        if step_index == steps.len() && responder.lock().unwrap().script.has_final_answer {
            break;
        }
        let first_request_index = responder.lock().unwrap().requests.len();
        match step {
            Step::Prompt(replies, faults) => {
                responder.lock().unwrap().script = Script {
                    replies: replies.clone().into(),
                    summary_faults: faults.clone().into(),
                    ..Script::default()
                };
                session.start_prompt(&format!("prompt number {step_index}"));
            }
            Step::Compact(faults) => {
                responder.lock().unwrap().script =
                    Script { summary_faults: faults.clone().into(), is_manual_compaction: true, ..Script::default() };
                session.start_compaction();
            }
            Step::Fork => {
                responder.lock().unwrap().circumstances.is_new_fork = true;
                session.fork_session();
            }
            Step::Rewind if can_rewind => session.rewind_prompt(),
            Step::Rewind => {}
            Step::Resume => session.kill_host(),
        }
        can_rewind = false;
        if matches!(step, Step::Prompt(..) | Step::Compact(_)) {
            let is_killed = finish_operation(agent, responder, session.as_mut());
            let responder = responder.lock().unwrap();
            let requests = &responder.requests[first_request_index..];
            let has_summary = requests.iter().any(|request| request.purpose != Purpose::Turn);
            // `--resume-session-at` needs a final answer with no compaction after it.
            let has_target = agent.host != Host::ClaudeCode || (follows_final_answer && !has_summary);
            can_rewind = matches!(step, Step::Prompt(..)) && !is_killed && has_target;
            follows_final_answer =
                responder.script.has_final_answer && requests.last().is_some_and(|it| it.purpose == Purpose::Turn);
        }
    }
    let has_final_answer = responder.lock().unwrap().script.has_final_answer;
    assert!(has_final_answer, "the last of {} steps got no final answer", steps.len());
}

/// Waits for the current operation to end, and sends the interrupt that its script asks for. Returns true if the host
/// was terminated by a signal.
fn finish_operation(agent: &Agent, responder: &Mutex<Responder>, session: &mut dyn Session) -> bool {
    let flag_path = agent.home.get_path(TOOL_FLAG_PATH);
    let mut interrupt = None;
    wait_until("the operation to end", || {
        let pending = responder.lock().unwrap().script.pending_interrupt;
        interrupt = pending.filter(|(_, waits_for_tool)| !waits_for_tool || flag_path.exists()).map(|(it, _)| it);
        interrupt.is_some() || session.has_finished()
    });
    match interrupt {
        None => return false,
        Some(Interrupt::Sigint) => session.interrupt_operation(),
        Some(Interrupt::Sigkill) => {
            std::thread::sleep(LOG_FLUSH_DELAY);
            session.kill_host();
        }
        Some(Interrupt::ImmediateSigkill) => session.kill_host(),
    }
    wait_until("the interrupted operation to end", || session.has_finished());
    // A host can start its tools in another process group, which no signal above has reached.
    let _ = std::fs::remove_file(flag_path);
    agent.model.state.lock().unwrap().stalled_requests.clear();
    interrupt != Some(Interrupt::Sigint) || matches!(agent.host, Host::Pi | Host::ClaudeCode)
}

/// Writes the report, the request bodies and the regular files of HOME to `directory`.
fn save_failure(agent: &Agent, directory: &Path, report: &str) {
    for path in agent.home.list_files("") {
        let copy = directory.join("home").join(path.strip_prefix(&agent.home.root).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        // A temporary file of the host can disappear during the copy.
        let _ = std::fs::copy(path, copy);
    }
    let requests = agent.take_run(Default::default()).requests;
    let rows =
        requests.iter().map(|(kind, body)| format!("{}\n", json!({ "kind": format!("{kind:?}"), "body": body })));
    std::fs::write(directory.join("requests.jsonl"), rows.collect::<String>()).unwrap();
    std::fs::write(directory.join("report.txt"), report).unwrap();
}
