//! A pinned host in a scratch HOME, with token-aware installed as a user would install it.

use std::path::Path;

use serde_json::{Value, json};

use crate::home::{CommandOutput, Home, REPOSITORY_ROOT, wait_until};
use crate::model::{MockModel, RequestKind, Turn};

pub const MOD_PATH: &str = ".local/share/token-aware/claude-code/plugin/hooks/register.ts";
pub const DISABLED_MOD_TEXT: &str = "switched off";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Pi,
    ClaudeCode,
    Codex,
    OpenCode,
}

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pi => "pi",
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::OpenCode => "opencode",
        }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name())
    }
}

pub struct Agent {
    pub host: Host,
    pub home: Home,
    pub model: MockModel,
    /// Command-line flags passed to the host on every run.
    pub flags: Vec<&'static str>,
}

/// One run of the host. Turn `n` of the script is the response to request `n`.
pub struct HostRun {
    pub output: CommandOutput,
    pub requests: Vec<(RequestKind, Value)>,
}

impl Agent {
    pub fn new(host: Host) -> Self {
        let agent = Self::without_install(host);
        agent.home.run_cli(&["install", host.name()]).expect_success();
        agent
    }

    pub fn without_install(host: Host) -> Self {
        Self::from_package(host, "")
    }

    /// `package_directory` contains the `package.json` that pins the host's version. Does not install token-aware.
    pub fn from_package(host: Host, package_directory: &str) -> Self {
        let (mut home, model) = (Home::new(), MockModel::start());
        let pinned_program =
            Path::new(REPOSITORY_ROOT).join(package_directory).join("node_modules/.bin").join(get_program_name(host));
        assert!(pinned_program.exists(), "run these tests with scripts/test, which installs the hosts");
        home.link_program(get_program_name(host), &pinned_program);
        home.link_program("node", &which::which("node").unwrap());
        let bash = home.get_path("bin/bash");
        home.set_env("SHELL", bash.to_str().unwrap());
        if let Ok(trace) = std::env::var("TOKEN_AWARE_LOG") {
            home.set_env("TOKEN_AWARE_LOG", &trace);
        }
        let url = model.get_url();
        let flags = match host {
            Host::Pi => {
                let models = [("small", 200_000), ("large", 1_000_000)]
                    .map(|(id, window)| json!({ "id": id, "contextWindow": window, "maxTokens": 4_000, "cost": { "input": 1, "output": 1, "cacheRead": 1, "cacheWrite": 1 } }));
                let provider = json!({ "baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": "dummy", "models": models });
                home.set_env("PI_OFFLINE", "1")
                    .write_file(".pi/agent/models.json", json!({ "providers": { "mock": provider } }).to_string());
                vec!["--provider", "mock", "--model", "small"]
            }
            Host::ClaudeCode => {
                home.set_env("ANTHROPIC_API_KEY", "dummy")
                    .set_env("ANTHROPIC_BASE_URL", &url)
                    .set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
                home.write_file(
                    ".claude/settings.json",
                    json!({ "permissions": { "defaultMode": "default", "allow": ["Bash", "Write"] } }).to_string(),
                );
                vec!["--model", "claude-sonnet-4-6"]
            }
            Host::Codex => {
                let config = format!(
                    "model_provider = 'mock'\ncheck_for_update_on_startup = false\nsandbox_mode = 'danger-full-access'\n\
                     analytics.enabled = false\nfeedback.enabled = false\n\
                     [model_providers.mock]\nname = 'mock'\nbase_url = '{url}/v1'\nenv_key = 'MOCK_KEY'\nwire_api = 'responses'\n"
                );
                home.set_env("MOCK_KEY", "dummy").write_file(".codex/config.toml", config);
                vec!["--dangerously-bypass-hook-trust"]
            }
            Host::OpenCode => {
                let build_model_config = |context: u64| json!({ "limit": { "context": context, "output": 32_000 }, "cost": { "input": 1, "output": 1 } });
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": { "baseURL": format!("{url}/v1"), "apiKey": "dummy" },
                    "models": { "small": build_model_config(200_000), "large": build_model_config(1_000_000) },
                });
                let config = json!({ "model": "mock/small", "autoupdate": false, "provider": { "mock": provider } });
                home.set_env("OPENCODE_DISABLE_MODELS_FETCH", "1")
                    .write_file(".config/opencode/opencode.json", config.to_string());
                // These files mark the plugin library as installed. Offline, fetching it blocks for a minute.
                let library = json!({ "dependencies": { "@opencode-ai/plugin": "*" } });
                home.write_file(".config/opencode/package.json", library.to_string());
                home.write_file(
                    ".config/opencode/package-lock.json",
                    json!({ "packages": { "": library } }).to_string(),
                );
                home.write_file(".config/opencode/node_modules/.keep", "");
                Vec::new()
            }
        };
        Self { host, home, model, flags }
    }

    /// Makes the mod unparsable, so Claude Code skips it and runs only the command hooks.
    pub fn without_mod(self) -> Self {
        self.home.write_file(MOD_PATH, DISABLED_MOD_TEXT);
        self
    }

    /// The token count at `percent` of the context window.
    pub fn percent_to_tokens(&self, percent: u64) -> u64 {
        percent * if self.host == Host::Codex { 2_584 } else { 2_000 }
    }

    pub fn get_compaction_point(&self) -> u64 {
        match self.host {
            Host::Pi => 183_616,
            Host::ClaudeCode => 167_000,
            Host::Codex => 244_800,
            Host::OpenCode => 168_000,
        }
    }

    pub fn run_script(&self, script: impl IntoIterator<Item = Turn>) -> HostRun {
        self.run_with_arguments(&["go"], script)
    }

    pub fn resume_session(&self, script: impl IntoIterator<Item = Turn>) -> HostRun {
        self.run_with_arguments(
            if self.host == Host::Codex { &["resume", "--last", "again"] } else { &["--continue", "again"] },
            script,
        )
    }

    pub fn run_with_arguments(&self, arguments: &[&str], script: impl IntoIterator<Item = Turn>) -> HostRun {
        self.model.state.lock().unwrap().main_turns = script.into_iter().collect();
        let headless_arguments: &[&str] = match self.host {
            Host::Pi | Host::ClaudeCode => &["--print"],
            Host::Codex => &["exec", "--skip-git-repo-check"],
            Host::OpenCode => &["run"],
        };
        let output = self.run_host_command(&[headless_arguments, &self.flags, arguments].concat());
        self.take_run(output)
    }

    /// Drains the requests recorded since the last run.
    pub fn take_run(&self, output: CommandOutput) -> HostRun {
        HostRun { output, requests: std::mem::take(&mut self.model.state.lock().unwrap().requests) }
    }

    /// Returns the arguments that fork session `id`, and the arguments that resume it.
    pub fn build_fork_and_resume_arguments<'a>(&self, id: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
        match self.host {
            Host::Pi => (vec!["--fork", id, "again"], vec!["--session", id, "again"]),
            Host::ClaudeCode => (vec!["--resume", id, "--fork-session", "again"], vec!["--resume", id, "again"]),
            Host::Codex => (vec!["fork", id, "again"], vec!["resume", id, "again"]),
            Host::OpenCode => (vec!["--session", id, "--fork", "again"], vec!["--session", id, "again"]),
        }
    }

    /// Runs the host's program with exactly these arguments.
    pub fn run_host_command(&self, arguments: &[&str]) -> CommandOutput {
        self.home.run_program(self.get_program_path(), arguments, "")
    }

    pub fn get_program_path(&self) -> std::path::PathBuf {
        self.home.get_path("bin").join(get_program_name(self.host))
    }

    /// Waits until a transcript contains `text`. Claude Code writes its transcript asynchronously.
    pub fn wait_for_transcript(&self, text: &str) {
        let contains_text = |log| std::fs::read_to_string(log).is_ok_and(|rows| rows.contains(text));
        wait_until("the transcript", || self.home.list_files(".claude/projects").into_iter().any(contains_text));
    }

    /// The id of the session that was started first.
    pub fn find_first_session_id(&self) -> String {
        let directory = match self.host {
            Host::Pi => ".pi/agent/sessions",
            Host::ClaudeCode => ".claude/projects",
            Host::Codex => ".codex/sessions",
            Host::OpenCode => {
                let query = "select id from session order by time_created limit 1";
                return self.run_host_command(&["db", query, "--format", "json"]).parse_json()[0]["id"]
                    .as_str()
                    .unwrap()
                    .into();
            }
        };
        let logs =
            self.home.list_files(directory).into_iter().filter(|path| path.extension().is_some_and(|it| it == "jsonl"));
        let first = logs.min_by_key(|path| path.metadata().unwrap().created().unwrap()).unwrap();
        let stem = first.file_stem().unwrap().to_str().unwrap();
        stem[stem.len() - 36..].into()
    }
}

