//! Folds a conversation's entries into what the context holds now.

use super::export::{Export, parse_export};
use super::{Content, Entry, Retention};
use crate::digest::hash_message;

/// What the conversation shows of one message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// An agent response followed it while it was in the context.
    Answered,
    /// It is in the context, and no response has followed it.
    Present,
    /// It left the context before any response, or never entered it.
    Absent,
    /// The log may not have it yet.
    Unknown,
}

#[derive(Clone, Debug)]
pub(super) struct Item {
    row_id: Option<u64>,
    pub content: Content,
    pub is_in_context: bool,
    /// The export that `content` starts with, if it is a prompt.
    pub export: Option<Box<Export>>,
    /// For a message whose delivery is tracked: its hash, and whether a response has followed it.
    delivery: Option<(u64, bool)>,
}

#[derive(Clone, Debug, Default)]
pub struct ContextView {
    pub(super) items: Vec<Item>,
    /// No item before this index is in the context.
    context_start: usize,
    /// The index after the last response.
    unanswered_start: usize,
    /// The length of `items` at the start of each turn so far, abandoned turns included.
    turn_starts: Vec<usize>,
}

impl ContextView {
    pub fn push_entry(&mut self, entry: &Entry) {
        let content = match &entry.content {
            Content::Rollback(count) => return self.roll_back_prompts(*count),
            Content::CallFailure(id) => return self.remove_note_call(id),
            Content::ShellOutput(text) => match parse_export(text) {
                // The user did not type the output that follows the export.
                Some(export) => Content::Prompt(text[..export.length].into()),
                None => return,
            },
            Content::Answer { key, text } => Content::Task(self.format_answer(key, text)),
            Content::PromptCorrection { row_id, replacement } => return self.replace_prompt(*row_id, replacement),
            Content::EditSuccess(id) => self.find_edit_path(id).map_or(Content::Placeholder, Content::Edit),
            Content::Compaction(Retention::Requested(id)) => {
                self.find_requested_retention(*id).map_or(Content::Placeholder, Content::Compaction)
            }
            content => content.clone(),
        };
        match &content {
            Content::TurnStart => self.turn_starts.push(self.items.len()),
            Content::Compaction(retention) => self.apply_retention(retention),
            Content::Response | Content::CallStart => {
                let unanswered = self.items[self.unanswered_start..].iter_mut().filter(|item| item.is_in_context);
                unanswered.filter_map(|item| item.delivery.as_mut()).for_each(|(_, is_answered)| *is_answered = true);
                self.unanswered_start = self.items.len() + 1;
            }
            _ => {}
        }
        let delivery = if let Content::Message(text) = &content { Some((hash_message(text), false)) } else { None };
        self.items.push(Item {
            row_id: entry.row_id,
            export: find_export(&content),
            content,
            is_in_context: true,
            delivery,
        });
    }

    /// Adds a message of which only the `hash` is known.
    pub fn push_message_hash(&mut self, hash: u64) {
        let content = Content::Message(String::new());
        self.items.push(Item {
            row_id: None,
            content,
            export: None,
            is_in_context: true,
            delivery: Some((hash, false)),
        });
    }

    /// Removes the last turn from the context. It has no response.
    pub fn withdraw_last_prompt(&mut self) {
        let start = self.turn_starts.last().map_or(self.items.len(), |start| *start);
        self.items.iter_mut().skip(start).for_each(|item| item.is_in_context = false);
    }

    /// Returns to just before the turn with the zero-based `turn_index`.
    pub fn rewind_to_turn(&mut self, turn_index: usize) {
        self.truncate(self.turn_starts.get(turn_index).map_or(self.items.len(), |start| *start));
    }

    /// The presence of each message whose text has `hash`, oldest first.
    pub fn find_messages(&self, hash: u64) -> impl Iterator<Item = Presence> {
        self.items.iter().filter(move |item| item.delivery.is_some_and(|it| it.0 == hash)).map(Item::get_presence)
    }

    /// Stops tracking the answered and the dropped messages, so that a later one with the same text does not match.
    pub fn forget_settled_messages(&mut self) {
        self.items.iter_mut().filter(|item| item.get_presence() != Presence::Present).for_each(|it| it.delivery = None);
    }

    /// As [`Self::forget_settled_messages`], apart from those that only an unlogged response has answered.
    pub fn forget_reported_messages(&mut self) {
        let last_response = self.items.iter().rposition(|item| item.content == Content::Response);
        for (index, item) in self.items.iter_mut().enumerate() {
            if Some(index) < last_response || item.get_presence() == Presence::Absent {
                item.delivery = None;
            }
        }
    }

