// Starts automatically, warns and then halts at a limit of tokens or dollars, and cannot be stopped.

// Every request counts in full, so a session spends many times the size of its context.
const MAX_TOKENS = 50_000_000;
// Applies if the host reports a cost. Either limit can be `()`, for no limit.
const MAX_DOLLARS = 25;
const WARN_AT_PERCENT = 80;
const UNATTENDED_ONLY = false;

fn auto_watch(session) { is_limited(session) }

fn on_request(request) {
    if !request.enabled && is_limited(request.session) {
        refuse("This session has a spend limit, so its watch cannot be stopped.");
    }
}

fn on_reading(reading) {
    if !is_limited(reading.session) { return; }
    let percent = max(get_token_percent(reading.session), get_dollar_percent(reading.session));
    if percent >= 100 {
        this.stop_run(`The spend limit is reached: ${describe_spending(reading.session)}.`);
    } else if percent >= WARN_AT_PERCENT && this.warned != true {
        this.warned = true;
        notify(`Spent ${describe_spending(reading.session)}. The run ends at that limit.`);
        tell_user(`This session has spent ${describe_spending(reading.session)}.`);
    }
}

// If the host does not support `halt`, ask the agent to end its turn.
fn stop_run(reason) {
    if can("halt") { return halt(reason); }
    notify(`${reason} Say what is done and what is left, and end your turn.`);
    if this.told != true { tell_user(reason); }
    this.told = true;
}

fn is_limited(session) { session.unattended || !UNATTENDED_ONLY }

fn get_token_percent(session) { compute_percent(MAX_TOKENS, session.spent) }

fn get_dollar_percent(session) { compute_percent(MAX_DOLLARS, session.cost ?? 0) }

fn compute_percent(limit, spent) { if limit == () || spent == 0 { 0.0 } else { 100.0 * spent / limit } }

// Uses dollars or tokens, whichever is closer to its limit.
fn describe_spending(session) {
    if get_dollar_percent(session) > get_token_percent(session) {
        `${render_dollars(session.cost)} of ${render_dollars(MAX_DOLLARS)}`
    } else {
        `${human_tokens(session.spent)} of ${human_tokens(MAX_TOKENS)} tokens`
    }
}

fn render_dollars(amount) {
    let cents = (100.0 * amount).round().to_int();
    `$${cents / 100}.${cents / 10 % 10}${cents % 10}`
}
