//! Snapshots from real Pi, and metrics in real Prometheus.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::{CLAUDE_TOKENS, ChildGuard, Home, REPOSITORY_ROOT, TOKEN_AWARE, assert_contains, wait_until};
use crate::model::*;

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn disabled_telemetry_writes_no_files() {
    for value in ["0", "Off"] {
        let mut agent = Agent::new(Host::Pi);
        agent.home.set_env("CCCP_DO_PI_TELEMETRY", value).set_env("TOKEN_AWARE_TELEMETRY", value);
        agent.run_script([make_watch_turn(20_000, json!([])), make_final_turn(21_000)]).output.expect_success();
        assert!(!agent.home.get_path(".local/state").exists());
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn comrade_id_resolves_inside_and_outside_session() {
    for configured_id in ["", "night shift/7"] {
        let mut agent = Agent::new(Host::Pi);
        let data = agent.home.get_path("cccp");
        agent
            .home
            .set_env("CCCP_DO_PI_TELEMETRY", "1")
            .set_env("CCCP_COMRADE_ID", configured_id)
            .set_env("CCCP_PLUGIN_DATA", data.to_str().unwrap());
        let status_command =
            "echo -n \"$CCCP_COMRADE_ID\" > ~/id; claude-tokens status \"$CCCP_COMRADE_ID\"; claude-tokens status";
        let run = agent.run_script([
            make_watch_turn(76_000, json!([{ "percent": 90, "reminder": "secret" }])),
            make_shell_turn(77_000, status_command),
            make_final_turn(80_000),
        ]);
        assert_eq!(run.count_matches("38% (76k/200k) | snapshot ")[2], 2);

        let (id, session) = (agent.home.read_file("id"), agent.find_first_session_id());
        assert!(
            if configured_id.is_empty() {
                id.contains('@') && id.ends_with(&format!(":pi-{}", &session[30..]))
            } else {
                id == configured_id
            },
            "{id}"
        );
        assert_contains(
            &agent.home.run_program(CLAUDE_TOKENS, &["status", &id], "").expect_success(),
            "40% (80k/200k) | snapshot ",
        );
        let snapshot = agent.home.read_file(&format!("cccp/telemetry/v3/pi/{session}.json"));
        assert!(snapshot.contains("\"total_tokens\":80000") && !snapshot.contains("secret"), "{snapshot}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn snapshot_write_failure_is_reported_once() {
    let mut agent = Agent::new(Host::Pi);
    let regular_file = agent.home.write_file("file", "");
    agent.home.set_env("TOKEN_AWARE_TELEMETRY", "1").set_env("CCCP_PLUGIN_DATA", &regular_file);
    let run = agent.run_script([make_echo_turn(20_000), make_echo_turn(21_000), make_final_turn(22_000)]);
    assert_eq!(run.output.stderr.matches("no snapshot can be written").count(), 1, "{}", run.output.stderr);
    run.output.expect_success();
}

/// Creates a home with a snapshot of `session` and starts its exporter. Returns the home, the process and its address.
fn start_exporter(session: &str, tokens: u64) -> (Home, ChildGuard, String) {
    let home = Home::new();
    let window = json!({ "context_window_size": 200_000, "total_tokens": tokens });
    let model = json!({ "display_name": "a \"b\" \\ \u{1b}[31m\n} 1" });
    let now = crate::home::get_epoch_seconds();
    let extras = json!({ "turns_to_compaction": 3 });
    let snapshot = json!({ "session_id": session, "updated_at": now, "model": model, "context_window": window, "token_aware": extras });
    home.write_file(&format!(".local/state/token-aware/telemetry/v3/pi/{session}.json"), snapshot.to_string());
    let mut server = ChildGuard(
        home.build_command(TOKEN_AWARE, &["metrics", "--listen", "0"]).stderr(Stdio::piped()).spawn().unwrap(),
    );
    let startup_line = BufReader::new(server.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = startup_line.trim_start_matches("Serving http://").trim_end_matches("/metrics").to_string();
    assert!(address.starts_with("127.0.0.1:"), "{startup_line}");
    (home, server, address)
}

#[test]
#[ignore = "needs Prometheus: run scripts/test"]
fn prometheus_scrapes_two_exporters_with_documented_config_and_rule() {
    let ((home, _first, first), (_other, _second, second)) =
        (start_exporter("one", 190_000), start_exporter("two", 50_000));
    let run_promtool =
        |arguments: &[&str], input: &str| home.run_program(which::which("promtool").unwrap(), arguments, input);
    run_promtool(&["check", "metrics"], &home.run_cli(&["metrics"]).expect_success()).expect_success();

    let docs = std::fs::read_to_string(format!("{REPOSITORY_ROOT}/docs/telemetry.md")).unwrap();
    let blocks: Vec<_> = docs.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let config = blocks[0].replace("agents-1:9464", &first).replace("agents-2:9464", &second).replace("15s", "1s");
    let config = home.write_file("app/prometheus.yml", config);
    assert_contains(
        &run_promtool(&["check", "rules", &home.write_file("app/token-aware.rules.yml", blocks[1])], "")
            .expect_success(),
        "1 rules found",
    );

    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let arguments = [
        format!("--config.file={config}"),
        format!("--web.listen-address={address}"),
        "--storage.tsdb.path=data".into(),
    ];
    let mut command =
        home.build_command(which::which("prometheus").unwrap(), &arguments.each_ref().map(String::as_str));
    let _prometheus = ChildGuard(command.stderr(Stdio::null()).spawn().unwrap());
    let run_query =
        |expression: &str| run_promtool(&["query", "instant", &format!("http://{address}"), expression], "").stdout;
    wait_until("both scrapes", || run_query("sum(token_aware_context_tokens)").contains("=> 240000 "));
    let rule = blocks[1].lines().find_map(|line| line.trim().strip_prefix("expr: ")).unwrap();
    assert!(
        run_query(rule).contains("session=\"one\"") && !run_query(rule).contains("session=\"two\""),
        "{}",
        run_query(rule)
    );
}
