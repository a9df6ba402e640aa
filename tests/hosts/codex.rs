//! Behaviour specific to Codex: hook trust and settings.

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::assert_contains;
use crate::interactive::InteractiveSession;
use crate::model::*;

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn untrusted_hooks_allow_status_and_reject_watch() {
    let agent = Agent { flags: Vec::new(), ..Agent::without_install(Host::Codex) };
    assert_contains(&agent.home.run_cli(&["install"]).expect_success(), "until you trust them");
    assert_contains(&agent.home.run_cli(&["doctor"]).expect_failure(), "its hooks are not trusted");
    let run =
        agent.run_script([make_status_turn(25_840), make_watch_turn(26_000, json!([50])), make_final_turn(27_000)]);
    assert_eq!(run.find_first_request("10% (25.8k/258.4k)"), Some(1));
    assert_contains(&run.find_message(2, "No watch was started"), "/hooks");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn limits_use_host_settings() {
    let agent = Agent::new(Host::Codex);
    let get_start_message = || {
        agent.run_script([make_watch_turn(38_000, json!([99])), make_final_turn(39_000)]).find_message(1, "Start watch")
    };
    assert_contains(&get_start_message(), "(38k/258.4k) | compaction expected at 95%");
    let settings = "model_context_window = 400_000\nmodel_auto_compact_token_limit = 190_000\n";
    agent.home.write_file(".codex/config.toml", format!("{settings}{}", agent.home.read_file(".codex/config.toml")));
    assert_contains(&get_start_message(), "10% (38k/380k) | compaction expected at 50%");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_limit_is_read_from_flag_profile_and_worktree() {
    let limit = "model_auto_compact_token_limit = 100_000\n";
    for config_source in ["flag", "profile", "worktree"] {
        let mut agent = Agent::new(Host::Codex);
        match config_source {
            "flag" => agent.flags.extend(["-c", "model_auto_compact_token_limit=100000"]),
            "profile" => {
                agent.home.write_file(".codex/work.config.toml", limit);
                agent.flags.extend(["-p", "work"]);
            }
            _ => {
                agent.home.add_worktree("main", "app");
                agent.home.write_file("app/.codex/config.toml", limit);
                let trust =
                    format!("[projects.'{}']\ntrust_level = 'trusted'\n", agent.home.get_path("main").display());
                agent.home.append_to_file(".codex/config.toml", &trust);
            }
        }
        let run = agent.run_script([
            make_60_percent_watch_turn(30_000),
            make_echo_turn(90_000),
            make_echo_turn(101_000),
            make_final_turn(30_000),
        ]);
        assert_contains(&run.find_message(2, "Compaction near"), "expected at 39%");
        assert_eq!(run.find_post_compaction_indices(RequestKind::Main), [3], "{config_source}");
    }
}

fn make_60_percent_watch_turn(tokens: u64) -> Turn {
    make_watch_turn(tokens, json!([{ "percent": 60, "reminder": "save" }]))
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn body_scoped_limit_is_relative_to_first_reading() {
    let mut agent = Agent::new(Host::Codex);
    agent.flags.extend(["-c", "model_auto_compact_token_limit=100000"]);
    agent.flags.extend(["-c", "model_auto_compact_token_limit_scope=body_after_prefix"]);
    let thresholds = json!([{ "percent": 90, "reminder": "save" }]);
    let cycle_turns = [76_000, 110_000, 150_000, 159_000, 161_000].map(make_echo_turn);
    let run = agent.run_script(
        [make_echo_turn(60_000), make_watch_turn(61_000, thresholds)]
            .into_iter()
            .chain(cycle_turns)
            .chain([make_final_turn(30_000)]),
    );
    assert_eq!(
        (run.find_first_request("Compaction near"), run.find_post_compaction_indices(RequestKind::Main)),
        (Some(5), vec![7])
    );
    assert_contains(&run.find_message(5, "Compaction near"), "expected at 62%");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn post_turn_compaction_is_preceded_by_last_call() {
    let mut agent = Agent::new(Host::Codex);
    agent.flags.extend(["-c", "model_post_turn_compact_threshold_percent=40"]);
    let run = agent.run_script([
        make_60_percent_watch_turn(30_000),
        make_echo_turn(95_000),
        make_final_turn(agent.percent_to_tokens(40)),
    ]);
    assert_eq!(
        (run.find_first_request("expected at 40%"), run.filter_requests(RequestKind::Summary).len()),
        (Some(1), 1)
    );
    assert_eq!(run.find_first_request("Compaction near"), Some(2));
    let run = agent.run_script([
        make_60_percent_watch_turn(30_000),
        make_echo_turn(95_000),
        make_echo_turn(110_000),
        make_echo_turn(agent.percent_to_tokens(60)),
        make_final_turn(agent.percent_to_tokens(61)),
    ]);
    assert_eq!(run.find_first_request("Crossed 60%"), Some(4), "the post-turn threshold of 40% must not apply mid-run");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn earlier_reasoning_tokens_are_counted_per_model() {
    for (model, is_counted) in [("gpt-5.5", true), ("gpt-6.3-astra", false)] {
        let mut agent = Agent::new(Host::Codex);
        agent.flags.extend(["-m", model]);
        // About 45,000 tokens, by the host's estimate.
        agent.run_script([Turn { reasoning_bytes: 240_000, ..make_final_turn(100_000) }]).output.expect_success();
        let thresholds = json!([{ "percent": 90, "reminder": "save" }]);
        let run = agent.resume_session([
            make_watch_turn(170_000, thresholds),
            make_echo_turn(175_000),
            make_echo_turn(185_000),
            make_echo_turn(201_000),
            make_final_turn(30_000),
        ]);
        let expected = if is_counted { (Some(3), vec![4]) } else { (None, vec![]) };
        assert_eq!(
            (run.find_first_request("Compaction near"), run.find_post_compaction_indices(RequestKind::Main)),
            expected,
            "{model}"
        );
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn model_switch_compaction_does_not_update_compaction_point() {
    let mut agent = Agent::new(Host::Codex);
    agent.run_script([make_60_percent_watch_turn(30_000), make_final_turn(61_000)]).output.expect_success();
    agent.flags.extend(["-m", "gpt-5.5"]);
    let run = agent.resume_session([
        make_echo_turn(30_000),
        make_echo_turn(50_000),
        make_echo_turn(58_000),
        make_echo_turn(agent.percent_to_tokens(60)),
        make_final_turn(agent.percent_to_tokens(61)),
    ]);
    assert_eq!(run.find_post_compaction_indices(RequestKind::Main), [0]);
    assert_eq!((run.find_first_request("Compaction near"), run.find_first_request("Crossed 60%")), (None, Some(4)));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn unknown_limit_is_inferred_from_first_compaction() {
    let agent = Agent::new(Host::Codex);
    // An entry in the host's model catalogue can set `auto_compact_token_limit`.
    let mut catalogue = agent.run_host_command(&["debug", "models"]).parse_json();
    catalogue["models"][0]["auto_compact_token_limit"] = 100_000.into();
    let setting = format!("model_catalog_json = '{}'\n", agent.home.write_file("models.json", catalogue.to_string()));
    agent.home.write_file(".codex/config.toml", setting + &agent.home.read_file(".codex/config.toml"));
    let run = agent.run_script([
        make_60_percent_watch_turn(30_000),
        make_echo_turn(101_000),
        make_echo_turn(30_000),
        make_echo_turn(94_000),
        make_final_turn(95_000),
    ]);
    assert_eq!(run.find_first_request("Missed 60% | REMINDER: save"), Some(2));
    assert_contains(&run.find_message(4, "Compaction near"), "expected at 39%");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn session_without_rollout_rejects_watch() {
    let mut agent = Agent::new(Host::Codex);
    agent.flags.push("--ephemeral");
    let run =
        agent.run_script([make_status_turn(25_000), make_watch_turn(26_000, json!([50])), make_final_turn(27_000)]);
    assert_eq!(
        ["Context usage is not available yet", "keeps no transcript"].map(|text| run.find_first_request(text)),
        [Some(1), Some(2)]
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn tool_call_denied_by_other_hook_leaves_state_unchanged() {
    for model in ["gpt-6.3-astra", "gpt-5.5"] {
        let mut agent = Agent::new(Host::Codex);
        agent.flags.extend(["-m", model]);
        agent.run_script([make_60_percent_watch_turn(30_000), make_final_turn(31_000)]).output.expect_success();
        let deny = json!([{ "type": "command", "command": "echo no >&2; exit 2" }]);
        let hooks = json!({ "hooks": { "PreToolUse": [{ "matcher": ".*token_watch", "hooks": deny }] } });
        agent.home.write_file(".codex/hooks.json", hooks.to_string());
        let stop_turn = make_tool_turn(32_000, [ToolCall::TokenAware("token_watch", json!({ "enabled": false }))]);
        let run = agent.resume_session([
            stop_turn,
            make_echo_turn(agent.percent_to_tokens(60)),
            make_final_turn(agent.percent_to_tokens(61)),
        ]);
        assert_eq!(
            (run.find_first_request("blocked by"), run.find_first_request("REMINDER: save")),
            (Some(1), Some(2)),
            "{model}"
        );
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn missing_usage_is_reported_within_three_turns() {
    let turns_without_usage = [0; 4].map(make_echo_turn);
    let run =
        Agent::new(Host::Codex).run_script([make_60_percent_watch_turn(30_000)].into_iter().chain(turns_without_usage));
    assert_eq!(run.count_matches("No context readings"), [0, 0, 0, 0, 1, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn revert_rearms_milestones_and_updates_status() {
    let agent = Agent::new(Host::Codex);
    let mut session = crate::interactive::InteractiveSession::start(&agent);
    session.send_prompt([make_60_percent_watch_turn(30_000), make_final_turn(35_000)]);
    assert_eq!(
        session.send_prompt([make_echo_turn(241_000), make_final_turn(241_500)]).count_matches("REMINDER: save"),
        [0, 1]
    );
    session.rewind_last_prompt();
    let run = session.send_prompt([
        make_status_turn(36_000),
        make_echo_turn(agent.percent_to_tokens(60)),
        make_final_turn(agent.percent_to_tokens(61)),
    ]);
    assert_eq!((run.find_first_request("14% (36k"), run.count_matches("REMINDER: save")), (Some(1), vec![0, 0, 1]));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn status_with_untrusted_hooks_has_no_side_effects() {
    let mut agent = Agent { flags: Vec::new(), ..Agent::new(Host::Codex) };
    agent.home.set_env("TOKEN_AWARE_POLICY", "page-the-team");
    agent.home.write_file(".config/token-aware/config.toml", "[channels]\nteam = ['/bin/sh', '-c', 'cat >> ~/pages']");
    let run = agent.run_script([
        make_status_turn(agent.percent_to_tokens(91)),
        make_status_turn(agent.percent_to_tokens(92)),
        make_final_turn(agent.percent_to_tokens(92)),
    ]);
    assert_eq!(run.find_first_request("92% ("), Some(2));
    assert!(!agent.home.get_path("pages").exists() && !agent.home.get_path(".local/state/token-aware").exists());
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn reinstall_uses_relocated_data_directory() {
    let mut agent = Agent::new(Host::Codex);
    let data_directory = agent.home.get_path("my data").display().to_string();
    agent.home.set_env("XDG_DATA_HOME", &data_directory).run_cli(&["install", "codex"]).expect_success();
    std::fs::remove_dir_all(agent.home.get_path(".local/share/token-aware")).unwrap();
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([50])),
        make_echo_turn(agent.percent_to_tokens(50)),
        make_final_turn(agent.percent_to_tokens(51)),
    ]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn review_has_separate_watch() {
    let agent = Agent::new(Host::Codex);
    let mut session = InteractiveSession::start(&agent);
    session.send_prompt([
        make_note_turn(agent.percent_to_tokens(10), "the plan"),
        make_echo_turn(agent.percent_to_tokens(51)),
        make_final_turn(agent.percent_to_tokens(52)),
    ]);

    let review = session.run_review([
        make_note_turn(agent.percent_to_tokens(5), "the findings"),
        make_echo_turn(agent.percent_to_tokens(76)),
        make_final_turn(agent.percent_to_tokens(77)),
    ]);
    assert_eq!(review.count_matches_in(RequestKind::Subagent, "Crossed 75%"), [0, 0, 1]);

    let run = session
        .send_prompt([make_echo_turn(agent.percent_to_tokens(53)), make_final_turn(agent.percent_to_tokens(54))]);
    assert_eq!(run.count_matches("Crossed "), [1, 1]);
    session.compact_session();
    assert_contains(
        &session
            .send_prompt([make_final_turn(agent.percent_to_tokens(10))])
            .find_message(0, "Context compacted (was 54%)"),
        "NOTE: the plan",
    );
}
