//! Access tokens from a client's own credentials.

use super::mock::{Mock, Request, json_body, status};
use super::{serve, start_error};
use crate::assert_says;
use crate::team::call_as;
use futures_util::future::join_all;
use mesh_testkit::{eventually, json};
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
            "/token" if request.header("authorization") != BASIC => json_body(401, &json!({"error": "invalid_client"})),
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
    let (server, _) = protected(3600).await;
    let (_bus, node) = serve(&server.url(), CLIENT).await;

    let cause = node.call("desk.echo", json!({"refuse": true})).await.failure("unavailable");
    assert_says(cause, &["refuses the tokens that the client is given", "401"]);
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn the_trouble_of_the_authorization_server_is_named_and_passes() {
    let (server, ledger) = protected(3600).await;
    let (_bus, wrong) = serve(&server.url(), &CLIENT.replace("of-the-mesh", "mistyped")).await;
    assert_says(
        start_error(&wrong, "desk").await,
        &["invalid_client", "other client credentials", "mesh-tools login desk"],
    );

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
