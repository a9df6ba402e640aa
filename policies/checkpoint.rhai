// Starts automatically; from 60% requests a note at a good stopping point, and compacts once it is saved.

include("restore");

const INVITE_AT = 60;

fn auto_watch(session) { !session.subagent }

fn on_reading(reading) {
    if reading.percent < INVITE_AT || this.invited == true { return; }
    this.invited = true;
    request_note("At the next good stopping point, call token_watch with a `note` of your goal, progress and next steps. Work goes on afterwards.");
}

// On a host that does not support `compact`, tell the user instead.
fn on_note(note) {
    if note.reading == () || note.reading.percent < INVITE_AT { return; }
    this.invited = true;
    if can("compact") {
        compact("The agent's own note follows this summary. Keep the details that its next steps need.");
    } else if this.told != true {
        this.told = true;
        tell_user(`The agent has saved its plan at ${human_percent(note.reading.percent)}: a good time for /compact.`);
    }
}

fn on_compaction(compaction) {
    standard::on_compaction(compaction);
    this.invited = false;
    this.told = false;
}
