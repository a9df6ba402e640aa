//! Escapes text from sessions, scripts and files for terminal output.

use std::borrow::Cow;

/// Escapes control characters, except newlines and tabs.
pub fn escape_multiline(text: &str) -> Cow<'_, str> {
    escape_matching(text, |character| is_control(character) && !matches!(character, '\n' | '\t'))
}

/// Escapes every control character, so that `text` stays on one line.
pub fn escape_line(text: &str) -> Cow<'_, str> {
    escape_matching(text, is_control)
}

/// Includes bidirectional overrides, since they can reorder a table row.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_matching(text: &str, is_unsafe: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape_character =
        |character: char| if is_unsafe(character) { character.escape_debug().to_string() } else { character.into() };
    text.chars().map(escape_character).collect()
}
