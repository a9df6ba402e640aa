//! One hook process, with the record, the checkpoints and the log in memory.

use std::rc::Rc;

use super::super::{LogObservation, Observation, decide, is_tail_complete};
use super::host::{COMPACTION_POINT, WINDOW};
use crate::context::Retention;
use crate::drivers::extension::Report;
use crate::drivers::hooks::record::SessionRecord;
use crate::drivers::hooks::{HookCapabilities, HookInput};
use crate::drivers::runtime::{RuntimeConfig, SessionRuntime};
use crate::engine::InMemoryWarnings;
use crate::log::{LogTail, Row, ScanRequest, ScanStart};
use crate::policy::Script;
use crate::watch::{Millis, Session, State};

thread_local! {
    static CONFIG: RuntimeConfig = RuntimeConfig::from_script(Script::named("standard"));
}

#[derive(Clone, Default)]
pub struct Storage {
    pub record: SessionRecord,
    checkpoints: Vec<(String, State)>,
}

pub struct HookProcess<'a> {
    pub input: HookInput,
    pub capabilities: &'a HookCapabilities,
    pub report: Option<&'a Report>,
    pub now: Millis,
    pub is_branched: bool,
    pub expected_retention: Retention,
}

impl HookProcess<'_> {
    /// Returns the notice. While the hook waits, the host writes more of `rows`, which raises `written_count`.
    pub fn run(self, storage: &mut Storage, rows: &[Row], written_count: &mut usize) -> Option<String> {
        let Self { input, capabilities, report, now, is_branched, expected_retention } = self;
        let Storage { record: SessionRecord { state, hooks }, checkpoints } = storage;
        CONFIG.with(|config| {
            let session = Session { compact_at: Some(COMPACTION_POINT), ..Session::new("model", WINDOW) };
            let mut runtime = SessionRuntime::with_warning_store(Rc::new(InMemoryWarnings::default()), config, session);
            runtime.watcher.state = state.clone();
            let request = ScanRequest {
                cursor: hooks.cursor.as_ref(),
                call_id: input.get_call_id(),
                find_checkpoint: &|id| checkpoints.iter().rposition(|(it, _)| it == id).map(|index| index as u64),
                may_be_rewound: is_branched,
                ..ScanRequest::for_latest(capabilities.log_format)
            };
            let tail = loop {
                let tail = LogTail::from_rows(rows[..*written_count].iter().rev().cloned(), &request);
                if *written_count == rows.len() || is_tail_complete(&tail, &input, report, hooks, &runtime.watcher, now)
                {
                    break tail;
                }
                *written_count += 1;
            };
            let checkpoint = match tail.start {
                ScanStart::Checkpoint(index) => Some(checkpoints[index as usize].1.clone()),
                _ => None,
            };
            let log = Some(LogObservation {
                tail: Some(tail),
                checkpoint,
                is_final: is_branched,
                expected_retention,
                ..Default::default()
            });
            let observation = Observation {
                input: &input,
                capabilities,
                now,
                report,
                log,
                has_readings: true,
                subagent_notices: Vec::new(),
            };
            let decision = decide(hooks, &mut runtime, observation);
            checkpoints.extend(decision.checkpoints);
            *state = runtime.watcher.state;
            decision.output.notice
        })
    }
}
