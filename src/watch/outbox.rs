//! Notices on their way to the model, and the one rule that decides whether each has arrived.

use serde::{Deserialize, Serialize};

use super::notice::{Delivery, Notice, Status};
use super::{Envelope, Event, Millis, NoticeKind, SectionKind};
use crate::context::{ContextView, Presence};
use crate::digest::hash_message;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outbox {
    /// Ordered by the rank of `kind`, then oldest first.
    pub(super) notices: Vec<Notice>,
    /// The last id given to a notice or a delivery.
    pub(super) last_id: u64,
}

impl Outbox {
    pub fn push_notice(&mut self, kind: NoticeKind, text: String) {
        // Two compactions with no request between them produce the same line.
        let is_duplicate = |notice: &Notice| notice.is_queued() && notice.kind == kind && notice.text == text;
        if kind == NoticeKind::Compaction && self.notices.iter().any(is_duplicate) {
            return;
        }
        self.last_id += 1;
        log::debug!("notice {} ({kind:?}, {} bytes): queued", self.last_id, text.len());
        let index = self.notices.partition_point(|notice| notice.kind.get_rank() <= kind.get_rank());
        self.notices.insert(index, Notice { id: self.last_id, kind, text, status: Status::Queued });
    }

    /// Builds the next message: as many queued notices as fit in `max_bytes`, one per line. They are then in flight.
    ///
    /// A notice that exceeds `max_bytes` is continued in the next message. The note also fills any remaining space.
    pub fn dequeue_message(&mut self, envelope: &Envelope, max_bytes: usize, now: Millis) -> Option<String> {
        let mut remaining_bytes = max_bytes.saturating_sub(envelope.wrap_text(" ").len() - 1);
        let mut indices = Vec::new();
        for index in 0..self.notices.len() {
            let notice = &mut self.notices[index];
            if !notice.is_queued() {
                continue;
            }
            if notice.text.len() <= remaining_bytes {
                remaining_bytes = remaining_bytes.saturating_sub(notice.text.len() + 1);
                indices.push(index);
                continue;
            }
            let split_index = find_split_index(&notice.text, remaining_bytes);
            if split_index > 0 && (indices.is_empty() || notice.kind.is_note()) {
                let rest = Notice { text: notice.text.split_off(split_index), ..*notice };
                self.notices.insert(index + 1, rest);
                indices.push(index);
            }
            break;
        }

        indices.first()?;
        let message = envelope.wrap_text(&Vec::from_iter(indices.iter().map(|&it| &*self.notices[it].text)).join("\n"));
        self.last_id += 1;
        let delivery = Delivery { id: self.last_id, hash: hash_message(&message), sent_at: now };
        for index in indices {
            log::debug!("notice {}: in flight, in message {}", self.notices[index].id, delivery.id);
            self.notices[index].status = Status::InFlight(delivery);
        }
        Some(message)
    }

    /// Applies the delivery rule. A message that `view` lacks is absent if it was sent before `complete_until`.
    pub fn reconcile(&mut self, view: &mut ContextView, complete_until: Millis) {
        self.reconcile_up_to(self.last_id, view, complete_until);
    }

    /// As [`Self::reconcile`], for a `view` that ends before any message with an id above `last_id` was sent.
    pub fn reconcile_up_to(&mut self, last_id: u64, view: &mut ContextView, complete_until: Millis) {
        let deliveries = self.list_deliveries();
        self.apply_presence(|_, delivery| {
            let earlier_count = deliveries.iter().filter(|it| it.hash == delivery.hash && it.id < delivery.id).count();
            let unlogged = if delivery.sent_at < complete_until { Presence::Absent } else { Presence::Unknown };
            let presence = view.find_messages(delivery.hash).nth(earlier_count).unwrap_or(unlogged);
            if delivery.id <= last_id { presence } else { Presence::Unknown }
        });
        view.forget_settled_messages();
    }

