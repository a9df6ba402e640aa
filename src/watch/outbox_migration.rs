//! Opens the outbox of state formats 1 and 2, which stored bare strings.

use serde::{Deserialize, Deserializer};

use super::notice::Notice;
use super::{Envelope, NoticeKind, Outbox};

/// The keys of all formats. Those of the other formats are absent.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredOutbox {
    notices: Vec<Notice>,
    last_id: u64,
    waiting: Vec<String>,
    /// One string for each message in flight, without the note.
    unanswered: Vec<String>,
    note: String,
    unanswered_note: String,
}

pub fn deserialize_outbox<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Outbox, D::Error> {
    let stored = StoredOutbox::deserialize(deserializer)?;
    let mut outbox = Outbox { notices: stored.notices, last_id: stored.last_id };
    let push_note = |outbox: &mut Outbox, text: String| {
        if !text.is_empty() {
            outbox.push_notice(NoticeKind::Note, text);
        }
    };
    // Rebuild each message, so that its hash matches the log. The note was at the end of the last one.
    let mark_in_flight = |outbox: &mut Outbox| outbox.dequeue_message(&Envelope::default(), usize::MAX, 0);
    for message in stored.unanswered {
        mark_in_flight(&mut outbox);
        outbox.push_notice(NoticeKind::Other, message);
    }
    push_note(&mut outbox, stored.unanswered_note);
    if outbox.last_id != stored.last_id {
        mark_in_flight(&mut outbox);
    }
    stored.waiting.into_iter().for_each(|text| outbox.push_notice(NoticeKind::Other, text));
    push_note(&mut outbox, stored.note);
    Ok(outbox)
}
