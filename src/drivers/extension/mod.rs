//! The driver for hosts that load an in-process extension, which sends a request and applies the response.
//!
//! The extension stores the state in the host's session, so resume, fork and rewind need no handling here.
//! `client.ts` is the code common to all such extensions.

mod branch;
mod files;
mod protocol;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use branch::Branch;
pub use files::build_files;
pub use protocol::{EventKind, Report, Request, Response, SessionInfo};
use protocol::{Notice, Saved};

use super::mailbox::{Mailbox, MailboxClaims};
use super::runtime::{self, RuntimeConfig, SessionRuntime};
use crate::context::Presence;
use crate::engine::Watcher;
use crate::log::{Format, TokenEstimate};
use crate::policy::PolicySelection;
use crate::telemetry::{ShortIdFormat, SnapshotMetadata};
use crate::watch::{Cause, Compacted, Compacting, Event, Limits, Millis, NoticeKind, Reading, Session};
use crate::{config, terminal};

/// Tokens that must remain in the window to hold a compaction: enough for the last call and a note in reply.
const HELD_TURN_TOKENS: u64 = 8_000;

/// The host-specific parts of the extension driver.
#[derive(Debug)]
pub struct Extension {
    /// Sets the session's limits and removes the abilities that it lacks.
    pub configure_session: fn(Session, &SessionInfo) -> Session,
    pub short_id: ShortIdFormat,
    /// The format of `Request::rows`.
    pub log_format: &'static Format,
}

/// `host` is a session with only the host's name and abilities filled in.
pub fn handle_request(host: Session, extension: &Extension, input: &[u8], out: &mut impl Write) -> Result<()> {
    let (request, mut claims) = (parse_request(&host, input)?, MailboxClaims::default());
    writeln!(out, "{}", serde_json::to_string(&build_response(host, extension, request, &mut claims)?)?)?;
    out.flush()?;
    claims.remove_messages();
    Ok(())
}

pub fn parse_request(host: &Session, input: &[u8]) -> Result<Request> {
    let error_message = || format!("cannot parse the extension's request; run `token-aware install {}`", host.host);
    serde_json::from_slice(input).with_context(error_message)
}

fn build_response(
    host: Session,
    extension: &Extension,
    request: Request,
    claims: &mut MailboxClaims,
) -> Result<Response> {
    let Request { session: info, state: stored, events, rows, trial } = request;
    let runtime_config = RuntimeConfig::load(PolicySelection::resolve_for_directory(Path::new(&info.cwd)));
    let session = (extension.configure_session)(build_session(host, &info), &info);
    let mut runtime = if trial == Some(true) {
        SessionRuntime::dry_run(&runtime_config, session)
    } else {
        SessionRuntime::new(&runtime_config, session)
    };
    let restore_error = stored.as_deref().and_then(|stored| runtime.watcher.restore(stored).err());
    if let Some(error) = &restore_error {
        runtime.add_warning("state", &format!("the stored watch cannot be read, so none is running: {error}"));
    }
    if !runtime.is_tracked() {
        runtime.watcher.state.history.clear_last_sample();
    }

    let mut response =
        Response { publishing: runtime::should_publish(&runtime.watcher.session), ..Response::default() };
    let ended = events.iter().any(|event| matches!(event.kind, EventKind::End));
    let branch = Branch::parse_rows(&rows, extension.log_format, runtime.watcher.session.subagent);
    // A session without state reports its old compactions again, although they have been handled.
    let last_compaction_index = events
        .iter()
        .rposition(|event| matches!(event.kind, EventKind::Compaction { .. }))
        .filter(|_| stored.is_some() || branch.ends_in_compaction());
    for (index, event) in events.into_iter().enumerate() {
        if last_compaction_index == Some(index) {
            // The extension reads the host's own session, so the view never lags.
            let mut view = branch.build_view();
            // Each response has acknowledged its messages, so an earlier message with the same text must not match.
            view.forget_reported_messages();
            runtime.watcher.state.outbox.reconcile(&mut view, Millis::MAX);
            apply_event(event.kind, event.at, &branch, &mut runtime, &mut response);
            runtime.watcher.restore_context(&view, Path::new(&info.cwd));
        } else {
            apply_event(event.kind, event.at, &branch, &mut runtime, &mut response);
        }
    }
    if trial != Some(true) {
        for notice in Mailbox::for_agent(&info.id).claim_messages(claims) {
            runtime.watcher.state.outbox.push_notice(NoticeKind::Other, notice);
        }
    }
    if response.publishing {
        response.env = publish_snapshot(&mut runtime, extension, info, ended);
    }
    response.active = runtime.is_tracked();
    response.may_wake = response.active && runtime.watcher.may_wake();
    response.footer = runtime.format_footer();

    // Saving a new entry would shadow an unreadable one that a later release can read.
    // Otherwise a stored state is always updated: it may have a pin or a notice that is now gone.
    let should_persist = match restore_error {
        Some(_) => runtime.watcher.state.is_decided(),
        None => runtime.should_persist() || stored.is_some(),
    };
    response.stores_origins = should_persist || runtime.watcher.is_restoring();
    let saved = should_persist.then(|| serialize_state(&mut runtime.watcher)).transpose()?;
    let (_, actions) = runtime.finish(claims);
    let sanitize = |text: &String| terminal::escape_multiline(text).into_owned();
    let is_new = |saved: &Saved| stored.as_ref() != Some(&saved.state) || saved.notice.is_some();
    Ok(Response {
        saved: saved.filter(is_new),
        messages: actions.messages.iter().map(sanitize).collect(),
        warnings: actions.warnings.iter().chain(&actions.halt).map(sanitize).collect(),
        wake: actions.wake,
        halt: actions.halt.is_some(),
        compact: actions.compact,
        hold: actions.hold,
        focus: actions.focus,
        ..response
    })
}

