//! What one client, or one caller, may hold of the gateway.

use super::client::Client;
use super::team::Team;
use super::tls::{certificate, with_tls};
use crate::gateway::{assert_fails, said};
use crate::{assert_says, site};
use mesh_testkit::{eventually, json, module, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Connects, and writes this much.
async fn dial(team: &Team, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut connection = TcpStream::connect(team.url.split('/').nth(2).unwrap()).await.unwrap();
    connection.write_all(bytes.as_ref()).await.unwrap();
    connection
}

/// All that comes until the gateway closes the connection.
async fn rest(mut connection: TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = soon("the gateway closes the connection", connection.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A request in the client's session, whose body is said to have `missing` more bytes.
fn post(client: &Client, body: &str, missing: usize) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nMcp-Session-Id: {}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        client.token,
        client.session.as_deref().unwrap(),
        body.len() + missing
    )
}

const PING: &str = r#"{"id":1,"method":"ping"}"#;

#[tokio::test]
async fn a_connection_is_closed_if_its_headers_or_its_body_are_slow() {
    let team = Team::start("limits = { header_timeout = '1s', body_timeout = '1s', idle_timeout = '10m' }").await;
    let ann = team.member("ann").await;
    let mut stream = ann.listen().await;

    let silent = dial(&team, "").await;
    let slow_body = dial(&team, post(&ann, "{", 100)).await;
    let mut dripping = dial(&team, post(&ann, PING, 0)).await;
    dripping.read_u8().await.unwrap();
    dripping.write_all(b"POST /mcp HTTP/1.1\r\nLong: ").await.unwrap();
    eventually("headers that keep coming are cut off", async || dripping.write_all(b"a").await.is_err()).await;

    assert_eq!(rest(silent).await, "");
    assert_says(rest(slow_body).await, &["408", "must arrive within 1s"]);
    assert_says(
        rest(dial(&team, format!("GET /mcp HTTP/1.1\r\nA: {}", "a".repeat(131_072 - 22))).await).await,
        &["431"],
    );

    // A stream that is merely quiet has outlived all that.
    ann.end().await;
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn an_idle_connection_and_a_stalled_handshake_are_closed() {
    let team = Team::start("limits = { header_timeout = '10m', idle_timeout = '1s' }").await;
    let ann = team.member("ann").await;
    assert_says(rest(dial(&team, post(&ann, PING, 0)).await).await, &["200 OK"]);

    let site = site();
    certificate(&site, "served").await;
    let team = Team::at(&site, &(with_tls("served.pem", "served.key") + "limits.header_timeout = '1s'")).await;
    assert_eq!(rest(dial(&team, [0x16, 3, 1]).await).await, "");
}

#[tokio::test]
async fn a_reader_that_stalls_loses_its_connection() {
    let team = Team::start(&format!("limits.write_timeout = '1s'\n{}", module("shop", &[], ""))).await;
    let ann = team.member("ann").await;
    let call =
        json!({"id": 1, "method": "tools/call", "params": {"name": "shop__big", "arguments": {"bytes": 12_000_000}}});

    let mut stalled = dial(&team, post(&ann, &call.to_string(), 0)).await;
    stalled.read_u8().await.unwrap();
    eventually("the connection is closed", async || stalled.write_all(b"\r\n").await.is_err()).await;
    assert!(rest(stalled).await.len() < 12_000_000);
}

#[tokio::test]
async fn silent_strangers_lock_no_caller_out_and_push_out_no_stream() {
    let team = Team::start("limits = { connections = 8, header_timeout = '10m' }").await;
    let ann = team.member("ann").await;
    let mut stream = ann.listen().await;

    let mut strangers = Vec::new();
    for _ in 0..40 {
        strangers.push(dial(&team, "POST /mcp").await);
    }
    assert_eq!(ann.status().await, 200);
    for stranger in strangers.drain(..32) {
        assert_eq!(rest(stranger).await, "");
    }

    ann.end().await;
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_new_connection_takes_the_place_of_an_idle_one_and_not_of_another_that_is_new() {
    let team = Team::start("limits = { connections = 16, header_timeout = '10m' }").await;
    let ann = team.member("ann").await;
    let mut idle = Vec::new();
    for _ in 0..16 {
        idle.push(dial(&team, post(&ann, PING, 0)).await);
        idle.last_mut().unwrap().read_u8().await.unwrap();
    }

    let mut new = [dial(&team, "").await, dial(&team, "").await];
    assert_eq!(ann.status().await, 200);
    for connection in &mut new {
        connection.write_all(post(&ann, PING, 0).as_bytes()).await.unwrap();
        assert_eq!(connection.read_u8().await.unwrap(), b'H');
    }
    assert_says(rest(idle.remove(0)).await, &["200 OK"]);
}

#[tokio::test]
async fn one_callers_unfinished_bodies_hold_a_bounded_amount_of_memory() {
    let team = Team::start("").await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);
    let padded = format!("{PING}{}", " ".repeat(15 << 20));
    let is_taken = async |client: &Client| {
        let response = client.request(reqwest::Method::POST).body(padded.clone()).send().await;
        response.is_ok_and(|response| response.status() == 200)
    };

    let mut unfinished = Vec::new();
    while is_taken(&ann).await {
        assert!(unfinished.len() < 12, "they have no limit");
        let mut connection = dial(&team, "").await;
        // This may be the one that is refused.
        let _ = connection.write_all(post(&ann, &padded, 1).as_bytes()).await;
        unfinished.push(connection);
    }
    assert_eq!((ann.status().await, is_taken(&bob).await), (200, true));

    unfinished.clear();
    eventually("it is taken again", async || is_taken(&ann).await).await;
}

#[tokio::test]
async fn one_caller_cannot_hold_every_connection() {
    let team = Team::start("limits.connections = 8").await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);

    let mut streams = Vec::new();
    for _ in 0..4 {
        streams.push(ann.listen().await);
    }
    let (status, why) = ann.knock().await;
    assert_eq!((status, why.as_str()), (429, "busy: this caller already has 4 requests open"));
    assert_eq!(bob.status().await, 200);

    streams.pop();
    eventually("she is let in again", async || ann.status().await == 200).await;
}

#[tokio::test]
async fn a_callers_new_sessions_end_its_own_and_nobody_elses() {
    let team = Team::start("limits = { sessions = 4, sessions_per_caller = 3 }").await;
    let (bob, first) = (team.member("bob").await, team.member("ann").await);

    let mut anns = Vec::new();
    for _ in 0..8 {
        anns.push(Client::open(&team.url, &first.token).await);
    }
    assert_eq!((first.status().await, anns[4].status().await, anns[5].status().await), (404, 404, 200));

    // The gateway is full now, and Bob's is the oldest.
    team.member("eve").await;
    assert_eq!((bob.status().await, anns[6].status().await), (200, 404));
}

#[tokio::test]
async fn one_caller_cannot_use_up_the_calls_or_the_listeners() {
    let limits = "limits = { calls = 8, listeners = 4 }";
    let team = Team::start(&format!("{limits}\n{}", module("shop", &[], "call_timeout = '10m'"))).await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);

    let _held = [(); 2].map(|()| ann.begin("shop__hold", json!({})));
    team.node.journal("shop").await_calls("hold", 2).await;
    assert_fails(&ann.call("shop__who", json!({})).await, &["busy: this caller already has 2 unanswered calls"]);
    assert_eq!(said(&bob.call("shop__who", json!({})).await)["tool"], "who");

    let _listening = ann.listen().await;
    let refused = ann.ask("subscriptions/listen", json!({})).await;
    assert_says(refused.to_string(), &["busy: this caller already has 1 listeners"]);
    bob.listen().await;
}
