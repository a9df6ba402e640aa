// Lists and calls the tools with the official MCP client, and prints the results as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command: "token-aware", args: ["mcp"] }));
const { tools } = await client.listTools();
const status = await client.callTool({ name: "token_status" });
const watch = await client.callTool({ name: "token_watch", arguments: { thresholds: [50] } });
const refused = await client.callTool({ name: "token_watch", arguments: { thresholds: [150] } });
console.log(JSON.stringify({ tools, status, watch, refused }));
await client.close();
