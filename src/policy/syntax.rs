//! Traversal of a script's syntax tree.

use std::collections::BTreeSet;

use rhai::{AST, ASTFlags, ASTNode, Expr, FnCallExpr, FnPtr, Position, ScriptFuncDef, ScriptFuncPayload, Stmt};

pub fn get_body(definition: &ScriptFuncDef) -> &[Stmt] {
    let ScriptFuncPayload::Statements(block) = &definition.body;
    block.statements()
}

/// Calls `visit` with the path from the root to each node, in pre-order.
pub fn walk_statements(statements: &[Stmt], mut visit: impl FnMut(&[ASTNode<'_>])) {
    for statement in statements {
        statement.walk(&mut Vec::new(), &mut |path| {
            visit(path);
            true
        });
    }
}

/// As [`walk`], for the top level and every function.
pub fn walk_ast(ast: &AST, mut visit: impl FnMut(&[ASTNode<'_>])) {
    walk_statements(ast.statements(), &mut visit);
    ast.iter_fn_def().for_each(|definition| walk_statements(get_body(definition), &mut visit));
}

/// If the last node of `path` is a call: the call, its position, and whether it uses method syntax.
pub fn match_call<'a>(path: &[ASTNode<'a>]) -> Option<(&'a FnCallExpr, Position, bool)> {
    match *path.last()? {
        ASTNode::Stmt(Stmt::FnCall(call, position)) | ASTNode::Expr(Expr::FnCall(call, position)) => {
            Some((call, *position, false))
        }
        ASTNode::Expr(Expr::MethodCall(call, position)) => Some((call, *position, true)),
        _ => None,
    }
}

/// Whether the body of `function` contains no variable and no call.
pub fn is_literal(ast: &AST, function: &str) -> bool {
    let mut is_literal = true;
    for definition in ast.iter_fn_def().filter(|definition| definition.name == function) {
        walk_statements(get_body(definition), |path| {
            is_literal &= match_call(path).is_none() && !matches!(path, [.., ASTNode::Expr(Expr::Variable(..))])
        });
    }
    is_literal
}

pub fn is_closure(definition: &ScriptFuncDef) -> bool {
    definition.name.starts_with("anon$")
}

/// If `expression` is a closure: its function name, and the number of parameters that are captured variables.
pub fn match_closure(expression: &Expr) -> Option<(String, usize)> {
    match expression {
        Expr::DynamicConstant(value, _) => Some((value.read_lock::<FnPtr>()?.fn_name().into(), 0)),
        Expr::Stmt(block) => match block.statements() {
            [Stmt::Share(captured), Stmt::Expr(curried)] => {
                let Expr::FnCall(call, _) = &**curried else { return None };
                Some((match_closure(call.args.first()?)?.0, captured.len()))
            }
            _ => None,
        },
        _ => None,
    }
}

/// One segment of an access chain such as `a.b[0].c()`, after the root expression.
pub enum ChainSegment<'a> {
    Field(&'a str, Position),
    Index(&'a Expr),
    Method(&'a FnCallExpr),
}

/// Splits an access chain into its root expression and segments. Rhai's chains are right-nested.
pub fn split_chain(expression: &Expr) -> (&Expr, Vec<ChainSegment<'_>>) {
    let (mut parts, mut rest, mut is_index) = (Vec::new(), expression, false);
    while let Expr::Dot(pair, flags, _) | Expr::Index(pair, flags, _) = rest {
        parts.push((is_index, &pair.lhs));
        (is_index, rest) = (matches!(rest, Expr::Index(..)), &pair.rhs);
        if is_index && flags.contains(ASTFlags::BREAK) {
            break;
        }
    }
    parts.push((is_index, rest));
    let to_segment = |&(is_index, part): &(bool, _)| match (is_index, part) {
        (false, &Expr::Property(ref property, position)) => ChainSegment::Field(&property.2, position),
        (false, Expr::MethodCall(call, _)) => ChainSegment::Method(call),
        _ => ChainSegment::Index(part),
    };
    (parts[0].1, parts[1..].iter().map(to_segment).collect())
}

/// The complete access chain whose root is the last node of `path`, if any.
pub fn match_chain<'a>(path: &[ASTNode<'a>]) -> Option<&'a Expr> {
    let (ASTNode::Expr(expression @ (Expr::Dot(..) | Expr::Index(..))), ancestors) = path.split_last()? else {
        return None;
    };
    let is_continuation = match ancestors.last() {
        Some(ASTNode::Expr(Expr::Dot(pair, ..))) => std::ptr::eq(&pair.rhs, *expression),
        Some(ASTNode::Expr(Expr::Index(pair, flags, _))) => {
            std::ptr::eq(&pair.rhs, *expression) && !flags.contains(ASTFlags::BREAK)
        }
        _ => false,
    };
    (!is_continuation).then_some(*expression)
}

/// Whether the last node of `path` is the target of an assignment.
pub fn is_assignment_target(path: &[ASTNode<'_>]) -> bool {
    matches!(path, [.., ASTNode::Stmt(Stmt::Assignment(it)), ASTNode::Expr(target)] if std::ptr::eq(&it.1.lhs, *target))
}

/// Iterates over the name and initializer of each top-level constant.
pub fn iter_constants(ast: &AST) -> impl Iterator<Item = (&str, &Expr)> {
    ast.statements().iter().filter_map(|statement| match statement {
        Stmt::Var(it, flags, _) if flags.contains(ASTFlags::CONSTANT) => Some((it.0.as_str(), &it.1)),
        _ => None,
    })
}

/// The lines on which a statement or an arm of a `switch` starts.
pub fn collect_statement_lines(statements: &[Stmt]) -> BTreeSet<usize> {
    let mut lines = BTreeSet::new();
    walk_statements(statements, |path| match path {
        [.., ASTNode::Stmt(Stmt::Noop(_) | Stmt::Share(_) | Stmt::Block(_))] => {}
        [.., ASTNode::Stmt(statement)] => lines.extend(statement.position().line()),
        [.., ASTNode::Stmt(Stmt::Switch(..)), ASTNode::Expr(arm)] => lines.extend(arm.position().line()),
        _ => {}
    });
    lines
}

/// Whether `ast` calls the function `name`, directly or through `Fn("name")`.
pub fn has_call(ast: &AST, name: &str) -> bool {
    let mut is_called = false;
    walk_ast(ast, |path| {
        let Some((call, ..)) = match_call(path) else { return };
        // The target of a computed pointer is unknown, so it counts as `name`.
        let may_be_name = |argument: &Expr| !matches!(argument, Expr::StringConstant(text, _) if text != name);
        is_called |= call.name == name || (call.name == "Fn" && call.args.iter().any(may_be_name));
    });
    is_called
}
