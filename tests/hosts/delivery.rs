//! The delivery guarantees, as one suite for every host.

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::assert_contains;
use crate::model::*;

suite!(on every host:
    notice_is_in_next_request_and_adds_no_request,
    simultaneous_crossings_share_message_and_do_not_refire_after_decrease,
    notice_on_final_response_is_deferred_to_next_prompt,
    last_call_precedes_compaction_by_two_turns,
    unpredicted_compaction_delivers_all_reminders_and_rearms_milestones,
    invalid_call_preserves_watch_and_valid_call_replaces_it,
    fork_and_parent_fire_milestones_independently,
    sessions_in_same_directory_are_isolated,
    parallel_tool_calls_produce_one_notice,
    max_length_reminder_is_not_truncated,
    status_without_watch_writes_no_files,
    policy_starts_watch_and_wakes_agent_at_most_three_times,
    failing_policy_does_not_delay_reminder,
    status_command_reads_session_snapshot,
    report_finds_host_log_and_deduplicates_fork_history,
    uninstall_removes_tools,
);

fn notice_is_in_next_request_and_adds_no_request(agent: Agent) {
    let reminder = "run `make` \"now\" ${x} \\n 100% é🙂";
    let thresholds = json!([{ "percent": 50, "reminder": reminder }]);
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), thresholds),
        make_echo_turn(agent.percent_to_tokens(49)),
        make_echo_turn(agent.percent_to_tokens(50)),
        make_echo_turn(agent.percent_to_tokens(51)),
        make_final_turn(agent.percent_to_tokens(52)),
    ]);
    assert_contains(&run.find_message(1, "Start watch"), "Start watch: 10% (");
    assert_eq!(run.count_matches("Crossed 50%: 50% ("), [0, 0, 0, 1, 1]);
    let message = run.find_message(3, "Crossed");
    assert!(message.lines().any(|line| line.ends_with(&format!(" | REMINDER: {reminder}"))), "{message}");
    for pair in run.extract_texts(RequestKind::Main).windows(2) {
        assert!(pair[1].starts_with(&pair[0]), "an earlier message was changed");
    }
    assert_contains(&run.output.expect_success(), "all done");
}

fn simultaneous_crossings_share_message_and_do_not_refire_after_decrease(agent: Agent) {
    let script = [
        make_watch_turn(agent.percent_to_tokens(10), json!([40, "20%", { "percent": "30" }])),
        make_echo_turn(agent.percent_to_tokens(45)),
        make_echo_turn(agent.percent_to_tokens(35)),
        make_echo_turn(agent.percent_to_tokens(46)),
        make_final_turn(agent.percent_to_tokens(46)),
    ];
    let run = agent.run_script(script);
    let message = run.find_message(2, "Crossed");
    let offsets = ["Crossed 20%", "\nCrossed 30%", "\nCrossed 40%"].map(|line| message.find(line).unwrap());
    assert!(offsets.is_sorted(), "{message}");
    assert_eq!(run.count_matches("Crossed "), [0, 0, 3, 3, 3]);
}

fn notice_on_final_response_is_deferred_to_next_prompt(agent: Agent) {
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([30, { "percent": 60, "reminder": "later" }])),
        make_final_turn(agent.percent_to_tokens(31)),
    ]);
    assert_eq!(run.count_matches("Crossed "), [0, 0]);
    assert_contains(&run.output.expect_success(), "all done");
    let run = agent.resume_session([
        make_echo_turn(agent.percent_to_tokens(35)),
        make_echo_turn(agent.percent_to_tokens(61)),
        make_final_turn(agent.percent_to_tokens(62)),
    ]);
    assert_eq!(run.count_matches("Crossed 30%"), [1, 1, 1]);
    assert_eq!(run.count_matches("REMINDER: later"), [0, 0, 1]);
}

