// npm's oidc-provider, set up as an operator would for MCP clients. Its arguments are its port, and perhaps
// how many seconds an access token lasts.

const { default: Provider } = require("oidc-provider");

const port = process.argv[2];
const issuer = `http://127.0.0.1:${port}`;

const provider = new Provider(issuer, {
  scopes: ["openid", "offline_access", "mesh"],
  ttl: { AccessToken: Number(process.argv[3] ?? 3600) },
  features: {
    registration: { enabled: true },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: (_context, audience) => ({ audience, scope: "mesh", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_context, token) => ({ groups: token.accountId === "ann" ? ["ops"] : [] }),
});
provider.listen(port, "127.0.0.1", () => console.log(issuer));
