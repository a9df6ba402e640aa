//! The rows of "Where a promise does not hold" in `docs/hosts.md` that these tests can reach. None permits a loss.

use std::time::Duration;

use super::steps::{Interrupt, Reply};
use crate::agent::Host;
use crate::delivery_oracle::{Purpose, Request};

/// The time for which a hook waits for a response to reach the host's log.
const LOG_TIMEOUT: Duration = Duration::from_millis(300);

pub struct Circumstances {
    pub host: Host,
    pub is_mod_disabled: bool,
    /// True from a fork until its first summary, or its first response whose tool call is not interrupted.
    pub is_new_fork: bool,
    /// True from a summary request that is refused as too long until the next turn's response.
    pub is_summary_refused: bool,
}

/// `previous` is the previous request of the same step, and the time since it.
pub fn find_tolerated_delay(
    circumstances: &Circumstances,
    previous: Option<(&Request, Duration)>,
) -> Option<&'static str> {
    if circumstances.host == Host::ClaudeCode && circumstances.is_new_fork {
        return Some("first request of a Claude Code fork");
    }
    if circumstances.host == Host::ClaudeCode && circumstances.is_summary_refused {
        return Some("refused summary");
    }
    // A log timeout delays a notice by one request, so it never applies to two consecutive requests.
    let may_have_timed_out = previous.is_some_and(|(request, gap)| {
        request.purpose == Purpose::Turn
            && request.response.is_some()
            && request.tolerated_delay.is_none()
            && gap >= LOG_TIMEOUT
    });
    let reads_log = circumstances.host == Host::Codex || circumstances.is_mod_disabled;
    (reads_log && may_have_timed_out).then_some("log timeout")
}

/// OpenCode records a response's size only after its tools, and Claude Code some 100 ms after they have started.
/// If the size is lost, the next response is the first to reach a milestone.
pub fn is_reading_recorded(host: Host, reply: Reply) -> bool {
    !matches!(
        (host, reply),
        (Host::OpenCode, Reply::InterruptTool(..))
            | (Host::ClaudeCode, Reply::InterruptTool(_, Interrupt::ImmediateSigkill))
    )
}
