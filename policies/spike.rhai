// Tells the agent when one turn added a lot, at most once in five turns.

const SPIKE_TOKENS = 15_000;
const QUIET_TURNS = 5;

fn on_reading(reading) {
    if reading.added < SPIKE_TOKENS || reading.turn < (this.quiet_until ?? 0) { return; }
    this.quiet_until = reading.turn + QUIET_TURNS;
    notify(`The last turn added ${human_tokens(reading.added)} tokens: now ${format_status(reading)}`);
}
