//! Human-readable formatting of token counts, durations and percentages.

/// `840`, `76k`, `82.9k`, `1M`.
pub fn format_tokens(count: f64) -> String {
    let rounded = count.abs().round();
    let sign = if count < 0.0 && rounded > 0.0 { "-" } else { "" };
    let thousands = (rounded / 100.0).round() / 10.0;
    if rounded < 1_000.0 {
        format!("{sign}{rounded}")
    } else if thousands < 1_000.0 {
        format!("{sign}{thousands}k")
    } else {
        format!("{sign}{}M", (rounded / 100_000.0).round() / 10.0)
    }
}

/// `45s`, `6m15s`, `10m`, `12h39m`.
pub fn format_duration(seconds: f64) -> String {
    // Round to milliseconds first, so that a computed 374.99999 is 6m15s.
    let seconds = (seconds * 1_000.0).round() as u64 / 1_000;
    match (seconds / 3_600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, 0) => format!("{minutes}m"),
        (0, minutes, seconds) => format!("{minutes}m{seconds:02}s"),
        (hours, 0, _) => format!("{hours}h"),
        (hours, minutes, _) => format!("{hours}h{minutes:02}m"),
    }
}

/// Rounds half up to a whole percent.
pub fn format_percent(percent: f64) -> String {
    format!("{}%", (percent + 0.5).floor())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_tokens_omits_trailing_zero_and_rolls_over_units() {
        let counts = [0.0, 840.0, 999.6, 76_000.0, 82_850.0, 999_949.0, 999_950.0, 1_250_000.0, -1_500.0];
        assert_eq!(counts.map(format_tokens), ["0", "840", "1k", "76k", "82.9k", "999.9k", "1M", "1.3M", "-1.5k"]);
    }

    #[test]
    fn format_duration_uses_two_largest_units() {
        let seconds = [-3.0, 0.999, 45.0, 365.0, 374.999_999, 600.0, 32_400.0, 32_700.0, 45_599.0];
        assert_eq!(seconds.map(format_duration), ["0s", "0s", "45s", "6m05s", "6m15s", "10m", "9h", "9h05m", "12h39m"]);
    }

    #[test]
    fn percentages_round_half_up() {
        assert_eq!([0.4, 0.5, 2.5, 75.0].map(format_percent), ["0%", "1%", "3%", "75%"]);
    }
}
