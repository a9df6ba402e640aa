//! The parts of `install`, `uninstall` and `doctor` that need no real host.

use std::fs;
use std::path::Path;

use crate::home::{Home, REPOSITORY_ROOT, assert_contains};

const SHIM: &str = ".pi/agent/extensions/token-aware/index.ts";

#[test]
fn pi_install_and_uninstall_preserve_unrelated_files() {
    let home = Home::new();
    let other = home.write_file(".pi/agent/extensions/other.ts", "// other");
    assert_contains(&home.run_cli(&["install", "pi", "--dry-run"]).expect_success(), "pi: would write ");
    assert_eq!(home.list_files(".pi").len(), 1);
    home.run_cli(&["install", "pi"]).expect_success();
    assert_contains(&home.read_file(".pi/agent/skills/token-aware/SKILL.md"), "name: token-aware");
    assert_eq!(home.run_cli(&["install", "pi", "--dry-run"]).expect_success(), "pi: nothing to do\n");
    home.run_cli(&["uninstall"]).expect_success();
    assert_eq!(home.list_files(".pi"), [std::path::PathBuf::from(other)]);
}

#[test]
fn outdated_shim_is_detected_and_replaced() {
    let home = Home::new();
    home.run_cli(&["install", "pi"]).expect_success();
    home.write_file(SHIM, "// an older release");
    assert_contains(&home.run_cli(&["doctor"]).expect_failure(), "fix:       run `token-aware install pi`");
    home.run_cli(&["install", "pi"]).expect_success();
    assert_contains(&home.run_cli(&["doctor"]).expect_success(), "No problems found");
}

#[test]
fn foreign_file_is_neither_overwritten_nor_removed() {
    let home = Home::new();
    home.write_file(".pi/agent/skills/token-aware/SKILL.md", "theirs");
    assert_contains(&home.run_cli(&["install", "pi"]).expect_failure(), "was not installed by token-aware");
    home.run_cli(&["uninstall", "pi"]).expect_success();
    assert_eq!(home.list_files(".pi").len(), 1);
}

/// Host names and their installation root directories.
const INSTALL_ROOTS: [(&str, &str); 4] = [
    ("opencode", ".config/opencode"),
    ("pi", ".pi/agent"),
    ("claude-code", ".local/share/token-aware/claude-code"),
    ("codex", ".local/share/token-aware/codex"),
];

/// Creates a home with `claude` and `codex` stubs that exit with 0.
pub fn create_home_with_host_stubs() -> Home {
    let home = Home::new();
    for program in ["claude", "codex"] {
        home.write_script(program, "exit 0");
    }
    home
}

