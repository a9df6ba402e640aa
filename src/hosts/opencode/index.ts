// token-aware for OpenCode: forwards events to the program and applies its responses.
//
// An exception in a hook would abort the run, so every call goes through `Session`, which never throws.

import type { Hooks, Plugin, ToolDefinition } from "@opencode-ai/plugin";
import { manifest, mayChangePins, unwrapReply } from "../../drivers/extension/client.ts";
import type { Response } from "../../drivers/extension/protocol.ts";
import {
  getCompletedCalls,
  insertNotices,
  isFinalAnswer,
  isNativeMessage,
  isResponse,
  type Message,
} from "./messages.ts";
import { markCommandPart } from "./rows.ts";
import { type HostContext, Session } from "./session.ts";

/** `opencode run` shows no toasts, and exits as soon as the session is idle. */
const HEADLESS = process.argv.includes("run");

export const TokenAware: Plugin = async ({ client: api, directory }): Promise<Hooks> => {
  const sessions = new Map<string, Session>();
  const host: HostContext = {
    api,
    directory,
    isHeadless: HEADLESS,
    showMessage(message, variant) {
      if (HEADLESS) console.error(message);
      else api.tui.showToast({ body: { message, variant } }).catch(() => {});
    },
  };

  function getSession(id: string): Session {
    const session = sessions.get(id) ?? new Session(host, id);
    sessions.set(id, session);
    return session;
  }

  /** OpenCode sends the model nothing for this prompt. Without `agent`, it would exit plan mode. */
  function buildEmptyPrompt({ id, prompt }: Session, noReply: boolean) {
    const { agent, model, variant, system } = { variant: undefined, ...prompt };
    const parts = [{ type: "text" as const, text: "", synthetic: true }];
    const body = { agent, model, variant, system, noReply, parts };
    return { path: { id }, body };
  }

  /** Awaiting the compaction inside a hook would deadlock. With `auto`, the run continues afterwards. */
  function startCompaction(session: Session, { compact: focus, wake }: Response, isMidRun: boolean): void {
    const model = session.prompt?.model;
    if (focus === null || !model || session.phase.type === "compactionRequested") return;
    session.phase = { type: "compactionRequested", focus, isMidRun };
    const body = { providerID: model.providerID, modelID: model.modelID, auto: isMidRun || wake };
    api.session.summarize({ path: { id: session.id }, body }).catch(() => {});
  }

  async function prepareRequest(session: Session, messages: Message[]): Promise<void> {
    const { phase } = session;
    const onlyIfWoken = phase.type === "keepAlive" && isFinalAnswer(messages.findLast(isResponse));
    const isHalted = phase.type === "summarySent" && phase.isHalted;
    if (phase.type === "compactionRequested") phase.isMidRun = true;
    else if (!isHalted) session.phase = { type: "running" };
    // With no active watch, the program runs only on a prompt, on a call of its tools, or after a subagent.
    const latestMessage = messages.at(-1);
    const hasRunSubagent = latestMessage?.parts.some((part) => part.type === "tool" && part.tool === "task");
    const hasNewEvents =
      latestMessage?.info.role === "user" || hasRunSubagent || messages.slice(-2).flatMap(getCompletedCalls).length > 0;
    if (session.lastResponse?.active === false && !hasNewEvents) return;

    const response = await session.syncMessages({ request: messages, onlyIfWoken });
    if (isHalted || response?.halt || (onlyIfWoken && !response?.wake))
      await api.session.abort({ path: { id: session.id } });
    else if (response) startCompaction(session, response, true);
  }

  async function transformMessages(messages: Message[]): Promise<void> {
    const nativeMessages = messages.filter(isNativeMessage);
    const prompts = nativeMessages.map(({ info }) => info).filter((info) => info.role === "user");
    const prompt = prompts.sort((a, b) => a.time.created - b.time.created).at(-1);
    const session = prompt && getSession(prompt.sessionID);
    if (!session || session.phase.type === "summaryPending") return;
    session.prompt = prompt;
    await prepareRequest(session, nativeMessages).catch(() => {});
    // OpenCode keeps using the array that it passed, so mutate `messages` in place.
    messages.splice(0, messages.length, ...insertNotices(messages, prompt));
  }

  async function handleSessionIdle(session: Session): Promise<void> {
    // A requested compaction stays pending in OpenCode if the run is aborted before it starts.
    if (session.phase.type === "compactionRequested") session.phase.isMidRun = false;
    else session.phase = { type: "running" };
    const response = session.lastResponse?.active && (await session.syncMessages());
    if (!response || HEADLESS) return;
    startCompaction(session, response, false);
    if (response.wake && response.compact === null) await api.session.promptAsync(buildEmptyPrompt(session, false));
  }

  const tools = manifest.tools.map(({ name, description, parameters }) => {
    async function execute(args: unknown, { sessionID }: { sessionID: string }): Promise<string> {
      const answer = await getSession(sessionID).dryRunCall(name, args);
      if (answer instanceof Error) throw answer;
      return unwrapReply(answer);
    }
    // OpenCode also accepts plain JSON Schema here, and then leaves validation to the program.
    return [name, { description, args: parameters.properties, execute } as ToolDefinition];
  });

  return {
    tool: Object.fromEntries(tools),

    // Otherwise every argument is declared as required.
    async "tool.definition"({ toolID }, output) {
      const tool = manifest.tools.find(({ name }) => name === toolID);
      if (tool) Object.assign(output, { jsonSchema: tool.parameters });
    },

    async config(config) {
      host.compaction = (config as { compaction?: unknown }).compaction;
    },

    async "experimental.chat.messages.transform"(_input, { messages }) {
      await transformMessages(messages).catch(() => {});
    },

    // OpenCode logs a command's template as if it were typed.
    async "command.execute.before"({ sessionID, command, arguments: args }, { parts }) {
      const [session, typed] = [getSession(sessionID), `/${command} ${args}`];
      for (const part of parts.filter((it) => it.type === "text")) {
        if (session.lastResponse?.storesOrigins || mayChangePins(part.text)) markCommandPart(part, typed);
        else session.commandByText.set(part.text, typed);
      }
    },

    async "chat.params"({ sessionID }) {
      const { phase } = getSession(sessionID);
      if (phase.type === "summaryPending") phase.type = "summarySent";
    },

    async "experimental.session.compacting"({ sessionID }, { context }) {
      const session = getSession(sessionID);
      const response = await session.syncMessages({ compacting: true });
      const request = session.phase.type === "compactionRequested" ? session.phase : undefined;
      context.push(...(request?.focus ? [request.focus] : []), ...(response?.focus ?? []));
      const suppressAutoContinue = request?.isMidRun === true && session.hasFinished && !response?.wake;
      session.phase = { type: "summaryPending", isHalted: response?.halt === true, suppressAutoContinue };
    },

    async "experimental.compaction.autocontinue"({ sessionID }, output) {
      const { phase } = getSession(sessionID);
      if (phase.type === "summarySent" && phase.suppressAutoContinue) output.enabled = false;
    },

    // No hook fires between a final answer's token count and the end of a headless run.
    async "experimental.text.complete"({ sessionID }) {
      const session = getSession(sessionID);
      if (!HEADLESS || !session.lastResponse?.mayWake || session.phase.type !== "running") return;
      const result = await api.session.prompt(buildEmptyPrompt(session, true)).catch(() => undefined);
      if (result && !result.error) session.phase = { type: "keepAlive" };
    },

    async "shell.env"({ sessionID }, { env }) {
      Object.assign(env, sessions.get(sessionID ?? "")?.lastResponse?.env);
    },

    async event({ event: { type, properties } }) {
      const session = sessions.get((properties as { sessionID?: string } | undefined)?.sessionID ?? "");
      if (!session) return;
      if (type === "session.idle") await handleSessionIdle(session).catch(() => {});
      if (/^(permission|question)\.asked$/.test(type)) session.dialogOpenedAt = Date.now();
      const openedAt = session.lastResponse?.active && session.dialogOpenedAt;
      if (openedAt && /^(permission|question)\.(replied|rejected)$/.test(type))
        session.pendingEvents.push({ type: "dialog", at: Date.now(), openedAt });
    },

    async dispose() {
      await Promise.all([...sessions.values()].map((session) => session.reportEnd()));
    },
  };
};
