//! One launch from beginning to end: admission, spawn, handshake, service, and the cause of its end.

use crate::admission::Admitted;
use crate::control::Note;
use crate::life::Generation;
use crate::line::{Line, Orders};
use crate::log::{Secrets, Stderr};
use crate::module::Shared;
use crate::pump::{Pump, Trouble};
use crate::slots::Slot;
use futures_util::stream::{FuturesUnordered, StreamExt};
use mesh_config::ModuleConfig;
use mesh_mcp::{Listing, Peer, Refused, RpcError, Server};
use mesh_process::{Announcement, Child, Exit};
use parking_lot::Mutex;
use std::{convert::Infallible, sync::Arc, time::Duration};
use tokio::net::unix::pipe;
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

/// A child closes its pipes a moment before it has exited. How it exits is the better cause, so it is waited for.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// Some bundles announce a change whenever they are listed.
const LIST_PAUSE: Duration = Duration::from_millis(100);

/// What ends a child's service.
enum End {
    Exited(Exit),
    Broken(Trouble),
    /// We gave up on it. The words follow "shop's bundle".
    GivenUp(String),
    Stopped,
}

/// One launch, and the [`Peer`] that the handshake talks to.
pub(crate) struct Run {
    shared: Arc<Shared>,
    config: Arc<ModuleConfig>,
    child: Generation,
    orders: Arc<Orders>,
    /// What a starting child still owes; `None` once it has started.
    owes: Mutex<Option<&'static str>>,
    announced: Notify,
}

impl Run {
    pub(crate) fn start(shared: Arc<Shared>, config: Arc<ModuleConfig>, child: Generation) -> Arc<Orders> {
        let orders = Arc::<Orders>::default();
        let owes = Mutex::new(Some("initialize"));
        let run = Self { shared, config, child, orders: orders.clone(), owes, announced: Notify::new() };
        tokio::spawn(async move {
            let launched = tokio::select! {
                biased;
                () = run.orders.stop.notified() => None,
                launched = run.launch() => Some(launched),
            };
            match launched {
                Some(Ok((process, secrets, slot, admitted))) => run.attend(process, secrets, slot, admitted).await,
                Some(Err(cause)) => run.shared.tell(Note::Lost(child, format!("{}: {cause}", run.config.name))),
                None => {}
            }
            run.shared.tell(Note::Gone(child));
        });
        orders
    }

    async fn launch(&self) -> Result<(Child, Arc<Secrets>, Slot<'_>, Admitted), String> {
        let site = &self.shared.site;
        let admitted = self.shared.admission.admit(site, &self.config, &self.shared.log).await?;
        let slot = site.slots.take().await;
        let (launch, secrets) = site.launch_of(&self.config)?;
        let secrets = Arc::new(Secrets::new(&secrets));
        let process = launch.spawn().await.map_err(|error| secrets.mask(&error.to_string()).into_owned())?;
        Ok((process, secrets, slot, admitted))
    }

