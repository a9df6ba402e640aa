//! Strips large content from a transcript row before parsing. Substring search is many times faster than parsing.
//!
//! This depends on the host's key order. A row with any other key order is parsed in full.
//! Quotes inside a JSON string are escaped, so conversation text cannot match these patterns.

use std::sync::LazyLock;

use memchr::memmem::{Finder, FinderRev};

/// Stripping a shorter row is no faster than parsing it in full.
const MIN_ROW_BYTES: usize = 1_200;
/// The row's type and the start of its content are within this many bytes of its start.
const HEAD_BYTES: usize = 700;

/// A lazily initialized static finder for `$text`.
macro_rules! finder {
    ($text:literal) => {
        finder!(Finder, $text)
    };
    ($finder:ident, $text:literal) => {{
        static FINDER: LazyLock<$finder<'static>> = LazyLock::new(|| $finder::new($text));
        &*FINDER
    }};
}

/// Older releases logged tool progress, in a third of their rows.
pub fn is_progress_row(row: &[u8]) -> bool {
    let match_index = finder!(r#","type":"progress","#).find(get_head(row));
    match_index.is_some_and(|index| !row[1.min(index)..index].contains(&b'{'))
}

/// Returns `row` without the text of its single block, and that text's length in bytes.
pub fn strip_large_content(row: &[u8]) -> Option<(Vec<u8>, u64)> {
    let row = Some(row.trim_ascii_end()).filter(|row| row.len() >= MIN_ROW_BYTES)?;
    let start = finder!(r#""content":[{"#).find(get_head(row))?;
    let find_value_start = |key: &Finder<'_>| Some(start + key.find(get_head(&row[start..]))? + key.needle().len());
    let (row, strip_start, end) = if row[..start].ends_with(br#""role":"user","#) {
        // A tool result appears twice in its row, and no required field follows the second copy.
        let row = &row[..find_tool_use_result(row)
            .map_or(Some(row.len() - 1), |(index, is_needed)| (!is_needed).then_some(index))?];
        (row, find_value_start(finder!(r#""tool_result","content":"#))?, finder!(FinderRev, r#"}]},""#).rfind(row)?)
    } else if is_watch_call(row) {
        return None;
    } else {
        let keys = [finder!(r#"","input":"#), finder!(r#""text","text":"#), finder!(r#""thinking","thinking":"#)];
        let end = finder!(FinderRev, r#"}],"stop_reason":"#).rfind(row)?;
        (&row[..row.len() - 1], keys.into_iter().filter_map(find_value_start).min()?, end)
    };

    // The stripped range must contain no other block, no image, and no `is_error` flag.
    let text = row.get(strip_start..end)?;
    let has_required_data = [finder!(r#"},{"type":"#), finder!(r#""tool_use"#), finder!("base64")]
        .iter()
        .any(|sign| sign.find(text).is_some());
    if has_required_data || text.ends_with(br#""is_error":true"#) {
        return None;
    }
    Some(([&row[..strip_start], b"null", &row[end..], b"}"].concat(), text.len() as u64))
}

/// See [`crate::log::Format::lacks_contents`].
pub fn lacks_contents(row: &[u8]) -> bool {
    let head = get_head(row);
    if !row.starts_with(br#"{"parentUuid":"#) {
        let is_conversation_row =
            |kind: &[u8]| [&b"user"[..], b"assistant", b"attachment", b"system"].iter().any(|it| kind.starts_with(it));
        return row.strip_prefix(br#"{"type":""#).is_some_and(|kind| !is_conversation_row(kind));
    }
    if let Some(index) = finder!(r#""role":""#).find(head) {
        return match &head[index + r#""role":""#.len()..] {
            [b'a', ..] => !is_watch_call(row),
            rest => {
                finder!(r#""type":"tool_result""#).find(rest).is_some()
                    && find_tool_use_result(row).is_none_or(|it| !it.1)
            }
        };
    }
    let attachment =
        finder!(r#""attachment":{"type":""#).find(head).map(|index| &head[index + r#""attachment":{"type":""#.len()..]);
    attachment.map_or(is_progress_row(row), |kind| {
        !kind.starts_with(b"queued_command") && !kind.starts_with(b"hook_additional")
    })
}

/// The offset of the row's `toolUseResult`, and whether that may be an edit or the user's answers.
fn find_tool_use_result(row: &[u8]) -> Option<(usize, bool)> {
    const STARTS: [&[u8]; 5] =
        [br#"{"filePath""#, br#"{"type":"create""#, br#"{"type":"update""#, br#"{"questions""#, br#"{"new_source""#];
    let key = finder!(r#","toolUseResult":"#);
    let index = key.find(row)?;
    Some((index, STARTS.iter().any(|start| row[index + key.needle().len()..].starts_with(start))))
}

fn is_watch_call(row: &[u8]) -> bool {
    finder!(r#"token_watch""#).find(get_head(row)).is_some()
}

fn get_head(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(HEAD_BYTES)]
}
