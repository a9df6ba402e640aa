//! Windows.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::ptr::null;
use std::time::{Duration, Instant, SystemTime};

use windows_sys::Win32::Foundation::{ERROR_SHARING_VIOLATION, FILETIME, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::JobObjects::{AssignProcessToJobObject, CreateJobObjectW, TerminateJobObject};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, GetCurrentThread, GetThreadTimes,
};

/// Well below the hosts' hook timeout.
const RENAME_TIMEOUT: Duration = Duration::from_secs(2);

pub fn open_for_reading(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// A new file inherits its directory's permissions, and the user's profile directory is private.
pub fn get_private_open_options() -> OpenOptions {
    File::options()
}

pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)
}

/// Retries until `RENAME_TIMEOUT`: a reader, virus scanner or indexer may briefly have `from` or `to` open.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let is_in_use = |error: &io::Error| {
        error.kind() == ErrorKind::PermissionDenied || error.raw_os_error() == Some(ERROR_SHARING_VIOLATION as i32)
    };
    let started = Instant::now();
    loop {
        match fs::rename(from, to) {
            Err(error) if is_in_use(&error) && started.elapsed() < RENAME_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(2));
            }
            result => return result,
        }
    }
}

/// A running executable cannot be replaced or removed, but it can be renamed to `backup_path`.
pub fn release_executable_path(program: &Path, backup_path: &Path) -> io::Result<()> {
    if program.exists() { rename(program, backup_path) } else { Ok(()) }
}

pub fn get_creation_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.created().ok()
}

pub fn is_same_path(left: &Path, right: &Path) -> bool {
    let lower = |path: &Path| path.as_os_str().to_ascii_lowercase();
    Path::new(&lower(left)) == Path::new(&lower(right))
}

/// Uses PowerShell syntax. If no argument needs quoting, the result is also valid in cmd.exe.
pub fn format_shell_command(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let is_plain = |word: &str| word.chars().all(|it| it.is_ascii_alphanumeric() || r"\/:._-".contains(it));
    // Without `&`, PowerShell would only print a quoted path.
    let program = if is_plain(program) { program.into() } else { format!("& {}", quote(program)) };
    let arguments = arguments.iter().map(|word| if is_plain(word) { word.to_string() } else { quote(word) });
    Ok(Vec::from_iter([program].into_iter().chain(arguments)).join(" "))
}

pub fn format_shell_assignment(name: &str, value: &str) -> anyhow::Result<String> {
    Ok(format!("$env:{name} = {}", quote(value)))
}

/// PowerShell also treats typographic quotes as string delimiters, so those are escaped too.
fn quote(word: &str) -> String {
    let doubled = |word: String, mark: char| word.replace(mark, &format!("{mark}{mark}"));
    format!("'{}'", ['\'', '‘', '’', '‚', '‛'].into_iter().fold(word.into(), doubled))
}

pub fn spawn_detached(command: &mut Command) -> io::Result<Child> {
    // A child inherits every inheritable handle. If it held the host's pipes, the host would block until it exits.
    for handle in [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()] {
        // SAFETY: this changes only a flag, and fails harmlessly on a handle that is not open.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW).spawn()
}

pub struct ProcessTree {
    pub root: Child,
    job: OwnedHandle,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        // SAFETY: both arguments are optional, and the result is either null or a handle that we own.
        let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())) };
        let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
        let root = spawn_detached(command)?;
        // SAFETY: both handles are open. The call fails harmlessly if the process has already exited.
        unsafe { AssignProcessToJobObject(job.as_raw_handle(), root.as_raw_handle()) };
        Ok(Self { root, job })
    }

    pub fn kill(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        let succeeded = unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) } != 0;
        if succeeded { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

/// Always `false`: on Windows, only a write detects a closed pipe.
pub fn wait_for_stdout_close() -> bool {
    false
}

pub fn get_thread_cpu_time() -> Duration {
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is always valid, and all four out-pointers are writable.
    unsafe { GetThreadTimes(GetCurrentThread(), &mut created, &mut ended, &mut kernel, &mut user) };
    let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos((ticks(kernel) + ticks(user)) * 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_command_is_quoted_for_powershell() {
        let line = |program| format_shell_command(program, &["hook", "a b"]).unwrap();
        assert_eq!(line(r"C:\tools\a.exe"), r"C:\tools\a.exe hook 'a b'");
        assert_eq!(line(r"C:\my $tools\it's ’x’\a.exe"), r"& 'C:\my $tools\it''s ’’x’’\a.exe' hook 'a b'");
    }
}
