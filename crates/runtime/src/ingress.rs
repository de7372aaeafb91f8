//! The one way in for requests from the bus.
//!
//! Each message is checked against the subscription that it came by, its subject is parsed into a [`Route`], its
//! reply subject is vetted, and its caller is named. A handler sees only the resulting [`Request`].

pub(crate) mod call;
mod caller;
pub(crate) mod cancel;
pub(crate) mod node_subjects;

use crate::access::Viewer;
use crate::bus::subscription::Subscription;
use crate::bus::{Bus, ReplyTo};
use crate::records::Records;
use crate::spans;
use async_nats::{HeaderMap, Message};
use bytes::Bytes;
use mesh_client::header;
use mesh_config::Callers;
use mesh_protocol::{CallRecord, Claims, ErrorKind, FalseClaim, Method, Origin, Route, subject_matches};
use mesh_supervisor::{Failure, Stats};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

/// A message that has passed the checks.
pub(crate) struct Request<'a> {
    pub(crate) route: Route<'a>,
    pub(crate) reply_to: Option<ReplyTo>,
    pub(crate) headers: Option<HeaderMap>,
    pub(crate) payload: Bytes,
    pub(crate) origin: Origin,
    /// It is a call that must not run, but is recorded as any other.
    refusal: Option<Failure>,
}

impl Request<'_> {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        header::get(self.headers.as_ref(), name)
    }

    /// Whether it asks for an entry without tools.
    pub(crate) fn is_brief(&self) -> bool {
        self.header(header::BRIEF) == Some("true")
    }

    /// For whom a list is to be made.
    pub(crate) fn viewer(&self) -> Viewer {
        let is_unfiltered = self.origin.via().is_some() && self.header(header::UNFILTERED) == Some("true");
        Viewer { origin: self.origin.clone(), is_unfiltered }
    }
}

pub(crate) struct Ingress {
    bus: Arc<Bus>,
    callers: Mutex<Arc<Callers>>,
    pub(crate) records: Arc<Records>,
    /// The calls that reached this node and named none of its modules.
    unrouted: Mutex<Stats>,
}

impl Ingress {
    pub(crate) fn new(bus: Arc<Bus>, callers: Callers, records: Arc<Records>) -> Arc<Self> {
        Arc::new(Self { bus, callers: Mutex::new(Arc::new(callers)), records, unrouted: Mutex::default() })
    }

    /// The `[callers]` table in force.
    pub(crate) fn callers(&self) -> Arc<Callers> {
        self.callers.lock().clone()
    }

    /// Says whether the table has changed.
    pub(crate) fn set_callers(&self, callers: &Callers) -> bool {
        *std::mem::replace(&mut *self.callers.lock(), Arc::new(callers.clone())) != *callers
    }

    pub(crate) fn bus(&self) -> &Arc<Bus> {
        &self.bus
    }

    pub(crate) fn unrouted(&self) -> Stats {
        self.unrouted.lock().clone()
    }

