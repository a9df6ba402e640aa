//! A Rhai engine with no external access, and with limits on run time and data size.
//!
//! Every limit is set here, since Rhai's defaults differ between debug and release builds.
//! The memory limit is in `memory.rs`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rhai::packages::{
    BasicArrayPackage, BasicMapPackage, BasicMathPackage, CorePackage, LogicPackage, MoreStringPackage, Package,
};
use rhai::{
    Array, Dynamic, Engine, EvalAltResult, FuncRegistration, ImmutableString, Map, Module, OptimizationLevel, Position,
};

use super::fault::ScriptResult;
use super::{memory, values};
use crate::system::get_thread_cpu_time;

pub const MAX_STRING_BYTES: usize = 64 * 1024;
const MAX_ITEMS: usize = 10_000;
/// Rhai recomputes a map's size at each insert, so filling one to `MAX_ITEMS` takes about a third of this timeout.
pub const CALL_TIMEOUT: Duration = Duration::from_millis(300);

pub fn build_builtin_module() -> Module {
    let mut library = Module::new();
    CorePackage::init(&mut library);
    LogicPackage::init(&mut library);
    BasicMathPackage::init(&mut library);
    BasicArrayPackage::init(&mut library);
    BasicMapPackage::init(&mut library);
    MoreStringPackage::init(&mut library);
    // With lazy registration, every call of a built-in would search all of them.
    library.register_lazy_functions().build_index();
    library
}

/// Builds the module that overrides unsafe or unbounded built-in functions.
pub fn build_override_module() -> Module {
    let mut module = Module::new();
    // `sleep` ignores both `disable_symbol` and the deadline.
    module.set_native_fn("sleep", |_: i64| reject_call("sleep"));
    module.set_native_fn("sleep", |_: f64| reject_call("sleep"));
    // Rhai's versions allocate their whole result before its size is checked.
    let register_mutating = |name: &str| FuncRegistration::new(name).with_purity(false);
    register_mutating("replace").set_into_module(&mut module, replace_substring);
    register_mutating("replace").set_into_module(&mut module, |text: &mut ImmutableString, from: char, to: &str| {
        replace_substring(text, &from.to_string(), to)
    });
    register_mutating("pad").set_into_module(&mut module, pad_array);
    module.set_native_fn("to_json", |map: Map| to_json_string(&map.into()));
    module
}

pub fn create_engine(deadline: &Rc<Deadline>) -> Engine {
    // A raw engine has no module resolver, and discards the output of `print` and `debug`.
    let mut engine = Engine::new_raw();
    engine
        .set_optimization_level(OptimizationLevel::None)
        .set_max_operations(250_000)
        .set_max_call_levels(24)
        .set_max_expr_depths(64, 64)
        .set_max_variables(512)
        .set_max_functions(512)
        .set_max_modules(0)
        .set_max_string_size(MAX_STRING_BYTES)
        .set_max_array_size(MAX_ITEMS)
        .set_max_map_size(MAX_ITEMS);
    // Curried arguments are not counted towards any size limit. Closures are an equivalent.
    for keyword in ["import", "export", "eval", "curry"] {
        engine.disable_symbol(keyword);
    }

    let deadline = Rc::clone(deadline);
    engine.on_progress(move |_| {
        // The standard policy has no deadline, and must run even if other layers have exhausted the memory limit.
        deadline.start_time.get()?;
        let memory_error = memory::is_limit_exceeded().then(memory::format_limit_error);
        memory_error.or_else(|| deadline.is_expired().then(format_timeout_error)).map(Dynamic::from)
    });
    engine
}

pub fn format_timeout_error() -> String {
    format!("ran past the time limit of {} ms: is there an infinite loop?", CALL_TIMEOUT.as_millis())
}

/// Converts a panic in `operation` to a script error: some Rhai built-ins panic on invalid arguments.
pub fn catch_panic<T>(operation: impl FnOnce() -> ScriptResult<T>) -> ScriptResult<T> {
    catch_unwind(AssertUnwindSafe(operation))
        .unwrap_or_else(|_| Err("a built-in function failed on its arguments".into()))
}

fn reject_call(name: &str) -> ScriptResult<Dynamic> {
    Err(format!("`{name}` is not available in a policy").into())
}

fn replace_substring(text: &mut ImmutableString, from: &str, to: &str) -> ScriptResult<()> {
    check_string_size(text.matches(from).count().saturating_mul(to.len()))?;
    *text = text.replace(from, to).into();
    Ok(())
}

/// Replaces Rhai's `pad`, whose size estimate omits map keys.
fn pad_array(array: &mut Array, length: i64, item: Dynamic) -> ScriptResult<()> {
    let padding_count = usize::try_from(length).unwrap_or_default().saturating_sub(array.len());
    if padding_count > MAX_ITEMS || padding_count * to_json_string(&item)?.len() > 4 * MAX_STRING_BYTES {
        return Err(EvalAltResult::ErrorDataTooLarge("Size of array".into(), Position::NONE).into());
    }
    array.resize(array.len() + padding_count, item);
    Ok(())
}

/// Replaces Rhai's `to_json`, which recurses infinitely on cycles through closure captures.
fn to_json_string(value: &Dynamic) -> ScriptResult<String> {
    Ok(values::to_json(value).map_err(|error| error.to_string())?.to_string())
}

pub fn check_string_size(bytes: usize) -> ScriptResult<()> {
    if bytes > MAX_STRING_BYTES {
        return Err(EvalAltResult::ErrorDataTooLarge("Length of string".into(), Position::NONE).into());
    }
    Ok(())
}

/// Measures CPU time, so that machine load does not cause a valid policy to time out.
#[derive(Default)]
pub struct Deadline {
    start_time: Cell<Option<(Instant, Duration)>>,
}

impl Deadline {
    /// Runs `operation` under `CALL_TIMEOUT`, and adds its CPU time to `elapsed_time`. Nested calls share the deadline.
    pub fn run_with_timeout<T>(&self, elapsed_time: &Cell<Duration>, operation: impl FnOnce() -> T) -> T {
        if self.start_time.get().is_some() {
            return operation();
        }
        let start = get_thread_cpu_time();
        self.start_time.set(Some((Instant::now(), start)));
        let result = operation();
        self.start_time.set(None);
        elapsed_time.set(elapsed_time.get() + get_thread_cpu_time().saturating_sub(start));
        result
    }

    fn is_expired(&self) -> bool {
        // Check wall time first: it is far cheaper to read, and never less than the CPU time.
        self.start_time.get().is_some_and(|(wall, processor)| {
            wall.elapsed() > CALL_TIMEOUT && get_thread_cpu_time().saturating_sub(processor) > CALL_TIMEOUT
        })
    }
}
