//! A loaded policy that implements the core's `Policy` trait. Every call returns a result, even after a fault.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rhai::Dynamic;
use serde::Serialize;
use serde_json::Value;

use super::contract::{self, Function};
use super::dispatch::{Dispatcher, FailedCallSite, SharedState};
use super::layer::DebugOptions;
use super::load::Loader;
use super::memory::MemoryBudget;
use super::source::Source;
use super::{Fault, Origin, api, record};
use crate::context::RestoreLimits;
use crate::digest::compute_digest;
use crate::watch::view::Reading;
use crate::watch::{Action, Envelope, Line, Memory, Milestones, Policy, Session, Trigger};

/// Each overrun of the hard memory limit leaks memory, so after this many only the standard policy is loaded.
const MAX_MEMORY_OVERRUNS: usize = 2;

/// A policy in Rhai. Loading cannot fail: a fault is reported in the first [`Outcome`](crate::Outcome).
pub struct Script {
    origin: Origin,
    debug_options: DebugOptions,
    loaded: RefCell<Rc<LoadedPolicy>>,
    shared: Rc<SharedState>,
    /// The call sites aborted at the hard memory limit. The policy is reloaded without them.
    blocked_call_sites: RefCell<Vec<FailedCallSite>>,
    faults: RefCell<Vec<Fault>>,
    /// Cached because `thresholds` is called several times per reading, and seldom depends on the session.
    cached_thresholds: OnceCell<Milestones>,
}

#[derive(Default)]
struct LoadedPolicy {
    dispatcher: Rc<Dispatcher>,
    budget: MemoryBudget,
}

impl Script {
    /// Loads the shipped policy `name`, such as `standard` or `handoff`, or else the file at that path.
    /// A comma-separated list combines several policies.
    pub fn named(name: &str) -> Self {
        Self::from_origin(&Origin::from_name(name, Path::new("")))
    }

    /// Loads a policy from the source `text`. Faults report `name` as the file name.
    pub fn from_text(name: &str, text: &str) -> Self {
        Self::from_origin(&Origin::Text(Source { name: name.into(), text: text.into() }))
    }

    pub(crate) fn from_origin(origin: &Origin) -> Self {
        Self::load_with_options(origin, DebugOptions::default())
    }

    pub(crate) fn load_with_options(origin: &Origin, debug_options: DebugOptions) -> Self {
        let (loaded, shared, blocked_call_sites, faults, cached_thresholds) = Default::default();
        let script = Self {
            origin: origin.clone(),
            debug_options,
            loaded,
            shared,
            blocked_call_sites,
            faults,
            cached_thresholds,
        };
        script.load_layers();
        script
    }

    fn load_layers(&self) {
        let blocked_call_sites = self.blocked_call_sites.borrow().clone();
        let origin = if blocked_call_sites.len() < MAX_MEMORY_OVERRUNS { &self.origin } else { &Origin::STANDARD };
        let load = || {
            let dispatcher = Rc::new(Dispatcher::new(self.debug_options, Rc::clone(&self.shared)));
            dispatcher.modules.get_or_init(|| api::build_modules(&dispatcher));
            let layers = Loader::load_layers(&dispatcher, origin, &blocked_call_sites);
            dispatcher.layers.get_or_init(|| layers);
            let faults = dispatcher.faults.take();
            (dispatcher, faults)
        };
        let budget = MemoryBudget::default();
        // SAFETY: `load` mutates only the values that it creates, and the cell `call_site`.
        match if *origin == Origin::STANDARD { Ok(load()) } else { unsafe { budget.run_metered(load) } } {
            Ok((dispatcher, faults)) => {
                self.faults.borrow_mut().extend(faults);
                self.loaded.replace(Rc::new(LoadedPolicy { dispatcher, budget }));
            }
            Err(cause) => self.block_failed_call_site(&cause),
        }
    }

    fn block_failed_call_site(&self, cause: &str) {
        let call_site = self
            .shared
            .call_site
            .take()
            .unwrap_or(FailedCallSite { source: Source::from_name(&self.origin), function: None });
        let offset = call_site.function.and_then(|function| call_site.source.find_definition(function.name));
        self.faults.borrow_mut().push(Fault::new(&call_site.source, offset, cause));
        self.blocked_call_sites.borrow_mut().push(call_site);
        self.load_layers();
    }

    /// Runs `operation` under the memory limit. If it is aborted, retries it with the failed call site blocked.
    fn run_with_memory_limit<T: Clone>(&self, operation: impl Fn(&Dispatcher) -> T) -> T {
        loop {
            let loaded = Rc::clone(&self.loaded.borrow());
            let dispatcher = &loaded.dispatcher;
            if dispatcher.layers().is_empty() {
                return operation(dispatcher);
            }
            // SAFETY: `operation` mutates only the dispatcher, which after an error is leaked and replaced.
            match unsafe { loaded.budget.run_metered(|| (operation(dispatcher), dispatcher.faults.take())) } {
                Ok((result, faults)) => {
                    self.faults.borrow_mut().extend(faults);
                    return result;
                }
                Err(cause) => {
                    std::mem::forget(loaded);
                    self.block_failed_call_site(&cause);
                }
            }
        }
    }

