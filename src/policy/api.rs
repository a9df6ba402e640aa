//! The functions that a script can call: actions and helpers.

use std::rc::{Rc, Weak};

use rhai::{Array, Dynamic, ImmutableString, Map, Module, NativeCallContext};

use super::contract::{self, Function};
use super::dispatch::{Dispatcher, Include, Modules};
use super::fault::ScriptResult;
use super::sandbox;
use super::{record, values};
use crate::watch::{Action, Milestone, Position, human};

pub fn build_modules(dispatcher: &Rc<Dispatcher>) -> Modules {
    let mut api_module = sandbox::build_override_module();
    record::register_record_type(&mut api_module);
    values::register_record_formatting(&mut api_module);
    register_actions(&mut api_module, dispatcher);
    register_helpers(&mut api_module, dispatcher);
    let global =
        [sandbox::build_builtin_module(), api_module, export_policy_functions(dispatcher, Dispatcher::call_function)];
    let mut standard = export_policy_functions(dispatcher, Dispatcher::call_standard);
    standard.build_index();
    Modules { global: global.map(Rc::new), standard: standard.into() }
}

/// Builds a module that exposes every policy function to scripts, dispatched through `call`.
fn export_policy_functions(
    dispatcher: &Rc<Dispatcher>,
    call: fn(&Dispatcher, Function, Dynamic, &mut Dynamic) -> ScriptResult,
) -> Module {
    let mut module = Module::new();
    for &function in contract::ALL {
        let dispatcher = Rc::downgrade(dispatcher);
        let call = move |argument: Dynamic| {
            call(&*upgrade_dispatcher(&dispatcher)?, function, argument, &mut Dynamic::from_map(Map::new()))
        };
        match function.parameter {
            Some(_) => module.set_native_fn(function.name, call),
            None => module.set_native_fn(function.name, move || call(Dynamic::UNIT)),
        };
    }
    module
}

/// The dispatcher owns the engines, so their functions hold a `Weak` reference to avoid a cycle.
fn upgrade_dispatcher(dispatcher: &Weak<Dispatcher>) -> ScriptResult<Rc<Dispatcher>> {
    dispatcher.upgrade().ok_or_else(|| "the policy has been unloaded".into())
}

fn register_actions(module: &mut Module, dispatcher: &Rc<Dispatcher>) {
    macro_rules! action {
        ($name:ident($($argument:ident: $type:ty),*) => $action:expr) => {
            let dispatcher = Rc::downgrade(dispatcher);
            module.set_native_fn(stringify!($name), move |$($argument: $type),*| upgrade_dispatcher(&dispatcher)?.enqueue_action($action));
        };
    }
    action!(notify(text: String) => Action::Notify(text));
    action!(request_note(text: String) => Action::RequestNote(text));
    action!(tell_user(text: String) => Action::TellUser(text));
    action!(arm(value: Dynamic) => Action::Arm(parse_milestone(&value)?));
    action!(arm(percent: Dynamic, _none: ()) => Action::Arm(Milestone::new(parse_position(&percent)?, "")));
    action!(arm(percent: Dynamic, reminder: &str) => Action::Arm(Milestone::new(parse_position(&percent)?, reminder)));
    action!(disarm(value: Dynamic) => Action::Disarm(parse_milestone(&value)?.position));
    action!(stop_watch() => Action::StopWatch);
    action!(dismiss() => Action::Dismiss);
    action!(wake() => Action::Wake);
    action!(compact() => Action::Compact { focus: String::new() });
    action!(compact(focus: String) => Action::Compact { focus });
    action!(hold() => Action::Hold);
    action!(focus(text: String) => Action::Focus(text));
    action!(refuse(reason: String) => Action::Refuse(reason));
    action!(halt(reason: String) => Action::Halt { reason });
    action!(send(channel: String, text: String) => Action::Send { channel, text });
}

fn register_helpers(module: &mut Module, dispatcher: &Rc<Dispatcher>) {
    let weak = Rc::downgrade(dispatcher);
    let include = move |context: NativeCallContext<'_>, name: ImmutableString, constants: Map| -> ScriptResult<()> {
        let dispatcher = upgrade_dispatcher(&weak)?;
        let mut includes = dispatcher.includes.borrow_mut();
        let includes = includes.as_mut().ok_or("`include` can only be called at the top level of a policy")?;
        includes.push(Include { name: name.into(), constants, position: context.call_position() });
        Ok(())
    };
    module.set_native_fn("include", include.clone());
    module.set_native_fn("include", move |context: NativeCallContext<'_>, name| include(context, name, Map::new()));

    let weak = Rc::downgrade(dispatcher);
    module.set_native_fn("can", move |action: &str| {
        Ok(upgrade_dispatcher(&weak)?.shared.session.borrow().can_execute(action))
    });
    module.set_native_fn("human_tokens", |count: Dynamic| parse_number(&count).map(human::format_tokens));
    module.set_native_fn("human_duration", |seconds: Dynamic| parse_number(&seconds).map(human::format_duration));
    module.set_native_fn("human_percent", |percent: Dynamic| parse_number(&percent).map(human::format_percent));
    module.set_native_fn("join", join_items);
}

fn parse_number(value: &Dynamic) -> ScriptResult<f64> {
    values::to_number(value).map_err(|error| error.to_string().into())
}

fn parse_position(percent: &Dynamic) -> ScriptResult<Position> {
    Position::from_percent(parse_number(percent)?).map_err(|error| error.to_string().into())
}

/// Accepts a percentage, or a map in the format that `thresholds` returns.
fn parse_milestone(value: &Dynamic) -> ScriptResult<Milestone> {
    if !value.is_map() {
        return Ok(Milestone::new(parse_position(value)?, ""));
    }
    values::to_json(value).and_then(|json| Milestone::from_json(&json)).map_err(|error| error.to_string().into())
}

fn join_items(items: Array, separator: &str) -> ScriptResult<String> {
    sandbox::check_string_size(items.len().saturating_mul(separator.len()))?;
    Ok(items.iter().map(Dynamic::to_string).collect::<Vec<_>>().join(separator))
}
