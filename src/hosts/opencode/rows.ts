// A session's messages as log rows for the program, and the marks on the text that a command has expanded to.

import type { Part, TextPart, ToolPart } from "@opencode-ai/sdk";
import { mayChangePins, pickKeys } from "../../drivers/extension/client.ts";
import { isResponse, type Message } from "./messages.ts";

/** Stores in `part` the `command` that the user typed, with its arguments. */
export function markCommandPart(part: TextPart, command: string): void {
  part.metadata = { ...part.metadata, tokenAwareCommand: command };
}

/** Marks and returns the parts of prompts whose text is a key of `commandByText`. */
export function markCommandParts(messages: Message[], commandByText: Map<string, string>): TextPart[] {
  const parts = messages.flatMap(({ info, parts }) => (info.role === "user" ? parts : []));
  return parts.flatMap((part) => {
    const command = part.type === "text" && commandByText.get(part.text);
    if (command) markCommandPart(part, command);
    return command ? [part] : [];
  });
}

/** Returns the messages after the last response in which the user may have changed the pins. */
export function findPinCommands(messages: Message[]): Message[] {
  const unanswered = messages.slice(messages.findLastIndex(isResponse) + 1);
  return unanswered.filter(({ parts }) => parts.some((part) => mayChangePins(getText(part))));
}

function getText(part: Part): string {
  if (part.type === "tool") return part.state.status === "completed" ? part.state.output : "";
  return part.type === "text" ? part.text : "";
}

/** Keeps the fields that `contents.rs` and `log.rs` read. */
export function buildRow({ info, parts }: Message): object {
  const isSummary = info.summary === true;
  const stripPart = (part: Part) => {
    const fields = pickKeys(part, "type", "auto", "tail_start_id", "synthetic", "ignored", "tool", "callID");
    if (part.type === "tool") return { ...fields, state: stripToolState(part) };
    if (part.type !== "text") return fields;
    const text = (info.role === "user" && !part.synthetic) || isSummary ? part.text : undefined;
    return { ...fields, text, metadata: stripMetadata(part.metadata) };
  };
  const fields = pickKeys(info, "id", "parentID", "role", "time", "tokens", "finish", "error");
  return { info: { ...fields, summary: isSummary }, parts: parts.map(stripPart) };
}

function stripToolState(part: ToolPart): object {
  const { tool, state } = part;
  return {
    status: state.status,
    input: tool === "token_watch" ? state.input : pickKeys(state.input, "filePath", "questions"),
    output: mayChangePins(getText(part)) ? getText(part) : undefined,
    metadata: stripMetadata("metadata" in state ? state.metadata : undefined),
  };
}

function stripMetadata(metadata: Record<string, unknown> | undefined): object {
  const { tokenAware, files } = metadata ?? {};
  return {
    ...pickKeys(metadata, "tokenAwareCommand", "answers"),
    tokenAware: tokenAware ? pickKeys(tokenAware, "notices", "created") : undefined,
    files: Array.isArray(files) ? files.map((file) => pickKeys(file, "filePath", "movePath")) : undefined,
  };
}
