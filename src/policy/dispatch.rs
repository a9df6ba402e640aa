//! Dispatches each call of a policy function to the layers that define it, or else to the standard policy.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use once_cell::unsync::OnceCell;
use rhai::{AST, CallFnOptions, Dynamic, Engine, EvalAltResult, Module, Scope};

use super::Origin;
use super::contract::{self, Function, MergeStrategy, Returns};
use super::fault::{Diagnostic, Fault, ScriptResult, describe_error};
use super::layer::{DebugOptions, Layer, mangle_standard_name};
use super::sandbox::{self, Deadline, MAX_STRING_BYTES};
use super::source::Source;
use crate::watch::{Action, Session};

const MAX_CALL_DEPTH: usize = 10;
const MAX_ACTIONS: usize = 256;
/// The total for all calls of one event, which keeps a hook within its host's timeout.
const EVENT_TIMEOUT: Duration = Duration::from_secs(1);
/// After this many timeouts a layer is no longer called, which leaves time for the other layers.
const MAX_TIMEOUTS: u8 = 2;

/// A script and its running function; `function` is `None` for the top level.
#[derive(Clone, Debug, PartialEq)]
pub struct FailedCallSite {
    pub source: Arc<Source>,
    pub function: Option<Function>,
}

/// A call of `include`.
pub struct Include {
    pub name: String,
    /// Overrides for the included policy's constants.
    pub constants: rhai::Map,
    pub position: rhai::Position,
}

/// The functions that every layer can call. They are built once, and shared by the layers' engines.
pub struct Modules {
    /// A later module shadows the functions of an earlier one.
    pub global: [Rc<Module>; 3],
    pub standard: Rc<Module>,
}

/// State that outlives an aborted dispatcher. No allocation occurs while a script accesses it.
#[derive(Default)]
pub struct SharedState {
    pub session: RefCell<Session>,
    pub call_site: Cell<Option<FailedCallSite>>,
}

#[derive(Default)]
pub struct Dispatcher {
    pub layers: OnceCell<Vec<Layer>>,
    pub standard: OnceCell<Layer>,
    /// Each origin that the loader tried to read, and its source if the read succeeded.
    pub files: RefCell<Vec<(Origin, Option<Arc<Source>>)>>,
    pub modules: OnceCell<Modules>,
    pub debug_options: DebugOptions,
    pub faults: RefCell<Vec<Fault>>,
    pub actions: RefCell<Vec<Action>>,
    /// `Some` while a script's top level runs.
    pub includes: RefCell<Option<Vec<Include>>>,
    pub deadline: Rc<Deadline>,
    pub elapsed_time: Cell<Duration>,
    pub shared: Rc<SharedState>,
    /// The `on_*` function whose standard version has already run for an earlier layer.
    pub completed_standard_handler: Cell<Option<Function>>,
    /// The standard `on_*` functions that the running layer has called.
    pub standard_calls: RefCell<Vec<Function>>,
    call_stack: RefCell<Vec<Function>>,
    /// The layer and function that were entered last.
    last_override: Cell<Option<(usize, Function)>>,
}

impl Dispatcher {
    pub fn new(debug_options: DebugOptions, shared: Rc<SharedState>) -> Self {
        Self { debug_options, shared, ..Self::default() }
    }

    pub fn create_engine(&self) -> Engine {
        let mut engine = sandbox::create_engine(&self.deadline);
        if let Some(Modules { global, standard }) = self.modules.get() {
            global.iter().for_each(|module| _ = engine.register_global_module(Rc::clone(module)));
            engine.register_static_module("standard", Rc::clone(standard));
        }
        engine
    }

    pub fn layers(&self) -> &[Layer] {
        self.layers.get().map_or(&[], Vec::as_slice)
    }

    /// Returns the combined result of all layers. A script's call of an `on_*` function runs the standard version.
    pub fn call_function(&self, function: Function, argument: Dynamic, this: &mut Dynamic) -> ScriptResult {
        let layers = (0..self.layers().len()).filter(|index| self.layers()[*index].is_function_enabled(function));
        let mut layers = layers.filter(|_| function.get_merge_strategy() != MergeStrategy::RunAll).peekable();
        if layers.peek().is_none() {
            return self.call_standard(function, argument, this);
        }
        let mut merged = Dynamic::UNIT;
        for index in layers {
            let result = self.call_layer(index, function, argument.clone(), this)?;
            merged = match function.get_merge_strategy() {
                MergeStrategy::Any if result.as_bool() == Ok(true) => return Ok(result),
                MergeStrategy::Union | MergeStrategy::Maximum if !merged.is_unit() => {
                    contract::merge_results(function, &merged, &result)
                        .map_err(|error| Box::from(format!("when merged with the other layers' results, {error}")))
                        .inspect_err(|error: &Box<_>| self.disable_function(index, function, error))?
                }
                _ => result,
            };
        }
        Ok(merged)
    }

