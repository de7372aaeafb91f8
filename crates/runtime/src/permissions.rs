//! The least NATS permissions under which a configuration works.

use crate::{claim, lease::bucket_name, reaction, streams::dead_name};
use mesh_client::Subjects;
use mesh_config::{Config, ModuleConfig};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

const INBOX: &str = "_INBOX.>";

#[derive(Default)]
struct Rights {
    publish: BTreeSet<String>,
    subscribe: BTreeSet<String>,
}

impl Rights {
    fn written(mut self) -> Value {
        self.subscribe.insert(INBOX.to_owned());
        json!({"publish": {"allow": self.publish}, "subscribe": {"allow": self.subscribe}})
    }
}

/// A nats-server `permissions` block for each role: `node`, `caller`, `operator`, and `module_<name>` for each module
/// with a connection of its own.
pub fn permissions(config: &Config) -> Map<String, Value> {
    let subjects = Subjects::new(&config.bus.prefix);
    let mut operator = caller(config, &subjects);
    operator.publish.extend([subjects.control("*", "*"), "$SRV.>".to_owned()]);
    operator.subscribe.insert(subjects.lifecycle("*", "*"));
    for stream in config.events.stream.iter().flat_map(|stream| [stream.clone(), dead_name(stream)]) {
        operator.publish.insert("$JS.API.STREAM.NAMES".to_owned());
        operator
            .publish
            .extend(["CREATE", "INFO", "DELETE", "MSG.NEXT"].map(|verb| format!("$JS.API.CONSUMER.{verb}.{stream}.>")));
        operator.publish.insert(format!("$JS.API.CONSUMER.CREATE.{stream}"));
    }
    let mut roles =
        vec![("node".to_owned(), node(config, &subjects)), ("caller".to_owned(), caller(config, &subjects))];
    roles.push(("operator".to_owned(), operator));
    for module in config.modules.values().filter(|module| module.bus.is_some()) {
        let publish =
            events_of(module, &subjects).into_iter().chain(config.events.stream.is_none().then(|| INBOX.to_owned()));
        roles.push((format!("module_{}", module.name), Rights { publish: publish.collect(), ..Rights::default() }));
    }
    roles.into_iter().map(|(role, rights)| (role, rights.written())).collect()
}

fn events_of(module: &ModuleConfig, subjects: &Subjects) -> Vec<String> {
    let patterns = module.publish.clone().unwrap_or_else(|| vec![">".to_owned()]);
    patterns.iter().map(|pattern| subjects.event(&format!("{}.{pattern}", module.name))).collect()
}

fn caller(config: &Config, subjects: &Subjects) -> Rights {
    let (prefix, any_node) = (&config.bus.prefix, subjects.of_node("*"));
    let mut publish = BTreeSet::from([subjects.cancel("*"), subjects.seat_entry("*")]);
    for under in [subjects, &any_node] {
        publish.extend(["tool.>", "seat.>", "tools", "tools.*"].map(|rest| format!("{}.{rest}", under.prefix())));
    }
    Rights { publish, subscribe: BTreeSet::from([format!("{prefix}.event.>")]) }
}

fn node(config: &Config, subjects: &Subjects) -> Rights {
    let (prefix, name) = (&config.bus.prefix, &config.node);
    let Rights { mut publish, mut subscribe } = Rights::default();
    publish.extend([INBOX.to_owned(), claim::subject(subjects, name), subjects.lifecycle(name, "*")]);
    subscribe.extend([
        format!("{prefix}.node.{name}.>"),
        subjects.catalogue(),
        subjects.cancel("*"),
        "$SRV.>".to_owned(),
    ]);
    let open_stream = |stream: &str| ["INFO", "CREATE"].map(|verb| format!("$JS.API.STREAM.{verb}.{stream}"));
    publish.extend(config.events.stream.iter().flat_map(|stream| open_stream(stream)));
    for module in config.modules.values() {
        let name = &module.name;
        publish.insert(subjects.module_entry(name));
        publish.extend(if module.bus.is_none() { events_of(module, subjects) } else { Vec::new() });
        subscribe.extend([
            format!("{prefix}.tool.{name}.>"),
            subjects.module_entry(name),
            subjects.lifecycle("*", name),
        ]);
        for seat in module.seats.iter().chain(&module.exclusive_seats) {
            publish.insert(subjects.seat_entry(seat));
            subscribe.extend([
                format!("{prefix}.seat.{seat}.>"),
                subjects.seat_entry(seat),
                subjects.lifecycle("*", "*"),
            ]);
        }
        for seat in &module.exclusive_seats {
            let bucket = bucket_name(prefix);
            publish.extend(open_stream(&format!("KV_{bucket}")));
            publish.extend(["$JS.API.INFO".to_owned(), format!("$KV.{bucket}.{seat}")]);
            publish.insert(format!("$JS.API.DIRECT.GET.KV_{bucket}.$KV.{bucket}.{seat}"));
        }
        for on in &module.on {
            let Some(stream) = &config.events.stream else {
                subscribe.insert(subjects.event(&on.event));
                continue;
            };
            let consumer = format!("{stream}.{}", reaction::name(name, on));
            publish.extend(open_stream(&dead_name(stream)));
            publish
                .extend([format!("$JS.API.CONSUMER.INFO.{consumer}"), format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}")]);
            publish.extend([format!("$JS.API.CONSUMER.CREATE.{consumer}.>"), subjects.dead(name)]);
            // Newer servers put a domain and an account in front of the stream's name.
            publish.extend([format!("$JS.ACK.{consumer}.>"), format!("$JS.ACK.*.*.{consumer}.>")]);
        }
    }
    Rights { publish, subscribe }
}