fn last_call_precedes_compaction_by_two_turns(agent: Agent) {
    let start = agent.get_compaction_point() - 19_000;
    let initial_turns = [
        Turn {
            text: make_large_turn(0).text,
            ..make_watch_turn(start, json!([{ "percent": 99, "reminder": "prepare to terminate" }]))
        },
        make_large_turn(start + 500),
    ];
    let increasing_turns = (1..=10).map(|turn| make_echo_turn(start + 2_000 * turn));
    let run = agent.run_script(
        initial_turns.into_iter().chain(increasing_turns).chain([make_final_turn(agent.percent_to_tokens(15))]),
    );
    assert_contains(&run.find_message(1, "Start watch"), "so 99% will be called early");
    let (last_call_index, compaction_index) =
        (run.find_first_request("Compaction near").unwrap(), run.find_first_request("Context compacted").unwrap());
    assert!(
        last_call_index + 2 <= compaction_index && compaction_index == 12,
        "last call in request {last_call_index}, compaction in {compaction_index}"
    );
    assert_contains(
        &run.find_message(last_call_index, "Compaction near"),
        "99% will not be reached | REMINDER: prepare to terminate",
    );
    assert_eq!(run.count_matches("Compaction near")[compaction_index - 1], 1);
    assert_eq!(run.find_first_request("Missed 99%"), None);
}

fn unpredicted_compaction_delivers_all_reminders_and_rearms_milestones(agent: Agent) {
    let thresholds = json!([{ "percent": 5, "reminder": "re-read" }, 8, { "percent": 50, "reminder": "half" }, { "percent": 99, "reminder": "last" }]);
    // Too far above the compaction point for a hold.
    let overflow_tokens = agent.percent_to_tokens(98);
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), thresholds),
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(21)),
        make_echo_turn(overflow_tokens),
        make_echo_turn(agent.percent_to_tokens(15)),
        make_echo_turn(agent.percent_to_tokens(50)),
        make_final_turn(agent.percent_to_tokens(51)),
    ]);
    assert_contains(&run.find_message(1, "Start watch"), " | SET TOO LATE, WILL NOT FIRE: 5% re-read; 8%");
    assert!(!run.filter_requests(RequestKind::Summary).is_empty());
    assert_contains(&run.find_message(4, "Context compacted"), "Missed 99% | REMINDER: last\nContext compacted (was ");
    assert_contains(&run.find_message(4, "Context compacted"), "Milestones re-armed: 5%, 8%, 50%, 99%");
    assert_eq!(run.count_matches("Context compacted"), [0, 0, 0, 0, 1, 1, 1]);
    assert_eq!(run.count_matches("REMINDER: half"), [0, 0, 0, 0, 1, 1, 2]);
    assert_eq!(run.count_matches("REMINDER: re-read"), [0, 0, 0, 0, 0, 1, 1]);
    assert_eq!(run.find_first_request("Crossed 8%"), None);
}

fn invalid_call_preserves_watch_and_valid_call_replaces_it(agent: Agent) {
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([20, 40])),
        make_watch_turn(agent.percent_to_tokens(11), json!([{ "percent": 30, "remindr": "x" }])),
        make_watch_turn(agent.percent_to_tokens(12), json!([70, 70])),
        make_watch_turn(agent.percent_to_tokens(13), json!([101])),
        make_echo_turn(agent.percent_to_tokens(31)),
        make_watch_turn(agent.percent_to_tokens(32), json!([45, 60])),
        make_echo_turn(agent.percent_to_tokens(46)),
        make_tool_turn(agent.percent_to_tokens(47), [ToolCall::TokenAware("token_watch", json!({ "enabled": false }))]),
        make_echo_turn(agent.percent_to_tokens(61)),
        make_final_turn(agent.percent_to_tokens(62)),
    ]);
    let expected_texts = [
        "unknown key `remindr`",
        "`70%` is repeated",
        "`101` is outside",
        "Crossed 20%",
        "Crossed 45%",
        "Token watch stopped",
    ];
    assert_eq!(expected_texts.map(|text| run.find_first_request(text)), [2, 3, 4, 5, 7, 8].map(Some));
    assert_eq!(run.count_matches("Crossed ")[9], 2);
}

