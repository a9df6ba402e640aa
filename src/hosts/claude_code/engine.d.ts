// The subset of Claude Code's mod API that this mod uses.

export interface Usage {
  input_tokens: number;
  cache_read_input_tokens: number;
  cache_creation_input_tokens: number;
  output_tokens: number;
}

/** One request to the model. */
export interface Step {
  turnId: string;
  index: number;
  model: string;
  agentId?: string;
}

interface Breakdown {
  model: string;
  rawMaxTokens: number;
  autoCompactThreshold?: number;
  autocompactSource: string;
}

interface SessionUsage {
  context: { tokens?: number; breakdown?: Breakdown };
  cost?: { usd: number };
  rateLimits: { kind: string; percentUsed: number; resetsAt?: string }[];
}

export interface Engine {
  session: {
    id(): Promise<string>;
    cwd(): Promise<string>;
    messages(options: { last: number }): Promise<{ role: string; uuid: string }[]>;
    usage(options?: { breakdown: "summary" }): Promise<SessionUsage>;
  };
  process: {
    hookEnv(): Promise<Record<string, string>>;
    run(
      command: string[],
      options: { stdin: string; env: Record<string, string>; timeoutMs: number },
    ): Promise<{ stdout: string }>;
  };
  env: { set(name: string, value: string): Promise<unknown> };
  turn: { abort(turn: { turnId: string }): Promise<unknown> };
  command: { run(command: { command: string; args: string }): Promise<unknown> };
  prompt: { submit(prompt: { text: string }): Promise<unknown> };
  ui: { invalidate(event: "ui.render"): void };
}

type Hook<Input> = ($: Engine, input: Input, next: (input: Input) => Promise<unknown>) => Promise<unknown>;

type Chunk = { kind: "tool"; id: string } | { kind: "text" | "thinking" | "input" | "stop" | "engine" };
type StepResult = { usage: Usage | null };
type Stream = AsyncIterable<Chunk> & { result: Promise<StepResult> };
type StepHook = ($: Engine, step: Step, next: (step: Step) => Stream) => AsyncGenerator<Chunk, StepResult>;

export interface RegisterHook {
  (event: "session.start", hook: Hook<{ isInteractive: boolean }>): void;
  /** `messages` are those retained by a rewind. */
  (event: "session.load", hook: Hook<{ messages?: unknown[] }>): void;
  (event: "prompt.submit", hook: Hook<{ origin: { kind: string; name?: string } }>): void;
  (event: "turn.step", hook: StepHook): void;
  (event: "turn.complete", hook: Hook<{ agentId?: string }>): void;
  (event: "tool.call", filter: { tool: RegExp }, hook: Hook<{ agentId?: string }>): void;
  (event: "ui.render", filter: { component: "SessionMode" }, hook: Hook<{ props: { modes: string[] } }>): void;
}
