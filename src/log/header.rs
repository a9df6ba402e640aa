//! What identifies a recorded session, without reading its conversation.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionHeader {
    pub id: String,
    /// The directory in which the session was started. It is empty if the log does not record it.
    pub directory: PathBuf,
    pub is_subagent: bool,
}
