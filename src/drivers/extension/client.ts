// Shared by all in-process extensions: runs `token-aware hook HOST`, one call at a time.

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import type { Answer, Request, Response, Tool } from "./protocol.ts";

interface Manifest {
  program: string;
  tools: { name: Tool; description: string; parameters: { properties: Record<string, object> } }[];
}

/** Displays `text` to the user. */
export type ShowMessage = (text: string, level: "info" | "warning") => void;

const TIMEOUT_MS = 3000;

/** Written by `token-aware install`. */
export const manifest: Manifest = JSON.parse(readFileSync(new URL("./manifest.json", import.meta.url), "utf8"));

export class Client {
  private readonly host: string;
  private queue: Promise<unknown> = Promise.resolve();
  private failureShown = false;

  constructor(host: string) {
    this.host = host;
  }

  /**
   * Runs `task` after all earlier tasks, because each call starts from the state that the previous one stored.
   * An error is returned, not thrown, and only the first is displayed to the user.
   */
  runSerialized<T>(showMessage: ShowMessage, task: () => Promise<T>): Promise<T | Error> {
    const result = this.queue.then(task).catch((cause: Error) => {
      const failure = new Error(`token-aware: \`${manifest.program}\` failed: ${cause.message}`);
      if (!this.failureShown) showMessage(failure.message, "warning");
      this.failureShown = true;
      return failure;
    });
    this.queue = result.catch(() => {});
    return result;
  }

  /** Waits for all tasks queued so far. */
  async waitUntilIdle(): Promise<void> {
    await this.queue;
  }

  /** Runs the program with `request`, and displays the response's messages and warnings. */
  async sendRequest(request: Request, showMessage: ShowMessage): Promise<Response> {
    const response: Response = JSON.parse(await runProgram(this.host, JSON.stringify(request, replaceLoneSurrogates)));
    if (response.messages.length > 0) showMessage(response.messages.join("\n"), "info");
    for (const warning of response.warnings) showMessage(warning, "warning");
    return response;
  }
}

/** Returns the reply text of `answer`. A refusal is thrown, because hosts treat an exception as a tool error. */
export function unwrapReply(answer: Answer | undefined): string {
  if (answer && "error" in answer) throw new Error(answer.error);
  return answer?.reply ?? "";
}

/** A superset of `Pins::is_command`, so that other text needs no call. `opencode run` can add a leading quote. */
export function mayChangePins(text: string): boolean {
  return /^[\s\u0085"]*((un)?pin[:：]|Task handoff, exported by token-aware)/i.test(text);
}

/** Returns a copy of `value` with only `keys`, to keep tool arguments and output out of `Request.rows`. */
export function pickKeys(value: object | undefined, ...keys: string[]): object {
  return Object.fromEntries(Object.entries(value ?? {}).filter(([key]) => keys.includes(key)));
}

/** JSON replacer: the program rejects a lone surrogate, such as in a name truncated inside an emoji. */
function replaceLoneSurrogates(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.toWellFormed() : value;
}

function runProgram(host: string, input: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const options = { timeout: TIMEOUT_MS, killSignal: "SIGKILL", maxBuffer: 64 << 20, windowsHide: true } as const;
    const child = execFile(manifest.program, ["hook", host], options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      reject(
        new Error(error.killed ? `timed out after ${TIMEOUT_MS} ms` : stderr.trim() || error.signal || error.message),
      );
    });
    // EPIPE occurs if the program exits before reading stdin; the callback above reports the failure.
    child.stdin?.on("error", () => {}).end(input);
  });
}
