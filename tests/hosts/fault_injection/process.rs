//! A host process in its own process group, with its output in files.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::agent::Agent;

/// The whole process group is killed on drop.
pub struct HostProcess {
    child: Child,
    stdout_path: PathBuf,
}

impl HostProcess {
    pub fn spawn(agent: &Agent, arguments: &[&str], stdin: Stdio) -> Self {
        let launch_index = agent.home.list_files("output").len() / 2;
        let [stdout_path, stderr_path] =
            ["stdout", "stderr"].map(|name| agent.home.write_file(&format!("output/{launch_index}.{name}"), ""));
        let mut command = agent.home.build_command(agent.get_program_path(), arguments);
        command.stdout(File::create(&stdout_path).unwrap()).stderr(File::create(stderr_path).unwrap());
        Self { child: command.stdin(stdin).process_group(0).spawn().unwrap(), stdout_path: stdout_path.into() }
    }

    /// Returns the complete lines of stdout.
    pub fn read_lines(&self) -> Vec<String> {
        let output = String::from_utf8_lossy(&std::fs::read(&self.stdout_path).unwrap()).into_owned();
        output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }

    pub fn write_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Does not reap the child, so its process group id cannot be reused before the drop.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().is_some()
    }

    pub fn send_signal(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }
}

impl Drop for HostProcess {
    fn drop(&mut self) {
        self.send_signal(Signal::KILL);
        let _ = self.child.wait();
    }
}
