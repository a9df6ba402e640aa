// Renders notices and tool results in Pi's UI. The model receives them unmodified.

import type { Theme, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { Text } from "@earendil-works/pi-tui";

type Content = string | readonly { type: string; text?: string }[];

/** Pi would write a control character in a reminder or note to the terminal, which would interpret it. */
function escapeControlCharacters(content: Content): string {
  const text = typeof content === "string" ? content : content.map((block) => block.text ?? "").join("\n");
  const escapeCharacter = (character: string) => `\\u{${character.charCodeAt(0).toString(16)}}`;
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, escapeCharacter);
}

export function renderNotice(content: Content | undefined, theme: Theme): Text | undefined {
  return content ? new Text(theme.fg("customMessageText", escapeControlCharacters(content)), 1, 0) : undefined;
}

export function createToolRenderers(name: string): Pick<ToolDefinition, "renderCall" | "renderResult"> {
  return {
    renderCall: (_arguments, theme) => new Text(theme.fg("toolTitle", theme.bold(name)), 0, 0),
    renderResult: ({ content }, _options, theme) =>
      new Text(theme.fg("toolOutput", escapeControlCharacters(content)), 0, 0),
  };
}
