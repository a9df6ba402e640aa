// token-aware for Pi: forwards events to the program and applies its responses.

import type { BoundaryState, ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { Client, manifest, type ShowMessage, unwrapReply } from "../../drivers/extension/client.ts";
import type { Event, Response } from "../../drivers/extension/protocol.ts";
import { createToolRenderers, renderNotice } from "./display.ts";
import { PromptOrigins } from "./rows.ts";
import {
  buildNoticeMessage,
  buildSessionInfo,
  buildTurnEvent,
  buildTurnEvents,
  EXTENSION_KEY,
  endsInCompaction,
  insertNotices,
  readBranch,
  type StateEntry,
} from "./session.ts";

type CallOptions = { event?: Event | Event[]; window?: number | undefined; finished?: boolean };

/** `focus` is set if the policy requested a compaction, which runs at the end of the turn. */
type Phase = { type: "idle" | "betweenTurns" } | { type: "inTurn"; focus?: string };

function createNotifier(ctx: ExtensionContext): ShowMessage {
  return (text, level) => (ctx.hasUI ? ctx.ui.notify(text, level) : console.error(text));
}

/** Shows nothing if the user aborted `signal`. */
function showWarning(ctx: ExtensionContext, text: string, cause: unknown, signal: AbortSignal | undefined): void {
  if (!signal?.aborted) createNotifier(ctx)(`token-aware: ${text}: ${(cause as Error).message}`, "warning");
}

export default function (pi: ExtensionAPI): void {
  const client = new Client("pi");
  let hasCalledProgram = false;
  let active = false;
  let publishing = false;
  let storesOrigins = false;
  let phase: Phase = { type: "idle" };
  let dialogOpenedAt = 0;
  /** Whether each compaction that fired an event was automatic, by entry id. */
  const automaticById = new Map<string, boolean>();
  /** Events that need no response, batched with the next call. */
  const pendingEvents: Event[] = [];
  const origins = new PromptOrigins();

  async function sendEvents(ctx: ExtensionContext, { event, window, finished = false }: CallOptions) {
    const { saved, compactions } = readBranch(ctx);
    const compactionEvents = compactions.map(({ id, timestamp, tokensBefore }): Event => {
      const automatic = automaticById.get(id) ?? null;
      return { type: "compaction", at: Date.parse(timestamp), tokensBefore, automatic, finished };
    });
    const sentCount = pendingEvents.length;
    const events = [...compactionEvents, ...pendingEvents].sort((a, b) => a.at - b.at).concat(event ?? []);
    const needsRows = events.some(({ type }) => type === "compaction" || type === "pin_command");
    const rows = needsRows ? origins.buildRows(ctx) : [];
    // Treat a stored state as an active watch until the program reports otherwise.
    active ||= saved !== undefined;
    const response = await client.sendRequest(
      { session: buildSessionInfo(pi, ctx, window), state: saved?.state, events, rows },
      createNotifier(ctx),
    );
    pendingEvents.splice(0, sentCount);
    ({ active, publishing, storesOrigins } = response);
    if (response.saved) pi.appendEntry(EXTENSION_KEY, response.saved);
    Object.assign(process.env, response.env);
    ctx.ui.setStatus(EXTENSION_KEY, response.footer ?? undefined);
    if (phase.type === "inTurn" && response.compact !== null) phase.focus = response.compact;
    if (response.halt) ctx.abort();
    return response;
  }

  function callProgram(ctx: ExtensionContext, options: CallOptions = {}): Promise<Response | Error> {
    hasCalledProgram = true;
    return client.runSerialized(createNotifier(ctx), () => sendEvents(ctx, options));
  }

  /** Scans the session for compactions, because one by another extension fires no event. */
  async function syncCompactions(ctx: ExtensionContext, options: CallOptions = {}): Promise<boolean> {
    await client.waitUntilIdle();
    if (!(active || endsInCompaction(ctx)) || readBranch(ctx).compactions.length === 0) return false;
    const response = await callProgram(ctx, options);
    return !(response instanceof Error) && response.wake;
  }

  async function confirmPinCommands(ctx: ExtensionContext): Promise<void> {
    const event = origins.findPinCommands(ctx).map((entry): Event => {
      return { type: "pin_command", at: Date.now(), rowIndex: ctx.sessionManager.getBranch().indexOf(entry) };
    });
    if (event.length > 0) await callProgram(ctx, { event });
  }

  function enqueueUnreportedTurn(ctx: ExtensionContext): void {
    const { unreported, compactions } = active ? readBranch(ctx) : {};
    if (!unreported || compactions?.length) return;
    const tokens = ctx.getContextUsage()?.tokens ?? null;
    pendingEvents.push(buildTurnEvent(unreported.message, Date.parse(unreported.timestamp), tokens, false));
  }

  function getPendingNotice(ctx: ExtensionContext) {
    return active && readBranch(ctx).saved?.notice;
  }

  function deliverAtBoundary(boundary: BoundaryState, ctx: ExtensionContext, wake: boolean) {
    const notice = getPendingNotice(ctx);
    if (!notice) return;
    // Insert the notice first, so that a compaction by another extension is ordered after it.
    const entries = [{ type: "custom_message", ...buildNoticeMessage(notice) } as const, ...boundary.entries];
    return { entries, continue: boundary.continue || wake };
  }

  /** Pi dequeues one message at a time, so this must not delay a user message. It has no state, which could go stale. */
  function enqueueSteeringNotice(ctx: ExtensionContext): void {
    const notice = phase.type !== "inTurn" && !ctx.hasPendingMessages() && getPendingNotice(ctx);
    if (notice) pi.sendMessage({ ...buildNoticeMessage(notice), details: undefined }, { deliverAs: "steer" });
  }

  pi.registerMessageRenderer(EXTENSION_KEY, ({ content }, _, theme) => renderNotice(content, theme));
  pi.registerEntryRenderer<StateEntry>(EXTENSION_KEY, ({ data }, _, theme) => renderNotice(data?.insertedText, theme));

  for (const tool of manifest.tools) {
    pi.registerTool({
      ...tool,
      ...createToolRenderers(tool.name),
      label: tool.name,
      // Wrap the arguments to skip Pi's validation, so that the program validates them as on every host.
      prepareArguments: (raw) => ({ raw }),
      async execute(_id, params, _signal, _onUpdate, ctx) {
        const { tokens = null, contextWindow } = ctx.getContextUsage() ?? {};
        const raw = (params as { raw?: unknown }).raw ?? null;
        const event: Event = { type: "tool", at: Date.now(), name: tool.name, arguments: raw, tokens };
        const response = await callProgram(ctx, { event, window: contextWindow });
        if (response instanceof Error) throw response;
        return { content: [{ type: "text", text: unwrapReply(response.answers[0]) }], details: undefined };
      },
    });
  }

  // Startup never blocks on the program, and runs it only to restore a stored watch's footer.
  pi.on("session_start", (_event, ctx) => void (readBranch(ctx).saved && callProgram(ctx)));
  // A call stores its result at the leaf, so it must finish on the branch from which it read its state.
  pi.on("session_before_tree", () => client.waitUntilIdle());
  pi.on("session_tree", async (_event, ctx) => {
    pendingEvents.length = 0;
    await callProgram(ctx);
  });
  pi.on("model_select", async (_event, ctx) => void (await callProgram(ctx)));

  pi.on("session_shutdown", async (event, ctx) => {
    await client.waitUntilIdle();
    if (publishing && event.reason !== "reload") await callProgram(ctx, { event: { type: "end", at: Date.now() } });
  });

  pi.on("ui_prompt_start", () => {
    dialogOpenedAt = Date.now();
  });
  pi.on("ui_prompt_end", (_event, ctx) => {
    if (active && !ctx.isIdle()) pendingEvents.push({ type: "dialog", at: Date.now(), openedAt: dialogOpenedAt });
  });

  pi.on("input", (event) => origins.addInput(event));
  pi.on("message_end", ({ message }) => void (message.role === "user" && origins.matchMessage(message)));

  pi.on("before_agent_start", async (event, ctx) => {
    if (!hasCalledProgram) await callProgram(ctx);
    enqueueUnreportedTurn(ctx);
    await syncCompactions(ctx);
    const isWakePrompt = event.messageType === "custom" && event.message.customType === EXTENSION_KEY;
    if (active && !isWakePrompt) pendingEvents.push({ type: "prompt", at: Date.now() });
    const notice = !isWakePrompt && getPendingNotice(ctx);
    if (notice) pi.sendMessage(buildNoticeMessage(notice), { triggerTurn: false });
  });

  pi.on("turn_start", () => {
    phase = { type: "inTurn" };
  });

  // The last hook before a request. Pi does not persist a message added here, so its text is stored with the state.
  pi.on("context", async ({ messages }, ctx) => {
    if (pendingEvents.some(({ type }) => type === "turn")) await callProgram(ctx);
    await syncCompactions(ctx);
    await confirmPinCommands(ctx);
    origins.storeOrigins(pi, ctx, storesOrigins);
    const notice = getPendingNotice(ctx);
    if (notice) pi.appendEntry<StateEntry>(EXTENSION_KEY, { state: notice.state, insertedText: notice.text });
    insertNotices(messages, ctx);
  });

  pi.on("turn_end", async (turn, ctx) => {
    const [endedPhase, finished] = [phase, turn.toolResults.length === 0];
    phase = { type: turn.outcome === "completed" && !finished ? "betweenTurns" : "idle" };
    if (!active || turn.outcome !== "completed") return;
    const usage = ctx.getContextUsage();
    const event = buildTurnEvents(turn, usage?.tokens ?? null);
    const response = await callProgram(ctx, { event, window: usage?.contextWindow });
    if (response instanceof Error || response.halt) return;
    // After a final answer the notice stays pending: `pi -p` prints nothing unless the answer is the last message.
    const isEndOfRun = finished && !response.wake && !ctx.hasPendingMessages();
    const result = isEndOfRun ? undefined : deliverAtBoundary(turn, ctx, response.wake);
    const focus = response.compact ?? (endedPhase.type === "inTurn" ? endedPhase.focus : undefined);
    if (focus === undefined) return result;
    try {
      const entry = await (await import("./compact.ts")).buildCompactionEntry(focus, turn, pi, ctx);
      return { ...result, entries: [...(result?.entries ?? turn.entries), entry] };
    } catch (cause) {
      showWarning(ctx, "the policy's `compact` failed", cause, ctx.signal);
      return result;
    }
  });

  pi.on("agent_before_settle", async (boundary, ctx) => {
    if (await syncCompactions(ctx, { finished: true })) return deliverAtBoundary(boundary, ctx, true);
  });

  pi.on("agent_end", () => {
    phase = { type: "idle" };
  });

  pi.on("session_before_compact", async ({ reason, preparation, customInstructions, signal }, ctx) => {
    if (!active) return;
    enqueueUnreportedTurn(ctx);
    const requestFollows = phase.type !== "idle" && reason === "threshold";
    const event: Event = { type: "compacting", at: Date.now(), automatic: reason !== "manual", requestFollows };
    const response = await callProgram(ctx, { event });
    if (response instanceof Error) return;
    if (response.hold) {
      enqueueSteeringNotice(ctx);
      return { cancel: true };
    }
    if (response.focus.length === 0) return;
    try {
      const instructions = [customInstructions ?? [], response.focus].flat().join("\n");
      const { generateSummary } = await import("./compact.ts");
      return { compaction: await generateSummary(preparation, instructions, ctx, signal) };
    } catch (cause) {
      showWarning(ctx, "Pi compacts without the policy's `focus`", cause, signal);
    }
  });

  pi.on("session_compact", async ({ compactionEntry, reason, willRetry }, ctx) => {
    const automatic = reason !== "manual";
    automaticById.set(compactionEntry.id, automatic);
    if (automatic && (phase.type !== "idle" || willRetry)) {
      await syncCompactions(ctx);
      return enqueueSteeringNotice(ctx);
    }
    const notice = !automatic && (await syncCompactions(ctx, { finished: true })) && getPendingNotice(ctx);
    if (notice) pi.sendMessage(buildNoticeMessage(notice), { triggerTurn: true });
  });
}