fn fork_and_parent_fire_milestones_independently(agent: Agent) {
    agent
        .run_script([
            make_watch_turn(agent.percent_to_tokens(10), json!([20, { "percent": 50, "reminder": "mine" }])),
            make_echo_turn(agent.percent_to_tokens(21)),
            make_final_turn(agent.percent_to_tokens(22)),
        ])
        .output
        .expect_success();
    let parent = agent.find_first_session_id();
    let (fork, resume) = agent.build_fork_and_resume_arguments(&parent);
    for arguments in [fork, resume] {
        let run = agent.run_with_arguments(
            &arguments,
            [make_echo_turn(agent.percent_to_tokens(50)), make_final_turn(agent.percent_to_tokens(51))],
        );
        assert_eq!(run.count_matches("REMINDER: mine"), [0, 1], "{arguments:?}");
        assert_eq!(run.count_matches("Crossed 20%"), [1, 1], "{arguments:?}");
    }
}

fn sessions_in_same_directory_are_isolated(agent: Agent) {
    agent
        .run_script([
            make_watch_turn(agent.percent_to_tokens(40), json!([50])),
            make_final_turn(agent.percent_to_tokens(41)),
        ])
        .output
        .expect_success();
    let run = agent.run_script([
        make_status_turn(agent.percent_to_tokens(12)),
        make_echo_turn(agent.percent_to_tokens(60)),
        make_final_turn(agent.percent_to_tokens(61)),
    ]);
    assert_eq!(run.count_matches("12% ("), [0, 1, 1]);
    assert_eq!(run.find_first_request("Crossed "), None);
}

fn parallel_tool_calls_produce_one_notice(agent: Agent) {
    let batch = [
        ToolCall::Shell("echo a".into()),
        ToolCall::TokenAware("token_status", json!({})),
        ToolCall::Shell("echo b".into()),
        ToolCall::Shell("false".into()),
    ];
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([50])),
        make_tool_turn(agent.percent_to_tokens(55), batch),
        make_final_turn(agent.percent_to_tokens(56)),
    ]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1]);
    assert_eq!(run.count_matches("55% (")[2], 2, "expected one match in the notice and one in the status");
}

fn max_length_reminder_is_not_truncated(agent: Agent) {
    let reminder = "€".repeat(2_666);
    let thresholds = (20..60).map(|percent| json!(percent)).chain([json!({ "percent": 60, "reminder": reminder })]);
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), thresholds.collect()),
        make_echo_turn(agent.percent_to_tokens(61)),
        make_echo_turn(agent.percent_to_tokens(62)),
        make_final_turn(agent.percent_to_tokens(63)),
    ]);
    assert_eq!(run.count_matches("Crossed ")[3], 41);
    assert_eq!(run.count_matches(&format!("REMINDER: {reminder}"))[3], 1);
}

fn status_without_watch_writes_no_files(agent: Agent) {
    let run = agent.run_script([
        make_status_turn(agent.percent_to_tokens(38)),
        make_echo_turn(agent.percent_to_tokens(76)),
        make_final_turn(agent.percent_to_tokens(77)),
    ]);
    assert_contains(
        &run.find_message(1, "38% ("),
        if agent.host == Host::Codex { "38% (98.2k/258.4k)" } else { "38% (76k/200k)" },
    );
    assert_eq!(run.find_first_request("Crossed "), None);
    assert!(
        !agent.home.get_path(".local/state/token-aware").exists()
            && !agent.home.get_path(".config/token-aware").exists()
    );
    assert_contains(
        &run.filter_requests(RequestKind::Main)[0].to_string(),
        if agent.host == Host::ClaudeCode { "token-aware:token-aware" } else { "token-aware/SKILL.md" },
    );
}

