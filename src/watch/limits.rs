//! The expected window and compaction point, corrected from the host's observed behaviour.

use serde::{Deserialize, Serialize};

use super::{Cause, Compacted, Reading};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub window: u64,
    pub compact_at: Option<u64>,
    /// The expected maximum request size in tokens; `None` if `window` is certain.
    pub capacity: Option<u64>,
}

impl Limits {
    /// The fallback for a log that does not record its window size.
    pub const FALLBACK: Self = Self { window: 200_000, compact_at: None, capacity: Some(200_000) };

    /// The limits for another `window`. A host's reserve, `window - compact_at`, is independent of the window size.
    pub fn with_window(self, window: u64) -> Self {
        let reserve = self.compact_at.map(|point| self.window.saturating_sub(point));
        Self { window, compact_at: reserve.and_then(|reserve| window.checked_sub(reserve)), capacity: None }
    }
}

/// Observed corrections to the limits. Valid while `expected` is unchanged; a new model or setting resets it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    expected: Limits,
    actual: Limits,
    /// See [`Reading::overhead`]. It is subtracted from the compaction point.
    #[serde(default)]
    overhead: u64,
    /// The session continued past the point that `overhead` implied, so the host does not count the overhead.
    #[serde(default)]
    ignores_overhead: bool,
    /// The context size at the last compaction, including pending tokens. Retained for `CompactionDetails`.
    #[serde(default)]
    compacted_size: Option<u64>,
}

impl Correction {
    pub(super) fn reuse_or_new(expected: Limits, stored: Option<Self>) -> Self {
        let initial = Self { expected, actual: expected, overhead: 0, ignores_overhead: false, compacted_size: None };
        stored.filter(|known| known.expected == expected).unwrap_or(initial)
    }

    pub(super) fn get_limits(&self) -> Limits {
        Limits { compact_at: self.actual.compact_at.map(|point| point.saturating_sub(self.overhead)), ..self.actual }
    }

    /// `size` is the last known size of the context.
    pub(super) fn record_compaction(&mut self, size: Option<u64>, compacted: &Compacted) {
        (self.compacted_size, self.ignores_overhead) = (size, false);
        // If the host reports exact limits, a cycle can only have passed the point because a compaction failed.
        if self.expected.capacity.is_none() && compacted.cause != Cause::Threshold {
            self.actual.compact_at = self.actual.compact_at.or(self.expected.compact_at);
        }
        self.update_compaction_point(compacted);
    }

    /// Only a compaction with `Cause::Threshold` identifies the compaction point.
    pub(super) fn update_compaction_point(&mut self, compacted: &Compacted) {
        let size = compacted.before.max(self.compacted_size).filter(|_| compacted.cause == Cause::Threshold);
        let point = size.map(|size| size.saturating_add(self.overhead));
        self.actual.compact_at = self.actual.compact_at.into_iter().chain(point).min();
    }

    /// One reading past the point is an overshoot, with the compaction to follow. Two in a row invalidate the point.
    pub(super) fn record_reading(&mut self, previous: Option<u64>, &Reading { tokens, overhead, .. }: &Reading) {
        let is_exceeded_twice = |point: u64| previous.is_some_and(|previous| previous.min(tokens) >= point);
        self.ignores_overhead |= self.get_limits().compact_at.is_some_and(is_exceeded_twice);
        self.overhead = if self.ignores_overhead { 0 } else { overhead };

        if self.actual.compact_at.is_some_and(is_exceeded_twice) {
            self.actual.compact_at = self.expected.compact_at.filter(|point| *point > tokens);
        }
        let may_be_overshoot = previous.is_some() && self.actual.compact_at.is_some();
        if !may_be_overshoot || self.actual.capacity.is_some_and(|capacity| tokens > capacity) {
            self.grow_window(tokens);
        }
    }

