// A bundle that fills the mailer seat by appending to a file of JSON lines ($OUTBOX, default ./outbox.jsonl).
import { randomUUID } from "node:crypto";
import { appendFile } from "node:fs/promises";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const outbox = process.env.OUTBOX || "outbox.jsonl";

/**
 * Puts an event on the mesh. As a notification it works in every MCP revision.
 * @param {import("@modelcontextprotocol/server").ServerContext} context
 * @param {string} event
 * @param {unknown} data
 * @returns {Promise<void>}
 */
function publish(context, event, data) {
  return context.mcpReq.notify({ method: "mesh/publish", params: { event, data } });
}

serveStdio(() => {
  const server = new McpServer({ name: "outbox", version: "0.1.0" });
  server.registerTool(
    "mailer.send",
    {
      description: "Add a message to the outbox.",
      inputSchema: z.object({ to: z.email(), subject: z.string(), body: z.string().default("") }),
      outputSchema: z.object({ id: z.string(), to: z.string() }),
    },
    async ({ to, subject, body }, context) => {
      const receipt = { id: randomUUID(), to };
      await appendFile(outbox, JSON.stringify({ ...receipt, subject, body }) + "\n", { mode: 0o600 });
      await publish(context, "mail.sent", receipt);
      return { content: [{ type: "text", text: JSON.stringify(receipt) }], structuredContent: receipt };
    },
  );
  return server;
});
