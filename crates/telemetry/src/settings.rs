//! Whether traces are on, and how they are exported: `[telemetry]` and the `OTEL_*` variables, checked.
//!
//! The SDK reads some of these variables itself, but passes over a mistake in silence and takes any size for its queue.

use mesh_config::{Environment, OTLP_HEADER_VARIABLES, parse_collector_url};
use opentelemetry::KeyValue;
use opentelemetry_sdk::trace::Sampler;
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::time::Duration;
use url::Url;

const DEFAULT_COLLECTOR: &str = "http://localhost:4318";
/// The SDK allocates the whole queue at once.
const SPAN_COUNTS: RangeInclusive<u64> = 1..=1_000_000;
const HOUR_MS: u64 = 3_600_000;

/// It has no `Debug`, since the URL and the headers may hold secrets.
pub(crate) struct Settings {
    /// Where spans are posted.
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    /// For one request to the collector.
    pub(crate) timeout: Duration,
    pub(crate) sampler: Sampler,
    /// Of two with one key, the later counts.
    pub(crate) resource: Vec<KeyValue>,
    pub(crate) queue_size: usize,
    pub(crate) batch_size: usize,
    /// How long a batch that is not full waits.
    pub(crate) delay: Duration,
}

impl Settings {
    /// `otlp` is the key of that name. `None` if traces are off. An error names a variable, and quotes no secret.
    pub(crate) fn read(otlp: Option<&Url>, env: &Environment) -> Result<Option<Self>, String> {
        let variables = Variables(env);
        if variables.word("OTEL_SDK_DISABLED")?.as_deref() == Some("true") {
            return Ok(None);
        }
        let Some(url) = variables.destination(otlp)? else { return Ok(None) };
        variables.check_protocol()?;

        let queue_size = variables.number("OTEL_BSP_MAX_QUEUE_SIZE", SPAN_COUNTS)?.unwrap_or(2048);
        let batch_size = variables.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", SPAN_COUNTS)?.unwrap_or(512);
        let delay = variables.number("OTEL_BSP_SCHEDULE_DELAY", 1..=HOUR_MS)?.unwrap_or(5000);
        Ok(Some(Self {
            url,
            headers: variables.headers()?,
            timeout: variables.timeout()?,
            sampler: variables.sampler()?,
            resource: variables.resource()?,
            queue_size: queue_size as usize,
            batch_size: batch_size as usize,
            delay: Duration::from_millis(delay),
        }))
    }

    /// All of the URL that is ever shown.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

struct Variables<'a>(&'a Environment);

