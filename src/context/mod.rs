//! What the model's context holds, on the active branch of the conversation. No I/O and no host's name.
//!
//! Each host turns its own log or session into [`Entry`] values, and [`ContextView`] folds them, oldest first.
//! The view decides both whether a notice has arrived, and what a compaction has dropped.

mod entry;
pub mod export;
mod missing;
mod pins;
pub mod text;
mod timeline;
mod view;

pub use entry::{Content, Entry, Retention};
pub use missing::{Inventory, RestoreLimits, RestoredItems};
use pins::PinChange;
pub use pins::Pins;
pub use timeline::Timeline;
pub use view::{ContextView, Presence};

#[cfg(test)]
mod tests;