fn policy_starts_watch_and_wakes_agent_at_most_three_times(agent: Agent) {
    agent.home.write_policy("fn auto_watch(session) { true }\nfn on_reading(reading) { wake(); }");
    let run = agent.run_script([
        make_echo_turn(agent.percent_to_tokens(10)),
        make_final_turn(agent.percent_to_tokens(50)),
        make_final_turn(agent.percent_to_tokens(51)),
        make_final_turn(agent.percent_to_tokens(52)),
        make_final_turn(agent.percent_to_tokens(53)),
    ]);
    assert_eq!(run.count_matches("Start watch: 10%"), [0, 1, 1, 1, 1]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1, 1, 1]);
    assert_contains(&run.output.expect_success(), "all done");
}

fn failing_policy_does_not_delay_reminder(agent: Agent) {
    agent.home.write_policy("fn on_crossing(crossing) { loop {} }");
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([{ "percent": 50, "reminder": "save" }])),
        make_echo_turn(agent.percent_to_tokens(50)),
        make_final_turn(agent.percent_to_tokens(51)),
    ]);
    assert_eq!(run.count_matches("REMINDER: save"), [0, 0, 1]);
    assert_eq!(run.find_first_request("policy.rhai"), None);
}

fn status_command_reads_session_snapshot(mut agent: Agent) {
    agent.home.set_env("TOKEN_AWARE_TELEMETRY", "1");
    let run =
        agent.run_script([make_echo_turn(agent.percent_to_tokens(10)), make_final_turn(agent.percent_to_tokens(38))]);
    assert_eq!(run.find_first_request("Start watch"), None);
    let entry = &agent.home.run_cli(&["status", "--json", &agent.find_first_session_id()]).parse_json()[0];
    assert_eq!(
        (&entry["used"], &entry["size"]),
        (&json!(agent.percent_to_tokens(38)), &json!(agent.percent_to_tokens(100))),
        "{entry}"
    );
    assert_eq!((&entry["producer"], &entry["state"]), (&json!(agent.host.name()), &json!("ended")), "{entry}");
}

fn report_finds_host_log_and_deduplicates_fork_history(agent: Agent) {
    let script = [
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(21)),
        make_echo_turn(agent.percent_to_tokens(98)),
        make_echo_turn(agent.percent_to_tokens(10)),
        make_final_turn(agent.percent_to_tokens(11)),
    ];
    agent.run_script(script).output.expect_success();
    agent
        .run_with_arguments(
            &agent.build_fork_and_resume_arguments(&agent.find_first_session_id()).0,
            [make_final_turn(agent.percent_to_tokens(12))],
        )
        .output
        .expect_success();
    let files = agent.home.list_files("");
    let report = agent.home.run_cli(&["report", "--json"]).parse_json();
    let counts = [
        &report["sessions"],
        &report["readings"],
        &report["compactions"]["total"],
        &report["compactions"]["automatic"],
    ];
    assert_eq!(counts, [2, 6, 1, 1], "{report}");
    assert!(
        report["models"][0]["host"] == agent.host.name() && report["tools"][0]["calls"].as_u64() > Some(1),
        "{report}"
    );
    assert_eq!(agent.home.list_files(""), files);
}

fn uninstall_removes_tools(agent: Agent) {
    let offers_tools = || {
        agent.run_script([make_final_turn(9_000)]).filter_requests(RequestKind::Main)[0]
            .to_string()
            .contains("token_watch")
    };
    agent.home.run_cli(&["install"]).expect_success();
    assert!(offers_tools());
    assert_contains(&agent.home.run_cli(&["uninstall"]).expect_success(), &format!("{}: disconnected", agent.host));
    assert!(!offers_tools());
    assert_contains(&agent.home.run_cli(&["uninstall", agent.host.name()]).expect_success(), "was not connected");
}