#[test]
fn shared_files_remain_until_both_config_directories_are_uninstalled() {
    for (host, variable) in
        [("pi", "PI_CODING_AGENT_DIR"), ("claude-code", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")]
    {
        let mut home = create_home_with_host_stubs();
        let mut run_in = |directory: &str, command: &str| {
            let directory = home.get_path(directory);
            fs::create_dir_all(&directory).unwrap();
            home.set_env(variable, directory.to_str().unwrap()).run_cli(&[command, host]).expect_success();
            home.list_files(".local/share")
        };
        let shared = run_in("work", "install");
        run_in("private", "install");
        assert_eq!(run_in("private", "uninstall"), shared, "{host}");
        assert_eq!(run_in("work", "uninstall").len(), 0, "{host}");
    }
}

#[test]
fn edited_hook_command_is_backed_up_and_missing_host_error_suggests_fix() {
    let (home, hooks) = (create_home_with_host_stubs(), ".local/share/token-aware/claude-code/plugin/hooks/hooks.json");
    home.run_cli(&["install", "claude-code"]).expect_success();
    home.write_file(hooks, home.read_file(hooks).replace("\"command\": \"", "\"command\": \"wrapper "));
    home.run_cli(&["install", "claude-code"]).expect_success();
    assert_contains(&home.read_file(&format!("{hooks}.edited")), "wrapper");

    home.write_file(".claude/settings.json", r#"{ "enabledPlugins": { "token-aware@token-aware": true } }"#);
    fs::remove_file(home.write_script("claude", "")).unwrap();
    assert_contains(&home.run_cli(&["uninstall"]).expect_failure(), "If it has been uninstalled, delete");
}

fn install_v0_1_0_fixture(home: &Home, host: &str, root: &str) {
    let fixture = Path::new(REPOSITORY_ROOT).join("tests/fixtures/v1/install").join(host);
    for entry in walkdir::WalkDir::new(&fixture).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let name = entry.path().strip_prefix(&fixture).unwrap().display();
        home.write_file(&format!("{root}/{name}"), fs::read(entry.path()).unwrap());
    }
}

#[test]
fn user_files_are_preserved_in_every_install_directory() {
    for (host, root) in INSTALL_ROOTS {
        for commands in [&["uninstall"][..], &["install", "uninstall"]] {
            for use_v0_1_0 in [false, host != "opencode"] {
                let home = create_home_with_host_stubs();
                if use_v0_1_0 {
                    install_v0_1_0_fixture(&home, host, root);
                } else {
                    home.run_cli(&["install", host]).expect_success();
                }
                let directories = walkdir::WalkDir::new(home.get_path(root)).into_iter().flatten();
                let directories: Vec<_> = directories.filter(|entry| entry.file_type().is_dir()).collect();
                let mut user_files = Vec::new();
                for directory in directories {
                    for name in [".git/HEAD", "notes.md"] {
                        user_files.push(directory.path().join(name));
                        home.write_file(directory.path().join(name).to_str().unwrap(), "mine");
                    }
                }
                for command in commands {
                    home.run_cli(&[command, host]).expect_success();
                }
                user_files.sort();
                assert_eq!(home.list_files(root), user_files, "{host} {commands:?} {use_v0_1_0}");
            }
        }
    }
}

#[test]
fn existing_git_repository_is_preserved() {
    let home = Home::new();
    let user_files = [".pi/agent/extensions/token-aware/.git/HEAD", ".pi/agent/skills/token-aware/notes.md"];
    user_files.iter().for_each(|path| drop(home.write_file(path, "mine")));
    home.run_cli(&["install", "pi"]).expect_success();
    home.run_cli(&["uninstall", "pi"]).expect_success();
    assert_eq!(home.list_files(".pi"), user_files.map(|path| home.get_path(path)));
}

#[test]
fn foreign_extension_with_same_name_is_not_modified() {
    let home = Home::new();
    let foreign_files = [SHIM, ".pi/agent/extensions/token-aware/manifest.json"];
    foreign_files.iter().for_each(|path| drop(home.write_file(path, "{}")));
    assert_contains(&home.run_cli(&["install", "pi"]).expect_failure(), "was not installed by token-aware");
    assert_contains(&home.run_cli(&["uninstall", "pi"]).expect_success(), "was not connected");
    assert_eq!(
        (foreign_files.map(|path| home.read_file(path)), home.list_files(".pi").len()),
        (["{}"; 2].map(String::from), 2)
    );
}

#[test]
fn edited_installed_files_are_backed_up() {
    let home = Home::new();
    install_v0_1_0_fixture(&home, "pi", ".pi/agent");
    for (command, edit, backup_suffix) in [("install", "first", ".edited"), ("uninstall", "second", ".edited.edited")] {
        home.write_file(SHIM, edit);
        assert_contains(&home.run_cli(&[command, "pi"]).expect_success(), "had been edited, and is kept as");
        assert_eq!(home.read_file(&format!("{SHIM}{backup_suffix}")), edit);
    }
    assert_eq!(home.list_files(".pi").len(), 2);
}

#[test]
#[cfg(unix)]
fn replaced_file_preserves_symlink_and_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let home = Home::new();
    install_v0_1_0_fixture(&home, "pi", ".pi/agent");
    let (link, target) = (home.get_path(".pi/agent/extensions/token-aware/manifest.json"), home.get_path("dotfile"));
    fs::rename(&link, &target).unwrap();
    symlink(&target, &link).unwrap();
    fs::set_permissions(&target, PermissionsExt::from_mode(0o664)).unwrap();
    home.run_cli(&["install", "pi"]).expect_success();
    assert!(link.is_symlink() && !home.read_file("dotfile").contains("/opt/token-aware"));
    assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o664);
}

