//! Turns tracing on for this process, and sends the last spans when it stops.

use crate::queue::Queue;
use crate::settings::Settings;
use mesh_config::Config;
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use std::sync::OnceLock;
use std::time::Duration;

/// How long a stopping process waits for the collector.
const LAST_EXPORT: Duration = Duration::from_secs(2);

static TRACERS: OnceLock<Tracers> = OnceLock::new();

/// `serve` may run both a node and a gateway. A span's instrumentation scope says which has made it.
pub(crate) struct Tracers {
    pub(crate) gateway: SdkTracer,
    pub(crate) node: SdkTracer,
}

pub(crate) fn get() -> Option<&'static Tracers> {
    TRACERS.get()
}

/// Whether this process makes spans.
#[inline]
pub fn is_on() -> bool {
    TRACERS.get().is_some()
}

/// Dropping it sends the spans that still wait, which blocks for at most two seconds.
#[must_use]
pub struct Tracing(SdkTracerProvider);

impl Drop for Tracing {
    fn drop(&mut self) {
        // The queue logs what is lost.
        let _ = self.0.shutdown_with_timeout(LAST_EXPORT);
    }
}

/// Turns tracing on, if the configuration or the environment asks for it. A mistake in the environment is only logged,
/// since its variables may be meant for other programs.
pub fn start(config: &Config) -> Option<Tracing> {
    let started = read_settings(config).and_then(|settings| settings.map(start_with).transpose());
    started.unwrap_or_else(|cause| {
        tracing::warn!(target: "mesh", "traces are off: {cause}");
        None
    })
}

/// What [`start`] would warn of, and whether credentials would travel in the clear.
pub fn check(config: &Config) -> Option<String> {
    let settings = match read_settings(config) {
        Ok(settings) => settings?,
        Err(cause) => return Some(format!("traces are off: {cause}")),
    };

    let has_credentials = !settings.headers.is_empty() || !settings.url.username().is_empty();
    let is_in_the_clear = settings.url.scheme() == "http" && !mesh_config::remote::is_loopback(&settings.url);
    (has_credentials && is_in_the_clear).then(|| {
        "telemetry: its headers go over plain HTTP, where anyone on the way can read them: use https://".to_owned()
    })
}

fn read_settings(config: &Config) -> Result<Option<Settings>, String> {
    Settings::read(config.telemetry.otlp.as_ref(), &std::env::vars_os().collect())
}

fn start_with(settings: Settings) -> Result<Tracing, String> {
    let queue = Queue::start(&settings)?;
    tracing::info!(target: "mesh", "traces go to {}", settings.origin());

    let resource =
        Resource::builder_empty().with_detector(Box::new(TelemetryResourceDetector)).with_attributes(settings.resource);
    let provider = SdkTracerProvider::builder()
        .with_span_processor(queue)
        .with_sampler(settings.sampler)
        .with_resource(resource.build())
        .build();

    TRACERS.get_or_init(|| Tracers { gateway: provider.tracer("mesh-gateway"), node: provider.tracer("mesh-node") });
    Ok(Tracing(provider))
}
