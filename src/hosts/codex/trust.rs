//! Queries Codex for the trust status of our hooks. Its settings contain only opaque hashes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::install::marketplace::PLUGIN_ID;
use crate::system::ProcessTree;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Whether our hooks are trusted and enabled in `project`. `None` if Codex does not respond.
pub fn query_hooks_enabled(project: &Path) -> Option<bool> {
    let response = list_hooks(project)?;
    let hooks = response["result"]["data"][0]["hooks"].as_array()?;
    let plugin_hooks = Vec::from_iter(hooks.iter().filter(|hook| hook["pluginId"] == PLUGIN_ID));
    let is_runnable = |hook: &&Value| hook["trustStatus"] == "trusted" && hook["enabled"] == true;
    Some(!plugin_hooks.is_empty() && plugin_hooks.iter().all(is_runnable))
}

fn list_hooks(project: &Path) -> Option<Value> {
    let client = json!({ "name": "token-aware", "version": env!("CARGO_PKG_VERSION") });
    let initialize_request = json!({ "id": 1, "method": "initialize", "params": { "clientInfo": client } });
    let list_request = json!({ "id": 2, "method": "hooks/list", "params": { "cwds": [project.to_str()?] } });

    let mut command = Command::new(which::which(super::HOST.program).ok()?);
    command.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = ProcessTree::spawn(&mut command).ok()?;
    let lines = BufReader::new(server.root.stdout.take()?).lines().map_while(Result::ok);
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        sender.send(lines.filter_map(|line| line.parse::<Value>().ok()).find(|message| message["id"] == 2))
    });
    // A write error means that the server has exited, so no response arrives.
    let _ = writeln!(server.root.stdin.as_mut()?, "{initialize_request}\n{list_request}");
    let response = receiver.recv_timeout(TIMEOUT);
    let _ = server.kill();
    response.ok()?
}
