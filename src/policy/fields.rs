//! Static data-flow analysis that finds accesses to unknown fields.
//!
//! Each variable maps to the set of sample values that it can hold. They propagate from the parameters of policy
//! functions through `let`, `for`, closures and the arguments of helpers. A variable that may also hold an
//! unknown value is not checked, so a valid script has no false positives.

use std::collections::{BTreeMap, HashMap};

use rhai::{AST, ASTNode, Expr, FnCallExpr, Position, Stmt};
use serde_json::Value;

use super::contract::{self, Function};
use super::fault::{Diagnostic, build_unknown_field_error};
use super::samples;
use super::syntax::{self, ChainSegment};

/// Each pass propagates values through one more call.
const MAX_PASSES: usize = 24;
/// Methods that pass each item of a list to a closure's first parameter.
const ITERATING_METHODS: [&str; 8] = ["map", "filter", "some", "all", "find", "find_map", "retain", "index_of"];
/// Methods that return a list with the same item type.
const TYPE_PRESERVING_METHODS: [&str; 3] = ["filter", "extract", "drain"];
const MUTATING_METHODS: [&str; 7] = ["push", "insert", "append", "set", "pad", "splice", "for_each"];

/// A display name and a sample value. `Null` represents an unknown value.
type InferredType<'a> = (&'a str, &'a Value);
const UNKNOWN: InferredType<'static> = ("", &Value::Null);

struct DataFlowAnalysis<'a> {
    ast: &'a AST,
    /// Keyed by function name and variable name.
    variables: HashMap<(String, String), Vec<InferredType<'a>>>,
    has_changed: bool,
    diagnostics: BTreeMap<Position, Diagnostic>,
}

pub fn find_unknown_fields(ast: &AST) -> BTreeMap<Position, Diagnostic> {
    let samples =
        Vec::from_iter(contract::ALL.iter().map(|function| (*function, samples::build_sample_argument(*function))));
    let mut analysis =
        DataFlowAnalysis { ast, variables: HashMap::new(), has_changed: true, diagnostics: BTreeMap::new() };
    for definition in ast.iter_fn_def() {
        let sample = samples.iter().find(|(function, _)| Function::from_name(&definition.name) == Some(*function));
        if let (Some((function, sample)), [parameter]) = (sample, &definition.params[..]) {
            analysis.bind_variable(&definition.name, parameter, vec![(function.parameter.unwrap_or_default(), sample)]);
        }
    }
    for _ in 0..MAX_PASSES {
        // Only the last pass has the complete value set of each variable, so discard earlier diagnostics.
        (analysis.has_changed, analysis.diagnostics) = (false, BTreeMap::new());
        for definition in ast.iter_fn_def() {
            syntax::walk_statements(syntax::get_body(definition), |path| analysis.visit_node(&definition.name, path));
        }
        if !analysis.has_changed {
            return analysis.diagnostics;
        }
    }
    BTreeMap::new()
}

