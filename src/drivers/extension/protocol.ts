// Generated from protocol.rs by `UPDATE_PROTOCOL=1 cargo test --lib`.

export type Request = { session: SessionInfo, 
/**
 * Passed as text, since JavaScript would turn `1.0` into `1` and round large integers.
 */
state?: string | null, 
/**
 * The events since `state` was saved, oldest first.
 */
events: Array<Event>, 
/**
 * The active branch in the host's log format, oldest first. Set with a `compaction` or a `pin_command` event.
 */
rows?: Array<unknown>, 
/**
 * Dry run: compute `answers` only, and do not store, send or display anything.
 */
trial?: boolean | null, };

export type SessionInfo = { id: string, cwd: string, name?: string | null, 
/**
 * The path of its log.
 */
file?: string | null, 
/**
 * For a subagent, the id of the parent session.
 */
parent?: string | null, agentType?: string | null, unattended?: boolean | null, provider?: string | null, model?: string | null, modelName?: string | null, window?: number | null, 
/**
 * The settings that affect the compaction point, in a host-specific format.
 */
settings: unknown, };

export type Event = { 
/**
 * Milliseconds since 1970.
 */
at: number, } & ({ "type": "prompt" } | { "type": "dialog", openedAt: number, } | { "type": "turn", tokens: number | null, finished: boolean, usage: Usage, cost: Cost | null, } | { "type": "result", tool: string, characters: number, pictures: number, } | { "type": "tool", name: Tool, arguments: unknown, tokens: number | null, } | { "type": "compacting", automatic: boolean, requestFollows: boolean, } | { "type": "compaction", tokensBefore: number | null, automatic: boolean | null, finished: boolean, } | { "type": "pin_command", rowIndex: number, } | { "type": "rewound", ids: Array<string>, } | { "type": "end" });

export type Tool = "token_status" | "token_watch";

export type Report = { session: string, agent?: string | null, 
/**
 * The unique id of the response.
 */
id: string, model: string, 
/**
 * The context size; 0 if the response reported none.
 */
tokens: number, 
/**
 * `tokens` excludes `usage.output`.
 */
usage: Usage, cost?: Cost | null, quota: Array<Quota>, 
/**
 * The ids of its tool calls.
 */
calls: Array<string>, 
/**
 * The model's window and compaction point, in a host-specific format.
 */
limits: unknown, };

export type Usage = { 
/**
 * Input that was neither read from the cache nor written to it.
 */
input?: number | null, cache_read?: number | null, cache_write?: number | null, output?: number | null, };

export type Cost = { "response": number } | { "session": number };

export type Quota = { name: string, 
/**
 * The percentage of the limit that is used.
 */
percent: number, 
/**
 * Seconds until the limit resets.
 */
resets_in?: number | null, };

export type Response = { 
/**
 * Whether turns are to be reported at all.
 */
active: boolean, 
/**
 * Whether the end of the session is to be reported.
 */
publishing: boolean, 
/**
 * Whether the session has state or its policy restores, so that the origin of each prompt is to be stored.
 */
storesOrigins: boolean, 
/**
 * The state to store in the session; absent if there is nothing new to persist.
 */
saved: Saved | null, 
/**
 * One for each tool call among the events.
 */
answers: Array<Answer>, footer: string | null, messages: Array<string>, warnings: Array<string>, wake: boolean, 
/**
 * Whether the policy could ask for a wake at the next reading.
 */
mayWake: boolean, 
/**
 * Whether the policy could request a compaction.
 */
mayCompact: boolean, halt: boolean, 
/**
 * Compact now, with this focus.
 */
compact: string | null, 
/**
 * Postpone the compaction that was announced.
 */
hold: boolean, 
/**
 * Text to add to the compaction's summary instructions.
 */
focus: Array<string>, 
/**
 * Environment variables for the agent's shell.
 */
env: { [key in string]: string }, };

export type Answer = { "reply": string } | { "error": string };

export type Saved = { state: string, notice?: Notice | null, };

export type Notice = { text: string, state: string, };
