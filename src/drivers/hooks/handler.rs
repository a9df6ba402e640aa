//! The I/O of one hook event: open the record, observe, call `decide`, write the output, store the record.

use std::io::Write;
use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::context::HookContext;
use super::decide::{self, Decision, Observation};
use super::output::HookOutput;
use super::record::{HookState, Phase, SessionRecord, Sharing};
use super::store::{Commit, RecordFile};
use super::summary_mailbox::SummaryMailbox;
use super::transcript::Transcript;
use super::{HookEvent, HookInput, HostAdapter, restoring, sharing};
use crate::config;
use crate::drivers::mailbox::{Mailbox, MailboxClaims};
use crate::drivers::runtime::{self, RuntimeConfig, SessionRuntime};
use crate::drivers::warning_markers::WarningMarkers;
use crate::drivers::{Answer, journal};
use crate::engine::{ShownWarnings, Watcher};
use crate::policy::PolicySelection;
use crate::telemetry::SnapshotMetadata;
use crate::tools::Tool;
use crate::watch::Session;

/// What takes effect only once the output has been written. If the hook is killed before that, it is repeated.
#[derive(Default)]
pub struct PendingWrites {
    pub commit: Option<Commit>,
    pub claims: MailboxClaims,
}

/// Handles one hook event. On any error the host still gets valid output, and the agent continues.
/// `host` is a session with only the host's name and abilities filled in.
pub fn handle_hook(host: Session, adapter: &dyn HostAdapter, input: &[u8], out: &mut impl Write) -> Result<()> {
    let (output, pending) = match HookInput::parse(input) {
        Ok(input) => {
            let agent_id = input.agent_id.clone().or_else(|| adapter.infer_subagent_id(&input));
            handle_event(host, adapter, &HookInput { agent_id, ..input })
        }
        Err(error) => {
            // There is no session id, so the warning is shown once a day.
            let scope = format!("{} {}", host.host, config::get_time_millis() / (24 * 3_600_000));
            let user_messages = Vec::from_iter(report_error(&host, scope, &error));
            (HookOutput { user_messages, ..HookOutput::default() }, PendingWrites::default())
        }
    };
    out.write_all(output.to_line(adapter)?.as_bytes())?;
    out.flush()?;
    pending.commit.map_or(Ok(()), Commit::apply)?;
    pending.claims.remove_messages();
    Ok(())
}

/// Answers a tool call for which no hook has run, and stores nothing.
pub fn answer_without_hook(host: Session, adapter: &dyn HostAdapter, input: &HookInput) -> Option<Answer> {
    handle_event(host, adapter, input).0.answer
}

fn handle_event(host: Session, adapter: &dyn HostAdapter, input: &HookInput) -> (HookOutput, PendingWrites) {
    let context = HookContext::new(host, adapter, input);
    let mut output = HookOutput { event: input.hook_event_name, ..HookOutput::default() };
    let pending = process_event(&context, &mut output).unwrap_or_else(|error| {
        // A computed status is valid even if nothing can be stored.
        if input.get_tool() == Some(Tool::TokenWatch) || (input.get_tool().is_some() && output.answer.is_none()) {
            output.answer = Some(Answer::Error(format!("token-aware: {error:#}")));
        }
        // A wake that is not recorded could repeat forever.
        output.notice.take_if(|_| input.hook_event_name.is_stop());
        output.user_messages.extend(report_error(&context.identity, input.session_id.clone(), &error));
        PendingWrites::default()
    });
    if !input.can_show_messages() {
        let mailbox = Mailbox::for_user(&context.identity);
        // If posting fails too, there is no way left to reach the user.
        output.user_messages.drain(..).for_each(|text| _ = mailbox.post_message(&text));
    }
    (output, pending)
}

fn report_error(session: &Session, scope: String, error: &anyhow::Error) -> Option<String> {
    let text = format!("{error:#}");
    log::debug!("error: {text}");
    let warning = WarningMarkers { scope }.format_warning_once(&text, &text);
    journal::append_messages(session, true, &warning);
    warning
}

