// The active branch as log rows for the program, and the origin of prompts, which Pi does not log.

import type { ExtensionAPI, ExtensionContext, InputEvent, SessionEntry } from "@earendil-works/pi-coding-agent";
import { mayChangePins, pickKeys } from "../../drivers/extension/client.ts";

const INPUT_KEY = "token-aware-input";

type Content = string | readonly { type: string; text?: string }[];

function joinTexts(content: Content): string {
  return typeof content === "string" ? content : content.flatMap(({ text }) => text ?? []).join("\n");
}

/** Records the prompts that were not typed as they are logged: an extension sent them, or a template expanded. */
export class PromptOrigins {
  /** The inputs that have not become a message yet. */
  private inputs: InputEvent[] = [];
  /** What the user typed for each such message, until that is stored in the session. */
  private readonly unstored = new Map<object, { typed: string | undefined; isPinLike: boolean }>();

  addInput(input: InputEvent): void {
    // An idle session has no queue, so earlier inputs were handled or withdrawn.
    this.inputs = input.streamingBehavior ? [...this.inputs, input] : [input];
  }

  /** Pi can append notes about images to the text. A message that matches no input was expanded or transformed. */
  matchMessage(message: { content: Content }): void {
    const text = joinTexts(message.content);
    const unchanged = this.inputs.find((it) => text === it.text || text.startsWith(`${it.text}\n\n`));
    const input = unchanged ?? this.inputs.find((it) => it.text.startsWith("/")) ?? this.inputs[0];
    this.inputs = this.inputs.filter((it) => it !== input);
    if (!input || (unchanged && input.source !== "extension")) return;
    const typed = input.source === "extension" ? undefined : input.text;
    this.unstored.set(message, { typed, isPinLike: mayChangePins(text) });
  }

  /** Without `storesAll`, stores only what would otherwise become a pin in a resumed session. */
  storeOrigins(pi: ExtensionAPI, ctx: ExtensionContext, storesAll: boolean): void {
    if (![...this.unstored.values()].some(({ isPinLike }) => storesAll || isPinLike)) return;
    for (const { message, data } of this.listUnstored(ctx.sessionManager.getBranch())) {
      pi.appendEntry(INPUT_KEY, data);
      this.unstored.delete(message);
    }
  }

  buildRows({ sessionManager }: ExtensionContext): object[] {
    const branch = sessionManager.getBranch();
    const unstored = this.listUnstored(branch).map(({ data }) => ({ type: "custom", customType: INPUT_KEY, data }));
    // A rewind can keep a prompt and abandon the later entry with its origin, so those of all branches are sent.
    const stored = sessionManager.getEntries().filter((it) => it.type === "custom" && it.customType === INPUT_KEY);
    return [...branch.map(stripEntry), ...stored.map((it) => pickKeys(it, "type", "customType", "data")), ...unstored];
  }

  /** Returns the entries since the last request in which the user may have changed the pins. */
  findPinCommands(ctx: ExtensionContext): SessionEntry[] {
    const { sessionManager } = ctx;
    const commands: SessionEntry[] = [];
    for (let entry = sessionManager.getLeafEntry(); entry; entry = sessionManager.getEntry(entry.parentId ?? "")) {
      if (entry.type !== "message" || this.unstored.has(entry.message)) continue;
      const { message } = entry;
      if (message.role === "assistant") break;
      const text = message.role === "user" ? joinTexts(message.content) : "output" in message ? message.output : "";
      if (mayChangePins(text)) commands.unshift(entry);
    }
    return commands;
  }

  private listUnstored(branch: SessionEntry[]) {
    return branch.flatMap((entry) => {
      const origin = entry.type === "message" && this.unstored.get(entry.message);
      return origin ? [{ message: entry.message, data: { entryId: entry.id, typed: origin.typed } }] : [];
    });
  }
}

/** Keeps the fields that `contents.rs` and `log.rs` read. */
function stripEntry(entry: SessionEntry): object {
  const row = pickKeys(entry, "type", "id", "parentId", "customType", "summary", "firstKeptEntryId");
  if (entry.type === "custom") return { ...row, data: pickKeys(entry.data as object, "insertedText") };
  if (entry.type === "custom_message") return { ...row, content: joinTexts(entry.content) };
  if (entry.type !== "message") return row;

  const { message } = entry;
  const fields = pickKeys(message, "role", "usage", "stopReason", "toolName", "toolCallId", "isError");
  if (message.role === "user") Object.assign(fields, { content: joinTexts(message.content) });
  if (message.role === "assistant")
    Object.assign(fields, { content: message.content.filter((block) => block.type === "toolCall").map(stripCall) });
  if (message.role === "toolResult" && message.nestedCalls)
    Object.assign(fields, { nestedCalls: { calls: message.nestedCalls.calls.map(stripCall) } });
  if (message.role === "bashExecution" && mayChangePins(message.output))
    Object.assign(fields, pickKeys(message, "output", "excludeFromContext"));
  return { ...row, message: fields };
}

function stripCall(call: { name: string; arguments?: object }): object {
  const kept = call.name === "token_watch" ? call.arguments : pickKeys(call.arguments, "path");
  return { ...pickKeys(call, "id", "name", "status"), arguments: kept };
}
