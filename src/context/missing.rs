//! Finds the prompts and edited paths that the context no longer holds, and selects those that fit a budget.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::text::{
    NormalizedText, clip_text, contains_path, contains_path_suffix, escape_path, is_one_word, normalize_text,
    quote_text,
};
use super::{Content, ContextView, PinChange, Pins};

const MAX_FIRST_PROMPT_BYTES: usize = 3_000;
const MAX_PROMPT_BYTES: usize = 1_000;
/// A prompt that is clipped to less than this says nothing.
const MIN_PROMPT_BYTES: usize = 100;
/// A longer prompt is mostly pasted text, so it is the first to be omitted.
const MAX_SHORT_PROMPT_CHARS: usize = 500;

/// The result of a policy's `get_restore_limits`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RestoreLimits {
    pub prompt_bytes: usize,
    pub file_count: usize,
}

/// What the conversation has had so far, each item with whether the context still holds it.
#[derive(Debug, Default)]
pub struct Inventory<'a> {
    pub pins: Pins,
    /// Oldest first. It has no repeats, no one-word prompts and no pin commands.
    pub prompts: Vec<(&'a str, bool)>,
    /// Newest first, relative to the project.
    pub files: Vec<(String, bool)>,
    /// The index in `prompts` of the conversation's first prompt. It is 0 unless that prompt was repeated.
    first_index: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct RestoredItems {
    /// Clipped, oldest first.
    pub prompts: Vec<String>,
    pub omitted_prompt_count: usize,
    pub files: Vec<String>,
    pub omitted_file_count: usize,
}

impl ContextView {
    /// Messages of hooks and extensions do not count as holding anything: they may be our own earlier restoration.
    pub fn build_inventory(&self, project: &Path) -> Inventory<'_> {
        let is_retained_text = |content: &Content| !matches!(content, Content::Message(_) | Content::Note { .. });
        let retained = self.items.iter().filter(|item| item.is_in_context && is_retained_text(&item.content));
        let context_text = Vec::from_iter(retained.filter_map(|item| item.get_text())).join("\n");
        let normalized = NormalizedText::new(&context_text);

        let (mut inventory, mut prompts, mut paths) = (Inventory::default(), Vec::new(), Vec::new());
        for item in &self.items {
            match &item.content {
                Content::Prompt(text) => match (inventory.pins.apply_prompt(text), &item.export) {
                    (_, Some(export)) => {
                        prompts.extend(export.prompts.iter().map(|prompt| prompt.trim()));
                        prompts.push(text[export.length..].trim());
                        paths.extend(export.paths.iter().rev().map(String::as_str));
                    }
                    (Some(PinChange::Added | PinChange::Removed(_)), _) => {}
                    _ => prompts.push(text.trim()),
                },
                Content::Task(text) => prompts.push(text.trim()),
                Content::Edit(path) => paths.push(path.as_str()),
                _ => {}
            }
        }
        prompts.retain(|text| !is_one_word(text));
        // A repeated prompt counts where it was last sent.
        let keys = Vec::from_iter(prompts.iter().map(|text| normalize_text(text)));
        let mut seen = HashSet::new();
        let mut distinct = Vec::from_iter(prompts.into_iter().zip(&keys).rev().filter(|(_, key)| seen.insert(*key)));
        distinct.reverse();
        inventory.first_index = distinct.iter().position(|(_, key)| Some(*key) == keys.first()).unwrap_or_default();
        inventory.prompts = distinct.into_iter().map(|(text, _)| (text, normalized.contains_text(text))).collect();
        inventory.files = list_files(&paths, project, &context_text);
        inventory
    }

    /// The text of the messages that the context holds.
    pub fn iter_retained_messages(&self) -> impl Iterator<Item = &str> {
        let messages =
            self.items.iter().filter(|item| item.is_in_context && matches!(item.content, Content::Message(_)));
        messages.filter_map(|item| item.get_text())
    }
}

/// A summary names a file by its last two components, unless another edited file has the same ones.
/// A path without more components than those must not be the end of a path in another directory.
fn list_files(paths: &[&str], project: &Path, context_text: &str) -> Vec<(String, bool)> {
    let to_relative = |path: &&str| {
        let path = Path::new(path);
        let relative = path.strip_prefix(project).or(path.strip_prefix(".")).unwrap_or(path);
        relative.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    };
    let mut seen = HashSet::new();
    let paths = Vec::from_iter(paths.iter().rev().map(to_relative).filter(|path| seen.insert(path.clone())));
    let get_suffix =
        |path: &str| path.rmatch_indices('/').nth(1).map_or(path, |(index, _)| &path[index + 1..]).to_owned();
    let mut suffix_counts = HashMap::<String, usize>::new();
    paths.iter().for_each(|path| *suffix_counts.entry(get_suffix(path)).or_default() += 1);
    let context_text = context_text.replace('\\', "/");
    let is_named = |path: &String| {
        let suffix = get_suffix(path);
        if suffix != *path && suffix_counts[&suffix] == 1 {
            return contains_path_suffix(&context_text, &suffix);
        }
        let absolute = project.join(path).to_string_lossy().replace('\\', "/");
        [path, &format!("./{path}"), &absolute].iter().any(|path| contains_path(&context_text, path))
    };
    paths.iter().map(|path| (path.clone(), is_named(path))).collect()
}

