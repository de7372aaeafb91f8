// A server on the official TypeScript SDK that speaks only the revision given as its argument.
const { McpServer } = require("@modelcontextprotocol/server");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");

const revision = process.argv[2];
const stateless = revision >= "2026";
const text = (text) => ({ content: [{ type: "text", text }] });

serveStdio(
  () => {
    const options = { capabilities: { logging: {} }, ...(stateless ? {} : { supportedProtocolVersions: [revision] }) };
    const server = new McpServer({ name: "sdk", version: "3.1.4" }, options);
    server.registerTool("grow", { title: "Grow a tool" }, async (context) => {
      const { progressToken } = context.mcpReq._meta;
      await context.mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1 } });
      await context.mcpReq.notify({ method: "mesh/publish", params: { event: "grown", data: revision } });
      await context.mcpReq.log("warning", `growing under ${revision}`);
      server.registerTool("grown", {}, async () => text("new"));
      return text("done");
    });
    return server;
  },
  { legacy: stateless ? "reject" : "serve" },
);
