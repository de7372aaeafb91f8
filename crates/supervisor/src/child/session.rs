//! The node's own requests to a child: the handshake, its tool list, and the ping that shows whether it is wedged.

use super::ChildTask;
use crate::capabilities;
use crate::command::ChildEvent;
use crate::dispatcher::{ChildConnection, StuckCall, Waiter};
use crate::prepare::Prepared;
use crate::version::{Found, store};
use mesh_config::{ModuleConfig, Start};
use mesh_mcp::{Listing, Peer, Refused, RpcError, Server, json};
use mesh_process::{FileError, with_files};
use mesh_protocol::Method;
use mesh_remote::Link;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout, timeout_at};

/// Some bundles announce a change whenever they are listed, so lists are fetched no faster than this.
const LIST_PAUSE: Duration = Duration::from_millis(100);
/// A bundle can start without answering such a list, as that of tools which it does not declare.
const OPTIONAL_LIST_TIMEOUT: Duration = Duration::from_secs(2);
/// How often a silent child is looked at, while its calls are within their timeouts.
const SILENCE_POLL: Duration = Duration::from_millis(100);

/// What a handshake leaves out, since an earlier process of the bundle exited over it.
#[derive(Clone, Copy, Default)]
pub(super) struct Omit {
    pub(super) initialize: bool,
    /// The `tools/list` for a bundle that declares no tools.
    pub(super) undeclared_list: bool,
}

