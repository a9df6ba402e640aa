// Registers commands that run the TUI's user operations in print mode.
export default function (pi) {
  pi.registerCommand("do-reload", { handler: (_arguments, ctx) => ctx.reload() });
  pi.registerCommand("do-model", { handler: (id, ctx) => pi.setModel(ctx.modelRegistry.find("mock", id)) });
  pi.registerCommand("do-compact", {
    handler: async (_arguments, ctx) => {
      await new Promise((onComplete, onError) => ctx.compact({ onComplete, onError }));
      await ctx.waitForIdle();
    },
  });
  pi.registerCommand("do-go-to-first-answer", {
    handler: (_arguments, ctx) =>
      ctx.navigateTree(ctx.sessionManager.getBranch().find(({ message }) => message?.stopReason === "stop").id),
  });
  pi.registerCommand("do-rewind", {
    handler: (prompt, ctx) => {
      const isPrompt = ({ message }) => message?.role === "user" && message.content[0].text === prompt;
      return ctx.navigateTree(ctx.sessionManager.getBranch().find(isPrompt).id);
    },
  });
}
