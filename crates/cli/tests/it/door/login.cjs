// The official TypeScript client, which knows only the gateway's URL and finds out by itself how to log in. It follows
// the plan in its argument, and prints the tools that it sees and one call's result.

const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");

const plan = JSON.parse(process.argv[2]);
// Nothing listens there: the browser below stops short of it.
const CALLBACK = "http://127.0.0.1/callback";

/** Fills in the provider's forms as a person would, and returns the parameters of the callback. */
async function browse(url) {
  const cookies = new Map();
  let form;
  while (!String(url).startsWith(CALLBACK)) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: form ? "POST" : "GET", body: form, headers, redirect: "manual" });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);

    const page = await response.text();
    if (response.status >= 400) throw new Error(page);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    form = prompt && new URLSearchParams({ prompt, login: plan.user, password: "any" });
    url = new URL(prompt ? page.match(/action="([^"]+)"/)[1] : response.headers.get("location"), url);
  }
  return url.searchParams;
}

const kept = {};
const authProvider = {
  redirectUrl: CALLBACK,
  clientMetadata: { client_name: "test", redirect_uris: [CALLBACK], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: (url) => void (kept.login = url),
};

async function connect(transport) {
  const versionNegotiation = { mode: plan.stateless ? "auto" : "legacy" };
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
  await client.connect(transport);
  return client;
}

async function main() {
  const transport = () => new StreamableHTTPClientTransport(new URL(plan.url), { authProvider });
  const first = transport();
  await connect(first).catch((error) => {
    if (!kept.login) throw error;
  });
  await first.finishAuth(await browse(kept.login));

  const client = await connect(transport());
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const result = await client.callTool({ name: plan.tool });
  console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), tools, result }));
  await client.close();
}

main();
