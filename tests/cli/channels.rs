//! The `send` action, with each platform's native shell scripts.

use serde_json::{Value, json};

use crate::home::{Home, assert_contains, wait_until};
use crate::session::{Session, get_warning};

/// Creates a home whose policy sends each crossing to the command `pager`.
fn create_home_with_pager(sh_script: &str, cmd_script: &str) -> Home {
    let home = Home::new();
    home.write_script("pager", if cfg!(windows) { cmd_script } else { sh_script });
    home.write_file(".config/token-aware/config.toml", "channels.team = ['pager', 'two words']");
    home.write_policy(r#"fn on_crossing(c) { send("team", "50% & \"rising\""); }"#);
    home
}

#[test]
fn channel_command_receives_arguments_and_event_without_blocking_hook() {
    let home = create_home_with_pager(
        "until [ -e go ]; do sleep 0.05; done; cat > event; echo \"$1\" > argument",
        ":wait\nif not exist go goto wait\nset /p event=\nset event> event\necho %~1> argument",
    );
    Session::with_watch(&home, json!([50])).run_turn(100_000);
    home.write_file("app/go", "");
    wait_until("the command", || home.read_file("app/argument").trim() == "two words");
    let event: Value = home.read_file("app/event").trim_start_matches("event=").parse().unwrap();
    assert_eq!([&event["text"], &event["tokens"]], [&json!("50% & \"rising\""), &json!(100_000)]);
}

#[test]
fn channel_failure_is_reported_at_later_reading() {
    let home = create_home_with_pager("echo no route >&2; exit 3", "echo no route>&2\nexit 3");
    let mut session = Session::with_watch(&home, json!([50]));
    session.append_response(100_000);
    let mut warnings = String::new();
    wait_until("the warning", || {
        warnings += get_warning(&session.run_batch_hook());
        !warnings.is_empty()
    });
    assert_contains(&warnings, "the channel `team` failed: no route");
}
