// One OpenCode session or subagent: synchronizes the watch state with its messages.

import type { PluginInput } from "@opencode-ai/plugin";
import type { Part, UserMessage } from "@opencode-ai/sdk";
import { Client, type ShowMessage } from "../../drivers/extension/client.ts";
import type { Answer, Event, Request, Response, SessionInfo, Tool } from "../../drivers/extension/protocol.ts";
import {
  buildEvents,
  findStoragePart,
  getCompactionParts,
  getCompletedCalls,
  isFinalAnswer,
  isFinishedSummary,
  isResponse,
  type Message,
  readMetadata,
  writeMetadata,
} from "./messages.ts";
import { buildRow, findPinCommands, markCommandParts } from "./rows.ts";

export interface HostContext {
  api: PluginInput["client"];
  directory: string;
  /** The `compaction` section of the user's settings. */
  compaction?: unknown;
  isHeadless: boolean;
  showMessage: ShowMessage;
}

/** The part of a session's runtime state that is not derivable from its messages. */
type Phase =
  | { type: "running" }
  // An empty prompt keeps a headless run alive until the policy has processed the final answer.
  | { type: "keepAlive" }
  // The policy requested a compaction. In mid-run it starts one request late, when the agent may have finished.
  | { type: "compactionRequested"; focus: string; isMidRun: boolean }
  // The summary request gets no notices. A halt waits for it, or the compaction would stay pending.
  | { type: "summaryPending" | "summarySent"; isHalted: boolean; suppressAutoContinue: boolean };

interface SyncOptions {
  /** The messages of the pending model request. A notice can be delivered only when this is set. */
  request?: Message[];
  /** `request` is sent only if the policy wakes the agent. */
  onlyIfWoken?: boolean;
  /** OpenCode is about to compact. */
  compacting?: boolean;
}

/** The plugin's client has no method for saving a part, so this uses its underlying HTTP client. */
type Transport = { _client: { patch(options: { url: string; body: Part; throwOnError: true }): Promise<unknown> } };

/** Enough for a turn, a compaction and a prompt. */
const INITIAL_MESSAGE_LIMIT = 8;

export class Session {
  phase: Phase = { type: "running" };
  dialogOpenedAt: number | undefined;
  /** The program's last response. */
  lastResponse: Response | undefined;
  /** The latest prompt. A turn that the extension starts must use its agent and model. */
  prompt: UserMessage | undefined;
  /** Whether the last sync ended in a final answer. False for a subagent, whose parent gets its last message. */
  hasFinished = false;
  /** Events that need no response, batched with the next call. */
  readonly pendingEvents: Event[] = [];
  /** The command that expanded to each text, until the session stores origins. */
  readonly commandByText = new Map<string, string>();

  private readonly host: HostContext;
  readonly id: string;
  private readonly client = new Client("opencode");
  private info: SessionInfo | undefined;
  private state: string | undefined;

  constructor(host: HostContext, id: string) {
    this.host = host;
    this.id = id;
  }

  /** Reports the messages after the stored state, and stores the new state in the latest message. */
  async syncMessages({ request, onlyIfWoken, compacting }: SyncOptions = {}): Promise<Response | undefined> {
    const result = await this.client.runSerialized(this.host.showMessage, async () => {
      const recentMessages = await this.fetchRecentMessages();
      const messages = recentMessages.slice(0, recentMessages.findLastIndex(findStoragePart) + 1);
      const unprocessed = getUnprocessedMessages(messages);
      this.prompt = recentMessages.map(({ info }) => info).findLast((info) => info.role === "user") ?? this.prompt;
      this.state = messages.map(readMetadata).findLast(Boolean)?.state;

      const events = [
        ...this.pendingEvents.splice(0),
        ...unprocessed.flatMap((message) => buildEvents(message, messages)),
      ];
      if (compacting) {
        const automatic = getCompactionParts(recentMessages).at(-1)?.auto ?? true;
        events.push({ type: "compacting", at: Date.now(), automatic, requestFollows: false });
      }
      for (const message of findPinCommands(unprocessed))
        events.push({ type: "pin_command", at: Date.now(), rowIndex: messages.indexOf(message) });
      markCommandParts(messages, this.commandByText);
      const rows = needsHistory(unprocessed) ? messages.map(buildRow) : [];
      const session = await this.getSessionInfo();
      const response = await this.sendRequest({ session, state: this.state, events, rows });
      this.hasFinished = isFinalAnswer(messages.at(-1)) && !this.info?.parent;

      const changedParts = new Set<Part | undefined>();
      // `request` has its own message copies. Update them in place, to preserve other plugins' changes.
      const copies = (request ?? []).filter(({ info }) => messages.some((message) => message.info.id === info.id));

      // A tool runs before its response's token count is known, so its output is final only here.
      for (const [index, part] of unprocessed.flatMap(getCompletedCalls).entries()) {
        const output = Object.values(response.answers[index] ?? {}).join();
        const copy = copies.flatMap(getCompletedCalls).find(({ id }) => id === part.id);
        for (const call of [part, copy]) Object.assign(call?.state ?? {}, { output });
        changedParts.add(part);
      }
      const latestMessage = messages.at(-1);
      if (response.saved && latestMessage) {
        const isSent = request && !response.halt && (response.wake || !onlyIfWoken);
        const notice = isSent ? response.saved.notice : undefined;
        this.state = (notice ?? response.saved).state;
        const copy = copies.find(({ info }) => info.id === latestMessage.info.id);
        for (const message of [latestMessage].concat(copy ?? [])) writeMetadata(message, this.state, notice?.text);
        changedParts.add(findStoragePart(latestMessage));
      }
      for (const part of changedParts) if (part) await this.savePart(part);
      if (response.storesOrigins && this.commandByText.size > 0) await this.storeCommands();
      return response;
    });
    return result instanceof Error ? undefined : result;
  }

