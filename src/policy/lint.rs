//! Finds misspelled names in a script statically, including in branches that no sample input executes.

use std::collections::{BTreeMap, BTreeSet};

use rhai::{ASTNode, Expr, Position, Stmt};

use super::contract::{self, Function};
use super::fault::{Diagnostic, Fault, suggest_similar_name};
use super::fields;
use super::layer::Layer;
use super::syntax::{self, ChainSegment};
use crate::watch::Action;

/// Function names that Rhai's parser handles itself.
const KEYWORDS: [&str; 9] =
    ["print", "debug", "type_of", "Fn", "call", "curry", "is_def_var", "is_def_fn", "is_shared"];
/// Shorter names often differ by one character intentionally.
const MIN_TYPO_LENGTH: usize = 4;

pub fn lint_layer(layer: &Layer) -> Vec<Fault> {
    let mut diagnostics = fields::find_unknown_fields(&layer.ast);
    diagnostics.extend(find_unknown_functions(layer));
    diagnostics.extend(find_unknown_variables(layer));
    diagnostics.extend(find_unknown_actions(layer));
    diagnostics.extend(find_misspelled_memory_keys(layer));
    diagnostics.into_iter().map(|(position, misuse)| Fault::from_diagnostic(&layer.source, position, misuse)).collect()
}

/// Collects the string literals and string constants that `layer` passes as the first argument of `function`.
pub fn collect_first_arguments(layer: &Layer, function: &str) -> Vec<(Position, String)> {
    let mut texts = Vec::new();
    syntax::walk_ast(&layer.ast, |path| {
        let call = syntax::match_call(path).filter(|(call, _, is_method)| call.name == function && !is_method);
        let Some(argument) = call.and_then(|(call, ..)| call.args.first()) else { return };
        let constant = syntax::iter_constants(&layer.ast)
            .find(|(name, _)| matches!(argument, Expr::Variable(it, ..) if it.1 == *name));
        let text =
            constant.map_or(argument, |(_, value)| value).get_literal_value(None).and_then(|it| it.into_string().ok());
        texts.extend(text.map(|text| (argument.position(), text)));
    });
    texts
}

fn find_unknown_functions(layer: &Layer) -> BTreeMap<Position, Diagnostic> {
    let signature =
        |function: rhai::FuncInfo<'_>| Some((function.metadata.name.to_string(), function.metadata.num_params));
    let mut signatures = BTreeSet::from_iter(layer.engine.collect_fn_metadata(None, signature, true));
    signatures.extend(layer.ast.iter_functions().map(|function| (function.name.into(), function.params.len())));
    let mut known_names = BTreeSet::from_iter(signatures.iter().map(|(name, _)| name.clone()));
    known_names.extend(KEYWORDS.map(String::from));
    // A closure stored in a map is called with method syntax.
    let mut map_keys = BTreeSet::new();
    syntax::walk_ast(&layer.ast, |path| match path.last() {
        Some(ASTNode::Expr(Expr::Map(map, _))) => map_keys.extend(map.0.iter().map(|(key, _)| key.name.to_string())),
        Some(ASTNode::Expr(Expr::Property(property, _))) => drop(map_keys.insert(property.2.to_string())),
        _ => {}
    });

    let mut diagnostics = BTreeMap::new();
    syntax::walk_ast(&layer.ast, |path| {
        let Some((call, position, is_method)) = syntax::match_call(path).filter(|(call, ..)| call.op_token.is_none())
        else {
            return;
        };
        let name = call.name.as_str();
        let (path, is_known) = match call.namespace.is_empty() {
            true => (name.to_owned(), known_names.contains(name) || (is_method && map_keys.contains(name))),
            false => (
                format!("{}::{name}", call.namespace),
                call.namespace.root() == "standard" && Function::from_name(name).is_some(),
            ),
        };
        let count = call.args.len();
        if is_known && !is_method && !KEYWORDS.contains(&name) && !signatures.contains(&(name.into(), count)) {
            let cause = format!(
                "there is no function `{path}` that takes {count} {}",
                if count == 1 { "argument" } else { "arguments" }
            );
            diagnostics.insert(position, Diagnostic { cause, help: None });
        } else if !is_known {
            let api_names = contract::iter_callable_names().map(|name| name as &str);
            let help = suggest_similar_name(name, api_names)
                .or_else(|| suggest_similar_name(name, known_names.iter().map(String::as_str)));
            diagnostics.insert(
                position,
                Diagnostic {
                    cause: format!("unknown function `{path}`"),
                    help: help.filter(|_| !known_names.contains(name)),
                },
            );
        }
    });
    diagnostics
}