    pub(super) fn get_dispatcher(&self) -> Rc<Dispatcher> {
        Rc::clone(&self.loaded.borrow().dispatcher)
    }

    /// Returns the faults since the last call, and re-enables every disabled function, as in a new process.
    pub(crate) fn take_faults(&self) -> Vec<Fault> {
        self.get_dispatcher().layers().iter().for_each(|layer| layer.disabled_functions.borrow_mut().clear());
        self.reset_event_timer();
        self.faults.take()
    }

    /// Whether any call site is permanently blocked for exceeding the hard memory limit.
    pub(crate) fn has_blocked_call_sites(&self) -> bool {
        !self.blocked_call_sites.borrow().is_empty()
    }

    /// Resets the elapsed time that counts against the per-event timeout.
    pub(super) fn reset_event_timer(&self) {
        self.get_dispatcher().elapsed_time.set(Duration::ZERO);
    }

    /// The names of the standard functions that it overrides.
    pub(crate) fn list_overrides(&self) -> Vec<&'static str> {
        let defined = contract::ALL.iter().filter(|function| self.defines_function(**function));
        let mut names = Vec::from_iter(defined.map(|function| function.name));
        names.sort_unstable();
        names
    }

    fn defines_function(&self, function: Function) -> bool {
        self.get_dispatcher().layers().iter().any(|layer| layer.defined_functions.contains(&function))
    }

    pub(crate) fn defines_auto_watch(&self) -> bool {
        self.defines_function(contract::AUTO_WATCH)
    }

    /// Whether any reading can trigger an action, not only a reading that reaches a milestone.
    pub(crate) fn has_per_reading_handler(&self) -> bool {
        self.defines_function(contract::ON_READING) || self.defines_function(contract::ON_COMPACTING)
    }

    /// Whether any layer calls `name`, or takes a function pointer to it.
    pub(crate) fn calls_function(&self, name: &str) -> bool {
        self.get_dispatcher().layers().iter().any(|layer| super::syntax::has_call(&layer.ast, name))
    }

    /// Whether it was loaded as `name`, alone or in a list.
    pub(super) fn has_name(&self, name: &str) -> bool {
        self.origin.to_string().split(',').any(|part| part == name)
    }

    /// Whether the shipped policy `name` is one of its layers.
    pub(crate) fn includes_policy(&self, name: &str) -> bool {
        self.get_dispatcher().layers().iter().any(|layer| layer.source.name == name)
    }

    /// Hashes the text of all its files, excluding shipped policies.
    pub(crate) fn compute_digest(&self) -> String {
        let dispatcher = self.get_dispatcher();
        let files = dispatcher.files.borrow();
        let policy_files = files.iter().filter(|(origin, _)| matches!(origin, Origin::File(_)));
        compute_digest(&String::from_iter(policy_files.filter_map(|(_, source)| Some(source.as_ref()?.text.as_str()))))
    }

    /// Whether loading `origin` now would give this same policy.
    pub(crate) fn is_up_to_date(&self, origin: &Origin) -> bool {
        let is_unchanged =
            |(origin, source): &(Origin, Option<_>)| origin.read_source().ok().as_ref() == Option::as_deref(source);
        self.origin == *origin && self.get_dispatcher().files.borrow().iter().all(is_unchanged)
    }

    fn evaluate_function(&self, function: Function, argument: impl Serialize) -> Value {
        self.run_with_memory_limit(|dispatcher| {
            dispatcher.evaluate_function(function, &convert_argument(function, &argument))
        })
    }

    fn run_handler(&self, function: Function, argument: impl Serialize, memory: &mut Memory) -> Vec<Action> {
        self.run_handler_with_lazy_argument(function, || convert_argument(function, &argument), memory)
    }

    fn run_handler_with_lazy_argument(
        &self,
        function: Function,
        argument: impl Fn() -> Dynamic,
        memory: &mut Memory,
    ) -> Vec<Action> {
        let (actions, changes) =
            self.run_with_memory_limit(|dispatcher| dispatcher.run_handlers(function, &argument, memory));
        for (index, this) in changes {
            memory.set_layer(self.get_dispatcher().layers()[index].memory_key.as_deref(), this);
        }
        actions
    }

    fn set_session(&self, session: &Session) {
        // `can` reads only these fields.
        let Session { abilities, observed, may_hold, .. } = *session;
        self.shared.session.replace(Session { abilities, observed, may_hold, ..Session::default() });
    }
}

fn convert_argument(function: Function, argument: &impl Serialize) -> Dynamic {
    record::to_dynamic(function.parameter.unwrap_or_default(), argument)
}

