//! W3C Trace Context: the span that a request names as its parent, and the text that names one of ours.

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};

/// A longer `tracestate` still reaches the bundle, but stays out of our own spans. W3C asks for at least this much.
const LONGEST_STATE: usize = 512;

/// A span of another process.
#[derive(Debug, Clone)]
pub struct Parent(pub(crate) SpanContext);

impl Parent {
    /// `None` if `traceparent` is malformed.
    pub fn read(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let version = hex(fields.next()?, 2)?;
        let trace = TraceId::from(hex(fields.next()?, 32)?);
        let span = SpanId::from(hex(fields.next()?, 16)? as u64);
        let flags = TraceFlags::new(hex(fields.next()?, 2)? as u8) & TraceFlags::SAMPLED;
        // Only a later version may have more fields.
        if version == 0xff || (version == 0 && fields.next().is_some()) {
            return None;
        }

        let state = tracestate.filter(|state| state.len() <= LONGEST_STATE);
        let state = state.and_then(|state| state.parse::<TraceState>().ok()).unwrap_or_default();
        let is_remote = true;
        let context = SpanContext::new(trace, span, flags, is_remote, state);
        context.is_valid().then_some(Self(context))
    }
}

fn hex(field: &str, digits: usize) -> Option<u128> {
    if field.len() != digits || !field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        return None;
    }
    u128::from_str_radix(field, 16).ok()
}

/// The `traceparent` that makes this span the parent of another.
pub(crate) fn traceparent(span: &SpanContext) -> String {
    let mut text = String::with_capacity(55);
    text.push_str("00-");
    push_hex(&mut text, &span.trace_id().to_bytes());
    text.push('-');
    push_hex(&mut text, &span.span_id().to_bytes());
    text.push_str(if span.is_sampled() { "-01" } else { "-00" });
    text
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    for byte in bytes {
        text.push(char::from(DIGITS[usize::from(byte >> 4)]));
        text.push(char::from(DIGITS[usize::from(byte & 15)]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "00f7651916cd43dd8448eb211c80319c-07ad6b7169203331";

    fn rewritten(text: &str) -> Option<String> {
        Parent::read(text, None).map(|parent| traceparent(&parent.0))
    }

    #[test]
    fn a_parent_keeps_its_ids_and_whether_it_is_sampled() {
        assert_eq!(rewritten(&format!("00-{IDS}-01")), Some(format!("00-{IDS}-01")));
        assert_eq!(rewritten(&format!("00-{IDS}-02")), Some(format!("00-{IDS}-00")));
        assert_eq!(rewritten(&format!("07-{IDS}-03-later")), Some(format!("00-{IDS}-01")));
    }

    #[test]
    fn a_malformed_parent_is_none() {
        let zero_trace = format!("00-{}-07ad6b7169203331-01", "0".repeat(32));
        let others = [format!("ff-{IDS}-01"), format!("00-{IDS}-01-more"), format!("00-{IDS}-+1"), format!("00-{IDS}")];
        for text in [String::new(), "00-1-2-01".into(), zero_trace, format!("00-{IDS}-01").to_uppercase()] {
            assert_eq!(rewritten(&text), None, "{text}");
        }
        for text in others {
            assert_eq!(rewritten(&text), None, "{text}");
        }
    }

    #[test]
    fn a_long_state_is_left_out() {
        let kept = |state: &str| Parent::read(&format!("00-{IDS}-01"), Some(state)).unwrap().0.trace_state().header();
        assert_eq!(kept("a=1,b=2"), "a=1,b=2");
        assert_eq!(kept(&format!("a={0},b={0},c={0}", "x".repeat(200))), "");
    }
}
