// An issuer that signs whatever a test asks for, with Node's own cryptography. Arguments: its port, and for TLS a
// certificate and its key.

const crypto = require("node:crypto");
const { readFileSync } = require("node:fs");
const { json } = require("node:stream/consumers");

const [port, cert, key] = process.argv.slice(2);
const issuer = `${cert ? "https" : "http"}://127.0.0.1:${port}/realm`;

const KINDS = {
  rsa: ["rsa", { modulusLength: 2048 }],
  p256: ["ec", { namedCurve: "P-256" }],
  p384: ["ec", { namedCurve: "P-384" }],
  ed: ["ed25519"],
};
const pairs = new Map();
const state = { published: ["p256"], isDown: false, fetches: 0 };

/** A key's name is its kind, and anything after a dash. */
function pair(name) {
  if (!pairs.has(name)) pairs.set(name, crypto.generateKeyPairSync(...KINDS[name.split("-")[0]]));
  return pairs.get(name);
}

function signature(algorithm, message, { privateKey, publicKey }) {
  const hash = `sha${algorithm.slice(2)}`;
  switch (algorithm.slice(0, 2)) {
    case "no":
      return Buffer.alloc(0);
    case "HS":
      return crypto.createHmac(hash, publicKey.export({ type: "spki", format: "pem" })).update(message).digest();
    case "Ed":
      return crypto.sign(null, message, privateKey);
    case "PS": {
      const { RSA_PKCS1_PSS_PADDING: padding, RSA_PSS_SALTLEN_DIGEST: saltLength } = crypto.constants;
      return crypto.sign(hash, message, { key: privateKey, padding, saltLength });
    }
    default:
      return crypto.sign(hash, message, { key: privateKey, dsaEncoding: "ieee-p1363" });
  }
}

function sign({ key, header, claims }) {
  const message = [header, claims].map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${message}.${signature(header.alg, Buffer.from(message), pair(key)).toString("base64url")}`;
}

async function answer(request) {
  if (request.url === "/sign") return sign(await json(request));
  if (request.url === "/state") return Object.assign(state, await json(request));
  if (state.isDown) return undefined;

  if (request.url === "/realm/.well-known/openid-configuration") return { issuer, jwks_uri: `${issuer}/keys` };
  if (request.url === "/realm/keys") {
    state.fetches += 1;
    return { keys: state.published.map((kid) => ({ kid, ...pair(kid).publicKey.export({ format: "jwk" }) })) };
  }
}

const options = cert ? { cert: readFileSync(cert), key: readFileSync(key) } : {};
require(cert ? "node:https" : "node:http")
  .createServer(options, async (request, response) => {
    const body = await answer(request);
    response.writeHead(body ? 200 : 502).end(JSON.stringify(body));
  })
  .listen(port, "127.0.0.1", () => console.log(issuer));
