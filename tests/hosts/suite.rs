/// Generates a test for each listed function on each listed host. Each function takes an `Agent`.
macro_rules! suite {
    (on every host: $($case:ident),* $(,)?) => {
        suite!(on pi, claude_code, claude_code_without_mod, codex, opencode: [$($case)*]);
    };
    (on $($setup:ident),*: $cases:tt) => {
        $(suite!(@module $setup $cases);)*
    };
    (@module $setup:ident [$($case:ident)*]) => {
        mod $setup {
            $(
                #[test]
                #[ignore = "needs the real host: run scripts/test"]
                fn $case() {
                    super::$case(crate::suite::$setup());
                }
            )*
        }
    };
}

use crate::agent::{Agent, Host};

pub fn pi() -> Agent {
    Agent::new(Host::Pi)
}

pub fn claude_code() -> Agent {
    Agent::new(Host::ClaudeCode)
}

pub fn claude_code_without_mod() -> Agent {
    claude_code().without_mod()
}

pub fn codex() -> Agent {
    Agent::new(Host::Codex)
}

pub fn opencode() -> Agent {
    Agent::new(Host::OpenCode)
}
