//! Determines whether Claude Code can postpone a compaction. If it cannot, postponing one ends the run.
//!
//! That happens when the request exceeds the host's limit, and when the API has just rejected it.
//! The hook input is identical in every case, so the transcript is used to distinguish them.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::log::FORMAT;
use crate::log::{Response, ReverseLogReader, RowKind, TokenEstimate};

/// The host flushes its transcript about 100 ms late. This delay occurs once per cycle, just before a compaction.
const TRANSCRIPT_FLUSH_DELAY: Duration = Duration::from_millis(350);
/// An allowance for content that the host adds to a request without logging it.
const UNLOGGED_TOKENS: u64 = 1_000;

/// Returns an upper bound on the next request's tokens, if the host has certainly not tried to send it.
pub fn estimate_unsent_request(transcript: &Path, started: Instant) -> io::Result<Option<u64>> {
    std::thread::sleep(TRANSCRIPT_FLUSH_DELAY.saturating_sub(started.elapsed()));
    let mut rows = ReverseLogReader::open(&FORMAT, transcript)?;
    let (mut added_tokens, mut result_count, mut call_count) = (0, 0, 0);
    let mut newest: Option<Response> = None;
    let mut row_end = rows.offset();
    while let Some(row) = rows.read_previous_row()? {
        let row_bytes = std::mem::replace(&mut row_end, rows.offset()) - rows.offset();
        match row.kind {
            RowKind::ToolResult(TokenEstimate { tokens, is_approximate: false }) => {
                (added_tokens, result_count) = (added_tokens + tokens, result_count + 1)
            }
            RowKind::Attachment(TokenEstimate { tokens, is_approximate: false }) => added_tokens += tokens,
            RowKind::Response(response) if newest.as_ref().is_none_or(|newest| newest.is_same_as(&response)) => {
                // The host adds its own estimate of a response's rows to the usage that they report.
                added_tokens += TokenEstimate::bytes_to_tokens(row_bytes);
                call_count += response.calls.len();
                newest.get_or_insert(response);
            }
            // This request either produced the newest response, or is a later one that was rejected.
            // This arm is unreachable for a release that does not log its requests.
            RowKind::Request => {
                let is_complete = call_count > 0 && result_count >= call_count;
                let size = |it: Response| it.tokens + it.uncounted_output_tokens + added_tokens + UNLOGGED_TOKENS;
                return Ok(newest.filter(|_| is_complete).map(size));
            }
            RowKind::Other => {}
            _ => break,
        }
    }
    Ok(None)
}
