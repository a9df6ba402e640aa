//! Session telemetry for external observers: one snapshot file per session, in the format of the CCCP tools.

mod changes;
mod index;
pub mod metrics;
mod publish;
pub mod server;
mod short_id;
mod snapshot;
mod target;

pub use changes::{ChangeMonitor, SnapshotChange};
pub use index::{SnapshotFile, SnapshotIndex};
pub use publish::{SnapshotMetadata, publish_snapshot};
pub use short_id::ShortIdFormat;
pub use snapshot::{Liveness, Snapshot, Usage};
pub use target::{Target, TargetLookup};
