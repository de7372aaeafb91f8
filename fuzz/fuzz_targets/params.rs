//! Of a caller's `Mesh-Params`, a bundle gets everything that is the caller's to set, and nothing else.
#![no_main]

mod oracle;

use mesh_mcp::{Params, json::Object};
use oracle::{entries, is_json, one_line};

/// The keys of `_meta` that the node sets, in lower case.
const NODES_KEYS: [&str; 6] = [
    "traceparent",
    "progresstoken",
    "io.modelcontextprotocol/protocolversion",
    "io.modelcontextprotocol/clientcapabilities",
    "io.modelcontextprotocol/clientinfo",
    "io.modelcontextprotocol/loglevel",
];

/// The ASCII that a decoder which ignores case could take a key for. Go's takes the long s and the Kelvin sign too.
fn folded(key: &str) -> String {
    key.replace('ſ', "s").replace('\u{212a}', "k").to_ascii_lowercase()
}

fn is_the_nodes(key: &str) -> bool {
    let key = folded(key);
    key.starts_with("mesh/") || NODES_KEYS.contains(&&*key)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let own = Object::new().string("traceparent", "own").string("mesh/caller", "ann");
    let sent = one_line(if text.trim_ascii().is_empty() { "{}" } else { &text });

    let params = match Params::read(&text, &["name", "arguments"], own.clone()) {
        Ok(params) => params,
        Err(why) => {
            // Only a key that is reserved or repeated, or `_meta`, is a reason to refuse an object.
            let Some(members) = entries(&text) else { return };
            let mut keys = vec!["name".to_owned(), "arguments".to_owned()];
            let is_harmless = members.iter().all(|(key, value)| {
                let is_new = !keys.contains(&folded(key));
                keys.push(folded(key));
                key.is_ascii() && is_new && (folded(key) != "_meta" || value.starts_with('{') || *value == "null")
            });
            return assert!(!is_harmless, "{why}");
        }
    };

    assert!(text.trim_ascii().is_empty() || is_json(&text));
    let (members, meta) = (params.members.finish(), params.meta.finish());
    for part in [&members, &meta, params.capabilities.as_deref().unwrap_or("{}")] {
        assert!(is_json(part) && !part.contains(['\r', '\n']), "{part:?}");
    }

    let (members, meta) = (entries(&members).unwrap(), entries(&meta).unwrap());
    let mut keys = vec!["name".to_owned(), "arguments".to_owned(), "_meta".to_owned()];
    for (key, _) in &members {
        assert!(!keys.contains(&folded(key)), "{key:?}");
        keys.push(folded(key));
    }

    let own = own.finish();
    let (nodes, callers) = meta.split_at(2);
    assert_eq!(nodes, entries(&own).unwrap());
    assert!(!callers.iter().any(|(key, _)| is_the_nodes(key)), "{callers:?}");

    let (sent_meta, sent_members): (Vec<_>, Vec<_>) =
        entries(&sent).unwrap().into_iter().partition(|(key, _)| folded(key) == "_meta");
    assert_eq!(members, sent_members);

    // The node folds more letters than Go does, and so may drop more keys that are not ASCII.
    let sent_meta = sent_meta.first().and_then(|(_, value)| entries(value)).unwrap_or_default();
    assert!(callers.iter().all(|member| sent_meta.contains(member)));
    assert!(sent_meta.iter().all(|member| callers.contains(member) || is_the_nodes(&member.0) || !member.0.is_ascii()));
});
