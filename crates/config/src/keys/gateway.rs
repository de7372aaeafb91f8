//! The keys of `[gateway]`.

use super::Kind::{Count, Duration, List, Table, Text};
use super::{AUTH, Key, MANY, key};

pub(super) const GATEWAY: &[Key] = &[
    key("listen", Text, "127.0.0.1:8765", "The IP address and port that clients connect to."),
    key("url", Text, "", "Its public URL, which ends in /mcp: the audience of logins, and an allowed Host."),
    key("allow_hosts", List, "", "More names to accept in Host and Origin."),
    key("tls", Table(TLS), "", "The certificate that it serves. Both files are read again when they change."),
    key("tokens", Text, "", "The file of callers' names and token hashes, which `mesh-tools token` keeps."),
    key("oidc", Table(OIDC), "", "The OpenID Connect provider whose logins it accepts."),
    key("limits", Table(LIMITS), "", "What clients may hold, and for how long."),
    key("bus", Table(AUTH), "", "The gateway's own credentials for the bus. Default: the node's."),
];

const TLS: &[Key] = &[
    key("cert", Text, "", "A PEM file with the certificate, and then its chain."),
    key("key", Text, "", "A PEM file with the certificate's private key."),
];

const OIDC: &[Key] = &[
    key("issuer", Text, "", "The provider's URL, exactly as its tokens give it in `iss`."),
    key("audience", List, "", "What a token's `aud` may be instead of the gateway's url."),
    key("scopes", List, "", "The scopes that clients are told to ask for. Default: required_scopes."),
    key("required_scopes", List, "", "The scopes that a token must have."),
    key("caller_claim", Text, "sub", "The claim that names the caller."),
    key("groups_claim", Text, "groups", "The claim that lists the caller's groups; dots lead into objects."),
    key("prefix", Text, "sso+", "What is put in front of a login's name and groups."),
    key("ca", Text, "", "A PEM file of the certificate authorities to trust for the provider. Default: the system's."),
];

const LIMITS: &[Key] = &[
    key("connections", Count(2, MANY), "10000", "Open connections; at most half of the limit on open files."),
    key("sessions", Count(1, MANY), "1024", "Sessions of all clients together."),
    key("calls", Count(1, MANY), "4096", "Unanswered calls of all clients together."),
    key("listeners", Count(1, MANY), "4096", "Open subscriptions/listen requests of all clients together."),
    key("sessions_per_caller", Count(1, MANY), "", "One caller's sessions. Default: a quarter of sessions."),
    key("calls_per_caller", Count(1, MANY), "", "One caller's unanswered calls. Default: a quarter of calls."),
    key("listeners_per_caller", Count(1, MANY), "", "One caller's listeners. Default: a quarter of listeners."),
    key("header_timeout", Duration, "10s", "How long the TLS handshake, or a request's headers, may take."),
    key("body_timeout", Duration, "1m", "How long a request's body may take."),
    key("idle_timeout", Duration, "5m", "How long a connection stays open between requests."),
    key("write_timeout", Duration, "1m", "How long a client may take no byte of what waits for it."),
];
