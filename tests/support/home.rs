//! A temporary HOME that contains a project. Child processes see only this directory and `Home::env`.

// Each test binary uses a different subset of these helpers.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
#[cfg(unix)]
use std::path::Path;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;
use tempfile::TempDir;

// `scripts/bench` and `scripts/test-release` substitute the release binaries for those that cargo builds.
pub const TOKEN_AWARE: &str = unwrap_or(option_env!("RELEASED_TOKEN_AWARE"), env!("CARGO_BIN_EXE_token-aware"));
pub const CLAUDE_TOKENS: &str = unwrap_or(option_env!("RELEASED_CLAUDE_TOKENS"), env!("CARGO_BIN_EXE_claude-tokens"));
pub const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Timeout for waiting on another process. It only prevents a failing test from hanging.
pub const TIMEOUT: Duration = Duration::from_secs(120);

const fn unwrap_or(override_path: Option<&'static str>, default_path: &'static str) -> &'static str {
    if let Some(path) = override_path { path } else { default_path }
}

pub struct Home {
    _directory: TempDir,
    pub root: PathBuf,
    pub env: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    pub fn new() -> Self {
        // Under Wine, cargo's paths resolve only on the drive that contains the checkout.
        let directory = if cfg!(windows) {
            TempDir::with_prefix_in("a home é ", env!("CARGO_TARGET_TMPDIR"))
        } else {
            TempDir::new()
        };
        let directory = directory.unwrap();
        let mut home =
            Self { root: dunce::canonicalize(directory.path()).unwrap(), _directory: directory, env: BTreeMap::new() };
        for name in ["app", "bin", "tmp"] {
            fs::create_dir(home.get_path(name)).unwrap();
        }
        // PATH contains only these symlinks, so no agent installed on the machine can be found.
        #[cfg(unix)]
        {
            for tool in ["sh", "bash", "cat", "env", "sleep", "echo", "false", "head", "sed"] {
                home.link_program(tool, &which::which(tool).unwrap());
            }
            home.link_program("token-aware", Path::new(TOKEN_AWARE));
            home.link_program("claude-tokens", Path::new(CLAUDE_TOKENS));
        }
        let (home_variable, temp_variable) = if cfg!(windows) { ("USERPROFILE", "TMP") } else { ("HOME", "TMPDIR") };
        for (name, path) in
            [(home_variable, home.root.clone()), ("PATH", home.get_path("bin")), (temp_variable, home.get_path("tmp"))]
        {
            home.set_env(name, path.to_str().unwrap());
        }
        if cfg!(windows) {
            home.set_env("PATHEXT", ".COM;.EXE;.BAT;.CMD").set_env("SystemRoot", &std::env::var("SystemRoot").unwrap());
        }
        home
    }

    pub fn set_env(&mut self, name: &str, value: &str) -> &mut Self {
        self.env.insert(name.into(), value.into());
        self
    }

    #[cfg(unix)]
    pub fn link_program(&self, name: &str, program: &Path) {
        std::os::unix::fs::symlink(program, self.get_path("bin").join(name)).unwrap();
    }

    /// Adds the command `name` to PATH: a shell script, or on Windows a `.cmd` file like npm's shims.
    pub fn write_script(&self, name: &str, text: &str) -> String {
        #[cfg(windows)]
        let path = self.write_file(&format!("bin/{name}.cmd"), format!("@echo off\n{text}\n").replace('\n', "\r\n"));
        #[cfg(unix)]
        let path = self.write_file(&format!("bin/{name}"), format!("#!/bin/sh\n{text}\n"));
        #[cfg(unix)]
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    pub fn get_path(&self, relative: &str) -> PathBuf {
        self.root.join(relative).components().collect()
    }

    /// Sets the file's modification time to `days` days ago.
    pub fn set_file_age(&self, relative: &str, days: u64) {
        let file = fs::File::options().write(true).open(self.get_path(relative)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 24 * 3600)).unwrap();
    }