/// Why the node gives up on a child. Each message follows "shop's bundle".
#[derive(Debug, thiserror::Error)]
pub(super) enum GiveUp {
    #[error("wrote nothing that matches ready = '{pattern}' to stderr in {timeout:?}")]
    NeverAnnounced { pattern: String, timeout: Duration },
    #[error("did not answer {method} in {timeout:?}")]
    HandshakeTimeout { method: &'static str, timeout: Duration },
    #[error(transparent)]
    Refused(#[from] Refused),
    #[error("was ended: its files changed after they were verified")]
    ChangedSinceVerified,
    #[error("was ended: the files of its earlier version changed while it was starting")]
    ChangedSinceRestored,
    #[error("was ended: {0}")]
    File(#[from] FileError),
    #[error("was ended as wedged{}: a call timed out, and it then wrote nothing for {silence:?}", in_call(.call))]
    Wedged { call: Option<StuckCall>, silence: Duration },
}

fn in_call(call: &Option<StuckCall>) -> String {
    call.as_ref().map(|call| format!(" in a call to {}", call.tool)).unwrap_or_default()
}

pub(super) struct Session<'a> {
    task: &'a ChildTask,
    prepared: &'a Prepared,
    omit: Omit,
    /// If the child is a session with a remote server.
    link: Option<&'a Link>,
    has_asked_undeclared: AtomicBool,
    /// The request that a starting child has yet to answer; `None` once it has started.
    awaited: Mutex<Option<&'static str>>,
}

impl<'a> Session<'a> {
    pub(super) fn new(task: &'a ChildTask, prepared: &'a Prepared, omit: Omit, link: Option<&'a Link>) -> Self {
        let first = if omit.initialize { "server/discover" } else { "initialize" };
        Self {
            task,
            prepared,
            omit,
            link,
            has_asked_undeclared: AtomicBool::new(false),
            awaited: Mutex::new(Some(first)),
        }
    }

    /// For a child that has ended: what to leave out for another process, if the handshake may be what ended this one.
    pub(super) fn omit_next(&self, has_refused_revision: bool) -> Option<Omit> {
        let mut omit = self.omit;
        match self.awaited_method()? {
            "tools/list" if self.has_asked_undeclared.load(Relaxed) => omit.undeclared_list = true,
            "initialize" | "server/discover" if has_refused_revision && !omit.initialize => omit.initialize = true,
            _ => return None,
        }
        Some(omit)
    }

    pub(super) fn awaited_method(&self) -> Option<&'static str> {
        *self.awaited.lock()
    }

    /// Returns only to give up on the child. `while_starting` is dropped once the handshake is over.
    pub(super) async fn run(&self, while_starting: impl Future<Output = Infallible>) -> GiveUp {
        let (server, listing) = match Box::pin(self.start(while_starting)).await {
            Ok(started) => started,
            Err(reason) => return reason,
        };
        self.task.report(ChildEvent::Ready(listing.clone()));

        tokio::select! {
            reason = self.detect_wedge(&server) => reason,
            never = self.task.check_health(self, &server, &self.prepared.secrets) => match never {},
            never = self.follow_tools(&server, listing) => match never {},
            never = self.announce_changes("resources", &self.task.signals.resources_changed) => match never {},
            never = self.announce_changes("prompts", &self.task.signals.prompts_changed) => match never {},
        }
    }

    async fn start(&self, meanwhile: impl Future<Output = Infallible>) -> Result<(Server, Arc<Listing>), GiveUp> {
        let (server, listing) = tokio::select! {
            biased;
            started = self.handshake() => started?,
            never = meanwhile => match never {},
        };
        *self.awaited.lock() = None;

        // By now the child has loaded its code, so this shows that it runs what the gate has passed.
        let is_kept = self.task.version.kept().is_some();
        if let Some(verified) = &self.prepared.verified
            && !verified.is_current().await?
        {
            return Err(if is_kept { GiveUp::ChangedSinceRestored } else { GiveUp::ChangedSinceVerified });
        }
        if !is_kept {
            self.confirm_release().await;
        }

        let shared = &self.task.shared;
        if let Some(inputs) = &self.prepared.untested
            && let Err(error) = shared.admission.note_untested(&shared.node, &shared.name, inputs).await
        {
            shared.log.warn(&format!("the gate's verdicts cannot be brought up to date: {error}"));
        }

        self.store_tools(&listing).await;
        Ok((server, listing))
    }

    /// If its files have changed since they were read, nothing tells which of them the child has loaded.
    async fn confirm_release(&self) {
        let Some(release) = self.prepared.found.release.clone() else { return };
        let why = match with_files(move |files| release.find_touched(files)).await {
            Ok(Ok(None)) => return,
            Ok(Ok(Some(path))) => format!("{} changed while it was starting", path.display()),
            Ok(Err(error)) | Err(error) => error.to_string(),
        };
        self.task.report(ChildEvent::Found(Found { doubt: Some(why), ..self.prepared.found.clone() }));
    }

    async fn handshake(&self) -> Result<(Server, Arc<Listing>), GiveUp> {
        let ModuleConfig { ready, ready_timeout, handshake_timeout, .. } = self.task.config();
        if let Some(pattern) = ready
            && timeout(*ready_timeout, self.task.signals.announced.notified()).await.is_err()
        {
            return Err(GiveUp::NeverAnnounced { pattern: pattern.clone(), timeout: *ready_timeout });
        }

        let deadline =
            tokio::time::Instant::now() + *handshake_timeout + self.link.map_or(Duration::ZERO, Link::time_to_wait);
        let late = |_| {
            let method = self.awaited_method().unwrap_or_default();
            GiveUp::HandshakeTimeout { method, timeout: *handshake_timeout }
        };
        let server = timeout_at(deadline, self.greet()).await.map_err(late)??;

        let mut listing = if server.declares_tools() {
            timeout_at(deadline, mesh_mcp::read_tools(self, &server)).await.map_err(late)??
        } else {
            self.undeclared_tools(&server).await
        };
        listing.empty_lists = self.empty_lists(&server, &listing).await;
        let listing = self.accept_tools(&server, listing);
        Ok((server, listing))
    }

    async fn greet(&self) -> Result<Server, Refused> {
        let capabilities = capabilities::of_client(self.task.config(), None);
        if self.omit.initialize {
            return mesh_mcp::discover(self, &capabilities).await;
        }
        if self.link.is_some_and(|link| link.server().is_stateless) {
            return mesh_mcp::greet_stateless_first(self, &capabilities).await;
        }
        mesh_mcp::greet_with(self, &capabilities).await
    }

    /// The lists that the module need not be launched for. One that is never idle is not asked, nor one whose
    /// lists may differ from caller to caller.
    async fn empty_lists(&self, server: &Server, listing: &Listing) -> Vec<String> {
        let config = self.task.config();
        let mut empty = Vec::new();
        if config.isolate.is_some() || (config.start == Start::Eager && config.idle_timeout.is_none()) {
            return empty;
        }

        for method in [Method::ListResources, Method::ListTemplates, Method::ListPrompts] {
            if !config.offers(method.family()) || listing.capability(method.family()).is_none() {
                continue;
            }
            let is_empty = match timeout(OPTIONAL_LIST_TIMEOUT, self.request(method.name(), &server.params(""))).await {
                Ok(Ok(page)) => {
                    let entries =
                        json::member(Some(&page), method.list_key().unwrap_or_default()).and_then(json::elements);
                    entries.is_some_and(|entries| entries.is_empty())
                        && json::member(Some(&page), "nextCursor").is_none()
                }
                Ok(Err(error)) => error.refuses_method(),
                Err(_) => break,
            };
            if is_empty {
                empty.push(method.name().to_owned());
            }
        }
        empty
    }

    async fn announce_changes(&self, list: &str, changed: &Notify) -> Infallible {
        loop {
            changed.notified().await;
            if self.task.config().offers(list) {
                self.task.shared.host.announce(list, None, &format!("its {list} have changed"));
            }
            Box::pin(sleep(LIST_PAUSE)).await;
        }
    }

    /// Some bundles list tools without declaring any. Whatever the others do when asked, they start.
    async fn undeclared_tools(&self, server: &Server) -> Listing {
        if self.omit.undeclared_list {
            return server.without_tools("exited when it was asked for them");
        }

        self.has_asked_undeclared.store(true, Relaxed);
        match timeout(OPTIONAL_LIST_TIMEOUT, mesh_mcp::read_tools(self, server)).await {
            Ok(Ok(listing)) => listing,
            Ok(Err(refused)) => server.without_tools(&refused.to_string()),
            Err(_) => {
                // It may only be slow, so it is asked again once it serves.
                self.task.signals.list_again.notify_one();
                server.without_tools(&format!("did not answer tools/list in {OPTIONAL_LIST_TIMEOUT:?}"))
            }
        }
    }

    /// Applies `allow`, `deny` and `offer`, and lets the dispatcher call what is left.
    fn accept_tools(&self, server: &Server, mut listing: Listing) -> Arc<Listing> {
        if let Some(link) = self.link {
            link.adopt_tools(&mut listing);
        }
        for why in listing.skipped.drain(..) {
            self.task.shared.log.mistake(&format!("{:.200}", self.prepared.secrets.mask_line(&why)));
        }
        let withheld = listing.tools.extract_if(.., |tool| !self.task.config().exposes(&tool.name));
        listing.withheld = Some(withheld.map(|tool| tool.name).collect());
        capabilities::restrict(self.task.config(), &mut listing);

        let listing = Arc::new(listing);
        self.task.dispatcher.with(|dispatcher| dispatcher.set_tools(self.task.id, &listing, server.meta()));
        listing
    }

    /// Keeps a lazy module's tools for the node's next start.
    async fn store_tools(&self, listing: &Arc<Listing>) {
        let Some(key) = &self.prepared.tools_key else { return };
        let shared = &self.task.shared;

        if let Err(error) = store::save_tools(&shared.node, &shared.name, key, listing).await {
            shared.log.warn(&format!("its tool list cannot be kept for a lazy start: {error}"));
        }
    }

    async fn follow_tools(&self, server: &Server, mut known: Arc<Listing>) -> Infallible {
        loop {
            self.task.signals.list_again.notified().await;

            let changed =
                Box::pin(self.list_again(server, &known)).await.filter(|listing| !same_tools(&known, listing));
            self.task.dispatcher.with(|dispatcher| dispatcher.set_tools_stale(self.task.id, false));
            if let Some(listing) = changed {
                known = listing;
                self.task.report(ChildEvent::ToolsChanged(known.clone()));
                Box::pin(self.store_tools(&known)).await;
            }

            sleep(LIST_PAUSE).await;
        }
    }

    async fn list_again(&self, server: &Server, known: &Listing) -> Option<Arc<Listing>> {
        let problem = match timeout(self.task.config().handshake_timeout, mesh_mcp::read_tools(self, server)).await {
            Ok(Ok(mut listing)) => {
                listing.empty_lists.clone_from(&known.empty_lists);
                return Some(self.accept_tools(server, listing));
            }
            Ok(Err(refused)) => self.prepared.secrets.mask(&refused.to_string()).into_owned(),
            Err(_) => "did not answer tools/list in time".to_owned(),
        };
        self.task.shared.log.mistake(&format!("keeping its old tools: its {} {problem}", self.task.config().noun()));
        None
    }

    async fn detect_wedge(&self, server: &Server) -> GiveUp {
        let ModuleConfig { end_wedged, handshake_timeout, .. } = *self.task.config();
        let output_count = || self.task.dispatcher.with(|dispatcher| dispatcher.output_count(self.task.id));

        loop {
            self.task.signals.probe.notified().await;
            if !end_wedged {
                continue;
            }

            // Any output shows that it lives, also an error from a revision that has no `ping`.
            let before = output_count();
            let pinged = Instant::now();
            let _ = timeout(handshake_timeout, self.request("ping", &server.params(""))).await;

            while output_count() == before {
                let now = Instant::now();
                let has_call_in_time = self.task.dispatcher.with(|dispatcher| {
                    dispatcher.mark_silent(self.task.id);
                    dispatcher.has_call_in_time(self.task.id, now)
                });
                if !has_call_in_time {
                    let call = self.task.dispatcher.with(|dispatcher| dispatcher.stuck_call(self.task.id));
                    let silence = Duration::from_secs((now - pinged).as_secs()).max(handshake_timeout);
                    return GiveUp::Wedged { call, silence };
                }
                sleep(SILENCE_POLL).await;
            }
        }
    }

    fn with_connection(&self, operation: impl FnOnce(&mut ChildConnection)) {
        self.task.dispatcher.with(|dispatcher| dispatcher.connection(self.task.id).map(operation));
    }
}

impl Peer for Session<'_> {
    async fn request(&self, method: &'static str, params: &str) -> Result<String, RpcError> {
        if let Some(awaited) = &mut *self.awaited.lock() {
            *awaited = method;
        }

        let (waiter, response) = oneshot::channel();
        self.with_connection(|connection| {
            // Requests that timed out would otherwise pile up at a child that never answers them.
            connection.forget(|waiter| matches!(waiter, Waiter::Node(earlier) if earlier.is_closed()));
            connection.request(method, params, Some(Waiter::Node(waiter)));
        });

        match response.await {
            Ok(result) => result,
            // The connection has closed, and the child's task is about to report the better cause.
            Err(_) => std::future::pending().await,
        }
    }

    fn open(&self, method: &'static str, params: &str) {
        self.with_connection(|connection| connection.request(method, params, None));
    }

    fn notify(&self, method: &'static str, params: &str) {
        self.with_connection(|connection| connection.notify(method, params));
    }
}

fn same_tools(old: &Listing, new: &Listing) -> bool {
    serde_json::to_string(old).ok() == serde_json::to_string(new).ok()
}
