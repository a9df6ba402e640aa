//! Runs `decide` against an in-memory host, under seeded faults, and checks the requests with the delivery oracle.

mod host;
#[allow(dead_code, reason = "the tests in real hosts use the rest")]
#[path = "../../../../../tests/support/delivery_oracle.rs"]
mod oracle;
mod process;

use host::{Host, HostKind};
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
enum Operation {
    /// A response that calls a tool, and adds this percentage of the window.
    Work(u64),
    SaveNote,
    FinalAnswer,
    FailRequest,
    /// The request is rejected as too long, so the host compacts and retries.
    Overflow,
    CompactManually,
    /// The host dies, and loses the rows that it has not written yet.
    Kill,
    /// The host dies between the announcement of a compaction and its row.
    KillInCompaction,
    /// The next hook times out, so it neither stores its record nor sends a message. The log catches up meanwhile.
    KillHook,
    Fork,
    /// Returns to before the last prompt.
    Rewind,
    /// From now on the host keeps this many rows unwritten.
    SetLag(usize),
}

fn generate_operation() -> impl Strategy<Value = Operation> {
    use Operation::*;
    let faults =
        [SaveNote, FinalAnswer, FailRequest, Overflow, CompactManually, Kill, KillInCompaction, KillHook, Fork, Rewind];
    prop_oneof![6 => (1..35u64).prop_map(Work), 9 => prop::sample::select(faults.to_vec()), 1 => (0..12usize).prop_map(SetLag)]
}

proptest! {
    #![proptest_config(crate::seeded::build_config_with_cases(150))]

    #[test]
    fn newest_note_follows_every_compaction_and_each_reminder_arrives_once(
        kind in prop::sample::select(vec![HostKind::Lagging, HostKind::LaggingWithCompanion, HostKind::Immediate]),
        operations in prop::collection::vec(generate_operation(), 1..24),
    ) {
        let mut host = Host::new(kind);
        let (start, end) = ([Operation::SaveNote, Operation::FinalAnswer], [Operation::Work(1); 2]);
        start.iter().chain(&operations).chain(&end).for_each(|operation| host.apply_operation(*operation));
        let watch = host::build_oracle_watch();
        let violations = oracle::find_violations(&watch, &host.requests);
        prop_assert!(violations.is_empty(), "{violations:?}\n{}", oracle::format_requests(&watch, &host.requests));
    }
}