    pub fn write_file(&self, relative: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.get_path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().into()
    }

    pub fn append_to_file(&self, relative: &str, text: &str) {
        fs::File::options()
            .create(true)
            .append(true)
            .open(self.get_path(relative))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    pub fn read_file(&self, relative: &str) -> String {
        fs::read_to_string(self.get_path(relative)).unwrap_or_default()
    }

    pub fn write_policy(&self, text: &str) -> String {
        self.write_file(".config/token-aware/policy.rhai", text)
    }

    /// Initializes `main` as a git repository and adds the empty directory `linked` as its worktree.
    #[cfg(unix)]
    pub fn add_worktree(&self, main: &str, linked: &str) {
        let (main, linked) = (self.get_path(main).display().to_string(), self.get_path(linked).display().to_string());
        let git = |arguments: &[&str]| self.run_program(which::which("git").unwrap(), arguments, "").expect_success();
        git(&["init", "--quiet", &main]);
        git(&[
            "-C",
            &main,
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "commit",
            "--allow-empty",
            "-m",
            "start",
        ]);
        git(&["-C", &main, "worktree", "add", &linked]);
    }

    /// Wine has no git, so this writes the worktree metadata files in the format of Git for Windows.
    #[cfg(windows)]
    pub fn add_worktree(&self, main: &str, linked: &str) {
        let format_path = |path: &str| self.get_path(path).to_str().unwrap().replace('\\', "/");
        let own = format!("{main}/.git/worktrees/{linked}");
        self.write_file(&format!("{own}/commondir"), "../..\n");
        self.write_file(&format!("{own}/gitdir"), format_path(&format!("{linked}/.git")));
        self.write_file(&format!("{linked}/.git"), format!("gitdir: {}\n", format_path(&own)));
    }

    pub fn list_files(&self, relative: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.get_path(relative)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    pub fn build_command(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.env).current_dir(self.get_path("app")).stdin(Stdio::null());
        command
    }

    pub fn run_program(
        &self,
        program: impl AsRef<OsStr>,
        arguments: &[&str],
        input: impl Into<Vec<u8>>,
    ) -> CommandOutput {
        CommandOutput::from_command(self.build_command(program, arguments), input)
    }

    pub fn run_cli(&self, arguments: &[&str]) -> CommandOutput {
        self.run_program(TOKEN_AWARE, arguments, "")
    }
}

impl CommandOutput {
    pub fn from_command(command: Command, input: impl Into<Vec<u8>>) -> Self {
        let mut command = assert_cmd::Command::from_std(command);
        let output = command.write_stdin(input).timeout(TIMEOUT).output().unwrap();
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        Self { exit_code: output.status.code(), stdout: decode_utf8(output.stdout), stderr: decode_utf8(output.stderr) }
    }

    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.exit_code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts exit code 1 or 2, and returns stdout followed by stderr.
    #[track_caller]
    pub fn expect_failure(self) -> String {
        assert!(matches!(self.exit_code, Some(1 | 2)), "{self:?}");
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn parse_json(self) -> Value {
        serde_json::from_str(&self.expect_success()).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// Asserts that only the owner can access `path`. On Windows, the ACL of the user profile ensures it.
#[track_caller]
pub fn assert_private(path: PathBuf) {
    assert!(path.exists(), "{path:?}");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0, "{path:?}");
}

/// Polls `condition` every 10 ms until it is true. Panics after `TIMEOUT`.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < TIMEOUT, "still waiting for {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A child process that is killed on drop.
pub struct ChildGuard(pub std::process::Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn get_epoch_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Returns the policy names that `policy list` prints.
pub fn list_shipped_policies() -> Vec<String> {
    let list = Home::new().run_cli(&["policy", "list"]).expect_success();
    list.lines().map_while(|line| line.split_whitespace().next().map(String::from)).collect()
}
