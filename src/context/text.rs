//! Compares, clips and quotes the user's text.

use std::borrow::Cow;

use memchr::memmem;

const CLIP_MARKER: &str = " [… cut …] ";
/// Every character that a model or a terminal may take for the end of a line.
const LINE_BREAKS: [char; 7] = ['\n', '\r', '\x0b', '\x0c', '\u{85}', '\u{2028}', '\u{2029}'];

/// `text` without case, spacing and punctuation.
pub fn normalize_text(text: &str) -> String {
    text.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A text as [`normalize_text`] gives it, with its word boundaries.
pub struct NormalizedText {
    text: String,
    /// For each byte offset up to and including the length, whether a word may start or end there.
    boundaries: Vec<bool>,
}

impl NormalizedText {
    pub fn new(source: &str) -> Self {
        let (mut text, mut boundaries, mut is_in_word) = (String::new(), Vec::new(), false);
        for character in source.chars() {
            let is_spaced = character.is_alphanumeric() && !is_unspaced_letter(character);
            if character.is_alphanumeric() {
                boundaries.push(!(is_in_word && is_spaced));
                text.extend(character.to_lowercase());
                boundaries.resize(text.len(), false);
            }
            is_in_word = is_spaced;
        }
        boundaries.push(true);
        Self { text, boundaries }
    }

    /// Whether it contains `text` as whole words, or both ends of `text` if that has been clipped.
    /// Overlapping matches are skipped, which keeps the search linear and can only give a false negative.
    pub fn contains_text(&self, text: &str) -> bool {
        let is_clipped = text.contains(CLIP_MARKER);
        text.split(CLIP_MARKER).map(normalize_text).all(|part| {
            memmem::find_iter(self.text.as_bytes(), &part)
                .any(|start| is_clipped || (self.boundaries[start] && self.boundaries[start + part.len()]))
        })
    }
}

/// Whether `text` contains `path` other than as part of a longer name or as the end of a longer path.
pub fn contains_path(text: &str, path: &str) -> bool {
    iter_path_matches(text, path).any(|start| !text[..start].ends_with(['/', '.']))
}

/// Whether `text` contains a path whose last components are `suffix`.
pub fn contains_path_suffix(text: &str, suffix: &str) -> bool {
    iter_path_matches(text, suffix).next().is_some()
}

/// The offsets of `path` in `text`, except in a longer name. A change to or from an unspaced script ends a name.
fn iter_path_matches(text: &str, path: &str) -> impl Iterator<Item = usize> {
    let extends_name = |is_unspaced: bool| {
        move |it: char| it == '_' || it == '-' || (it.is_alphanumeric() && is_unspaced_letter(it) == is_unspaced)
    };
    text.match_indices(path).map(|(start, _)| start).filter(move |start| {
        let after = &text[start + path.len()..];
        !text[..*start].ends_with(extends_name(path.starts_with(is_unspaced_letter)))
            && !after.starts_with(extends_name(path.ends_with(is_unspaced_letter)))
            && !after.strip_prefix('.').is_some_and(|extension| extension.starts_with(extends_name(false)))
    })
}

/// Two letters of an unspaced script count as a word. An image's placeholder, `[Image #1]`, does not count.
pub fn is_one_word(text: &str) -> bool {
    let count_words = |token: &str| {
        usize::from(token.contains(|it: char| it.is_alphanumeric() && !is_unspaced_letter(it)))
            + token.chars().filter(|it| is_unspaced_letter(*it)).count().div_ceil(2)
    };
    let parts = text
        .split("[Image #")
        .enumerate()
        .map(|(index, part)| if index == 0 { part } else { part.trim_start_matches(|it: char| it.is_ascii_digit()) });
    let mut word_counts = parts.flat_map(str::split_whitespace).map(count_words).filter(|count| *count > 0);
    word_counts.next().is_none_or(|count| count == 1) && word_counts.next().is_none()
}

/// Thai, Lao, Tibetan, Burmese, Khmer and the East Asian scripts do not put a space after every word.
fn is_unspaced_letter(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..) && character.is_alphabetic()
}

/// At most `max_bytes` of `text`: both ends, with a marker between them.
pub fn clip_text(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let half = max_bytes.saturating_sub(CLIP_MARKER.len()) / 2;
    [&text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..]]
        .join(CLIP_MARKER)
        .into()
}