  /** Dry-runs a tool call. It takes effect at the next `syncMessages`, if OpenCode completed it. */
  dryRunCall(name: Tool, args: unknown): Promise<Answer | undefined | Error> {
    return this.client.runSerialized(this.host.showMessage, async () => {
      const events: Event[] = [{ type: "tool", at: Date.now(), name, arguments: args, tokens: null }];
      const request = { session: await this.getSessionInfo(), state: this.state, events, trial: true };
      return (await this.client.sendRequest(request, this.host.showMessage)).answers[0];
    });
  }

  /** Reports the end of the session to coordinators. OpenCode's API no longer responds at that point. */
  async reportEnd(): Promise<void> {
    await this.client.runSerialized(this.host.showMessage, async () => {
      if (!this.lastResponse?.publishing || !this.info) return;
      await this.sendRequest({ session: this.info, state: this.state, events: [{ type: "end", at: Date.now() }] });
    });
  }

  private async sendRequest(request: Request): Promise<Response> {
    this.lastResponse = await this.client.sendRequest(request, this.host.showMessage);
    return this.lastResponse;
  }

  /** Fetches from OpenCode's store, because another plugin may have modified the copies in a request. */
  private async fetchRecentMessages(): Promise<Message[]> {
    const mayHaveState = this.state !== undefined || this.lastResponse === undefined;
    for (let limit = INITIAL_MESSAGE_LIMIT; ; limit *= 8) {
      const options = { path: { id: this.id }, query: { limit }, throwOnError: true } as const;
      const { data } = await this.host.api.session.messages(options);
      const isSufficient = !needsHistory(getUnprocessedMessages(data));
      if (data.length < limit || (isSufficient && (!mayHaveState || data.some(readMetadata)))) return data;
    }
  }

  private async storeCommands(): Promise<void> {
    const { data } = await this.host.api.session.messages({ path: { id: this.id }, throwOnError: true });
    for (const part of markCommandParts(data, this.commandByText)) await this.savePart(part);
    this.commandByText.clear();
  }

  private async savePart(part: Part): Promise<void> {
    const url = `/session/${part.sessionID}/message/${part.messageID}/part/${part.id}`;
    await (this.host.api as unknown as Transport)._client.patch({ url, body: part, throwOnError: true });
  }

  private async getSessionInfo(): Promise<SessionInfo> {
    const { api, directory, compaction } = this.host;
    const { providerID, modelID } = this.prompt?.model ?? {};
    const agentType = this.prompt?.agent;
    if (this.info && this.info.provider === providerID && this.info.model === modelID)
      return { ...this.info, agentType };

    const [session, catalogue] = await Promise.all([
      api.session.get({ path: { id: this.id }, throwOnError: true }),
      api.config.providers({ throwOnError: true }),
    ]);
    const model = catalogue.data.providers.find(({ id }) => id === providerID)?.models[modelID ?? ""];
    this.info = {
      id: this.id,
      cwd: directory,
      parent: session.data.parentID,
      agentType,
      unattended: this.host.isHeadless,
      provider: providerID,
      model: modelID,
      modelName: model?.name,
      window: model?.limit.context,
      settings: { limit: model?.limit, compaction },
    };
    return this.info;
  }
}

/** What a summary removed, and which pins exist, depends on messages of any age. */
function needsHistory(unprocessed: Message[]): boolean {
  return unprocessed.some(isFinishedSummary) || findPinCommands(unprocessed).length > 0;
}

/** Returns the messages after the latest stored state or, if there is none, from the latest response on. */
function getUnprocessedMessages(messages: Message[]): Message[] {
  const storedIndex = messages.findLastIndex(readMetadata);
  if (storedIndex >= 0) return messages.slice(storedIndex + 1);
  // If the program was unavailable when `token_watch` was called, that call is still unprocessed.
  const watchCallIndex = messages.findLastIndex((message) =>
    getCompletedCalls(message).some(({ tool }) => tool === "token_watch"),
  );
  return messages.slice(Math.max(watchCallIndex >= 0 ? watchCallIndex : messages.findLastIndex(isResponse), 0));
}
