// Restores the prompts and edited files that a compaction drops, in every session. Starts no watch.

const PROMPT_BYTES = 6_000;
const FILE_COUNT = 40;

fn get_restore_limits(session) { #{ prompt_bytes: PROMPT_BYTES, file_count: FILE_COUNT } }
