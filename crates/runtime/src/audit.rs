//! The audit log: one record for each call and each command.
//!
//! The thread that serves calls only puts an [`Entry`] on a queue. Each sink has a thread of its own that takes entries
//! in batches, writes them as JSON and stores them, so that neither a slow disk nor a slow stream delays a call.

mod entry;
mod file;
mod queue;
mod stream;

use crate::bus::connect::Connector;
use bytes::Bytes;
use entry::{Entry, Format, What};
use mesh_config::Config;
use mesh_protocol::{CallRecord, ErrorKind, Method, TraceId};
use mesh_supervisor::Audited;
use queue::Queue;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// How long a stopping node waits for its last records to be stored.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Audit {
    /// One for each sink. With none, auditing is off.
    queues: Vec<Arc<Queue>>,
    records_arguments: bool,
}

impl Audit {
    /// Fails if the file cannot be opened. A stream that cannot be had is tried again.
    pub(crate) async fn start(config: &Config, connector: &Connector) -> Result<Self, String> {
        let mut audit = Self { queues: Vec::new(), records_arguments: false };
        let Some(settings) = &config.audit else { return Ok(audit) };

        audit.records_arguments = settings.arguments;
        let format = Format { node: config.node.clone(), has_arguments: settings.arguments };
        if let Some(path) = &settings.file {
            audit.queues.push(file::start(path, format.clone()).await?);
        }
        if let Some(name) = &settings.stream {
            audit.queues.push(stream::start(name, settings, config, connector.for_audit(), format)?);
        }
        Ok(audit)
    }

    /// What a call must carry for its record; `None` if auditing is off. `body` is its arguments or its `params`.
    pub(crate) fn begin(&self, method: Option<Method>, body: &[u8]) -> Option<Box<Audited>> {
        if self.queues.is_empty() {
            return None;
        }

        let mut audited = Box::<Audited>::default();
        // A copy, since the original holds on to all that was read from the bus with it.
        audited.body = (self.records_arguments || method.is_some()).then(|| Bytes::copy_from_slice(body));
        Some(audited)
    }

    /// `module` is `None` for a call that named none.
    pub(crate) fn record_call(&self, module: Option<Arc<str>>, record: &CallRecord<'_>, audited: Audited) {
        let what = match record.method {
            Some(method) => What::Method(method),
            None => What::Tool(record.tool[..record.tool.floor_char_boundary(entry::LONGEST_NAME)].into()),
        };
        self.push(Entry {
            time: SystemTime::now(),
            origin: Some(record.origin.clone()),
            module,
            what,
            failure: record.failure.map(|(kind, _)| kind),
            duration: record.duration,
            trace_id: record.trace_id,
            audited,
        });
    }

    /// `module` is empty for a command to the whole node.
    pub(crate) fn record_command(
        &self,
        verb: &str,
        module: &str,
        failure: Option<ErrorKind>,
        duration: Duration,
        trace_id: Option<TraceId>,
    ) {
        let audited = Audited::default();
        let module = Some(module).filter(|name| !name.is_empty()).map(Arc::from);
        let what = What::Command(verb.into());
        self.push(Entry { time: SystemTime::now(), origin: None, module, what, failure, duration, trace_id, audited });
    }

    fn push(&self, entry: Entry) {
        let Some((last, others)) = self.queues.split_last() else { return };
        for queue in others {
            queue.push(entry.clone());
        }
        last.push(entry);
    }

    /// Has the file opened again, so that one which was moved away is left alone.
    pub(crate) fn reopen(&self) {
        for queue in &self.queues {
            queue.ask_to_reopen();
        }
    }

    /// How many records could not be stored, counted once for each sink.
    pub(crate) fn lost(&self) -> u64 {
        self.queues.iter().map(|queue| queue.lost()).sum()
    }

    /// Waits until the records so far are stored, or have been counted as lost.
    pub(crate) async fn close(&self) {
        futures_util::future::join_all(self.queues.iter().map(|queue| queue.close(CLOSE_TIMEOUT))).await;
    }
}
