//! Loads a policy and its transitive includes as layers, in execution order.

use std::path::{Component, Path};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rhai::{AST, ASTFlags, Dynamic, Expr, Map, Scope, Stmt};
use serde_json::Value;

use super::contract::{self, MergeStrategy};
use super::dispatch::{Dispatcher, FailedCallSite, Include};
use super::fault::{Fault, ScriptResult, suggest_similar_name};
use super::layer::Layer;
use super::sandbox;
use super::shipped::Shipped;
use super::source::Source;
use super::{Origin, values};

const MAX_LAYERS: usize = 16;

/// The source and position of an `include` call, for fault reporting.
type IncludeSite<'a> = Option<(&'a Arc<Source>, rhai::Position)>;

pub struct Loader<'a> {
    dispatcher: &'a Rc<Dispatcher>,
    /// The call sites that exceeded the memory limit in an earlier attempt.
    blocked_call_sites: &'a [FailedCallSite],
    layers: Vec<Layer>,
    /// Each visited policy, and the constant overrides that it was included with.
    visited: Vec<(Origin, Value)>,
    /// The files whose includes are being loaded, outermost first.
    include_stack: Vec<Origin>,
}

impl<'a> Loader<'a> {
    pub fn load_layers(
        dispatcher: &'a Rc<Dispatcher>,
        origin: &Origin,
        blocked_call_sites: &'a [FailedCallSite],
    ) -> Vec<Layer> {
        let mut loader =
            Self { dispatcher, blocked_call_sites, layers: Vec::new(), visited: Vec::new(), include_stack: Vec::new() };
        match origin {
            Origin::List(origins) => {
                origins.iter().for_each(|it| loader.add_layer(it, Some(it.to_string()), &Map::new(), None))
            }
            _ => loader.add_layer(origin, None, &Map::new(), None),
        }
        loader.drop_overridden_functions();
        loader.layers
    }

    /// Records a fault if `origin` cannot be loaded; the other layers still load.
    fn add_layer(&mut self, origin: &Origin, key: Option<String>, constants: &Map, caller: IncludeSite<'_>) {
        if let Err(fault) = self.try_add_layer(origin, key, constants, caller) {
            self.dispatcher.faults.borrow_mut().push(fault);
        }
    }

    fn try_add_layer(
        &mut self,
        origin: &Origin,
        key: Option<String>,
        constants: &Map,
        caller: IncludeSite<'_>,
    ) -> Result<(), Fault> {
        let at_caller = |fault: Fault| match caller {
            Some((source, position)) => fault.relocate_to_include(source, position),
            None => fault,
        };
        let build_fault = |cause: String| at_caller(Fault::new(&Source::from_name(origin), None, cause));
        if self.include_stack.contains(origin) {
            return Err(build_fault("include cycle".into()));
        }
        let constants_json =
            values::to_json(&constants.clone().into()).map_err(|error| build_fault(error.to_string()))?;
        // As the root, the standard policy needs no layer. A repeated include with equal `constants` is skipped.
        let is_standard_root = key.is_none() && *origin == Origin::STANDARD;
        if is_standard_root
            || self
                .visited
                .iter()
                .any(|(visited, visited_constants)| visited == origin && *visited_constants == constants_json)
        {
            return Ok(());
        }
        if self.visited.len() == MAX_LAYERS {
            return Err(build_fault(format!("there are too many layers: the limit is {MAX_LAYERS}")));
        }
        let instance_count = self.visited.iter().filter(|(met, _)| met == origin).count();
        self.visited.push((origin.clone(), constants_json));

        let source = origin.read_source().map(Arc::new);
        self.dispatcher.files.borrow_mut().push((origin.clone(), source.as_ref().ok().cloned()));
        let source = source.map_err(at_caller)?;
        let call_site = FailedCallSite { source: Arc::clone(&source), function: None };
        if self.blocked_call_sites.contains(&call_site) {
            return Ok(());
        }
        self.dispatcher.shared.call_site.set(Some(call_site));
        let as_fault = |error: Box<_>| self.dispatcher.build_fault(&source, None, &error, None);
        let mut layer = Layer::compile(&source, self.dispatcher.create_engine(), self.dispatcher.debug_options)
            .map_err(as_fault)?;
        layer.ast =
            override_constants(&layer.ast, constants).map_err(|(cause, help)| build_fault(cause).with_help(help))?;
        layer.memory_key =
            key.map(|key| if instance_count == 0 { key } else { format!("{key} {}", instance_count + 1) });
        self.dispatcher.includes.replace(Some(Vec::new()));
        // Includes registered before a fault are still loaded.
        match self.run_top_level(&mut layer) {
            Ok(()) => self.register_overrides(&mut layer),
            Err(fault) => self.dispatcher.faults.borrow_mut().push(fault),
        }
        let includes = self.dispatcher.includes.take().unwrap_or_default();

        self.include_stack.push(origin.clone());
        for Include { name, constants, position } in includes {
            let directory =
                Path::new(layer.memory_key.as_deref().unwrap_or_default()).parent().unwrap_or(Path::new(""));
            match resolve_include(&name, origin) {
                Ok(shipped @ Origin::Shipped(_)) => {
                    self.add_layer(&shipped, Some(shipped.to_string()), &constants, Some((&source, position)))
                }
                Ok(file) => self.add_layer(
                    &file,
                    Some(directory.join(&name).display().to_string()),
                    &constants,
                    Some((&source, position)),
                ),
                Err(error) => {
                    let fault = Fault::new(&source, source.get_byte_offset(position), error.to_string());
                    self.dispatcher.faults.borrow_mut().push(fault);
                }
            }
        }
        self.include_stack.pop();
        self.layers.push(layer);
        Ok(())
    }

