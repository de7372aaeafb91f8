//! The least NATS permissions under which a configuration works.

use crate::bus::connect::module_inbox_prefix;
use crate::events::streams::dead_name;
use crate::routes::{lease, reaction};
use mesh_config::{Config, ModuleConfig, Reaction};
use mesh_protocol::{Subjects, caller_inbox};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::time::Duration;

const DEFAULT_INBOX: &str = "_INBOX";
/// The inbox prefixes of two roles, where the node has one of its own.
const CALLER_INBOX: &str = "_INBOX_caller";
const OPERATOR_INBOX: &str = "_INBOX_operator";
/// What the server makes of the reply subject of a request from another account.
const OTHER_ACCOUNTS: &str = "_R_.>";
/// The name that a gateway with tokens or logins calls under.
const GATEWAY: &str = "gateway";
const USUAL_ASK_TIMEOUT: Duration = Duration::from_secs(600);
const SERVICE_API: &str = "$SRV.>";

/// What one role may do.
#[derive(Default)]
struct Rights {
    publish: BTreeSet<String>,
    subscribe: BTreeSet<String>,
    /// How long after a bundle's question it may answer, if at all.
    answers_within: Option<Duration>,
}

impl Rights {
    fn publish(&mut self, subject: impl Into<String>) {
        self.publish.insert(subject.into());
    }

    fn subscribe(&mut self, subject: impl Into<String>) {
        self.subscribe.insert(subject.into());
    }

    /// Lets it look a stream up, and create it if it is missing.
    fn open_stream(&mut self, stream: &str) {
        self.publish(format!("$JS.API.STREAM.INFO.{stream}"));
        self.publish(format!("$JS.API.STREAM.CREATE.{stream}"));
    }

    /// Lets it read a stream through consumers of its own.
    fn read_stream(&mut self, stream: &str) {
        self.publish("$JS.API.STREAM.NAMES");
        self.publish(format!("$JS.API.CONSUMER.CREATE.{stream}"));
        for verb in ["CREATE", "INFO", "DELETE", "MSG.NEXT"] {
            self.publish(format!("$JS.API.CONSUMER.{verb}.{stream}.>"));
        }
    }

    fn publish_events_of(&mut self, module: &ModuleConfig, subjects: &Subjects) {
        for pattern in module.publish.as_deref().unwrap_or(&[">".to_owned()]) {
            self.publish(subjects.event(&format!("{}.{pattern}", module.name)));
        }
    }

    /// Every role may read the replies in its `inbox`.
    fn into_json(mut self, inbox: &str, domain: Option<&str>) -> Value {
        self.subscribe(format!("{inbox}.>"));

        // A server of the domain itself takes the domain out of a subject before it checks it, so both forms stay.
        if let Some(domain) = domain {
            for subject in self.publish.clone() {
                if let Some(request) = subject.strip_prefix("$JS.API.") {
                    self.publish(format!("$JS.{domain}.API.{request}"));
                } else if subject.starts_with("$KV.") {
                    self.publish(format!("$JS.{domain}.API.{subject}"));
                }
            }
        }

        let mut rights = json!({"publish": {"allow": self.publish}, "subscribe": {"allow": self.subscribe}});
        if let Some(time) = self.answers_within {
            rights["allow_responses"] = json!({"max": 1, "expires": format!("{}s", time.as_secs().max(1))});
        }
        rights
    }
}

/// A nats-server `permissions` block for each role: `node`, `caller`, `operator`, `gateway`, and `module_<name>` for each module
/// with a connection of its own. With `bus.inbox_prefix`, each role has an inbox that no other can read.
pub fn permissions(config: &Config) -> Map<String, Value> {
    let subjects = Subjects::new(&config.bus.prefix);
    let domain = config.bus.jetstream_domain.as_deref();
    let node_inbox = config.bus.inbox_prefix.as_deref();
    let inbox = |own| if node_inbox.is_some() { own } else { DEFAULT_INBOX };

    let mut answering = node(config, &subjects);
    answering.publish(OTHER_ACCOUNTS);
    answering.publish(caller_inbox(">"));
    for inbox in [DEFAULT_INBOX, inbox(CALLER_INBOX), inbox(OPERATOR_INBOX)].into_iter().chain(node_inbox) {
        answering.publish(format!("{inbox}.>"));
    }

    let mut roles = Map::new();
    roles.insert("node".to_owned(), answering.into_json(node_inbox.unwrap_or(DEFAULT_INBOX), domain));
    roles.insert("caller".to_owned(), caller(config, &subjects).into_json(inbox(CALLER_INBOX), domain));
    roles.insert("operator".to_owned(), operator(config, &subjects).into_json(inbox(OPERATOR_INBOX), domain));
    roles.insert(GATEWAY.to_owned(), named_role(config, GATEWAY));
    for module in config.modules.values().filter(|module| module.bus.is_some()) {
        let inbox = node_inbox.map_or(DEFAULT_INBOX.to_owned(), |prefix| module_inbox_prefix(prefix, &module.name));
        let rights = own_connection(module, &inbox, config, &subjects);
        roles.insert(format!("module_{}", module.name), rights.into_json(&inbox, domain));
    }
    roles
}

