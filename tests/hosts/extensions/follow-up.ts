// Another extension that queues a prompt once the first run has ended.
export default function (pi) {
  const unsubscribe = pi.on("agent_end", () => {
    unsubscribe();
    pi.sendUserMessage("one more thing", { deliverAs: "followUp" });
  });
}
