//! The host-independent form of what a conversation contains.

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// The id of its log row, if the log has ids.
    pub row_id: Option<u64>,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The start of a turn. It need not have a typed prompt.
    TurnStart,
    /// Text that the user typed. Only this can make or remove a pin.
    Prompt(String),
    /// A subagent's task, or a command with its arguments. It is restored like a prompt.
    Task(String),
    /// The prompt in row `row_id` was not typed as it is logged. `replacement` takes its place.
    PromptCorrection {
        row_id: u64,
        replacement: Box<Content>,
    },
    /// A question of the agent, which the `Answer` with the same `key` refers to.
    Question {
        key: String,
        text: String,
    },
    Answer {
        key: String,
        text: String,
    },
    /// The output of a shell command that the user ran. It matters only if it is an export.
    ShellOutput(String),
    /// The path of a file that the agent edited successfully.
    Edit(String),
    /// A call that becomes an `Edit` if an `EditSuccess` with its `call_id` follows.
    EditCall {
        call_id: String,
        path: String,
    },
    EditSuccess(String),
    /// A `token_watch` call that replaces the note. `text` is empty if it clears the note.
    Note {
        call_id: String,
        text: String,
    },
    /// The tool call with this id failed or was denied.
    CallFailure(String),
    /// Text that a hook or an extension added: ours, or another plugin's.
    Message(String),
    /// An agent response. A summary is not one.
    Response,
    /// A tool call has started. It shows that there was a response, even if that is never logged.
    CallStart,
    /// What a compaction with `Retention::Requested` will keep. That compaction can still fail.
    CompactionRequest(Retention),
    Compaction(Retention),
    /// Text that the preceding compaction has put in the context.
    Summary(String),
    /// The conversation was taken back by this many prompts, in a log without parent links.
    Rollback(usize),
    /// A row with no other content, whose id a `Retention::From` may name.
    Placeholder,
}

/// What a compaction keeps beside its summary.
#[derive(Clone, Debug, PartialEq)]
pub enum Retention {
    /// The rows with these ids.
    Rows(Vec<u64>),
    /// The row with this id, and everything after it. Some entry must have that id.
    From(u64),
    /// The last response, and everything after it.
    LastRound,
    /// As the `CompactionRequest` in the row with this id says. If that row is a prompt, the compaction was resumed:
    /// it removes nothing, unless a pending request has `From`.
    Requested(u64),
}

impl Content {
    /// The content of `/NAME ARGUMENTS`. A command without arguments has no instruction.
    pub fn from_command(command: &str) -> Self {
        let has_arguments = command.split_whitespace().nth(1).is_some();
        if has_arguments { Self::Task(command.into()) } else { Self::Placeholder }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::Rows(Vec::new())
    }
}

impl From<Content> for Entry {
    fn from(content: Content) -> Self {
        Self { row_id: None, content }
    }
}