    /// Grows the window after a request of `tokens` succeeded with no compaction due.
    fn grow_window(&mut self, tokens: u64) {
        const LARGEST_WINDOW: u64 = 1_000_000;
        let Some(capacity) = self.actual.capacity.filter(|_| tokens > self.actual.window) else { return };
        let window = if tokens <= capacity { capacity } else { tokens.max(LARGEST_WINDOW) };
        self.actual = Limits { capacity: Some(window), ..self.expected.with_window(window) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_correction(window: u64, compact_at: u64, capacity: u64, readings: &[u64]) -> Correction {
        let mut correction =
            Correction::reuse_or_new(Limits { window, compact_at: Some(compact_at), capacity: Some(capacity) }, None);
        let previous = [None].into_iter().chain(readings.iter().copied().map(Some));
        previous
            .zip(readings)
            .for_each(|(previous, tokens)| correction.record_reading(previous, &Reading::new(*tokens)));
        correction
    }

    fn get_window_and_point(correction: Correction) -> (u64, Option<u64>) {
        (correction.get_limits().window, correction.get_limits().compact_at)
    }

    #[test]
    fn single_overshoot_keeps_limits() {
        assert_eq!(
            get_window_and_point(build_correction(400_000, 367_000, 1_000_000, &[300_000, 420_000])),
            (400_000, Some(367_000))
        );
    }

    #[test]
    fn repeated_overshoot_clears_compaction_point_and_grows_window() {
        assert_eq!(
            get_window_and_point(build_correction(400_000, 367_000, 1_000_000, &[370_000, 380_000])),
            (400_000, None)
        );
        assert_eq!(
            get_window_and_point(build_correction(400_000, 367_000, 1_000_000, &[370_000, 380_000, 410_000])),
            (1_000_000, Some(967_000))
        );
    }

    #[test]
    fn request_above_capacity_grows_window_immediately() {
        assert_eq!(
            get_window_and_point(build_correction(200_000, 167_000, 200_000, &[100_000, 219_000])),
            (1_000_000, Some(967_000))
        );
    }

    fn build_exact_correction() -> Correction {
        Correction::reuse_or_new(Limits { window: 200_000, compact_at: Some(180_000), capacity: None }, None)
    }

    #[test]
    fn late_compaction_restores_reported_compaction_point() {
        let mut correction = build_exact_correction();
        correction.record_reading(Some(185_000), &Reading::new(186_000));
        assert_eq!(get_window_and_point(correction), (200_000, None));
        correction.record_compaction(Some(186_000), &Compacted::new(Cause::Automatic));
        assert_eq!(get_window_and_point(correction), (200_000, Some(180_000)));
    }

    #[test]
    fn compaction_details_include_overhead_and_pending_tokens() {
        let mut correction = build_exact_correction();
        correction.record_reading(None, &Reading { overhead: 60_000, ..Reading::new(110_000) });
        let compacted = Compacted { before: Some(110_000), ..Compacted::new(Cause::Threshold) };
        correction.record_compaction(Some(121_000), &compacted);
        correction.update_compaction_point(&compacted);
        correction.record_reading(None, &Reading::new(30_000));
        assert_eq!(get_window_and_point(correction), (200_000, Some(180_000)));
    }

    #[test]
    fn overhead_lowers_compaction_point_until_exceeded_twice() {
        let mut correction = build_correction(200_000, 167_000, 200_000, &[]);
        let mut record_reading = |previous, tokens| {
            correction.record_reading(Some(previous), &Reading { overhead: 30_000, ..Reading::new(tokens) });
            correction.get_limits().compact_at
        };
        assert_eq!([record_reading(90_000, 100_000), record_reading(100_000, 140_000)], [Some(137_000); 2]);
        assert_eq!(record_reading(140_000, 141_000), Some(167_000));
    }

    #[test]
    fn early_compaction_lowers_compaction_point_until_exceeded_twice() {
        let mut correction = build_correction(200_000, 167_000, 200_000, &[90_000]);
        correction.record_compaction(Some(120_000), &Compacted::new(Cause::Threshold));
        assert_eq!(get_window_and_point(correction), (200_000, Some(120_000)));
        correction.record_reading(Some(121_000), &Reading::new(125_000));
        assert_eq!(get_window_and_point(correction), (200_000, Some(167_000)));
    }
}