    /// The messages that a response has followed, oldest first.
    pub fn iter_answered_messages(&self) -> impl Iterator<Item = &str> {
        self.items.iter().filter(|item| item.get_presence() == Presence::Answered).filter_map(Item::get_text)
    }

    /// The agent's note, and the entries after the call that saved it.
    pub fn find_note(&self) -> Option<(&str, impl Iterator<Item = &Content> + Clone)> {
        let index = self.items.iter().rposition(|item| matches!(item.content, Content::Note { .. }))?;
        let later = self.items[index + 1..].iter().map(|item| &item.content);
        Some((self.items[index].get_text().filter(|text| !text.is_empty())?, later))
    }

    fn apply_retention(&mut self, retention: &Retention) {
        let is_response = |item: &Item| item.content == Content::Response;
        let first_kept = match retention {
            Retention::Rows(_) | Retention::Requested(_) => None,
            Retention::From(id) => self.items.iter().rposition(|item| item.row_id == Some(*id)),
            Retention::LastRound => Some(self.items.iter().rposition(is_response).unwrap_or_default()),
        };
        for (index, item) in self.items.iter_mut().enumerate().skip(self.context_start) {
            let is_listed = matches!((retention, item.row_id), (Retention::Rows(ids), Some(id)) if ids.contains(&id));
            // A new summary replaces the previous one, wherever that is logged.
            item.is_in_context &= (is_listed || first_kept.is_some_and(|first| index >= first))
                && !matches!(item.content, Content::Summary(_));
        }
        self.context_start += self.items[self.context_start..].iter().take_while(|item| !item.is_in_context).count();
    }

    fn find_requested_retention(&self, request_id: u64) -> Option<Retention> {
        let is_pending = |item: &&Item| !matches!(item.content, Content::Response | Content::Summary(_));
        self.items.iter().rev().take_while(is_pending).find_map(|item| match &item.content {
            Content::CompactionRequest(retention) if item.row_id == Some(request_id) => Some(retention.clone()),
            Content::CompactionRequest(retention @ Retention::From(_)) => Some(retention.clone()),
            _ => None,
        })
    }

    fn find_edit_path(&self, id: &str) -> Option<String> {
        self.items.iter().rev().find_map(|item| match &item.content {
            Content::EditCall { call_id, path } if call_id == id => Some(path.clone()),
            _ => None,
        })
    }

    fn replace_prompt(&mut self, row_id: u64, replacement: &Content) {
        let is_prompt = |item: &&mut Item| matches!(item.content, Content::Prompt(_) | Content::Task(_));
        if let Some(item) = self.items.iter_mut().filter(is_prompt).rfind(|item| item.row_id == Some(row_id)) {
            (item.content, item.export) = (replacement.clone(), find_export(replacement));
        }
    }

    fn roll_back_prompts(&mut self, count: usize) {
        let prompts = self.items.iter().enumerate().filter(|(_, item)| matches!(item.content, Content::Prompt(_)));
        self.truncate(prompts.rev().take(count).last().map_or(self.items.len(), |(index, _)| index));
    }

    /// A removed compaction is undone by folding the remaining entries again.
    fn truncate(&mut self, length: usize) {
        let previous = std::mem::take(self);
        let items = previous.items.into_iter().take(length);
        items.for_each(|Item { row_id, content, .. }| self.push_entry(&Entry { row_id, content }));
        self.turn_starts = previous.turn_starts.into_iter().map(|start| start.min(length)).collect();
    }

    fn remove_note_call(&mut self, id: &str) {
        let is_call = |item: &&mut Item| matches!(&item.content, Content::Note { call_id, .. } if call_id == id);
        if let Some(item) = self.items[self.context_start..].iter_mut().rfind(is_call) {
            item.content = Content::Message(String::new());
        }
    }

    fn format_answer(&self, answer_key: &str, answer: &str) -> String {
        let question = self.items.iter().rev().find_map(|item| match &item.content {
            Content::Question { key, text } if key == answer_key => Some(text.as_str()),
            _ => None,
        });
        format!("Question: {}\nAnswer: {answer}", question.unwrap_or(answer_key))
    }
}

fn find_export(content: &Content) -> Option<Box<Export>> {
    if let Content::Prompt(text) = content { parse_export(text).map(Box::new) } else { None }
}

impl Item {
    fn get_presence(&self) -> Presence {
        match self.delivery {
            None => Presence::Unknown,
            Some((_, true)) => Presence::Answered,
            Some(_) if self.is_in_context => Presence::Present,
            Some(_) => Presence::Absent,
        }
    }

    pub fn get_text(&self) -> Option<&str> {
        match &self.content {
            Content::Prompt(text) | Content::Task(text) | Content::Edit(text) => Some(text),
            Content::Message(text) | Content::Summary(text) | Content::Note { text, .. } => Some(text),
            _ => None,
        }
    }
}
