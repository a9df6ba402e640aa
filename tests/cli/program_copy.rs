//! The installed copy of the executable that each host runs.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;

use crate::home::{ChildGuard, Home, TOKEN_AWARE, assert_contains};
use crate::install::create_home_with_host_stubs;

/// Simulates another release in its own directory by appending `release` to the executable, which still runs.
fn create_fake_release(home: &Home, release: &str) -> PathBuf {
    let bytes = [fs::read(TOKEN_AWARE).unwrap(), release.into()].concat();
    let path = home.write_file(&format!("download {release}/token-aware{EXE_SUFFIX}"), bytes);
    fs::set_permissions(&path, fs::metadata(TOKEN_AWARE).unwrap().permissions()).unwrap();
    path.into()
}

fn run_when_ready(home: &Home, program: &Path, arguments: &[&str]) -> String {
    // Another test's child may briefly inherit the write handle of the new file; exec fails until it is closed.
    crate::home::wait_until("the program", || home.build_command(program, &["--version"]).output().is_ok());
    home.run_program(program, arguments, "").expect_success()
}

fn get_pi_program_path(home: &Home) -> PathBuf {
    let manifest: Value = home.read_file(".pi/agent/extensions/token-aware/manifest.json").parse().unwrap();
    manifest["program"].as_str().unwrap().into()
}

#[test]
fn copy_works_after_original_is_deleted_and_is_removed_by_uninstall() {
    let home = Home::new();
    let downloaded = create_fake_release(&home, "a");
    run_when_ready(&home, &downloaded, &["install", "pi"]);
    fs::remove_file(downloaded).unwrap();
    assert_contains(&run_when_ready(&home, &get_pi_program_path(&home), &["doctor"]), "No problems found");
    home.run_cli(&["uninstall"]).expect_success();
    assert!(!home.get_path(".local/share/token-aware").exists());
}

#[test]
fn stale_copy_is_detected_and_replaced_while_running() {
    let home = Home::new();
    run_when_ready(&home, &create_fake_release(&home, "a"), &["install", "pi"]);
    let copy = get_pi_program_path(&home);
    let _server = ChildGuard(home.build_command(&copy, &["mcp"]).stdin(Stdio::piped()).spawn().unwrap());

    let newer = create_fake_release(&home, "b");
    run_when_ready(&home, &newer, &["--version"]);
    assert_contains(
        &home.run_program(&newer, &["doctor"], "").expect_failure(),
        "is missing or differs from this program",
    );
    run_when_ready(&home, &newer, &["install", "pi"]);
    assert!(get_pi_program_path(&home) == copy && fs::read(&copy).unwrap().ends_with(b"b"));
    run_when_ready(&home, &newer, &["doctor"]);

    fs::remove_file(&copy).unwrap();
    assert_contains(&home.run_program(&newer, &["doctor"], "").expect_failure(), "run `token-aware install pi`");
}

/// If this snapshot changes, every user must trust the hooks again, and the changelog must say so.
#[test]
fn codex_plugin_is_identical_across_releases() {
    let home = create_home_with_host_stubs();
    home.run_cli(&["install", "codex"]).expect_success();
    let directory = ".local/share/token-aware/codex/plugin";
    let files = [".codex-plugin/plugin.json", "hooks/hooks.json"].map(|name| format!("{directory}/{name}"));
    assert_eq!(home.list_files(directory), files.each_ref().map(|name| home.get_path(name)));

    let [mut manifest, hooks] = files.map(|name| home.read_file(&name).parse::<Value>().unwrap());
    let program = home.get_path(&format!(".local/share/token-aware/programs/codex/token-aware{EXE_SUFFIX}"));
    assert_eq!(manifest["mcpServers"]["token-aware"]["command"].take(), program.to_str().unwrap());
    // On Windows, the home path contains a space.
    let command = if cfg!(windows) { format!("& '{}'", program.display()) } else { program.display().to_string() };
    let hooks = hooks.to_string().replace(&Value::from(command + " hook codex").to_string(), "COMMAND");
    insta::assert_snapshot!(format!("{manifest:#}\n{}", hooks.replace("}],", "}],\n")));
}

#[test]
fn uninstall_removes_copy_left_by_previous_uninstall() {
    let home = Home::new();
    let copy = home.write_file(".local/share/token-aware/programs/pi/replaced-17", "");
    home.run_cli(&["uninstall", "pi"]).expect_success();
    assert!(!std::path::Path::new(&copy).exists());
}
