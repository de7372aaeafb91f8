//! The node's counts in Prometheus' text format. Every label comes from the configuration or a bundle's tool list,
//! never from a caller.

use crate::module::state::shown_state;
use crate::node::Node;
use mesh_protocol::{State, latency};
use mesh_supervisor::{LATENCY_BOUNDS, Stats, Status};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
}

const CONNECTED: Family =
    Family { name: "mesh_bus_connected", kind: "gauge", help: "Whether the node is connected to the bus." };
const DROPPED: Family =
    Family { name: "mesh_messages_dropped_total", kind: "counter", help: "Messages that were dropped, in or out." };
const STATE: Family = Family { name: "mesh_module_state", kind: "gauge", help: "1 for the state that a module is in." };
const CALLS: Family = Family {
    name: "mesh_calls_total",
    kind: "counter",
    help: "Calls answered. The tool is empty for names that the module does not list.",
};
const DURATION: Family =
    Family { name: "mesh_call_duration_seconds", kind: "histogram", help: "Time from a call's arrival to its answer." };
const TOOL_DURATION: Family = Family {
    name: "mesh_tool_duration_seconds",
    kind: "histogram",
    help: "Time from a call's arrival to its answer, by tool.",
};
const QUEUE_TIME: Family =
    Family { name: "mesh_tool_queue_seconds_total", kind: "counter", help: "Time that calls waited for a child." };
const IN_FLIGHT: Family = Family { name: "mesh_calls_in_flight", kind: "gauge", help: "Calls at a child." };
const QUEUED: Family = Family { name: "mesh_calls_queued", kind: "gauge", help: "Calls waiting for a child." };
const LAUNCHES: Family = Family { name: "mesh_launches_total", kind: "counter", help: "Children launched." };
const EXITS: Family =
    Family { name: "mesh_exits_total", kind: "counter", help: "Children that ended unasked after they had started." };
const EVENTS: Family =
    Family { name: "mesh_events_total", kind: "counter", help: "Events that bundles asked to publish." };
const DEAD_LETTERS: Family =
    Family { name: "mesh_dead_letters_total", kind: "counter", help: "Events that this node made dead letters." };
const CHILDREN: Family =
    Family { name: "mesh_caller_children", kind: "gauge", help: "Children that serve one caller or session each." };
const AUDIT_LOST: Family =
    Family { name: "mesh_audit_records_lost_total", kind: "counter", help: "Audit records that could not be stored." };
const REJECTED: Family = Family {
    name: "mesh_versions_rejected_total",
    kind: "counter",
    help: "New versions that did not start, or did not pass their gate.",
};
const ROLLBACKS: Family =
    Family { name: "mesh_rollbacks_total", kind: "counter", help: "Returns to the previous version." };
const BEHIND: Family = Family {
    name: "mesh_module_behind",
    kind: "gauge",
    help: "Whether a module runs an older version than its files or its settings ask for.",
};
const HEALTH_CALLS: Family = Family { name: "mesh_health_calls_total", kind: "counter", help: "Health calls made." };

const FAMILIES: [Family; 19] = [
    CONNECTED,
    DROPPED,
    STATE,
    CALLS,
    DURATION,
    TOOL_DURATION,
    QUEUE_TIME,
    IN_FLIGHT,
    QUEUED,
    LAUNCHES,
    EXITS,
    EVENTS,
    CHILDREN,
    AUDIT_LOST,
    DEAD_LETTERS,
    REJECTED,
    ROLLBACKS,
    BEHIND,
    HEALTH_CALLS,
];

/// `node` is `None` until the bus has been joined.
pub(super) async fn render(node: Option<&Node>) -> String {
    let mut samples = Samples::default();
    samples.add(&CONNECTED, &[], u8::from(node.is_some_and(|node| node.bus.is_connected())));

    if let Some(node) = node {
        samples.add(&DROPPED, &[], node.bus.dropped());
        samples.add(&AUDIT_LOST, &[], node.ingress.records.audit.lost());
        samples.add_calls("", &node.ingress.unrouted());
        for module in node.modules() {
            samples.add_module(&module.supervisor.status(), &module.supervisor.stats());
            samples.add(&DEAD_LETTERS, &[("module", module.name())], module.dead_letters());
            // With many modules, calls should not wait for a whole scrape.
            tokio::task::coop::consume_budget().await;
        }
    }

    let mut text = String::new();
    for Family { name, kind, help } in FAMILIES {
        let lines = samples.0.remove(name).unwrap_or_default();
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{lines}");
    }
    text
}