    /// Applies the delivery rule without a log, from what `event` itself implies.
    pub fn infer_delivery(&mut self, event: &Event) {
        self.apply_presence(|notice, _| match event {
            Event::Reading(_) => Presence::Answered,
            Event::Compacted(compacted) if compacted.overtook_response => Presence::Answered,
            Event::Compacted(compacted) if compacted.erased_notices => Presence::Absent,
            Event::Compacted(_) if notice.kind.is_note() => Presence::Absent,
            // These two kinds were sent after the compaction.
            Event::CompactionDetails(_) if matches!(notice.kind, NoticeKind::Compaction | NoticeKind::Note) => {
                Presence::Unknown
            }
            Event::CompactionDetails(details) if details.erased_notices => Presence::Absent,
            Event::NoticesErased => Presence::Absent,
            _ => Presence::Unknown,
        });
    }

    /// The delivery rule.
    pub fn apply_presence(&mut self, mut get_presence: impl FnMut(&Notice, Delivery) -> Presence) {
        self.notices.retain_mut(|notice| {
            let Some(delivery) = notice.get_delivery() else { return true };
            let presence = get_presence(notice, delivery);
            if presence != Presence::Unknown {
                log::debug!("notice {}: message {} is {presence:?}", notice.id, delivery.id);
            }
            match presence {
                Presence::Answered => return false,
                Presence::Absent => notice.status = Status::Queued,
                Presence::Present | Presence::Unknown => {}
            }
            !(notice.is_queued() && notice.text.is_empty())
        });
        // Rejoin the requeued parts of a split notice.
        self.notices.dedup_by(|part, previous| {
            let is_continuation = part.id == previous.id && part.is_queued() && previous.is_queued();
            previous.text.extend(is_continuation.then_some(part.text.as_str()));
            is_continuation
        });
    }

    /// Records a response that the log may not show yet.
    pub fn acknowledge_in_flight(&mut self) {
        for notice in &mut self.notices {
            notice.status = notice.get_delivery().map_or(Status::Queued, Status::Acknowledged);
        }
    }

    /// The responses that the log does not show by now are lost.
    pub fn revoke_acknowledgements(&mut self) {
        for notice in &mut self.notices {
            notice.status = notice.get_delivery().map_or(Status::Queued, Status::InFlight);
        }
    }

    /// Deletes the sent notices that `later`, a later version of this outbox, no longer tracks.
    pub fn remove_settled_in(&mut self, later: &Self) {
        self.notices.retain(|notice| notice.is_queued() || later.notices.iter().any(|it| it.id == notice.id));
    }

    /// Deletes the acknowledged notices, where no log will confirm them.
    pub fn remove_acknowledged(&mut self) {
        self.notices.retain(|notice| !matches!(notice.status, Status::Acknowledged(_)));
    }

    /// Whether `message`, which is about to be added to `view`, is one of the recorded deliveries.
    pub fn expects_message(&self, message: &str, view: &ContextView) -> bool {
        let hash = hash_message(message);
        self.list_deliveries().iter().filter(|it| it.hash == hash).count() > view.find_messages(hash).count()
    }

    /// Counts `message` as the delivery of the next queued notices, if it has a line that starts like each of theirs.
    /// The rest of a line can differ, since it contains times. Its other lines are restored text.
    pub fn adopt_message(&mut self, message: &str, envelope: &Envelope, max_bytes: usize) {
        fn iter_line_starts(text: &str) -> impl Iterator<Item = Vec<&str>> {
            text.trim().lines().map(|line| line.split_whitespace().take(2).collect())
        }
        let (mut outbox, mut logged_starts) = (self.clone(), iter_line_starts(message));
        let is_logged = |text: String| iter_line_starts(&text).all(|start| logged_starts.any(|it| it == start));
        if outbox.dequeue_message(envelope, max_bytes, 0).is_some_and(is_logged) {
            log::debug!("message {} is already in the log", outbox.last_id);
            let status = Status::InFlight(Delivery { id: outbox.last_id, hash: hash_message(message), sent_at: 0 });
            let is_adopted = |notice: &&mut Notice| notice.get_delivery().is_some_and(|it| it.id == outbox.last_id);
            outbox.notices.iter_mut().filter(is_adopted).for_each(|notice| notice.status = status);
            *self = outbox;
        }
    }