/// A role for each of these callers, as `caller_<name>`. It can speak only as that name, and read only its own replies.
#[doc(hidden)]
pub fn caller_permissions(config: &Config, callers: &[String]) -> Map<String, Value> {
    callers.iter().map(|name| (format!("caller_{name}"), named_role(config, name))).collect()
}

fn named_role(config: &Config, name: &str) -> Value {
    let mut rights = named_caller(config, name);
    rights.answers_within = Some(longest_ask_timeout(config));
    rights.into_json(&caller_inbox(name), None)
}

fn named_caller(config: &Config, name: &str) -> Rights {
    let subjects = Subjects::new(&config.bus.prefix);
    let mut rights = Rights::default();
    rights.publish(format!("{}.>", subjects.of_caller(name).prefix()));

    // A gateway follows these to keep its list of tools current.
    if name == GATEWAY || config.callers.is_delegate(name) {
        rights.subscribe(subjects.lifecycle("*", "*"));
    }
    rights
}

/// The [`permissions`], or with `callers` the [`caller_permissions`], as variables of nats-server's configuration.
#[doc(hidden)]
pub fn server_configuration(config: &Config, callers: &[String]) -> String {
    let roles = if callers.is_empty() { permissions(config) } else { caller_permissions(config, callers) };
    let example = roles.keys().next().map(|role| variable_name(role)).unwrap_or_default();
    let mut lines = vec![format!(
        "# For nats-server's configuration. Give a user a role: {{user: a, password: b, permissions: ${example}}}"
    )];
    if callers.is_empty() && config.bus.inbox_prefix.is_some() {
        lines.push(format!("# Callers set bus.inbox_prefix to {CALLER_INBOX}, and operators to {OPERATOR_INBOX}."));
    }
    for name in callers {
        let inbox = caller_inbox(name);
        lines.push(format!("# {name} gives commands `--as {name}`, and any other client the inbox prefix {inbox}."));
    }

    let mut references = Vec::new();
    for (role, rights) in roles {
        let variable = variable_name(&role);
        lines.push(format!("{variable} = {rights:#}"));
        references.push(format!("${variable}"));
    }

    lines.push(
        "# nats-server refuses a variable that nothing uses. This uses each role, and then adds no tag.".to_owned(),
    );
    lines.push(format!("SERVER_TAGS = [{}]", references.join(", ")));
    lines.push("SERVER_TAGS = []".to_owned());
    lines.join("\n")
}

fn variable_name(role: &str) -> String {
    let variable = format!("MESH_{}", role.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));

    // The server lets a later variable replace an earlier one, so `a.b` and `a_b` must not share theirs.
    let is_plain = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    match role.strip_prefix("caller_") {
        Some(name) if !is_plain(name) => format!("{variable}_{:08X}", crc32fast::hash(name.as_bytes())),
        _ => variable,
    }
}

fn caller(config: &Config, subjects: &Subjects) -> Rights {
    let mut rights = Rights { answers_within: time_to_answer(config), ..Rights::default() };
    for under in [subjects, &subjects.of_node("*")] {
        for rest in ["tool.>", "seat.>", "mcp.>", "tools", "tools.*", "seats.*", "cancel.*"] {
            rights.publish(format!("{}.{rest}", under.prefix()));
        }
    }
    rights.subscribe(subjects.event(">"));
    // The gateway follows these to keep its list of tools current.
    rights.subscribe(subjects.lifecycle("*", "*"));
    rights
}

/// Callers reach other nodes' modules too, which may ask though none of these does.
fn time_to_answer(config: &Config) -> Option<Duration> {
    // In a shared inbox a caller sees the events that a stream delivers, and this right would let it acknowledge them.
    let exposes_events = config.events.stream.is_some() && config.bus.inbox_prefix.is_none();
    if exposes_events && config.modules.values().all(|module| module.asks.is_empty()) {
        return None;
    }
    Some(longest_ask_timeout(config))
}

fn longest_ask_timeout(config: &Config) -> Duration {
    config.modules.values().map(|module| module.ask_timeout).fold(USUAL_ASK_TIMEOUT, Duration::max)
}

fn audit_stream(config: &Config) -> Option<&str> {
    config.audit.as_ref()?.stream.as_deref()
}

fn operator(config: &Config, subjects: &Subjects) -> Rights {
    let mut rights = caller(config, subjects);
    rights.publish(subjects.control("*", "*"));
    rights.publish(SERVICE_API);

    if let Some(events) = &config.events.stream {
        rights.read_stream(events);
        rights.read_stream(&dead_name(events));
    }
    if let Some(stream) = audit_stream(config) {
        rights.read_stream(stream);
    }
    rights
}

