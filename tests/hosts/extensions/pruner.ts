// Another extension, which replaces a tool result with a stub and makes no compaction.
export default function (pi) {
  pi.on("turn_end", (turn) => {
    if (!JSON.stringify(turn.toolResults).includes("prune")) return;
    const replacement = { content: [{ type: "text", text: "[pruned]" }] };
    return { entries: [...turn.entries, { type: "context_edit", targetId: turn.toolResultEntryIds[0], replacement }] };
  });
}
