//! Inspects a host's process, because hosts do not pass their command-line flags to hooks.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

pub fn is_running(pid: u32) -> bool {
    CommandLine::from_pid(pid).is_some()
}

#[derive(Default)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    /// The parent's PID.
    pub parent_pid: Option<u32>,
}

impl CommandLine {
    pub fn from_pid(process_id: u32) -> Option<Self> {
        let (mut system, pid) = (System::new().ok()?, Pid::from_u32(process_id));
        let only_arguments = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_arguments);
        let process = system.process(pid)?;
        let words = process.cmd().iter().map(|argument| argument.to_string_lossy().into()).collect();
        Some(Self { arguments: words, parent_pid: process.parent().map(Pid::as_u32) })
    }

    /// The values of the flags in `names`, in order: `--name value`, `--name=value` or `-nvalue`.
    pub fn get_flag_values(&self, names: &[&str]) -> Vec<&str> {
        let value = |index: usize, name: &str| match self.arguments[index].strip_prefix(name)? {
            "" => self.arguments.get(index + 1).map(String::as_str),
            rest => rest.strip_prefix('=').or((!name.starts_with("--")).then_some(rest)),
        };
        (0..self.arguments.len()).filter_map(|index| names.iter().find_map(|name| value(index, name))).collect()
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.arguments.iter().any(|argument| argument == flag)
    }
}
