//! The loop that routes each line, and does what the supervisor's [`Life`] decides.

use crate::client::{self, Line};
use crate::server::{Report, Server, launch_of};
use crate::session::{HANDSHAKE_ID, REPLAY_ID, Session};
use crate::{Options, rewrite};
use bytes::Bytes;
use mesh_mcp::{Message, RpcError, json};
use mesh_supervisor::life::{Action, Event, Generation, Life, Policy};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc, watch};

const MOST_RESTARTS: usize = 3;
const RESTART_WINDOW: Duration = Duration::from_secs(60);
/// How long a relay that was told to stop waits for a client that does not read.
const PATIENCE: Duration = Duration::from_secs(2);
/// What a shell reports for a program that cannot be run.
const CANNOT_RUN: i32 = 127;

/// What a request of the client's is, as far as its reply matters.
#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Initialize,
    Discover,
    Other,
}

struct Running {
    server: Server,
    /// The client's requests that it has not answered, by id.
    open: BTreeMap<String, Asked>,
    /// When it must have answered the replayed handshake.
    prove_by: Option<Instant>,
    stopped: bool,
}

struct Relay {
    options: Options,
    life: Life,
    session: Session,
    servers: BTreeMap<Generation, Running>,
    serving: Option<Generation>,
    /// The last server that served or tried to: its exit code is the relay's.
    latest: Generation,
    held: VecDeque<Line>,
    reports: mpsc::Sender<(Generation, Report)>,
    to_client: Vec<Bytes>,
    restarts: VecDeque<Instant>,
    /// Why the latest server was lost.
    cause: String,
    code: i32,
    /// The client has no more to say, or is not to be heard any more.
    ending: bool,
}

/// Relays between this process's stdio and the server until either ends, and gives the server's exit code.
/// The error says why the server cannot be started at all.
pub async fn run(options: Options) -> Result<i32, String> {
    let unable = |error: std::io::Error| format!("cannot set the process up: {error}");
    let program = launch_of(&options)?.resolve().map_err(|error| error.to_string())?;
    let paths = if options.watch.is_empty() { &vec![program] } else { &options.watch };
    let paths = paths.iter().map(std::path::absolute).collect::<Result<_, _>>().map_err(unable)?;
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    let _watch = mesh_supervisor::watch::watch(paths, move || notifier.notify_one());
    let signalled = stop_signals().map_err(unable)?;
    let mut stop = signalled.clone();
    mesh_process::adopt_orphans().map_err(unable)?;

    let (mut from_client, (to_client, writer)) = (client::read(), client::write());
    let (reports, mut reported) = mpsc::channel(16);
    let mut relay = Relay::new(options, reports);
    relay.handle(Event::Demand);
    loop {
        relay.settle().await;
        for line in std::mem::take(&mut relay.to_client) {
            if !matches!(unless_stuck(to_client.send(line), &signalled).await, Some(Ok(()))) {
                writer.abort();
                relay.halt("the client is gone");
            }
        }
        if relay.life.is_over() {
            break;
        }
        let deadline = relay.servers.values().filter_map(|running| running.prove_by).chain(relay.life.deadline()).min();
        tokio::select! {
            Some((server, report)) = reported.recv() => relay.hear(server, report),
            line = from_client.recv(), if !relay.ending => match line {
                Some(line) => relay.take(line),
                None => relay.ending = true,
            },
            () = changed.notified(), if !relay.ending => {
                tracing::info!(target: "mesh", "the server's files changed; starting the new version");
                relay.handle(Event::Replace(policy(&relay.options)));
            }
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => relay.tick(),
            Ok(()) = stop.changed() => relay.halt("the relay was told to stop"),
        }
    }
    drop(to_client);
    unless_stuck(writer, &signalled).await;
    Ok(relay.code)
}

/// Becomes true at SIGTERM or SIGINT.
fn stop_signals() -> std::io::Result<watch::Receiver<bool>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (signal, signalled) = watch::channel(false);
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        signal.send_replace(true);
    });
    Ok(signalled)
}

/// Waits for a write to the client: for ever, unless the relay is told to stop.
async fn unless_stuck<T>(write: impl Future<Output = T>, signalled: &watch::Receiver<bool>) -> Option<T> {
    let given_up = async {
        let _ = signalled.clone().wait_for(|signalled| *signalled).await;
        tokio::time::sleep(PATIENCE).await;
    };
    tokio::select! {
        biased;
        written = write => Some(written),
        () = given_up => None,
    }
}

fn policy(options: &Options) -> Policy {
    Policy { replicas: 1, stop_first: false, drain_timeout: options.drain_timeout }
}

impl Relay {
    fn new(options: Options, reports: mpsc::Sender<(Generation, Report)>) -> Self {
        Self {
            life: Life::new(policy(&options)),
            options,
            session: Session::default(),
            servers: BTreeMap::new(),
            serving: None,
            latest: 0,
            held: VecDeque::new(),
            reports,
            to_client: Vec::new(),
            restarts: VecDeque::new(),
            cause: String::new(),
            code: 0,
            ending: false,
        }
    }

