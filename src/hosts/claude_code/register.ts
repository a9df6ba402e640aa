// token-aware's mod for Claude Code: the companion of the command hooks.
//
// It publishes each response's token count in `TOKEN_AWARE_REPORTS`, which the hooks read. If it is disabled or
// unloaded, the hooks fall back to reading the transcript.

import type { Event, Report, Request, Response } from "../../drivers/extension/protocol.ts";
import type { Engine, RegisterHook, Step, Usage } from "./engine.d.ts";
import { PROGRAM } from "./program.ts";

const TIMEOUT_MS = 3000;
const MAIN_AGENT_ID = "";

/** The latest response of the main conversation and of each running subagent. */
const reports = new Map<string, Report>();
/** The in-flight request of each agent. */
const inFlightSteps = new Map<string, Promise<void>>();
/** The limits that the host reported at the start of the turn, and their model. */
let reportedLimits: { model: string; limits: unknown } | undefined;
let isInteractive = false;
let lastResponse: Response | undefined;
/** The progress of a policy's `compact`. The host can compact only between turns, so the mod aborts the turn. */
let phase: { type: "idle" | "continuing" } | { type: "requested" | "aborted"; focus: string } = { type: "idle" };

async function sendEvents($: Engine, events: Event[] = []): Promise<void> {
  try {
    const session = { id: await $.session.id(), cwd: await $.session.cwd(), settings: null };
    const stdin = JSON.stringify({ session, events } satisfies Request);
    const env = await $.process.hookEnv();
    const command = [PROGRAM, "hook", "claude-code", "--companion"];
    lastResponse = JSON.parse((await $.process.run(command, { stdin, env, timeoutMs: TIMEOUT_MS })).stdout);
  } catch {
    // The hooks run the same program, and the host shows their failures.
    lastResponse = undefined;
  }
  const focus = lastResponse?.compact;
  if (typeof focus === "string") phase = { type: phase.type === "aborted" ? "aborted" : "requested", focus };
  $.ui.invalidate("ui.render");
}

/** Takes a few milliseconds, so it runs concurrently with the model request. */
async function readLimits($: Engine, model: string): Promise<void> {
  const { breakdown } = (await $.session.usage({ breakdown: "summary" })).context;
  if (breakdown?.model !== model) return;
  const { rawMaxTokens, autoCompactThreshold, autocompactSource } = breakdown;
  reportedLimits = { model, limits: { rawMaxTokens, autoCompactThreshold, autocompactSource } };
}

async function reportUsage($: Engine, step: Step, usage: Usage, calls: string[]): Promise<void> {
  const { input_tokens: input, output_tokens: output } = usage;
  const { cache_read_input_tokens: cache_read, cache_creation_input_tokens: cache_write } = usage;
  // `usage` can be the sum of several requests. The session's count is not, but is unavailable for subagents.
  const [session, sessionUsage] = await Promise.all([$.session.id(), step.agentId ? undefined : $.session.usage()]);
  reports.set(step.agentId ?? MAIN_AGENT_ID, {
    session,
    agent: step.agentId,
    id: `${step.turnId} ${step.index} ${Date.now()}`,
    model: step.model,
    tokens: sessionUsage?.context.tokens ?? input + cache_read + cache_write,
    usage: { input, cache_read, cache_write, output },
    cost: sessionUsage?.cost && { session: sessionUsage.cost.usd },
    quota: (sessionUsage?.rateLimits ?? []).map(({ kind, percentUsed, resetsAt }) => ({
      name: kind,
      percent: percentUsed,
      resets_in: resetsAt ? Math.max(Math.round((Date.parse(resetsAt) - Date.now()) / 1000), 0) : null,
    })),
    calls,
    limits: reportedLimits?.model === step.model ? reportedLimits.limits : null,
  });
  await $.env.set("TOKEN_AWARE_REPORTS", JSON.stringify([...reports.values()]));
}

async function prepareRequest($: Engine, step: Step): Promise<void> {
  if (phase.type === "continuing") phase = { type: "idle" };
  // A headless run reports an error if its turn is aborted before the first request.
  const firstStep = isInteractive ? 0 : 1;
  if (step.index < firstStep) return;
  if (!lastResponse || lastResponse.mayCompact || step.index === firstStep) await sendEvents($);
  else if (isInteractive) void sendEvents($);
  if (phase.type !== "requested") return;
  phase = { ...phase, type: "aborted" };
  await $.turn.abort({ turnId: step.turnId });
}

export function register(on: RegisterHook): void {
  on("session.start", async (_, event, next) => {
    isInteractive = event.isInteractive;
    return next(event);
  });

  on("turn.step", async function* ($, step, next) {
    if (!step.agentId) await prepareRequest($, step);
    const needsLimits = !step.agentId && (step.index === 0 || reportedLimits?.model !== step.model);
    const limits = needsLimits ? readLimits($, step.model).catch(() => {}) : undefined;
    let resolveStep = (): void => {};
    inFlightSteps.set(step.agentId ?? MAIN_AGENT_ID, new Promise((resolve) => (resolveStep = resolve)));
    try {
      const stream = next(step);
      const calls: string[] = [];
      for await (const chunk of stream) {
        if (chunk.kind === "tool") calls.push(chunk.id);
        yield chunk;
      }
      const response = await stream.result;
      await limits;
      if (response.usage) await reportUsage($, step, response.usage, calls);
      return response;
    } finally {
      resolveStep();
    }
  });

  // A tool can start while its response is still streaming.
  on("tool.call", { tool: /^mcp__plugin_token-aware_token-aware__/ }, async (_, call, next) => {
    await inFlightSteps.get(call.agentId ?? MAIN_AGENT_ID);
    return next(call);
  });

  on("turn.complete", async ($, turn, next) => {
    if (turn.agentId) {
      for (const map of [reports, inFlightSteps]) map.delete(turn.agentId);
      return next(turn);
    }
    // A headless run prints its last result, which must be the answer. It compacts in its next turn.
    if (isInteractive) await sendEvents($);
    if ("focus" in phase) {
      // These run after the turn completes, so awaiting them here would deadlock.
      void $.command.run({ command: "compact", args: phase.focus });
      phase = { type: phase.type === "aborted" ? "continuing" : "idle" };
      if (phase.type === "continuing") void $.prompt.submit({ text: "Continue." });
      // A call that reaches the host after this hook has returned skips the mod's `prompt.submit` hook.
      // This round trip keeps the hook open until both calls have arrived.
      await $.session.id();
    }
    return next(turn);
  });

  // The host processes queued user input before the mod's prompt.
  on("prompt.submit", async (_, prompt, next) => {
    const isFromThisPlugin = prompt.origin.kind === "plugin" && prompt.origin.name === "token-aware";
    if (!isFromThisPlugin && phase.type === "continuing") phase = { type: "idle" };
    if (!isFromThisPlugin || phase.type === "continuing") return next(prompt);
    return { drop: "token-aware does not continue the turn, because a newer user input superseded it." };
  });

  on("session.load", async ($, load, next) => {
    phase = { type: "idle" };
    const result = await next(load);
    const rows = load.messages?.length ? await $.session.messages({ last: 16 }) : [];
    const ids = rows.map(({ uuid }) => uuid);
    await sendEvents($, load.messages ? [{ type: "rewound", at: Date.now(), ids }] : []);
    return result;
  });

  on("ui.render", { component: "SessionMode" }, (_, render, next) => {
    const modes = render.props.modes.concat(lastResponse?.footer ?? []);
    return next({ ...render, props: { ...render.props, modes } });
  });
}
