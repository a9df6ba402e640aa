//! Forecasts the growth rate of the context.
//!
//! In real sessions growth reverts to the mean: a few large turns are a poor predictor of the next ones.
//! So the recent average is shrunk towards a prior, the value of a typical session, more strongly the higher
//! the dispersion of recent turns. Constant growth is forecast exactly. The constants were tuned with
//! `benches/forecast.rs`.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Millis;

const MAX_RECENT_TURNS: usize = 24;
/// A turn's value is capped at this multiple of the median.
const OUTLIER_FACTOR: f64 = 6.0;
/// The dispersion at which recent turns get only `min_recent_weight`. It is scaled by the square root of
/// the turn count, as the precision of an average is.
const MAX_DISPERSION: f64 = 0.09;

/// The per-turn `value` of a typical session, and the minimum weight of recent turns against it.
struct Prior {
    value: f64,
    min_recent_weight: f64,
}

pub const TYPICAL_TOKENS_PER_TURN: f64 = 1_100.0;
const TOKENS_PER_TURN_PRIOR: Prior = Prior { value: TYPICAL_TOKENS_PER_TURN, min_recent_weight: 0.15 };
const SECONDS_PER_TURN_PRIOR: Prior = Prior { value: 14.0, min_recent_weight: 0.5 };

/// The added tokens and active time of each recent turn, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forecast(VecDeque<(u64, Millis)>);

impl Forecast {
    pub fn record_turn(&mut self, added: u64, active_millis: Millis) {
        self.0.push_front((added, active_millis));
        self.0.truncate(MAX_RECENT_TURNS);
    }

    pub fn estimate_tokens_per_turn(&self) -> Option<f64> {
        estimate_per_turn(&self.collect_tokens(), &TOKENS_PER_TURN_PRIOR)
    }

    pub fn estimate_tokens_per_second(&self) -> Option<f64> {
        let (tokens, seconds) = (self.collect_tokens(), self.collect_seconds());
        let per_turn_velocity =
            estimate_per_turn(&tokens, &TOKENS_PER_TURN_PRIOR)? / estimate_per_turn(&seconds, &SECONDS_PER_TURN_PRIOR)?;
        // Turns of very different sizes can still have a constant velocity.
        Some(compute_geometric_mean(
            sum_values(&tokens) / sum_values(&seconds),
            per_turn_velocity,
            compute_proportionality(&tokens, &seconds),
        ))
    }

    pub fn estimate_turns_to_add(&self, tokens: u64) -> Option<u64> {
        Some(compute_turn_count(tokens, self.estimate_tokens_per_turn()?))
    }

    fn collect_tokens(&self) -> Vec<f64> {
        self.0.iter().map(|(added, _)| *added as f64).collect()
    }

    fn collect_seconds(&self) -> Vec<f64> {
        self.0.iter().map(|(_, active_millis)| *active_millis as f64 / 1_000.0).collect()
    }
}

pub fn compute_turn_count(tokens: u64, tokens_per_turn: f64) -> u64 {
    (tokens as f64 / tokens_per_turn - 1e-6).ceil() as u64
}

/// Forecasts one turn's value from the recent `values`. Returns `None` if all are zero.
fn estimate_per_turn(values: &[f64], prior: &Prior) -> Option<f64> {
    let cap = OUTLIER_FACTOR * compute_positive_median(values)?;
    let average = values.iter().map(|value| value.min(cap)).sum::<f64>() / values.len() as f64;
    // A single turn gives no evidence of low dispersion.
    let weight = if values.len() > 1 {
        compute_proportionality(values, &[1.0; MAX_RECENT_TURNS][..values.len().min(MAX_RECENT_TURNS)])
    } else {
        0.0
    };
    Some(compute_geometric_mean(average, prior.value, weight.max(prior.min_recent_weight)))
}

/// 1 if the two series are proportional, falling to 0 as they differ.
fn compute_proportionality(first: &[f64], second: &[f64]) -> f64 {
    let (first_total, second_total) = (sum_values(first), sum_values(second));
    let dispersion: f64 = first.iter().zip(second).map(|(a, b)| (a / first_total - b / second_total).abs()).sum();
    (1.0 - (dispersion / (MAX_DISPERSION * (first.len() as f64).sqrt())).powi(4)).max(0.0)
}

/// A weighted geometric mean, since the forecast error is multiplicative.
fn compute_geometric_mean(recent: f64, prior: f64, weight_of_recent: f64) -> f64 {
    recent.powf(weight_of_recent) * prior.powf(1.0 - weight_of_recent)
}

fn sum_values(values: &[f64]) -> f64 {
    values.iter().sum()
}

/// Excludes zeros, so that a run of them does not make every nonzero turn an outlier.
fn compute_positive_median(values: &[f64]) -> Option<f64> {
    let mut values = values.to_vec();
    values.retain(|value| *value > 0.0);
    // Positive floats are in the same order as their bits, which are faster to compare.
    values.sort_unstable_by_key(|value| value.to_bits());
    let upper = *values.get(values.len() / 2)?;
    Some(f64::midpoint(values[(values.len() - 1) / 2], upper))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_forecast(turns: &[(u64, Millis)]) -> Forecast {
        let mut forecast = Forecast::default();
        turns.iter().for_each(|&(added, active_millis)| forecast.record_turn(added, active_millis));
        forecast
    }

    #[test]
    fn constant_velocity_is_exact_for_varying_turn_sizes() {
        let forecast = build_forecast(&[(100, 1_000), (70_000, 700_000), (300, 3_000), (200, 2_000)]);
        assert!((forecast.estimate_tokens_per_second().unwrap() - 100.0).abs() < 1e-9);
    }

    #[test]
    fn constant_turn_size_is_exact_regardless_of_prior() {
        for added in [7, 30_000] {
            assert_eq!(build_forecast(&[(added, 5_000), (added, 9_000)]).estimate_turns_to_add(added * 40), Some(40));
        }
    }

    #[test]
    fn single_outlier_keeps_estimate_below_prior() {
        let mut turns = vec![(500, 5_000); 20];
        turns.push((60_000, 5_000));
        assert!((500.0..1_100.0).contains(&build_forecast(&turns).estimate_tokens_per_turn().unwrap()));
    }

    #[test]
    fn zero_growth_or_duration_returns_none() {
        assert_eq!(build_forecast(&[(0, 5_000)]).estimate_turns_to_add(1_000), None);
        assert_eq!(build_forecast(&[(500, 0)]).estimate_tokens_per_second(), None);
    }
}
