//! The policies that are built into the program.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shipped {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! shipped {
    ($name:literal) => {
        Shipped { name: $name, text: include_str!(concat!("../../policies/", $name, ".rhai")) }
    };
}

pub const STANDARD: Shipped = shipped!("standard");

pub const ALL: &[Shipped] = &[
    STANDARD,
    shipped!("restore"),
    shipped!("terse"),
    shipped!("handoff"),
    shipped!("checkpoint"),
    shipped!("token-budget"),
    shipped!("compact-early"),
    shipped!("spike"),
    shipped!("page-the-team"),
    shipped!("breakdown"),
    shipped!("spend-limit"),
    shipped!("quota"),
];

/// The template that `policy init` writes.
pub const STARTER: &str = include_str!("starter.rhai");

/// A passing scenario file for [`STARTER`], saved under `file_name`.
#[cfg(feature = "cli")]
pub fn render_starter_scenarios(file_name: &str) -> String {
    include_str!("starter.toml").replacen("POLICY", &toml::Value::from(file_name).to_string(), 1)
}

impl Shipped {
    pub fn from_name(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|shipped| shipped.name.eq_ignore_ascii_case(name))
    }

    /// Whether it never starts a watch. This is known without compiling it.
    pub fn is_passive(&self) -> bool {
        self.name == STANDARD.name || !self.text.contains("fn auto_watch")
    }

    /// Returns the comment on the first line of `text`.
    pub fn get_summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("// ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Script;

    #[test]
    fn is_passive_agrees_with_compiled_policy() {
        for shipped in ALL {
            assert_eq!(shipped.is_passive(), !Script::named(shipped.name).defines_auto_watch(), "{}", shipped.name);
        }
    }
}
