// Starts automatically, restores what a compaction drops, and has the agent keep its note fresh.

include("restore");

// Near a compaction, a note older than this many turns is requested again.
const MAX_AGE = 5;
// At any time, a note is requested after this many turns without one. An ignored request is repeated as often.
const REQUEST_INTERVAL = 20;
// At any time, a note older than this many turns is requested again.
const REFRESH_AGE = 40;

const REQUEST = "Call token_watch with a `note` of your goal, progress, decisions and next steps, then carry on.";

fn auto_watch(session) { true }

// 95% is often past the compaction point, and then comes as a last call.
fn thresholds(session) { [50, 75, 95] }

// The request is not a reminder, so it stays when the agent sets milestones of its own.
fn on_reading(reading) {
    let age = reading.note_age;
    let is_fresh = age != () && age <= REFRESH_AGE;
    if this.since_asked != () { this.since_asked += 1; }
    this.overdue_turns = if is_fresh { 0 } else { (this.overdue_turns ?? 0) + 1 };
    let room = reading.room ?? reading.remaining;
    if room == 0 || !is_expiring(this.since_asked) { return; }

    // If a hold can cover an unexpected compaction, defer a second request to the last three turns.
    let can_wait = this.since_asked != () && reading.session.can_hold && room > 3 * reading.growth;
    if room <= last_call_margin(reading) && !can_wait && is_expiring(age) {
        this.request_final_note(reading.has_last_call);
    } else if age == REFRESH_AGE + 1 || this.overdue_turns >= REQUEST_INTERVAL {
        this.overdue_turns = 0;
        request_note(if age == () { `You have no saved note. ${REQUEST}` } else { `Your note is ${age} turns old. ${REQUEST}` });
    }
}

fn on_compacting(compacting) {
    if !can("hold") { return; }
    let age = compacting.reading.note_age;
    if age != () && age <= MAX_AGE && compacting.pending.is_empty() { return; }
    hold();
    // The hold gives each pending reminder a last call.
    let has_last_call = compacting.reading.has_last_call || !compacting.pending.is_empty();
    // If `since_asked` is 0, a request from this reading is already queued. It is replaced only to shorten it.
    let is_queued = this.since_asked == 0 && !(has_last_call && this.has_said_near == true);
    if is_expiring(age) && !is_queued { this.request_final_note(has_last_call); }
}

fn on_compaction(compaction) {
    standard::on_compaction(compaction);
    this.since_asked = ();
}

// Whether `turns` would exceed MAX_AGE after one more turn. `()` means never.
fn is_expiring(turns) { turns == () || turns >= MAX_AGE }

// A last call in the same message already says that the compaction is near.
fn request_final_note(has_last_call) {
    this.since_asked = 0;
    this.overdue_turns = 0;
    this.has_said_near = !has_last_call;
    request_note(if has_last_call { REQUEST } else { `Compaction is near. ${REQUEST}` });
}
