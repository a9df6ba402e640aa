//! Line and function coverage of a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::Script;
use super::layer::Layer;
use super::shipped::Shipped;
use super::syntax;
use crate::files;

/// Collected from scripts that were loaded with [`DebugOptions::collect_coverage`](super::DebugOptions).
#[derive(Default)]
pub struct Coverage {
    /// Keyed by canonical path, since several paths can refer to one file.
    files: BTreeMap<PathBuf, FileCoverage>,
}

#[derive(Default)]
struct FileCoverage {
    name: String,
    statement_lines: BTreeSet<usize>,
    /// The statement line numbers of each function, by function name.
    function_lines: BTreeMap<String, BTreeSet<usize>>,
    executed_lines: BTreeSet<usize>,
}

#[derive(Debug, Serialize)]
pub struct CoverageGaps {
    pub policy: String,
    /// The number of lines on which a statement starts.
    pub lines: usize,
    pub lines_not_run: Vec<usize>,
    pub functions_not_run: Vec<String>,
}

impl Coverage {
    /// Includes a shipped policy only if it is under test, not if it only runs as an include or as the fallback.
    pub fn from_scripts(scripts: &[&Script]) -> Self {
        let mut coverage = Self::default();
        let is_tested =
            |name: &str| Shipped::from_name(name).is_none() || scripts.iter().any(|script| script.has_name(name));
        for dispatcher in scripts.iter().map(|script| script.get_dispatcher()) {
            let layers = dispatcher.layers().iter().chain(dispatcher.standard.get());
            layers.filter(|layer| is_tested(&layer.source.name)).for_each(|layer| coverage.add_layer(layer));
        }
        coverage
    }

    fn add_layer(&mut self, layer: &Layer) {
        let name = &layer.source.name;
        let file = self.files.entry(files::resolve_path(name.as_ref())).or_default();
        if file.name.is_empty() || name.len() < file.name.len() {
            file.name.clone_from(name);
        }
        file.executed_lines.extend(layer.executed_lines.borrow().iter());
        file.statement_lines.extend(syntax::collect_statement_lines(layer.ast.statements()));
        for definition in layer.ast.iter_fn_def() {
            let lines = syntax::collect_statement_lines(syntax::get_body(definition));
            file.statement_lines.extend(&lines);
            if !syntax::is_closure(definition) && !lines.is_empty() {
                file.function_lines.insert(definition.name.trim_start_matches("standard$").into(), lines);
            }
        }
    }

    pub fn find_gaps(&self) -> Vec<CoverageGaps> {
        let find_file_gaps = |FileCoverage {
                                  name,
                                  statement_lines: lines,
                                  function_lines: functions,
                                  executed_lines: lines_run,
                              }: &FileCoverage| CoverageGaps {
            policy: name.clone(),
            lines: lines.len(),
            lines_not_run: lines.difference(lines_run).copied().collect(),
            functions_not_run: functions
                .iter()
                .filter(|(_, lines)| lines.is_disjoint(lines_run))
                .map(|(name, _)| name.clone())
                .collect(),
        };
        self.files.values().map(find_file_gaps).collect()
    }
}
