//! The id of a trace, as W3C Trace Context writes it.

/// Names all the spans of one trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub struct TraceId(pub [u8; 16]);

impl TraceId {
    /// The id in the value of a `traceparent` header.
    pub fn in_traceparent(traceparent: &str) -> Option<Self> {
        let digits = traceparent.split('-').nth(1)?;
        if digits.len() != 32 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        u128::from_str_radix(digits, 16).ok().map(|id| Self(id.to_be_bytes()))
    }
}

impl std::fmt::Display for TraceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_thirty_two_hex_digits_are_an_id() {
        let id = "00f7651916cd43dd8448eb211c80319c";
        assert_eq!(TraceId::in_traceparent(&format!("00-{id}-b7ad6b7169203331-01")).unwrap().to_string(), id);
        for other in [String::new(), id.to_owned(), format!("00-+{}-1", &id[1..]), format!("00-{id}0-1")] {
            assert_eq!(TraceId::in_traceparent(&other), None, "{other}");
        }
    }
}
