// Interrupts the run in the fourth turn's tool, as the Escape key does.
export default function (pi) {
  let toolCallCount = 0;
  pi.on("tool_execution_end", (_event, ctx) => {
    toolCallCount += 1;
    if (toolCallCount === 4) ctx.abort();
  });
}
