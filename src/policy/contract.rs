//! The functions that a policy may define, and what each must return.

use std::sync::Arc;

use anyhow::{Context, Result};
use rhai::{AST, Dynamic};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::fault::{Fault, suggest_similar_name};
use super::source::Source;
use super::values;
use crate::context::RestoreLimits;
use crate::watch::{Action, Envelope, Milestones};

const MAX_TEAM_PIN_BYTES: usize = 8_000;
const MAX_ENVELOPE_BYTES: usize = 1_000;

/// Iterates over the names of the token-aware functions that a policy can call.
pub fn iter_callable_names() -> impl Iterator<Item = &'static str> {
    let helpers = ["human_tokens", "human_duration", "human_percent", "join", "can", "include"];
    ALL.iter().map(|function| function.name).chain(Action::NAMES).chain(helpers)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    pub name: &'static str,
    pub parameter: Option<&'static str>,
    pub returns: Returns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Milestones,
    Flag,
    Number,
    Text,
    RestoreLimits,
    Pins,
    Envelope,
    /// An `on_*` function, which emits actions instead of returning a value.
    Nothing,
}

/// How results are merged when several layers define a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeStrategy {
    RunAll,
    Union,
    Maximum,
    Any,
    LastWins,
}

macro_rules! functions {
    ($($constant:ident = $name:ident($($parameter:ident)?) -> $returns:ident;)*) => {
        $(pub const $constant: Function = Function {
            name: stringify!($name),
            parameter: [$(stringify!($parameter))?].first().copied(),
            returns: Returns::$returns,
        };)*
        pub const ALL: &[Function] = &[$($constant),*];
    };
}

functions! {
    THRESHOLDS = thresholds(session) -> Milestones;
    AUTO_WATCH = auto_watch(session) -> Flag;
    LAST_CALL_MARGIN = last_call_margin(reading) -> Number;
    GET_RESTORE_LIMITS = get_restore_limits(session) -> RestoreLimits;
    GET_PINS = get_pins(session) -> Pins;
    FORMAT_ENVELOPE = format_envelope() -> Envelope;
    FORMAT_RESTORE_HEADING = format_restore_heading(section) -> Text;
    FORMAT_STATUS = format_status(reading) -> Text;
    FORMAT_START = format_start(start) -> Text;
    FORMAT_CROSSING = format_crossing(crossing) -> Text;
    FORMAT_LAST_CALL = format_last_call(last_call) -> Text;
    FORMAT_COMPACTION = format_compaction(compaction) -> Text;
    FORMAT_MISSED = format_missed(milestone) -> Text;
    FORMAT_DROPPED = format_dropped(milestone) -> Text;
    FORMAT_REMINDER = format_reminder(text) -> Text;
    FORMAT_NOTE = format_note(note) -> Text;
    FORMAT_NOTE_SAVED = format_note_saved(note) -> Text;
    FORMAT_FOOTER = format_footer(next) -> Text;
    FORMAT_FOOTER_DETAILS = format_footer_details(details) -> Text;
    FORMAT_SUBAGENT_HALTED = format_subagent_halted(reason) -> Text;
    FORMAT_WAITING = format_waiting() -> Text;
    FORMAT_NO_READINGS = format_no_readings() -> Text;
    FORMAT_STOP = format_stop() -> Text;
    FORMAT_UNAVAILABLE = format_unavailable() -> Text;
    ON_READING = on_reading(reading) -> Nothing;
    ON_CROSSING = on_crossing(crossing) -> Nothing;
    ON_LAST_CALL = on_last_call(last_call) -> Nothing;
    ON_COMPACTING = on_compacting(compacting) -> Nothing;
    ON_COMPACTION = on_compaction(compaction) -> Nothing;
    ON_NOTE = on_note(note) -> Nothing;
    ON_REQUEST = on_request(request) -> Nothing;
}

