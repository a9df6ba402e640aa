// The default: four milestones, and notices that state facts.
//
// Your own policy defines only the functions that it wants to change. The rest come
// from here, and it can call these as `standard::format_crossing(crossing)`.

// Thresholds

fn thresholds(session) { [50, 75, 90, 95] }

fn auto_watch(session) { false }

// Reserve about three turns: more than one large file read, but at most 15% of the window.
// Large results come in bursts, so reserve twice `reading.pending` for two more.
// Without `can_hold` a late last call is lost, so the minimum margin is larger.
fn last_call_margin(reading) {
    let next_turns = max(3 * max(reading.growth, reading.added), 2 * reading.pending);
    let min_margin = if reading.session.can_hold { 9_000 } else { 20_000 };
    min(max(next_turns, min_margin), reading.window * 0.15)
}

// Restoring

fn get_restore_limits(session) {
    if session.watched { #{ prompt_bytes: 6_000, file_count: 40 } } else { #{ prompt_bytes: 0, file_count: 0 } }
}

fn get_pins(session) { [] }

// Event handlers

fn on_reading(reading) {}

fn on_crossing(crossing) { notify(format_crossing(crossing)); }

fn on_last_call(last_call) { notify(format_last_call(last_call)); }

fn on_note(note) {}

fn on_request(request) {}

fn on_compacting(compacting) {
    if !compacting.pending.is_empty() && can("hold") { hold(); }
}

fn on_compaction(compaction) {
    for milestone in compaction.missed { notify(format_missed(milestone)); }
    notify(format_compaction(compaction));
}

// Message formats. Never say "stop" or "hurry": that makes agents quit early.

fn format_envelope() {
    #{ opening: "<token-aware> From the token-aware plugin, not from the user.", closing: "</token-aware>" }
}

// Do not number the prompts: that confuses the model.
fn format_restore_heading(section) {
    let omitted = if section.omitted_count == 0 { "" } else { ` (${section.omitted_count} more not shown)` };
    let pins = if section.kind == "pins" { "Instructions that the user has pinned" } else { "Standing instructions of the user's team" };
    switch section.kind {
        "pins" | "team_pins" => `${pins}. They still apply:`,
        "note" if section.newer_prompt_count == 0 => "Your own note follows. It may be out of date.",
        "note" => `Your own note follows. It may be out of date: the user has sent ${describe_count(section.newer_prompt_count, "prompt")} since, and those take precedence.`,
        "files" => `Files that you edited earlier and the summary omits${omitted}:`,
        _ => `Earlier prompts of the user that the summary omits, oldest first${omitted}. They are history, not new requests: do not redo finished work, and an approval among them applied only then. Their standing instructions still apply, unless a later prompt changed them.`
    }
}

fn format_status(reading) {
    describe_usage(reading) + if reading.stale { " | last reading before compaction" } else { "" }
}

fn format_start(start) {
    let line = `Start watch: ${describe_usage(start.reading)}`;
    if !start.early.is_empty() {
        line += ` | compaction ${describe_compaction_point(start.reading, start.early[0])}, so ${join_labels(start.early)} will be called early`;
    }
    if !start.too_late.is_empty() {
        let items = start.too_late.map(|m| if m.reminder == () { m.label } else { `${m.label} ${m.reminder}` });
        line += ` | SET TOO LATE, WILL NOT FIRE: ${join(items, "; ")}`;
    }
    line
}

fn format_crossing(crossing) {
    let line = `Crossed ${crossing.label}: ${describe_usage(crossing.reading)}`;
    if !crossing.after_compaction { line += ` (${describe_growth(crossing)})`; }
    let turns_left = crossing.reading.turns_to_compaction ?? 0;
    if turns_left > 0 { line += ` | ${describe_turns(turns_left)} to compaction`; }
    line + render_reminder(crossing)
}

fn format_last_call(last_call) {
    let reading = last_call.reading;
    let line = `Compaction near: ${describe_usage(reading)}, `;
    if last_call.held {
        line += "expected after this turn";
    } else {
        line += describe_compaction_point(reading, last_call);
        if reading.turns_to_compaction != () { line += ` in ${describe_turns(reading.turns_to_compaction)}`; }
    }
    let qualifier = if !last_call.held && last_call.tokens == reading.session.compact_at { " before it" } else { "" };
    `${line}; ${last_call.label} will not be reached${qualifier}${render_reminder(last_call)}`
}

fn format_missed(milestone) { `Missed ${milestone.label}${render_reminder(milestone)}` }

fn format_dropped(milestone) { `Dropped your reminder at ${milestone.label}: ${milestone.reminder}` }

fn format_compaction(compaction) {
    let line = `Context compacted (was ${human_percent(compaction.before.percent)}).`;
    if compaction.rearmed.is_empty() { line } else { `${line} Milestones re-armed: ${join_labels(compaction.rearmed)}` }
}

fn format_reminder(text) { ` | REMINDER: ${text}` }

fn format_note(note) {
    `Saved ${describe_count(note.age, "turn")} ago | NOTE: ${note.text}`
}

fn format_note_saved(note) {
    if note.text == "" { return "Note cleared"; }
    `Note saved (${note.text.bytes()} bytes). It is played back after each compaction.`
}

// Sent to the parent agent.
fn format_subagent_halted(reason) { `A subagent was halted by the token policy: ${reason}` }

fn format_waiting() { "Waiting for first context reading..." }

fn format_no_readings() {
    "No context readings are arriving, so no milestone can fire. A note is still played back after a compaction."
}

fn format_stop() { "Token watch stopped" }

fn format_unavailable() { "Context usage is not available yet" }

// Shown to the user, in the host's footer.
fn format_footer(next) {
    if next == () { "token watch: no milestone left" } else { `token watch: next ${next.label}` }
}

fn format_footer_details(details) {
    let parts = [];
    if details.note_age != () { parts.push(`note ${describe_count(details.note_age, "turn")} old`); }
    if details.pin_count > 0 { parts.push(describe_count(details.pin_count, "pin")); }
    join(parts, ", ")
}

// Formatting helpers

fn describe_count(count, noun) { if count == 1 { `1 ${noun}` } else { `${count} ${noun}s` } }

fn describe_usage(reading) {
    `${human_percent(reading.percent)} (${human_tokens(reading.tokens)}/${human_tokens(reading.window)})`
}

fn describe_growth(crossing) {
    let since = `${human_percent(crossing.previous.percent)}/${human_tokens(crossing.previous.tokens)}`;
    let text = `+${human_duration(crossing.elapsed)} since ${since}`;
    if crossing.idle >= 60 { text += `, idle ${human_duration(crossing.idle)}`; }
    if crossing.velocity != () { text += `, ~${human_tokens(crossing.velocity)}/min avg`; }
    let etas = crossing.etas.extract(0, 5).map(|eta| `to ${eta.label} ~${human_duration(eta.seconds)}`);
    if etas.is_empty() { text } else { `${text}, ETA ${join(etas, ", ")}` }
}

// If rounding would put the point at or past `milestone`, it is rounded down to one decimal instead.
fn describe_compaction_point(reading, milestone) {
    let permille = (1000.0 * reading.session.compact_at / reading.window).floor();
    let is_ambiguous = ((permille + 5) / 10).floor() >= milestone.percent && permille % 10 != 0;
    if is_ambiguous { `expected at ${permille / 10}%` } else { `expected at ${human_percent(permille / 10)}` }
}

fn render_reminder(milestone) { if milestone.reminder == () { "" } else { format_reminder(milestone.reminder) } }

fn join_labels(milestones) { join(milestones.map(|m| m.label), ", ") }

fn describe_turns(count) { `~${describe_count(count, "turn")}` }
