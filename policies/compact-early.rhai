// Compacts a watched session at 70%, well before the host would, and lets the run go on.

const COMPACT_AT = 70;

fn thresholds(session) {
    let reminder = "Note your plan and next steps with token_watch's `note`, then carry on.";
    let reminder_percent = max(COMPACT_AT - 10, 0);
    [50].filter(|percent| percent < reminder_percent) + [#{ percent: reminder_percent, reminder: reminder }]
}

// On a host that does not support `compact`, tell the user instead, once per compaction cycle.
fn on_reading(reading) {
    if reading.percent < COMPACT_AT { return; }
    if can("compact") {
        compact("Keep the goal, the plan, decisions made and the next steps.");
    } else if this.told != true {
        this.told = true;
        tell_user(`The context is ${human_percent(reading.percent)} full: a good time for /compact.`);
    }
}

fn on_compaction(compaction) {
    standard::on_compaction(compaction);
    this.told = false;
}