    /// It increases whenever a notice is queued or a message is sent.
    pub fn get_last_id(&self) -> u64 {
        self.last_id
    }

    /// The messages that the log has not yet shown to be answered or absent, oldest first.
    pub fn list_deliveries(&self) -> Vec<Delivery> {
        let mut deliveries = Vec::from_iter(self.notices.iter().filter_map(Notice::get_delivery));
        deliveries.sort_by_key(|delivery| delivery.id);
        deliveries.dedup();
        deliveries
    }

    pub fn has_queued(&self) -> bool {
        self.notices.iter().any(Notice::is_queued)
    }

    pub fn has_in_flight(&self) -> bool {
        self.notices.iter().any(|notice| matches!(notice.status, Status::InFlight(_)))
    }

    pub(super) fn contains_kind(&self, kind: NoticeKind) -> bool {
        self.iter_statuses(kind).next().is_some()
    }

    pub(super) fn is_unacknowledged(&self, kind: NoticeKind) -> bool {
        self.iter_statuses(kind).any(|status| !matches!(status, Status::Acknowledged(_)))
    }

    pub(super) fn is_note_in_flight(&self) -> bool {
        let mut parts = self.notices.iter().filter(|notice| notice.kind.is_note()).peekable();
        parts.peek().is_some() && parts.all(|notice| matches!(notice.status, Status::InFlight(_)))
    }

    pub(super) fn add_note_heading(&mut self, format_heading: impl FnOnce() -> String) {
        if let Some(note) = self.notices.iter_mut().find(|it| it.kind == NoticeKind::Note && it.is_queued()) {
            (note.kind, note.text) = (NoticeKind::Restored(SectionKind::Note), format_heading() + note.text.as_str());
        }
    }

