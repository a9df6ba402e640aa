//! Earlier states of a session, so that a rewind or a fork restores the watch as it was.
//!
//! Each has the id of a position in the conversation: a response, a tool call, or a compaction after a response.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use anyhow::Result;

use crate::files;
use crate::watch::State;

/// An append-only file with a line for each checkpoint: the id as JSON, a tab, and the state.
pub struct Checkpoints {
    path: PathBuf,
    /// Read at the first lookup, which only a rewind or a fork makes.
    offsets: OnceCell<HashMap<String, u64>>,
}

impl Checkpoints {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offsets: OnceCell::new() }
    }

    pub fn append_state(&self, id: &str, state: &State) -> Result<()> {
        let line = format!("{}\t{}", serde_json::to_string(id)?, state.to_json()?);
        Ok(files::append_private_line(&self.path, &line)?)
    }

    /// A fork can be rewound to a point that its parent has passed.
    pub fn copy_from(&self, parent: &Self) -> io::Result<()> {
        std::fs::copy(&parent.path, &self.path).map(drop)
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// The offset of the newest state with this `id`.
    pub fn find_offset(&self, id: &str) -> Option<u64> {
        self.offsets.get_or_init(|| self.read_offsets().unwrap_or_default()).get(id).copied()
    }

    pub fn read_state(&self, offset: u64) -> Result<State> {
        let (mut file, mut json) = (BufReader::new(File::open(&self.path)?), String::new());
        file.seek(SeekFrom::Start(offset))?;
        file.read_line(&mut json)?;
        State::from_json(&json)
    }

    fn read_offsets(&self) -> io::Result<HashMap<String, u64>> {
        let (mut offsets, mut line_offset) = (HashMap::new(), 0);
        for line in BufReader::new(File::open(&self.path)?).split(b'\n') {
            let line = line?;
            let tab_index = memchr::memchr(b'\t', &line).unwrap_or_default();
            if let Ok(id) = serde_json::from_slice(&line[..tab_index]) {
                offsets.insert(id, (line_offset + tab_index + 1) as u64);
            }
            line_offset += line.len() + 1;
        }
        Ok(offsets)
    }
}