impl<'a> DataFlowAnalysis<'a> {
    fn visit_node(&mut self, function: &str, path: &[ASTNode<'_>]) {
        if let Some(chain) = syntax::match_chain(path) {
            self.infer_types(function, chain);
            // A list that the script mutates can hold any value.
            let (start, segments) = syntax::split_chain(chain);
            let is_mutated = matches!(segments.first(), Some(ChainSegment::Method(call)) if MUTATING_METHODS.contains(&call.name.as_str()));
            if let (Expr::Variable(variable, ..), true) = (start, is_mutated || syntax::is_assignment_target(path)) {
                self.bind_variable(function, &variable.1, vec![UNKNOWN]);
            }
        }
        if let Some((call, _, is_method)) = syntax::match_call(path).filter(|(call, ..)| call.namespace.is_empty()) {
            self.bind_arguments(function, call);
            if let (Some(Expr::Variable(list, ..)), true) =
                (call.args.first(), MUTATING_METHODS.contains(&call.name.as_str()) && !is_method)
            {
                self.bind_variable(function, &list.1, vec![UNKNOWN]);
            }
        }
        match path.last() {
            Some(ASTNode::Stmt(Stmt::Var(definition, ..))) => {
                self.assign_variable(function, definition.0.as_str(), &definition.1)
            }
            Some(ASTNode::Stmt(Stmt::Assignment(assignment))) => {
                if let Expr::Variable(variable, ..) = &assignment.1.lhs {
                    self.assign_variable(function, &variable.1, &assignment.1.rhs);
                }
            }
            Some(ASTNode::Stmt(Stmt::For(parts, _))) => {
                let items = infer_item_types(&self.infer_types(function, &parts.2.expr));
                self.bind_variable(function, parts.0.as_str(), items);
            }
            Some(ASTNode::Stmt(Stmt::TryCatch(parts, _))) => {
                if let Expr::Variable(variable, ..) = &parts.expr {
                    self.bind_variable(function, &variable.1, vec![UNKNOWN]);
                }
            }
            Some(ASTNode::Expr(expression)) => self.bind_captures(function, expression),
            _ => {}
        }
    }

    fn assign_variable(&mut self, function: &str, variable: &str, value: &Expr) {
        let types = self.infer_types(function, value);
        self.bind_variable(function, variable, types);
    }

    fn bind_arguments(&mut self, function: &str, call: &FnCallExpr) {
        let ast = self.ast;
        for helper in ast.iter_fn_def().filter(|it| it.name == call.name && it.params.len() == call.args.len()) {
            for (parameter, argument) in helper.params.iter().zip(&call.args) {
                let types = self.infer_types(function, argument);
                self.bind_variable(&helper.name, parameter, types);
            }
        }
    }

    /// A closure's first parameters are the variables that it has captured.
    fn bind_captures(&mut self, function: &str, expression: &Expr) {
        let Some((closure, captured)) = syntax::match_closure(expression) else { return };
        for variable in self.get_parameter_names(&closure).iter().take(captured) {
            let types = self.get_variable_types(function, variable);
            self.bind_variable(&closure, variable, types);
        }
    }

    fn infer_types(&mut self, function: &str, expression: &Expr) -> Vec<InferredType<'a>> {
        let (start, segments) = syntax::split_chain(expression);
        let mut types = match start {
            Expr::Variable(variable, ..) => self.get_variable_types(function, &variable.1),
            Expr::Unit(_) => Vec::new(),
            Expr::Coalesce(choices, _) => {
                choices.iter().flat_map(|choice| self.infer_types(function, choice)).collect()
            }
            _ => vec![UNKNOWN],
        };
        for segment in segments {
            types = match segment {
                ChainSegment::Field(name, position) => self.infer_field_types(&types, name, position),
                ChainSegment::Index(Expr::StringConstant(name, position)) => {
                    self.infer_field_types(&types, name, *position)
                }
                ChainSegment::Index(_) => infer_item_types(&types),
                ChainSegment::Method(call) => self.infer_method_types(types, call),
            };
        }
        types
    }

    fn infer_field_types(
        &mut self,
        types: &[InferredType<'a>],
        name: &str,
        position: Position,
    ) -> Vec<InferredType<'a>> {
        let records = Option::<Vec<_>>::from_iter(types.iter().map(|(name, value)| Some((*name, value.as_object()?))));
        let Some(records) = records else { return vec![UNKNOWN] };
        let fields = records.iter().filter_map(|(_, record)| record.get_key_value(name));
        let fields = Vec::from_iter(fields.map(|(name, value)| (name.as_str(), value)));
        if let (Some((owner, record)), true) = (records.first(), fields.is_empty()) {
            self.diagnostics.insert(
                position,
                build_unknown_field_error(owner, name, &Vec::from_iter(record.keys().map(String::as_str))),
            );
        }
        fields
    }

    fn infer_method_types(&mut self, list: Vec<InferredType<'a>>, call: &FnCallExpr) -> Vec<InferredType<'a>> {
        let name = call.name.as_str();
        if let Some((closure, captured)) =
            call.args.first().and_then(syntax::match_closure).filter(|_| ITERATING_METHODS.contains(&name))
            && let Some(item) = self.get_parameter_names(&closure).get(captured)
        {
            self.bind_variable(&closure, item, infer_item_types(&list));
        }
        if TYPE_PRESERVING_METHODS.contains(&name) { list } else { vec![UNKNOWN] }
    }

    fn get_parameter_names(&self, function: &str) -> Vec<String> {
        let definition = self.ast.iter_fn_def().find(|definition| definition.name == function);
        definition.iter().flat_map(|definition| &definition.params).map(|name| name.to_string()).collect()
    }

    fn get_variable_types(&self, function: &str, variable: &str) -> Vec<InferredType<'a>> {
        let mut types = self.variables.get(&(function.into(), variable.into())).cloned().unwrap_or_default();
        types.extend(syntax::iter_constants(self.ast).any(|(name, _)| name == variable).then_some(UNKNOWN));
        types
    }

    fn bind_variable(&mut self, function: &str, variable: &str, types: Vec<InferredType<'a>>) {
        let known_types = self.variables.entry((function.into(), variable.into())).or_default();
        for inferred_type in types {
            if !known_types.iter().any(|(_, value)| *value == inferred_type.1) {
                known_types.push(inferred_type);
                self.has_changed = true;
            }
        }
    }
}

fn infer_item_types<'a>(lists: &[InferredType<'a>]) -> Vec<InferredType<'a>> {
    lists.iter().map(|(name, list)| list.get(0).map_or(UNKNOWN, |item| (*name, item))).collect()
}