    async fn attend(&self, mut process: Child, secrets: Arc<Secrets>, slot: Slot<'_>, admitted: Admitted) {
        self.shared.desk.lock().lines.push(Line::new(self.child, self.orders.clone()));
        let mut pump = Pump::new(self.shared.clone(), self.config.clone(), secrets.clone(), self.child, &mut process);
        let pattern = self.config.ready.as_deref().and_then(|pattern| regex_lite::Regex::new(pattern).ok());
        let announcement = pattern.map(Announcement::new);
        let mut voice =
            Voice { pipe: process.stderr.take(), stderr: Stderr::default(), announcement, secrets, run: self };
        let process = Arc::new(process);
        self.shared.tell(Note::Launched(self.child, process.clone()));

        let others = async {
            tokio::select! {
                biased;
                never = voice.run() => match never {},
                exit = process.wait() => End::Exited(exit),
                () = self.orders.stop.notified() => End::Stopped,
                cause = self.conduct(&process, slot, admitted) => End::GivenUp(cause),
            }
        };
        // The set gives them a waker of their own, so that a call, which wakes the pump, does not poll them all.
        let mut others = FuturesUnordered::from_iter([others]);
        let mut end = tokio::select! {
            biased;
            trouble = pump.run() => End::Broken(trouble),
            end = others.select_next_some() => end,
        };
        drop(others);
        self.with_line(|line| line.broken = true);
        let stopped = matches!(end, End::Stopped);
        match end {
            End::Broken(Trouble::StdoutClosed | Trouble::StdinClosed) => {
                end = timeout(EXIT_GRACE, await_exit(&process, &mut pump, &mut voice)).await.map_or(end, End::Exited);
            }
            End::Stopped => {
                pump.close_stdin();
                process.stop();
                end = End::Exited(await_exit(&process, &mut pump, &mut voice).await);
            }
            End::Exited(_) | End::Broken(Trouble::TooLong) | End::GivenUp(_) => {}
        }

        pump.read_remains();
        voice.read_remains();
        let words = voice.stderr.tail.last_words().or(self.owes.lock().and(pump.noise.take()));
        let cause = voice.secrets.mask(&self.describe(&end, words)).into_owned();
        // Only a child that outstayed its drain is stopped with calls open.
        let outstayed = stopped.then(|| {
            let ModuleConfig { name, drain_timeout, .. } = &*self.config;
            format!("{name}'s bundle was replaced, and did not answer within drain_timeout ({drain_timeout:?})")
        });
        self.shared.desk.lock().hang_up(self.child, outstayed.as_ref().unwrap_or(&cause));
        self.shared.tell(Note::Tail(self.child, voice.stderr.tail.text()));
        self.shared.tell(Note::Lost(self.child, cause));
        drop(pump);
        if !matches!(end, End::Exited(_)) {
            process.terminate();
        }
        tokio::select! {
            () = process.gone() => {}
            never = voice.run() => match never {},
        }
    }

    fn describe(&self, end: &End, words: Option<String>) -> String {
        let what = match end {
            End::Exited(exit) => {
                let when = self.owes.lock().map(|method| format!(" (before it answered {method})"));
                let words = words.as_deref().unwrap_or("it wrote nothing to stderr");
                return format!("{}'s bundle exited ({exit}): {words}{}", self.config.name, when.unwrap_or_default());
            }
            End::Broken(Trouble::TooLong) => {
                let limit = bytesize::ByteSize(self.config.max_message as u64);
                &format!("was ended: it wrote a line longer than max_message ({limit})")
            }
            End::Broken(Trouble::StdoutClosed) => "was ended: it closed its stdout",
            End::Broken(Trouble::StdinClosed) => "was ended: it closed its stdin",
            End::GivenUp(what) => what,
            End::Stopped => "was stopped",
        };
        let said = words.map(|words| format!("; it last said: {words}"));
        format!("{}'s bundle {what}{}", self.config.name, said.unwrap_or_default())
    }

    /// Our side of the conversation, apart from calls. Returns only to give up on the child.
    async fn conduct(&self, process: &Child, slot: Slot<'_>, admitted: Admitted) -> String {
        let started = tokio::select! {
            biased;
            started = self.handshake() => started,
            never = slot.hold(process) => match never {},
        };
        let (server, listing) = match started {
            Ok(_) if !admitted.still_holds() => return "was ended: its files changed after they were verified".into(),
            Ok(started) => started,
            Err(cause) => return cause,
        };
        *self.owes.lock() = None;
        self.shared.tell(Note::Ready(self.child, listing));
        tokio::select! {
            cause = self.watch_for_wedge(&server) => cause,
            never = self.follow_tools(&server) => match never {},
        }
    }

    async fn handshake(&self) -> Result<(Server, Arc<Listing>), String> {
        let ModuleConfig { ready, ready_timeout, handshake_timeout, .. } = &*self.config;
        if let Some(pattern) = ready {
            let late = |_| format!("wrote nothing that matches ready = '{pattern}' to stderr in {ready_timeout:?}");
            timeout(*ready_timeout, self.announced.notified()).await.map_err(late)?;
        }
        let exchange = async {
            let server = mesh_mcp::greet(self).await?;
            let listing = self.list(&server).await?;
            Ok::<_, Refused>((server, listing))
        };
        let late = |_| format!("did not answer {} in {handshake_timeout:?}", self.owes.lock().unwrap_or_default());
        timeout(*handshake_timeout, exchange).await.map_err(late)?.map_err(|refused| refused.to_string())
    }

