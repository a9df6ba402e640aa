//! One script of a policy. Each has a separate engine, which isolates its constants.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use rhai::debugger::DebuggerCommand;
use rhai::{AST, Engine, Module, ScriptFuncDef};

use super::contract::Function;
use super::fault::ScriptResult;
use super::sandbox;
use super::source::Source;
use super::{shipped, syntax};

/// Debugging features for policy authors, disabled in a live session.
#[derive(Clone, Copy, Debug, Default)]
pub struct DebugOptions {
    /// Write the output of `print` and `debug` to standard error.
    pub enable_print: bool,
    /// Record the executed lines.
    pub collect_coverage: bool,
}

pub struct Layer {
    pub source: Arc<Source>,
    pub engine: Engine,
    pub ast: AST,
    /// The storage key of this layer's `this`; `None` for the root file, which includes the others.
    pub memory_key: Option<String>,
    /// The policy functions that it defines.
    pub defined_functions: Vec<Function>,
    /// In the standard policy, the functions with an empty body, whose calls can be skipped.
    pub empty_functions: Vec<Function>,
    /// The defined functions that a fault has disabled for the current event.
    pub disabled_functions: RefCell<Vec<Function>>,
    /// The number of its calls that have exceeded `CALL_TIMEOUT`.
    pub timeout_count: Cell<u8>,
    pub executed_lines: Rc<RefCell<BTreeSet<usize>>>,
}

impl Layer {
    /// Compiles `source` without running it.
    pub fn compile(source: &Arc<Source>, mut engine: Engine, debug_options: DebugOptions) -> ScriptResult<Self> {
        let executed_lines = Rc::<RefCell<BTreeSet<usize>>>::default();
        if debug_options.enable_print {
            let print_text = |text: &str| eprintln!("{}", crate::terminal::escape_multiline(text));
            engine.on_print(print_text).on_debug(move |text, _, _| print_text(text));
        }
        if debug_options.collect_coverage {
            let lines = Rc::clone(&executed_lines);
            // Rhai marks its debugger API as deprecated to indicate that it is unstable.
            #[allow(deprecated)]
            engine.register_debugger(
                |_, debugger| debugger,
                move |_, _, _, _, position| {
                    lines.borrow_mut().extend(position.line());
                    Ok(DebuggerCommand::StepInto)
                },
            );
        }
        let ast = sandbox::catch_panic(|| Ok(engine.compile(&source.text)?))?;
        let (source, disabled_functions, timeout_count) = (Arc::clone(source), RefCell::default(), Cell::new(0));
        Ok(Self {
            source,
            engine,
            ast,
            memory_key: None,
            defined_functions: Vec::new(),
            empty_functions: Vec::new(),
            disabled_functions,
            timeout_count,
            executed_lines,
        })
    }

    /// Compiles the standard policy with its policy functions renamed, so that calls between them resolve to the
    /// dispatcher's native functions, and through those to the overrides.
    pub fn compile_standard(engine: Engine, debug_options: DebugOptions) -> ScriptResult<Self> {
        let source = Source { name: shipped::STANDARD.name.into(), text: shipped::STANDARD.text.into() };
        let layer = Self::compile(&Arc::new(source), engine, debug_options)?;
        let mut renamed = Module::new();
        for definition in layer.ast.iter_fn_def() {
            match Function::from_name(&definition.name) {
                Some(function) => renamed.set_script_fn(ScriptFuncDef {
                    name: mangle_standard_name(function).into(),
                    ..(**definition).clone()
                }),
                None => renamed.set_script_fn(Rc::clone(definition)),
            };
        }
        let empty = layer.ast.iter_fn_def().filter(|definition| syntax::get_body(definition).is_empty());
        let empty_functions = empty.filter_map(|definition| Function::from_name(&definition.name)).collect();
        Ok(Self { ast: AST::new_from_module(renamed), empty_functions, ..layer })
    }

    pub fn is_function_enabled(&self, function: Function) -> bool {
        self.defined_functions.contains(&function) && !self.disabled_functions.borrow().contains(&function)
    }
}

pub fn mangle_standard_name(function: Function) -> String {
    format!("standard${}", function.name)
}