    /// The restored text that is on its way, apart from the note.
    pub(super) fn iter_restored_texts(&self) -> impl Iterator<Item = &str> {
        let restored = self.notices.iter().filter(|notice| matches!(notice.kind, NoticeKind::Restored(_)));
        restored.filter(|notice| !notice.kind.is_note()).map(|notice| notice.text.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.notices.is_empty()
    }

    fn iter_statuses(&self, kind: NoticeKind) -> impl Iterator<Item = Status> {
        self.notices.iter().filter(move |notice| notice.kind == kind).map(|notice| notice.status)
    }

    pub(super) fn count_queued_bytes(&self) -> usize {
        self.notices.iter().filter(|notice| notice.is_queued()).map(|notice| notice.text.len()).sum()
    }

    /// Removes the matching queued notices, and returns their kinds.
    pub(super) fn remove_queued(&mut self, matches_kind: impl Fn(NoticeKind) -> bool) -> Vec<NoticeKind> {
        let removed = self.notices.extract_if(.., |notice| notice.is_queued() && matches_kind(notice.kind));
        removed.inspect(|notice| log::debug!("notice {}: cancelled", notice.id)).map(|notice| notice.kind).collect()
    }

    /// Ensures that no matching notice is sent, or sent again.
    pub(super) fn cancel_notices(&mut self, matches_kind: impl Fn(NoticeKind) -> bool) {
        self.remove_queued(&matches_kind);
        for notice in self.notices.iter_mut().filter(|notice| matches_kind(notice.kind)) {
            (notice.kind, notice.text) = (NoticeKind::Other, String::new());
        }
        self.notices.sort_by_key(|notice| notice.kind.get_rank());
    }

    /// Makes `text` what is resent if the notices of `kind` turn out to be absent.
    pub(super) fn replace_notices(&mut self, kind: NoticeKind, mut text: String) {
        for notice in self.notices.iter_mut().filter(|notice| notice.kind == kind) {
            (notice.kind, notice.text) = (NoticeKind::Other, std::mem::take(&mut text));
        }
    }
}

/// The length of the longest prefix of `text` within `max_bytes` that ends inside a word: a host may trim a message.
fn find_split_index(text: &str, max_bytes: usize) -> usize {
    let max_index = text.floor_char_boundary(max_bytes);
    let is_inside_word = |index: &usize| {
        let (before, after) = text.split_at(*index);
        !(before.ends_with(char::is_whitespace) || after.starts_with(char::is_whitespace))
    };
    (1..=max_index).rev().filter(|index| text.is_char_boundary(*index)).find(is_inside_word).unwrap_or(max_index)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::{Content, Retention};

    fn build_outbox(notices: &[&str]) -> Outbox {
        let mut outbox = Outbox::default();
        notices.iter().for_each(|text| outbox.push_notice(NoticeKind::Other, text.to_string()));
        outbox
    }

    fn dequeue(outbox: &mut Outbox, max_bytes: usize) -> Option<String> {
        outbox.dequeue_message(&Envelope::default(), max_bytes, 5)
    }

    fn reconcile(outbox: &mut Outbox, contents: &[Content], complete_until: Millis) {
        let mut view = ContextView::default();
        contents.iter().for_each(|content| view.push_entry(&content.clone().into()));
        outbox.reconcile(&mut view, complete_until);
    }

    #[test]
    fn overflow_continues_in_next_message_without_loss() {
        let mut outbox = build_outbox(&["one", "two", "three", "ééééé"]);
        let messages = Vec::from_iter(std::iter::from_fn(|| dequeue(&mut outbox, 7)));
        assert_eq!(messages, ["one\ntwo", "three", "ééé", "éé"]);
    }

    #[test]
    fn envelope_counts_towards_max_bytes() {
        let envelope = Envelope { opening: "<".into(), closing: ">".into() };
        assert_eq!(build_outbox(&["abcdef"]).dequeue_message(&envelope, 7, 0).unwrap(), "<\nabc\n>");
    }

    #[test]
    fn note_starts_in_first_message_and_follows_notices() {
        let mut outbox = build_outbox(&["one"]);
        outbox.push_notice(NoticeKind::Note, "abc def ghi".into());
        assert_eq!(dequeue(&mut outbox, 8).unwrap(), "one\nab");
        outbox.push_notice(NoticeKind::Other, "two".into());
        assert_eq!(dequeue(&mut outbox, 99).unwrap(), "two\nc def ghi");
        reconcile(&mut outbox, &[], Millis::MAX);
        assert_eq!(dequeue(&mut outbox, 99).unwrap(), "one\ntwo\nabc def ghi");
    }

    #[test]
    fn only_absent_messages_are_requeued() {
        let mut outbox = build_outbox(&["answer", "erased", "remain", "lagged"]);
        let [answered, erased, present, _] = [0; 4].map(|_| Content::Message(dequeue(&mut outbox, 6).unwrap()));
        let contents = [answered, Content::Response, erased, Content::Compaction(Retention::default()), present];
        reconcile(&mut outbox, &contents, 0);
        assert_eq!(outbox.clone().dequeue_message(&Envelope::default(), 99, 0).unwrap(), "erased");
        reconcile(&mut outbox, &contents, 6);
        assert_eq!(dequeue(&mut outbox, 99).unwrap(), "erased\nlagged");
    }

    #[test]
    fn one_log_row_acknowledges_only_one_of_two_identical_messages() {
        let mut outbox = build_outbox(&["same", "same"]);
        let [first, _] = [0; 2].map(|_| Content::Message(dequeue(&mut outbox, 4).unwrap()));
        reconcile(&mut outbox, &[first, Content::Response], 6);
        assert_eq!(dequeue(&mut outbox, 99).unwrap(), "same");
    }
}