/// The lines of each family, by its name.
#[derive(Default)]
struct Samples(BTreeMap<&'static str, String>);

impl Samples {
    fn add_module(&mut self, status: &Status, stats: &Stats) {
        let name = status.config.name.as_str();
        let module = ("module", name);

        for state in [State::Starting, State::Ready, State::Idle, State::Failed, State::Unhealthy] {
            self.add(&STATE, &[module, ("state", &state.to_string())], u8::from(state == shown_state(status)));
        }
        self.add_versions(status, stats);
        self.add_calls(name, stats);
        self.add_durations(name, stats);
        self.add(&IN_FLIGHT, &[module], stats.in_flight);
        self.add(&QUEUED, &[module], stats.queued);
        self.add(&LAUNCHES, &[module], status.launches);
        self.add(&EXITS, &[module], stats.exits);
        self.add(&EVENTS, &[module, ("outcome", "accepted")], stats.events);
        self.add(&EVENTS, &[module, ("outcome", "failed")], stats.events_failed);
        if status.config.isolate.is_some() {
            self.add(&CHILDREN, &[module], status.callers.iter().filter(|child| !child.pids.is_empty()).count());
        }
    }

    fn add_versions(&mut self, status: &Status, stats: &Stats) {
        let module = ("module", status.config.name.as_str());
        self.add(&REJECTED, &[module], stats.versions_rejected);
        self.add(&ROLLBACKS, &[module, ("cause", "probation")], stats.rollbacks_on_probation);
        self.add(&ROLLBACKS, &[module, ("cause", "operator")], stats.rollbacks_by_hand);
        self.add(&BEHIND, &[module], u8::from(status.is_behind));

        if status.config.health.is_some() {
            self.add(&HEALTH_CALLS, &[module, ("outcome", "passed")], stats.health_calls_passed);
            self.add(&HEALTH_CALLS, &[module, ("outcome", "failed")], stats.health_calls_failed);
        }
    }

    fn add_calls(&mut self, module: &str, stats: &Stats) {
        for (tool, row) in stats.all_rows().filter(|(_, row)| row.calls > 0) {
            self.add(&CALLS, &[("module", module), ("tool", tool), ("outcome", "ok")], row.calls - row.errors());
            for (kind, count) in row.errors_by_kind() {
                self.add(&CALLS, &[("module", module), ("tool", tool), ("outcome", &kind.to_string())], count);
            }
        }
    }

    fn add_durations(&mut self, module: &str, stats: &Stats) {
        let module = ("module", module);
        let time = stats.all_rows().map(|(_, row)| row.time).sum();
        self.add_histogram(&DURATION, &[module], &LATENCY_BOUNDS, stats.latency, time);

        for (tool, row) in stats.all_rows().filter(|(_, row)| row.calls > 0) {
            let labels = [module, ("tool", tool)];
            self.add_histogram(&TOOL_DURATION, &labels, &latency::BOUNDS, row.latency.counts(), row.time);
            self.add(&QUEUE_TIME, &labels, row.queue_time.as_secs_f64());
        }
    }

    /// `bounds` are in microseconds. `counts` has one for each, and one for the rest.
    fn add_histogram(
        &mut self,
        family: &Family,
        labels: &[(&str, &str)],
        bounds: &[u64],
        counts: impl IntoIterator<Item = u64>,
        sum: Duration,
    ) {
        let bounds = bounds.iter().map(|micros| (*micros as f64 / 1e6).to_string()).chain(["+Inf".to_owned()]);
        let mut so_far = 0;
        for (bound, count) in bounds.zip(counts) {
            so_far += count;
            self.add_series(family, "_bucket", &[labels, &[("le", &bound)]].concat(), so_far);
        }

        self.add_series(family, "_sum", labels, sum.as_secs_f64());
        self.add_series(family, "_count", labels, so_far);
    }

    fn add(&mut self, family: &Family, labels: &[(&str, &str)], value: impl Display) {
        self.add_series(family, "", labels, value);
    }

    fn add_series(&mut self, family: &Family, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };

        *self.0.entry(family.name).or_default() += &format!("{}{suffix}{labels} {value}\n", family.name);
    }
}
