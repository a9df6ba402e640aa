//! Rate limits on the actions that a policy could otherwise repeat indefinitely.

use serde::{Deserialize, Serialize};

use super::Millis;

const WAKES_PER_PROMPT: u8 = 3;
pub const SENDS_PER_MINUTE: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RateLimits {
    #[serde(rename = "wakes")]
    wake_count: u8,
    sent_at: Vec<Millis>,
}

impl RateLimits {
    pub fn try_acquire_wake(&mut self) -> bool {
        let allowed = self.wake_count < WAKES_PER_PROMPT;
        self.wake_count += u8::from(allowed);
        allowed
    }

    pub fn reset_wake_count(&mut self) {
        self.wake_count = 0;
    }

    pub fn try_acquire_send(&mut self, now: Millis) -> bool {
        self.sent_at.retain(|at| now.abs_diff(*at) < 60_000);
        let allowed = self.sent_at.len() < SENDS_PER_MINUTE;
        if allowed {
            self.sent_at.push(now);
        }
        allowed
    }
}
