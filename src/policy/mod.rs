//! Rhai policies: lookup, sandboxing and fault handling.
//!
//! This is the only module that depends on `rhai`.

mod api;
mod check;
mod contract;
mod coverage;
mod dispatch;
mod evaluate;
mod fault;
mod fields;
mod layer;
mod lint;
#[cfg(feature = "cli")]
pub mod list;
mod load;
#[cfg(feature = "cli")]
mod lookup;
mod memory;
mod origin;
mod record;
mod samples;
mod sandbox;
mod script;
pub mod shipped;
mod source;
mod syntax;
#[cfg(feature = "cli")]
pub mod trust;
mod values;

pub use check::{CheckReport, check_policy};
pub use coverage::{Coverage, CoverageGaps};
pub use fault::Fault;
pub use layer::DebugOptions;
pub use load::resolve_include;
#[cfg(feature = "cli")]
pub use lookup::{PROJECT_POLICY, PolicySelection, SelectionReason, find_project_root, get_user_policy_path};
pub use memory::MeteredAllocator;
pub use origin::Origin;
pub use script::Script;
