// Converts OpenCode's messages to events, and persists the extension's state in their metadata.

import type { AssistantMessage, CompactionPart, Message as Info, Part, TextPart, ToolPart } from "@opencode-ai/sdk";
import { manifest } from "../../drivers/extension/client.ts";
import type { Event, Tool } from "../../drivers/extension/protocol.ts";

export type Message = { info: Info; parts: Part[] };

/** The extension's metadata on a message. A fork copies it and a revert removes it, with the message. */
export interface StoredMetadata {
  /** The state after processing this message. */
  state: string;
  /** The notices that follow this message in every request. */
  notices: string[];
  /** The message's creation time. After an overflow OpenCode duplicates a prompt, and the copy must be ignored. */
  created: number;
}

type MetadataOwner = { metadata?: { [key: string]: unknown } };

const METADATA_KEY = "tokenAware";

/**
 * Finds the part that stores the metadata. Text that OpenCode adds for a single request follows the first text part.
 */
export function findStoragePart({ parts }: Message): ToolPart | TextPart | undefined {
  return parts.findLast((part) => part.type === "tool") ?? parts.find((part) => part.type === "text");
}

/** A tool part's `metadata` is sent to the model provider; `state.metadata` is not. */
function getMetadataOwner(part: ToolPart | TextPart): MetadataOwner {
  return part.type === "tool" ? (part.state as MetadataOwner) : part;
}

/** Another plugin may add a message to a request without the fields of a native OpenCode message. */
export function isNativeMessage({ info }: Message): boolean {
  return info.time !== undefined;
}

export function readMetadata(message: Message): StoredMetadata | undefined {
  const part = findStoragePart(message);
  const stored = part && (getMetadataOwner(part).metadata?.[METADATA_KEY] as StoredMetadata | undefined);
  return stored?.created === message.info.time.created ? stored : undefined;
}

export function writeMetadata(message: Message, state: string, notice: string | undefined): void {
  const part = findStoragePart(message);
  const notices = (readMetadata(message)?.notices ?? []).concat(notice ?? []);
  const stored: StoredMetadata = { state, notices, created: message.info.time.created };
  if (part) getMetadataOwner(part).metadata = { ...getMetadataOwner(part).metadata, [METADATA_KEY]: stored };
}

/** Returns `messages` with each stored notice inserted after its message, as a user message. */
export function insertNotices(messages: Message[], user: Info): Message[] {
  return messages.flatMap((message) => {
    if (!isNativeMessage(message)) return [message];
    const notices = (readMetadata(message)?.notices ?? []).map((text, index): Message => {
      const id = `${message.info.id}-${index}`;
      const part: Part = { id, sessionID: user.sessionID, messageID: id, type: "text", text, synthetic: true };
      return { info: { ...user, id, time: message.info.time } as Info, parts: [part] };
    });
    return [message, ...notices];
  });
}

/** Returns the successful calls of the extension's tools. */
export function getCompletedCalls({ parts }: Message): ToolPart[] {
  const tools = parts.filter((part) => part.type === "tool");
  return tools.filter(
    ({ tool, state }) => state.status === "completed" && manifest.tools.some((it) => it.name === tool),
  );
}

export function isResponse({ info }: Message): boolean {
  return info.role === "assistant" && !info.summary && getTokenCount(info) > 0;
}

export function isFinalAnswer(message: Message | undefined): boolean {
  return message !== undefined && isResponse(message) && message.parts.every(({ type }) => type !== "tool");
}

function getTokenCount({ tokens }: AssistantMessage): number {
  return (tokens as { total?: number }).total || tokens.input + tokens.output + tokens.cache.read + tokens.cache.write;
}

export function buildEvents(message: Message, history: Message[]): Event[] {
  const { info, parts } = message;
  if (info.role === "user") {
    const isUserInput = parts.some((part) => part.type === "file" || (part.type === "text" && !part.synthetic));
    return isUserInput ? [{ type: "prompt", at: info.time.created }] : [];
  }
  const at = info.time.completed ?? Date.now();
  if (info.summary) return buildCompactionEvents(info, history.slice(0, history.indexOf(message)), at);
  const finished = !info.error && parts.every((part) => part.type !== "tool");
  const tools = getCompletedCalls(message).map(({ tool, state }): Event => {
    return { type: "tool", at, name: tool as Tool, arguments: state.input, tokens: null };
  });
  const { input, output, reasoning, cache } = info.tokens;
  const usage = { input, cache_read: cache.read, cache_write: cache.write, output: output + reasoning };
  const turn: Event = { type: "turn", at, tokens: getTokenCount(info), finished, usage, cost: { response: info.cost } };
  // A failed request and a user's shell command are also stored as assistant messages.
  const isFromModel = getTokenCount(info) > 0 || (info.finish && !info.error);
  return [...(isFromModel ? [turn] : []), ...tools, ...parts.flatMap((part) => buildResultEvents(part, at))];
}

/** Whether `message` is a summary that ends a pending compaction, with or without an error. */
export function isFinishedSummary({ info }: Message): boolean {
  return info.role === "assistant" && info.summary === true && info.finish !== undefined;
}

/**
 * Applies OpenCode's rule for what a summary removes. `history` is every message before `summary`.
 *
 * A compaction that is resumed after a later prompt has that prompt as its parent. It then removes nothing, unless an
 * earlier attempt set `tail_start_id`.
 */
function buildCompactionEvents(summary: AssistantMessage, history: Message[], at: number): Event[] {
  const startIndex = history.findLastIndex((message) => isResponse(message) || isFinishedSummary(message)) + 1;
  const attempts = getCompactionParts(history.slice(startIndex));
  const applied =
    attempts.find(({ messageID }) => messageID === summary.parentID && !summary.error) ??
    attempts.findLast(({ tail_start_id }) => tail_start_id !== undefined);
  if (!summary.finish || !applied) return [];
  return [{ type: "compaction", at, tokensBefore: null, automatic: applied.auto, finished: !applied.auto }];
}

export function getCompactionParts(messages: Message[]): (CompactionPart & { tail_start_id?: string })[] {
  return messages.flatMap(({ parts }) => parts).filter((part) => part.type === "compaction");
}

function buildResultEvents(part: Part, at: number): Event[] {
  if (part.type !== "tool") return [];
  const completedState = part.state.status === "completed" ? part.state : undefined;
  const text = part.state.status === "error" ? part.state.error : (completedState?.output ?? "");
  const pictures = completedState?.attachments?.length ?? 0;
  return [{ type: "result", at, tool: part.tool, characters: text.length, pictures }];
}
