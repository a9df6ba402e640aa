// Sends the text of `PLUGIN_PROMPT` as a user message, in the first turn.
export default function (pi) {
  const unsubscribe = pi.on("turn_start", () => {
    unsubscribe();
    if (process.env.PLUGIN_PROMPT) pi.sendUserMessage(process.env.PLUGIN_PROMPT, { deliverAs: "followUp" });
  });
}
