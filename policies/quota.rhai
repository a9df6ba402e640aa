// Tells the agent when a rate limit is nearly used, and when it resets.

const TELL_AT_PERCENT = 90;

// Each limit is reported once, and again after it has been reset.
fn on_reading(reading) {
    let reported = this.told ?? #{};
    this.told = #{};
    for quota in reading.session.quota.filter(|quota| quota.percent >= TELL_AT_PERCENT) {
        // `resets_in` increases only at a reset. The 60-second tolerance allows for rounding.
        let seconds_left = quota.resets_in ?? 0;
        this.told[quota.name] = seconds_left;
        if quota.name in reported && seconds_left <= reported[quota.name] + 60 { continue; }
        let reset = if quota.resets_in == () { "" } else { `; it resets in ${human_duration(seconds_left)}` };
        notify(`Rate limit ${quota.name} is ${human_percent(quota.percent)} used${reset}`);
    }
}
