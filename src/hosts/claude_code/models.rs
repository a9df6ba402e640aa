//! Claude Code's compaction behaviour per model, the fallback when the mod is not running.
//!
//! Measured on the release that `package.json` pins. `docs/hosts.md` has the method.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelClass {
    /// The reported window is 1M tokens, but the host enforces a smaller one.
    Capped,
    /// The host compacts slightly below the window size.
    CompactsAtThreshold,
    /// The host compacts only when the API rejects a request as too long.
    CompactsOnOverflow,
    Unknown,
}

/// A newer model is `Unknown`, as in the host: the model family does not determine the window size.
const CAPPED: &[&str] = &[
    "opus-4-7",
    "opus-4-8",
    "opus-5",
    "opus-5-5",
    "opus-5-6",
    "sonnet-5",
    "sonnet-5-5",
    "sonnet-5-6",
    "haiku-5-5",
    "fable-5",
    "fable-5-1",
    "fable-5-2",
    "mythos-5",
];
const COMPACTS_AT_THRESHOLD: &[&str] = &["opus-4-6", "sonnet-4-6"];
const COMPACTS_ON_OVERFLOW: &[&str] = &["opus-4", "opus-4-1", "opus-4-5", "sonnet-4", "sonnet-4-5", "haiku-4-5"];

pub fn classify_model(model: &str) -> ModelClass {
    let name = normalize_model_name(model);
    match name.as_str() {
        name if CAPPED.contains(&name) => ModelClass::Capped,
        _ if has_1m_suffix(model) => ModelClass::CompactsOnOverflow,
        name if COMPACTS_AT_THRESHOLD.contains(&name) => ModelClass::CompactsAtThreshold,
        name if COMPACTS_ON_OVERFLOW.contains(&name) || model.contains("claude-3-") => ModelClass::CompactsOnOverflow,
        _ => ModelClass::Unknown,
    }
}

/// The window size that hooks normally report for `model`, used when none has been reported.
pub fn get_default_window(model: &str) -> u64 {
    if classify_model(model) == ModelClass::Capped || has_1m_suffix(model) { 1_000_000 } else { 200_000 }
}

fn has_1m_suffix(model: &str) -> bool {
    model.to_ascii_lowercase().contains("[1m]")
}

/// Returns the provider-independent family and version: `us.anthropic.claude-opus-4-8-v1:0` gives `opus-4-8`.
pub fn normalize_model_name(model: &str) -> String {
    let id = model.to_ascii_lowercase();
    let is_family = |word: &&str| ["opus", "sonnet", "haiku", "fable", "mythos"].contains(word);
    let mut words = id.split(|character: char| !character.is_ascii_alphanumeric()).skip_while(|word| !is_family(word));
    let Some(family) = words.next() else { return id };
    // A longer number is a date.
    let version = words.take_while(|word| word.len() <= 2 && word.parse::<u8>().is_ok_and(|number| number > 0));
    Vec::from_iter([family].into_iter().chain(version)).join("-")
}
