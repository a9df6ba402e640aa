//! Tests the forward and reverse log readers on rows that other tools have parsed incorrectly.

use std::fs;
use std::io::{Cursor, Seek, SeekFrom, Write};
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Host, claude_code, codex, pi};
use crate::log::{Format, Lineage, LogBase, LogCursor, LogEvent, LogTail, MAX_ROW_BYTES, Recording, ScanRequest};

#[path = "../../tests/support/rows.rs"]
mod rows;
use crate::seeded::build_seeded_config;
use rows::*;

static PI: &Host = &pi::HOST;
static CLAUDE_CODE: &Host = &claude_code::HOST;
static CODEX: &Host = &codex::HOST;

fn read_forward(log: &[u8]) -> Vec<u64> {
    let (formats, mut readings) = (Vec::from_iter(super::ALL.iter().map(|host| host.log)), Vec::new());
    let visit = |_, _, event| {
        if let LogEvent::Response(merged) = event {
            readings.push(merged.reading.tokens);
        }
        Ok(())
    };
    Recording::new(Cursor::new(log.to_vec()), Path::new("session.jsonl")).for_each_event(&formats, visit).unwrap();
    readings
}

fn read_reverse(host: &Host, log: &[u8]) -> LogTail {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, log).unwrap();
    read_tail(host.log, file.path(), None, Some("call"))
}

fn read_tail(format: &'static Format, path: &Path, cursor: Option<&LogCursor>, call_id: Option<&str>) -> LogTail {
    let rows = Lineage::open(format, path, LogBase::None, 0..0).unwrap();
    LogTail::from_rows(rows, &ScanRequest { cursor, call_id, ..ScanRequest::for_latest(format) })
}

impl LogTail {
    fn get_token_counts(&self) -> Vec<u64> {
        self.iter_responses().map(|response| response.tokens).collect()
    }
}

#[track_caller]
fn assert_readings(host: &Host, rows: &[Value], expected: &[u64]) {
    let log = to_jsonl(rows);
    assert_eq!(read_forward(log.as_bytes()), expected);
    assert_eq!(read_reverse(host, log.as_bytes()).get_token_counts(), expected[expected.len() - 1..]);
}

#[test]
fn claude_code_context_size_sums_input_and_cache_tokens() {
    let usage = json!({ "input_tokens": 6, "cache_read_input_tokens": 440_000, "cache_creation_input_tokens": 4_000, "output_tokens": 1 });
    assert_readings(CLAUDE_CODE, &[build_claude_response_with_usage("a", usage)], &[444_006]);
}

#[test]
fn codex_cached_tokens_are_not_double_counted() {
    let usage = json!({ "input_tokens": 20_100, "cached_input_tokens": 20_000, "output_tokens": 50 });
    assert_readings(CODEX, &[json!({ "type": "token_usage_record", "payload": { "usage": usage } })], &[20_150]);
}

#[test]
fn codex_cumulative_usage_is_ignored() {
    let (last, total) = (json!({ "total_tokens": 12_000 }), json!({ "total_tokens": 962_000 }));
    let record = json!({ "type": "token_usage_record", "payload": { "usage": last, "thread_token_usage": total } });
    let info = json!({ "last_token_usage": last, "total_token_usage": total });
    let count = json!({ "type": "event_msg", "payload": { "type": "token_count", "info": info } });
    assert_readings(CODEX, &[record, count.clone()], &[12_000]);
    assert_eq!(
        read_forward(to_jsonl(&[count.clone(), count]).as_bytes()),
        [12_000],
        "an older rollout has only counts"
    );
}

#[test]
fn codex_summary_response_is_excluded_from_readings() {
    let log = to_jsonl(&[
        build_codex_response("a", 250_000),
        build_codex_response("b", 5_000),
        json!({ "type": "compacted", "payload": { "compaction_response_id": "b" } }),
    ]);
    assert_eq!(read_forward(log.as_bytes()), [250_000]);
    assert_eq!(read_reverse(CODEX, log.as_bytes()).get_token_counts(), [250_000]);
}

#[test]
fn error_rows_are_excluded_from_readings() {
    let mut error = build_claude_response_with_usage("b", json!({ "input_tokens": 0, "output_tokens": 0 }));
    error["message"]["model"] = "<synthetic>".into();
    assert_readings(CLAUDE_CODE, &[build_claude_response("a", 160_000), error], &[160_000]);
    let mut aborted = build_pi_response(9);
    aborted["message"]["stopReason"] = "aborted".into();
    assert_readings(PI, &[build_pi_response(160_000), aborted], &[160_000]);
}

#[test]
fn rows_with_same_message_id_merge_into_one_reading() {
    assert_readings(
        CLAUDE_CODE,
        &[
            build_claude_response("a", 9_000),
            build_claude_response("a", 9_000),
            build_claude_tool_result("x"),
            build_claude_response("a", 9_000),
        ],
        &[9_000],
    );
}

#[test]
fn sidechain_row_in_parent_log_is_skipped() {
    assert_readings(
        CLAUDE_CODE,
        &[build_claude_response("a", 160_000), with_field(build_claude_response("b", 10_000), "isSidechain", true)],
        &[160_000],
    );
}

