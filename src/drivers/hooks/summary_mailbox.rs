//! Passes a compaction's summary between two hooks, for a host that logs it only after the hook that needs it.

use super::context::HookContext;
use crate::drivers::mailbox::{Mailbox, MailboxClaims};

pub struct SummaryMailbox(Mailbox);

impl SummaryMailbox {
    pub fn new(context: &HookContext<'_>) -> Self {
        Self(Mailbox::for_summaries(&context.identity.id))
    }

    /// Discards the summary of a failed attempt, and has the next one stored.
    pub fn request_summary(&self) {
        self.take_summary();
        let _ = self.0.create_directory();
    }

    pub fn store_requested_summary(&self, summary: &str) {
        if self.0.exists() {
            let _ = self.0.post_message(summary);
        }
    }

    /// A summary does not identify its agent. If a subagent was compacted at the same time, neither is used.
    pub fn take_summary(&self) -> Option<String> {
        let mut claims = MailboxClaims::default();
        let summaries = self.0.claim_messages(&mut claims);
        claims.remove_messages();
        <[String; 1]>::try_from(summaries).ok().map(|[summary]| summary)
    }
}
