//! Instructions that the user has pinned. They are derived from the prompts, so they follow a fork and a rewind.

use super::export;

pub const MAX_PIN_BYTES: usize = 4_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins(Vec<String>);

/// What a prompt did to the pins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinChange {
    Added,
    /// The new pin would have brought the total to this many bytes.
    OverLimit(usize),
    Removed(usize),
    /// An export was sent, and this many of its pins fit.
    Imported(usize),
}

impl Pins {
    /// Whether `prompt` can change the pins. It is cheap, and needs no conversation.
    pub fn is_command(prompt: &str) -> bool {
        parse_command(prompt, "pin").or(parse_command(prompt, "unpin")).is_some() || export::is_export(prompt)
    }

    pub fn apply_prompt(&mut self, prompt: &str) -> Option<PinChange> {
        if let Some(text) = parse_command(prompt, "pin") {
            return Some(self.add_pin(text));
        }
        if let Some(pattern) = parse_command(prompt, "unpin").map(|pattern| trim_pattern(pattern).to_lowercase()) {
            let removed = self.0.extract_if(.., |pin| pattern == "all" || pin.to_lowercase().contains(&pattern));
            return Some(PinChange::Removed(removed.count()));
        }
        let changes = Vec::from_iter(export::parse_export(prompt)?.pins.iter().map(|pin| self.add_pin(pin)));
        Some(changes.iter().copied().find(|it| *it != PinChange::Added).unwrap_or(PinChange::Imported(changes.len())))
    }

    pub fn list(&self) -> &[String] {
        &self.0
    }

    /// The confirmation for the user.
    pub fn describe_change(&self, change: PinChange) -> String {
        let format_count = |count: usize| format!("{count} {}", if count == 1 { "pin" } else { "pins" });
        let total = format!("{} will follow every compaction", format_count(self.0.len()));
        match change {
            PinChange::Added => format!("token-aware: pinned; {total}"),
            PinChange::Removed(0) => format!("token-aware: no pin contains that text; {total}"),
            PinChange::Removed(count) => format!("token-aware: removed {}; {total}", format_count(count)),
            PinChange::Imported(count) => format!("token-aware: the export has {}; {total}", format_count(count)),
            PinChange::OverLimit(bytes) => format!(
                "token-aware: not pinned: the pins would have {bytes} bytes, and the limit is {MAX_PIN_BYTES}. \
                 `unpin: TEXT` removes one; {total}"
            ),
        }
    }

    fn add_pin(&mut self, text: &str) -> PinChange {
        let bytes = self.0.iter().filter(|pin| *pin != text).map(String::len).sum::<usize>() + text.len();
        if bytes > MAX_PIN_BYTES {
            return PinChange::OverLimit(bytes);
        }
        if !self.0.iter().any(|pin| pin == text) {
            self.0.push(text.into());
        }
        PinChange::Added
    }
}

/// The text after `name`, in any letter case, and an ASCII or full-width colon, unless that text is blank.
fn parse_command<'a>(prompt: &'a str, name: &str) -> Option<&'a str> {
    let (start, rest) =
        prompt.trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}').split_at_checked(name.len())?;
    Some(rest.strip_prefix([':', '：'])?.trim()).filter(|rest| start.eq_ignore_ascii_case(name) && !rest.is_empty())
}

/// `pattern` without enclosing quotes and a final period. The result is never empty, since that would match every pin.
fn trim_pattern(pattern: &str) -> &str {
    let is_quote = |character: char| "\"'`“”‘’「」".contains(character);
    let trimmed = pattern.trim_start_matches(is_quote).trim_end_matches(|it| is_quote(it) || it == '.' || it == '。');
    if trimmed.trim().is_empty() { pattern } else { trimmed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_accept_full_width_colon_quotes_and_final_period() {
        let mut pins = Pins::default();
        for prompt in ["pin：全角のピン", "pin: use tabs", "pin: never push", "pin: run tests"] {
            assert_eq!(pins.apply_prompt(prompt), Some(PinChange::Added));
        }
        for (prompt, count) in [("unpin: \"\"", 0), ("unpin: \"tabs\".", 1), ("unpin：全角。", 1), ("unpin: all.", 2)]
        {
            assert_eq!(pins.apply_prompt(prompt), Some(PinChange::Removed(count)), "{prompt}");
        }
    }
}
