//! An agent loop with the two tools and a policy's notices. The model's responses are hard-coded.

use anyhow::Result;
use serde_json::json;
use token_aware::{Action, Event, Reading, Script, Session, Tool, Watcher};

/// Bounds the memory that a policy can allocate.
#[global_allocator]
static ALLOCATOR: token_aware::MeteredAllocator<std::alloc::System> = token_aware::MeteredAllocator(std::alloc::System);

fn main() -> Result<()> {
    run_conversation()?.iter().for_each(|message| println!("{message}"));
    Ok(())
}

fn run_conversation() -> Result<Vec<String>> {
    let mut watcher = Watcher::new(Session::new("my-agent", 200_000), Script::named("standard"));
    let mut conversation = vec![format!("tools: {}", json!(Tool::ALL.map(Tool::definition)))];

    // Each response has a context size in tokens and an optional tool call.
    let watch_arguments = json!({ "thresholds": [{ "percent": 50, "reminder": "commit what works" }] });
    let responses =
        [(20_000, Some(("token_watch", watch_arguments))), (60_000, None), (104_000, None), (110_000, None)];

    for (minute, (tokens, call)) in (0..).zip(responses) {
        conversation.extend(watcher.take_notice());
        // A real agent would send the model request here.
        let now = minute * 60_000;
        let outcome = watcher.handle(Event::Reading(Reading::new(tokens)), now);
        outcome.faults.iter().for_each(|fault| eprintln!("{fault}"));
        for action in outcome.actions() {
            if let Action::TellUser(text) = action {
                eprintln!("{text}");
            }
        }
        if let Some((tool, arguments)) = call.and_then(|(name, arguments)| Some((Tool::named(name)?, arguments))) {
            conversation.extend(watcher.call(tool, &arguments, now)?.reply().map(String::from));
        }
    }
    Ok(conversation)
}

#[test]
fn conversation_contains_tools_reply_and_reminder() {
    let [tools, reply, notice] = <[String; 3]>::try_from(run_conversation().unwrap()).unwrap();
    assert!(tools.contains("token_status") && tools.contains("token_watch"), "{tools}");
    assert_eq!(reply, "Start watch: 10% (20k/200k)");
    assert_eq!(notice, "Crossed 50%: 52% (104k/200k) (+2m since 10%/20k, ~42k/min avg) | REMINDER: commit what works");
}
