//! Linux and macOS.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, SystemTime};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::time::{ClockId, clock_gettime};

/// Does not block, even if `path` is a FIFO without a writer.
pub fn open_for_reading(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Open options that create a file readable only by its owner.
pub fn get_private_open_options() -> OpenOptions {
    let mut options = File::options();
    options.mode(0o600);
    options
}

pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

/// Renames atomically, even if another process has `to` open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Allows a possibly running executable to be replaced or removed. A no-op on Unix, which always allows it.
pub fn release_executable_path(_program: &Path, _backup_path: &Path) -> io::Result<()> {
    Ok(())
}

/// Calls `statx` directly, because the standard library does not on musl.
#[cfg(target_os = "linux")]
pub fn get_creation_time(path: &Path) -> Option<SystemTime> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

    let metadata = statx(CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    let since_epoch = Duration::new(metadata.stx_btime.tv_sec.try_into().ok()?, metadata.stx_btime.tv_nsec);
    (metadata.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| SystemTime::UNIX_EPOCH + since_epoch)
}

#[cfg(not(target_os = "linux"))]
pub fn get_creation_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.created().ok()
}

pub fn is_same_path(left: &Path, right: &Path) -> bool {
    left == right
}

/// Quotes `program` and `arguments` as a command line for the user's shell.
pub fn format_shell_command(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    Ok(shlex::try_join([&[program], arguments].concat())?)
}

/// Formats a shell statement that exports the variable `name` with `value`.
pub fn format_shell_assignment(name: &str, value: &str) -> anyhow::Result<String> {
    Ok(format!("export {name}={}", shlex::try_quote(value)?))
}

/// Spawns a process in a new process group, so that it outlives this one and does not receive Ctrl-C.
pub fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    command.process_group(0).spawn()
}

/// A process and all its descendants.
pub struct ProcessTree {
    pub root: Child,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { root: spawn_detached(command)? })
    }

    pub fn kill(&self) -> io::Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.root), Signal::KILL)?)
    }
}

/// Blocks until the read end of stdout is closed. Returns `false` if that cannot be detected.
pub fn wait_for_stdout_close() -> bool {
    let stdout = io::stdout();
    let mut poll_fds = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut poll_fds, None).is_ok() && poll_fds[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// The CPU time consumed by the current thread.
pub fn get_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
