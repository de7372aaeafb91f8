//! The modules' counts in Prometheus' text format. Every label comes from the configuration or a bundle's tool list,
//! never from a caller.

use crate::{calls::kind_of, catalogue::state_name, node::Node};
use mesh_supervisor::{LATENCY_BOUNDS, State, Stats, Status};
use std::fmt::Display;

/// Each family's name, type and help, in the order of [`Family`].
const FAMILIES: [(&str, &str, &str); 9] = [
    ("mesh_bus_connected", "gauge", "Whether the node is connected to the bus."),
    ("mesh_module_state", "gauge", "1 for the state that a module is in."),
    ("mesh_calls_total", "counter", "Calls answered. The tool is empty for names that the module does not list."),
    ("mesh_call_duration_seconds", "histogram", "Time from a call's arrival to its answer."),
    ("mesh_calls_in_flight", "gauge", "Calls at a child."),
    ("mesh_calls_queued", "gauge", "Calls waiting for a child."),
    ("mesh_launches_total", "counter", "Children launched."),
    ("mesh_exits_total", "counter", "Children that ended unasked after they had started."),
    ("mesh_events_total", "counter", "Events that bundles asked to publish."),
];

#[derive(Clone, Copy)]
enum Family {
    Connected,
    State,
    Calls,
    Duration,
    InFlight,
    Queued,
    Launches,
    Exits,
    Events,
}

#[derive(Default)]
struct Samples([String; FAMILIES.len()]);

impl Samples {
    fn add(&mut self, family: Family, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.0[family as usize] += &format!("{}{suffix}{labels} {value}\n", FAMILIES[family as usize].0);
    }

    fn add_module(&mut self, status: &Status, stats: &Stats) {
        let module = ("module", status.config.name.as_str());
        for state in [State::Starting, State::Ready, State::Idle, State::Failed] {
            self.add(Family::State, "", &[module, ("state", state_name(state))], u8::from(state == status.state));
        }
        for (tool, row) in stats.rows().filter(|(_, row)| row.calls > 0) {
            let succeeded = row.calls - row.failures.values().sum::<u64>();
            self.add(Family::Calls, "", &[module, ("tool", tool), ("outcome", "ok")], succeeded);
            for (kind, count) in &row.failures {
                self.add(Family::Calls, "", &[module, ("tool", tool), ("outcome", &kind_of(*kind).to_string())], count);
            }
        }
        let bounds = LATENCY_BOUNDS.iter().map(|micros| (*micros as f64 / 1e6).to_string()).chain(["+Inf".to_owned()]);
        let mut so_far = 0;
        for (bound, count) in bounds.zip(stats.latency) {
            so_far += count;
            self.add(Family::Duration, "_bucket", &[module, ("le", &bound)], so_far);
        }
        self.add(Family::Duration, "_sum", &[module], stats.rows().map(|(_, row)| row.time.as_secs_f64()).sum::<f64>());
        self.add(Family::Duration, "_count", &[module], so_far);
        self.add(Family::InFlight, "", &[module], stats.in_flight);
        self.add(Family::Queued, "", &[module], stats.queued);
        self.add(Family::Launches, "", &[module], status.launches);
        self.add(Family::Exits, "", &[module], stats.exits);
        self.add(Family::Events, "", &[module, ("outcome", "accepted")], stats.events);
        self.add(Family::Events, "", &[module, ("outcome", "failed")], stats.events_failed);
    }
}

pub(crate) async fn render(node: Option<&Node>) -> String {
    let mut samples = Samples::default();
    samples.add(Family::Connected, "", &[], u8::from(node.is_some_and(|node| node.bus.is_connected())));
    for served in node.map(Node::all).unwrap_or_default() {
        samples.add_module(&served.module.status(), &served.module.stats());
        // With many modules, calls should not wait for a whole scrape.
        tokio::task::coop::consume_budget().await;
    }
    let family = |((name, kind, help), lines): (&(&str, &str, &str), String)| {
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}")
    };
    FAMILIES.iter().zip(samples.0).map(family).collect()
}