    async fn list(&self, server: &Server) -> Result<Arc<Listing>, Refused> {
        let mut listing = mesh_mcp::list_tools(self, server).await?;
        listing.skipped.drain(..).for_each(|why| self.shared.log.mistake(&why));
        listing.tools.retain(|tool| self.config.exposes(&tool.name));
        self.with_line(|line| line.learn(server, &listing));
        Ok(Arc::new(listing))
    }

    async fn follow_tools(&self, server: &Server) -> Infallible {
        loop {
            self.orders.list_again.notified().await;
            match timeout(self.config.handshake_timeout, self.list(server)).await {
                Ok(Ok(listing)) => self.shared.tell(Note::Listed(self.child, listing)),
                Ok(Err(refused)) => self.shared.log.mistake(&format!("keeping its old tools: its bundle {refused}")),
                Err(_) => {
                    self.shared.log.mistake("keeping its old tools: its bundle did not answer tools/list in time")
                }
            }
            self.with_line(|line| line.stale = false);
            self.shared.desk.lock().dispatch();
            sleep(LIST_PAUSE).await;
        }
    }

    async fn watch_for_wedge(&self, server: &Server) -> String {
        let patience = self.config.handshake_timeout;
        loop {
            self.orders.probe.notified().await;
            if self.config.end_wedged {
                let heard = self.with_line(|line| line.heard);
                // Any output shows that it lives, also an error from a revision that has no `ping`.
                let _ = timeout(patience, self.request("ping", &server.params(""))).await;
                if self.with_line(|line| line.heard) == heard {
                    return format!(
                        "was ended as wedged: a call timed out, and it then wrote nothing for {patience:?}"
                    );
                }
            }
        }
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> Option<T> {
        self.shared.desk.lock().line(self.child).map(act)
    }
}

impl Peer for Run {
    async fn request(&self, method: &'static str, params: &str) -> Result<String, RpcError> {
        if let Some(owes) = &mut *self.owes.lock() {
            *owes = method;
        }
        let (reply, replied) = oneshot::channel();
        self.with_line(|line| {
            let id = line.request(method, params);
            line.asked.retain(|(_, reply)| !reply.is_closed());
            line.asked.push((id, reply));
        });
        let Ok(outcome) = replied.await else { return std::future::pending().await };
        outcome
    }

    fn open(&self, method: &'static str, params: &str) {
        self.with_line(|line| line.request(method, params));
    }

    fn notify(&self, method: &'static str, params: &str) {
        self.with_line(|line| line.notify(method, params));
    }
}

/// Waits for the child to exit, and hears it out meanwhile.
async fn await_exit(process: &Child, pump: &mut Pump, voice: &mut Voice<'_>) -> Exit {
    loop {
        tokio::select! {
            exit = process.wait() => return exit,
            _ = pump.run() => {}
            never = voice.run() => match never {},
        }
    }
}

/// A child's stderr.
struct Voice<'a> {
    pipe: Option<pipe::Receiver>,
    stderr: Stderr,
    announcement: Option<Announcement>,
    secrets: Arc<Secrets>,
    run: &'a Run,
}

impl Voice<'_> {
    async fn run(&mut self) -> Infallible {
        while let Some(pipe) = &self.pipe {
            let mut chunk = Vec::new();
            let read = pipe.readable().await.and_then(|()| {
                chunk.reserve(64 * 1024);
                pipe.try_read_buf(&mut chunk)
            });
            match read {
                // A flood costs the node little, and slows its writer to some tens of megabytes a second.
                Ok(1..) if !self.hear(&chunk) => sleep(Duration::from_millis(1)).await,
                Ok(1..) => tokio::task::yield_now().await,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => self.pipe = None,
            }
        }
        std::future::pending().await
    }

    fn hear(&mut self, chunk: &[u8]) -> bool {
        if self.announcement.take_if(|announcement| announcement.push(chunk).is_some()).is_some() {
            self.run.announced.notify_one();
        }
        self.stderr.push(chunk, &self.secrets, &self.run.shared.log)
    }

    fn read_remains(&mut self) {
        let chunk = self.pipe.as_ref().map(mesh_process::unread).unwrap_or_default();
        self.hear(&chunk);
        self.stderr.finish(&self.secrets, &self.run.shared.log);
    }
}
