//! Every subject of the mesh, and how names are written into them.

use crate::caller::DOT;
use std::borrow::Cow;

/// The queue group of every shared subject.
pub const QUEUE_GROUP: &str = "mesh-tools";

/// A server drops the connection over a control line of 4 KiB, which a caller must not be able to bring about.
const LONGEST_REPLY_SUBJECT: usize = 2048;

/// Whether `text` can name a module, a seat or a node.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// Whether `subject` names one subject: no empty token, no wildcard.
pub fn is_literal(subject: &str) -> bool {
    subject.as_bytes().split(|byte| *byte == b'.').all(|token| !matches!(token, b"" | b"*" | b">"))
}

/// Whether `subject` is among those that `pattern` stands for: `*` is one token, and `>` is all that follow.
#[doc(hidden)]
pub fn subject_matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.as_bytes().split(|byte| *byte == b'.');
    for wanted in pattern.as_bytes().split(|byte| *byte == b'.') {
        let Some(token) = tokens.next() else { return false };
        if wanted == b">" {
            return true;
        }
        if wanted != b"*" && wanted != token {
            return false;
        }
    }
    tokens.next().is_none()
}

/// The name of the tool that the end of a subject stands for.
pub fn decode_tool(encoded: &str) -> Cow<'_, str> {
    if encoded.contains('%') {
        percent_encoding::percent_decode_str(encoded).decode_utf8_lossy()
    } else {
        encoded.into()
    }
}

fn encode_tool(name: &str) -> String {
    let mut encoded = String::with_capacity(name.len());
    for (at, c) in name.char_indices() {
        let leaves_empty_token = c == '.' && (at == 0 || at + 1 == name.len() || encoded.ends_with('.'));
        if leaves_empty_token || c.is_whitespace() || c.is_control() || matches!(c, '*' | '>' | '%') {
            encoded.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encoding::percent_encode_byte));
        } else {
            encoded.push(c);
        }
    }
    encoded
}

/// The subjects under one prefix. Module, seat and node names go in as they are, so `*` makes a wildcard.
#[derive(Debug, Clone)]
pub struct Subjects(String);

impl Subjects {
    /// `prefix` is the first token of every subject, `mesh` by default.
    pub fn new(prefix: &str) -> Self {
        Self(prefix.to_owned())
    }

    /// The first token.
    pub fn prefix(&self) -> &str {
        &self.0
    }

    /// The subjects that one node alone answers: its tools, seats and catalogue are found under these as well.
    pub fn of_node(&self, node: &str) -> Self {
        Self(format!("{}.node.{node}", self.0))
    }

    /// The subjects on which a caller speaks under its name: those of tools, seats, other methods, the catalogue and
    /// cancellations. [`Subjects::of_node`] may follow.
    pub fn of_caller(&self, caller: &str) -> Self {
        Self([&self.0, ".as.", &caller.replace('.', DOT)].concat())
    }

    /// The token that follows `as.` in a subject.
    #[doc(hidden)]
    pub fn caller_token<'a>(&self, subject: &'a str) -> Option<&'a str> {
        self.strip_prefix(subject)?.strip_prefix("as.")?.split('.').next()
    }

    /// A module's tool.
    pub fn tool(&self, module: &str, tool: &str) -> String {
        [&self.0, ".tool.", module, ".", &encode_tool(tool)].concat()
    }

    /// A seat's verb.
    pub fn seat(&self, seat: &str, verb: &str) -> String {
        format!("{}.seat.{seat}.{}", self.0, encode_tool(verb))
    }

    /// Another of MCP's methods, such as `resources/read`, at a module.
    pub fn mcp(&self, module: &str, method: &str) -> String {
        format!("{}.mcp.{module}.{}", self.0, encode_tool(&method.replace('/', ".")))
    }

    /// The catalogue.
    pub fn catalogue(&self) -> String {
        format!("{}.tools", self.0)
    }

    /// One module's entry, with schemas.
    pub fn module_entry(&self, module: &str) -> String {
        format!("{}.tools.{module}", self.0)
    }

    /// The entries of the modules that hold a seat or stand by for it.
    pub fn seat_entry(&self, seat: &str) -> String {
        format!("{}.seats.{seat}", self.0)
    }

    /// Where a caller withdraws a call to a module or a seat; the body is the call's reply subject.
    pub fn cancel(&self, module_or_seat: &str) -> String {
        format!("{}.cancel.{module_or_seat}", self.0)
    }

    /// Events, by `<module>.<event>` or a pattern of that.
    pub fn event(&self, name: &str) -> String {
        format!("{}.event.{name}", self.0)
    }

    /// The events that a module gave up reacting to.
    pub fn dead(&self, module: &str) -> String {
        format!("{}.dead.{module}", self.0)
    }

    /// A node's records for the audit stream.
    #[doc(hidden)]
    pub fn audit(&self, node: &str) -> String {
        format!("{}.audit.{node}", self.0)
    }

    /// An operator's command to a node.
    pub fn control(&self, node: &str, verb: &str) -> String {
        format!("{}.node.{node}.ctl.{verb}", self.0)
    }

    /// A module's lifecycle events on a node.
    pub fn lifecycle(&self, node: &str, module: &str) -> String {
        format!("{}.node.{node}.lifecycle.{module}", self.0)
    }

    /// Where a node answers a second one of its name.
    #[doc(hidden)]
    pub fn claim(&self, node: &str) -> String {
        format!("{}.node.{node}.claim", self.0)
    }

    /// Where a node takes the answer to one question. It is in no inbox, so no caller may subscribe to it: one that
    /// could would hear its own answer, and `allow_responses` would then let it publish to any subject that it named.
    #[doc(hidden)]
    pub fn answer(&self, node: &str, id: &str) -> String {
        format!("{}.node.{node}.answer.{id}", self.0)
    }

    /// The pattern of all of a module's tools.
    #[doc(hidden)]
    pub fn all_tools(&self, module: &str) -> String {
        format!("{}.tool.{module}.>", self.0)
    }

    /// The pattern of all of a module's other methods.
    #[doc(hidden)]
    pub fn all_methods(&self, module: &str) -> String {
        format!("{}.mcp.{module}.>", self.0)
    }

    /// The pattern of all of a seat's verbs.
    #[doc(hidden)]
    pub fn all_verbs(&self, seat: &str) -> String {
        format!("{}.seat.{seat}.>", self.0)
    }

    /// Whether a node may publish where a caller says. The caller could otherwise borrow the node's rights.
    #[doc(hidden)]
    pub fn may_reply_to(&self, subject: &str) -> bool {
        let is_the_meshs = subject == self.0 || self.strip_prefix(subject).is_some();
        !is_the_meshs && !subject.starts_with('$') && is_literal(subject) && subject.len() <= LONGEST_REPLY_SUBJECT
    }

    /// What follows the prefix and its dot.
    pub(crate) fn strip_prefix<'a>(&self, subject: &'a str) -> Option<&'a str> {
        subject.strip_prefix(self.0.as_str())?.strip_prefix('.')
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_what_a_subject_cannot_hold_is_encoded() {
        assert_eq!(encode_tool("mailer.send/größe-2"), "mailer.send/größe-2");
        assert_eq!(encode_tool(".a b..*."), "%2Ea%20b.%2E%2A%2E");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_makes_a_literal_subject_and_comes_back(name in "[a.*>% \t\r\n\u{a0}é2E]{1,8}") {
            let encoded = encode_tool(&name);
            prop_assert!(is_literal(&encoded) && !encoded.contains(char::is_whitespace));
            prop_assert_eq!(decode_tool(&encoded), name);
        }
    }
}
