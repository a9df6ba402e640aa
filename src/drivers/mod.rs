//! The drivers that connect a running session to the engine. This module is host-independent.
//!
//! A host either runs this program as [command hooks](hooks) plus an [MCP server](mcp), or loads an [extension]
//! that invokes it. [`observer`] tracks a session externally. [`runtime`] holds the code common to all drivers.

pub mod channel;
pub mod extension;
pub mod hooks;
pub mod journal;
mod mailbox;
pub mod mcp;
pub mod observer;
pub mod runtime;
mod warning_markers;

use serde::{Deserialize, Serialize};

/// The result of a call of one of the two tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Reply(String),
    Error(String),
}

impl Answer {
    fn from_error(error: &anyhow::Error) -> Self {
        Self::Error(crate::terminal::escape_multiline(&format!("{error:#}")).into())
    }
}
