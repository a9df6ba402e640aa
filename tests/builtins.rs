//! Calls every Rhai built-in function with edge-case arguments: none may panic, abort or hang.
//!
//! This is a separate test binary because it sets rlimits on its own memory and CPU time.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

use std::any::TypeId;
use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use rhai::{Array, Dynamic, Engine, FnPtr, ImmutableString, Map};
use rustix::process::{Resource, Rlimit, setrlimit};
use token_aware::{Event, Reading, Script, Session, Watcher};

#[global_allocator]
static ALLOCATOR: token_aware::MeteredAllocator<std::alloc::System> = token_aware::MeteredAllocator(std::alloc::System);

const PRELUDE: &str = r#"
    fn text() { let s = ""; s.pad(30_000, "aé"); s }
    fn list() { let a = []; a.pad(9_000, 1); a }
    fn mixed() { let a = []; for i in 0..60 { a.push(i * 37 % 61) } a }
    fn keys() { let m = #{}; m[text()] = 1; m }
"#;

/// Returns sample expressions of type `parameter`; empty if a script cannot construct that type.
fn get_sample_expressions(parameter: TypeId) -> Vec<&'static str> {
    let kinds: [(TypeId, &[&str]); 11] = [
        (TypeId::of::<i64>(), &["0", "1", "(-1)", "64", "9_000", "9223372036854775807", "(-9223372036854775807 - 1)"]),
        (TypeId::of::<f64>(), &["0.0", "(-1.5)", "1e308", "(0.0 / 0.0)"]),
        (TypeId::of::<bool>(), &["true"]),
        (TypeId::of::<()>(), &["()"]),
        (TypeId::of::<char>(), &["'a'", "'🙂'"]),
        (TypeId::of::<ImmutableString>(), &["\"\"", "\"a\"", "\"é🙂 x\"", "text()"]),
        (TypeId::of::<Array>(), &["[]", "[1, \"a\", 0.0 / 0.0, [()]]", "mixed()", "list()"]),
        (TypeId::of::<Map>(), &["#{}", "keys()"]),
        (TypeId::of::<FnPtr>(), &["(|x| text())", "(|x| true)", "(|x, y| (x + 2 * y) % 3 - 1)", "(|x, y| list())"]),
        (TypeId::of::<Range<i64>>(), &["(1..2)", "(5..1)", "(-9223372036854775807..9223372036854775807)"]),
        (TypeId::of::<RangeInclusive<i64>>(), &["(1..=2)", "(5..=-1)", "(0..=9223372036854775807)"]),
    ];
    let is_dynamic = parameter == TypeId::of::<Dynamic>();
    kinds
        .iter()
        .filter(|(kind, _)| is_dynamic || *kind == parameter)
        .flat_map(|(_, values)| *values)
        .copied()
        .chain(is_dynamic.then_some("reading"))
        .collect()
}

fn build_statement(name: &str, arguments: &[&str]) -> String {
    let is_identifier = name.chars().all(|character| character.is_alphanumeric() || character == '_');
    match (name.strip_prefix("get$"), name.strip_prefix("set$"), arguments) {
        (Some(property), _, [target]) => format!("let x = {target}; x.{property}"),
        (_, Some(property), [target, value]) => format!("let x = {target}; x.{property} = {value}"),
        (.., []) => format!("{name}()"),
        (.., [first, rest @ ..]) if is_identifier => format!("let x = {first}; {name}(x, {})", rest.join(", ")),
        (.., [only]) => format!("{name}{only}"),
        (.., [first, rest @ ..]) => format!("let x = {first}; x {name} {}", rest[0]),
    }
}

#[test]
fn no_built_in_panics_aborts_or_hangs() {
    let case_count: usize = std::env::var("BUILT_IN_CASES").map_or(12, |cases| cases.parse().unwrap());
    let set_limit =
        |resource, limit| setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    set_limit(Resource::Cpu, 20 * case_count as u64);
    if cfg!(target_os = "linux") {
        set_limit(Resource::As, 1 << 30);
    }

    let signature = |function: rhai::FuncInfo<'_>| {
        Some((function.metadata.name.to_string(), function.metadata.param_types.to_vec()))
    };
    let mut statements = BTreeSet::new();
    for (name, parameters) in Engine::new().collect_fn_metadata(None, signature, true) {
        let choices: Vec<_> = parameters.into_iter().map(get_sample_expressions).collect();
        let combinations: usize = choices.iter().map(Vec::len).product();
        // A prime stride visits each combination at most once and spreads the samples evenly.
        for mut index in (0..combinations.min(case_count)).map(|case| case * 7_919 % combinations) {
            let pick = |values: &Vec<&'static str>| {
                let value = values[index % values.len()];
                index /= values.len();
                value
            };
            statements.insert(build_statement(&name, &choices.iter().map(pick).collect::<Vec<_>>()));
        }
    }

    let (mut completed_count, mut panics) = (0, Vec::new());
    for statement in &statements {
        let text = format!("{PRELUDE} fn auto_watch(session) {{ true }} fn on_reading(reading) {{ {statement}; }}");
        let mut watcher = Watcher::new(Session::new("test", 200_000), Script::from_text("generated", &text));
        match watcher.handle(Event::Reading(Reading::new(1)), 0).faults.first() {
            None => completed_count += 1,
            Some(fault) if fault.to_string().contains("a built-in function failed") => panics.push(statement),
            Some(_) => {}
        }
    }
    println!("{completed_count} of {} scripts ran without a fault", statements.len());
    assert!(completed_count * 2 > statements.len(), "most scripts should reach the function that they test");
    assert_eq!(panics, Vec::<&String>::new());
}
