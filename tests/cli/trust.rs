//! Trust is scoped to a repository.

use std::fs;

use serde_json::json;

use crate::home::{CommandOutput, Home, TOKEN_AWARE, assert_contains};
use crate::session::{Session, get_warning};

const TRUST_FILE: &str = ".config/token-aware/trusted.toml";
const PROJECT_POLICY: &str = "// ours";

fn run_policy_command(home: &Home, directory: &str, arguments: &str) -> CommandOutput {
    fs::create_dir_all(home.get_path(directory)).unwrap();
    let mut command = home.build_command(TOKEN_AWARE, &["policy"]);
    command.args(arguments.split(' ')).current_dir(home.get_path(directory));
    CommandOutput::from_command(command, "")
}

fn is_trusted(home: &Home, directory: &str) -> bool {
    run_policy_command(home, directory, "show").expect_success() == PROJECT_POLICY
}

/// Creates the repository `app` and its worktree `linked`, each containing `PROJECT_POLICY`.
fn create_repository() -> Home {
    let home = Home::new();
    home.add_worktree("app", "linked");
    home.write_file("app/.token-aware/policy.rhai", PROJECT_POLICY);
    home.write_file("linked/.token-aware/policy.rhai", PROJECT_POLICY);
    home
}

#[test]
fn trust_is_granted_and_revoked_from_any_directory_of_any_worktree() {
    for (granted_in, revoked_in) in [("app", "linked/src"), ("linked/src", "app/src")] {
        let home = create_repository();
        run_policy_command(&home, granted_in, "trust").expect_success();
        assert!(is_trusted(&home, "app") && is_trusted(&home, "linked"));
        fs::remove_dir_all(home.get_path("app/.token-aware")).unwrap();
        assert_contains(
            &run_policy_command(&home, revoked_in, "trust --revoke").expect_success(),
            "app is no longer trusted",
        );
        assert!(!is_trusted(&home, "linked"));
        assert_contains(
            &run_policy_command(&home, revoked_in, "trust --revoke").expect_failure(),
            "no project is trusted",
        );
    }
}

#[test]
fn v1_trust_entries_remain_valid_and_apply_to_worktrees() {
    let home = create_repository();
    for directory in ["app/part", "linked/part", "plain"] {
        home.write_file(&format!("{directory}/.token-aware/policy.rhai"), PROJECT_POLICY);
    }
    home.write_file(
        TRUST_FILE,
        format!("version = 1\nprojects = {}", json!([home.get_path("app/part"), home.get_path("plain")])),
    );
    assert_eq!(
        ["app/part", "linked/part", "plain/src", "app"].map(|directory| is_trusted(&home, directory)),
        [true, true, true, false]
    );
    run_policy_command(&home, "plain/src", "trust --revoke").expect_success();
    assert!(!is_trusted(&home, "plain"));
}

#[test]
fn trust_is_not_inherited_through_reused_path_or_forged_gitdir() {
    let home = create_repository();
    run_policy_command(&home, "app", "trust").expect_success();
    home.write_file("forged/.git", home.read_file("linked/.git"));
    home.write_file("forged/.token-aware/policy.rhai", PROJECT_POLICY);
    assert!(!is_trusted(&home, "forged"));

    fs::remove_dir_all(home.get_path("app/.git")).unwrap();
    home.add_worktree("app", "another");
    assert_contains(
        &run_policy_command(&home, "app", "list").expect_success(),
        "the repository at that path was replaced",
    );
    run_policy_command(&home, "app", "trust").expect_success();
    assert!(is_trusted(&home, "app"));
}

#[test]
fn git_repository_in_home_does_not_extend_trust_to_all_projects() {
    let home = Home::new();
    home.write_file(".git/HEAD", "");
    home.write_file("app/.token-aware/policy.rhai", PROJECT_POLICY);
    home.write_file("download/.token-aware/policy.rhai", PROJECT_POLICY);
    run_policy_command(&home, "app", "trust").expect_success();
    assert!(is_trusted(&home, "app") && !is_trusted(&home, "download"));
}

#[test]
fn change_in_included_policy_file_is_reported_once() {
    let home = create_repository();
    home.write_file("app/.token-aware/policy.rhai", "include(\"part.rhai\");");
    home.write_file("app/.token-aware/part.rhai", "");
    run_policy_command(&home, "app", "trust").expect_success();
    let is_change_reported = |id: &str| {
        get_warning(&Session { id: id.into(), ..Session::new(&home) }.run_hook("SessionStart", json!({})))
            .contains("has changed")
    };
    assert!(!is_change_reported("first"));
    home.write_file("app/.token-aware/part.rhai", "// pulled");
    assert_eq!(["second", "third"].map(is_change_reported), [true, false]);
}

#[test]
#[cfg(unix)]
fn trust_file_preserves_symlink_mode_and_comments() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let home = create_repository();
    let text = "# synced\nprojects = [\n  \"/work\", # at the office\n]\n";
    let target_path = home.write_file("dotfiles/trusted.toml", text);
    fs::set_permissions(&target_path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::create_dir_all(home.get_path(".config/token-aware")).unwrap();
    symlink(&target_path, home.get_path(TRUST_FILE)).unwrap();
    for command in ["trust", "trust --revoke"] {
        run_policy_command(&home, "app", command).expect_success();
        assert!(
            home.get_path(TRUST_FILE).is_symlink()
                && fs::metadata(&target_path).unwrap().permissions().mode() & 0o777 == 0o644
        );
        assert!(
            ["# synced", "# at the office"].iter().all(|comment| home.read_file(TRUST_FILE).contains(comment)),
            "{}",
            home.read_file(TRUST_FILE)
        );
    }
}

#[test]
fn env_policy_path_resolves_from_any_project_subdirectory() {
    let mut home = create_repository();
    home.set_env("TOKEN_AWARE_POLICY", ".token-aware/policy.rhai");
    assert_eq!(run_policy_command(&home, "app/sub", "show").expect_success(), PROJECT_POLICY);
    home.set_env("TOKEN_AWARE_POLICY", "handof");
    assert_contains(&run_policy_command(&home, "app", "list").expect_failure(), "did you mean `handoff`?");
}
