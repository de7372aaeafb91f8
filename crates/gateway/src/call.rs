//! A client's request on the bus, with the progress, log messages and questions that come back before its reply.

mod awaited;
mod parked;
mod speaker;
mod spin;

pub(crate) use awaited::AwaitedTask;
pub(crate) use parked::Parked;
pub(crate) use speaker::Speaker;
pub(crate) use spin::Spinner;

use crate::caller::Place;
use crate::context::Context;
use crate::listing::Traits;
use crate::revision::Era;
use crate::rpc::{self, Fault};
use crate::trace::fits_a_header;
use bytes::Bytes;
use mesh_client::{Client, Error, ErrorKind, Exchange, Method, Notification, Question, Reply, Step, Wanted, header};
use mesh_mcp::json::{self, Object};
use mesh_mcp::meta;

/// Keys of a request's `_meta` that are between the client and the gateway.
const HOP_KEYS: [&str; 5] =
    ["progressToken", meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];

pub(crate) struct Call {
    exchange: Exchange,
    /// The task whose result it waits for.
    task: Option<Box<AwaitedTask>>,
    _place: Place,
}

pub(crate) enum Ended {
    /// The exchange goes on hearing of a task that the reply has begun.
    Replied(Reply, Box<Exchange>),
    /// A stateless client must be asked something first: this is its `input_required`. The call waits meanwhile.
    Parked(Bytes),
}

/// A connection that can be used now, and that speaks for the request's caller to a module with these traits.
pub(crate) fn client(context: &Context, traits: Traits) -> Result<Client, Error> {
    let client = context.gateway().directory.connected_client()?;
    if context.gateway().voice == crate::Voice::Anonymous && !traits.has_session_children {
        return Ok(client);
    }
    Speaker::new(context, traits).on(client)
}

/// A place among the gateway's unanswered calls.
pub(crate) fn take_place(context: &Context) -> Result<Place, Error> {
    let own = context.viewer().pass.caller.share.as_ref().map(|share| &share.calls);
    Place::take(&context.gateway().calls, own, "unanswered calls").map_err(Error::Bus)
}

/// The request's `params` for the bundle, apart from its arguments and the members in `without`.
pub(crate) fn params(context: &Context, traits: Traits, without: &[&str]) -> Object {
    let mut meta = context.request.meta.without(&HOP_KEYS);
    if traits.is_stateless {
        meta = meta.json(meta::CLIENT_CAPABILITIES, &context.capabilities());
    }

    let params = context.request.params.without(without);
    if meta.members().is_empty() { params } else { params.object("_meta", meta) }
}

/// Every request of a session names the same subjects, so that a node need not tell them apart.
pub(crate) fn wanted(context: &Context, traits: Traits) -> Wanted {
    Wanted {
        progress: context.progress_token().is_some(),
        notifications: context.takes_log_messages() || (traits.may_ask && context.era == Era::Sessions),
        questions: traits.may_ask || traits.is_stateless,
        session: Some(context.session().number),
    }
}

impl Call {
    /// `node` is the one that has what the request continues.
    pub(crate) async fn start(
        context: &Context,
        request: mesh_client::Request<'_>,
        traits: Traits,
        node: Option<&str>,
        body: Bytes,
    ) -> Result<Self, Error> {
        let place = take_place(context)?;
        let wanted = wanted(context, traits);
        let only_node = context.gateway().directory.node();
        let mut request = request.wanting(wanted).at(only_node.as_deref().or(node));

        if !traits.has_session_children {
            request = request.skip_probe();
        }
        if let Some(level) = context.log_level() {
            request = request.log_level(level);
        }
        if wanted.questions && context.era == Era::Stateless {
            request = request.header(header::ACCEPT_INPUT_REQUIRED, "true");
        }
        // These are in `_meta` as well, but a node of the first release takes them only as headers.
        for name in ["traceparent", "tracestate"] {
            let value = context.request.meta.string(name);
            if let Some(value) = value.filter(|value| context.trace.is_none() && fits_a_header(value)) {
                request = request.header(name, &value);
            }
        }
        let request = request.headers(context.trace_headers());
        Ok(Self { exchange: request.start(body).await?, task: None, _place: place })
    }

