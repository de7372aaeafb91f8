//! A subject is read as the route and the caller that NATS permissions see in it, and what is written reads back.
#![no_main]

use mesh_protocol::{Claims, Origin, Route, Subjects, is_caller_name, is_literal, is_name, subject_matches};
use percent_encoding::percent_decode_str;

fn decoded(tokens: &[&str]) -> String {
    percent_decode_str(&tokens.join(".")).decode_utf8_lossy().into_owned()
}

/// The grammar again, over the tokens that a server would match.
fn check_against_tokens(mesh: &Subjects, subject: &str) {
    let tokens: Vec<_> = subject.split('.').collect();
    let (caller, rest) = match &tokens[..] {
        ["mesh", "as", caller, rest @ ..] => (Some(*caller), rest),
        ["mesh", rest @ ..] => (None, rest),
        _ => (None, &[][..]),
    };
    assert_eq!(mesh.caller_token(subject), caller);

    let route = Route::parse(mesh, subject);
    // A server delivers no subject with an empty token.
    if tokens.contains(&"") {
        return;
    }
    if let ["$SRV", verb, narrowed @ ..] = &tokens[..] {
        let id = narrowed.get(1..).filter(|id| !id.is_empty()).map(|id| id.join("."));
        return assert_eq!(route, Some(Route::Service { verb, name: narrowed.first().copied(), id: id.as_deref() }));
    }

    let (is_for_one_node, rest) = match rest {
        ["node", _, rest @ ..] => (true, rest),
        _ => (false, rest),
    };
    let after = |count: usize| rest.get(count..).unwrap_or_default().join(".");
    let (event, method) = (after(1), after(2));
    let expected = match rest {
        ["tool", module, _, ..] => Some(Route::Tool { module, tool: decoded(&rest[2..]).into() }),
        ["seat", seat, _, ..] => Some(Route::Seat { seat, tool: decoded(&rest[1..]).into() }),
        ["mcp", module, _, ..] => Some(Route::Mcp { module, method: &method }),
        ["cancel", name] => Some(Route::Cancel { name }),
        ["tools"] => Some(Route::Catalogue),
        ["tools", module] => Some(Route::ModuleEntry { module }),
        ["seats", seat] => Some(Route::SeatEntry { seat }),
        // A caller's own subjects never lead to a command or an event.
        _ if caller.is_some() => None,
        ["ctl", verb] if is_for_one_node => Some(Route::Control { verb }),
        ["claim"] if is_for_one_node => Some(Route::Claim),
        ["event", _, ..] if !is_for_one_node => Some(Route::Event { name: &event }),
        _ => None,
    };
    assert_eq!(route, expected);
}

fn a_caller_has_one_spelling(mesh: &Subjects, subject: &str) {
    let Some(token) = mesh.caller_token(subject) else { return };
    if let Ok(origin) = Origin::identify(Some(token), Claims::default(), |_| false) {
        assert!(is_caller_name(origin.name()));
        assert_eq!(mesh.of_caller(origin.name()).prefix(), format!("mesh.as.{token}"));
    }
}

fn what_is_written_reads_back(mesh: &Subjects, caller: &str, name: &str, tool: &str) {
    let caller = Some(caller).filter(|caller| is_caller_name(caller));
    let own = caller.map_or_else(|| mesh.clone(), |caller| mesh.of_caller(caller));

    for under in [own.of_node(name), own] {
        let (of_tool, of_seat) = (under.tool(name, tool), under.seat(name, tool));
        assert!(subject_matches(&under.all_tools(name), &of_tool) && subject_matches(&under.all_verbs(name), &of_seat));

        for (subject, route) in [
            (of_tool, Route::Tool { module: name, tool: tool.into() }),
            (of_seat, Route::Seat { seat: name, tool: format!("{name}.{tool}").into() }),
            (under.module_entry(name), Route::ModuleEntry { module: name }),
            (under.cancel(name), Route::Cancel { name }),
        ] {
            assert!(is_literal(&subject) && !subject.contains([' ', '\t', '\r', '\n', '\0']), "{subject:?}");
            assert!(!mesh.may_reply_to(&subject));
            assert_eq!(Route::parse(mesh, &subject), Some(route));

            let origin = Origin::identify(mesh.caller_token(&subject), Claims::default(), |_| false);
            assert_eq!(origin, Ok(caller.map_or(Origin::Anonymous, Origin::named)));
        }
    }
}

// The input is a subject. If it has spaces, it is also a caller, a module and a tool.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mesh, text) = (Subjects::new("mesh"), String::from_utf8_lossy(bytes));
    check_against_tokens(&mesh, &text);
    a_caller_has_one_spelling(&mesh, &text);

    if let [caller, name, tool] = text.splitn(3, ' ').collect::<Vec<_>>()[..]
        && is_name(name)
        && !tool.is_empty()
    {
        what_is_written_reads_back(&mesh, caller, name, tool);
    }
});
