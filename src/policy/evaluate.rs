//! Evaluates policy functions. If one faults, the standard function is the fallback, so there is always a result.

use anyhow::{Context, ensure};
use rhai::Dynamic;
use serde_json::Value;

use super::contract::Function;
use super::dispatch::Dispatcher;
use super::fault::ScriptResult;
use super::layer::mangle_standard_name;
use super::sandbox::MAX_STRING_BYTES;
use super::{syntax, values};
use crate::watch::{Action, LayerData, Memory};

impl Dispatcher {
    /// Calls `function` with `argument`, and returns the result as JSON.
    pub fn evaluate_function(&self, function: Function, argument: &Dynamic) -> Value {
        let value =
            self.retry_until_success(|| self.call_function(function, argument.clone(), &mut Dynamic::default()));
        value.and_then(|value| values::to_json(&value).ok()).unwrap_or_default()
    }

    /// Runs the `on_*` `function` in each layer that defines it. Returns the actions, and each modified `this`.
    pub fn run_handlers(
        &self,
        function: Function,
        argument: &dyn Fn() -> Dynamic,
        memory: &Memory,
    ) -> (Vec<Action>, Vec<(usize, LayerData)>) {
        let run_standard = || self.call_standard(function, argument(), &mut Dynamic::from_map(rhai::Map::new()));
        let (mut actions, mut changes) = (Vec::new(), Vec::new());
        let layers = self.layers().iter().enumerate().filter(|(_, layer)| layer.defined_functions.contains(&function));
        let mut layers = layers.peekable();
        if layers.peek().is_none() {
            if !self.standard.get().is_some_and(|standard| standard.empty_functions.contains(&function)) {
                self.retry_until_success(run_standard);
            }
            return (self.actions.take(), changes);
        }
        for (index, layer) in layers {
            let before = memory.get_layer(layer.memory_key.as_deref());
            let after = self.retry_until_success(|| {
                if !layer.is_function_enabled(function) {
                    return run_standard().map(|_| None);
                }
                let mut this = rhai::serde::to_dynamic(&before)?;
                let _ = self.call_layer(index, function, argument(), &mut this)?;
                let report_save_error =
                    |error| self.disable_function(index, function, &format!("`this` cannot be saved: {error}").into());
                Ok(serialize_this(&this).map_err(report_save_error).ok())
            });
            changes.extend(after.flatten().filter(|after| *after != before).map(|after| (index, after)));

            // Drop the actions that an earlier layer has already emitted.
            let mut layer_actions = self.actions.take();
            layer_actions.retain(|action| !actions.contains(action));
            actions.extend(layer_actions);
            if self.standard_calls.take().contains(&function) {
                self.completed_standard_handler.set(Some(function));
            }
        }
        self.completed_standard_handler.set(None);
        (actions, changes)
    }

    /// Whether `function` consists only of literals, in every layer that defines it.
    pub fn is_constant(&self, function: Function) -> bool {
        let mut layers = self.layers().iter().filter(|layer| layer.defined_functions.contains(&function)).peekable();
        match layers.peek() {
            Some(_) => {
                layers.all(|layer| layer.is_function_enabled(function) && syntax::is_literal(&layer.ast, function.name))
            }
            None => self.standard.get().is_some_and(|it| syntax::is_literal(&it.ast, &mangle_standard_name(function))),
        }
    }

    /// Retries `attempt` until no function faults; each failure disables one. Only the last attempt's actions are kept.
    fn retry_until_success<T>(&self, attempt: impl Fn() -> ScriptResult<T>) -> Option<T> {
        loop {
            let fault_count = self.faults.borrow().len();
            self.actions.take();
            self.standard_calls.take();
            let result = attempt();
            let has_faulted = || self.faults.borrow().len() > fault_count;
            if let (Err(error), false) = (&result, has_faulted()) {
                self.disable_last_override(error);
            }
            if !has_faulted() {
                return result.ok();
            }
        }
    }
}

fn serialize_this(this: &Dynamic) -> anyhow::Result<LayerData> {
    let json = values::to_json(this)?;
    ensure!(json.to_string().len() <= MAX_STRING_BYTES, "its JSON is over the size limit of {MAX_STRING_BYTES} bytes");
    serde_json::from_value(json).ok().context("expected a map")
}