    fn handle(&mut self, event: Event) {
        self.life.handle(event, Instant::now());
    }

    /// Does what was decided, and what follows from that, until nothing more does.
    async fn settle(&mut self) {
        loop {
            while let Some(action) = self.life.next_action() {
                self.act(action).await;
            }
            if let (Some(server), false) = (self.serving, self.life.is_changing()) {
                std::mem::take(&mut self.held).into_iter().for_each(|line| self.deliver(server, line));
            }
            if self.ending && self.held.is_empty() {
                self.servers.values_mut().for_each(|running| running.server.stdin = None);
                self.handle(Event::Retire);
            }
            let answered: Vec<_> =
                self.servers.iter().filter(|(_, running)| running.open.is_empty()).map(|(id, _)| *id).collect();
            answered.into_iter().for_each(|server| self.handle(Event::Drained(server)));
            let Some(action) = self.life.next_action() else { return };
            self.act(action).await;
        }
    }

    async fn act(&mut self, action: Action) {
        match action {
            Action::Launch(id) => self.launch(id).await,
            Action::Serve(id) => {
                (self.serving, self.latest) = (Some(id), id);
                if let (Some(running), 2..) = (self.servers.get(&id), id) {
                    self.session.rest().into_iter().for_each(|line| running.server.send(line));
                    self.to_client.extend(self.session.tools_changed().into_iter().map(Bytes::from));
                }
            }
            Action::Drain(id) => _ = self.serving.take_if(|serving| *serving == id),
            Action::Stop(id) => {
                self.serving.take_if(|serving| *serving == id);
                if let Some(running) = self.servers.get_mut(&id) {
                    (running.stopped, running.prove_by, running.server.stdin) = (true, None, None);
                    running.server.process.stop();
                }
            }
            Action::Swapped => tracing::info!(target: "mesh", "the new version has taken over"),
            Action::SwapFailed => {
                tracing::warn!(target: "mesh", "the new version failed, and the old one keeps serving: {}", self.cause)
            }
            Action::StartFailed => self.restart(),
        }
    }

    async fn launch(&mut self, id: Generation) {
        if self.serving.is_none() {
            self.latest = id;
        }
        match Server::start(&self.options, id, self.reports.clone()).await {
            Ok(server) => {
                let prove_by = self
                    .session
                    .handshake()
                    .map(|request| server.send(request))
                    .map(|()| Instant::now() + self.options.handshake_timeout);
                self.servers.insert(id, Running { server, open: BTreeMap::new(), prove_by, stopped: false });
                if prove_by.is_none() {
                    self.handle(Event::Ready(id));
                }
            }
            Err(cause) => {
                (self.cause, self.code) = (format!("the server cannot start: {cause}"), CANNOT_RUN);
                self.handle(Event::Gone(id));
            }
        }
    }

    /// Starts the server again, unless that has been done too often.
    fn restart(&mut self) {
        self.restarts.retain(|at| at.elapsed() < RESTART_WINDOW);
        if self.restarts.len() < MOST_RESTARTS {
            tracing::warn!(target: "mesh", "{}; starting it again", self.cause);
            self.restarts.push_back(Instant::now());
            self.handle(Event::Demand);
        } else {
            let why =
                format!("{}; it was started again {MOST_RESTARTS} times in a minute, and is given up", self.cause);
            tracing::error!(target: "mesh", "{why}");
            self.halt(&why);
        }
    }

    fn halt(&mut self, why: &str) {
        for line in std::mem::take(&mut self.held) {
            for message in rewrite::messages(&String::from_utf8_lossy(&line.bytes)) {
                if let Message::Request { id: Some(id), .. } = message {
                    self.to_client.push(rewrite::error_reply(id, why).into());
                }
            }
        }
        self.ending = true;
        self.handle(Event::Halt);
    }

    fn tick(&mut self) {
        let now = Instant::now();
        let late: Vec<_> = self
            .servers
            .iter()
            .filter(|(_, running)| running.prove_by.is_some_and(|at| at <= now))
            .map(|(id, _)| *id)
            .collect();
        let cause = format!("the server did not answer the handshake in {:?}", self.options.handshake_timeout);
        late.into_iter().for_each(|server| self.reject(server, cause.clone()));
        self.handle(Event::Tick);
    }

    fn reject(&mut self, server: Generation, cause: String) {
        if let Some(running) = self.servers.get_mut(&server) {
            (running.stopped, running.prove_by) = (true, None);
            running.server.process.terminate();
        }
        self.cause = cause;
        self.handle(Event::Lost(server));
    }

