//! A policy file that only lists other policies, as `policy use` writes it.

use anyhow::Result;

use super::{Origin, resolve_include};

pub fn format_include_list(names: &[&str]) -> Result<String> {
    names.iter().map(|name| Ok(format!("include({});\n", serde_json::to_string(name)?))).collect()
}

/// Returns the included names, or `None` if `text` contains anything but single-argument `include` calls.
pub fn parse_include_list(text: &str) -> Option<Vec<String>> {
    let parse_include = |line: &str| {
        let argument = line.strip_prefix("include(")?.trim_end_matches(';').strip_suffix(')')?;
        serde_json::from_str(argument).ok()
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(parse_include).collect()
}

/// Converts `origin` to an `Origin::List` of its members if its source is an include list.
pub fn expand_include_list(origin: Origin) -> Origin {
    let members = || -> Option<Vec<Origin>> {
        let names = parse_include_list(&origin.read_source().ok()?.text).filter(|names| !names.is_empty())?;
        names.iter().map(|name| resolve_include(name, &origin).ok()).collect()
    };
    members().map_or(origin, Origin::List)
}