#[test]
fn reading_uses_last_message_iteration() {
    let iterations = [("message", 117_000), ("advisor_message", 159_000), ("message", 118_000), ("advisor_message", 1)];
    let iterations = iterations.map(|(kind, tokens)| json!({ "type": kind, "input_tokens": tokens }));
    assert_readings(
        CLAUDE_CODE,
        &[build_claude_response_with_usage("a", json!({ "input_tokens": 235_000, "iterations": iterations }))],
        &[118_000],
    );
}

#[test]
fn partially_written_row_is_read_once_when_complete() {
    let (file, log) = (
        NamedTempFile::new().unwrap(),
        to_jsonl(&[build_claude_response("a", 9_000), build_claude_response("b", 20_000)]),
    );
    let mut cursor = None;
    let readings = [log.len() - 40, log.len() - 1, log.len()].map(|length| {
        fs::write(&file, &log[..length]).unwrap();
        let tail = read_tail(CLAUDE_CODE.log, file.path(), cursor.as_ref(), None);
        cursor.clone_from(&tail.cursor);
        tail.get_token_counts()
    });
    assert_eq!(readings, [vec![9_000], vec![20_000], vec![]]);
}

#[test]
fn reverse_reader_skips_large_trailing_row_in_gigabyte_log() {
    let mut file = NamedTempFile::new().unwrap();
    file.seek(SeekFrom::Start(1 << 30)).unwrap();
    write!(
        file,
        "\n{}",
        to_jsonl(&[build_claude_response("a", 9_000), build_claude_tool_result(&"x".repeat(10_000_000))])
    )
    .unwrap();
    assert_eq!(read_tail(CLAUDE_CODE.log, file.path(), None, None).get_token_counts(), [9_000]);
}

#[test]
fn row_exceeding_max_row_bytes_is_skipped() {
    let row = build_claude_response("b", 20_000).to_string();
    for (length, last) in [(MAX_ROW_BYTES - 1, 20_000), (MAX_ROW_BYTES + 1, 9_000)] {
        let log = format!("{}\n{row}{}\n", build_claude_response("a", 9_000), " ".repeat(length - row.len()));
        assert_eq!(read_forward(log.as_bytes()).last(), Some(&last));
        assert_eq!(read_reverse(CLAUDE_CODE, log.as_bytes()).get_token_counts(), [last]);
    }
}

#[test]
fn lag_is_detected_when_response_for_call_is_missing() {
    assert!(read_reverse(CLAUDE_CODE, to_jsonl(&[build_claude_response("earlier", 9_000)]).as_bytes()).is_lagging);
    let later_row = with_field(
        build_claude_response("other", 9_000),
        "message",
        with_field(build_claude_response("other", 9_000)["message"].clone(), "id", "call"),
    );
    assert!(
        !read_reverse(CLAUDE_CODE, to_jsonl(&[build_claude_response("call", 9_000), later_row]).as_bytes()).is_lagging
    );
    let call = json!({ "type": "response_item", "payload": { "type": "custom_tool_call" } });
    assert!(read_reverse(CODEX, to_jsonl(&[build_codex_response("a", 9_000), call.clone()]).as_bytes()).is_lagging);
    assert!(!read_reverse(CODEX, to_jsonl(&[call, build_codex_response("a", 9_000)]).as_bytes()).is_lagging);
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn incremental_reads_at_arbitrary_offsets_return_each_reading_once(
        turns in prop::collection::vec((1..1_000_000u64, 1..3usize, prop_oneof![0..50usize, 30_000..70_000usize], 0.0..1.0f64), 1..8),
    ) {
        let (file, mut log) = (NamedTempFile::new().unwrap(), to_jsonl(&[build_claude_response("first", 1)]));
        let mut ends = vec![log.len()];
        for (index, (tokens, rows, output, fraction)) in turns.iter().enumerate() {
            let turn = to_jsonl(&vec![build_claude_response(&index.to_string(), *tokens); *rows]) + to_jsonl(&[build_claude_tool_result(&"x".repeat(*output))]).as_str();
            ends.push(log.len() + (turn.len() as f64 * fraction * fraction) as usize);
            log += &turn;
        }
        let (mut cursor, mut seen) = (None, Vec::new());
        for end in ends.into_iter().chain([log.len()]) {
            fs::write(&file, &log[..end]).unwrap();
            let tail = read_tail(CLAUDE_CODE.log, file.path(), cursor.as_ref(), None);
            seen.extend(tail.get_token_counts());
            cursor = tail.cursor;
        }
        prop_assert_eq!(seen, read_forward(log.as_bytes()));
    }

    #[test]
    fn last_reading_is_parsed_despite_corrupt_earlier_rows(
        host in 0..3usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12usize, prop::collection::vec(any::<u8>(), 0..4)), 0..6),
    ) {
        let row = |id: &str, tokens| [build_pi_response(tokens), build_claude_response(id, tokens), build_codex_response(id, tokens)][host].clone();
        let host = [PI, CLAUDE_CODE, CODEX][host];
        let mut log = to_jsonl(&[row("a", u64::MAX), row("b", 9_000), row("c", 20_000)]).into_bytes();
        for (position, removed, inserted) in edits {
            let start = position.index(log.len());
            log.splice(start..(start + removed).min(log.len()), inserted);
        }
        log.extend(format!("\n{}\n", row("last", 777)).bytes());
        prop_assert_eq!(read_forward(&log).pop(), Some(777));
        prop_assert_eq!(read_reverse(host, &log).get_token_counts(), [777]);
    }
}