impl Inventory<'_> {
    pub fn iter_missing_prompts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.prompts.iter().filter(|(_, is_retained)| !is_retained).map(|(text, _)| *text)
    }

    pub fn iter_missing_files(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|(_, is_retained)| !is_retained).map(|(path, _)| path.as_str())
    }

    /// For an agent whose context holds none of it.
    pub fn mark_all_missing(&mut self) {
        self.prompts.iter_mut().for_each(|(_, is_retained)| *is_retained = false);
        self.files.iter_mut().for_each(|(_, is_retained)| *is_retained = false);
    }

    /// Selects missing items within `limits`. Once quoted, they take at most `max_bytes`; files take a third at most.
    /// Prompts are taken in this order: the first, the newest, the short ones, the others. Newer ones go first.
    /// One that does not fit is skipped, except the newest, which is clipped to the bytes that the others leave.
    pub fn select_items(&self, limits: RestoreLimits, max_bytes: usize) -> RestoredItems {
        let mut file_bytes = 0;
        let fits_file = |path: &&str| {
            let total = file_bytes + escape_path(path).len() + ", ".len();
            file_bytes = if total <= max_bytes / 3 { total } else { file_bytes };
            file_bytes == total
        };
        let files =
            Vec::from_iter(self.iter_missing_files().take(limits.file_count).take_while(fits_file).map(String::from));

        let mut budget = Budget { text_bytes: limits.prompt_bytes, quoted_bytes: max_bytes - file_bytes };
        let mut selected = BTreeMap::new();
        let missing = self.prompts.iter().enumerate().filter(|(_, (_, is_retained))| !is_retained);
        let (first, mut others): (Vec<_>, Vec<_>) =
            missing.map(|(index, (text, _))| (index, *text)).partition(|(index, _)| *index == self.first_index);
        for (index, text) in first {
            let clip_bytes = MAX_FIRST_PROMPT_BYTES.min(budget.quoted_bytes * 2 / 3);
            selected.insert(index, budget.take_longest_clip(text, clip_bytes));
        }
        if let Some((newest_index, newest)) = others.pop() {
            let reserved =
                budget.take_clip(newest, MAX_PROMPT_BYTES).or_else(|| budget.take_clip(newest, MIN_PROMPT_BYTES));
            others.reverse();
            others.sort_by_cached_key(|(_, text)| text.chars().nth(MAX_SHORT_PROMPT_CHARS).is_some());
            selected.extend(others.into_iter().map(|(index, text)| (index, budget.take_clip(text, MAX_PROMPT_BYTES))));
            reserved.iter().for_each(|clipped| budget.refund_clip(clipped));
            selected.insert(newest_index, budget.take_longest_clip(newest, MAX_PROMPT_BYTES));
        }
        let prompts = Vec::from_iter(selected.into_values().flatten());
        RestoredItems {
            omitted_prompt_count: self.iter_missing_prompts().count() - prompts.len(),
            omitted_file_count: self.iter_missing_files().count() - files.len(),
            prompts,
            files,
        }
    }
}

/// The bytes that remain for prompts, before and after quoting.
struct Budget {
    text_bytes: usize,
    quoted_bytes: usize,
}

impl Budget {
    /// Clips `text` to `clip_bytes` and deducts the result, if it fits.
    fn take_clip(&mut self, text: &str, clip_bytes: usize) -> Option<String> {
        let clipped = Some(clip_text(text, clip_bytes)).filter(|it| it == text || clip_bytes >= MIN_PROMPT_BYTES)?;
        *self = Self {
            text_bytes: self.text_bytes.checked_sub(clipped.len())?,
            quoted_bytes: self.quoted_bytes.checked_sub(count_quoted_bytes(&clipped))?,
        };
        Some(clipped.into_owned())
    }

    /// Like `take_clip`, with the largest `clip_bytes` up to `max_bytes` that fits.
    fn take_longest_clip(&mut self, text: &str, max_bytes: usize) -> Option<String> {
        let max_bytes = max_bytes.min(self.text_bytes).min(self.quoted_bytes);
        (MIN_PROMPT_BYTES.min(max_bytes)..=max_bytes).rev().find_map(|clip_bytes| self.take_clip(text, clip_bytes))
    }

    fn refund_clip(&mut self, clipped: &str) {
        self.text_bytes += clipped.len();
        self.quoted_bytes += count_quoted_bytes(clipped);
    }
}

/// It includes the blank line between two quotations.
fn count_quoted_bytes(text: &str) -> usize {
    quote_text(text).len() + "\n\n".len()
}
