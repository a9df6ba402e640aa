// Milestones in tokens, for 1M windows: cost and recall depend on the count, not on the percentage.

const BUDGET = [100_000, 200_000, 400_000, 600_000, 800_000];

// Counts at or above 85% of `session.window` are omitted; the last milestone is always 90%.
fn thresholds(session) {
    BUDGET.filter(|tokens| tokens < session.window * 0.85).map(|tokens| #{ tokens: tokens }) + [90]
}
