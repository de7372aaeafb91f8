//! From a request on the bus to a call.

use super::Request;
use super::caller::BusCaller;
use crate::access::Viewer;
use crate::module::BusModule;
use crate::spans;
use async_nats::{HeaderMap, Subject};
use mesh_client::header;
use mesh_protocol::{CallHeaders, ErrorKind, HeaderError, Method, Route};
use mesh_supervisor::{Call, Failure};
use std::time::Duration;

/// Hands a call to a module, by whichever subject it came. Whatever happens to it, the module records it.
pub(crate) fn submit(module: &BusModule, request: Request<'_>) {
    let Request { route, reply_to, headers, payload, origin, mut refusal } = request;
    let mut caller = Box::new(BusCaller::new(module.on_bus().clone(), reply_to));

    let mut call = match route {
        Route::Tool { ref tool, .. } | Route::Seat { ref tool, .. } => Call::new(&**tool, payload),
        Route::Mcp { method, .. } => match Method::from_subject(method) {
            Some(method) => Call::for_method(method, payload),
            None => {
                refusal.get_or_insert_with(|| Failure::refusal(ErrorKind::BadRequest, not_carried(method)));
                Call::new("", payload)
            }
        },
        _ => return,
    };
    call.origin = origin;
    call.recording.audited = module.audit().begin(call.method(), &call.arguments);

    if let Some(headers) = headers.as_ref().filter(|_| refusal.is_none())
        && let Err(error) = apply_headers(headers, &mut call, &mut caller)
    {
        refusal = Some(Failure::refusal(ErrorKind::BadRequest, error.to_string()));
    }
    if refusal.is_none()
        && call.timeout == Some(Duration::ZERO)
        && header::get(headers.as_ref(), header::PROBE).is_some()
    {
        let viewer = Viewer { origin: call.origin, is_unfiltered: false };
        return crate::catalogue::reply_briefly(module, &viewer, caller.reply_to);
    }

    let span = spans::for_request(&module.bus().node, Some(&route), headers.as_ref(), &call.arguments);
    spans::attach(&mut call, span, headers.as_ref(), module.name());

    match refusal.map_or_else(|| admit(module, &call, &mut caller), Err) {
        Ok(()) => module.supervisor.call(call, caller),
        Err(failure) => module.supervisor.refuse(call, caller, failure),
    }
}

fn admit(module: &BusModule, call: &Call, caller: &mut BusCaller) -> Result<(), Failure> {
    if let Some(access) = module.access(&call.origin) {
        caller.pass = Some(Box::new(access.admit(call, module.listing())?));
    }
    if module.bus().is_congested() {
        let message = "the bus has not yet taken the node's earlier replies".to_owned();
        return Err(Failure::refusal(ErrorKind::Busy, message));
    }
    Ok(())
}

fn not_carried(method: &str) -> String {
    let carried = Method::ALL.map(|method| method.name().replace('/', ".")).join(", ");
    format!("{:?} is none of {carried}; tools have subjects of their own", format!("{method:.80}"))
}

fn apply_headers(headers: &HeaderMap, call: &mut Call, caller: &mut BusCaller) -> Result<(), HeaderError> {
    // A dozen names are looked up, which is quicker in a list than in the map.
    let mut list: Vec<(&str, &str)> = Vec::with_capacity(8);
    list.extend(headers.iter().filter_map(|(name, values)| Some((name.as_ref(), values.first()?.as_str()))));
    let get = |name: &str| list.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| *value);

    let reply_to = caller.reply_to.as_ref().map(|to| to.subject.as_str());
    let asked = CallHeaders::parse(get, reply_to, &caller.module.bus.subjects)?;

    call.timeout = asked.timeout;
    call.whole = asked.full_result;
    call.progress = asked.progress_to.is_some();
    call.params = asked.params.unwrap_or_default().to_owned();
    call.session_child = get(header::SESSION_CHILD).map(Box::from);
    call.log_level = asked.log_level;
    call.accepts_input_required = asked.accepts_input_required;
    spans::pass_on(call, asked.trace);

    caller.call_id = asked.call_id.filter(|id| Some(*id) != reply_to).map(Box::from);
    caller.progress_to = asked.progress_to.map(Subject::from);
    caller.notify_to = asked.notify_to.map(Subject::from);
    caller.ask_to = asked.ask_to.map(Subject::from);
    Ok(())
}
