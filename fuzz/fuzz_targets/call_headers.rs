//! A request's headers cannot send a node outside the caller's inbox, or make one caller into another.
#![no_main]

use mesh_protocol::{ANONYMOUS, CallHeaders, Claims, Origin, Subjects, TraceId};
use mesh_protocol::{encode_groups, header, is_caller_name};

const DELEGATES: [&str; 2] = ["gateway", "other.door"];

struct Request<'a> {
    caller_token: Option<&'a str>,
    reply_to: Option<&'a str>,
    headers: Vec<(&'a str, &'a str)>,
}

impl<'a> Request<'a> {
    fn get(&self, name: &str) -> Option<&'a str> {
        self.headers.iter().find(|(own, _)| *own == name).map(|(_, value)| *value)
    }

    fn last_in_any_case(&self, name: &str) -> Option<&'a str> {
        self.headers.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }
}

fn assert_is_a_short_line(message: &str) {
    assert!(!message.is_empty() && message.len() < 2048 && !message.contains(['\r', '\n']), "{message:?}");
}

fn assert_is_in_inbox(subject: &str, reply_to: &str) {
    let tokens: Vec<_> = subject.split('.').collect();
    assert_eq!(Some(tokens[0]), reply_to.split('.').next());
    assert!(tokens[0] != "mesh" && !subject.starts_with('$'), "{subject:?}");
    assert!(tokens.iter().all(|token| !["", "*", ">"].contains(token)), "{subject:?}");
    assert!(subject.len() <= 512 && subject.bytes().all(|byte| (33..127).contains(&byte)), "{subject:?}");
}

fn check_call(request: &Request<'_>) {
    let call = match CallHeaders::parse(|name| request.get(name), request.reply_to, &Subjects::new("mesh")) {
        Ok(call) => call,
        Err(error) => return assert_is_a_short_line(&error.to_string()),
    };

    for (subject, name) in [(call.notify_to, header::NOTIFY_TO), (call.ask_to, header::ASK_TO)] {
        let Some(subject) = subject else { continue };
        assert!(Some(subject) == request.get(name) && Some(subject) != request.reply_to);
        assert_is_in_inbox(subject, request.reply_to.unwrap());
    }
    if let Some(subject) = call.progress_to {
        let is_accepted_as_reply = request.get(header::ACCEPT_PROGRESS) == Some("true");
        if !(is_accepted_as_reply && Some(subject) == request.reply_to) {
            assert_eq!(Some(subject), request.get(header::PROGRESS_TO));
            assert_is_in_inbox(subject, request.reply_to.unwrap());
        }
    }

    let millis = request.get(header::TIMEOUT_MS).map(|text| text.parse::<u128>().unwrap());
    assert_eq!(call.timeout.map(|timeout| timeout.as_millis()), millis);
    let level = request.get(header::LOG_LEVEL).map(str::to_ascii_lowercase);
    assert_eq!(call.log_level.map(|level| level.name()), level.as_deref());
    assert_eq!(call.full_result, request.get(header::RESULT).is_some());
    assert!(call.call_id.is_none_or(|id| id.len() <= 512));
    for (name, value) in call.trace {
        assert!(request.get(name) == Some(value) && value.len() <= if name == "baggage" { 8192 } else { 2048 });
    }
}

fn check_caller(request: &Request<'_>) {
    let identify = |claims| Origin::identify(request.caller_token, claims, |name| DELEGATES.contains(&name));
    let speaker = request.caller_token.unwrap_or(ANONYMOUS).replace("%2E", ".");
    let claims = Claims::read(request.headers.iter().copied());

    let origin = match identify(claims) {
        Ok(origin) => origin,
        Err(refusal) => {
            // The audit log must not blame whoever was falsely claimed.
            assert!([&speaker, ANONYMOUS].contains(&refusal.origin.name()));
            return assert_is_a_short_line(&refusal.message);
        }
    };
    assert!(is_caller_name(origin.name()) && !DELEGATES.contains(&origin.name()));
    assert_eq!(origin.session(), request.last_in_any_case(header::SESSION));
    assert!(origin.session().is_none_or(|id| id.len() <= 128 && id.bytes().all(|byte| (33..127).contains(&byte))));

    let (caller, groups) = (request.last_in_any_case(header::CALLER), request.last_in_any_case(header::GROUPS));
    if !DELEGATES.contains(&&*speaker) {
        assert_eq!((origin.name(), origin.via(), origin.groups()), (&*speaker, None, &[][..]));
        return assert_eq!((caller, groups), (None, None));
    }

    assert_eq!((origin.name(), origin.via()), (caller.unwrap_or(ANONYMOUS), Some(&*speaker)));
    assert!(origin.is_named() || origin.groups().is_empty());
    let encoded = encode_groups(origin.groups());
    if encoded.len() <= 32 * 1024 {
        assert_eq!(identify(Claims { groups: Some(&encoded), ..claims }), Ok(origin));
    }
}

fn check_trace_id(traceparent: &str) {
    let digits = traceparent.split('-').nth(1).map(str::to_ascii_lowercase);
    let digits = digits.filter(|digits| digits.len() == 32 && digits.chars().all(|c| "0123456789abcdef".contains(c)));
    assert_eq!(TraceId::in_traceparent(traceparent).map(|id| id.to_string()), digits);
}

// The input's lines are the caller's token, the reply subject, and headers as `name: value`.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.split('\n');
    let request = Request {
        caller_token: lines.next().filter(|line| !line.is_empty()),
        reply_to: lines.next().filter(|line| !line.is_empty()),
        headers: lines.filter_map(|line| line.split_once(": ")).collect(),
    };

    check_call(&request);
    check_caller(&request);
    check_trace_id(request.get("traceparent").unwrap_or_default());
});