impl Variables<'_> {
    /// Empty counts as unset.
    fn text(&self, name: &str) -> Result<Option<&str>, String> {
        let Some(value) = self.0.get(OsStr::new(name)) else { return Ok(None) };
        let text = value.to_str().ok_or_else(|| format!("{name} is not UTF-8"))?.trim();
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn word(&self, name: &str) -> Result<Option<String>, String> {
        Ok(self.text(name)?.map(str::to_ascii_lowercase))
    }

    fn number(&self, name: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match text.parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => Err(format!("{name} must be a whole number from {} to {}", range.start(), range.end())),
        }
    }

    /// Of a variable for traces and the one for all signals, the one that counts.
    fn choose<'n>(&self, [for_traces, for_all]: [&'n str; 2]) -> &'n str {
        if self.text(for_traces) == Ok(None) { for_all } else { for_traces }
    }

    /// A list such as `a=1,b=x%20y`, with its values decoded.
    fn pairs(&self, name: &str) -> Result<Vec<(&str, String)>, String> {
        let mut pairs = Vec::new();
        for entry in self.text(name)?.unwrap_or_default().split(',').filter(|entry| !entry.trim().is_empty()) {
            let (key, value) = entry.split_once('=').unwrap_or_default();
            if key.trim().is_empty() {
                return Err(format!("{name} must be a list of NAME=VALUE, with commas between"));
            }
            pairs.push((key.trim(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()));
        }
        Ok(pairs)
    }

    fn url(&self, name: &str) -> Result<Option<Url>, String> {
        self.text(name)?.map(parse_collector_url).transpose().map_err(|problem| format!("{name} {problem}"))
    }

    fn destination(&self, otlp: Option<&Url>) -> Result<Option<Url>, String> {
        let exporters = self.word("OTEL_TRACES_EXPORTER")?;
        match exporters.as_deref() {
            Some("none") => return Ok(None),
            Some(names) if !names.split(',').any(|name| name.trim() == "otlp") => {
                return Err(format!("OTEL_TRACES_EXPORTER is {names:.80}, but only otlp and none are supported"));
            }
            _ => {}
        }

        if let Some(base) = otlp {
            return Ok(Some(traces_at(base.clone())));
        }
        if let Some(url) = self.url("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")? {
            return Ok(Some(url));
        }
        match self.url("OTEL_EXPORTER_OTLP_ENDPOINT")? {
            Some(base) => Ok(Some(traces_at(base))),
            None if exporters.is_some() => Ok(Some(traces_at(parse_collector_url(DEFAULT_COLLECTOR)?))),
            None => Ok(None),
        }
    }

    fn check_protocol(&self) -> Result<(), String> {
        let name = self.choose(["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
        match self.word(name)?.as_deref() {
            None | Some("http/protobuf") => Ok(()),
            Some(other) => Err(format!(
                "{name} is {other:.80}, but only http/protobuf is supported; collectors usually take it on port 4318"
            )),
        }
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let variable = self.choose(OTLP_HEADER_VARIABLES);
        let mut headers = HeaderMap::new();
        for (name, value) in self.pairs(variable)? {
            let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                return Err(format!("{variable} has a name or a value that HTTP cannot carry"));
            };
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn timeout(&self) -> Result<Duration, String> {
        let read = |name, default| match self.number(name, 0..=HOUR_MS)? {
            // The specification has 0 for no limit.
            Some(0) => Ok::<_, String>(HOUR_MS),
            millis => Ok(millis.unwrap_or(default)),
        };
        let request = read(self.choose(["OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"]), 10_000)?;
        Ok(Duration::from_millis(request.min(read("OTEL_BSP_EXPORT_TIMEOUT", 30_000)?)))
    }

    fn sampler(&self) -> Result<Sampler, String> {
        let name = self.word("OTEL_TRACES_SAMPLER")?;
        let name = name.as_deref().unwrap_or("parentbased_always_on");
        let for_roots = name.strip_prefix("parentbased_");

        let sampler = match for_roots.unwrap_or(name) {
            "always_on" => Sampler::AlwaysOn,
            "always_off" => Sampler::AlwaysOff,
            "traceidratio" => match self.text("OTEL_TRACES_SAMPLER_ARG")?.unwrap_or("1").parse() {
                Ok(ratio) if (0.0..=1.0).contains(&ratio) => Sampler::TraceIdRatioBased(ratio),
                _ => return Err("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1".to_owned()),
            },
            _ => {
                return Err(format!(
                    "OTEL_TRACES_SAMPLER is {name:.80}, but only always_on, always_off and traceidratio are supported, \
                     each with or without parentbased_ before it"
                ));
            }
        };
        Ok(if for_roots.is_some() { Sampler::ParentBased(Box::new(sampler)) } else { sampler })
    }

    fn resource(&self) -> Result<Vec<KeyValue>, String> {
        let mut resource = vec![
            KeyValue::new("service.name", "mesh-tools"),
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        ];
        for (key, value) in self.pairs("OTEL_RESOURCE_ATTRIBUTES")? {
            resource.push(KeyValue::new(key.to_owned(), value));
        }
        if let Some(name) = self.text("OTEL_SERVICE_NAME")? {
            resource.push(KeyValue::new("service.name", name.to_owned()));
        }
        Ok(resource)
    }
}

/// Where the collector at `base` takes traces.
fn traces_at(mut base: Url) -> Url {
    let path = format!("{}/v1/traces", base.path().trim_end_matches('/'));
    base.set_path(&path);
    base
}

#[cfg(test)]
mod tests {
    use super::*;

    const GENERAL: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://general.test/otlp/");
    const TRACES: (&str, &str) = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://traces.test/in");

    fn read(otlp: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<Settings>, String> {
        let env = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        Settings::read(otlp.map(|url| url.parse().unwrap()).as_ref(), &env)
    }

    fn url(otlp: Option<&str>, variables: &[(&str, &str)]) -> Option<String> {
        read(otlp, variables).unwrap().map(|settings| settings.url.into())
    }

    #[test]
    fn the_key_beats_the_endpoint_for_traces_which_beats_the_general_one() {
        assert_eq!(url(Some("http://key.test:4318"), &[GENERAL, TRACES]).unwrap(), "http://key.test:4318/v1/traces");
        assert_eq!(url(None, &[GENERAL, TRACES]).unwrap(), "https://traces.test/in");
        assert_eq!(url(None, &[GENERAL, (TRACES.0, "")]).unwrap(), "http://general.test/otlp/v1/traces");
        assert_eq!(url(None, &[("OTEL_TRACES_EXPORTER", "otlp")]).unwrap(), "http://localhost:4318/v1/traces");
    }

    #[test]
    fn traces_are_off_unless_asked_for_and_two_variables_turn_them_off() {
        assert_eq!(url(None, &[("OTEL_SERVICE_NAME", "a"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]), None);
        assert_eq!(url(Some("http://key.test"), &[("OTEL_SDK_DISABLED", "TRUE")]), None);
        assert_eq!(url(Some("http://key.test"), &[("OTEL_TRACES_EXPORTER", "none")]), None);
        assert!(url(Some("http://key.test"), &[("OTEL_SDK_DISABLED", "false")]).is_some());
    }

    #[test]
    fn a_mistake_names_its_variable_and_quotes_no_secret() {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "hunter2.test:4317"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hunter2"),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "key=hunter2%0A"),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
            ("OTEL_TRACES_SAMPLER", "xray"),
            ("OTEL_TRACES_SAMPLER_ARG", "NaN"),
            ("OTEL_RESOURCE_ATTRIBUTES", "team"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "99999999999999"),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0"),
            ("OTEL_BSP_SCHEDULE_DELAY", "0"),
        ] {
            let error = read(None, &[GENERAL, ("OTEL_TRACES_SAMPLER", "traceidratio"), (name, value)]).err().unwrap();
            assert!(error.starts_with(&format!("{name} ")) && !error.contains("hunter2"), "{name}: {error}");
        }
    }

    #[test]
    fn the_shorter_of_the_two_timeouts_counts() {
        let millis = |more: &[_]| read(None, &[&[GENERAL], more].concat()).unwrap().unwrap().timeout.as_millis();
        assert_eq!(millis(&[]), 10_000);
        assert_eq!(millis(&[("OTEL_EXPORTER_OTLP_TIMEOUT", "7"), ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "9")]), 9);
        assert_eq!(millis(&[("OTEL_EXPORTER_OTLP_TIMEOUT", "0"), ("OTEL_BSP_EXPORT_TIMEOUT", "500")]), 500);
    }
}
