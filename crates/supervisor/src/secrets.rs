//! The secrets that one child was given, and how they are kept out of whatever is shown of it.

use mesh_mcp::json;
use mesh_remote::oauth::Masks;
use std::borrow::Cow;

const MASK: &str = "***";
/// Shorter values, such as `true` or a port, are no secrets, and masking them would garble the log.
const SHORTEST_SECRET: usize = 6;

#[doc(hidden)]
#[derive(Default)]
pub struct Secrets {
    /// Longest first, since one secret may contain another.
    values: Vec<String>,
    /// A remote server's access tokens, which change while its session lasts.
    tokens: Option<Masks>,
}

impl Secrets {
    /// A value of several lines, such as a key file, is masked line by line, since that is how it would be logged.
    pub fn new(values: &[String]) -> Self {
        let mut secrets = Vec::new();
        for line in values.iter().flat_map(|value| value.lines()).map(str::trim) {
            if line.len() >= SHORTEST_SECRET {
                // A structured log writes it with JSON's escapes.
                let quoted = json::quote(line);
                secrets.push(quoted[1..quoted.len() - 1].to_owned());
                secrets.push(line.to_owned());
            }
        }

        secrets.dedup();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { values: secrets, tokens: None }
    }

    pub(crate) fn with_tokens(self, tokens: Masks) -> Self {
        Self { tokens: Some(tokens), ..self }
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.tokens.as_ref().is_none_or(|tokens| tokens.lock().is_empty())
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let guard = self.tokens.as_ref().map(|tokens| tokens.lock());
        let tokens = guard.iter().flat_map(|tokens| tokens.iter()).filter(|token| token.len() >= SHORTEST_SECRET);

        let mut text = Cow::Borrowed(text);
        for secret in tokens.chain(&self.values) {
            if text.contains(secret.as_str()) {
                text = Cow::Owned(text.replace(secret.as_str(), MASK));
            }
        }
        text
    }

    /// Masks JSON so that it is still JSON, however its strings are escaped.
    pub(crate) fn mask_json<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.is_empty() {
            return Cow::Borrowed(text);
        }
        Cow::Owned(json::edit_scalars(text, |scalar| match self.mask(scalar) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        }))
    }

    /// Masks a line that may hold JSON, or broken JSON, however its strings are escaped.
    pub(crate) fn mask_line(&self, line: &str) -> String {
        if self.is_empty() {
            return line.to_owned();
        }
        let line = json::edit_strings(line, |string| match self.mask(string) {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        });
        self.mask(&line).into_owned()
    }

    /// Whether cutting an unfinished line at `cut` could leave a part of a secret on each side.
    pub(crate) fn would_split(&self, line: &[u8], cut: usize) -> bool {
        self.values.iter().map(String::as_bytes).any(|secret| {
            (1..secret.len().min(cut + 1)).any(|before| {
                let rest = &line[cut - before..];
                rest.starts_with(secret) || secret.starts_with(rest)
            })
        })
    }
}
