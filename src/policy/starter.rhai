// Your token-aware policy. It is read again at every reading, so an edit applies at once.
// Define only what you want to change; `token-aware policy show standard` prints the rest.

// A project's policy replaces the one that you chose with `policy use`. To build on a shipped one:
// include("handoff");

// The default milestones, for a watch that specifies none. A reminder is sent when its milestone fires.
fn thresholds(session) {
    [50, #{ percent: 75, reminder: "Commit what works and note the next steps in PLAN.md." }, 90]
}

// Runs when a milestone fires. `standard::` calls the function that this one overrides.
fn on_crossing(crossing) {
    standard::on_crossing(crossing);
    if crossing.percent >= 75 {
        tell_user(`The context is ${human_percent(crossing.reading.percent)} full.`);
    }
}

// Start watching without being asked:
// fn auto_watch(session) { !session.subagent }

// Change how every reminder is shown:
// fn format_reminder(text) { ` | TO DO: ${text}` }
