// Queues two prompts while the second response is streaming, as a user can in the TUI.
export default function (pi) {
  pi.on("turn_start", ({ turnIndex }) => {
    if (turnIndex !== 1) return;
    for (const prompt of ["one more thing", "and another"]) pi.sendUserMessage(prompt, { deliverAs: "followUp" });
  });
}
