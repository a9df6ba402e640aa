//! `session export` carries a task to another host, and over `/clear`.

use crate::agent::{Agent, Host};
use crate::home::assert_contains;
use crate::interactive::InteractiveSession;
use crate::model::*;
use crate::restore::{EDITED_PATH, RULE, finish_script, get_own_text, get_request_text, make_cycle, make_edit_turn};
use crate::terminal::Terminal;

suite!(on pi, claude_code, codex, opencode: [export_carries_task_into_next_host]);

const RESTORED_PIN: &str = "They still apply:\n> use tabs";

fn export_carries_task_into_next_host(source: Agent) {
    let mut session = InteractiveSession::start(&source);
    let turns = vec![make_edit_turn(&source), make_note_turn(21_000, "next: the tests")];
    session.send_text(RULE, finish_script(&source, turns));
    session.send_text("pin: use tabs", finish_script(&source, Vec::new()));
    let export = source.home.run_cli(&["session", "export"]).expect_success();

    let hosts = [Host::Pi, Host::ClaudeCode, Host::Codex, Host::OpenCode, Host::Pi];
    let target = Agent::new(hosts[hosts.iter().position(|host| *host == source.host).unwrap() + 1]);
    let run = target.run_with_arguments(&[&export], finish_script(&target, make_cycle(&target)));
    for part in [RULE, EDITED_PATH, "> next: the tests", "> use tabs"] {
        assert_contains(&get_request_text(&run, 0), part);
    }
    assert_contains(&get_own_text(&get_request_text(&run, 3)), RESTORED_PIN);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn shell_escape_carries_pins_over_clear() {
    for (host, clear_command) in [(Host::ClaudeCode, "/clear"), (Host::Codex, "/new")] {
        let agent = Agent::new(host);
        let make_answer = |text: &str| Turn { text: text.into(), ..make_final_turn(20_000) };
        let terminal = Terminal::start(&agent, ["first answer", "second answer"].map(make_answer));
        terminal.wait_for_text("first answer");
        terminal.submit_text("pin: use tabs");
        terminal.wait_for_text("second answer");
        terminal.submit_text(clear_command);

        agent.take_run(Default::default());
        let turns = [make_cycle(&agent), vec![make_answer("final answer")]].concat();
        agent.model.state.lock().unwrap().main_turns = turns.into();
        // A login shell resets PATH.
        terminal.submit_text("!~/bin/token-aware session export");
        // Claude Code sends a command's output at once.
        if host == Host::Codex {
            terminal.wait_for_text("Task handoff");
            terminal.submit_text("continue");
        }
        terminal.wait_for_text("final answer");
        assert_contains(&get_own_text(&get_request_text(&agent.take_run(Default::default()), 3)), RESTORED_PIN);
    }
}