fn process_event(context: &HookContext<'_>, output: &mut HookOutput) -> Result<PendingWrites> {
    let HookContext { adapter, input, identity, .. } = context;
    let mut pending = PendingWrites::default();
    if let Some(summary) = adapter.find_summary(input) {
        SummaryMailbox::new(context).store_requested_summary(&summary);
    }
    if input.hook_event_name == HookEvent::Other || adapter.is_internal(input) {
        return Ok(pending);
    }
    log::debug!("{} {:?} session={} agent={:?}", identity.host, input.hook_event_name, identity.id, input.agent_id);
    let mut subagent_notices = Vec::new();
    if !identity.subagent && adapter.get_capabilities().can_deliver(input) {
        subagent_notices = Mailbox::for_agent(&identity.id).claim_messages(&mut pending.claims);
    }

    // Most sessions are never watched. For those, no policy is loaded and no file is created.
    let selection = PolicySelection::resolve_for_directory(&adapter.get_project_directory(input));
    let needs_policy = runtime::should_publish(identity)
        || input.get_tool().is_some()
        || !selection.is_passive()
        || !subagent_notices.is_empty();
    let mut record_file = match RecordFile::new(&identity.host, &input.session_id, input.agent_id.as_deref()) {
        Ok(record_file) => record_file,
        Err(error) => return if needs_policy { Err(error) } else { Ok(pending) },
    };
    let is_fork = !record_file.exists() && record_file.directory_exists() && adapter.may_start_fork(input);
    let transcript = Transcript::new(context, adapter.get_transcript_path(input));
    let rewind_target = input.is_session_start_from("resume").then(|| adapter.find_rewind_target()).flatten();
    let may_restore = rewind_target.is_some() || restoring::is_trigger(input, &transcript);
    if !record_file.exists() && !needs_policy && !is_fork && !may_restore {
        log::debug!("the session is not watched");
        if !identity.subagent {
            output.user_messages = Mailbox::for_user(identity).claim_messages(&mut pending.claims);
        }
        return Ok(pending);
    }

    let runtime_config = RuntimeConfig::load(selection);
    let needs_record = record_file.exists()
        || runtime::should_publish(identity)
        || is_fork
        || will_start_watch(context, &transcript, &runtime_config)
        || (may_restore
            && restoring::needs_record(input, &transcript, &create_watcher(context, &transcript, &runtime_config).0));
    // A record that cannot be locked can still be read.
    let lock_result = if needs_record { record_file.lock(*adapter) } else { Ok(()) };
    let stored = if needs_record && record_file.exists() { record_file.read_record()? } else { None };
    let has_record = record_file.is_locked() || stored.is_some();
    if !has_record && input.get_tool() != Some(Tool::TokenStatus) {
        lock_result.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    }
    let Some(mut record) = sharing::acquire_record(context, &record_file, stored.clone())? else { return Ok(pending) };
    record.hooks.awaits_parent |= is_fork;
    record.hooks.has_all_checkpoints |= stored.is_none();
    let is_inherited =
        record.hooks.awaits_parent && inherit_parent_record(context, &transcript, &record_file, &mut record);

    let SessionRecord { state, mut hooks } = record;
    if has_record && hooks.settings.is_null() {
        // `auto_watch` may ask about the model.
        context.update_model_info(&transcript.peek_tail(), &mut hooks);
    }
    let create_runtime = if input.is_synthetic { SessionRuntime::dry_run } else { SessionRuntime::new };
    let mut runtime = create_runtime(&runtime_config, context.build_session(&hooks));
    runtime.watcher.state = state;
    // Without a record, whatever a reading triggers would be triggered again by the next hook.
    let is_tracked = has_record && (runtime.is_tracked() || hooks.has_pending_work() || may_restore);
    let checkpoints = record_file.get_checkpoints();
    if let Some(id) = rewind_target.filter(|_| is_tracked) {
        transcript.apply_rewind(&[id], &checkpoints, &mut hooks, &mut runtime);
    }
    let log = (is_tracked || is_inherited || input.get_tool().is_some())
        .then(|| transcript.observe_log(is_inherited, &checkpoints, &mut hooks, &mut runtime));
    let is_continuation = hooks.phase == Phase::Compacted && input.is_session_start_from("compact");
    let observation = Observation { subagent_notices, ..transcript.build_observation(log) };
    let Decision { output: decided, checkpoints: new_checkpoints } =
        decide::decide(&mut hooks, &mut runtime, observation);

    for (id, state) in new_checkpoints.iter().filter(|_| record_file.is_locked() && !input.is_synthetic) {
        hooks.has_all_checkpoints &= checkpoints.append_state(id, state).is_ok();
    }
    let needs_summary =
        input.hook_event_name == HookEvent::PreCompact && !adapter.get_capabilities().logs_compaction_before_hooks;
    if needs_summary && has_record && runtime.watcher.is_restoring() {
        SummaryMailbox::new(context).request_summary();
    }
    if is_continuation && decided.notice.is_some() {
        std::thread::sleep(restoring::CONTINUATION_DELAY);
    }
    runtime.publish_snapshot(build_snapshot_metadata(input), context.now);
    let should_persist = runtime.should_persist()
        || hooks.has_pending_work()
        || hooks.awaits_parent
        || hooks.sharing != Sharing::Exclusive;
    let (state, actions) = runtime.finish(&mut pending.claims);
    *output = HookOutput { user_messages: [actions.warnings, actions.messages].concat(), ..decided };
    // A headless run does not show why it was stopped.
    output.user_messages.extend(output.halt.clone().filter(|_| adapter.is_unattended(&hooks.settings)));

    lock_result?;
    let record = should_persist.then_some(SessionRecord { state, hooks });
    if record != stored && record_file.is_locked() {
        pending.commit = Some(record_file.prepare_commit(record.as_ref())?);
    }
    Ok(pending)
}

