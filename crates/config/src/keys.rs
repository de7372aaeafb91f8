//! Every key of our format, with its type, default and meaning.
//! Reading, environment overrides and the JSON Schema all follow these tables.

mod gateway;
mod remote;

pub(crate) struct Key {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    /// As a user would type it; empty when there is none.
    pub(crate) default: &'static str,
    pub(crate) help: &'static str,
}

pub(crate) enum Kind {
    Text,
    Name,
    Flag,
    /// A whole number within these bounds.
    Count(usize, usize),
    Duration,
    Size,
    Choice(&'static [&'static str]),
    List,
    FlagOrList,
    /// Variable names to texts.
    Variables,
    /// Any JSON object.
    Object,
    /// Lists under names that the user picks.
    Lists,
    Table(&'static [Key]),
    /// Tables under names that the user picks.
    Named(&'static [Key]),
    Tables(&'static [Key]),
}

use Kind::{
    Choice, Count, Duration, Flag, FlagOrList, List, Lists, Name, Named, Object, Size, Table, Tables, Text, Variables,
};

const MANY: usize = 100_000_000;

const fn key(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Key {
    Key { name, kind, default, help }
}

const SCHEMA: Key = key("$schema", Text, "", "Where editors find this schema. Ignored.");
const MODULES: Key = key("modules", Named(MODULE), "", "The modules that this node serves, by name.");

pub(crate) const ROOT: &[Key] = &[
    SCHEMA,
    key("node", Name, "", "This node's name on the mesh. Default: the host name."),
    key("state_dir", Text, "", "Where the node keeps its state. Default: $STATE_DIRECTORY, else the XDG state folder."),
    key("include", List, "", "Files, or glob patterns, with more modules."),
    key("include_remote", Flag, "false", "Serve the entries of clients' files that are a URL, too."),
    key("shutdown_timeout", Duration, "20s", "How long a stopping node waits for its calls."),
    key("max_parallel_launches", Count(1, MANY), "", "How many bundles may be starting at once."),
    key("seat_lease", Duration, "5s", "The seat_lease of modules that set none."),
    key("bus", Table(BUS), "", "The connection to NATS."),
    key("events", Table(EVENTS), "", "How events are confirmed and kept."),
    key("http", Table(HTTP), "", "Metrics and health checks."),
    key("callers", Table(CALLERS), "", "Who may speak for others, and who is in which group."),
    key("audit", Table(AUDIT), "", "Where the record of each call goes."),
    key("telemetry", Table(TELEMETRY), "", "Where traces go."),
    key("gateway", Table(gateway::GATEWAY), "", "The door for MCP clients over HTTP, which `serve` then runs."),
    MODULES,
];

/// What an included file may hold.
pub(crate) const INCLUDED: &[Key] = &[SCHEMA, MODULES];

const CREDS: Key = key("creds", Text, "", "A NATS credentials file.");
const NKEY: Key = key("nkey", Text, "", "An nkey seed.");
const TOKEN: Key = key("token", Text, "", "A token.");
const USER: Key = key("user", Text, "", "A user name, given with password.");
const PASSWORD: Key = key("password", Text, "", "The user's password.");
const AUTH: &[Key] = &[CREDS, NKEY, TOKEN, USER, PASSWORD];

const BUS: &[Key] = &[
    key("url", List, "", "NATS servers: a list, or URLs between commas. Absent: the node runs a private server."),
    key("prefix", Name, "mesh", "The first token of every subject."),
    key("inbox_prefix", Text, "", "How the subjects begin that replies come back on. Default: _INBOX."),
    key("jetstream_domain", Name, "", "The JetStream domain that holds streams and leases, as behind a leaf node."),
    CREDS,
    NKEY,
    TOKEN,
    USER,
    PASSWORD,
    key("tls", Table(TLS), "", "TLS and mutual TLS."),
];

const TLS: &[Key] = &[
    key("ca", Text, "", "A PEM file of certificate authorities to trust."),
    key("cert", Text, "", "The node's certificate, given with key."),
    key("key", Text, "", "The private key of that certificate."),
    key("required", Flag, "false", "Refuse a server that offers no TLS."),
    key("first", Flag, "false", "Begin with the TLS handshake, before the server's INFO."),
];

const EVENTS: &[Key] = &[
    key("stream", Name, "", "The JetStream stream that keeps events; created if missing."),
    key("max_age", Duration, "7d", "How long a created stream keeps an event."),
    key("replicas", Count(1, 5), "1", "How many servers hold a created stream."),
    key("publish_timeout", Duration, "5s", "How long the server has to confirm an event."),
];

const HTTP: &[Key] = &[key("listen", Text, "", "The IP address and port of /metrics, /healthz and /readyz.")];

const CALLERS: &[Key] = &[
    key("delegates", List, "", "The callers that may speak for others. Default: gateway."),
    key("groups", Lists, "", "The members of each group, beside those that a delegate sends."),
];

const AUDIT: &[Key] = &[
    key("file", Text, "", "The file that records are appended to; opened again at each reload."),
    key("stream", Name, "", "The JetStream stream that keeps records; created if missing."),
    key("max_age", Duration, "90d", "How long a created stream keeps a record."),
    key("replicas", Count(1, 5), "1", "How many servers hold a created stream."),
    key("arguments", Flag, "false", "Record each call's arguments too, with secrets masked."),
];

const TELEMETRY: &[Key] =
    &[key("otlp", Text, "", "The base URL of a collector that takes OTLP over HTTP, such as http://127.0.0.1:4318.")];

pub(crate) const MODULE: &[Key] = &[
    key("command", Text, "", "The bundle: a path, or a name looked up on PATH. Never run through a shell."),
    key("args", List, "", "Its arguments."),
    key("cwd", Text, "", "Its working folder. Default: the folder of this file."),
    key("env", Variables, "", "Its variables, evaluated again at each launch."),
    key("env_file", Text, "", "A file of NAME=value lines, read at each launch; env beats it."),
    key(
        "inherit_env",
        FlagOrList,
        "true",
        "Pass on the node's environment: all, the basics alone, or also these names.",
    ),
    key("url", Text, "", "A remote MCP server, instead of a command."),
    key("headers", Variables, "", "HTTP headers for that server, evaluated again for each session."),
    key("oauth", Table(remote::OAUTH), "", "How the node gets access tokens for that server."),
    key("tls", Table(remote::TLS), "", "The certificates for that server."),
    key("transport", Choice(&["http", "sse"]), "http", "What to try first: Streamable HTTP, or the older HTTP+SSE."),
    key("stateless", Flag, "false", "Try revision 2026-07-28 first, which has no sessions."),
    key("reconnect_timeout", Duration, "10s", "How long calls wait for a remote server that has gone away."),
    key("seats", List, "", "The seats that it holds."),
    key("exclusive_seats", List, "", "Seats that have one holder in the whole mesh."),
    key("seat_lease", Duration, "", "How long an exclusive seat outlasts a holder that has gone silent."),
    key("allow", List, "", "Glob patterns of the tools to expose. Default: all."),
    key("deny", List, "", "Glob patterns of the tools to hide; beats allow."),
    key("offer", List, "", "Which of resources and prompts to serve. Default: both, or with allow or deny neither."),
    key(
        "asks",
        List,
        "",
        "What it may ask its callers: elicitation, elicitation.url, sampling, sampling.tools, roots.",
    ),
    key("ask_timeout", Duration, "10m", "How long a call may wait for the answers to its questions."),
    key("roots", List, "", "The folders that the node answers roots/list with."),
    key("tools", Named(TOOL), "", "Settings of single tools, by their listed name."),
    key("ready", Text, "", "A regular expression that stderr must match before the handshake."),
    key("ready_timeout", Duration, "30s", "How long to wait for that match."),
    key("handshake_timeout", Duration, "10s", "How long the handshake and the tool list may take."),
    key("call_timeout", Duration, "30s", "How long a call may take from its arrival, any wait included."),
    key("max_call_timeout", Duration, "", "How far progress notifications may extend a call."),
    key("stop_timeout", Duration, "5s", "How long a stopping bundle has before SIGKILL."),
    key("drain_timeout", Duration, "10m", "How long a replaced bundle has to finish its calls."),
    key("idle_timeout", Duration, "", "Stop a bundle unused for this long; the next call launches it."),
    key("max_in_flight", Count(1, MANY), "256", "Calls at one child, neither answered nor timed out."),
    key("max_queued", Count(0, MANY), "4096", "Calls waiting behind those; one more is told busy."),
    key("max_queued_bytes", Size, "64MiB", "The size of all waiting calls together."),
    key("max_message", Size, "16MiB", "The longest line from the bundle, or message from a remote server."),
    key("end_wedged", Flag, "true", "End a bundle that has stopped answering."),
    key("replicas", Count(1, 1024), "1", "How many children serve the module."),
    key("isolate", Choice(&["caller", "session"]), "", "Give each caller, or each session, a child of its own."),
    key("max_children", Count(1, MANY), "64", "How many such children there may be."),
    key("access", Tables(RULE), "", "Who may call what. With no rule everyone may; with any, only what one grants."),
    key("start", Choice(&["eager", "lazy"]), "eager", "Launch with the node, or at the first call."),
    key("swap", Choice(&["overlap", "stop-first"]), "overlap", "Whether a new version may run beside the old."),
    key("watch", FlagOrList, "true", "What triggers a swap: the command's file, nothing, or these paths."),
    key("verify", Text, "", "A scenario that a new version must pass before it takes calls."),
    key("probation", Duration, "", "How long a new version is watched, and rolled back if it is bad."),
    key("health", Table(HEALTH), "", "A call that shows whether the bundle works."),
    key("watch_secrets", Flag, "false", "Swap the module when its env_file or a ${file:…} changes."),
    key("on", Tables(REACTION), "", "Events that call one of its tools."),
    key("publish", List, "", "Subject patterns of the events that it may publish. Default: any."),
    key("bus", Table(AUTH), "", "Credentials for a connection of its own."),
    key("user", Text, "", "The Unix user that it runs as."),
    key("limits", Table(LIMITS), "", "Resource limits."),
    key("sandbox", Table(SANDBOX), "", "Confine it with Landlock."),
];

const TOOL: &[Key] = &[key("call_timeout", Duration, "", "Replaces the module's call_timeout for this tool.")];

const HEALTH: &[Key] = &[
    key("tool", Text, "", "The tool to call, by its listed name. It need not be exposed."),
    key("args", Object, "", "Its arguments."),
    key("every", Duration, "30s", "The pause between two calls."),
    key("failures", Count(1, MANY), "3", "How many calls in a row must fail for a child to be unhealthy."),
];

const RULE: &[Key] = &[
    key("callers", List, "", "Names, glob patterns and group:NAME. No pattern stands for anonymous."),
    key("tools", List, "", "Glob patterns of the tools that it grants."),
    key("resources", List, "", "Glob patterns of the URIs that it grants."),
    key("prompts", List, "", "Glob patterns of the prompts that it grants."),
    key("read_only", Flag, "false", "Grant only tools that declare readOnlyHint."),
    key("when", Text, "", "A CEL condition over caller, groups, tool, args and annotations."),
    key("rate", Text, "", "How often each caller may use it at each node, such as 60/1m."),
];

const REACTION: &[Key] = &[
    key("event", Text, "", "A subject pattern over <module>.<event>, such as shop.order.*."),
    key("tool", Text, "", "The tool to call with the event's data."),
    key("max_deliver", Count(1, MANY), "5", "Attempts before the event becomes a dead letter."),
];

const LIMITS: &[Key] = &[
    key("memory", Size, "", "The most memory that it may use."),
    key("open_files", Count(1, MANY), "", "The most descriptors that a process may hold."),
    key("processes", Count(1, MANY), "", "The most processes that it may run."),
];

const SANDBOX: &[Key] = &[
    key("read", List, "", "Paths that it may read."),
    key("write", List, "", "Paths that it may read and write."),
    key("network", Flag, "true", "Whether it may use the network."),
    key(
        "mode",
        Choice(&["strict", "files"]),
        "strict",
        "Require the whole sandbox, or take what older kernels enforce.",
    ),
];

/// The key that is meant by a word which other programs use for it. `word` is in lower case, without `_` and `-`.
pub(crate) fn usual_name(word: &str) -> Option<&'static str> {
    match word {
        "cmd" | "exec" | "executable" | "program" => Some("command"),
        "arg" | "argv" | "argument" | "arguments" | "params" | "parameters" => Some("args"),
        "envs" | "environ" | "environment" | "environmentvariables" => Some("env"),
        "dir" | "directory" | "workdir" | "workingdir" | "workingdirectory" => Some("cwd"),
        _ => None,
    }
}
