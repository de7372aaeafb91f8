//! A real OpenTelemetry Collector, and the spans that it has received.

use mesh_testkit::{Port, Running, Site, Value, eventually, json, tool};
use std::collections::BTreeMap;
use std::fs;

pub(super) struct Collector {
    _running: Running,
    port: Port,
    site: Site,
    scheme: &'static str,
}

/// A span, with its resource's attributes among its own.
#[derive(Debug, Clone)]
pub(super) struct Span {
    pub(super) name: String,
    pub(super) scope: String,
    pub(super) trace: String,
    pub(super) id: String,
    /// Empty for the root of a trace.
    pub(super) parent: String,
    pub(super) attributes: BTreeMap<String, Value>,
    /// All of it, as OTLP's JSON has it.
    pub(super) json: Value,
}

impl Span {
    /// Empty if it has no such attribute.
    pub(super) fn text(&self, key: &str) -> &str {
        self.attributes.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.json["status"]["code"] == 2
    }

    pub(super) fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.trace, self.id)
    }

    /// The trace and the id of each span that it is linked to.
    pub(super) fn links(&self) -> Vec<(String, String)> {
        each(&self.json["links"]).map(|link| (text(&link["traceId"]), text(&link["spanId"]))).collect()
    }

    #[track_caller]
    pub(super) fn assert_has(&self, attributes: &[(&str, &str)]) {
        for (key, value) in attributes {
            assert_eq!(self.text(key), *value, "{key} of {self:#?}");
        }
    }
}

impl Collector {
    pub(super) async fn start() -> Self {
        Self::start_on(Port::free(), None).await
    }

    /// `tls` is the table of that name of the collector's receiver.
    pub(super) async fn start_on(port: Port, tls: Option<Value>) -> Self {
        let (site, address) = (crate::site(), format!("127.0.0.1:{}", port.number()));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut http = json!({"endpoint": address});
        if let Some(tls) = tls {
            http["tls"] = tls;
        }

        let config = json!({
            "receivers": {"otlp": {"protocols": {"http": http}}},
            "exporters": {"file": {"path": site.path("spans.json"), "flush_interval": "10ms"}},
            "service": {"pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["file"]}}},
        });
        let config = site.write("collector.yaml", config.to_string());
        let running = Running::spawn(site.program(tool("otelcol")).args(["--config", &config]));
        eventually("the collector listens", async || {
            assert!(running.process().is_alive(), "the collector has ended");
            std::net::TcpStream::connect(&address).is_ok()
        })
        .await;
        Self { _running: running, port, site, scheme }
    }

    pub(super) fn url(&self) -> String {
        format!("{}://127.0.0.1:{}", self.scheme, self.port.number())
    }

    /// The line of a configuration that sends traces here.
    pub(super) fn key(&self) -> String {
        format!("telemetry.otlp = '{}'\n", self.url())
    }

    /// All that it has written down.
    pub(super) fn text(&self) -> String {
        fs::read_to_string(self.site.path("spans.json")).unwrap_or_default()
    }

    pub(super) fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for line in self.text().split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let request: Value = serde_json::from_str(line).unwrap();
            for resource in each(&request["resourceSpans"]) {
                for scope in each(&resource["scopeSpans"]) {
                    spans.extend(each(&scope["spans"]).map(|span| read(&resource["resource"], &scope["scope"], span)));
                }
            }
        }
        spans
    }

    /// Waits for a span that passes the test.
    pub(super) async fn find(&self, what: &str, is_it: impl Fn(&Span) -> bool) -> Span {
        eventually(&format!("the collector has {what}"), async || self.spans().iter().any(&is_it)).await;
        self.spans().into_iter().find(is_it).unwrap()
    }

    pub(super) async fn named(&self, name: &str) -> Span {
        self.find(name, |span| span.name == name).await
    }

    pub(super) async fn child_of(&self, parent: &Span) -> Span {
        let is_child = |span: &Span| span.trace == parent.trace && span.parent == parent.id;
        self.find(&format!("a child of {}", parent.name), is_child).await
    }

    /// The span whose parent is the one that [`super::traceparent`] makes of this number.
    pub(super) async fn under(&self, number: u8) -> Span {
        let is_child = |span: &Span| format!("00-{}-{}-01", span.trace, span.parent) == super::traceparent(number);
        self.find(&format!("a span under the parent {number}"), is_child).await
    }
}

fn read(resource: &Value, scope: &Value, span: &Value) -> Span {
    let mut attributes = BTreeMap::new();
    for attribute in each(&resource["attributes"]).chain(each(&span["attributes"])) {
        let value = attribute["value"].as_object().and_then(|typed| typed.values().next());
        attributes.insert(text(&attribute["key"]), value.cloned().unwrap_or_default());
    }
    Span {
        name: text(&span["name"]),
        scope: text(&scope["name"]),
        trace: text(&span["traceId"]),
        id: text(&span["spanId"]),
        parent: text(&span["parentSpanId"]),
        attributes,
        json: span.clone(),
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
