//! The addresses of the pages.

use url::form_urlencoded::{Serializer, byte_serialize};

pub(super) const LETTERS: &str = "/letters";

/// `module` may be empty.
pub(super) fn letters(module: &str) -> String {
    with_query(LETTERS, &[("module", module)])
}

pub(super) fn module(name: &str) -> String {
    // A name that has come in an event or a refused call may be anything.
    format!("/modules/{}", byte_serialize(name.as_bytes()).collect::<String>())
}

/// `page` is `library`, `restart` or `rollback`.
pub(super) fn under_module(name: &str, page: &str) -> String {
    format!("{}/{page}", module(name))
}

/// The tool's name is in the query, since a browser would resolve one such as `..` in a path.
pub(super) fn tool(module: &str, tool: &str) -> String {
    with_query(&under_module(module, "tool"), &[("name", tool)])
}

/// Empty values are left out.
pub(super) fn with_query(path: &str, fields: &[(&str, &str)]) -> String {
    let fields = fields.iter().filter(|(_, value)| !value.is_empty());
    match Serializer::new(String::new()).extend_pairs(fields).finish() {
        query if query.is_empty() => path.to_owned(),
        query if path.contains('?') => format!("{path}&{query}"),
        query => format!("{path}?{query}"),
    }
}
