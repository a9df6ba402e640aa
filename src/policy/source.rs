//! A policy's source text, and byte offset lookup in it.

use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Creates a source with empty `text`, for a fault in a policy whose text is unavailable.
    pub(super) fn from_name(name: &impl ToString) -> Arc<Self> {
        Arc::new(Self { name: name.to_string(), text: String::new() })
    }

    /// The byte offset of a position that Rhai reports.
    pub(super) fn get_byte_offset(&self, position: rhai::Position) -> Option<usize> {
        let start: usize = self.text.split_inclusive('\n').take(position.line()? - 1).map(str::len).sum();
        let column = position.position().unwrap_or(1) - 1;
        let offset = start + self.text[start..].chars().take(column).map(char::len_utf8).sum::<usize>();
        // Rhai reports a field access at its dot, so skip the dot.
        Some(offset + usize::from(self.text[offset..].starts_with('.')))
    }

    /// The byte offset of `name` in `fn name`. Rhai stores no position for it.
    pub(super) fn find_definition(&self, name: &str) -> Option<usize> {
        self.find_occurrences(name).find(|&offset| self.text[..offset].trim_end().ends_with("fn"))
    }

    /// The byte offsets of whole-word occurrences of `name`, excluding comment lines.
    pub(super) fn find_occurrences<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        self.text.match_indices(name).map(|(offset, _)| offset).filter(move |&offset| {
            let (before, after) = (&self.text[..offset], &self.text[offset + name.len()..]);
            let line = before.rsplit('\n').next().unwrap_or_default();
            !before.ends_with(is_identifier_char)
                && !after.starts_with(is_identifier_char)
                && !line.trim_start().starts_with("//")
        })
    }
}

pub(super) fn is_identifier_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