fn get_program_name(host: Host) -> &'static str {
    if host == Host::ClaudeCode { "claude" } else { host.name() }
}

impl HostRun {
    pub fn filter_requests(&self, lane: RequestKind) -> Vec<&Value> {
        self.requests.iter().filter(|(it, _)| *it == lane).map(|(_, body)| body).collect()
    }

    /// The index, among requests of `kind`, of each request that directly follows a summary request.
    pub fn find_post_compaction_indices(&self, kind: RequestKind) -> Vec<usize> {
        let kinds = Vec::from_iter(
            self.requests.iter().map(|(it, _)| *it).filter(|it| [kind, RequestKind::Summary].contains(it)),
        );
        let is_first = |index: &usize| kinds[*index] == kind && kinds[..*index].last() == Some(&RequestKind::Summary);
        (0..kinds.len()).filter(is_first).map(|index| kinds[..index].iter().filter(|it| **it == kind).count()).collect()
    }

    /// For each request of `kind`, the text blocks of its conversation.
    pub fn extract_texts(&self, kind: RequestKind) -> Vec<Vec<String>> {
        fn collect_texts(value: &Value, texts: &mut Vec<String>) {
            match value {
                Value::String(text) => texts.push(text.clone()),
                Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
                Value::Object(fields) => {
                    ["messages", "input", "content", "text", "output"]
                        .iter()
                        .filter_map(|key| fields.get(*key))
                        .filter(|it| {
                            fields.get("type").is_none_or(|kind| kind != "custom_tool_call") || !it.is_string()
                        })
                        .for_each(|it| collect_texts(it, texts));
                }
                _ => {}
            }
        }
        let extract_from_body = |body| {
            let mut texts = Vec::new();
            collect_texts(body, &mut texts);
            texts
        };
        self.filter_requests(kind).into_iter().map(extract_from_body).collect()
    }

