//! `mesh-tools bench`

use super::{Outcome, call::Target, verdict};
use crate::{mesh::Mesh, output};
use bytes::Bytes;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};
use mesh_client::header;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const PERCENTILES: [(&str, f64); 5] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
const BAR_WIDTH: u64 = 40;
/// Errors are counted by message, for this many different ones.
const MOST_MESSAGES: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// How many calls are kept in flight
    #[arg(long, short = 'j', default_value = "16", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    concurrency: u32,
    /// How long to go on
    #[arg(long, short, default_value = "5s", value_parser = mesh_config::parse_duration)]
    duration: Duration,
    /// Make this many calls, however long that takes
    #[arg(long, short = 'n', conflicts_with = "duration", value_parser = clap::value_parser!(u64).range(1..))]
    calls: Option<u64>,
    #[command(flatten)]
    mesh: Mesh,
}

struct Tally {
    /// Of the calls that succeeded.
    micros: Histogram<u64>,
    errors: BTreeMap<String, u64>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let (name, tool) = args.target.names()?;
    let client = args.mesh.settings.connect().await?;
    let body = Bytes::from(args.target.arguments(&client).await?);
    let entries = if args.target.seat { client.seat_holders(name).await? } else { client.module(name).await? };
    let patience =
        Duration::from_millis(entries.iter().filter_map(|entry| entry.longest_call_ms).max().unwrap_or(30_000) + 2000);
    let subjects = args
        .mesh
        .settings
        .node
        .as_ref()
        .map_or_else(|| client.subjects().clone(), |node| client.subjects().of_node(node));
    let subject =
        async_nats::Subject::from(if args.target.seat { subjects.seat(name, tool) } else { subjects.tool(name, tool) });

    let (tally, sent, began) =
        (RefCell::new(Tally { micros: Histogram::new(3)?, errors: BTreeMap::new() }), Cell::new(0), Instant::now());
    let done =
        || args.calls.map_or(began.elapsed().div_duration_f64(args.duration), |calls| sent.get() as f64 / calls as f64);
    let worker = |_| async {
        while done() < 1.0 {
            sent.set(sent.get() + 1);
            let (request, at) =
                (async_nats::Request::new().payload(body.clone()).timeout(Some(patience)), Instant::now());
            let error = match client.nats().send_request(subject.clone(), request).await {
                Ok(reply) => header::get(reply.headers.as_ref(), header::ERROR).map(str::to_owned),
                Err(error) => Some(error.to_string()),
            };
            tally.borrow_mut().add(at.elapsed(), error);
        }
    };
    let bar = ProgressBar::new(1000).with_style(ProgressStyle::with_template("{bar:40} {percent:>3}% {msg}")?);
    let draw = async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            bar.set_position((done() * 1000.0) as u64);
            bar.set_message(format!("{} calls", sent.get()));
        }
    };
    tokio::select! {
        _ = futures_util::future::join_all((0..args.concurrency).map(worker)) => {}
        _ = tokio::signal::ctrl_c() => {}
        () = draw => {}
    }
    bar.finish_and_clear();
    let tally = tally.into_inner();
    if args.mesh.json {
        output::print_json(&tally.json(began.elapsed()))?
    } else {
        output::print(tally.text(began.elapsed()))?
    }
    verdict(tally.errors.is_empty())
}

impl Tally {
    fn add(&mut self, took: Duration, error: Option<String>) {
        match error {
            Some(error) if self.errors.len() < MOST_MESSAGES || self.errors.contains_key(&error) => {
                *self.errors.entry(error).or_default() += 1
            }
            Some(_) => *self.errors.entry("other errors".to_owned()).or_default() += 1,
            // The histogram grows to fit any value.
            None => _ = self.micros.record(took.as_micros() as u64),
        }
    }

    /// Each bucket's upper bound and count; the bounds double.
    fn buckets(&self) -> Vec<(u64, u64)> {
        let all =
            self.micros.iter_log(1, 2.0).map(|step| (step.value_iterated_to() + 1, step.count_since_last_iteration()));
        all.skip_while(|(_, count)| *count == 0).collect()
    }

    fn json(&self, took: Duration) -> serde_json::Value {
        let latency: BTreeMap<_, _> =
            PERCENTILES.iter().map(|(name, at)| (name, self.micros.value_at_quantile(*at))).collect();
        serde_json::json!({
            "ok": self.micros.len(), "failed": self.errors.values().sum::<u64>(), "errors": self.errors, "seconds": took.as_secs_f64(),
            "per_second": self.micros.len() as f64 / took.as_secs_f64(), "latency_us": latency, "histogram": self.buckets(),
        })
    }

    fn text(&self, took: Duration) -> String {
        let time = |micros| format!("{:.1?}", Duration::from_micros(micros));
        let (ok, failed, buckets) = (self.micros.len(), self.errors.values().sum::<u64>(), self.buckets());
        let mut lines =
            vec![format!("{ok} calls in {took:.1?}: {:.0} a second, {failed} failed", ok as f64 / took.as_secs_f64())];
        lines.extend(self.errors.iter().map(|(error, count)| format!("{count:>9} × {}", output::plain(error))));
        if let Some(tallest) = buckets.iter().map(|(_, count)| *count).max() {
            lines.push(
                PERCENTILES.map(|(name, at)| format!("{name} {}", time(self.micros.value_at_quantile(at)))).join("   "),
            );
            let bar = |count: u64| "█".repeat((count * BAR_WIDTH).div_ceil(tallest) as usize);
            lines.extend(
                buckets.iter().map(|(bound, count)| format!("< {:>8} {count:>9} {}", time(*bound), bar(*count))),
            );
        }
        lines.join("\n")
    }
}
