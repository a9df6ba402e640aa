// Does what the model's name says, so that one file serves every scenario.

fn on_crossing(c) {
    switch c.reading.session.model {
        "silent" => (),
        "dismiss" => dismiss(),
        "ladder" => if c.percent < 70 { arm(c.percent + 10, "again"); disarm(65); },
        "join" => if c.percent == 50 { arm(75, "policy's"); },
        "stop" => { notify(c.label); stop_watch(); },
        "all" => { wake(); compact("focus"); halt("why"); send("chat", "text"); },
        "flood" => for i in 0..11 { send("chat", `${i}`); },
    }
}

fn on_reading(r) {
    if r.session.model == "wake" { wake(); }
    if r.session.model == "count" { this.n = (this.n ?? 0) + 1; notify(`${this.n} ${r.percent} ${r.added} ${r.at}`); }
}

fn on_compaction(c) { notify("compacted"); }