/// Prefixes every line, so that none can pose as a heading or as the closing tag.
pub fn quote_text(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    Vec::from_iter(text.split(LINE_BREAKS).map(|line| format!("> {line}").trim_end().to_owned())).join("\n")
}

/// Leaves an ordinary path as it is, and makes any other a one-line string literal without tags.
pub fn escape_path(path: &str) -> Cow<'_, str> {
    let is_special = |it: char| it.is_control() || LINE_BREAKS.contains(&it) || "<>,\"".contains(it);
    if !path.contains(is_special) {
        return path.into();
    }
    format!("{path:?}").replace('<', "\\u{3c}").replace('>', "\\u{3e}").into()
}

/// The inverse of joining the results of [`escape_path`] with commas. It stops at a malformed literal.
pub fn parse_paths(mut list: &str) -> Vec<String> {
    let parse_next = || {
        list = Some(list.trim_start_matches([',', ' '])).filter(|rest| !rest.is_empty())?;
        let Some(literal) = list.strip_prefix('"') else {
            let (path, rest) = list.split_once(',').unwrap_or((list, ""));
            list = rest;
            return Some(path.to_owned());
        };
        let (mut path, mut characters) = (String::new(), literal.chars());
        loop {
            path.push(match characters.next()? {
                '"' => break,
                '\\' => parse_escape(&mut characters)?,
                character => character,
            });
        }
        list = characters.as_str();
        Some(path)
    };
    std::iter::from_fn(parse_next).collect()
}

/// Consumes what follows a backslash in a Rust string literal.
fn parse_escape(characters: &mut std::str::Chars<'_>) -> Option<char> {
    match characters.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        '0' => Some('\0'),
        'u' => {
            let digits = String::from_iter(characters.skip(1).take_while(|it| *it != '}'));
            char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
        }
        character => Some(character),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_word_is_judged_in_any_script() {
        for text in
            ["yes", " continue! ", "ok :)", "/compact", "继续", "được", "", "[Image #1]", "[Image #1] [Image #2]"]
        {
            assert!(is_one_word(text), "{text}");
        }
        for text in
            ["go on", "不要修改依赖目录", "不要push", "别提交", "改用pnpm", "/fix PROJ-1234", "[Image #1] match this"]
        {
            assert!(!is_one_word(text), "{text}");
        }
    }

    #[test]
    fn text_must_start_and_end_at_word_boundaries() {
        let context =
            NormalizedText::new("Because tabs fail, because C is old: cargo only. DONT re-run it. 用户说不要push了");
        let expected = [
            ("use tabs", false),
            ("use C++", false),
            ("go on", false),
            ("cargo on", false),
            ("Cargo only!", true),
            ("don't rerun it", true),
            ("不要push", true),
            ("不要pus", false),
        ];
        assert_eq!(expected.map(|(text, _)| (text, context.contains_text(text))), expected);
    }

    #[test]
    fn path_must_be_whole_name() {
        let text =
            "Edited `src/cart.py`, /app/VERSION. Read test_lib.rs and main.rs.bak. 修改了src/a.rs文件 年度报告.md";
        let expected = [
            ("src/cart.py", true),
            ("VERSION", true),
            ("lib.rs", false),
            ("main.rs", false),
            ("src/a.rs", true),
            ("报告.md", false),
        ];
        assert_eq!(expected.map(|(path, _)| (path, contains_path_suffix(text, path))), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded::build_seeded_config())]

        #[test]
        fn clipped_text_is_bounded_and_still_found_in_original(text in "\\PC{0,200}", max_bytes in 20..300usize) {
            let clipped = clip_text(&text, max_bytes);
            prop_assert!(clipped.len() <= max_bytes && NormalizedText::new(&text).contains_text(&clipped));
        }

        #[test]
        fn no_line_escapes_quotation_and_no_path_contains_tag(text in "(</token-aware>|[a\n\r\u{2028}\u{85},\"]){0,12}") {
            prop_assert!(quote_text(&text).split(LINE_BREAKS).all(|line| line.starts_with('>')));
            prop_assert!(!escape_path(&text).contains(LINE_BREAKS) && !escape_path(&text).contains('<'));
        }
    }
}