fn own_connection(module: &ModuleConfig, inbox: &str, config: &Config, subjects: &Subjects) -> Rights {
    let mut rights = Rights::default();
    rights.publish_events_of(module, subjects);

    // Without a stream, a round trip confirms its events.
    if config.events.stream.is_none() {
        rights.publish(format!("{inbox}.>"));
    }
    rights
}

fn node(config: &Config, subjects: &Subjects) -> Rights {
    let mut rights = Rights::default();
    rights.publish(subjects.claim(&config.node));
    rights.publish(subjects.lifecycle(&config.node, "*"));
    for under in [subjects, &subjects.of_caller("*")] {
        rights.subscribe(format!("{}.>", under.of_node(&config.node).prefix()));
        rights.subscribe(under.catalogue());
        rights.subscribe(under.cancel("*"));
    }
    rights.subscribe(SERVICE_API);
    if let Some(stream) = &config.events.stream {
        rights.open_stream(stream);
        // An operator retries and drops dead letters through a node, and drops through any if their module is gone.
        for verb in ["GET", "DELETE"] {
            rights.publish(format!("$JS.API.STREAM.MSG.{verb}.{}", dead_name(stream)));
        }
    }
    if let Some(stream) = audit_stream(config) {
        rights.open_stream(stream);
        rights.publish(subjects.audit(&config.node));
    }
    add_own_gateway(&mut rights, config, subjects);

    for module in config.modules.values() {
        add_module(&mut rights, module, subjects);
        for on in &module.on {
            match &config.events.stream {
                Some(stream) => add_durable_reaction(&mut rights, &module.name, on, stream, subjects),
                None => rights.subscribe(subjects.event(&on.event)),
            }
        }
    }
    rights
}

/// A `[gateway]` without credentials of its own connects with the node's.
fn add_own_gateway(rights: &mut Rights, config: &Config, subjects: &Subjects) {
    let Some(gateway) = config.gateway.as_ref().filter(|gateway| gateway.bus.is_none()) else { return };

    let own = if gateway.names_callers() { named_caller(config, GATEWAY) } else { caller(config, subjects) };
    rights.publish.extend(own.publish);
    rights.publish(subjects.answer("*", "*"));
    rights.subscribe(subjects.lifecycle("*", "*"));
    if gateway.names_callers() && config.bus.inbox_prefix.is_none() {
        rights.subscribe(format!("{}.>", caller_inbox(GATEWAY)));
    }
}

fn add_module(rights: &mut Rights, module: &ModuleConfig, subjects: &Subjects) {
    let name = &module.name;
    let both_forms = [subjects, &subjects.of_caller("*")];
    for under in both_forms {
        rights.subscribe(under.all_tools(name));
        rights.subscribe(under.all_methods(name));
        rights.subscribe(under.module_entry(name));
    }
    rights.publish(subjects.module_entry(name));
    rights.subscribe(subjects.lifecycle("*", name));
    if module.bus.is_none() {
        rights.publish_events_of(module, subjects);
    }

    for seat in module.seats.iter().chain(&module.exclusive_seats) {
        for under in both_forms {
            rights.subscribe(under.all_verbs(seat));
            rights.subscribe(under.seat_entry(seat));
        }
        rights.publish(subjects.seat_entry(seat));
        rights.subscribe(subjects.lifecycle("*", "*"));
    }

    let bucket = lease::bucket_name(subjects.prefix());
    for seat in &module.exclusive_seats {
        rights.open_stream(&format!("KV_{bucket}"));
        rights.publish("$JS.API.INFO");
        rights.publish(format!("$KV.{bucket}.{seat}"));
        rights.publish(format!("$JS.API.DIRECT.GET.KV_{bucket}.$KV.{bucket}.{seat}"));
    }
}

fn add_durable_reaction(rights: &mut Rights, module: &str, on: &Reaction, stream: &str, subjects: &Subjects) {
    let consumer = format!("{stream}.{}", reaction::name(module, on));
    rights.publish(format!("$JS.API.CONSUMER.CREATE.{consumer}.>"));
    rights.publish(format!("$JS.API.CONSUMER.INFO.{consumer}"));
    rights.publish(format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}"));
    rights.publish(format!("$JS.ACK.{consumer}.>"));
    // Newer servers put a domain and an account in front of the stream's name.
    rights.publish(format!("$JS.ACK.*.*.{consumer}.>"));

    rights.open_stream(&dead_name(stream));
    rights.publish(subjects.dead(module));
    // Only its event tells whether a letter of release 0.1.0 has lost its data.
    rights.publish(format!("$JS.API.STREAM.MSG.GET.{stream}"));
}
