// Sends to the `team` channel when a session is nearly full, and when it is compacted.
//
// List the channel in your config.toml. Its command gets a JSON event on standard input:
//
//     [channels]
//     team = ["my-pager", "--room", "agents"]

const PAGE_FROM = 90;

fn on_crossing(crossing) {
    standard::on_crossing(crossing);
    if crossing.percent >= PAGE_FROM { send_page(crossing.reading, `passed ${crossing.label}`); }
}

fn on_last_call(last_call) {
    standard::on_last_call(last_call);
    if this.paged != true { send_page(last_call.reading, "is near compaction"); }
    this.paged = true;
}

fn on_compaction(compaction) {
    standard::on_compaction(compaction);
    send_page(compaction.before, "was compacted");
    this.paged = false;
}

// The message omits reminders, which are private to the agent.
fn send_page(reading, summary) {
    send("team", `${reading.session.host} session ${reading.session.id} ${summary}: ${format_status(reading)}`);
}
