//! Synthetic Claude Code sessions, generated from a seed, with the fields and size distribution of real ones.

use std::io::Write;

use serde_json::{Value, json};

/// Tool names and their maximum output size in bytes.
const TOOLS: [(&str, u64); 8] = [
    ("Read", 22_000),
    ("Read", 5_000),
    ("Bash", 7_000),
    ("Bash", 900),
    ("Grep", 3_500),
    ("Edit", 600),
    ("Write", 300),
    ("WebFetch", 1_500),
];
/// Model names and their compaction points in tokens.
const MODELS: [(&str, u64); 3] =
    [("claude-sonnet-4-6", 167_000), ("claude-opus-5-6", 367_000), ("claude-opus-4-6", 167_000)];
const TASKS: [&str; 5] = ["Add tests for", "Fix the timeout in", "Document", "Do not rename", "Simplify"];
const MODULES: [&str; 12] =
    ["cart", "billing", "search", "export", "login", "cache", "queue", "router", "config", "mailer", "audit", "upload"];

struct LogWriter<'a, W> {
    writer: &'a mut W,
    seed: u64,
    row_count: u64,
    rng_state: u64,
}

impl<W: Write> LogWriter<'_, W> {
    fn next_random(&mut self, limit: u64) -> u64 {
        self.rng_state = self.rng_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.rng_state >> 33) % limit
    }

    /// Writes a row in the host's field order. `fields` and `last_fields` are JSON members, without braces.
    fn write_row(&mut self, fields: String, last_fields: String) {
        let id = |row: u64| format!("{:08x}-0000-4000-8000-{row:012x}", self.seed);
        let time = jiff::Timestamp::from_second(1_790_000_000 + 5 * self.row_count as i64).unwrap();
        let (parent, row_id, session) = (id(self.row_count), id(self.row_count + 1), id(0));
        writeln!(
            self.writer,
            r#"{{"parentUuid":"{parent}","isSidechain":false,{fields},"uuid":"{row_id}","timestamp":"{time:.3}"{last_fields},"userType":"external","cwd":"/project","sessionId":"{session}","version":"2.1.358","gitBranch":"main"}}"#
        )
        .unwrap();
        self.row_count += 1;
    }
}

fn generate_text(bytes: u64) -> Value {
    "    let total = items.iter().map(|item| item.size(\"bytes\")).sum();\n".repeat(bytes as usize / 66 + 1).into()
}

pub fn write_session(out: &mut impl Write, seed: u64, turn_count: u64) {
    let mut log = LogWriter { writer: out, seed, row_count: 0, rng_state: seed };
    let ((model, compact_at), mut tokens) = (MODELS[seed as usize % MODELS.len()], 18_000);
    // The prompts and edited paths that the next summary will mention. It omits those of earlier cycles.
    let mut summary_lines = Vec::new();
    for turn in 0..turn_count {
        let prompt_index = (seed + turn / 25) as usize;
        let module = MODULES[prompt_index % MODULES.len()];
        if turn % 25 == 0 {
            let prompt = format!("{} the {module} module.", TASKS[prompt_index % TASKS.len()]);
            log.write_row(format!(r#""type":"user","message":{{"role":"user","content":"{prompt}"}}"#), String::new());
            summary_lines.extend((!prompt_index.is_multiple_of(6)).then_some(prompt));
        }
        let (id, (tool, max_bytes)) = (format!("{seed}_{turn}"), TOOLS[log.next_random(TOOLS.len() as u64) as usize]);
        let (output_bytes, result_bytes) = (log.next_random(2_000), log.next_random(max_bytes));
        let usage = format!(
            r#"{{"input_tokens":3,"cache_creation_input_tokens":997,"cache_read_input_tokens":{},"output_tokens":{}}}"#,
            tokens - 1_000,
            output_bytes / 4
        );
        let response_text = generate_text(output_bytes / 2);
        let call =
            format!(r#"{{"type":"tool_use","id":"toolu_{id}","name":"{tool}","input":{{"text":{response_text}}}}}"#);
        for block in [format!(r#"{{"type":"text","text":{response_text}}}"#), call] {
            let message = format!(
                r#"{{"model":"{model}","id":"msg_{id}","role":"assistant","content":[{block}],"stop_reason":"tool_use","usage":{usage}}}"#
            );
            log.write_row(format!(r#""message":{message},"requestId":"req_{id}","type":"assistant""#), String::new());
        }
        let block =
            format!(r#"{{"tool_use_id":"toolu_{id}","type":"tool_result","content":{}}}"#, generate_text(result_bytes));
        let mut edit_fields = String::new();
        if matches!(tool, "Edit" | "Write") {
            let path = format!("src/{module}/{}.rs", ["mod", "tests"][turn as usize % 2]);
            edit_fields = format!(r#""filePath":"/project/{path}","structuredPatch":[],"#);
            summary_lines.extend((turn % 2 == 0).then_some(path));
        }
        let copy = format!(r#","toolUseResult":{{{edit_fields}"content":{}}}"#, generate_text(result_bytes * 5 / 2));
        log.write_row(format!(r#""type":"user","message":{{"role":"user","content":[{block}]}}"#), copy);
        tokens += (output_bytes + result_bytes) / 3 + 60;
        if tokens >= compact_at {
            let metadata = json!({ "trigger": "auto", "preTokens": tokens });
            log.write_row(
                format!(r#""type":"system","subtype":"compact_boundary","compactMetadata":{metadata}"#),
                String::new(),
            );
            let summary = Value::from(std::mem::take(&mut summary_lines).join("\n"));
            log.write_row(
                format!(r#""type":"user","message":{{"role":"user","content":{summary}}},"isCompactSummary":true"#),
                String::new(),
            );
            tokens = 30_000;
        }
    }
}
