//! The bounded queue between the threads that end spans and the SDK's thread, which exports them in batches.
//!
//! The SDK says neither that it has dropped a span nor why an export has failed, so both ends of its queue are wrapped.

use crate::collector::Collector;
use crate::losses::Losses;
use crate::settings::Settings;
use opentelemetry::Context;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// What the two ends share.
#[derive(Debug)]
struct Shared {
    /// Spans in the queue.
    waiting: AtomicUsize,
    /// Spans that found it full, and that `losses` does not know of yet.
    dropped: AtomicUsize,
    size: usize,
    losses: Mutex<Losses>,
    /// It outlives the SDK's thread, whose end must not wait for a name lookup that has stalled.
    collector: Arc<Collector>,
}

/// The end that takes spans. It never waits.
#[derive(Debug)]
pub(crate) struct Queue {
    batches: BatchSpanProcessor,
    shared: Arc<Shared>,
}

impl Queue {
    /// Starts the thread.
    pub(crate) fn start(settings: &Settings) -> Result<Self, String> {
        let collector = Arc::new(Collector::new(settings));
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            // The collector's client has the whole URL, which an error here would quote.
            .with_endpoint(settings.origin())
            .with_timeout(settings.timeout)
            .with_shared_http_client(collector.clone())
            .build()
            .map_err(|error| error.to_string())?;

        let shared = Arc::new(Shared {
            waiting: AtomicUsize::new(0),
            dropped: AtomicUsize::new(0),
            size: settings.queue_size,
            losses: Mutex::new(Losses::new(settings.origin())),
            collector,
        });
        let config = BatchConfigBuilder::default()
            .with_max_queue_size(settings.queue_size)
            .with_max_export_batch_size(settings.batch_size)
            .with_scheduled_delay(settings.delay)
            .build();
        Ok(Self { batches: BatchSpanProcessor::new(Exporter { otlp, shared: shared.clone() }, config), shared })
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        if self.shared.waiting.fetch_add(1, Relaxed) < self.shared.size {
            return self.batches.on_end(span);
        }
        self.shared.waiting.fetch_sub(1, Relaxed);
        self.shared.dropped.fetch_add(1, Relaxed);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batches.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        let outcome = self.batches.shutdown_with_timeout(timeout);
        if outcome.is_err() {
            let origin = self.shared.collector.origin();
            tracing::warn!(target: "mesh", "the last spans are lost: {origin} did not take them in {timeout:?}");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batches.set_resource(resource);
    }
}

/// The end that the SDK's thread calls.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    shared: Arc<Shared>,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let Shared { waiting, dropped, size, losses, collector } = &*self.shared;
        let count = batch.len();
        waiting.fetch_sub(count, Relaxed);

        let outcome = self.otlp.export(batch).await;

        let mut lost = dropped.swap(0, Relaxed);
        let cause = match (&outcome, collector.take_trouble()) {
            (Err(error), trouble) => {
                lost += count;
                Some(trouble.map_or_else(|| error.to_string(), |trouble| trouble.cause))
            }
            (Ok(()), Some(trouble)) => {
                lost += trouble.rejected.min(count);
                Some(trouble.cause)
            }
            (Ok(()), None) if lost > 0 => Some(format!(
                "spans end faster than it takes them, and only {size} can wait; sample fewer with OTEL_TRACES_SAMPLER, \
                 or raise OTEL_BSP_MAX_QUEUE_SIZE"
            )),
            (Ok(()), None) => None,
        };

        match cause {
            Some(cause) => {
                if let Some(warning) = losses.lock().note_loss(lost, &cause, Instant::now()) {
                    tracing::warn!(target: "mesh", "{warning}");
                }
            }
            None => {
                if let Some(news) = losses.lock().note_success() {
                    tracing::info!(target: "mesh", "{news}");
                }
            }
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
