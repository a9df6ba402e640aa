//! Scenario files: a timeline of readings and tool calls, with the expected policy actions at each step.

mod file;
mod junit;
mod recorder;
mod runner;
mod simulator;
mod step;

pub use file::find_scenario_files;
pub use junit::render_junit_xml;
pub use recorder::Recorder;
pub use runner::{Failure, Runner, ScenarioResult};
pub use step::parse_duration;