    /// Runs the top level of `layer`, and exposes its constants to its functions.
    fn run_top_level(&self, layer: &mut Layer) -> Result<(), Fault> {
        let (dispatcher, source) = (self.dispatcher, &layer.source);
        let mut scope = Scope::new();
        let run =
            || -> ScriptResult<()> { sandbox::catch_panic(|| layer.engine.run_ast_with_scope(&mut scope, &layer.ast)) };
        let result = dispatcher.deadline.run_with_timeout(&dispatcher.elapsed_time, run);
        result.map_err(|error| dispatcher.build_fault(source, Some(&layer.ast), &error, None))?;

        let mut constants = Map::new();
        for (name, _, value) in scope.iter().filter(|(_, is_constant, _)| *is_constant) {
            let to_fault =
                |error| Fault::new(source, source.find_occurrences(name).next(), format!("in `{name}`: {error}"));
            values::to_json(&value).map_err(to_fault)?;
            constants.insert(name.into(), value);
        }
        // Rhai functions and closures cannot access the outer scope, so a variable resolver supplies the constants.
        // Rhai marks `on_var` as deprecated to indicate that it is unstable.
        #[allow(deprecated)]
        layer.engine.on_var(move |name, _, context| {
            Ok(constants.get(name).filter(|_| !context.scope().contains(name)).cloned())
        });
        Ok(())
    }

    fn register_overrides(&self, layer: &mut Layer) {
        let (mut defined, faults) = contract::find_overrides(&layer.ast, &layer.source);
        self.dispatcher.faults.borrow_mut().extend(faults);
        let is_blocked = |function: &_| {
            self.blocked_call_sites
                .contains(&FailedCallSite { source: Arc::clone(&layer.source), function: Some(*function) })
        };
        defined.retain(|function| !is_blocked(function));
        layer.defined_functions = defined;
    }

    /// Removes overridden `LastWins` functions, so that a layer's own calls resolve to the overriding layer.
    fn drop_overridden_functions(&mut self) {
        let mut overridden = Vec::new();
        for layer in self.layers.iter_mut().rev() {
            layer.defined_functions.retain(|function| !overridden.contains(function));
            layer.ast.retain_functions(|_, _, name, _| {
                overridden.iter().all(|function: &contract::Function| function.name != name)
            });
            overridden.extend(
                layer
                    .defined_functions
                    .iter()
                    .filter(|function| function.get_merge_strategy() == MergeStrategy::LastWins),
            );
        }
    }
}

/// Resolves `name` to a shipped policy, or to a file inside the directory of `includer`.
pub fn resolve_include(name: &str, includer: &Origin) -> Result<Origin> {
    if let Some(shipped) = Shipped::from_name(name) {
        return Ok(Origin::Shipped(shipped));
    }
    let Origin::File(includer) = includer else {
        bail!("`{name}` is not a shipped policy, and the including policy has no directory")
    };
    let format_escape_error = || format!("`{name}` is not inside this file's directory");
    let parts = Path::new(name).components().filter(|part| *part != Component::CurDir);
    ensure!(parts.clone().all(|part| matches!(part, Component::Normal(_))), format_escape_error());
    let path = includer.with_file_name(parts.collect::<std::path::PathBuf>());

    // A symlink must not escape the directory. If `includer` is a symlink, its target's directory is allowed too.
    let Ok(canonical_path) = dunce::canonicalize(&path) else { return Ok(Origin::File(path)) };
    let directories = [std::path::absolute(includer)?, dunce::canonicalize(includer)?];
    let mut directories = directories.iter().filter_map(|file| dunce::canonicalize(file.parent()?).ok());
    directories
        .find(|directory| canonical_path.starts_with(directory))
        .map(|_| Origin::File(path))
        .with_context(format_escape_error)
}

/// Replaces the initializers named in `constants`, so that later constants are computed from the overrides.
fn override_constants(ast: &AST, constants: &Map) -> Result<AST, (String, Option<String>)> {
    let (mut statements, mut names) = (ast.statements().to_vec(), Vec::new());
    for statement in &mut statements {
        let Stmt::Var(definition, flags, position) = statement else { continue };
        if flags.contains(ASTFlags::CONSTANT) {
            let (name, expression, _) = &mut **definition;
            if let Some(value) = constants.get(name.as_str()) {
                if let Some(kind) = find_type_mismatch(value, expression) {
                    return Err((format!("the constant `{}` takes {kind}", name.as_str()), None));
                }
                *expression = Expr::DynamicConstant(Box::new(Dynamic::clone(value)), *position);
            }
            names.push(name.as_str().to_owned());
        }
    }
    match constants.keys().find(|given| !names.iter().any(|name| name == given.as_str())) {
        Some(unknown) => {
            let listing = (!names.is_empty()).then(|| format!("it has {}", names.join(", ")));
            let help = suggest_similar_name(unknown, names.iter().map(String::as_str)).or(listing);
            Err((format!("there is no constant `{unknown}`"), help))
        }
        None => Ok(AST::new(statements, ast.shared_lib().clone())),
    }
}

/// Returns the expected type if `value` differs in type from `default_value`. Rhai orders no string against a
/// number, so a limit of `"10"` would never be reached.
fn find_type_mismatch(value: &Dynamic, default_value: &Expr) -> Option<&'static str> {
    let describe_type = |value: &Dynamic| match value {
        _ if value.is_int() || value.is_float() => Some("a number"),
        _ => value.is_bool().then_some("`true` or `false`"),
    };
    describe_type(&default_value.get_literal_value(None)?)
        .filter(|expected| !value.is_unit() && describe_type(value) != Some(expected))
}
