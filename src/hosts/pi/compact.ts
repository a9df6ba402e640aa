// Compaction with a focus. Pi accepts one only if the extension generates the summary, so this calls Pi's `compact`.

import {
  type CompactionEntryDraft,
  type CompactionResult,
  compact,
  type ExtensionAPI,
  type ExtensionContext,
  type FileOperations,
  findCutPoint,
  type SessionBeforeCompactEvent,
  SettingsManager,
  type TurnEndEvent,
} from "@earendil-works/pi-coding-agent";

type Preparation = SessionBeforeCompactEvent["preparation"];
type Entry = TurnEndEvent["context"]["contextEntries"][number];

/** Pi's `compact` accepts an aborted or empty response as a summary, which would discard the whole history. */
export async function generateSummary(
  preparation: Preparation,
  instructions: string,
  { model, modelRegistry, thinkingLevel }: ExtensionContext,
  signal: AbortSignal | undefined,
): Promise<CompactionResult> {
  if (!model) throw new Error("no model is selected");
  const streams: ReturnType<typeof modelRegistry.streamSimple>[] = [];
  // `modelRegistry` supplies the API key and the headers.
  const stream: typeof modelRegistry.streamSimple = (...request) => {
    const responseStream = modelRegistry.streamSimple(...request);
    streams.push(responseStream);
    return responseStream;
  };
  const result = await compact(preparation, model, undefined, undefined, instructions, signal, thinkingLevel, stream);
  signal?.throwIfAborted();
  for (const { content } of await Promise.all(streams.map((it) => it.result()))) {
    if (!content.some((block) => block.type === "text" && block.text.trim())) throw new Error("the summary is empty");
  }
  return result;
}

/** Implements a policy's `compact`. `ctx.compact()` would abort the run; an entry returned from `turn_end` does not. */
export async function buildCompactionEntry(
  focus: string,
  turn: TurnEndEvent,
  pi: ExtensionAPI,
  ctx: ExtensionContext,
): Promise<CompactionEntryDraft> {
  const settings = SettingsManager.inMemory(pi.getSettings()).getCompactionSettings(ctx.model);
  const projected = turn.context.contextEntries;
  const entries = projected.map(({ sourceEntry }) => sourceEntry);
  const getMessagesBefore = (index: number) =>
    projected
      .slice(0, index)
      .flatMap(({ messages }) => messages)
      .filter(({ role }) => role !== "system");
  const firstRecentIndex = findCutPoint(entries, 0, entries.length, settings.keepRecentTokens).firstKeptEntryIndex;
  const currentTurnIndex = entries.findIndex(({ id }) => id === turn.messageEntryId);
  const cutIndex =
    getMessagesBefore(firstRecentIndex).length > 0 ? Math.min(firstRecentIndex, currentTurnIndex) : currentTurnIndex;

  const preparation: Preparation = {
    firstKeptEntryId: entries[cutIndex]?.id ?? "",
    messagesToSummarize: getMessagesBefore(cutIndex),
    turnPrefixMessages: [],
    isSplitTurn: false,
    tokensBefore: ctx.getContextUsage()?.tokens ?? 0,
    fileOps: collectFileOperations(projected.slice(0, cutIndex)),
    settings,
  };
  const { summary, usage, firstKeptEntryId, details } = await generateSummary(preparation, focus, ctx, ctx.signal);
  return { type: "compaction", summary, usage, firstKeptEntryId, details };
}

/** Collects the file lists that Pi appends to a summary. Pi does not export its own implementation. */
function collectFileOperations(entries: Entry[]): FileOperations {
  const files: FileOperations = { read: new Set(), written: new Set(), edited: new Set() };
  const pathsByTool: Record<string, Set<string>> = { read: files.read, write: files.written, edit: files.edited };
  for (const { sourceEntry, messages } of entries) {
    const previousDetails = (sourceEntry.type === "compaction" && sourceEntry.details) as
      | Record<string, string[]>
      | undefined;
    for (const path of previousDetails?.readFiles ?? []) files.read.add(path);
    for (const path of previousDetails?.modifiedFiles ?? []) files.edited.add(path);
    for (const block of messages.flatMap((message) => (message.role === "assistant" ? message.content : []))) {
      if (block.type === "toolCall" && typeof block.arguments.path === "string") {
        pathsByTool[block.name]?.add(block.arguments.path);
      }
    }
  }
  return files;
}