    /// Subscribes to `pattern`, in a queue group if one is given.
    pub(crate) async fn listen(
        self: &Arc<Self>,
        pattern: String,
        group: Option<&str>,
        mut handle: impl FnMut(Request<'_>) + Send + 'static,
    ) -> Subscription {
        let ingress = self.clone();
        let subject = pattern.clone();
        Subscription::start(&self.bus, subject, group, move |message| ingress.receive(&pattern, message, &mut handle))
            .await
    }

    fn receive(&self, pattern: &str, message: Message, handle: &mut impl FnMut(Request<'_>)) {
        let Message { subject, reply, headers, payload, .. } = message;

        // A JetStream push consumer delivers a message under the subject that it was stored with. Acting on that
        // subject would bypass the permissions on it.
        if !subject_matches(pattern, &subject) {
            return self
                .bus
                .note_dropped(&format!("its subject is {:?}, but it was delivered to {pattern}", &*subject));
        }

        let route = Route::parse(&self.bus.subjects, &subject);
        let is_answered = !matches!(route, Some(Route::Event { .. } | Route::Cancel { .. }));
        if is_answered && self.bus.is_overwhelmed() {
            return self.bus.note_dropped("the bus sends requests, but does not take the node's answers");
        }

        let (origin, mut refusal) = match self.identify(&subject, headers.as_ref()) {
            Ok(origin) => (origin, None),
            Err(FalseClaim { origin, kind, message }) => (origin, Some(Failure::refusal(kind, message))),
        };

        let mut reply_to = None;
        if let Some(reply) = reply.filter(|_| is_answered) {
            if self.bus.subjects.may_reply_to(&reply) {
                let accepts_pieces = header::get(headers.as_ref(), header::ACCEPT_PIECES) == Some("true");
                reply_to = Some(ReplyTo { subject: reply, accepts_pieces });
            } else {
                self.bus.note_dropped(&format!("the request on {:?} names the reply subject {:?}", &*subject, &*reply));
                let message = "the node may not publish to the call's reply subject".to_owned();
                refusal = Some(Failure::refusal(ErrorKind::BadRequest, message));
            }
        }

        let Some(route) = route else {
            let failure =
                Failure::refusal(ErrorKind::UnknownTool, format!("the subject {:?} names no tool", &*subject));
            return self.record_unrouted(&origin, None, headers.as_ref(), &payload, reply_to, &failure);
        };
        match (refusal, &route) {
            // An event has no caller, whatever headers it was published with.
            (Some(refusal), route) if !route.is_call() && !matches!(route, Route::Event { .. }) => {
                if let Some(to) = reply_to {
                    self.bus.reply_error(to, "", refusal.kind_on_bus(), &refusal.message);
                }
            }
            (refusal, _) => handle(Request { route, reply_to, headers, payload, origin, refusal }),
        }
    }

    fn identify(&self, subject: &str, headers: Option<&HeaderMap>) -> Result<Origin, FalseClaim> {
        let headers = headers.into_iter().flat_map(HeaderMap::iter);
        let claims = Claims::read(headers.filter_map(|(name, values)| Some((name.as_ref(), values.first()?.as_str()))));
        Origin::identify(self.bus.subjects.caller_token(subject), claims, |name| self.callers.lock().is_delegate(name))
    }

    /// Answers and records a call that names no module of this node.
    fn refuse_unrouted(&self, request: Request<'_>, message: String) {
        let failure = match request.refusal {
            Some(ref refusal) => refusal.clone(),
            None if request.header(header::SESSION_CHILD).is_some() => {
                let message = format!("the session was lost, and the next call begins anew: {message}");
                Failure::refusal(ErrorKind::SessionLost, message)
            }
            None => Failure::refusal(ErrorKind::UnknownTool, message),
        };
        self.record_unrouted(
            &request.origin,
            Some(&request.route),
            request.headers.as_ref(),
            &request.payload,
            request.reply_to,
            &failure,
        );
    }

    fn record_unrouted(
        &self,
        origin: &Origin,
        route: Option<&Route<'_>>,
        headers: Option<&HeaderMap>,
        payload: &[u8],
        reply_to: Option<ReplyTo>,
        failure: &Failure,
    ) {
        let (kind, message) = (failure.kind_on_bus(), failure.message.as_str());
        let span = spans::for_request(&self.bus.node, route, headers, payload);
        let record = CallRecord {
            origin,
            tool: "",
            method: None,
            duration: Duration::ZERO,
            at_bundle: None,
            trace_id: spans::trace_id(span.as_ref(), headers),
            failure: Some((kind, message)),
        };
        self.unrouted.lock().record(&record);

        let (module, record) = match route {
            Some(Route::Tool { module, tool }) => (Some(*module), CallRecord { tool, ..record }),
            Some(Route::Seat { tool, .. }) => (None, CallRecord { tool, ..record }),
            Some(Route::Mcp { module, method }) => {
                (Some(*module), CallRecord { method: Method::from_subject(method), ..record })
            }
            _ => (None, record),
        };
        if let Some(mut span) = span {
            if let Some(module) = module {
                span.set("mesh.module", module);
            }
            span.end_call(&record, None);
        }
        let module = module.map(|name| format!("{name:.64}").into());
        self.records.add(module.as_ref(), &record, self.records.audit.begin(None, b""));

        if let Some(to) = reply_to {
            self.bus.reply_error(to, "", kind, message);
        }
    }
}
