//! The keys of a remote server's `oauth` and `tls`.

use super::Kind::{Choice, List, Text, Variables};
use super::{Key, key};

pub(super) const OAUTH: &[Key] = &[
    key(
        "client_id",
        Text,
        "",
        "A client that is registered at the authorization server. Default: login registers one.",
    ),
    key("client_secret", Text, "", "That client's secret."),
    key("private_key", Text, "", "Instead of a secret: a PEM file with that client's P-256 or RSA key."),
    key("scopes", List, "", "The scopes to ask for. Default: those that the server names."),
    key(
        "grant",
        Choice(&["client_credentials", "authorization_code"]),
        "",
        "Use only the client's credentials, or only a login. Default: a login if there is one.",
    ),
    key("issuer", Text, "", "The only authorization server to use. Default: the one that the server names."),
    key("params", Variables, "", "More parameters for the authorization server. An empty value leaves one out."),
    key("redirect_uri", Text, "", "Where a login returns to. Default: /callback on a free port of 127.0.0.1."),
];

pub(super) const TLS: &[Key] = &[
    key("ca", Text, "", "A PEM file of certificate authorities to trust beside the system's."),
    key("cert", Text, "", "The node's certificate, given with key."),
    key("key", Text, "", "The private key of that certificate."),
];
