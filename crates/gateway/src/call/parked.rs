//! Calls that wait for a stateless client's answer. Such a client takes no requests: it is answered `input_required`,
//! and repeats its own request with the answer.
//!
//! The `requestState` that it is handed is 128 random bits. It can be neither forged nor used twice, and holds nothing.

use super::Call;
use crate::caller::Caller;
use crate::context::Context;
use crate::message::Request;
use crate::rpc::Fault;
use bytes::Bytes;
use mesh_client::Question;
use mesh_mcp::json::{self, Object};
use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

/// Calls may wait in this part of the gateway's places, and of a caller's. Past it, one that has waited long is cancelled.
const PART: usize = 4;
const STATE: &str = "mesh-parked:";
/// The key of the one question in `inputRequests`.
const KEY: &str = "question";

/// Oldest first.
#[derive(Default)]
pub(crate) struct Parked(Mutex<VecDeque<ParkedCall>>);

struct ParkedCall {
    state: String,
    owner: Arc<Caller>,
    about: About,
    call: Call,
    question: Question,
}

/// What the repeated request must have too.
#[derive(PartialEq, Eq)]
struct About {
    path: Option<Arc<str>>,
    method: String,
    name: String,
}

impl About {
    fn of(context: &Context) -> Self {
        let request = &context.request;
        let name = request.name().unwrap_or_default().into_owned();
        Self { path: context.viewer().path.clone(), method: request.method.clone(), name }
    }
}

/// Whether the stateless revision allows `input_required` as its answer.
pub(super) fn can_park(request: &Request) -> bool {
    matches!(request.method.as_str(), "tools/call" | "resources/read" | "prompts/get")
}

impl Parked {
    /// Returns the result that puts the question to the client.
    pub(super) fn park(&self, context: &Context, call: Call, question: Question) -> Bytes {
        let state = format!("{STATE}{}", crate::random_token());
        let input = Object::new().string("method", &question.method).json("params", &question.params);
        let result = Object::new()
            .string("resultType", "input_required")
            .object("inputRequests", Object::new().object(KEY, input))
            .string("requestState", &state);

        call.exchange.set_can_ask(false);
        let mut parked = self.0.lock();
        if let Some(index) = to_give_way(&parked, context) {
            parked.remove(index);
        }
        let owner = context.viewer().pass.caller.clone();
        parked.push_back(ParkedCall { state, owner, about: About::of(context), call, question });
        result.finish().into()
    }

    /// `None` if the request comes back to no call. Otherwise that call, or the question again if it has no answer.
    pub(super) fn resume(&self, context: &Context) -> Result<Option<Result<Call, Bytes>>, Fault> {
        let request = &context.request;
        let Some(state) = request.params.string("requestState").filter(|state| state.starts_with(STATE)) else {
            return Ok(None);
        };

        let mut parked = self.0.lock();
        let (about, caller) = (About::of(context), &context.viewer().pass.caller);
        let found = parked.iter().position(|waiting| {
            waiting.state == state && waiting.about == about && Arc::ptr_eq(&waiting.owner, caller)
        });
        let Some(ParkedCall { call, question, .. }) = found.and_then(|index| parked.remove(index)) else {
            return Err(Fault::invalid_params(
                "no call waits under this requestState: it has been used or changed, or is another gateway's",
            ));
        };
        drop(parked);

        match json::member(request.params.get("inputResponses"), KEY).filter(|answer| answer.starts_with('{')) {
            Some(answer) => {
                call.exchange.set_can_ask(true);
                question.answer_with(Ok(answer));
                Ok(Some(Ok(call)))
            }
            None => Ok(Some(Err(self.park(context, call, question)))),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn cancel_dismissed_ones(&self) {
        self.0.lock().retain(|waiting| !waiting.owner.is_dismissed());
    }

    /// Cancels them all.
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// Which call must make room for the request's, if any: the caller's own oldest, or the oldest of whoever has most.
fn to_give_way(parked: &VecDeque<ParkedCall>, context: &Context) -> Option<usize> {
    let mut counts = HashMap::<_, usize>::new();
    for waiting in parked {
        *counts.entry(Arc::as_ptr(&waiting.owner)).or_default() += 1;
    }
    let count = |caller: &Arc<Caller>| counts.get(&Arc::as_ptr(caller)).copied().unwrap_or_default();

    let caller = &context.viewer().pass.caller;
    if caller.share.as_ref().is_some_and(|share| count(caller) >= share.calls.limit.div_ceil(PART)) {
        return parked.iter().position(|waiting| Arc::ptr_eq(&waiting.owner, caller));
    }
    if parked.len() < context.gateway().calls.limit.div_ceil(PART) {
        return None;
    }
    let most = counts.values().max()?;
    parked.iter().position(|waiting| count(&waiting.owner) == *most)
}
