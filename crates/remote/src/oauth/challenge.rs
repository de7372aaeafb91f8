//! What a server says when it refuses a request's token, or its lack of one.

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Response, StatusCode};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Challenge {
    /// Where its protected resource metadata is.
    pub(super) metadata_url: Option<String>,
    /// The scopes that the request needs.
    pub(super) scopes: Vec<String>,
    /// The token is valid, but lacks those.
    pub(super) lacks_scope: bool,
}

impl Challenge {
    /// `None` if the response is not about the token. A plain 403 is so only if `any_refusal` says.
    pub(crate) fn of(response: &Response, any_refusal: bool) -> Option<Self> {
        let status = response.status();
        if status != StatusCode::UNAUTHORIZED && status != StatusCode::FORBIDDEN {
            return None;
        }

        let values = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenge = values.filter_map(Self::parse).next().unwrap_or_default();
        (status == StatusCode::UNAUTHORIZED || challenge.lacks_scope || any_refusal).then_some(challenge)
    }

    fn parse(header: &str) -> Option<Self> {
        let mut challenges = http_auth::ChallengeParser::new(header).flatten();
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |wanted: &str| {
            let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };

        Some(Self {
            metadata_url: parameter("resource_metadata"),
            scopes: parameter("scope").unwrap_or_default().split_whitespace().map(str::to_owned).collect(),
            lacks_scope: parameter("error").as_deref() == Some("insufficient_scope"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let header = r#"Basic realm="a, scope=b", bearer error=insufficient_scope, Scope="read write""#;
        let expected = Challenge { metadata_url: None, scopes: vec!["read".into(), "write".into()], lacks_scope: true };
        assert_eq!(Challenge::parse(header), Some(expected));
        assert_eq!(Challenge::parse(r#"Basic realm="a""#), None);
    }
}