    /// The number of occurrences of `text` in each request of the main conversation.
    pub fn count_matches(&self, text: &str) -> Vec<usize> {
        self.count_matches_in(RequestKind::Main, text)
    }

    pub fn count_matches_in(&self, kind: RequestKind, text: &str) -> Vec<usize> {
        self.extract_texts(kind)
            .iter()
            .map(|texts| texts.iter().map(|block| block.matches(text).count()).sum())
            .collect()
    }

    pub fn find_first_request(&self, text: &str) -> Option<usize> {
        self.count_matches(text).iter().position(|count| *count > 0)
    }

    /// The last text block of request `index` that contains `text`.
    #[track_caller]
    pub fn find_message(&self, index: usize, text: &str) -> String {
        let texts = self.extract_texts(RequestKind::Main);
        let blocks = texts.get(index).unwrap_or_else(|| panic!("only {} requests: {:?}", texts.len(), self.output));
        let get_last_blocks =
            || blocks.iter().rev().take(6).map(|block| block.chars().take(400).collect()).collect::<Vec<String>>();
        blocks
            .iter()
            .rfind(|block| block.contains(text))
            .unwrap_or_else(|| panic!("no `{text}` in {:#?}\n{:?}", get_last_blocks(), self.output))
            .clone()
    }
}
