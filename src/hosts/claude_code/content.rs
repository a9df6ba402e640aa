//! The content of a transcript message: a string or an array of blocks. Only its size is retained.

use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::log::TokenEstimate;
use crate::{context, tools};

/// The overhead of a block in addition to its text: its type and ids.
const BLOCK_OVERHEAD_BYTES: u64 = 120;

#[derive(Default)]
pub struct Content<'a> {
    text: Option<String>,
    /// The bytes that `strip_large_content` removed from the first block.
    pub stripped_bytes: u64,
    blocks: Vec<Block<'a>>,
}

#[derive(Deserialize)]
pub struct Block<'a> {
    pub r#type: &'a str,
    id: Option<String>,
    name: Option<String>,
    tool_use_id: Option<String>,
    is_error: Option<bool>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    /// A block has one of these three.
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<&'a RawValue>,
}

impl Content<'_> {
    /// Returns the id and tool name of each tool call.
    pub fn list_calls(&self) -> Vec<(String, String)> {
        self.blocks
            .iter()
            .filter_map(|block| Some((block.id.clone()?, block.name.clone().unwrap_or_default())))
            .collect()
    }

    /// Whether every tool call still has its `id` and `name`.
    pub fn has_call_ids_and_names(&self) -> bool {
        let mut calls = self.blocks.iter().filter(|block| block.r#type.ends_with("tool_use"));
        calls.all(|call| call.id.is_some() && call.name.is_some())
    }

    pub fn list_failed_calls(&self) -> Vec<String> {
        self.blocks
            .iter()
            .filter(|block| block.is_error == Some(true))
            .filter_map(|block| block.tool_use_id.clone())
            .collect()
    }

    pub fn into_texts(self) -> Vec<String> {
        let blocks = self.blocks.iter().filter_map(|block| serde_json::from_str(block.text?.get()).ok());
        self.text.into_iter().chain(blocks).collect()
    }

    pub fn list_note_calls(&self) -> Vec<context::Content> {
        let is_watch_call =
            |block: &&Block<'_>| block.name.as_ref().is_some_and(|name| name.ends_with("aware__token_watch"));
        self.blocks
            .iter()
            .filter(is_watch_call)
            .filter_map(|it| tools::parse_note_call(it.id.clone()?, it.input?))
            .collect()
    }

    pub fn has_tool_result(&self) -> bool {
        self.blocks.iter().any(|block| block.r#type == "tool_result")
    }

    /// Returns the total estimate, and the call id and estimate of each tool result.
    pub fn estimate_tokens(&self) -> (TokenEstimate, Vec<(String, TokenEstimate)>) {
        let mut total = TokenEstimate::from_text_and_images(
            self.text.as_ref().map_or(0, |text| text.len() as u64) + BLOCK_OVERHEAD_BYTES * self.blocks.len() as u64,
            0,
        );
        let mut results = Vec::new();
        for block in &self.blocks {
            let parts = [block.content, block.text, block.source].into_iter().flatten().map(TokenEstimate::from_json);
            let estimate: TokenEstimate =
                parts.chain([TokenEstimate::from_text_and_images(self.stripped_bytes, 0)]).sum();
            total = [total, estimate].into_iter().sum();
            // An image can also be referenced by URL.
            total.is_approximate |= block.source.is_some();
            results.extend(block.tool_use_id.clone().map(|id| (id, estimate)));
        }
        (total, results)
    }
}

/// Implemented manually, since an untagged enum would buffer the content and parse it twice.
impl<'de: 'a, 'a> Deserialize<'de> for Content<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or an array of blocks")
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(Content::default())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Content { text: Some(text.into()), ..Content::default() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Ok(Content { blocks: Vec::deserialize(SeqAccessDeserializer::new(list))?, ..Content::default() })
    }
}
