//! An operator's commands: `mesh.node.<node>.ctl.<verb>`.

use super::heartbeat::Heartbeat;
use super::letters::{self, LetterError};
use super::reload::{self, ReloadError};
use crate::bus::ReplyTo;
use crate::module::BusModule;
use crate::module::state::{shown_state, state_on_bus};
use crate::node::Node;
use crate::to_json;
use async_nats::HeaderMap;
use bytes::Bytes;
use mesh_protocol::control::{ChildStatus, ControlRequest, LogLine, ModuleStatus, NodeStatus, OpenCall};
use mesh_protocol::recent::RecentRequest;
use mesh_protocol::{ErrorKind, FEATURES, TraceId};
use mesh_supervisor::CallerChild;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Semaphore;

const MOST_UNDER_WAY: usize = 64;
static UNDER_WAY: Semaphore = Semaphore::const_new(MOST_UNDER_WAY);

#[derive(Debug, thiserror::Error)]
enum ControlError {
    #[error("{MOST_UNDER_WAY} commands are under way already")]
    Busy,
    #[error("the bus has not yet taken the node's earlier replies")]
    Congested,
    #[error(r#"the body must be like {{"module": "shop"}}: {0}"#)]
    BadBody(String),
    #[error(
        "no command {0:?}; there are status, calls, recent, logs, restart, reload, versions, rollback, retry and drop"
    )]
    NoSuchCommand(String),
    #[error("the node {node} serves no module {module:?}")]
    NoSuchModule { node: String, module: String },
    #[error("{0}")]
    ChangeFailed(String),
    #[error(transparent)]
    Reload(#[from] ReloadError),
    #[error(transparent)]
    Letter(#[from] LetterError),
}

impl ControlError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Busy | Self::Congested => ErrorKind::Busy,
            Self::BadBody(_) | Self::Reload(_) => ErrorKind::BadRequest,
            Self::NoSuchCommand(_) | Self::NoSuchModule { .. } => ErrorKind::UnknownTool,
            Self::ChangeFailed(_) => ErrorKind::Unavailable,
            Self::Letter(error) => error.kind(),
        }
    }
}

/// A command that is owed its answer and its record.
struct Command {
    node: Arc<Node>,
    verb: String,
    arrived: Instant,
    trace_id: Option<TraceId>,
    reply_to: Option<ReplyTo>,
}

