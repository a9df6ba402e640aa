// The status and each crossing name the tools that have filled the context.

const TOOLS_NAMED = 3;

fn format_status(reading) { standard::format_status(reading) + describe_largest_tools(reading) }

// The reminder stays last on its line.
fn format_crossing(crossing) {
    let line = standard::format_crossing(crossing);
    let reminder = if crossing.reminder == () { "" } else { format_reminder(crossing.reminder) };
    line.sub_string(0, line.len - reminder.len) + describe_largest_tools(crossing.reading) + reminder
}

fn describe_largest_tools(reading) {
    if reading.largest.is_empty() { return ""; }
    let tools = reading.largest.extract(0, TOOLS_NAMED).map(|tool| `${tool.name} ${human_tokens(tool.tokens)} (${tool.calls}x)`);
    ` | largest: ${join(tools, ", ")}`
}
