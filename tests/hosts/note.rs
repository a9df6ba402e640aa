//! The note is delivered after every compaction, on every host.

use crate::agent::{Agent, Host, HostRun};
use crate::home::assert_contains;
use crate::interactive::InteractiveSession;
use crate::model::*;

suite!(on every host:
    note_survives_three_compactions_with_failing_policy,
    rewind_restores_previous_note_and_manual_compaction_delivers_it,
    note_persists_per_session_and_fork_across_resume,
    note_works_in_read_only_mode,
    max_length_note_is_delivered_and_oversized_note_is_rejected,
    handoff_policy_requests_note_before_compaction,
    checkpoint_policy_compacts_or_notifies_user_after_note_is_saved,
);

const PLAN: &str = "Goal: port the \"lexer\" é🙂\r\n\n  Done: ${1} `2`\t\\n. Next: 3";

/// Turns that end in an automatic compaction. The first two give Pi enough text to compact.
fn make_compaction_cycle(agent: &Agent) -> [Turn; 3] {
    [
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(21)),
        make_echo_turn(agent.get_compaction_point() + 1_000),
    ]
}

/// Asserts that `run` has `compaction_count` compactions, each directly followed by a message ending in note `text`.
#[track_caller]
fn assert_note_delivered(run: &HostRun, text: &str, compaction_count: usize) {
    let requests = run.find_post_compaction_indices(RequestKind::Main);
    assert_eq!(requests.len(), compaction_count, "{:?}", run.output);
    for index in requests {
        let message = run.find_message(index, "Context compacted");
        let (_, suffix) = message.rsplit_once("Context compacted").unwrap();
        let (_, delivered_note) = suffix.split_once(" ago | NOTE: ").unwrap_or_else(|| panic!("{message}"));
        assert_eq!(delivered_note.split("\n</token-aware>").next(), Some(text));
    }
}

fn note_survives_three_compactions_with_failing_policy(agent: Agent) {
    agent
        .home
        .write_policy("fn on_compaction(c) { loop {} } fn format_note(note) { note.txt } fn on_note(note) { throw 1 }");
    let cycles = (0..3).flat_map(|_| make_compaction_cycle(&agent));
    let run = agent.run_script(
        [make_note_turn(agent.percent_to_tokens(10), PLAN)]
            .into_iter()
            .chain(cycles)
            .chain([make_final_turn(agent.percent_to_tokens(10))]),
    );
    assert_contains(
        &run.find_message(1, "Start watch"),
        "\nNote saved (60 bytes). It is played back after each compaction.",
    );
    assert_note_delivered(&run, PLAN, 3);
    assert_contains(&run.find_message(4, "NOTE: "), "\nSaved 3 turns ago | NOTE: ");
}

fn rewind_restores_previous_note_and_manual_compaction_delivers_it(agent: Agent) {
    let mut session = InteractiveSession::start(&agent);
    session.send_prompt([
        make_note_turn(agent.percent_to_tokens(10), PLAN),
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(21)),
        make_final_turn(agent.percent_to_tokens(22)),
    ]);
    session.send_prompt([
        make_note_turn(agent.percent_to_tokens(23), "a plan that is taken back"),
        make_final_turn(agent.percent_to_tokens(24)),
    ]);
    session.rewind_last_prompt();
    session.send_prompt([make_status_turn(agent.percent_to_tokens(23)), make_final_turn(agent.percent_to_tokens(24))]);
    session.compact_session();
    assert_note_delivered(&session.send_prompt([make_final_turn(agent.percent_to_tokens(10))]), PLAN, 1);
}

fn note_persists_per_session_and_fork_across_resume(agent: Agent) {
    agent
        .run_script([make_note_turn(agent.percent_to_tokens(10), PLAN), make_final_turn(agent.percent_to_tokens(11))])
        .output
        .expect_success();
    let first = agent.find_first_session_id();
    let build_script = |start: Vec<Turn>| {
        start.into_iter().chain(make_compaction_cycle(&agent)).chain([make_final_turn(agent.percent_to_tokens(10))])
    };
    assert_note_delivered(
        &agent.run_script(build_script(vec![make_note_turn(agent.percent_to_tokens(10), "the second session's")])),
        "the second session's",
        1,
    );

    let (fork, resume) = agent.build_fork_and_resume_arguments(&first);
    let run = agent.run_with_arguments(&fork, build_script(vec![]));
    assert_note_delivered(&run, PLAN, 1);
    agent
        .run_with_arguments(
            &fork,
            [make_note_turn(agent.percent_to_tokens(12), "the fork's"), make_final_turn(agent.percent_to_tokens(13))],
        )
        .output
        .expect_success();
    assert_note_delivered(&agent.run_with_arguments(&resume, build_script(vec![])), PLAN, 1);
    assert_eq!(agent.home.list_files("app"), Vec::<std::path::PathBuf>::new());
}

fn note_works_in_read_only_mode(mut agent: Agent) {
    agent.flags.extend(match agent.host {
        Host::Pi => ["--tools", "read,token_watch,token_status"],
        Host::ClaudeCode => ["--permission-mode", "plan"],
        Host::Codex => ["--sandbox", "read-only"],
        Host::OpenCode => ["--agent", "plan"],
    });
    let reads = make_compaction_cycle(&agent).map(|turn| Turn { calls: make_status_turn(0).calls, ..turn });
    assert_note_delivered(
        &agent.run_script(
            [make_note_turn(agent.percent_to_tokens(10), PLAN)]
                .into_iter()
                .chain(reads)
                .chain([make_final_turn(agent.percent_to_tokens(10))]),
        ),
        PLAN,
        1,
    );
}

