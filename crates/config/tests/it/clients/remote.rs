//! Entries that are a URL.

use mesh_config::remote::{Grant, Transport};

use super::{assert_skipped, exposed, names};
use crate::{Site, headers};

fn site() -> Site {
    Site::new(&[("MESH_TOOLS_INCLUDE_REMOTE", "true"), ("TOKEN", "t0ken")])
}

#[test]
fn each_clients_way_to_write_a_url_and_a_token_comes_to_the_same() {
    let files = [
        (
            ".mcp.json",
            r#"{"mcpServers": {"desk": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${TOKEN}"}}}}"#,
        ),
        (
            "plugin/.mcp.json",
            r#"{"desk": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer ${TOKEN}"}}}"#,
        ),
        (
            ".vscode/mcp.json",
            r#"{"servers": {"desk": {"url": "URL", "headers": {"Authorization": "Bearer ${env:TOKEN}"}}}}"#,
        ),
        (
            "mcp_config.json",
            r#"{"mcpServers": {"desk": {"serverUrl": "URL", "headers": {"Authorization": "Bearer t0ken"}}}}"#,
        ),
        (
            ".gemini/settings.json",
            r#"{"mcpServers": {"desk": {"httpUrl": "URL", "url": "-", "headers": {"Authorization": "Bearer $TOKEN"}}}}"#,
        ),
        (
            "config.toml",
            "[mcp_servers.desk]\nurl = 'URL'\nbearer_token_env_var = 'TOKEN'\nenv_http_headers = { X-Unset = 'UNSET' }",
        ),
        (
            "codex.toml",
            "[mcp_servers.desk]\nurl = 'URL'\nhttp_headers = { Authorization = 'Bearer t0ken' }\nscopes = ['a']",
        ),
        (
            "zed.json",
            r#"{"context_servers": {"desk": {"url": "URL", "headers": {"Authorization": "Bearer t0ken"}, "settings": {}}}}"#,
        ),
        (
            "opencode.json",
            r#"{"mcp": {"desk": {"type": "remote", "url": "URL", "oauth": false, "headers": {"Authorization": "Bearer {env:TOKEN}"}}}}"#,
        ),
        (
            "config.yaml",
            "extensions:\n  desk: {type: streamable_http, uri: URL, envs: {KIND: Bearer}, env_keys: [TOKEN], headers: {Authorization: '$KIND ${TOKEN}'}}",
        ),
        (
            "continue.yaml",
            "mcpServers:\n  - {name: desk, type: streamable-http, url: URL, apiKey: '${{ secrets.TOKEN }}'}",
        ),
    ];
    let site = site();
    for (name, text) in files {
        let config = site.load(name, &text.replace("URL", "https://example.com/mcp"));
        assert_eq!((names(&config), &config.notes[..]), (vec!["desk"], &[][..]), "{name}");

        let server = site.server(&config, "desk");
        assert_eq!(
            (server.url.as_str(), server.transport),
            ("https://example.com/mcp", Transport::Streamable),
            "{name}"
        );
        assert_eq!(headers(&server), ["Authorization: Bearer t0ken"], "{name}");
    }
}

#[test]
fn an_entry_keeps_its_transport_its_login_and_its_restrictions() {
    let site = site();
    let config = site.load(
        "mcp.json",
        r#"{"mcpServers": {
            "old": {"type": "sse", "url": "https://example.com/sse", "disabledTools": ["drop"]},
            "claude": {"url": "https://example.com", "oauth": {"clientId": "mesh", "callbackPort": 8123}},
            "cursor": {"url": "https://example.com", "auth": {"CLIENT_ID": "mesh", "CLIENT_SECRET": "${TOKEN}", "scopes": ["a b"]}},
            "off": {"url": "https://example.com", "disabled": true},
            "socket": {"type": "ws", "url": "wss://example.com"},
            "helped": {"url": "https://example.com", "headersHelper": "./headers"},
            "asks": {"url": "https://example.com", "headers": {"X-Key": "${input:key}"}}}}"#,
    );

    assert_eq!(site.server(&config, "old").transport, Transport::Sse);
    assert_eq!(exposed(&config, "old", &["read", "drop"]), ["read"]);
    assert_eq!(site.server(&config, "claude").oauth.redirect_uri.unwrap(), "http://localhost:8123/callback");

    let oauth = site.server(&config, "cursor").oauth;
    assert_eq!((oauth.client_secret.as_deref(), oauth.grant), (Some("t0ken"), Some(Grant::AuthorizationCode)));
    assert_eq!(oauth.scopes, ["a", "b"]);
    for (name, reason) in [("off", "disabled"), ("socket", "https://"), ("helped", "headersHelper"), ("asks", "editor")]
    {
        assert_skipped(&config, name, reason);
    }
}

#[test]
fn they_are_served_only_when_asked_for() {
    let site = Site::new(&[]);
    let servers = r#""mcpServers": {"desk": {"url": "https://example.com"}}"#;
    assert_skipped(&site.load("mcp.json", &format!("{{{servers}}}")), "desk", "include_remote = true or give --remote");

    assert_eq!(names(&site.load("m.toml", "include = 'mcp.json'\ninclude_remote = true")), ["desk"]);
    assert_eq!(names(&site.load("both.json", &format!(r#"{{{servers}, "include_remote": true}}"#))), ["desk"]);
}

#[test]
fn the_meshs_own_gateway_is_skipped_under_each_of_its_names() {
    let site = site();
    site.write(
        "mcp.json",
        r#"{"mcpServers": {
            "local": {"url": "http://localhost:8765/mcp"}, "one module": {"url": "http://127.0.0.1:8765/mcp/shop"},
            "public": {"url": "https://example.com/team/mcp"},
            "neighbour": {"url": "https://example.com/other/mcp"}, "port": {"url": "http://localhost:8766/mcp"}}}"#,
    );
    let gateway = "[gateway]\nlisten = '0.0.0.0:8765'\nurl = 'https://example.com/team/mcp'\ntokens = 'tokens.toml'";
    let config = site.load("m.toml", &format!("include = 'mcp.json'\n{gateway}"));

    assert_eq!(names(&config), ["neighbour", "port"]);
    assert_skipped(&config, "public", "own gateway");
}

#[test]
fn a_key_that_is_ignored_gets_a_note_only_where_it_could_have_counted() {
    let config = site().load(
        "mcp.json",
        r#"{"mcpServers": {
            "local": {"command": "x", "transport": "stdio", "headers": {}, "url": ""},
            "blank": {"url": "https://example.com", "oauth": {"clientId": ""}},
            "typed": {"url": "https://example.com", "Headers": {}, "oauth": {"tokenUrl": "https://example.com/token"}}}}"#,
    );
    let notes: Vec<_> = config.notes.iter().map(|note| note.split_once("mcp.json: ").unwrap().1).collect();
    let expected = [
        r#""typed": `oauth.tokenUrl` is ignored: define the server under `modules`, with `oauth.issuer`"#,
        r#""typed": `Headers` is ignored: write `headers`"#,
    ];
    assert_eq!(notes, expected);
}
