// A worst-case third-party extension: it compacts at 60%, retains no entries and emits no event.
export default function (pi) {
  pi.on("turn_end", (turn, ctx) => {
    if (ctx.getContextUsage().percent < 60) return;
    const existingEntries = process.env.DROP_ENTRIES ? [] : turn.entries;
    return { entries: [...existingEntries, { type: "compaction", summary: "so far", firstKeptEntryId: null }] };
  });
}
