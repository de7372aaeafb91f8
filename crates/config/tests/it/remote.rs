//! Modules that are a URL.

use mesh_config::Source;

use crate::{Site, assert_mentions, headers};

const URL: &str = "[modules.desk]\nurl = 'https://example.com/mcp'\n";

#[test]
fn a_url_and_headers_as_people_paste_them_are_the_same_as_clean_ones() {
    let site = Site::new(&[("HOST", "example.com")]);
    site.write("token", "\u{feff}token-of-the-desk\r\n\r\n");
    let keys = "url = ' HTTPS://${HOST}/mcp#top '\n\
                headers = { Authorization = 'Bearer ${file:token}', Accept = '*/*', X-Unset = '${UNSET:-}', X-Dir = '~/a' }";
    let config = site.load("m.toml", &format!("[modules.desk]\n{keys}"));

    let server = site.server(&config, "desk");
    assert_eq!(server.url.as_str(), "https://example.com/mcp");
    assert_eq!(headers(&server), ["Authorization: Bearer token-of-the-desk", "X-Dir: ~/a"]);
    assert_eq!(config.secret_files(), [site.path("token")]);
}

#[test]
fn a_mistake_names_its_key_and_quotes_no_secret() {
    let site = Site::new(&[]);
    for (keys, words) in [
        ("command = 'x'", &["desk.command", "cannot go with `url`"][..]),
        ("sandbox = {}", &["desk.sandbox", "no process"]),
        ("headers = ['Authorization: hunter22']", &["desk.headers", "table of names and values"]),
        ("headers = { 'Authorization: hunter22' = '' }", &["desk.headers", "a colon"]),
        ("headers = { x-key = 'hunter22', X-Key = 'hunter22' }", &["desk.headers", "twice"]),
        ("headers.X-User = '${caller}'", &["desk.headers", "needs isolate"]),
        ("isolate = 'caller'\noauth.client_id = '${caller}'", &["desk.oauth", "share"]),
        ("headers.authorization = 'hunter22'\noauth = {}", &["desk.oauth", "Authorization"]),
        ("oauth.client_secret = 'hunter22'", &["oauth.client_id", "is missing"]),
        ("oauth = { client_id = 'a', grant = 'client_credentials' }", &["oauth.grant", "client_secret"]),
        ("oauth.scope = 'a'", &["did you mean `scopes`"]),
        ("tls.cert = 'a.pem'", &["desk.tls", "both cert and key"]),
    ] {
        let refusal = site.refusal("m.toml", &format!("{URL}{keys}"));
        assert_mentions(&refusal, words);
        assert!(!refusal.contains("hunter22"), "{refusal}");
    }

    for url in ["", "example.com/hunter22", "ws://example.com/hunter22", "https://a:hunter22@:1"] {
        let refusal = site.refusal("m.toml", &format!("[modules.desk]\nurl = '{url}'"));
        assert!(refusal.contains("desk.url") && !refusal.contains("hunter22"), "{refusal}");
    }
    assert_mentions(&site.refusal("m.toml", "[modules.shop]\ncommand = 'x'\nheaders = {}"), &["needs `url`"]);
}

#[test]
fn a_value_cannot_add_a_header() {
    let site = Site::new(&[("KEY", "hunter22\r\nX-Admin: yes")]);
    let config = site.load("m.toml", &format!("{URL}headers.X-Key = '${{KEY}}'"));

    let refusal = config.modules["desk"].server_in(&site.env).unwrap().err().unwrap();
    assert_eq!(
        refusal,
        "modules.desk.headers.X-Key: holds a line break or another control character, which no header can carry"
    );
}

#[test]
fn debug_shows_no_secret_and_another_server_is_another_version() {
    let site = Site::new(&[]);
    let load = |keys: &str| site.load("m.toml", &format!("[modules.desk]\n{keys}")).modules["desk"].clone();
    let first = load("url = 'https://example.com/hunter22'\nheaders.X-Key = 'hunter22'");
    assert!(!format!("{first:?}").contains("hunter22"));

    for other in ["url = 'https://example.com/hunter22'", "url = 'https://example.com'\nheaders.X-Key = 'hunter22'"] {
        assert_ne!(load(other).identity(), first.identity());
    }
}

#[test]
fn a_variable_alone_makes_a_module() {
    let variables = [
        ("MESH_TOOLS_MODULES__DESK__URL", "https://example.com"),
        ("MESH_TOOLS_MODULES__DESK__HEADERS__Authorization", "k"),
    ];
    let site = Site::new(&variables);
    let config = Source::default().load_in(&site.env).unwrap();
    assert_eq!(headers(&site.server(&config, "desk")), ["Authorization: k"]);
}

#[test]
fn a_token_that_a_bundle_would_inherit_is_warned_of() {
    let site = Site::new(&[("TOKEN", "t")]);
    let config = site.load("m.toml", &format!("{URL}headers.X-Key = '${{TOKEN}}'\n[modules.shop]\ncommand = 'x'"));
    assert_eq!(config.warnings(), ["desk's ${TOKEN} is also inherited by shop: set inherit_env = false there"]);
}

#[test]
fn a_variable_replaces_a_header_whatever_its_case() {
    let site = Site::new(&[
        ("MESH_TOOLS_MODULES__DESK__HEADERS__X_API_KEY", "new"),
        ("MESH_TOOLS_MODULES__DESK__HEADERS__X_TEAM", "a"),
    ]);
    let config = site.load("m.toml", &format!("{URL}headers.x-api-key = 'old'"));
    assert_eq!(headers(&site.server(&config, "desk")), ["X-TEAM: a", "x-api-key: new"]);
}
