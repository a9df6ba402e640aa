// The extension's entries in Pi's session: the stored state, and notices for the model.

import type {
  CompactionEntry,
  ExtensionAPI,
  ExtensionContext,
  SessionEntry,
  SessionMessageEntry,
  TurnEndEvent,
} from "@earendil-works/pi-coding-agent";
import type { Event, Notice, Saved, SessionInfo } from "../../drivers/extension/protocol.ts";

export const EXTENSION_KEY = "token-aware";

/** `insertedText` is a notice that came up after Pi's last opportunity to store a message before a request. */
export type StateEntry = Saved & { insertedText?: string };

type Message = TurnEndEvent["message"];
type Branch = { saved?: Saved; compactions: CompactionEntry[]; unreported?: SessionMessageEntry };

/**
 * Returns the latest state on the current branch, and what follows it. `unreported` is a response with no state
 * after it: the run was aborted during its tool calls, or `/tree` rewound to it.
 */
export function readBranch({ sessionManager }: ExtensionContext): Branch {
  const branch: Branch = { compactions: [] };
  let steeringText: unknown;
  for (let entry = sessionManager.getLeafEntry(); entry; entry = sessionManager.getEntry(entry.parentId ?? "")) {
    if (entry.type === "compaction") branch.compactions.unshift(entry);
    if (entry.type === "message" && isResponse(entry)) branch.unreported ??= entry;
    if (!("customType" in entry) || entry.customType !== EXTENSION_KEY) continue;
    const saved = (entry.type === "custom" ? entry.data : entry.details) as Saved | undefined;
    if (saved?.notice && saved.notice.text === steeringText) return { ...branch, saved: { state: saved.notice.state } };
    if (saved) return { ...branch, saved };
    steeringText = getNoticeText(entry);
  }
  return branch;
}

function isResponse(entry: SessionEntry): boolean {
  if (entry.type !== "message" || entry.message.role !== "assistant") return false;
  return entry.message.stopReason === "toolUse" || entry.message.stopReason === "stop";
}

function getNoticeText(entry: SessionEntry): string | undefined {
  if (!("customType" in entry) || entry.customType !== EXTENSION_KEY) return;
  return entry.type === "custom" ? (entry.data as StateEntry).insertedText : String(entry.content);
}

/** The message includes the state that marks the notice as delivered, so a rewind cannot separate the two. */
export function buildNoticeMessage({ text, state }: Notice) {
  return { customType: EXTENSION_KEY, content: text, display: true, details: { state } satisfies Saved };
}

/** Inserts each `insertedText` into `messages`, before the first message that follows its entry in the session. */
export function insertNotices(messages: Message[], { sessionManager }: ExtensionContext): void {
  const indices = new Map(messages.map(({ role, timestamp }, index) => [role + timestamp, index]));
  let index = messages.length;
  for (const { sourceEntry, messages: projected } of sessionManager.buildSessionProjection().entries.toReversed()) {
    index = (projected[0] && indices.get(projected[0].role + projected[0].timestamp)) ?? index;
    const content = sourceEntry.type === "custom" && getNoticeText(sourceEntry);
    if (!content) continue;
    const timestamp = Date.parse(sourceEntry.timestamp);
    messages.splice(index, 0, { role: "custom", customType: EXTENSION_KEY, content, display: true, timestamp });
  }
}

/** Whether a compaction is newer than the last response. It reads only the entries after that response. */
export function endsInCompaction({ sessionManager }: ExtensionContext): boolean {
  let entry = sessionManager.getLeafEntry();
  while (entry && entry.type !== "compaction" && !isResponse(entry))
    entry = sessionManager.getEntry(entry.parentId ?? "");
  return entry?.type === "compaction";
}

/** `tokens` includes Pi's estimate for the turn's tool results, so the result events precede the turn event. */
export function buildTurnEvents({ message, toolResults }: TurnEndEvent, tokens: number | null): Event[] {
  const at = Date.now();
  const results = toolResults.map(({ toolName, content }): Event => {
    const characters = content.reduce((sum, block) => sum + (block.type === "text" ? block.text.length : 0), 0);
    const pictures = content.filter(({ type }) => type !== "text").length;
    return { type: "result", at, tool: toolName, characters, pictures };
  });
  return [...results, buildTurnEvent(message, at, tokens, results.length === 0)];
}

export function buildTurnEvent(message: Message, at: number, tokens: number | null, finished: boolean): Event {
  const { input, cacheRead, cacheWrite, output, cost } = (message.role === "assistant" && message.usage) || {};
  const usage = { input, cache_read: cacheRead, cache_write: cacheWrite, output };
  return { type: "turn", at, tokens, finished, usage, cost: { response: cost?.total || 0 } };
}

export function buildSessionInfo(
  pi: ExtensionAPI,
  { sessionManager, cwd, model, hasUI }: ExtensionContext,
  window?: number,
): SessionInfo {
  return {
    id: sessionManager.getSessionId(),
    name: pi.getSessionName(),
    file: sessionManager.getSessionFile(),
    cwd,
    unattended: !hasUI,
    provider: model?.provider,
    model: model?.id,
    modelName: model?.name,
    window: window ?? model?.contextWindow,
    settings: pi.getSettings().compaction,
  };
}