/// Runs a command in the background.
pub(crate) fn handle(
    node: &Arc<Node>,
    verb: &str,
    body: &[u8],
    headers: Option<&HeaderMap>,
    reply_to: Option<ReplyTo>,
) {
    let (verb, trace_id) = (format!("{verb:.80}"), crate::spans::trace_id(None, headers));
    let command = Command { node: node.clone(), verb, arrived: Instant::now(), trace_id, reply_to };

    if node.bus.is_congested() {
        return command.finish("", Err(ControlError::Congested));
    }
    let Ok(place) = UNDER_WAY.try_acquire() else { return command.finish("", Err(ControlError::Busy)) };
    if command.verb == "recent" {
        return command.finish("", parse(body).map(|request| recent_calls(node, &request)));
    }
    let request: ControlRequest = match parse(body) {
        Ok(request) => request,
        Err(error) => return command.finish("", Err(error)),
    };

    let heartbeat = Heartbeat::start(&node.bus, headers, command.reply_to.as_ref());
    tokio::spawn(async move {
        let outcome = run(&command.node, &command.verb, &request).await;
        let module = if command.node.module(&request.module).is_some() { &request.module } else { "" };
        command.finish(module, outcome);
        drop((place, heartbeat));
    });
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ControlError> {
    let parsed = serde_json::from_slice(if body.is_empty() { b"{}" } else { body });
    parsed.map_err(|error| ControlError::BadBody(format!("{:.200}", error.to_string())))
}

impl Command {
    fn finish(self, module: &str, outcome: Result<Bytes, ControlError>) {
        let Self { node, verb, arrived, trace_id, reply_to } = self;
        let failure = outcome.as_ref().err().map(ControlError::kind);
        node.ingress.records.audit.record_command(&verb, module, failure, arrived.elapsed(), trace_id);

        let Some(to) = reply_to else { return };
        match outcome {
            // If it is too large, the caller has been told.
            Ok(body) => drop(node.bus.reply(to, module, None, body)),
            Err(error) => node.bus.reply_error(to, module, error.kind(), &error.to_string()),
        }
    }
}

async fn run(node: &Arc<Node>, verb: &str, request: &ControlRequest) -> Result<Bytes, ControlError> {
    let missing =
        || ControlError::NoSuchModule { node: node.bus.node.clone(), module: format!("{:.80}", request.module) };
    let module = || node.module(&request.module).ok_or_else(missing);

    match verb {
        "status" => Ok(to_json(&status(node).await)),
        "calls" => Ok(to_json(&open_calls(&*module()?))),
        "logs" => Ok(to_json(&log_lines(&*module()?, request.after))),
        "restart" => {
            let supervisor = &module()?.supervisor;
            let outcome = if request.retry { supervisor.retry().await } else { supervisor.replace(None).await };
            outcome.map_err(ControlError::ChangeFailed)?;
            Ok("{}".into())
        }
        "versions" => Ok(to_json(&module()?.supervisor.versions().await)),
        "rollback" => {
            let supervisor = &module()?.supervisor;
            supervisor.roll_back(request.id.clone()).await.map_err(ControlError::ChangeFailed)?;
            Ok(to_json(&supervisor.versions().await))
        }
        "reload" => Ok(to_json(&reload::reload(node).await?)),
        "retry" => Ok(to_json(&letters::retry(node, request).await?)),
        "drop" => Ok(to_json(&letters::discard(node, request).await?)),
        _ => Err(ControlError::NoSuchCommand(verb.to_owned())),
    }
}

/// The module need not be one of the node's: calls to a name that it lacks, or has had, are remembered too.
fn recent_calls(node: &Node, request: &RecentRequest) -> Bytes {
    to_json(&node.ingress.records.recent.lock().find(&node.bus.node, request))
}

fn open_calls(module: &BusModule) -> Vec<OpenCall> {
    let mut rows = Vec::new();
    for call in module.supervisor.calls() {
        let mut row = OpenCall::default();
        row.tool = call.tool;
        row.age_ms = call.age.as_millis() as u64;
        row.queue_ms = Some(call.age.saturating_sub(call.at_bundle.unwrap_or_default()).as_millis() as u64);
        row.queued = call.queued;
        row.caller = call.caller;
        rows.push(row);
    }
    rows
}

fn log_lines(module: &BusModule, after: u64) -> Vec<LogLine> {
    let mut rows = Vec::new();
    for line in module.supervisor.log(after) {
        let mut row = LogLine::default();
        row.number = line.number;
        row.time = crate::timestamp(line.time);
        row.text = line.text;
        rows.push(row);
    }
    rows
}

async fn status(node: &Node) -> NodeStatus {
    let mut status = NodeStatus::default();
    status.node = node.bus.node.clone();
    status.version = crate::VERSION.to_owned();
    status.pid = std::process::id();
    status.uptime_ms = node.started.elapsed().as_millis() as u64;
    status.unready = node.unready();
    status.features = FEATURES.map(String::from).into();
    status.audit_records_lost = node.ingress.records.audit.lost();

    // Memory comes from many small reads of /proc, which calls should not wait for.
    let modules = node.modules();
    let rows = tokio::task::spawn_blocking(move || modules.iter().map(|module| module_status(module)).collect());
    status.modules = rows.await.unwrap_or_default();
    status
}

fn module_status(module: &BusModule) -> ModuleStatus {
    let status = module.supervisor.status();
    let stats = module.supervisor.stats();

    let mut row = ModuleStatus::default();
    row.name = module.name().to_owned();
    row.state = shown_state(&status);
    row.probation_ends = status.probation_ends.map(crate::timestamp);
    row.version = status.listing.as_ref().and_then(|listing| listing.version.clone());
    row.pids = status.pids();
    row.uptime_ms = status.since.map(|since| since.elapsed().as_millis() as u64);
    row.memory = status.memory();
    row.launches = status.launches;
    row.last_cause_time = status.cause_time.map(crate::timestamp);
    row.last_cause = status.last_cause;
    row.warnings = module.warnings();
    row.has_rules = module.has_rules();
    row.isolate = status.config.isolate.map(|isolate| isolate.name().to_owned());
    row.children = status.callers.iter().map(child_status).collect();

    row.rollbacks = stats.rollbacks_on_probation + stats.rollbacks_by_hand;
    row.in_flight = stats.in_flight as u64;
    row.queued = stats.queued as u64;
    for (_, tool) in stats.all_rows() {
        row.calls += tool.calls;
        row.errors += tool.errors();
        row.call_time_us += tool.time.as_micros() as u64;
        row.latency.add(&tool.latency);
    }
    row
}

fn child_status(child: &CallerChild) -> ChildStatus {
    let mut row = ChildStatus::default();
    row.caller = child.caller.to_string();
    row.state = state_on_bus(child.state);
    row.pids = child.pids.clone();
    row.last_cause = child.last_cause.as_deref().map(str::to_owned);
    row
}
