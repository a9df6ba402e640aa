//! The session data that each real host exposes to a policy, and the team policy from the docs that uses it.

use serde_json::{Value, json};

use crate::agent::{Agent, Host};
use crate::home::{REPOSITORY_ROOT, assert_contains};
use crate::model::*;

suite!(on every host: policy_receives_host_reported_session_data, team_policy_sends_alert_rejects_stop_and_halts_run);

const DUMP_READING_POLICY: &str =
    "fn auto_watch(session) { true } fn on_reading(reading) { notify(`FACTS ${reading.to_json()} END`); }";

fn parse_dumped_reading(message: &str) -> Value {
    message.rsplit_once("FACTS ").unwrap().1.split_once(" END").unwrap().0.parse().unwrap()
}

fn policy_receives_host_reported_session_data(agent: Agent) {
    agent.home.write_policy(DUMP_READING_POLICY);
    agent.home.write_file("app/words.txt", "lorem ipsum dolor\n".repeat(500));
    let overflow_tokens = agent.percent_to_tokens(98);
    let run = agent.run_script([
        make_large_turn(20_000),
        Turn { text: make_large_turn(0).text, ..make_shell_turn(21_000, "cat words.txt") },
        make_echo_turn(31_000),
        make_echo_turn(overflow_tokens),
        make_echo_turn(10_000),
        make_final_turn(11_000),
    ]);
    let (reading, host) = (parse_dumped_reading(&run.find_message(3, "FACTS")), agent.host);
    let session = &reading["session"];
    let (cache_write, output) = if host == Host::ClaudeCode { (90, 1) } else { (0, 0) };
    assert_eq!(reading["usage"]["cache_read"], 30_900, "{reading}");
    assert_eq!([&reading["usage"]["input"], &reading["usage"]["output"]], [&json!(100 - cache_write), &json!(output)]);
    assert_eq!([&session["spent"], &session["unattended"]], [&json!(72_000 + 3 * output), &json!(true)]);

    let largest = &reading["largest"][0];
    assert_eq!(largest["name"].as_str().unwrap().to_lowercase(), "bash", "{reading}");
    assert!((2_500..3_600).contains(&largest["tokens"].as_u64().unwrap()), "{reading}");
    assert_eq!(reading["tools"][0]["name"], largest["name"]);
    assert!(!reading.to_string().contains("lorem") && !reading.to_string().contains("words.txt"));

    let has_mod = agent.home.read_file(crate::agent::MOD_PATH).contains("register");
    let has_cost = has_mod || matches!(host, Host::Pi | Host::OpenCode);
    assert_eq!(session["cost"].as_f64().is_some_and(|dollars| dollars > 0.0), has_cost, "{session}");
    assert_eq!(session["cost"].is_null(), !has_cost);
    let quota = &session["quota"];
    if host == Host::Codex {
        assert_eq!([&quota[0]["name"], &quota[0]["percent"]], [&json!("five_hour"), &json!(92)]);
        assert!((3_000..=3_600).contains(&quota[0]["resets_in"].as_u64().unwrap()), "{quota}");
    } else {
        assert_eq!(*quota, json!([]));
    }

    let post_compaction_reading = parse_dumped_reading(&run.find_message(5, "FACTS"));
    assert_eq!([&session["compactions"], &post_compaction_reading["session"]["compactions"]], [0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn subagent_has_agent_type_and_team_policy_milestones() {
    for (host, kind) in [(Host::ClaudeCode, "general-purpose"), (Host::Codex, "default"), (Host::OpenCode, "general")] {
        let agent = Agent::new(host);
        agent.home.write_file(".config/token-aware/team.rhai", read_recipe_block("rhai .token-aware/policy.rhai"));
        agent.home.write_policy(&format!("include(\"team.rhai\"); {DUMP_READING_POLICY}"));
        agent.model.state.lock().unwrap().subagent_turns = [
            make_echo_turn(9_000),
            make_echo_turn(agent.percent_to_tokens(41)),
            make_final_turn(agent.percent_to_tokens(42)),
        ]
        .into();
        let wait_turn = if host == Host::Codex {
            make_tool_turn(21_000, [ToolCall::AwaitSubagent])
        } else {
            make_echo_turn(21_000)
        };
        let run = agent.run_script([
            make_tool_turn(20_000, [ToolCall::Subagent]),
            wait_turn,
            make_echo_turn(agent.percent_to_tokens(41)),
            make_final_turn(agent.percent_to_tokens(42)),
        ]);
        assert_eq!(
            run.count_matches_in(RequestKind::Subagent, &format!("\"agent_type\":\"{kind}\"")),
            [0, 1, 2],
            "{host}"
        );
        assert_eq!(
            (run.count_matches_in(RequestKind::Subagent, "report back"), run.find_first_request("report back")),
            (vec![0, 0, 1], None)
        );
    }
}

/// Returns the code block of `docs/recipes.md` whose info string is `header`.
fn read_recipe_block(header: &str) -> String {
    let page = std::fs::read_to_string(format!("{REPOSITORY_ROOT}/docs/recipes.md")).unwrap();
    page.split_once(&format!("```{header}\n")).unwrap().1.split_once("```").unwrap().0.into()
}

fn team_policy_sends_alert_rejects_stop_and_halts_run(agent: Agent) {
    let webhook = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", webhook.server_addr());
    agent.home.link_program("curl", &which::which("curl").unwrap());
    agent.home.write_file(
        ".config/token-aware/config.toml",
        read_recipe_block("toml config.toml").replace("https://chat.example.com", &url),
    );
    // A lower limit keeps the run short.
    agent.home.write_file(
        "app/.token-aware/policy.rhai",
        read_recipe_block("rhai .token-aware/policy.rhai").replace("5_000_000", "400_000"),
    );
    agent.home.run_cli(&["policy", "trust"]).expect_success();

    let stop_turn =
        make_tool_turn(agent.percent_to_tokens(11), [ToolCall::TokenAware("token_watch", json!({ "enabled": false }))]);
    let turns_near_compaction =
        [0, 100, 200].map(|offset| make_echo_turn(agent.get_compaction_point() - 5_000 + offset));
    let run = agent.run_script(
        [make_echo_turn(agent.percent_to_tokens(10)), stop_turn]
            .into_iter()
            .chain(turns_near_compaction)
            .chain([make_final_turn(agent.percent_to_tokens(80))]),
    );
    assert_eq!(run.find_first_request("its watch cannot be stopped"), Some(2));
    assert_eq!(run.find_first_request("Call token_watch with a `note`"), Some(3));
    match agent.host {
        Host::Codex => assert_eq!(run.find_first_request("The spend limit is reached"), Some(4)),
        _ => assert_eq!(run.filter_requests(RequestKind::Main).len(), 5),
    }

    let mut alert_request = webhook.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap();
    let event: Value = serde_json::from_reader(alert_request.as_reader()).unwrap();
    assert_contains(event["text"].as_str().unwrap(), &format!("{} session ", agent.host));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn claude_code_reports_subscription_quota() {
    let mut agent = Agent::new(Host::ClaudeCode);
    agent.home.env.remove("ANTHROPIC_API_KEY");
    agent.home.set_env("CLAUDE_CODE_OAUTH_TOKEN", "dummy").write_policy("include(\"quota\");");
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), json!([50])),
        make_echo_turn(agent.percent_to_tokens(11)),
        make_echo_turn(agent.percent_to_tokens(12)),
        make_final_turn(agent.percent_to_tokens(13)),
    ]);
    assert_eq!(run.count_matches("Rate limit five_hour is 92% used; it resets in ").last(), Some(&1));
}