fn build_session(host: Session, info: &SessionInfo) -> Session {
    let session = Session {
        id: info.id.clone(),
        cwd: info.cwd.clone(),
        model: info.model.clone().unwrap_or_default(),
        subagent: info.parent.is_some(),
        parent: info.parent.clone(),
        agent_type: info.agent_type.clone(),
        unattended: info.unattended == Some(true),
        ..host
    };
    session.with_limits(Limits { window: info.window.unwrap_or_default(), ..Limits::default() })
}

fn apply_event(
    kind: EventKind,
    timestamp: Millis,
    branch: &Branch,
    runtime: &mut SessionRuntime<'_>,
    response: &mut Response,
) {
    let has_window = runtime.watcher.session.window > 0;
    let valid_tokens = |tokens: Option<u64>| tokens.filter(|tokens| *tokens > 0 && has_window);
    if matches!(kind, EventKind::Turn { .. }) {
        runtime.watcher.state.outbox.apply_presence(|_, _| Presence::Answered);
    }
    let event = match kind {
        EventKind::Prompt => Event::Prompt,
        EventKind::Dialog { opened_at } => Event::Waited(timestamp.saturating_sub(opened_at)),
        EventKind::Result { tool, characters, pictures } => {
            Event::ToolResults(vec![TokenEstimate::from_text_and_images(characters, pictures).to_tool_use(&tool)])
        }
        EventKind::Turn { tokens, finished, usage, cost } => match valid_tokens(tokens) {
            Some(tokens) => Event::Reading(Reading { finished, usage, cost, ..Reading::new(tokens) }),
            None => Event::Unmeasured,
        },
        EventKind::Tool { name, arguments, tokens } => {
            return response
                .answers
                .push(runtime.answer_tool_call(name.build_event(&arguments, valid_tokens(tokens)), timestamp));
        }
        EventKind::Compacting { automatic, request_follows } => {
            let fits =
                runtime.watcher.get_latest_reading().is_some_and(|reading| reading.remaining >= HELD_TURN_TOKENS);
            Event::Compacting(Compacting { automatic, can_wait: request_follows && fits })
        }
        EventKind::Compaction { tokens_before, automatic, finished } => {
            let cause = Cause::from_flag(automatic);
            Event::Compacted(Compacted { before: valid_tokens(tokens_before), finished, ..Compacted::new(cause) })
        }
        EventKind::PinCommand { row_index } => {
            let command = branch.find_pin_command(row_index);
            let confirmation = command.and_then(|(view, text)| runtime.watcher.confirm_pin_command(&view, text));
            return runtime.actions.confirmations.extend(confirmation);
        }
        // Only a companion reports a rewind. An extension's host restores the stored state itself.
        EventKind::Rewound { .. } | EventKind::End => return,
    };
    runtime.handle_event(event, timestamp);
}

/// Writes a snapshot, and returns the environment variables with which the agent's shell locates it.
fn publish_snapshot(
    runtime: &mut SessionRuntime<'_>,
    extension: &Extension,
    info: SessionInfo,
    ended: bool,
) -> BTreeMap<&'static str, String> {
    let explicit_id = config::get_explicit_comrade_id();
    let comrade_id = explicit_id.clone().unwrap_or_else(|| extension.short_id.format_comrade_id(&info.id));
    let details = SnapshotMetadata {
        session_name: info.name,
        model_name: info.model_name,
        transcript_path: info.file,
        comrade_id: Some(comrade_id.clone()),
        ended,
    };
    runtime.publish_snapshot(details, config::get_time_millis());
    let names =
        [config::COMRADE_ID_ENV_VAR, config::DERIVED_COMRADE_ID_ENV_VAR].into_iter().filter(|_| explicit_id.is_none());
    names.map(|name| (name, comrade_id.clone())).collect()
}

fn serialize_state(watcher: &mut Watcher) -> Result<Saved> {
    let undelivered_state = watcher.save()?;
    let notice = match watcher.dequeue_message(usize::MAX, 0) {
        Some(text) => Some(Notice { text, state: watcher.save()? }),
        None => None,
    };
    Ok(Saved { state: undelivered_state, notice })
}