/// Whether a session without a record is about to need one.
fn will_start_watch(context: &HookContext<'_>, transcript: &Transcript<'_>, runtime_config: &RuntimeConfig) -> bool {
    let is_watch_call =
        decide::parse_tool_call(context.input).is_some_and(|it| it.is_ok_and(|it| decide::is_watch_start(&it)));
    if is_watch_call || !runtime_config.script.defines_auto_watch() {
        return is_watch_call;
    }
    let (watcher, has_logged_response) = create_watcher(context, transcript, runtime_config);
    (has_logged_response || context.input.get_call_id().is_some() || context.report.is_some())
        && watcher.will_auto_watch()
}

/// A watcher without state, for asking the policy about the session, and whether the log has a response.
fn create_watcher(
    context: &HookContext<'_>,
    transcript: &Transcript<'_>,
    runtime_config: &RuntimeConfig,
) -> (Watcher, bool) {
    let (mut hooks, tail) = (HookState::default(), transcript.peek_tail());
    context.update_model_info(&tail, &mut hooks);
    let session = runtime_config.config.override_limits(context.build_session(&hooks));
    (Watcher::new(session, Rc::clone(&runtime_config.script)), tail.cursor.is_some())
}

/// Replaces a fork's `record` with a copy of its nearest watched ancestor's, once its log identifies the ancestors.
fn inherit_parent_record(
    HookContext { adapter, input, identity, .. }: &HookContext<'_>,
    transcript: &Transcript<'_>,
    record_file: &RecordFile,
    record: &mut SessionRecord,
) -> bool {
    // The host may write a fork's log only after its first prompt or compaction.
    let is_log_expected =
        input.follows_response() || (record.hooks.phase != Phase::Started && !input.is_process_start());
    let list_ancestors = || adapter.list_ancestors(transcript.get_path()?).ok();
    let is_complete = |ancestors: &Option<_>| ancestors.is_some() || !is_log_expected;
    let Some(ancestors) = transcript.poll_log(list_ancestors, is_complete) else { return false };
    record.hooks.awaits_parent = false;
    let read_ancestor = |id: &String| {
        let file = RecordFile::new(&identity.host, id, None).ok().filter(RecordFile::exists)?;
        Some((file.peek_record().filter(|record| !record.hooks.awaits_parent)?, file))
    };
    let parent = ancestors.iter().filter(|id| **id != identity.id).find_map(read_ancestor);
    log::debug!("a fork of {ancestors:?}; watched: {}", parent.is_some());
    let Some((parent_record, parent_file)) = parent else { return false };
    *record = parent_record.into_fork(&record.hooks);
    record.hooks.has_all_checkpoints &= record_file.get_checkpoints().copy_from(&parent_file.get_checkpoints()).is_ok();
    true
}

fn build_snapshot_metadata(input: &HookInput) -> SnapshotMetadata {
    SnapshotMetadata {
        transcript_path: input.transcript_path.as_ref().map(|path| path.display().to_string()),
        comrade_id: config::get_explicit_comrade_id(),
        ended: input.hook_event_name == HookEvent::SessionEnd,
        ..SnapshotMetadata::default()
    }
}
