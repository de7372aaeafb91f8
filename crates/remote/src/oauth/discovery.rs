//! Finds a server's authorization server, by RFC 9728, and its endpoints, by RFC 8414 or OpenID Connect Discovery.

use super::challenge::Challenge;
use super::documents::Documents;
use mesh_config::remote::{OAuth, is_below};
use serde_json::{Value, json};
use url::Url;

/// A protected server, and where its tokens come from.
#[derive(Clone)]
pub(super) struct Authority {
    /// What the server is called in a request for a token.
    pub(super) resource: String,
    /// The scopes that the server says are basic.
    pub(super) resource_scopes: Vec<String>,
    pub(super) issuer: String,
    metadata: Value,
}

impl Authority {
    pub(super) async fn discover(documents: &Documents, oauth: &OAuth, challenge: &Challenge) -> Result<Self, String> {
        let server = &documents.server;
        let described = resource_metadata(documents, challenge).await?;
        let described = described.as_ref();

        let resource = match described.and_then(|described| described["resource"].as_str()) {
            Some(resource) if covers(resource, server) => resource.to_owned(),
            Some(resource) => return Err(format!("its metadata is that of another resource, {resource:.200}")),
            None => format!("{}{}", server.origin().ascii_serialization(), server.path().trim_end_matches('/')),
        };
        let resource_scopes = described.map(|described| strings(&described["scopes_supported"])).unwrap_or_default();

        let named = described.map(|described| strings(&described["authorization_servers"])).unwrap_or_default();
        let (issuer, metadata) = match oauth.issuer.as_ref().or(named.first()) {
            Some(issuer) => {
                let metadata = issuer_metadata(documents, issuer).await?;
                (issuer.clone(), metadata.ok_or_else(|| format!("{issuer:.200} publishes no OAuth metadata"))?)
            }
            None => own_authority(documents).await?,
        };

        let own_name = metadata["issuer"].as_str().unwrap_or_default();
        let was_named = oauth.issuer.is_some() || !named.is_empty();
        if was_named && !is_same_issuer(own_name, &issuer) {
            return Err(format!("the metadata of {issuer:.200} names another issuer, {own_name:.200}"));
        }
        Ok(Self { resource, resource_scopes, issuer: own_name.to_owned(), metadata })
    }

    /// One of the URLs in its metadata, such as `token_endpoint`.
    pub(super) fn endpoint(&self, documents: &Documents, name: &str) -> Result<Url, String> {
        documents.trust(self.metadata[name].as_str().ok_or_else(|| format!("{:.200} has no {name}", self.issuer))?)
    }

    /// Whether a list in its metadata has this value. `None` if there is no such list.
    pub(super) fn supports(&self, list: &str, value: &str) -> Option<bool> {
        Some(self.metadata[list].as_array()?.iter().any(|listed| listed == value))
    }

    /// Whether it names itself in each redirect, by RFC 9207.
    pub(super) fn sends_issuer(&self) -> bool {
        self.metadata["authorization_response_iss_parameter_supported"] == true
    }

    /// The scopes to ask for: the operator's, else those of the challenge, else the server's basic ones.
    pub(super) fn scopes(&self, oauth: &OAuth, challenge: &Challenge) -> Vec<String> {
        let choices = [&oauth.scopes, &challenge.scopes, &self.resource_scopes];
        choices.into_iter().find(|scopes| !scopes.is_empty()).cloned().unwrap_or_default()
    }
}

/// Whether tokens for a resource are meant for the server at this URL.
pub(super) fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| resource.origin() == server.origin() && is_below(server, resource.path()))
}

/// Some libraries add a slash to a URL that has no path.
pub(super) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

async fn resource_metadata(documents: &Documents, challenge: &Challenge) -> Result<Option<Value>, String> {
    let places = match &challenge.metadata_url {
        Some(named) => vec![documents.trust(named)?],
        None => {
            let path = documents.server.path().trim_end_matches('/');
            let at = |path| with_path(&documents.server, &format!("/.well-known/oauth-protected-resource{path}"));
            vec![at(path), at("")]
        }
    };
    first_document(documents, places).await
}

async fn issuer_metadata(documents: &Documents, issuer: &str) -> Result<Option<Value>, String> {
    let issuer = documents.trust(issuer)?;
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    first_document(documents, paths.iter().map(|path| with_path(&issuer, path)).collect()).await
}

/// Under revision 2025-03-26 a server names no issuer: its own origin has the metadata, or else the usual endpoints.
async fn own_authority(documents: &Documents) -> Result<(String, Value), String> {
    let origin = documents.server.origin().ascii_serialization();
    let metadata = issuer_metadata(documents, &origin).await?.unwrap_or_else(|| {
        json!({
            "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"),
        })
    });
    Ok((origin, metadata))
}

async fn first_document(documents: &Documents, mut places: Vec<Url>) -> Result<Option<Value>, String> {
    places.dedup();
    for place in places {
        if let Some(document) = documents.get(&place).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn with_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_only_its_own_origin_and_the_paths_below_it() {
        let server = Url::parse("https://example.com/team/mcp?key=1").unwrap();
        for resource in ["https://example.com", "https://EXAMPLE.com:443/team/", "https://example.com/team/mcp"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in ["http://example.com", "https://example.com:8443", "https://example.com/te", "example.com"] {
            assert!(!covers(resource, &server), "{resource}");
        }
    }
}