    /// Hands the request on to a module, as one of MCP's methods other than `tools/call`.
    pub(crate) async fn forward(
        context: &Context,
        module: &str,
        method: Method,
        node: Option<&str>,
    ) -> Result<Self, Error> {
        let traits = context.whole().await.traits_of(module);
        let arguments = context.request.arguments.as_deref().map(rpc::text);
        let body = params(context, traits, &[]).optional("arguments", arguments).finish();
        Self::start(context, client(context, traits)?.mcp(module, method.name()), traits, node, body.into()).await
    }

    /// Waits for a task's result.
    pub(crate) async fn for_task_result(context: &Context, task: Box<AwaitedTask>) -> Result<Self, Error> {
        let place = &task.place;
        let traits = context.whole().await.traits_of(&place.module);
        let body = Object::new().string("taskId", &place.id).finish();

        let client = client(context, traits)?;
        let request = client.mcp(&place.module, Method::TaskResult.name());
        let call = Self::start(context, request, traits, Some(&place.node), body.into()).await?;
        Ok(Self { task: Some(task), ..call })
    }

    /// The call that a stateless client's request has come back to, if it has.
    pub(crate) fn resume(context: &Context) -> Result<Option<Result<Self, Bytes>>, Fault> {
        context.gateway().parked.resume(context)
    }

    /// Passes on all that comes, until the call ends or must wait for a stateless client's answer.
    pub(crate) async fn run(mut self, context: &Context) -> Result<Ended, Error> {
        let gateway = context.gateway();
        let _spin = (gateway.calls.taken() == 1).then(|| gateway.spinner.start());

        loop {
            match self.exchange.next().await {
                Step::Progress(report) => report_progress(context, &report),
                Step::Notification(notification) => self.notify(context, notification),
                Step::Question(mut question) => {
                    if !can_ask(context, &question) {
                        self.exchange.pass_on(question);
                        continue;
                    }

                    question.params = self.for_client(question.params.clone());
                    if context.era == Era::Stateless {
                        return Ok(Ended::Parked(gateway.parked.park(context, self, question)));
                    }
                    context.session().ask(question, context.outlet());
                }
                // A task may run for longer than any one request, and asking again for its result is harmless.
                Step::Done(Err(Error::Failed(failure)))
                    if failure.kind == ErrorKind::Timeout && self.task.is_some() =>
                {
                    let Some(task) = self.task.take() else { continue };
                    self = Box::pin(Self::for_task_result(context, task)).await?;
                }
                Step::Done(outcome) => {
                    let mut reply = outcome?;
                    if let Some(task) = &mut self.task {
                        task.note_ended();
                        reply.body = task.for_client(rpc::text(&reply.body).to_owned()).into();
                    }
                    return Ok(Ended::Replied(reply, Box::new(self.exchange)));
                }
            }
        }
    }

    fn notify(&self, context: &Context, Notification { method, params, .. }: Notification) {
        match method.as_str() {
            "notifications/cancelled" => {
                let id = json::string_member(&params, "requestId");
                context.session().withdraw_questions(context.outlet(), |question| id.as_deref() == Some(question.id()));
            }
            "notifications/message" if !context.takes_log_messages() => {}
            "notifications/message" => context.outlet().offer(rpc::notification(&method, &self.for_client(params))),
            _ if context.era == Era::Sessions && context.can_stream() => {
                context.outlet().offer(rpc::notification(&method, &params));
            }
            _ => {}
        }
    }

    /// A bundle's message, with its task under the id that the client knows.
    fn for_client(&self, message: String) -> String {
        match &self.task {
            Some(task) => task.for_client(message),
            None => message,
        }
    }
}

fn report_progress(context: &Context, report: &[u8]) {
    if let Some(token) = context.progress_token() {
        let params = json::with_members(rpc::text(report), &[("progressToken", Some(token))]);
        context.outlet().offer(rpc::notification("notifications/progress", &params));
    }
}

/// Whether a question can be put to the client as a part of this request.
fn can_ask(context: &Context, question: &Question) -> bool {
    let has_a_way = match context.era {
        Era::Sessions => context.can_stream() && context.outlet().takes_questions(),
        Era::Stateless => parked::can_park(&context.request),
    };
    has_a_way && context.can_answer(&question.method)
}