#[test]
fn unparsable_settings_are_not_modified() {
    for (host, file) in [("claude", ".claude/settings.json"), ("codex", ".codex/config.toml")] {
        let home = Home::new();
        home.write_file(file, "{ oops");
        let report = home.run_cli(&["install", host]).expect_failure();
        assert!(
            report.contains(home.get_path(file).to_str().unwrap()) && report.contains("left untouched"),
            "{report}"
        );
        assert_eq!((home.read_file(file).as_str(), home.list_files("").len()), ("{ oops", 1));
        assert_contains(&home.run_cli(&["uninstall", "pi"]).expect_success(), "was not connected");
    }
}

#[test]
fn install_without_hosts_lists_searched_programs() {
    assert_contains(
        &Home::new().run_cli(&["install"]).expect_failure(),
        "none of `pi`, `claude`, `codex` and `opencode` is on PATH",
    );
}

#[test]
fn doctor_suggests_fix_for_each_problem() {
    let mut home = Home::new();
    home.write_file(".pi/agent/extensions/watcher.ts", "pi.registerTool({ name: 'token_watch' })");
    home.write_file(".pi/agent/settings.json", r#"{ "packages": ["npm:@team/tools@1.0.0"] }"#);
    home.write_file(".pi/agent/npm/node_modules/@team/tools/index.js", "'token_watch'");
    home.write_file("app/.token-aware/policy.rhai", "");
    home.write_policy("fn on_crossing(c) { c.nope }");
    home.write_file(".config/token-aware/config.toml", "channels.team = ['no-such-program']");
    let file = home.write_file("file", "");
    home.set_env("TOKEN_AWARE_TELEMETRY", "1").set_env("CCCP_PLUGIN_DATA", &file);
    let report =
        home.run_cli(&["doctor"]).expect_failure().replace(home.root.to_str().unwrap(), "~").replace('\\', "/");
    // The error text is platform-specific.
    let exists_error = fs::create_dir(file).unwrap_err().to_string();
    insta::assert_snapshot!(report.replace(&exists_error, "File exists (os error 17)"));
}

#[test]
fn completions_include_cli_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&Home::new().run_cli(&["completions", shell]).expect_success(), "compact-at");
    }
}

#[test]
fn outdated_host_error_includes_minimum_tested_version() {
    let tested: serde_json::Value =
        fs::read_to_string(format!("{REPOSITORY_ROOT}/tests/hosts/oldest/package.json")).unwrap().parse().unwrap();
    let hosts = [
        ("pi", "@earendil-works/pi-coding-agent", "", "0.85.1"),
        ("claude", "@anthropic-ai/claude-code", "", "2.1.128"),
        ("codex", "@openai/codex", "codex-cli", "0.99.0"),
        ("opencode", "opencode-ai", "", "1.2.0"),
    ];
    for (program, package, prefix, installed_version) in hosts {
        let home = Home::new();
        home.write_script(program, &format!("echo {prefix} {installed_version}"));
        let minimum_version = tested["devDependencies"][package].as_str().unwrap();
        for command in ["install", "doctor"] {
            assert_contains(
                &home.run_cli(&[command]).expect_failure(),
                &format!("release {installed_version}, and token-aware needs {minimum_version} or"),
            );
        }
        assert_eq!(home.list_files("").len(), 1, "nothing is installed");
    }
}

#[test]
fn closed_stdout_does_not_change_effects_or_exit_code() {
    let home = Home::new();
    let run_with_closed_stdout = |arguments: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = home.build_command(crate::home::TOKEN_AWARE, arguments).stdout(writer).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(run_with_closed_stdout(&["install", "pi", "opencode"]), (0, String::new()));
    home.write_file(".config/token-aware/config.toml", "not toml");
    assert_eq!(run_with_closed_stdout(&["doctor"]), (1, String::new()));
    assert_eq!(home.run_cli(&["uninstall"]).expect_success().matches("disconnected").count(), 2);
}
