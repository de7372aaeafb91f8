//! Stores the audit log in a JetStream stream, on a connection and a thread of its own.

use super::entry::{Entry, Format};
use super::queue::Queue;
use crate::bus::connect::Connector;
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::{self, stream};
use bytes::Bytes;
use futures_util::future::join_all;
use mesh_config::{AuditConfig, Config};
use mesh_protocol::{Subjects, audit};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many records wait for their acknowledgements together.
const CHUNK: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// After this long without an acknowledgement a batch is given up. The server forgets a record's id in two minutes.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn start(
    name: &str,
    settings: &AuditConfig,
    config: &Config,
    connector: Connector,
    format: Format,
) -> Result<Arc<Queue>, String> {
    let queue = Arc::new(Queue::new(format!("the stream {name}")));
    let subjects = Subjects::new(&config.bus.prefix);
    let mut sink = StreamSink {
        queue: queue.clone(),
        stream: stream::Config {
            name: name.to_owned(),
            description: Some(format!("mesh-tools audit log, format {}", audit::FORMAT)),
            subjects: vec![subjects.audit("*")],
            max_age: settings.max_age,
            num_replicas: settings.replicas,
            ..stream::Config::default()
        },
        subject: subjects.audit(&config.node),
        domain: config.bus.jetstream_domain.clone(),
        connector,
        format,
        jetstream: None,
        has_stream: false,
        trouble: None,
        run: crate::random_token(),
        count: 0,
    };

    // The runtime's own thread keeps the connection alive while the sink waits for entries.
    let failed = |error| format!("the audit stream's thread cannot be started: {error}");
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let entries = queue.clone();
    let runtime = runtime.worker_threads(1).thread_name("audit-bus").enable_all().build().map_err(failed)?;
    let run = move || {
        let opened = runtime.block_on(sink.open());
        sink.note(opened.err());
        entries.drain(|batch| runtime.block_on(sink.store(&batch.entries)));
    };
    std::thread::Builder::new().name("audit-stream".into()).spawn(run).map_err(failed)?;
    Ok(queue)
}

struct StreamSink {
    queue: Arc<Queue>,
    stream: stream::Config,
    subject: String,
    domain: Option<String>,
    connector: Connector,
    format: Format,
    jetstream: Option<jetstream::Context>,
    has_stream: bool,
    /// Why the last try failed.
    trouble: Option<String>,
    /// With `count`, it makes each record's id, so that one that is sent again is stored once.
    run: String,
    count: u64,
}

struct Record {
    headers: HeaderMap,
    line: Bytes,
}

impl StreamSink {
    async fn store(&mut self, entries: &[Entry]) -> Result<(), (usize, String)> {
        let mut left = entries.len();
        for chunk in entries.chunks(CHUNK) {
            let mut records: Vec<_> = chunk.iter().map(|entry| self.record(entry)).collect();
            let began = Instant::now();

            while let Err(cause) = self.send(&mut records).await {
                self.has_stream = false;
                self.note(Some(cause.clone()));
                if began.elapsed() > PATIENCE || self.queue.is_closing() {
                    return Err((left - chunk.len() + records.len(), cause));
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            self.note(None);
            left -= chunk.len();
        }
        Ok(())
    }

    fn record(&mut self, entry: &Entry) -> Record {
        self.count += 1;
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, format!("{}-{}", self.run, self.count));

        let mut line = Vec::new();
        entry.write(&self.format, &mut line);
        Record { headers, line: line.into() }
    }

    /// Leaves in `records` those that were not acknowledged.
    async fn send(&mut self, records: &mut Vec<Record>) -> Result<(), String> {
        let jetstream = self.open().await?;
        let publish = async |record: &Record| {
            jetstream
                .publish_with_headers(self.subject.clone(), record.headers.clone(), record.line.clone())
                .await?
                .await
        };

        let outcomes = join_all(records.iter().map(publish)).await;
        let mut failures = outcomes.iter().map(Result::is_err);
        records.retain(|_| failures.next() == Some(true));
        outcomes.into_iter().find_map(Result::err).map_or(Ok(()), |error| Err(error.to_string()))
    }

    /// Connects, and creates the stream if it is missing. One that exists is used as it is.
    async fn open(&mut self) -> Result<jetstream::Context, String> {
        let jetstream = match &self.jetstream {
            Some(jetstream) => jetstream.clone(),
            None => {
                let client = self.connector.connect().await.map_err(|error| error.to_string())?.client;
                self.jetstream.insert(mesh_client::jetstream(client, self.domain.as_deref())).clone()
            }
        };

        if !self.has_stream {
            let reach = crate::bus::check_jetstream(&jetstream.client(), self.domain.as_deref());
            reach.map_err(|why| format!("it needs {why}"))?;
            let found = jetstream.get_or_create_stream(self.stream.clone()).await;
            found.map_err(|error| format!("it cannot be opened or created: {error}"))?;
            self.has_stream = true;
        }
        Ok(jetstream)
    }

    /// Logs a change in whether records get through.
    fn note(&mut self, trouble: Option<String>) {
        let name = &self.stream.name;
        match &trouble {
            _ if trouble == self.trouble => {}
            Some(cause) => tracing::error!(target: "mesh", "audit records wait for the stream {name}: {cause}"),
            None => tracing::info!(target: "mesh", "the stream {name} takes audit records"),
        }
        self.trouble = trouble;
    }
}