impl Function {
    pub fn from_name(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|function| function.name == name)
    }

    pub fn get_merge_strategy(self) -> MergeStrategy {
        match self.returns {
            Returns::Nothing => MergeStrategy::RunAll,
            Returns::Milestones | Returns::Pins => MergeStrategy::Union,
            Returns::RestoreLimits => MergeStrategy::Maximum,
            Returns::Flag => MergeStrategy::Any,
            Returns::Number | Returns::Text | Returns::Envelope => MergeStrategy::LastWins,
        }
    }

    pub fn check_result(self, value: &Dynamic) -> Result<()> {
        let (is_valid, expected) = match self.returns {
            Returns::Milestones if value.is_array() => {
                return parse_milestones(value).map(drop).with_context(|| format!("in what `{}` returned", self.name));
            }
            Returns::Milestones => (false, "an array of milestones"),
            Returns::Flag => (value.is_bool(), "true or false"),
            Returns::Number => {
                (values::to_number(value).is_ok_and(|tokens| tokens >= 0.0), "a number of tokens, 0 or more")
            }
            Returns::Text => (value.is_string(), "a string"),
            Returns::RestoreLimits => (
                value.is_map() && parse_result::<RestoreLimits>(value).is_ok(),
                "a map with the whole numbers `prompt_bytes` and `file_count`",
            ),
            Returns::Pins => (
                parse_result::<Vec<String>>(value).is_ok_and(|pins| pins.concat().len() <= MAX_TEAM_PIN_BYTES),
                "an array of strings with at most 8000 bytes in all",
            ),
            Returns::Envelope => (
                value.is_map()
                    && parse_result::<Envelope>(value).is_ok_and(|it| it.wrap_text("").len() <= MAX_ENVELOPE_BYTES),
                "a map with the strings `opening` and `closing`, of at most 1000 bytes in all",
            ),
            Returns::Nothing => return Ok(()),
        };
        anyhow::ensure!(
            is_valid,
            "`{}` must return {expected}, but returned {}",
            self.name,
            values::describe_value(value)
        );
        Ok(())
    }
}

fn parse_result<T: DeserializeOwned>(value: &Dynamic) -> Result<T> {
    Ok(serde_json::from_value(values::to_json(value)?)?)
}

/// Combines the results of two layers, for the strategies that need both.
pub fn merge_results(function: Function, earlier: &Dynamic, later: &Dynamic) -> Result<Dynamic> {
    let merged = match function.returns {
        Returns::Milestones => json!(parse_milestones(earlier)?.merge_with(&parse_milestones(later)?)?),
        Returns::Pins => {
            let (earlier, later) = (parse_result::<Vec<String>>(earlier)?, parse_result::<Vec<String>>(later)?);
            let pins = Vec::from_iter(earlier.iter().chain(later.iter().filter(|pin| !earlier.contains(pin))));
            let bytes = pins.iter().map(|pin| pin.len()).sum::<usize>();
            anyhow::ensure!(
                bytes <= MAX_TEAM_PIN_BYTES,
                "the pins have {bytes} bytes: the limit is {MAX_TEAM_PIN_BYTES}"
            );
            json!(pins)
        }
        _ => {
            let (earlier, later) = (parse_result::<RestoreLimits>(earlier)?, parse_result::<RestoreLimits>(later)?);
            let prompt_bytes = earlier.prompt_bytes.max(later.prompt_bytes);
            json!(RestoreLimits { prompt_bytes, file_count: earlier.file_count.max(later.file_count) })
        }
    };
    rhai::serde::to_dynamic(merged).map_err(|error| anyhow::anyhow!("{error}"))
}

fn parse_milestones(value: &Dynamic) -> Result<Milestones> {
    let items = values::to_json(value)?;
    Milestones::from_json(items.as_array().map_or(&[], Vec::as_slice))
}

/// Returns the valid overrides in `ast`, and a fault for each invalid one. Other functions are script helpers.
pub fn find_overrides(ast: &AST, source: &Arc<Source>) -> (Vec<Function>, Vec<Fault>) {
    let (mut overrides, mut faults) = (Vec::new(), Vec::new());
    let mut defined: Vec<_> = ast.iter_functions().map(|defined| (defined.name, defined.params.len())).collect();
    defined.sort_unstable();
    for (name, parameter_count) in defined {
        let fault = |cause: String, help| Fault::new(source, source.find_definition(name), cause).with_help(help);
        match Function::from_name(name) {
            Some(function) if function.parameter.iter().len() == parameter_count => overrides.push(function),
            Some(function) => faults.push(fault(
                format!("`{name}` has the wrong number of parameters"),
                Some(format!("write `fn {name}({})`", function.parameter.unwrap_or_default())),
            )),
            None => {
                let reserved = name.starts_with("on_") || name.starts_with("format_");
                // An uncalled function with a similar name, such as `threshold`, is a misspelled override.
                if reserved || source.find_occurrences(name).count() == 1 {
                    let help = suggest_similar_name(name, ALL.iter().map(|function| function.name));
                    if reserved || help.is_some() {
                        faults.push(fault(format!("unknown policy function `{name}`"), help));
                    }
                }
            }
        }
    }
    (overrides, faults)
}