    /// Calls `function` in the layer at `index`, and disables it there if it fails.
    pub fn call_layer(&self, index: usize, function: Function, argument: Dynamic, this: &mut Dynamic) -> ScriptResult {
        let layer = &self.layers()[index];
        self.last_override.set(Some((index, function)));
        let outer_call_site = self
            .shared
            .call_site
            .replace(Some(FailedCallSite { source: Arc::clone(&layer.source), function: Some(function) }));
        let result = if self.elapsed_time.get() > EVENT_TIMEOUT {
            Err(format!("the policy ran past its time limit of {} s for one event", EVENT_TIMEOUT.as_secs()).into())
        } else if layer.timeout_count.get() >= MAX_TIMEOUTS {
            Err(sandbox::format_timeout_error().into())
        } else {
            let before = self.elapsed_time.get();
            let result = self.deadline.run_with_timeout(&self.elapsed_time, || {
                self.invoke_script_function(layer, function, function.name, argument, this)
            });
            layer
                .timeout_count
                .set(layer.timeout_count.get() + u8::from(self.elapsed_time.get() - before > sandbox::CALL_TIMEOUT));
            result
        };
        let checked = result.and_then(|value| match function.check_result(&value) {
            Ok(()) if function.returns == Returns::Nothing => Ok(Dynamic::UNIT),
            Ok(()) => Ok(value),
            Err(error) => Err(format!("{error:#}").into()),
        });
        let checked = checked.inspect_err(|error| self.disable_function(index, function, error));
        // After the outermost call `call_site` stays set: dropping and storing its values is attributed to that call.
        if !self.call_stack.borrow().is_empty() {
            self.shared.call_site.set(outer_call_site);
        }
        checked
    }

    pub fn call_standard(&self, function: Function, argument: Dynamic, this: &mut Dynamic) -> ScriptResult {
        if self.completed_standard_handler.get() == Some(function) {
            return Ok(Dynamic::UNIT);
        }
        if function.returns == Returns::Nothing {
            self.standard_calls.borrow_mut().push(function);
        }
        let standard =
            self.standard.get_or_try_init(|| Layer::compile_standard(self.create_engine(), self.debug_options))?;
        self.invoke_script_function(standard, function, &mangle_standard_name(function), argument, this).map_err(
            |error| {
                // Strip the position, so that the error is reported at the call site in the policy's own file.
                let (cause, help) = describe_error(error.unwrap_inner(), &[]);
                Diagnostic { cause, help }.into()
            },
        )
    }

    fn invoke_script_function(
        &self,
        layer: &Layer,
        function: Function,
        name: &str,
        argument: Dynamic,
        this: &mut Dynamic,
    ) -> ScriptResult {
        let depth = self.call_stack.borrow().len();
        if depth >= MAX_CALL_DEPTH {
            return Err(EvalAltResult::ErrorStackOverflow(rhai::Position::NONE).into());
        }
        self.call_stack.borrow_mut().push(function);
        let mut options = CallFnOptions::new().eval_ast(false);
        options.this_ptr = (function.returns == Returns::Nothing).then_some(this);
        let arguments: Vec<Dynamic> = function.parameter.map(|_| argument).into_iter().collect();
        let Layer { engine, ast, .. } = layer;
        let result =
            sandbox::catch_panic(|| engine.call_fn_with_options(options, &mut Scope::new(), ast, name, arguments));
        self.call_stack.borrow_mut().truncate(depth);
        result.map(Dynamic::flatten)
    }

    /// Records the fault and disables `function` in the layer at `index`, unless a nested call caused the fault.
    pub fn disable_function(&self, index: usize, function: Function, error: &EvalAltResult) {
        let nested_was_disabled = self.last_override.take().is_none();
        if !nested_was_disabled {
            let layer = &self.layers()[index];
            layer.disabled_functions.borrow_mut().push(function);
            self.faults.borrow_mut().push(self.build_fault(
                &layer.source,
                Some(&layer.ast),
                error,
                Some(function.name),
            ));
        }
    }

    /// Attributes `error` to `last_override`: a standard function fails only on a value from an override.
    pub fn disable_last_override(&self, error: &EvalAltResult) {
        if let Some((index, function)) = self.last_override.get() {
            self.disable_function(index, function, error);
        }
    }

    pub fn build_fault(
        &self,
        source: &Arc<Source>,
        ast: Option<&AST>,
        error: &EvalAltResult,
        function: Option<&str>,
    ) -> Fault {
        let script_functions = ast.into_iter().flat_map(AST::iter_functions).map(|own| own.name);
        let known_names: Vec<&str> =
            contract::iter_callable_names().map(|name| name as &str).chain(script_functions).collect();
        Fault::from_error(source, error, function, &known_names)
    }

    pub fn enqueue_action(&self, action: Action) -> ScriptResult<()> {
        let stack = self.call_stack.borrow();
        if stack.is_empty() || stack.iter().any(|function| function.returns != Returns::Nothing) {
            return Err(format!("`{}` can only be called from an `on_*` function", action.name()).into());
        }
        let required_handler = match action {
            Action::Hold | Action::Focus(_) => Some(contract::ON_COMPACTING),
            Action::Refuse(_) => Some(contract::ON_REQUEST),
            _ => None,
        };
        if let Some(needed) = required_handler.filter(|needed| !stack.contains(needed)) {
            return Err(format!("`{}` can only be called from `{}`", action.name(), needed.name).into());
        }
        let mut actions = self.actions.borrow_mut();
        actions.push(action);
        if actions.len() > MAX_ACTIONS
            || actions.iter().map(|action| action.text().len()).sum::<usize>() > MAX_STRING_BYTES
        {
            return Err(format!(
                "the limit for one call is {MAX_ACTIONS} actions with {MAX_STRING_BYTES} bytes of text"
            )
            .into());
        }
        Ok(())
    }
}
