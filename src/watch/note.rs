//! The note that the agent saves, which is delivered again after every compaction.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cycle::Watch;
use super::history::Sample;
use super::step::Step;
use super::{Action, Effect, Line, NoticeKind, Trigger, view};

const MAX_NOTE_BYTES: usize = 16_000;

/// A note's text, of at most 16,000 bytes. Blank text clears the note.
#[derive(Clone, Debug, PartialEq)]
pub struct NoteText(String);

impl NoteText {
    pub fn new(text: &str) -> Result<Self> {
        let bytes = text.len();
        ensure!(
            bytes <= MAX_NOTE_BYTES,
            "`note` has {bytes} bytes: the limit is {MAX_NOTE_BYTES} bytes. Nothing was changed; send a shorter one"
        );
        Ok(Self(if text.trim().is_empty() { String::new() } else { text.into() }))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    text: String,
    /// The turn index at which the note was saved.
    turn: u64,
}

impl Note {
    pub fn get_age_in_turns(&self, sample: &Sample) -> u64 {
        sample.turn.saturating_sub(self.turn)
    }
}

impl Step<'_> {
    /// Replaces the note, and returns the line for the tool result. `sample` is the current usage.
    pub(super) fn save_note(&mut self, watch: &mut Watch, NoteText(text): NoteText, sample: Option<Sample>) -> String {
        let turn = sample.map_or(self.state.history.get_turn_index(), |sample| sample.turn);
        self.state.note = (!text.is_empty()).then(|| Note { text: text.clone(), turn });
        let note = view::Note { text, age: 0, reading: sample.map(|sample| self.build_reading(watch, &sample)) };
        self.state.outbox.cancel_notices(NoticeKind::is_note);
        if self.state.note.is_some() {
            // A host may report a response's reading before its tool calls, so `on_reading` could not see this note.
            self.state.outbox.cancel_notices(|kind| kind == NoticeKind::NoteRequest);
            self.dispatch_trigger(watch, Trigger::Note(&note));
        }
        self.policy.format_line(Line::NoteSaved(&note))
    }

    /// Queues the note. No `on_*` function can suppress it, and its text is appended if `format_note` omits it.
    pub(super) fn enqueue_note(&mut self) {
        let Some(Note { text, .. }) = self.state.note.clone() else { return };
        let reading = self.state.get_latest_reading(self.session);
        let age = reading.as_ref().and_then(|reading| reading.note_age).unwrap_or_default();
        let mut line = self.policy.format_line(Line::Note(&view::Note { text: text.clone(), age, reading }));
        if !line.contains(&text) {
            line = if line.trim().is_empty() { text } else { format!("{line}\n{text}") };
        }
        // A copy that this compaction has kept is the same note, since a save cancels the earlier one.
        if !self.state.outbox.is_note_in_flight() {
            self.state.outbox.cancel_notices(NoticeKind::is_note);
            self.state.outbox.push_notice(NoticeKind::Note, line.clone());
        }
        self.effects.push(Effect::Act(Action::Notify(line)));
    }
}
