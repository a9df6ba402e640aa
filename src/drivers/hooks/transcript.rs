//! Reads a session's log for one hook event, and waits briefly for rows that are not written yet.

use std::cell::OnceCell;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::HookEvent;
use super::checkpoints::Checkpoints;
use super::context::HookContext;
use super::decide::{self, LogObservation, Observation};
use super::record::{HookState, Phase, Sharing};
use super::summary_mailbox::SummaryMailbox;
use crate::context::ContextView;
use crate::digest::hash_text;
use crate::drivers::runtime::SessionRuntime;
use crate::log::{
    Conversation, Lineage, LogBase, LogTail, Response, ReverseLogReader, Row, RowKind, ScanRequest, ScanStart,
};

/// Measured from the hook's start. It leaves 20 ms of 300 for the rest of the hook.
const MAX_WAIT: Duration = Duration::from_millis(280);
/// A host that lags writes its rows every 100 ms.
const FLUSH_INTERVAL: Duration = Duration::from_millis(150);
const RECENT_WRITE: Duration = Duration::from_millis(700);
const POLL_INTERVAL: Duration = Duration::from_millis(4);

pub struct Transcript<'a> {
    context: &'a HookContext<'a>,
    path: Option<PathBuf>,
    whole_context: OnceCell<(ContextView, Option<String>)>,
}

impl<'a> Transcript<'a> {
    pub fn new(context: &'a HookContext<'a>, path: Option<PathBuf>) -> Self {
        Self { context, path, whole_context: OnceCell::new() }
    }

    pub fn get_path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Reads only the newest response, without waiting.
    pub fn peek_tail(&self) -> LogTail {
        let request = ScanRequest::for_latest(self.context.adapter.get_capabilities().log_format);
        self.open_rows(&HookState::default()).map(|rows| LogTail::from_rows(rows, &request)).unwrap_or_default()
    }

    pub fn ends_in_compaction(&self) -> bool {
        let mut kinds = self.open_whole_log(0..0).into_iter().flatten().map(|row| row.kind);
        matches!(
            kinds.find(|kind| matches!(
                kind,
                RowKind::Response(_) | RowKind::DuplicateUsage(Response { tokens: 1.., .. }) | RowKind::Compaction(_)
            )),
            Some(RowKind::Compaction(_))
        )
    }

    /// Reads the whole conversation, once. The second value says why part of it could not be read.
    pub fn read_context(&self, abandoned_bytes: Range<u64>) -> &(ContextView, Option<String>) {
        self.whole_context.get_or_init(|| {
            self.wait_for_flush();
            // The log is created only after the first prompt.
            let is_prompt = self.context.input.hook_event_name == HookEvent::UserPromptSubmit;
            let mut conversation = match self.open_whole_log(abandoned_bytes) {
                Ok(rows) => Conversation::read_for_restoring(rows),
                Err(error) if is_prompt && error.kind() == ErrorKind::NotFound => Conversation::default(),
                Err(error) => Conversation { problem: Some(error.to_string()), ..Conversation::default() },
            };
            let problem = conversation.problem.take();
            (conversation.into_view(self.context.identity.subagent), problem)
        })
    }

