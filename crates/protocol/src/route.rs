//! What a message asks for, read from its subject.

use crate::subject::{Subjects, decode_tool};
use std::borrow::Cow;

/// A subject that a node understands. One that is addressed to a single node reads like the shared one, since the
/// subscription has already chosen the node. So does one under a caller's name, which [`Subjects::caller_token`] finds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[doc(hidden)]
pub enum Route<'a> {
    /// A call to a module's tool.
    Tool { module: &'a str, tool: Cow<'a, str> },
    /// A call to a seat. `tool` is the name that a bundle lists: `<seat>.<verb>`.
    Seat { seat: &'a str, tool: Cow<'a, str> },
    /// Another request of MCP's. `method` is the end of the subject, which may name no [`Method`](crate::Method).
    Mcp { module: &'a str, method: &'a str },
    /// Withdraws a call to the module or seat of this name.
    Cancel { name: &'a str },
    /// Asks for a page of the catalogue.
    Catalogue,
    /// Asks for one module's entry.
    ModuleEntry { module: &'a str },
    /// Asks for the entries of a seat's holders and standbys.
    SeatEntry { seat: &'a str },
    /// An event, as `<module>.<event>`.
    Event { name: &'a str },
    /// An operator's command.
    Control { verb: &'a str },
    /// Asks whether the node's name is taken.
    Claim,
    /// The NATS service API: `$SRV.<verb>`, perhaps narrowed to a service's name and then to its id.
    Service { verb: &'a str, name: Option<&'a str>, id: Option<&'a str> },
}

impl<'a> Route<'a> {
    /// `None` if the subject is none of the mesh's. Any text is safe to pass.
    pub fn parse(subjects: &Subjects, subject: &'a str) -> Option<Self> {
        let (first, rest) = split_token(subject)?;
        if first == "$SRV" {
            let mut tokens = rest.splitn(3, '.');
            return Some(Self::Service { verb: tokens.next()?, name: tokens.next(), id: tokens.next() });
        }

        let rest = subjects.strip_prefix(subject)?;
        match split_token(rest) {
            Some(("as", rest)) => Self::for_named_caller(split_token(rest)?.1),
            Some(("node", rest)) => Self::for_one_node(split_token(rest)?.1),
            Some(("event", name)) => Some(Self::Event { name }),
            _ => Self::for_any_node(rest),
        }
    }

    /// Whether it is for a bundle to answer.
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Tool { .. } | Self::Seat { .. } | Self::Mcp { .. })
    }

    /// Reads what follows `mesh.as.<caller>.`. That is never a command.
    fn for_named_caller(rest: &'a str) -> Option<Self> {
        match split_token(rest) {
            Some(("node", rest)) => Self::for_any_node(split_token(rest)?.1),
            _ => Self::for_any_node(rest),
        }
    }

    /// Reads what follows `mesh.node.<node>.`.
    fn for_one_node(rest: &'a str) -> Option<Self> {
        match split_token(rest) {
            Some(("ctl", verb)) => Some(Self::Control { verb: one_token(verb)? }),
            None if rest == "claim" => Some(Self::Claim),
            _ => Self::for_any_node(rest),
        }
    }

    /// Reads the routes that may follow either `mesh.` or `mesh.node.<node>.`.
    fn for_any_node(rest: &'a str) -> Option<Self> {
        match split_token(rest) {
            Some(("tool", rest)) => {
                let (module, tool) = split_token(rest)?;
                Some(Self::Tool { module, tool: decode_tool(tool) })
            }
            Some(("seat", tool)) => {
                let (seat, _verb) = split_token(tool)?;
                Some(Self::Seat { seat, tool: decode_tool(tool) })
            }
            Some(("mcp", rest)) => {
                let (module, method) = split_token(rest)?;
                Some(Self::Mcp { module, method })
            }
            Some(("tools", module)) => Some(Self::ModuleEntry { module: one_token(module)? }),
            Some(("cancel", name)) => Some(Self::Cancel { name: one_token(name)? }),
            Some(("seats", seat)) => Some(Self::SeatEntry { seat: one_token(seat)? }),
            None if rest == "tools" => Some(Self::Catalogue),
            _ => None,
        }
    }
}

/// The first token and all that follows its dot, if neither is empty.
fn split_token(text: &str) -> Option<(&str, &str)> {
    // Tokens are a few bytes long, and a plain loop finds their end sooner than `split_once`.
    let dot = text.bytes().position(|byte| byte == b'.')?;
    let (token, rest) = (text.get(..dot)?, text.get(dot + 1..)?);
    if token.is_empty() || rest.is_empty() { None } else { Some((token, rest)) }
}

fn one_token(text: &str) -> Option<&str> {
    if text.contains('.') { None } else { Some(text) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subject::subject_matches;
    use proptest::prelude::*;

    /// Subjects made of the mesh's own words and of awkward ones, in any order and of any length.
    fn near_subjects() -> impl Strategy<Value = String> {
        let token = "mesh|node|tool|tools|mcp|seat|seats|ctl|claim|cancel|event|lifecycle|\\$SRV|m|é|%|%ff|\\*|>|";
        ("(mesh\\.)?(as\\.c\\.)?(node\\.a\\.)?", prop::collection::vec(token, 0..5))
            .prop_map(|(start, tokens)| start + &tokens.join("."))
    }

    /// The subscription that a route must have come by.
    fn pattern_of(route: &Route<'_>) -> &'static [&'static str] {
        match route {
            Route::Tool { .. } => &["mesh.tool.*.>", "mesh.node.*.tool.*.>"],
            Route::Seat { .. } => &["mesh.seat.*.>", "mesh.node.*.seat.*.>"],
            Route::Mcp { .. } => &["mesh.mcp.*.>", "mesh.node.*.mcp.*.>"],
            Route::Cancel { .. } => &["mesh.cancel.*", "mesh.node.*.cancel.*"],
            Route::Catalogue => &["mesh.tools", "mesh.node.*.tools"],
            Route::ModuleEntry { .. } => &["mesh.tools.*", "mesh.node.*.tools.*"],
            Route::SeatEntry { .. } => &["mesh.seats.*", "mesh.node.*.seats.*"],
            Route::Event { .. } => &["mesh.event.>"],
            Route::Control { .. } => &["mesh.node.*.ctl.*"],
            Route::Claim => &["mesh.node.*.claim"],
            Route::Service { .. } => &["$SRV.>"],
        }
    }

    #[test]
    fn a_subject_that_stops_short_or_has_another_prefix_is_no_route() {
        let subjects = Subjects::new("mesh");
        for subject in ["", "x", "mesh", "mesh.", "mesh.tool.m", "mesh.node.a.seat.s", "meshes.tools", "mesh.ctl.x"] {
            assert_eq!(Route::parse(&subjects, subject), None, "{subject}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_subject_is_no_route_or_the_one_that_permissions_would_see(
            subject in prop_oneof![near_subjects(), any::<String>()]
        ) {
            if let Some(route) = Route::parse(&Subjects::new("mesh"), &subject) {
                let is_named = Subjects::new("mesh").caller_token(&subject).is_some();
                let start = if is_named { "mesh.as.*." } else { "mesh." };
                let fits = |pattern: &&str| subject_matches(&pattern.replacen("mesh.", start, 1), &subject);
                prop_assert!(pattern_of(&route).iter().any(fits), "{route:?}");
                let is_the_nodes = matches!(route, Route::Control { .. } | Route::Claim | Route::Event { .. });
                prop_assert!(!(is_named && is_the_nodes), "{route:?}");
            }
        }

        #[test]
        fn every_subject_that_is_written_reads_back(
            name in "tool|node|tools|[a-z_-]{1,4}", tool in "[a.*>% é2E]{1,8}", to_one_node: bool,
        ) {
            let mesh = Subjects::new("mesh");
            let under = if to_one_node { mesh.of_node(&name) } else { mesh.clone() };
            let name = name.as_str();
            let cases = [
                (under.tool(name, &tool), Route::Tool { module: name, tool: tool.as_str().into() }),
                (under.seat(name, &tool), Route::Seat { seat: name, tool: format!("{name}.{tool}").into() }),
                (under.mcp(name, "resources/read"), Route::Mcp { module: name, method: "resources.read" }),
                (under.catalogue(), Route::Catalogue),
                (under.module_entry(name), Route::ModuleEntry { module: name }),
                (mesh.seat_entry(name), Route::SeatEntry { seat: name }),
                (mesh.cancel(name), Route::Cancel { name }),
                (mesh.event(name), Route::Event { name }),
                (mesh.control(name, name), Route::Control { verb: name }),
                (mesh.claim(name), Route::Claim),
            ];
            for (subject, route) in &cases {
                prop_assert_eq!(Route::parse(&mesh, subject), Some(route.clone()));
            }
        }
    }
}
