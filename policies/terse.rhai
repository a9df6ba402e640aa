// The standard milestones in as few tokens as will do.

fn format_envelope() { #{ opening: "<token-aware>", closing: "</token-aware>" } }

fn format_status(reading) {
    human_percent(reading.percent) + if reading.stale { " before compaction" } else { "" }
}

fn format_start(start) {
    let line = `Watching from ${human_percent(start.reading.percent)}`;
    for milestone in start.early { line += `; ${milestone.label} early`; }
    for milestone in start.too_late { line += `; too late: ${milestone.label}${render_reminder(milestone)}`; }
    line
}

fn format_crossing(crossing) { `Context ${crossing.label}${render_reminder(crossing)}` }

fn format_last_call(last_call) { `Compaction near${render_reminder(last_call)}` }

fn format_compaction(compaction) { "Compacted" }

fn format_reminder(text) { `: ${text}` }

fn render_reminder(milestone) { if milestone.reminder == () { "" } else { format_reminder(milestone.reminder) } }
