//! Requests for which the model API returns an error.

use serde_json::json;

use crate::agent::Agent;
use crate::interactive::InteractiveSession;
use crate::model::*;

suite!(on every host:
    reminder_in_failed_request_is_resent_after_compaction,
    failed_requests_do_not_count_as_missing_readings,
);

fn reminder_in_failed_request_is_resent_after_compaction(agent: Agent) {
    let mut session = InteractiveSession::start(&agent);
    let thresholds = json!([{ "percent": 50, "reminder": "half" }]);
    session.send_prompt([
        make_watch_turn(agent.percent_to_tokens(10), thresholds),
        make_large_turn(agent.percent_to_tokens(20)),
        make_large_turn(agent.percent_to_tokens(30)),
        make_final_turn(agent.percent_to_tokens(31)),
    ]);
    session.send_prompt([make_echo_turn(agent.percent_to_tokens(51)), make_error_turn()]);
    session.compact_session();
    assert_eq!(
        session
            .send_prompt([make_echo_turn(agent.percent_to_tokens(10)), make_final_turn(agent.percent_to_tokens(11))])
            .count_matches("REMINDER: half"),
        [1, 1]
    );
}

fn failed_requests_do_not_count_as_missing_readings(agent: Agent) {
    let mut session = InteractiveSession::start(&agent);
    session.send_prompt([
        make_watch_turn(agent.percent_to_tokens(10), json!([50])),
        make_final_turn(agent.percent_to_tokens(11)),
    ]);
    for _ in 0..3 {
        session.send_prompt([make_error_turn()]);
    }
    let run = session
        .send_prompt([make_echo_turn(agent.percent_to_tokens(50)), make_final_turn(agent.percent_to_tokens(51))]);
    assert_eq!((run.find_first_request("No context readings"), run.find_first_request("Crossed 50%")), (None, Some(1)));
}