    /// A summary that took less time than the log's lag may precede the rows that it summarizes.
    fn wait_for_flush(&self) {
        let HookContext { adapter, input, start_time, .. } = self.context;
        let get_modified_time = || self.get_path()?.metadata().and_then(|it| it.modified()).ok();
        let modified_time = get_modified_time();
        let is_recent = modified_time.is_none_or(|time| time.elapsed().is_ok_and(|elapsed| elapsed < RECENT_WRITE));
        if is_recent
            && input.is_session_start_from("compact")
            && !adapter.get_capabilities().logs_compaction_before_hooks
        {
            while get_modified_time() == modified_time && start_time.elapsed() < FLUSH_INTERVAL {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    fn open_whole_log(&self, abandoned_bytes: Range<u64>) -> io::Result<Lineage> {
        let read_base = self.context.adapter.get_capabilities().log_format.read_base;
        self.open_rows(&HookState {
            log_base: self.get_path().and_then(|path| read_base(path).ok()),
            abandoned_bytes,
            ..HookState::default()
        })
    }

    /// Reads what `decide` needs from the log. With `is_branched`, the conversation may not contain the cursor.
    pub fn observe_log(
        &self,
        is_branched: bool,
        checkpoints: &Checkpoints,
        hooks: &mut HookState,
        runtime: &mut SessionRuntime<'_>,
    ) -> LogObservation {
        let HookContext { adapter, input, report, now, start_time, .. } = self.context;
        let mut log = LogObservation { is_final: is_branched, ..LogObservation::default() };
        if let Some(path) =
            self.get_path().filter(|_| decide::is_hold_requested(input, hooks.phase, &runtime.watcher, *now))
        {
            log.held_request_tokens = adapter.estimate_pending_request_tokens(path, *start_time);
        }

        let (previous, watcher) = (hooks.clone(), &runtime.watcher);
        let is_complete =
            |tail: &LogTail| decide::is_tail_complete(tail, input, report.as_ref(), &previous, watcher, *now);
        let lagging_tail = LogTail { is_lagging: input.get_call_id().is_some(), ..LogTail::default() };
        let result = self.poll_log(
            || self.read_tail(is_branched, checkpoints, hooks),
            // The file is created with the first response.
            |result| {
                result
                    .as_ref()
                    .map_or_else(|it| it.kind() != ErrorKind::NotFound || is_complete(&lagging_tail), is_complete)
            },
        );
        let has_report = report.as_ref().is_some_and(|report| hooks.is_report_current(report, input));
        match result {
            Ok(tail) => log.tail = Some(tail),
            Err(error) if !has_report && (input.is_after_tools() || input.hook_event_name.is_stop()) => {
                let subject = self.get_path().map_or("usage".into(), |path| format!("transcript `{}`", path.display()));
                runtime.add_warning("transcript", &format!("cannot read the {subject}: {error}"));
            }
            Err(error) => log::debug!("no log: {error}"),
        }
        match log.tail.as_ref().map(|tail| tail.start) {
            Some(ScanStart::Checkpoint(offset)) => log.checkpoint = checkpoints.read_state(offset).ok(),
            Some(ScanStart::BeforeCheckpoints) => hooks.has_all_checkpoints &= checkpoints.exists(),
            _ => {}
        }
        let is_announced = input.is_session_start_from("compact") && hooks.phase != Phase::Compacted;
        if is_announced || input.is_pin_command() || log.tail.as_ref().is_some_and(LogTail::has_compaction) {
            let (context, problem) = self.read_context(hooks.abandoned_bytes.clone());
            (log.context, log.project) = (Some(context.clone()), adapter.get_project_directory(input));
            if let Some(problem) =
                problem.as_ref().filter(|_| runtime.watcher.is_restoring() || runtime.watcher.state.pin_count > 0)
            {
                runtime.add_warning(
                    "restore",
                    &format!(
                        "some prompts or pins may not be restored: this session's log cannot be read whole: {problem}"
                    ),
                );
            }
        }
        if is_announced {
            log.summary = SummaryMailbox::new(self.context).take_summary();
            log.expected_retention =
                self.open_rows(hooks).map(|rows| adapter.predict_retention(rows)).unwrap_or_default();
        }
        if has_report || input.get_call_id().is_some() {
            hooks.has_companion = has_report;
        }
        if let Some(tail) = &log.tail {
            log::debug!("log: from {:?}, {} events, lagging: {}", tail.start, tail.events.len(), tail.is_lagging);
            hooks.transcript.clone_from(&self.path);
            if hooks.sharing == Sharing::Interleaved && tail.cursor.is_some() {
                hooks.sharing = Sharing::Shared;
            }
        }

        // The limits depend on the model, and on the totals of the compaction cycle.
        let tail = log.tail.as_ref().unwrap_or(&lagging_tail);
        self.context.update_model_info(tail, hooks);
        let updated = HookState { cursor: tail.cursor.clone().or(previous.cursor), ..hooks.clone() };
        runtime.update_session(self.context.build_session(&updated));
        LogObservation { hold_token_limit: adapter.get_hold_token_limit(&updated.get_limit_inputs()), ..log }
    }

    pub fn build_observation(&self, log: Option<LogObservation>) -> Observation<'a> {
        let HookContext { adapter, input, report, now, .. } = self.context;
        let (capabilities, has_readings) = (adapter.get_capabilities(), report.is_some() || self.path.is_some());
        Observation {
            input,
            capabilities,
            now: *now,
            report: report.as_ref(),
            log,
            has_readings,
            subagent_notices: Vec::new(),
        }
    }

    /// Applies a rewind that the log will show only with the next prompt. The newest of `kept_ids` is the last row.
    pub fn apply_rewind(
        &self,
        kept_ids: &[String],
        checkpoints: &Checkpoints,
        hooks: &mut HookState,
        runtime: &mut SessionRuntime<'_>,
    ) {
        let Some(abandoned) = self.find_abandoned_bytes(kept_ids) else { return };
        // First advance the cursor past the reported responses, so that the rewind can abandon it.
        for (abandoned_bytes, is_branched) in [(hooks.abandoned_bytes.clone(), false), (abandoned, true)] {
            hooks.abandoned_bytes = abandoned_bytes;
            if runtime.is_tracked() || hooks.has_pending_work() {
                let log = self.observe_log(is_branched, checkpoints, hooks, runtime);
                decide::decide(hooks, runtime, self.build_observation(Some(log)));
            }
        }
        hooks.phase = Phase::Started;
    }

    /// The bytes that a rewind has abandoned: from the first prompt after the newest of the rows `kept_ids`.
    fn find_abandoned_bytes(&self, kept_ids: &[String]) -> Option<Range<u64>> {
        let kept_ids = Vec::from_iter(kept_ids.iter().map(|id| hash_text(id)));
        let mut rows =
            ReverseLogReader::open(self.context.adapter.get_capabilities().log_format, self.get_path()?).ok()?;
        let mut abandoned = rows.offset()..rows.offset();
        while let Some(row) = rows.read_previous_row().ok()? {
            if row.link.is_some_and(|link| kept_ids.contains(&link.id)) {
                return Some(abandoned);
            }
            if row.kind == RowKind::Prompt {
                abandoned.start = rows.get_row_offset();
            }
        }
        kept_ids.is_empty().then_some(abandoned)
    }

    /// Calls `read` again whenever the log grows, until its result `is_complete` or the time is up.
    pub fn poll_log<T>(&self, mut read: impl FnMut() -> T, is_complete: impl Fn(&T) -> bool) -> T {
        let get_size = || Some(self.get_path()?.metadata().ok()?.len());
        let has_time = || self.path.is_some() && self.context.start_time.elapsed() < MAX_WAIT;
        loop {
            let (size, result) = (get_size(), read());
            if is_complete(&result) {
                return result;
            }
            while get_size() == size && has_time() {
                std::thread::sleep(POLL_INTERVAL);
            }
            log::debug!("waited {:?} for the log", self.context.start_time.elapsed());
            if !has_time() {
                return if get_size() == size { result } else { read() };
            }
        }
    }

    fn read_tail(&self, is_branched: bool, checkpoints: &Checkpoints, hooks: &mut HookState) -> io::Result<LogTail> {
        let (format, call_id) = (self.context.adapter.get_capabilities().log_format, self.context.input.get_call_id());
        // A host may implement a rewind by starting a new log for the same session.
        let is_new_log = hooks.transcript.is_some() && hooks.transcript != self.path;
        if let Some(path) = self.get_path().filter(|_| is_new_log || hooks.log_base.is_none()) {
            hooks.log_base = (format.read_base)(path).ok();
        }
        if is_new_log {
            hooks.abandoned_bytes = 0..0;
        }
        let request = ScanRequest {
            format,
            cursor: hooks.cursor.as_ref(),
            call_id,
            find_checkpoint: &|id| checkpoints.find_offset(id),
            may_be_rewound: is_branched || is_new_log,
            is_shared: hooks.sharing != Sharing::Exclusive,
            needs_totals: format.needs_totals,
        };
        let mut rows = self.open_rows(hooks)?.peekable();
        if hooks.sharing == Sharing::Interleaved {
            // Only the response that made our tool call is certainly on our branch.
            let is_caller =
                |row: &Row| matches!((&row.kind, call_id), (RowKind::Response(it), Some(id)) if it.contains_call(id));
            while call_id.is_some() && rows.next_if(|row| !is_caller(row)).is_some() {}
            if call_id.is_none() || rows.peek().is_none() {
                return Ok(LogTail { is_lagging: call_id.is_some(), ..LogTail::default() });
            }
        }
        Ok(LogTail::from_rows(rows, &request))
    }

    fn open_rows(&self, hooks: &HookState) -> io::Result<Lineage> {
        let path = self.get_path().ok_or_else(|| io::Error::other("this session keeps no transcript"))?;
        let base = hooks.log_base.clone().unwrap_or(LogBase::None);
        Lineage::open(self.context.adapter.get_capabilities().log_format, path, base, hooks.abandoned_bytes.clone())
    }
}