    /// Answers, and the cancellation of what a server already has, go to that server at once. All else waits its turn.
    fn take(&mut self, line: Line) {
        let text = &*String::from_utf8_lossy(&line.bytes);
        let messages = rewrite::messages(text);
        match messages.first() {
            Some(Message::Reply { id, .. }) => {
                let ids = messages
                    .iter()
                    .filter_map(|message| if let Message::Reply { id, .. } = message { Some(*id) } else { None });
                let changes: Vec<_> = ids.filter_map(|id| Some((id, rewrite::inner_id(id).1?))).collect();
                if let Some(running) = self.servers.get(&rewrite::inner_id(id).0) {
                    let spliced = (!changes.is_empty()).then(|| rewrite::splice(text, &changes));
                    running.server.send(spliced.map_or(line, Line::from));
                }
                return;
            }
            Some(Message::Request { method, params, .. }) if method == "notifications/cancelled" => {
                let key = rewrite::key(json::member(*params, "requestId").unwrap_or_default());
                if let Some(running) = self.servers.values_mut().find(|running| running.open.contains_key(&key)) {
                    running.open.remove(&key);
                    return running.server.send(text.to_owned());
                }
            }
            Some(Message::Request { .. }) | None => {}
        }
        self.held.push_back(line);
    }

    fn deliver(&mut self, server: Generation, line: Line) {
        let Some(running) = self.servers.get_mut(&server) else { return };
        for message in rewrite::messages(&String::from_utf8_lossy(&line.bytes)) {
            let Message::Request { id, method, params } = message else { continue };
            let endless = self.session.note(id, &method, params);
            match (id, &*method) {
                (Some(id), "initialize") => running.open.insert(rewrite::key(id), Asked::Initialize),
                (Some(id), "server/discover") => running.open.insert(rewrite::key(id), Asked::Discover),
                (Some(id), _) if !endless => running.open.insert(rewrite::key(id), Asked::Other),
                (None, "notifications/cancelled") => {
                    running.open.remove(&rewrite::key(json::member(params, "requestId").unwrap_or_default()))
                }
                _ => None,
            };
        }
        running.server.send(line);
    }

    fn hear(&mut self, server: Generation, report: Report) {
        match report {
            Report::Line(line) => self.pass_on(server, line),
            Report::Exited(exit, words) => {
                let Some(running) = self.servers.get_mut(&server) else { return };
                let cause =
                    format!("the server exited ({exit}): {}", words.as_deref().unwrap_or("it wrote nothing to stderr"));
                running.prove_by = None;
                for (id, asked) in std::mem::take(&mut running.open) {
                    if asked == Asked::Initialize {
                        self.session.forget_hello();
                    }
                    self.to_client.push(rewrite::error_reply(&id, &format!("{cause}; ask again")).into());
                }
                if server == self.latest {
                    self.code = exit.code();
                }
                if !running.stopped {
                    self.cause = cause;
                }
                self.handle(Event::Lost(server));
                if self.serving.take_if(|serving| *serving == server).is_some() {
                    self.restart();
                }
            }
            Report::Gone => {
                self.servers.remove(&server);
                self.handle(Event::Gone(server));
            }
        }
    }

    fn pass_on(&mut self, server: Generation, line: Bytes) {
        let text = &*String::from_utf8_lossy(&line);
        let mut changes = Vec::new();
        for message in rewrite::messages(text) {
            match message {
                Message::Reply { id, outcome } if id == *HANDSHAKE_ID => return self.proved(server, outcome),
                Message::Reply { id, .. } if id.starts_with(&*REPLAY_ID) => return,
                // A server that was replaced ends its copy of a subscription; the client's goes on.
                Message::Reply { id, .. }
                    if self.session.is_listen(id) && self.serving != Some(server) && !self.ending =>
                {
                    return;
                }
                Message::Reply { id, outcome } => {
                    self.session.end_listen(id);
                    match (
                        self.servers.get_mut(&server).and_then(|running| running.open.remove(&rewrite::key(id))),
                        outcome,
                    ) {
                        (Some(Asked::Initialize | Asked::Discover), Ok(result)) => {
                            changes.extend(rewrite::advertise(result))
                        }
                        (Some(Asked::Initialize), Err(_)) => self.session.forget_hello(),
                        _ => {}
                    }
                }
                Message::Request { id, method, params } => {
                    let withdrawn =
                        (method == "notifications/cancelled").then(|| json::member(params, "requestId")).flatten();
                    changes.extend(id.or(withdrawn).and_then(|id| Some((id, rewrite::outer_id(server, id)?))));
                }
            }
        }
        self.to_client.push(if changes.is_empty() { line.clone() } else { rewrite::splice(text, &changes).into() });
    }

    fn proved(&mut self, server: Generation, outcome: Result<&str, &str>) {
        if self.servers.get_mut(&server).and_then(|running| running.prove_by.take()).is_some() {
            match outcome {
                Ok(_) => self.handle(Event::Ready(server)),
                Err(error) => {
                    self.reject(server, format!("the server refused the handshake: {}", RpcError::read(error).message))
                }
            }
        }
    }
}
