//! The npm packages, installed as a user without Rust installs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::agent::{Agent, Host};
use crate::home::{CLAUDE_TOKENS, CommandOutput, Home, REPOSITORY_ROOT, TOKEN_AWARE, assert_contains};
use crate::model::*;
use crate::terminal::Terminal;

const SKILL_PLUGIN: &str = ".local/share/token-aware/codex/skill";

/// Packs this build into npm tarballs, adds npm to the PATH of `home` and removes our programs from it.
fn build_packages(home: &Home) -> [PathBuf; 2] {
    let (files, output_directory) = (home.get_path("files"), home.get_path("dist"));
    [&files, &output_directory].iter().for_each(|directory| fs::create_dir(directory).unwrap());
    for (name, program) in [("token-aware", TOKEN_AWARE), ("claude-tokens", CLAUDE_TOKENS)] {
        fs::remove_file(home.get_path("bin").join(name)).unwrap();
        fs::copy(program, files.join(name)).unwrap();
    }
    // Strip symbols: a debug build is large and slow to pack.
    Command::new("strip").args(fs::read_dir(&files).unwrap().map(|file| file.unwrap().path())).status().unwrap();
    home.link_program("npm", &which::which("npm").unwrap());

    let platform = home.run_program("node", &["-p", "`${process.platform}-${process.arch}`"], "").expect_success();
    [vec![], vec![platform.trim(), files.to_str().unwrap()]].map(|arguments| {
        let mut command = Command::new("node");
        command.arg(Path::new(REPOSITORY_ROOT).join("npm/pack.ts")).arg(&output_directory).args(arguments);
        command.env("npm_config_cache", home.get_path("tmp/cache"));
        output_directory.join(CommandOutput::from_command(command, "").expect_success().trim())
    })
}

/// Installs `packages` under the directory `prefix`, and returns the launcher's path.
fn install_packages(home: &Home, prefix: &str, packages: &[PathBuf]) -> PathBuf {
    let mut command = home.build_command("npm", &["install", "--global", "--offline", "--prefix"]);
    command.arg(home.get_path(prefix)).args(packages);
    CommandOutput::from_command(command, "").expect_success();
    home.get_path(prefix).join("bin/token-aware")
}

fn assert_reminder_delivered(agent: &Agent) {
    let thresholds = json!([{ "percent": 50, "reminder": "half" }]);
    let run = agent.run_script([
        make_watch_turn(agent.percent_to_tokens(10), thresholds),
        make_echo_turn(agent.percent_to_tokens(60)),
        make_final_turn(agent.percent_to_tokens(61)),
    ]);
    assert_eq!(run.find_first_request("REMINDER: half"), Some(2), "{}: {:?}", agent.host, run.output);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn every_host_works_after_npm_package_is_removed() {
    let build_home = Agent::without_install(Host::Pi).home;
    let packages = build_packages(&build_home);
    assert_contains(
        &build_home.run_program(install_packages(&build_home, "half", &packages[..1]), &[], "").expect_failure(),
        "is missing",
    );

    let launcher = install_packages(&build_home, "npm", &packages);
    assert_contains(
        &build_home.run_program(build_home.get_path("npm/bin/claude-tokens"), &["oops"], "").expect_failure(),
        "claude-tokens",
    );
    let agents = [Host::Pi, Host::ClaudeCode, Host::Codex, Host::OpenCode].map(Agent::without_install);
    for agent in &agents {
        fs::remove_file(agent.home.get_path("bin/token-aware")).unwrap();
        assert_contains(&agent.home.run_program(&launcher, &["install"], "").expect_success(), "connected");
    }
    fs::remove_dir_all(build_home.get_path("npm")).unwrap();
    agents.iter().for_each(assert_reminder_delivered);
}

#[test]
#[ignore = "needs the real host: run scripts/test"]
fn codex_hook_trust_survives_upgrade() {
    let agent = Agent { flags: Vec::new(), ..Agent::without_install(Host::Codex) };
    let older_program = agent.home.get_path("older");
    fs::copy(TOKEN_AWARE, &older_program).unwrap();
    agent.home.append_to_file("older", "another release");
    crate::home::wait_until("the program", || {
        agent.home.build_command(&older_program, &["--version"]).output().is_ok()
    });
    agent.home.run_program(&older_program, &["install"], "").expect_success();
    // Simulate the other differences of an older release: its version number and its skill.
    let (manifest, skill) = (format!("{SKILL_PLUGIN}/.codex-plugin/plugin.json"), "skills/token-aware/SKILL.md");
    agent.home.write_file(&manifest, agent.home.read_file(&manifest).replace(env!("CARGO_PKG_VERSION"), "0.0.1"));
    agent.home.append_to_file(&format!("{SKILL_PLUGIN}/{skill}"), "Older advice.");
    agent.run_host_command(&["plugin", "add", "token-aware-skill@token-aware"]).expect_success();

    let terminal = Terminal::start(&agent, [make_final_turn(20_000)]);
    terminal.wait_for_text("Trust all");
    terminal.send_keys_until("2", "› 2. Trust all");
    terminal.send_keys("\r", "all done");
    drop(terminal);
    agent.take_run(CommandOutput::default());

    fs::remove_file(older_program).unwrap();
    agent.home.run_cli(&["install"]).expect_success();
    assert_reminder_delivered(&agent);
    assert_contains(&agent.home.run_cli(&["doctor"]).expect_success(), "its TUI keeps");

    // Any change to the plugin that contains the hooks revokes trust, and `doctor` detects that.
    agent.home.write_file(".local/share/token-aware/codex/plugin/more", "");
    agent.home.run_cli(&["install"]).expect_success();
    assert_contains(&agent.home.run_cli(&["doctor"]).expect_failure(), "its hooks are not trusted");
}