fn max_length_note_is_delivered_and_oversized_note_is_rejected(agent: Agent) {
    let longest: String =
        (0..2_000).map(|number| format!("é {number:04}\n")).collect::<String>().replace("1999\n", "1999.");
    let start = [
        make_note_turn(agent.percent_to_tokens(10), &longest),
        make_note_turn(agent.percent_to_tokens(11), &format!("{longest}!")),
    ];
    let run = agent.run_script(
        start
            .into_iter()
            .chain(make_compaction_cycle(&agent))
            .chain([make_echo_turn(agent.percent_to_tokens(10)), make_final_turn(agent.percent_to_tokens(11))]),
    );
    assert_eq!(
        ["Note saved (16000 bytes)", "`note` has 16001 bytes"].map(|text| run.find_first_request(text)),
        [Some(1), Some(2)]
    );
    if agent.host != Host::ClaudeCode {
        return assert_note_delivered(&run, &longest, 1);
    }
    // There a hook can add 10,000 bytes, so two hooks of the same request each carry a part.
    let request = run.extract_texts(RequestKind::Main)[5].concat();
    let parts = request.split("<token-aware>").filter_map(|it| it.split_once('\n')?.1.split_once("\n</token-aware>"));
    assert!(parts.map(|(body, _)| body).collect::<String>().ends_with(&format!(" ago | NOTE: {longest}")), "{request}");
}

fn handoff_policy_requests_note_before_compaction(mut agent: Agent) {
    agent.home.set_env("TOKEN_AWARE_POLICY", "handoff");
    let subtract_from_compaction_point = |tokens: u64| agent.get_compaction_point() - tokens;
    let run = agent.run_script([
        make_large_turn(subtract_from_compaction_point(26_000)),
        make_large_turn(subtract_from_compaction_point(25_000)),
        make_echo_turn(subtract_from_compaction_point(24_000)),
        make_echo_turn(subtract_from_compaction_point(5_000)),
        make_note_turn(subtract_from_compaction_point(4_000), PLAN),
        make_echo_turn(agent.get_compaction_point() + 500),
        make_final_turn(agent.percent_to_tokens(10)),
    ]);
    assert_eq!(run.count_matches("Call token_watch with a `note`")[..6], [0, 0, 0, 0, 1, 1]);
    assert_note_delivered(&run, PLAN, 1);
    assert_contains(&run.find_message(6, "NOTE: "), "Saved 1 turn ago");
}

fn checkpoint_policy_compacts_or_notifies_user_after_note_is_saved(mut agent: Agent) {
    agent.home.set_env("TOKEN_AWARE_POLICY", "checkpoint");
    let has_mod = agent.home.read_file(crate::agent::MOD_PATH).contains("register");
    if agent.host == Host::ClaudeCode {
        agent.flags.extend(["--output-format", "stream-json", "--verbose"]);
    }
    let run = agent.run_script([
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(60)),
        make_note_turn(agent.percent_to_tokens(61), PLAN),
        make_echo_turn(agent.percent_to_tokens(if agent.host == Host::Pi || has_mod { 10 } else { 62 })),
        make_final_turn(agent.percent_to_tokens(12)),
    ]);
    assert_eq!(run.find_first_request("At the next good stopping point"), Some(2));
    match agent.host {
        Host::ClaudeCode if !has_mod => assert_contains(&run.output.stdout, "a good time for /compact"),
        Host::Pi | Host::OpenCode | Host::ClaudeCode => assert_note_delivered(&run, PLAN, 1),
        Host::Codex => assert!(run.filter_requests(RequestKind::Summary).is_empty()),
    }
    assert_contains(&run.output.expect_success(), "all done");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn subagent_has_separate_note() {
    for host in [Host::ClaudeCode, Host::Codex, Host::OpenCode] {
        let agent = Agent::new(host);
        let subagent_turns = [
            make_note_turn(agent.percent_to_tokens(5), "the child's"),
            make_echo_turn(agent.percent_to_tokens(6)),
            make_echo_turn(agent.get_compaction_point() + 1_000),
            make_echo_turn(agent.percent_to_tokens(10)),
        ];
        agent.model.state.lock().unwrap().subagent_turns =
            subagent_turns.into_iter().chain([make_final_turn(agent.percent_to_tokens(11))]).collect();
        let wait_turn = if host == Host::Codex {
            make_tool_turn(agent.percent_to_tokens(12), [ToolCall::AwaitSubagent])
        } else {
            make_echo_turn(agent.percent_to_tokens(12))
        };
        let run = agent.run_script([
            make_note_turn(agent.percent_to_tokens(10), PLAN),
            make_tool_turn(agent.percent_to_tokens(11), [ToolCall::Subagent]),
            wait_turn,
            make_final_turn(agent.percent_to_tokens(13)),
        ]);
        // Codex runs no hook that can add text between a subagent's compaction and its next tool call.
        let initial_count = usize::from(host != Host::Codex);
        assert_eq!(
            run.count_matches_in(RequestKind::Subagent, "NOTE: the child's"),
            [0, 0, 0, initial_count, 1],
            "{host}"
        );
        assert_eq!(
            (run.find_first_request("NOTE: "), run.count_matches_in(RequestKind::Subagent, "lexer")),
            (None, vec![0; 5]),
            "{host}"
        );
    }
}
