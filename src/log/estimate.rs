//! Estimates the token count of conversation content before a response reports it.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::watch::ToolUse;

/// Hosts count four characters or bytes per token. The JSON byte length is an upper bound on both.
const BYTES_PER_TOKEN: u64 = 4;
/// The approximate token count of an image, independent of its byte size.
const TOKENS_PER_IMAGE: u64 = 2_000;
/// Hosts truncate tool output well below this token count.
const MAX_TOKENS: u64 = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TokenEstimate {
    pub tokens: u64,
    /// The content has an image or a document, or exceeds `MAX_TOKENS`, so `tokens` may be too low.
    pub is_approximate: bool,
}

impl TokenEstimate {
    /// An upper bound on a host's token estimate for `bytes` bytes of text-only JSON.
    pub fn bytes_to_tokens(bytes: u64) -> u64 {
        bytes / BYTES_PER_TOKEN
    }

    pub fn from_text_and_images(bytes: u64, image_count: u64) -> Self {
        let tokens = Self::bytes_to_tokens(bytes).saturating_add(image_count.saturating_mul(TOKENS_PER_IMAGE));
        Self { tokens: tokens.min(MAX_TOKENS), is_approximate: image_count > 0 || tokens > MAX_TOKENS }
    }

    /// Converts to a result of `tool`. Real results have closer to three bytes per token than the hosts' four.
    pub fn to_tool_use(self, tool: &str) -> ToolUse {
        ToolUse::new(tool, self.tokens * 4 / 3)
    }

    pub fn from_json(json: &RawValue) -> Self {
        static MEDIA: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("base64"));
        let text = json.get();
        let has_media = MEDIA.find(text.as_bytes()).is_some()
            && ["\"base64\"", ";base64,"].iter().any(|marker| text.contains(marker));
        let parsed = has_media.then(|| serde_json::from_str(text).ok()).flatten();
        let tokens = parsed.map_or(text.len() as u64 / BYTES_PER_TOKEN, |value| estimate_tokens_with_media(&value));
        Self { tokens: tokens.min(MAX_TOKENS), is_approximate: has_media || tokens > MAX_TOKENS }
    }
}

impl std::iter::Sum for TokenEstimate {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let add = |a: Self, b: Self| Self {
            tokens: a.tokens + b.tokens,
            is_approximate: a.is_approximate || b.is_approximate,
        };
        parts.fold(Self::default(), add)
    }
}

fn estimate_tokens_with_media(value: &Value) -> u64 {
    match value {
        // Base64 data contains no spaces.
        Value::String(text) if text.len() > 1_000 && !text.contains(' ') => TOKENS_PER_IMAGE,
        Value::String(text) => text.len() as u64 / BYTES_PER_TOKEN,
        Value::Array(items) => items.iter().map(estimate_tokens_with_media).sum(),
        Value::Object(fields) => fields.values().map(estimate_tokens_with_media).sum(),
        _ => 0,
    }
}
