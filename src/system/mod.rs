//! Platform-specific code. `unix.rs` and `windows.rs` export the same API.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// Other platforms poll. On macOS, file events would make every hook load a system framework;
/// on Windows, they would prevent the user from moving the watched directory.
pub const USES_FILE_EVENTS: bool = cfg!(target_os = "linux");
