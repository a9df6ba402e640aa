//! Runs real hosts against a scripted mock model and asserts on its requests. `scripts/test` runs these tests.

#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[macro_use]
mod suite;

mod agent;
mod branching;
mod claude_code;
mod claude_code_environments;
mod claude_code_mod;
mod codex;
mod delivery;
#[path = "../support/delivery_oracle.rs"]
mod delivery_oracle;
mod export;
mod failing_program;
mod failing_requests;
mod fault_injection;
mod hold;
#[path = "../support/home.rs"]
mod home;
mod interactive;
mod mcp;
mod model;
mod note;
mod oldest;
mod opencode;
mod package;
mod pi;
mod pi_policies;
mod policy_inputs;
mod restore;
mod telemetry;
mod terminal;
mod wire;