/// A closure's captured variables are checked in the enclosing function.
fn find_unknown_variables(layer: &Layer) -> BTreeMap<Position, Diagnostic> {
    let mut diagnostics = BTreeMap::new();
    for function in layer.ast.iter_fn_def().filter(|function| !syntax::is_closure(function)) {
        let mut known_names = Vec::from_iter(function.params.iter().map(|name| name.to_string()));
        known_names.extend(syntax::iter_constants(&layer.ast).map(|(name, _)| name.into()));
        known_names.extend(layer.ast.iter_functions().map(|function| function.name.into()));
        syntax::walk_statements(syntax::get_body(function), |path| {
            // The parser assigns a scope index to each variable whose declaration it has parsed.
            let Some(ASTNode::Expr(Expr::Variable(variable, None, position))) = path.last() else { return };
            let name = variable.1.as_str();
            if variable.0.is_some() || known_names.iter().any(|known| known == name) {
                return;
            }
            let declarations =
                layer.source.find_occurrences(name).filter(|at| is_declaration(&layer.source.text[..*at]));
            let is_declared = |statement: &&Stmt| matches!(statement, Stmt::Var(it, ..) if it.0.as_str() == name);
            let top_level_count = layer.ast.statements().iter().filter(is_declared).count();
            if declarations.count() <= top_level_count {
                let help = match top_level_count {
                    0 => suggest_similar_name(name, known_names.iter().map(String::as_str)),
                    _ => Some("a function sees a top-level `const`, but not a `let`".into()),
                };
                diagnostics.insert(*position, Diagnostic { cause: format!("unknown variable `{name}`"), help });
            }
        });
    }
    diagnostics
}

/// Detects declarations textually: a `catch` variable, or one inherited from the caller's scope, has no scope index.
fn is_declaration(text_before: &str) -> bool {
    ["let", "catch ("].iter().any(|word| text_before.trim_end().ends_with(word)) || text_before.ends_with("catch(")
}

fn find_unknown_actions(layer: &Layer) -> impl Iterator<Item = (Position, Diagnostic)> {
    let unknown =
        collect_first_arguments(layer, "can").into_iter().filter(|(_, name)| !Action::NAMES.contains(&name.as_str()));
    unknown.map(|(position, name)| {
        (
            position,
            Diagnostic {
                cause: format!("there is no action `{name}`"),
                help: suggest_similar_name(&name, Action::NAMES),
            },
        )
    })
}

/// A missing key of `this` is valid, but one that occurs only once, at edit distance 1 from another key, is a typo.
fn find_misspelled_memory_keys(layer: &Layer) -> Vec<(Position, Diagnostic)> {
    // For each key: the position of each use, and whether that use is an assignment.
    let mut keys = BTreeMap::<String, Vec<(Position, bool)>>::new();
    for function in layer.ast.iter_fn_def().filter(|function| !syntax::is_closure(function)) {
        syntax::walk_statements(syntax::get_body(function), |path| {
            if let Some((name, position)) = match_this_key(path) {
                keys.entry(name.into()).or_default().push((position, syntax::is_assignment_target(path)));
            }
        });
    }
    // Also count uses as a string, as in `"key" in this`, and in closures, where `this` can be any value.
    let mut occurrences = Vec::new();
    syntax::walk_ast(&layer.ast, |path| match path.last() {
        Some(ASTNode::Expr(Expr::StringConstant(text, _))) => occurrences.push(text.to_string()),
        _ => occurrences.extend(match_this_key(path).map(|(name, _)| name.to_owned())),
    });
    let occurs_once = |name: &String| occurrences.iter().filter(|occurrence| *occurrence == name).count() == 1;
    let detect_typo = |(name, uses): (&String, &Vec<(Position, bool)>)| {
        let [(position, is_assigned)] = uses[..] else { return None };
        // A candidate must have the complementary use: a read if this is an assignment, and vice versa.
        let others =
            keys.iter().filter(|(other, uses)| *other != name && uses.iter().any(|(_, it)| *it != is_assigned));
        let is_similar = |other: &&str| name.len() >= MIN_TYPO_LENGTH && strsim::osa_distance(name, other) == 1;
        let help = suggest_similar_name(name, others.map(|(other, _)| other.as_str()).filter(is_similar))?;
        let cause = format!("`this.{name}` is never {}", if is_assigned { "read" } else { "set" });
        Some((position, Diagnostic { cause, help: Some(help) }))
    };
    keys.iter().filter(|(name, _)| occurs_once(name)).filter_map(detect_typo).collect()
}

fn match_this_key<'a>(path: &[ASTNode<'a>]) -> Option<(&'a str, Position)> {
    let (start, segments) = syntax::split_chain(syntax::match_chain(path)?);
    match (start, segments.first()?) {
        (Expr::ThisPtr(_), ChainSegment::Field(name, position)) => Some((name, *position)),
        _ => None,
    }
}
