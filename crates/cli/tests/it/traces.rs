//! Traces, as a real OpenTelemetry Collector receives them.

mod calls;
mod collector;
mod events;
mod export;
mod gateway;

use collector::Collector;
use mesh_testkit::{Bus, Node, Site};

/// OTLP's numbers for two kinds of span.
const SERVER: u8 = 2;
const CONSUMER: u8 = 5;

/// A site whose programs export their spans without delay.
fn site() -> Site {
    crate::site().env("OTEL_BSP_SCHEDULE_DELAY", "10")
}

/// A collector, a bus, and the node `alpha` with `[telemetry]` and then this configuration.
async fn traced(toml: &str) -> (Collector, Bus, Node) {
    let (collector, bus) = tokio::join!(Collector::start(), Bus::start());
    let node = site().on(&bus).serve(&(collector.key() + toml)).await;
    (collector, bus, node)
}

/// A caller's sampled span, in a trace of its own for each number.
fn traceparent(number: u8) -> String {
    format!("00-{number:032x}-00f067aa0ba902b7-01")
}
