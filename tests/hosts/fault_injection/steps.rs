//! The operations of the user and the replies of the model that make up a test case.

#[derive(Clone, Debug)]
pub enum Step {
    /// A prompt, with the replies to its turns and to its summary requests. After the last reply, a turn gets a final
    /// answer and a summary request succeeds. The first turn of a conversation starts the watch and uses no reply.
    Prompt(Vec<Reply>, Vec<Fault>),
    /// A manual compaction, with the faults of its summary requests.
    Compact(Vec<Fault>),
    Fork,
    /// Removes the previous prompt. It is skipped if the host has no id to rewind to.
    Rewind,
    /// Restarts a server and resumes its session. A headless host does so at every step.
    Resume,
}

/// Each number is the growth of the context in percent of the window. Growth stops just past the compaction point.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Climb(u64),
    SaveNote(u64),
    Finish(u64),
    InterruptTool(u64, Interrupt),
    Fail(Fault),
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16),
    Overflow,
    TruncatedStream,
    InterruptRequest(Interrupt),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupt {
    /// SIGINT for a headless host. For a server, the request that its TUI sends on Ctrl-C.
    Sigint,
    /// SIGKILL after the host has had time to write its log.
    Sigkill,
    /// SIGKILL at once, which can lose the last rows of the log.
    ImmediateSigkill,
}