impl Policy for Script {
    fn get_thresholds(&self, session: &Session) -> Milestones {
        if let Some(milestones) = self.cached_thresholds.get() {
            return milestones.clone();
        }
        self.set_session(session);
        let list = self.evaluate_function(contract::THRESHOLDS, session);
        let milestones = Milestones::from_json(list.as_array().map_or(&[], Vec::as_slice)).unwrap_or_default();
        if self.faults.borrow().is_empty() && self.get_dispatcher().is_constant(contract::THRESHOLDS) {
            self.cached_thresholds.get_or_init(|| milestones.clone());
        }
        milestones
    }

    fn should_auto_watch(&self, session: &Session) -> bool {
        self.set_session(session);
        self.evaluate_function(contract::AUTO_WATCH, session) == true
    }

    fn get_last_call_margin(&self, reading: &Reading) -> u64 {
        self.set_session(&reading.session);
        let evaluate = |dispatcher: &Dispatcher| {
            dispatcher.evaluate_function(contract::LAST_CALL_MARGIN, &record::create_lazy_record("reading", reading))
        };
        self.run_with_memory_limit(evaluate).as_f64().unwrap_or_default() as u64
    }

    fn get_restore_limits(&self, session: &Session) -> RestoreLimits {
        self.set_session(session);
        serde_json::from_value(self.evaluate_function(contract::GET_RESTORE_LIMITS, session)).unwrap_or_default()
    }

    fn get_pins(&self, session: &Session) -> Vec<String> {
        self.set_session(session);
        let mut pins: Vec<String> =
            serde_json::from_value(self.evaluate_function(contract::GET_PINS, session)).unwrap_or_default();
        pins.retain(|pin| !pin.trim().is_empty());
        pins
    }

    fn get_envelope(&self) -> Envelope {
        serde_json::from_value(self.evaluate_function(contract::FORMAT_ENVELOPE, ())).unwrap_or_default()
    }

    fn format_line(&self, line: Line<'_>) -> String {
        let text = match line {
            Line::Status(reading) => {
                self.set_session(&reading.session);
                self.evaluate_function(contract::FORMAT_STATUS, reading)
            }
            Line::Start(start) => {
                self.set_session(&start.reading.session);
                self.evaluate_function(contract::FORMAT_START, start)
            }
            Line::Crossing(crossing) => self.evaluate_function(contract::FORMAT_CROSSING, crossing),
            Line::LastCall(last_call) => self.evaluate_function(contract::FORMAT_LAST_CALL, last_call),
            Line::Compaction(compaction) => self.evaluate_function(contract::FORMAT_COMPACTION, compaction),
            Line::Missed(milestone) => self.evaluate_function(contract::FORMAT_MISSED, milestone),
            Line::Dropped(milestone) => self.evaluate_function(contract::FORMAT_DROPPED, milestone),
            Line::Reminder(text) => self.evaluate_function(contract::FORMAT_REMINDER, text),
            Line::Note(note) => self.evaluate_function(contract::FORMAT_NOTE, note),
            Line::NoteSaved(note) => self.evaluate_function(contract::FORMAT_NOTE_SAVED, note),
            Line::Footer(next) => self.evaluate_function(contract::FORMAT_FOOTER, next),
            Line::FooterDetails(details) => self.evaluate_function(contract::FORMAT_FOOTER_DETAILS, details),
            Line::RestoreHeading(section) => self.evaluate_function(contract::FORMAT_RESTORE_HEADING, section),
            Line::SubagentHalted(reason) => self.evaluate_function(contract::FORMAT_SUBAGENT_HALTED, reason),
            Line::Waiting => self.evaluate_function(contract::FORMAT_WAITING, ()),
            Line::NoReadings => self.evaluate_function(contract::FORMAT_NO_READINGS, ()),
            Line::Stop => self.evaluate_function(contract::FORMAT_STOP, ()),
            Line::Unavailable => self.evaluate_function(contract::FORMAT_UNAVAILABLE, ()),
        };
        text.as_str().unwrap_or_default().into()
    }

    fn handle_trigger(&self, trigger: Trigger<'_>, session: &Session, memory: &mut Memory) -> Vec<Action> {
        self.set_session(session);
        match trigger {
            Trigger::Reading(reading) => self.run_handler_with_lazy_argument(
                contract::ON_READING,
                || record::create_lazy_record("reading", reading),
                memory,
            ),
            Trigger::Crossing(crossing) => self.run_handler(contract::ON_CROSSING, crossing, memory),
            Trigger::LastCall(last_call) => self.run_handler(contract::ON_LAST_CALL, last_call, memory),
            Trigger::Note(note) => self.run_handler(contract::ON_NOTE, note, memory),
            Trigger::Request(request) => self.run_handler(contract::ON_REQUEST, request, memory),
            Trigger::Compacting(compacting) => self.run_handler(contract::ON_COMPACTING, compacting, memory),
            Trigger::Compaction(compaction) => self.run_handler(contract::ON_COMPACTION, compaction, memory),
        }
    }
}
