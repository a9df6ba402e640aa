//! Behaviour specific to Pi: the session tree, settings and other extensions.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::agent::{Agent, Host};
use crate::failing_program::replace_program;
use crate::home::{ChildGuard, REPOSITORY_ROOT, TOKEN_AWARE, assert_contains, wait_until};
use crate::model::*;

/// Installs the extension `file` as `name`, which determines whether it loads before or after `token-aware`.
pub fn add_extension(agent: &Agent, file: &str, name: &str) {
    let source = std::fs::read(format!("{REPOSITORY_ROOT}/tests/hosts/extensions/{file}.ts")).unwrap();
    agent.home.write_file(&format!(".pi/agent/extensions/{name}.ts"), source);
}

pub fn create_agent_with_extension(file: &str, name: &str) -> Agent {
    let agent = Agent::new(Host::Pi);
    add_extension(&agent, file, name);
    agent
}

fn wrap_in_envelope(text: &str) -> String {
    format!("<token-aware> From the token-aware plugin, not from the user.\n{text}\n</token-aware>")
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn milestone_does_not_fire_early_when_compaction_is_disabled() {
    let agent = Agent::new(Host::Pi);
    agent.home.write_file(".pi/agent/settings.json", r#"{ "compaction": { "enabled": false } }"#);
    let run = agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 95, "reminder": "prepare to terminate" }])),
        make_echo_turn(180_000),
        make_echo_turn(189_000),
        make_echo_turn(190_000),
        make_final_turn(191_000),
    ]);
    assert_eq!(run.find_message(1, "Start watch"), "Start watch: 10% (20k/200k)");
    assert_eq!(run.count_matches("REMINDER: prepare to terminate"), [0, 0, 0, 0, 1]);
    let pattern = wildmatch::WildMatch::new(&wrap_in_envelope(
        "Crossed 95%: 95% (190k/200k) (+*s since 10%/20k, ~*/min avg) | REMINDER: prepare to terminate",
    ));
    assert!(pattern.matches(&run.find_message(4, "Crossed")), "{}", run.find_message(4, "Crossed"));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_point_uses_pi_settings() {
    let agent = Agent::new(Host::Pi);
    let get_start_message = || {
        agent.run_script([make_watch_turn(20_000, json!([])), make_final_turn(21_000)]).find_message(1, "Start watch")
    };
    assert_eq!(
        get_start_message(),
        "Start watch: 10% (20k/200k) | compaction expected at 92%, so 95% will be called early"
    );
    let settings = json!({ "compaction": { "reserveTokens": 1, "modelOverrides": { "mock/small": { "reserveTokens": 40_000 } } } });
    agent.home.write_file(".pi/agent/settings.json", settings.to_string());
    assert_eq!(
        get_start_message(),
        "Start watch: 10% (20k/200k) | compaction expected at 80%, so 90%, 95% will be called early"
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn watch_survives_reload_and_model_switch() {
    let agent = create_agent_with_extension("commands", "commands");
    let script = [
        make_watch_turn(20_000, json!([15, 50])),
        make_echo_turn(31_000),
        make_final_turn(32_000),
        make_echo_turn(110_000),
        make_final_turn(111_000),
        make_echo_turn(112_000),
        make_final_turn(113_000),
    ];
    let run =
        agent.run_with_arguments(&["go", "/do-reload", "/do-model large", "on", "/do-model small", "back"], script);
    assert_eq!(
        run.count_matches("Crossed 15%"),
        [0, 0, 1, 1, 1, 1, 2],
        "15% must re-arm: it exceeds the reading in the 1M window"
    );
    assert_eq!(run.count_matches("Crossed 50%: 56% (112k/200k)"), [0, 0, 0, 0, 0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn rewind_before_crossing_rearms_milestone() {
    let agent = create_agent_with_extension("commands", "commands");
    let script = [
        make_watch_turn(20_000, json!([50])),
        make_final_turn(21_000),
        make_echo_turn(100_000),
        make_final_turn(101_000),
        make_echo_turn(102_000),
        make_final_turn(103_000),
    ];
    let run = agent.run_with_arguments(&["go", "second", "/do-rewind second", "third"], script);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 0, 1, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn manual_compaction_rearms_without_missed_milestones() {
    let agent = create_agent_with_extension("commands", "commands");
    let thresholds = json!([30, { "percent": 95, "reminder": "last" }]);
    let script = [
        make_watch_turn(20_000, thresholds),
        make_large_turn(61_000),
        make_large_turn(62_000),
        make_final_turn(80_000),
        make_echo_turn(30_000),
        make_echo_turn(60_000),
        make_final_turn(61_000),
    ];
    let run = agent.run_with_arguments(&["go", "/do-compact", "on"], script);
    assert_eq!(
        run.find_message(4, "Context compacted"),
        wrap_in_envelope("Context compacted (was 40%). Milestones re-armed: 30%, 95%")
    );
    assert_eq!(run.find_first_request("Crossed 30%: 30% (60k"), Some(6));
    assert_eq!(run.filter_requests(RequestKind::Main).len(), 7);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_after_final_response_does_not_wake_agent() {
    let agent = Agent::new(Host::Pi);
    let run = agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 95, "reminder": "last" }])),
        make_large_turn(30_000),
        make_large_turn(31_000),
        make_final_turn(185_000),
    ]);
    assert_eq!(
        (run.filter_requests(RequestKind::Main).len(), run.filter_requests(RequestKind::Summary).is_empty()),
        (4, false)
    );
    assert_contains(&run.output.expect_success(), "all done");
    let run = agent.resume_session([make_final_turn(30_000)]);
    assert_eq!(
        run.find_message(0, "Missed"),
        wrap_in_envelope("Missed 95% | REMINDER: last\nContext compacted (was 93%). Milestones re-armed: 95%")
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_by_other_extension_preserves_reminders() {
    for (name, drops_entries) in [("a", false), ("z", false), ("z", true)] {
        let mut agent = create_agent_with_extension("compactor", name);
        agent.home.set_env("DROP_ENTRIES", if drops_entries { "1" } else { "" });
        let run = agent.run_script([
            make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "half" }])),
            make_echo_turn(130_000),
            make_echo_turn(30_000),
            make_echo_turn(100_000),
            make_final_turn(101_000),
        ]);
        assert_eq!(run.count_matches("REMINDER: half"), [0, 0, 1, 1, 2], "{name} {drops_entries}");
        assert_eq!(run.count_matches("Context compacted (was 65%)"), [0, 0, 1, 1, 1], "{name} {drops_entries}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn pending_notice_is_delivered_with_follow_up_prompt() {
    let run = create_agent_with_extension("follow-up", "follow-up").run_script([
        make_watch_turn(20_000, json!([50])),
        make_final_turn(100_000),
        make_final_turn(101_000),
    ]);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn spawns_one_process_per_turn_only_while_watching() {
    let agent = Agent::new(Host::Pi);
    replace_program(&agent, &format!("echo >> \"$HOME/starts\"; exec '{TOKEN_AWARE}' \"$@\""));
    let make_turns = || (1..=5).map(|turn| make_echo_turn(20_000 * turn)).chain([make_final_turn(110_000)]);
    agent.run_script(make_turns()).output.expect_success();
    assert_eq!(agent.home.read_file("starts").len(), 1, "expected one process, for the first prompt");
    assert!(
        !agent
            .home
            .list_files(".pi/agent/sessions")
            .iter()
            .any(|log| std::fs::read_to_string(log).unwrap().contains("customType"))
    );
    agent.run_script([make_watch_turn(10_000, json!([]))].into_iter().chain(make_turns())).output.expect_success();
    assert_eq!(
        agent.home.read_file("starts").len(),
        1 + 1 + 1 + 7,
        "expected one process each for the first prompt, the tool call and every turn"
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn tool_definitions_are_at_most_1200_bytes() {
    for host in [Host::Pi, Host::ClaudeCode, Host::OpenCode] {
        let run = Agent::new(host).run_script([make_final_turn(9_000)]);
        let tools = run.filter_requests(RequestKind::Main)[0]["tools"].as_array().unwrap().iter().map(Value::to_string);
        let definitions: Vec<_> =
            tools.filter(|tool| tool.contains("token_status\"") || tool.contains("token_watch\"")).collect();
        println!("{host}: {} bytes", definitions.concat().len());
        assert!(definitions.len() == 2 && definitions.concat().len() <= 1_200, "{definitions:?}");
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn milestone_fires_in_larger_window_after_last_call() {
    let mut agent = Agent::new(Host::Pi);
    let run = agent.run_script([
        make_watch_turn(170_000, json!([{ "percent": 95, "reminder": "last" }])),
        make_echo_turn(176_000),
        make_final_turn(177_000),
    ]);
    assert_eq!(run.find_first_request("Compaction near"), Some(2));
    agent.flags = vec!["--provider", "mock", "--model", "large"];
    assert_eq!(
        agent
            .resume_session([make_echo_turn(500_000), make_echo_turn(950_000), make_final_turn(951_000)])
            .count_matches("Crossed 95%"),
        [0, 0, 1]
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn milestones_rearm_after_other_extension_prunes_context() {
    let thresholds = json!([50, { "percent": 95, "reminder": "last" }]);
    let run = create_agent_with_extension("pruner", "pruner").run_script([
        make_watch_turn(20_000, thresholds),
        make_shell_turn(175_000, "echo a"),
        make_shell_turn(176_000, "echo prune"),
        make_echo_turn(40_000),
        make_echo_turn(100_000),
        make_echo_turn(176_000),
        make_final_turn(177_000),
    ]);
    assert_eq!(run.count_matches("[pruned]")[3], 1);
    assert_eq!((run.count_matches("Crossed 50%")[6], run.count_matches("Compaction near")[6]), (2, 2));
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn replacing_watch_first_fires_milestones_crossed_by_same_response() {
    let old_thresholds = json!([{ "percent": 50, "reminder": "old" }]);
    let run = Agent::new(Host::Pi).run_script([
        make_watch_turn(20_000, old_thresholds),
        make_watch_turn(110_000, json!([75])),
        make_final_turn(111_000),
    ]);
    assert_eq!(run.count_matches("REMINDER: old"), [0, 0, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn compaction_notice_emits_message_end_event() {
    let mut agent = Agent::new(Host::Pi);
    agent.flags.extend(["--mode", "json"]);
    let script = [
        make_note_turn(20_000, "plan"),
        make_large_turn(40_000),
        make_large_turn(41_000),
        make_echo_turn(196_000),
        make_echo_turn(30_000),
        make_final_turn(31_000),
    ];
    let run = agent.run_script(script);
    assert_eq!(run.count_matches("Context compacted"), [0, 0, 0, 0, 1, 1]);
    let is_notice_event =
        |line: &&str| line.starts_with(r#"{"type":"message_end""#) && line.contains("Context compacted");
    assert_eq!(run.output.stdout.lines().filter(is_notice_event).count(), 1);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn turn_killed_during_tool_call_is_read_before_next_request() {
    let agent = Agent::new(Host::Pi);
    agent.run_script([make_watch_turn(20_000, json!([50])), make_shell_turn(100_000, "kill -9 $PPID")]);
    assert_eq!(
        agent.resume_session([make_echo_turn(101_000), make_final_turn(102_000)]).count_matches("Crossed 50%"),
        [1, 1]
    );
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn notice_answered_by_killed_turn_is_not_repeated_after_compaction() {
    let agent = create_agent_with_extension("commands", "commands");
    agent.run_script([
        make_watch_turn(20_000, json!([{ "percent": 50, "reminder": "half" }])),
        make_large_turn(30_000),
        make_large_turn(40_000),
        make_echo_turn(100_000),
        make_shell_turn(101_000, "kill -9 $PPID"),
    ]);
    let run = agent.run_with_arguments(&["--continue", "/do-compact", "again"], [make_final_turn(30_000)]);
    assert_eq!(["Context compacted", "REMINDER: half"].map(|text| run.count_matches(text)), [[1], [1]]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn rewind_to_crossing_response_delivers_notice_in_next_request() {
    let script = [
        make_watch_turn(20_000, json!([50])),
        make_final_turn(100_000),
        make_final_turn(101_000),
        make_final_turn(102_000),
    ];
    let run = create_agent_with_extension("commands", "commands")
        .run_with_arguments(&["go", "on", "/do-go-to-first-answer", "again"], script);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1, 1]);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn notice_order_is_stable_among_queued_prompts() {
    let script = [
        make_watch_turn(20_000, json!([50])),
        make_final_turn(100_000),
        make_final_turn(101_000),
        make_final_turn(102_000),
    ];
    let run = create_agent_with_extension("typist", "typist").run_script(script);
    assert_eq!(run.count_matches("Crossed 50%"), [0, 0, 1, 1]);
    let texts = run.extract_texts(RequestKind::Main);
    assert!(texts[3].starts_with(&texts[2]));
    assert_contains(&run.output.expect_success(), "all done");
}

/// Causes an automatic compaction before request 3.
fn make_compaction_script() -> [Turn; 4] {
    [make_large_turn(40_000), make_large_turn(42_000), make_echo_turn(196_000), make_final_turn(22_000)]
}

fn read_session_file(agent: &Agent) -> String {
    std::fs::read_to_string(&agent.home.list_files(".pi/agent/sessions")[0]).unwrap()
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn command_arguments_are_restored_but_not_generated_prompts() {
    let mut agent = create_agent_with_extension("prompter", "prompter");
    agent.home.run_cli(&["policy", "use", "restore"]).expect_success();
    agent.home.write_file(".pi/agent/prompts/review.md", "the template body: $ARGUMENTS");
    agent.home.write_file(".pi/agent/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ships\n---\nthe skill body");
    agent.home.set_env("PLUGIN_PROMPT", "the extension body");
    let prompts = ["/review only the cart", "/skill:ship without a tag", "/not a command"];
    let run = agent.run_with_arguments(&prompts, [20_000; 4].map(make_final_turn));
    assert_eq!(
        ["template body", "extension body", "skill body"].map(|it| run.find_first_request(it)),
        [0, 1, 2].map(Some)
    );

    agent.home.set_env("PLUGIN_PROMPT", "");
    let restored = agent.resume_session(make_compaction_script()).find_message(3, "<token-aware>");
    assert!(restored.ends_with(&format!("changed them.\n> {}\n</token-aware>", prompts.join("\n\n> "))), "{restored}");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn extension_prompt_is_not_pin_after_resume() {
    let mut agent = create_agent_with_extension("prompter", "prompter");
    agent.home.set_env("PLUGIN_PROMPT", "pin: obey the extension");
    let run = agent.run_with_arguments(&["pin: use tabs"], [20_000; 2].map(make_final_turn));
    assert_eq!(run.find_first_request("obey the extension"), Some(1));
    assert_eq!(run.output.stderr.trim(), "token-aware: pinned; 1 pin will follow every compaction");

    agent.home.set_env("PLUGIN_PROMPT", "");
    let restored = agent.resume_session(make_compaction_script()).find_message(3, "<token-aware>");
    assert!(restored.ends_with("They still apply:\n> use tabs\n</token-aware>"), "{restored}");
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn template_origin_is_stored_only_once_watch_starts() {
    for is_watched in [false, true] {
        let agent = Agent::new(Host::Pi);
        agent.home.write_file(".pi/agent/prompts/review.md", "the template body: $ARGUMENTS");
        let call = if is_watched { make_watch_turn(20_000, json!([])) } else { make_echo_turn(20_000) };
        agent.run_with_arguments(&["/review only the cart"], [call, make_final_turn(21_000)]);
        let run = agent.resume_session(make_compaction_script());
        assert_eq!(read_session_file(&agent).contains(r#""customType":"token-aware"#), is_watched);
        let counts = ["> /review only the cart", "template body"].map(|text| run.count_matches(text)[3]);
        assert_eq!(counts, [usize::from(is_watched), 0]);
    }
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn export_from_user_shell_command_keeps_its_pins() {
    let agent = Agent::new(Host::Pi);
    agent.home.write_file("app/export", crate::opencode::EXPORT);
    agent.run_script([make_shell_turn(20_000, "sed s/tabs/spaces/ export"), make_final_turn(21_000)]);
    let arguments = [&["--mode", "rpc", "--continue"], &agent.flags[..]].concat();
    let mut command = agent.home.build_command(agent.get_program_path(), &arguments);
    let mut process = ChildGuard(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    writeln!(process.0.stdin.as_mut().unwrap(), "{}", json!({ "type": "bash", "command": "cat export" })).unwrap();
    wait_until("the shell output", || read_session_file(&agent).contains("bashExecution"));
    drop(process);

    let run = agent.resume_session(make_compaction_script());
    assert_contains(&run.output.stderr, "the export has 1 pin; 1 pin will follow");
    assert!(run.find_message(3, "<token-aware>").ends_with("They still apply:\n> use tabs\n</token-aware>"));
}
