//! The origin of a policy: shipped, a file, inline text or a list.

use std::fmt;
use std::path::{Path, PathBuf};

use super::fault::{Fault, suggest_similar_name};
use super::shipped::{self, Shipped};
use super::source::Source;
use crate::files;

const MAX_POLICY_BYTES: u64 = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Shipped(Shipped),
    File(PathBuf),
    Text(Source),
    /// Layers, in execution order.
    List(Vec<Origin>),
}

impl Origin {
    pub const STANDARD: Self = Self::Shipped(shipped::STANDARD);

    /// Parses `name` as a shipped policy's name, a path relative to `directory`, or a comma-separated list of those.
    pub fn from_name(name: &str, directory: &Path) -> Self {
        Self::from_name_with_resolver(name, &|path| directory.join(path))
    }

    /// As [`Self::from_name`], with `resolve_path` to resolve each path.
    pub fn from_name_with_resolver(name: &str, resolve_path: &dyn Fn(&str) -> PathBuf) -> Self {
        if let Some(shipped) = Shipped::from_name(name) {
            return Self::Shipped(shipped);
        }
        // A file name can contain a comma.
        let path = resolve_path(name);
        if !name.contains(',') || path.exists() {
            return Self::File(path);
        }
        let names = name.split(',').map(str::trim).filter(|name| !name.is_empty());
        Self::List(names.map(|name| Self::from_name_with_resolver(name, resolve_path)).collect())
    }

    /// For `List`, the source is a generated policy that includes each member.
    pub fn read_source(&self) -> Result<Source, Fault> {
        let source = |text: String| Source { name: self.to_string(), text };
        match self {
            Self::Shipped(shipped) => Ok(source(shipped.text.into())),
            Self::Text(source) => Ok(source.clone()),
            Self::List(origins) => {
                let include =
                    |origin: &Self| origin.read_source().map(|_| format!("include({:?});\n", origin.to_string()));
                origins.iter().map(include).collect::<Result<_, _>>().map(source)
            }
            Self::File(path) => files::read_text(path, MAX_POLICY_BYTES).map(source).map_err(|error| {
                if path.extension().is_some() || path.exists() {
                    return Fault::new(&Source::from_name(self), None, format!("cannot read the policy: {error}"));
                }
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let help = suggest_similar_name(&name, shipped::ALL.iter().map(|shipped| shipped.name));
                Fault::new(&Source::from_name(self), None, "there is no such file, and no shipped policy of that name")
                    .with_help(help.or(Some("`token-aware policy list` lists the shipped policies".into())))
            }),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shipped(shipped) => formatter.write_str(shipped.name),
            Self::File(path) => path.display().fmt(formatter),
            Self::Text(source) => formatter.write_str(&source.name),
            Self::List(origins) => formatter.write_str(&Vec::from_iter(origins.iter().map(Self::to_string)).join(",")),
        }
    }
}
