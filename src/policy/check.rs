//! Validates a policy without a session: lints it for misspelled names, and calls every function on sample values.

use std::collections::BTreeSet;
use std::slice;

use super::{Fault, Origin, Script, lint};
use crate::watch::{
    Action, Cause, Compacted, Compacting, Cost, Effect, Event, Line, Milestone, Milestones, NoteText, Policy, Position,
    Quota, Reading, Report, SectionKind, Session, State, ToolUse, Usage, WatchRequest, step, view,
};

const SAMPLE_REMINDER: &str = "sample reminder";

#[derive(Debug, Default)]
pub struct CheckReport {
    pub overrides: Vec<&'static str>,
    pub faults: Vec<Fault>,
    /// Whether a milestone fired with a notice that omitted its reminder.
    pub drops_reminders: bool,
    /// The channels that the policy passes to `send`.
    pub channels: BTreeSet<String>,
}

/// `hosts` has a session for each host, with its name and abilities.
pub fn check_policy(origin: &Origin, hosts: impl IntoIterator<Item = Session>) -> CheckReport {
    let script = Script::from_origin(origin);
    let mut findings = CheckReport { overrides: script.list_overrides(), ..CheckReport::default() };
    let with_reminders =
        [5.0, 50.0, 62.5, 75.0, 90.0, 95.0].map(|percent| Milestone::new(Position::Percent(percent), SAMPLE_REMINDER));
    let limits = [(200_000, Some(183_616)), (1_000_000, Some(967_000)), (258_400, None)];
    for (index, (host, (window, compact_at))) in hosts.into_iter().zip(limits.into_iter().cycle()).enumerate() {
        let (id, cwd, model) = ("sample".into(), "/project".into(), "sample-model".into());
        let session = Session { id, cwd, model, window, compact_at, unattended: index % 2 == 1, ..host };
        for milestones in [Milestones::default(), Milestones::new(with_reminders.to_vec()).unwrap_or_default()] {
            simulate_session(&script, &session, milestones, &mut findings);
        }
        let subagent = Session { subagent: true, agent_type: Some("sample-type".into()), ..session };
        simulate_session(&script, &subagent, Milestones::default(), &mut findings);
    }
    let dispatcher = script.get_dispatcher();
    let layers = dispatcher.layers();
    findings
        .channels
        .extend(layers.iter().flat_map(|layer| lint::collect_first_arguments(layer, "send")).map(|(_, name)| name));
    for fault in script.take_faults().into_iter().chain(layers.iter().flat_map(lint::lint_layer)) {
        if !findings.faults.iter().any(|known| known.get_deduplication_key() == fault.get_deduplication_key()) {
            findings.faults.push(fault);
        }
    }
    findings
}

/// Simulates three compaction cycles: gradual growth, a token spike that ends the cycle early, and a stopped watch.
fn simulate_session(script: &Script, session: &Session, milestones: Milestones, findings: &mut CheckReport) {
    // One host reports only the token count.
    let has_details = session.compact_at.is_some();
    let reading = |percent: u64| {
        let mut reading = Reading { finished: true, ..Reading::new(session.window * percent / 100) };
        if has_details {
            let (cache_read, sample_tokens) = (Some(reading.tokens - 2_000), Some(1_000));
            reading.usage =
                Usage { input: sample_tokens, cache_read, cache_write: sample_tokens, output: sample_tokens };
            reading.cost = Some(Cost::Response(0.25));
            reading.quota = vec![Quota { name: "five_hour".into(), percent: percent as f64, resets_in: Some(3_600) }];
        }
        Event::Reading(reading)
    };
    let turn = |percent| [Event::ToolResults(vec![ToolUse::new("Read", 4_000)]), reading(percent)];
    let compaction = || Event::Compacted(Compacted { cause: Cause::Automatic, ..Compacted::default() });
    let watch = |request| Event::Watch { request, tokens: None };
    let status = || Event::Status { tokens: None };
    let compacting = |automatic| Event::Compacting(Compacting { automatic, can_wait: true });
    let note = |text| NoteText::new(text).map(|note| watch(WatchRequest::Note(note)));
    let events = [status(), watch(WatchRequest::Start(milestones, None))]
        .into_iter()
        .chain((10..=100).step_by(3).flat_map(turn))
        .chain(note("sample note"))
        .chain([status(), compacting(false), compaction(), status(), reading(15), Event::Prompt, reading(80)])
        .chain([compacting(true), reading(70), compacting(true), compaction()])
        .chain(note(""))
        .chain([reading(20), watch(WatchRequest::Stop)]);

    script.should_auto_watch(session);
    script.get_thresholds(session);
    script.get_envelope();
    for count in 0..3 {
        let session = &Session { watched: count > 0, ..session.clone() };
        script.get_restore_limits(session);
        script.get_pins(session);
        let details = view::FooterDetails { note_age: (count as u64).checked_sub(1), pin_count: count };
        script.format_line(Line::FooterDetails(&details));
        for kind in
            [SectionKind::Pins, SectionKind::TeamPins, SectionKind::Note, SectionKind::Files, SectionKind::Prompts]
        {
            let section = view::Section { kind, count: count + 1, omitted_count: count, newer_prompt_count: count };
            script.format_line(Line::RestoreHeading(&section));
        }
    }
    let milestone = view::Milestone::new(&Milestone::new(Position::Percent(50.0), SAMPLE_REMINDER), session.window);
    script.format_line(Line::Dropped(&milestone));
    script.format_line(Line::NoReadings);
    script.format_line(Line::SubagentHalted("sample reason"));
    script.format_line(Line::Reminder(SAMPLE_REMINDER));
    let (mut state, mut effects);
    state = State::default();
    for (minute, event) in (0..).zip(events) {
        (state, effects) = step(state, event, session, minute * 60_000, script);
        script.format_line(Line::Footer(state.get_next_milestone(session, script).as_ref()));
        findings.drops_reminders |= is_reminder_dropped(&effects);
        // Call the formatters directly: an overridden `on_*` function may skip them now but use them after an edit.
        for effect in &effects {
            if let Effect::Act(Action::Send { channel, .. }) = effect {
                findings.channels.insert(channel.clone());
            }
            let Effect::Report(report) = effect else { continue };
            let lines = match &**report {
                Report::Start(start) => vec![Line::Start(start)],
                Report::Crossing(crossing) => vec![Line::Crossing(crossing)],
                Report::LastCall(last_call) => vec![Line::LastCall(last_call)],
                Report::Compaction(it) => it.missed.iter().map(Line::Missed).chain([Line::Compaction(it)]).collect(),
            };
            lines.into_iter().for_each(|line| drop(script.format_line(line)));
        }
        script.reset_event_timer();
    }
}

fn is_reminder_dropped(effects: &[Effect]) -> bool {
    let is_due = |effect: &Effect| {
        let Effect::Report(report) = effect else { return false };
        let milestones = match &**report {
            Report::Crossing(crossing) => slice::from_ref(&crossing.milestone),
            Report::LastCall(last_call) => slice::from_ref(&last_call.milestone),
            Report::Compaction(compaction) => &compaction.missed,
            Report::Start(_) => &[],
        };
        milestones.iter().any(|milestone| milestone.reminder.as_deref() == Some(SAMPLE_REMINDER))
    };
    let handles_reminder = |effect: &Effect| match effect {
        Effect::Act(Action::Notify(text)) => text.to_lowercase().contains(SAMPLE_REMINDER),
        effect => matches!(effect, Effect::Act(Action::Dismiss)),
    };
    effects.iter().any(is_due) && !effects.iter().any(handles_reminder)
}
