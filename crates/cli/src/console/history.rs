//! The last minutes of traffic, worked out from the nodes' counters.

use super::snapshot::Node;
use mesh_client::operate::ModuleStatus;
use mesh_protocol::latency::Histogram;
use mesh_protocol::recent::millis;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

/// The time between samples, and how long one is kept.
pub(super) const PERIOD: Duration = Duration::from_secs(2);
pub(super) const WINDOW: Duration = Duration::from_secs(5 * 60);
/// What the tables show is averaged over this time.
pub(super) const LATELY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    /// By node: its last answer.
    counters: HashMap<String, Counters>,
}

struct Counters {
    read: Instant,
    uptime_ms: u64,
    /// Only those that have had a call.
    modules: HashMap<String, ModuleStatus>,
}

struct Sample {
    time: Instant,
    mesh: Traffic,
    /// Only those that had a call.
    modules: HashMap<String, Traffic>,
}

/// The calls that ended during one sample, or several.
#[derive(Default, Clone)]
pub(super) struct Traffic {
    /// Each per second.
    pub(super) rate: f64,
    pub(super) error_rate: f64,
    pub(super) calls: u64,
    pub(super) errors: u64,
    time_us: u64,
    latency: Histogram,
}

impl Traffic {
    fn between(then: &ModuleStatus, now: &ModuleStatus, seconds: f64) -> Self {
        let calls = now.calls.saturating_sub(then.calls);
        let errors = now.errors.saturating_sub(then.errors);
        Self {
            rate: calls as f64 / seconds,
            error_rate: errors as f64 / seconds,
            calls,
            errors,
            time_us: now.call_time_us.saturating_sub(then.call_time_us),
            latency: now.latency.since(&then.latency),
        }
    }

    fn add(&mut self, other: &Self) {
        self.rate += other.rate;
        self.error_rate += other.error_rate;
        self.calls += other.calls;
        self.errors += other.errors;
        self.time_us += other.time_us;
        self.latency.add(&other.latency);
    }

    pub(super) fn mean_ms(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.time_us as f64 / self.calls as f64 / 1000.0)
    }

    /// `None` also for the nodes of an older release.
    pub(super) fn p95_ms(&self) -> Option<f64> {
        self.latency.quantile(0.95).map(millis)
    }
}

impl History {
    pub(super) fn add(&mut self, nodes: &[Node], now: Instant) {
        let mut sample = Sample { time: now, mesh: Traffic::default(), modules: HashMap::new() };
        let mut earlier = std::mem::take(&mut self.counters);
        let mut has_baseline = false;

        for status in nodes.iter().filter(|node| node.takes_commands()).map(|node| &node.status) {
            let called = status.modules.iter().filter(|module| module.calls > 0);
            let modules: HashMap<_, _> = called.map(|module| (module.name.clone(), module.clone())).collect();
            let counters = Counters { read: now, uptime_ms: status.uptime_ms, modules };

            // After a restart, or a long time unwatched, there is nothing to compare with.
            let then = earlier.remove(&status.node);
            if let Some(then) = then.filter(|then| then.uptime_ms < status.uptime_ms && now - then.read < LATELY) {
                sample.add_difference(&then, &counters);
                has_baseline = true;
            }
            self.counters.insert(status.node.clone(), counters);
        }

        self.samples.retain(|sample| now - sample.time <= WINDOW);
        if has_baseline {
            self.samples.push_back(sample);
        }
    }

    /// The samples of one module, or else of the mesh, oldest first and each with its age.
    pub(super) fn series(&self, module: Option<&str>, now: Instant) -> Vec<(Duration, Traffic)> {
        let samples = self.samples.iter().filter(|sample| now - sample.time <= WINDOW);
        samples.map(|sample| (now - sample.time, sample.of(module).cloned().unwrap_or_default())).collect()
    }

    /// The same for the time [`LATELY`], taken together.
    pub(super) fn lately(&self, module: Option<&str>, now: Instant) -> Traffic {
        let mut total = Traffic::default();
        let mut count = 0.0;
        for sample in self.samples.iter().rev().take_while(|sample| now - sample.time <= LATELY) {
            if let Some(traffic) = sample.of(module) {
                total.add(traffic);
            }
            count += 1.0;
        }

        if count > 0.0 {
            total.rate /= count;
            total.error_rate /= count;
        }
        total
    }
}

impl Sample {
    fn of(&self, module: Option<&str>) -> Option<&Traffic> {
        module.map_or(Some(&self.mesh), |name| self.modules.get(name))
    }

    fn add_difference(&mut self, then: &Counters, now: &Counters) {
        let seconds = (now.uptime_ms - then.uptime_ms) as f64 / 1000.0;
        let unused = ModuleStatus::default();

        for (name, module) in &now.modules {
            // One that was removed and added again counts from zero.
            let before = then.modules.get(name).filter(|before| before.calls <= module.calls).unwrap_or(&unused);
            let traffic = Traffic::between(before, module, seconds);
            if traffic.calls > 0 {
                self.mesh.add(&traffic);
                self.modules.entry(name.clone()).or_default().add(&traffic);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::console::snapshot::Contact;
    use mesh_client::operate::NodeStatus;

    fn node(name: &str, uptime_s: u64, calls: u64) -> Node {
        let mut module = ModuleStatus::default();
        module.name = "shop".to_owned();
        module.calls = calls;
        module.errors = calls / 10;
        module.call_time_us = calls * 3000;

        let mut status = NodeStatus::default();
        status.node = name.to_owned();
        status.uptime_ms = uptime_s * 1000;
        status.modules.push(module);
        Node { status, contact: Contact::Full, tools: Default::default() }
    }

    #[test]
    fn rates_add_up_over_nodes_and_one_that_joins_or_restarts_makes_no_spike() {
        let (mut history, began) = (History::default(), Instant::now());
        let rounds = [
            vec![node("a", 100, 5000)],
            vec![node("a", 102, 5020), node("b", 50, 9000)],
            vec![node("a", 104, 5040), node("b", 52, 9100)],
            vec![node("a", 1, 10), node("b", 54, 9100)],
        ];
        for (round, nodes) in (0..).zip(rounds) {
            history.add(&nodes, began + PERIOD * round);
        }

        let now = began + PERIOD * 3;
        let rates: Vec<_> = history.series(Some("shop"), now).iter().map(|(_, traffic)| traffic.rate).collect();
        assert_eq!(rates, [10.0, 60.0, 0.0]);
        let lately = history.lately(None, now);
        assert_eq!((lately.calls, lately.errors, lately.mean_ms()), (140, 14, Some(3.0)));
        assert!(history.series(None, now + WINDOW + PERIOD).is_empty());
    }
}
