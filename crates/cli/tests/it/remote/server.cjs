// A server on the official TypeScript SDK. Its arguments are a mode and a port, and for TLS the name of its
// certificate and that of the one client which it lets in.

const fs = require("node:fs");
const { randomUUID } = require("node:crypto");
const { Readable } = require("node:stream");
const { McpServer, WebStandardStreamableHTTPServerTransport, createMcpHandler } = require("@modelcontextprotocol/server");
const { z } = require("zod");

const [mode, port, own, client] = process.argv.slice(2);
const text = (text) => ({ content: [{ type: "text", text }] });

function build() {
  const server = new McpServer({ name: "typescript", version: "1.0.0" });
  const a = z.number().int().meta({ "x-mcp-header": "A" });
  server.registerTool("add", { inputSchema: z.object({ a, b: z.number() }) }, async ({ a, b }, context) => {
    const progressToken = context.mcpReq._meta?.progressToken;
    if (progressToken !== undefined) {
      await context.mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1, total: 2 } });
    }
    return text(JSON.stringify({ sum: a + b }));
  });
  server.registerTool("note", { inputSchema: z.object({ id: z.number() }) }, async ({ id }) => {
    fs.appendFileSync("notes", `${id}\n`);
    await new Promise((resolve) => setTimeout(resolve, 5));
    return text("noted");
  });
  server.registerResource("greeting", "memo://greeting", {}, async (uri) => ({
    contents: [{ uri: uri.href, text: "hello" }],
  }));
  return server;
}

const sessions = new Map();
async function withSessions(request) {
  let transport = sessions.get(request.headers.get("mcp-session-id"));
  if (!transport) {
    // A new transport answers 400 to anything but `initialize`, as most servers on this SDK do.
    transport = new WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: mode === "json",
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await build().connect(transport);
  }
  return transport.handleRequest(request);
}

const handler = createMcpHandler(build, { legacy: mode === "stateless" ? "reject" : "stateless" });
const answer = mode === "stream" || mode === "json" ? withSessions : (request) => handler.fetch(request);

async function serve(request, response) {
  const body = request.method === "POST" ? Buffer.concat(await request.toArray()) : undefined;
  const url = `http://${request.headers.host}${request.url}`;
  const answered = await answer(new Request(url, { method: request.method, headers: request.headers, body }));
  response.writeHead(answered.status, Object.fromEntries(answered.headers)).flushHeaders();
  answered.body ? Readable.fromWeb(answered.body).pipe(response) : response.end();
}

const read = (name) => fs.readFileSync(name);
const tls = () => ({ cert: read(`${own}.pem`), key: read(`${own}.key`), ca: read(`${client}.pem`), requestCert: true });
const server = own ? require("node:https").createServer(tls(), serve) : require("node:http").createServer(serve);
server.listen(port, "127.0.0.1");
