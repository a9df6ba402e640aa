//! End-to-end tests of both binaries, invoked as users and hosts invoke them, in a temporary HOME.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod channels;
mod check;
mod codex_hook;
mod denied_calls;
// The examples are for a Unix shell.
#[cfg(unix)]
mod docs;
mod formats;
#[path = "../support/home.rs"]
mod home;
mod hook;
mod hook_faults;
mod hook_order;
mod install;
mod layers;
mod limits;
mod metrics_server;
mod policy;
mod program_copy;
mod replay;
mod report;
mod restore;
mod restore_text;
#[path = "../support/rows.rs"]
mod rows;
mod scenarios;
#[path = "../support/seeded.rs"]
mod seeded;
mod session;
mod session_command;
mod status;
mod stress;
#[path = "../support/synthetic.rs"]
mod synthetic;
mod trust;
mod watch;
