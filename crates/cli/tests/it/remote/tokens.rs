//! Access tokens from a client's own credentials.

use super::mock::{Mock, Request, json_body, status};
use super::{desk, serve, start_error};
use crate::team::call_as;
use crate::{assert_says, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, eventually, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const CLIENT: &str = "oauth = { client_id = 'mesh', client_secret = 'secret-of-the-mesh' }";
const BASIC: &str = "Basic bWVzaDpzZWNyZXQtb2YtdGhlLW1lc2g=";

/// What a server that is its own authorization server knows.
#[derive(Default)]
struct Ledger {
    /// When each valid token expires.
    valid: BTreeMap<String, Instant>,
    issued: usize,
    refused: usize,
    is_down: bool,
    /// What a request for a token must have in its body, in place of the usual header.
    form: Option<&'static str>,
}

async fn protected(life: u64) -> (Mock, Arc<Mutex<Ledger>>) {
    let shared = Arc::<Mutex<Ledger>>::default();
    let ledger = shared.clone();
    let script = move |request: &Request| {
        let (mut ledger, origin) = (ledger.lock().unwrap(), format!("http://{}", request.header("host")));
        match request.target.as_str() {
            "/about" => json_body(200, &json!({"resource": origin, "authorization_servers": [origin]})),
            "/.well-known/oauth-authorization-server" => {
                json_body(200, &json!({"issuer": origin, "token_endpoint": format!("{origin}/token")}))
            }
            "/token" if ledger.is_down => status(503, &[], "<html><title>Maintenance</title>"),
            "/token"
                if ledger
                    .form
                    .map_or(request.header("authorization") != BASIC, |form| !request.text.contains(form)) =>
            {
                json_body(
                    401,
                    &json!({"error": "invalid_client", "error_description": request.header("authorization")}),
                )
            }
            "/token" if request.text.contains("admin") => json_body(400, &json!({"error": "invalid_scope"})),
            _ if request.arguments()["admin"] == true => {
                status(403, &[r#"WWW-Authenticate: Bearer error="insufficient_scope", scope="admin""#], "")
            }
            "/token" => {
                ledger.issued += 1;
                let token = format!("access-token-{}", ledger.issued);
                ledger.valid.insert(format!("Bearer {token}"), Instant::now() + Duration::from_secs(life));
                json_body(200, &json!({"access_token": token, "token_type": "Bearer", "expires_in": life}))
            }
            _ if request.verb == "GET" => None,
            _ if request.arguments()["quote"] == true => {
                let error = json!({"code": 1, "message": request.header("authorization")});
                json_body(200, &json!({"jsonrpc": "2.0", "id": request.body["id"], "error": error}))
            }
            _ => {
                let is_valid =
                    ledger.valid.get(request.header("authorization")).is_some_and(|end| Instant::now() < *end);
                if is_valid && request.arguments()["refuse"] != true {
                    return None;
                }
                ledger.refused += 1;
                status(
                    401,
                    &[&format!(r#"WWW-Authenticate: Bearer resource_metadata="{origin}/about", scope="desk""#)],
                    "",
                )
            }
        }
    };
    (Mock::start(script).await, shared)
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let (server, ledger) = protected(4).await;
    let (_bus, node) = serve(&server.url(), CLIENT).await;

    eventually("the token has been renewed twice", async || {
        node.call("desk.echo", json!({})).await.ok();
        ledger.lock().unwrap().issued >= 3
    })
    .await;
    assert_eq!(ledger.lock().unwrap().refused, 1, "only the first greeting has no token");

    let asked = &server.requests(|request| request.target == "/token")[1].text;
    assert_says(asked, &["grant_type=client_credentials", "scope=desk", "resource=http%3A%2F%2F127.0.0.1"]);
}

#[tokio::test]
async fn all_callers_share_one_token_and_one_renewal_when_it_is_revoked() {
    let (server, ledger) = protected(3600).await;
    let (_bus, node) = serve(&server.url(), &format!("{CLIENT}\nisolate = 'caller'")).await;
    let call_all = async || {
        for reply in join_all((0..24).map(|n| call_as(&node, &format!("c{}", n % 6), "desk.echo", json!({})))).await {
            reply.ok();
        }
    };

    call_all().await;
    assert_eq!(ledger.lock().unwrap().issued, 1);
    ledger.lock().unwrap().valid.clear();
    call_all().await;
    assert_eq!(ledger.lock().unwrap().issued, 2);

    assert_eq!(call_as(&node, "c0", "desk.echo", json!({"quote": true})).await.failure("tool_error"), "Bearer ***");
}

#[tokio::test]
async fn a_call_whose_second_token_is_refused_is_not_sent_a_third_time() {
    let (server, ledger) = protected(3600).await;
    let (_bus, node) = serve(&server.url(), CLIENT).await;

    let cause = node.call("desk.echo", json!({"refuse": true})).await.failure("unavailable");
    assert_says(cause, &["refuses the tokens that the client is given", "401"]);
    assert_eq!(server.calls().len(), 2);

    node.call("desk.echo", json!({"refuse": true})).await.failure("unavailable");
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!((server.calls().len(), ledger.lock().unwrap().issued), (4, 2), "the next such call costs no token");
}

#[tokio::test]
async fn a_renewal_that_fails_is_logged_while_the_old_token_still_serves() {
    let (server, ledger) = protected(12).await;
    let (_bus, node) = serve(&server.url(), CLIENT).await;
    ledger.lock().unwrap().is_down = true;

    eventually("the failure is logged", async || {
        node.call("desk.echo", json!({})).await;
        node.serve.log().contains("will soon refuse calls")
    })
    .await;
}

#[tokio::test]
async fn a_secret_goes_where_the_server_takes_it_and_a_rotated_one_is_read() {
    let ((server, ledger), bus) = (protected(3600).await, Bus::start().await);
    let site = site().on(&bus);
    site.write("secret", "first-secret\n");
    ledger.lock().unwrap().form = Some("client_secret=first-secret");

    let keys = "oauth = { client_id = 'mesh', client_secret = '${file:secret}', params = { audience = 'desk', resource = '' } }";
    let node = site.serve(&desk(&server.url(), keys)).await;
    node.call("desk.echo", json!({})).await.ok();
    let asked = server.requests(|request| request.target == "/token").pop().unwrap().text;
    assert!(asked.contains("audience=desk") && !asked.contains("resource"), "{asked}");

    site.write("secret", "second-secret\n");
    *ledger.lock().unwrap() = Ledger { form: Some("client_secret=second-secret"), ..Ledger::default() };
    node.call("desk.echo", json!({})).await.ok();
}

#[tokio::test]
async fn with_an_issuer_no_request_goes_without_a_token_and_no_other_issuer_gets_the_secret() {
    let ((server, _), (own, ledger)) = (protected(3600).await, protected(3600).await);
    let (_bus, node) = serve(&server.url(), &CLIENT.replace(" }", &format!(", issuer = '{}' }}", own.origin()))).await;

    assert_says(start_error(&node, "desk").await, &["refuses the tokens"]);
    assert!(ledger.lock().unwrap().issued > 0);
    assert_eq!(server.requests(|request| request.target == "/token").len(), 0);
    assert_eq!(
        server.requests(|request| request.target == "/mcp" && request.header("authorization").is_empty()).len(),
        0
    );
}

#[tokio::test]
async fn the_trouble_of_the_authorization_server_is_named_and_passes() {
    let (server, ledger) = protected(3600).await;
    let (_bus, wrong) = serve(&server.url(), &CLIENT.replace("of-the-mesh", "mistyped")).await;
    assert_says(
        start_error(&wrong, "desk").await,
        &["invalid_client: Basic ***", "other client credentials", "mesh-tools login desk"],
    );
    wrong.await_entry("desk", "has been tried again", |entry| entry["launches"].as_u64() > Some(2)).await;
    assert_eq!(server.requests(|request| request.target == "/token").len(), 3, "one for each place of the secret");

    let (_bus, node) = serve(&server.url(), CLIENT).await;
    *ledger.lock().unwrap() = Ledger { is_down: true, ..Ledger::default() };
    assert_says(
        node.call("desk.echo", json!({})).await.failure("unavailable"),
        &["needs a token", "503", "Maintenance"],
    );

    ledger.lock().unwrap().is_down = false;
    eventually("it is served again", async || node.call("desk.echo", json!({})).await.kind().is_none()).await;
    assert_eq!(node.entry("desk").await["launches"], 1);
}

#[tokio::test]
async fn a_scope_that_is_denied_is_asked_for_once_and_holds_up_no_renewal() {
    let (server, ledger) = protected(3600).await;
    let (_bus, node) = serve(&server.url(), CLIENT).await;

    for words in ["invalid_scope", "needs scopes that the client is not given: admin"] {
        assert_says(node.call("desk.echo", json!({"admin": true})).await.failure("unavailable"), &[words]);
    }
    ledger.lock().unwrap().valid.clear();
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(server.requests(|request| request.target == "/token").len(), 3);
}
