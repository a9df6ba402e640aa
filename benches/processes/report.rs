//! Compares `report` with ccusage on synthetic sessions.

use std::fs::File;
use std::io::BufWriter;

use crate::harness::{compare_cases, create_case};
use crate::home::{Home, TOKEN_AWARE};
use crate::synthetic;

/// This many turns produce about 470 MB of logs.
const TURN_COUNT: u64 = 36_000;

pub fn run_benchmarks() {
    let peer = std::env::var("PEER_REPORT").expect("run scripts/bench");
    for (file_count, turn_count, round_count) in [(400, TURN_COUNT, 7), (3, TURN_COUNT, 7), (4_000, 10 * TURN_COUNT, 1)]
    {
        let home = Home::new();
        let paths = Vec::from_iter((0..file_count).map(|seed| {
            let path = home.write_file(&format!(".claude/projects/app/{seed}.jsonl"), "");
            synthetic::write_session(&mut BufWriter::new(File::create(&path).unwrap()), seed, turn_count / file_count);
            path
        }));
        let bytes: u64 = home.list_files(".claude").iter().map(|path| path.metadata().unwrap().len()).sum();
        let cases = vec![
            create_case("peer: ccusage", || {
                (home.build_command(&peer, &["claude", "session", "--offline", "--json"]), String::new())
            }),
            create_case("report", || (home.build_command(TOKEN_AWARE, &["report"]), String::new())),
            create_case("cat", || {
                (
                    home.build_command(home.get_path("bin/cat"), &Vec::from_iter(paths.iter().map(String::as_str))),
                    String::new(),
                )
            }),
        ];
        compare_cases(&format!("{file_count} logs, {} MB", bytes / 1_000_000), round_count, cases);
    }
}
