//! Every way that a request to a remote server can fail: its kind, its cause, and that it is sent only once.

use super::mock::{Mock, Request, Response, event, json_body, status, stream};
use super::{desk, serve, start_error};
use crate::{assert_says, mesh, site};
use mesh_testkit::{Bus, Port, Value, json};

const PAGE: &str = "<!DOCTYPE html><html><head><TITLE>Try\nlater</TITLE></head><body>…</body></html>";

fn about_session(request: &Request) -> Value {
    json!({"jsonrpc": "2.0", "id": request.body["id"], "error": {"code": -32000, "message": "Session not found: the shop's"}})
}

#[tokio::test]
async fn a_call_that_fails_is_sent_once_and_told_why() {
    let server = Mock::start(|request| {
        let error = |id| json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32603, "message": "no luck"}});
        match request.arguments()["case"].as_str()? {
            "hang up" => Some(Response::HangUp),
            "cut stream" => stream(&["data: {\"jsonrpc\":".into()]).1,
            "proxy" => status(502, &["Content-Type: text/html"], PAGE),
            "portal" => status(200, &["Content-Type: text/html"], PAGE),
            "overloaded" => status(503, &["Retry-After: 3"], "upstream reset"),
            "accepted" => status(202, &[], ""),
            "wrong id" => json_body(200, &json!({"jsonrpc": "2.0", "id": 0, "result": {}})),
            "large body" => json_body(200, &request.answer("x".repeat(5000).into())),
            "large event" => stream(&["id: 1\n\n".into(), event(&request.answer("x".repeat(5000).into()))]).1,
            "see other" => status(303, &["Location: /result"], ""),
            "slow handler" => status(408, &[], ""),
            "huge 404" => status(404, &[], &"x".repeat(2 << 20)),
            "own 400" => json_body(400, &about_session(request)),
            "own 404" => json_body(404, &about_session(request)),
            "limited" => status(429, &["Retry-After: 7"], "slow down"),
            "forbidden" => json_body(403, &json!({"message": "not your desk"})),
            "stopping" => json_body(503, &error(request.body["id"].clone())),
            "own error" => json_body(500, &error(request.body["id"].clone())),
            "bad request" => json_body(400, &error(json!(null))),
            "no json" => status(200, &[], &format!(r#"{{"jsonrpc":"2.0","id":{},"result":NaN}}"#, request.body["id"])),
            other => panic!("{other}"),
        }
    })
    .await;
    let (_bus, node) = serve(&server.url(), "max_message = '4KiB'").await;

    let cases = [
        ("hang up", "exited", "did not answer: connection closed"),
        ("cut stream", "exited", "ended its stream before it answered"),
        (
            "proxy",
            "exited",
            "502 Bad Gateway with an HTML page, as from a proxy or a login screen, titled \"Try later\"",
        ),
        ("portal", "exited", "200 OK with an HTML page"),
        ("overloaded", "exited", "503 Service Unavailable (Retry-After: 3s): upstream reset"),
        ("accepted", "exited", "202 Accepted with no JSON-RPC response"),
        ("wrong id", "exited", "200 OK with no JSON-RPC response"),
        ("large body", "exited", "larger than max_message (4.0 KiB)"),
        ("large event", "exited", "larger than max_message (4.0 KiB)"),
        ("see other", "exited", "303 See Other"),
        ("slow handler", "exited", "408 Request Timeout"),
        ("huge 404", "exited", "404 Not Found with a body that is cut off or too large"),
        ("own 400", "tool_error", "the shop's"),
        ("own 404", "tool_error", "the shop's"),
        ("limited", "busy", "429 Too Many Requests (Retry-After: 7s): slow down"),
        ("forbidden", "unavailable", "403 Forbidden: not your desk"),
        ("stopping", "unavailable", "503 Service Unavailable: no luck"),
        ("own error", "tool_error", "no luck"),
        ("bad request", "tool_error", "no luck"),
        ("no json", "tool_error", "no JSON"),
    ];
    for (case, kind, words) in cases {
        // The call before it leaves a connection to use again, which is when HTTP clients like to repeat a request.
        node.call("desk.echo", json!({})).await.ok();
        let reply = node.call("desk.echo", json!({"case": case})).await;

        assert_says(reply.failure(kind), &[words]);
        assert_eq!(reply.header("Mesh-Retry-After-Ms"), (case == "limited").then_some("7000"));
        assert_eq!(server.requests(|request| request.arguments()["case"] == case).len(), 1, "{case}");
    }
    assert_eq!(node.entry("desk").await["launches"], 1);
}

#[tokio::test]
async fn a_server_that_cannot_be_greeted_names_the_cause() {
    let server = Mock::start(|request| match request.target.as_str() {
        "/page" => status(200, &["Content-Type: text/html"], PAGE),
        "/limited" => status(429, &["Retry-After: 120"], ""),
        "/guarded" => status(401, &[], "bad key"),
        "/round" => status(307, &["Location: /round"], ""),
        _ => status(404, &[], "nothing here"),
    })
    .await;
    let (closed, origin) = (Port::free(), server.origin());

    // No resolver is asked for a name with so long a label.
    let cases = [
        ("dns", format!("http://{}.invalid/mcp", "a".repeat(70)), "cannot be reached: the DNS lookup failed"),
        (
            "refused",
            format!("http://127.0.0.1:{}/mcp", closed.number()),
            "cannot be reached: the connection was refused",
        ),
        ("page", format!("{origin}/page"), "with an HTML page"),
        ("limited", format!("{origin}/limited"), "429 Too Many Requests (Retry-After: 120s)"),
        ("guarded", format!("{origin}/guarded"), "401 Unauthorized: bad key"),
        ("round", format!("{origin}/round"), "redirected the request more than 5 times"),
        ("missing", format!("{origin}/missing"), "404 Not Found: nothing here"),
    ];
    let tables = cases.iter().map(|(name, url, _)| format!("[modules.{name}]\nurl = '{url}'\n"));
    let (_bus, node) = mesh(&tables.collect::<String>()).await;

    for (name, _, words) in cases {
        assert_says(start_error(&node, name).await, &[&format!("{name}'s server at http://"), words]);
        assert_says(node.call(&format!("{name}.echo"), json!({})).await.failure("unavailable"), &[words]);
    }
    node.await_entry("missing", "has been tried again", |entry| entry["launches"].as_u64() > Some(2)).await;
    assert_eq!(node.entry("limited").await["launches"], 1);
}

#[tokio::test]
async fn a_redirect_is_followed_within_the_origin_and_to_no_other() {
    let elsewhere = Mock::start(|_| None).await;
    let away = format!("Location: {}", elsewhere.url());
    let server = Mock::start(move |request| match request.target.as_str() {
        "/mcp" => status(307, &["Location: /mcp/"], ""),
        _ if request.arguments()["away"] == true => status(307, &[&away], ""),
        _ => None,
    })
    .await;
    let (_bus, node) = serve(&server.url(), "headers = { X-Api-Key = 'key-of-the-desk' }").await;

    node.call("desk.echo", json!({})).await.ok();
    let calls = server.calls();
    assert_eq!((calls.len(), &*calls[0].target, calls[0].header("x-api-key")), (1, "/mcp/", "key-of-the-desk"));

    let cause = node.call("desk.echo", json!({"away": true})).await.failure("unavailable");
    assert_says(cause, &["307", &elsewhere.origin(), "another origin"]);
    assert_eq!(elsewhere.requests(|_| true).len(), 0);
}

#[tokio::test]
async fn an_sse_endpoint_at_another_origin_is_refused() {
    let elsewhere = Mock::start(|_| None).await;
    let endpoint = format!("event: endpoint\ndata: {}\n\n", elsewhere.url());
    let server = Mock::start(move |_| stream(std::slice::from_ref(&endpoint)).1).await;
    let (_bus, node) = serve(&server.url(), "transport = 'sse'").await;

    assert_says(start_error(&node, "desk").await, &["endpoint at another origin"]);
    assert_eq!(elsewhere.requests(|_| true).len(), 0);
}

#[tokio::test]
async fn secrets_in_the_url_and_the_headers_are_masked_everywhere() {
    let server = Mock::start(|request| {
        let headers = ["authorization", "x-key", "x-team"].map(|name| request.header(name)).join(" ");
        let quoted = format!("{} {headers} pass-word", request.target);
        let log =
            json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": quoted}});
        let failed = request.response(json!({"isError": true, "content": [{"type": "text", "text": quoted}]}));

        match request.arguments()["case"].as_str() {
            Some("http") => status(500, &[], &quoted),
            Some("tool") => stream(&[event(&log), event(&failed)]).1,
            _ if request.target.starts_with("/down") => status(502, &[], &quoted),
            _ => None,
        }
    })
    .await;

    let bus = Bus::start().await;
    let site = site().on(&bus).env("TEAM", "team-of-nine");
    site.write("key", "\u{feff}key-in-a-file\r\n");
    let address = server.origin().replace("//", "//ann:pass%2Dword@");
    let keys = "headers = { X-Key = '${file:key}', X-Team = '${TEAM}' }";
    let up = desk(&format!("{address}/s/0123456789abcdef0123/mcp?token=in-query"), keys);
    let down = desk(&format!("{address}/down?token=in-query"), keys).replace("desk", "down");
    let node = site.serve(&format!("[audit]\nfile = 'audit.jsonl'\n{up}{down}")).await;

    let mut shown = vec![
        node.call("desk.echo", json!({"case": "http"})).await.failure("exited"),
        node.call("desk.echo", json!({"case": "tool"})).await.failure("tool_error"),
        start_error(&node, "down").await,
    ];
    assert!(shown.iter().all(|text| text.contains("token=*** Basic *** *** *** ***")), "{shown:#?}");
    assert_eq!(server.calls()[0].header("authorization"), "Basic YW5uOnBhc3Mtd29yZA==");
    assert_eq!(server.calls()[0].header("x-key"), "key-in-a-file");

    for command in [&["status", "--json"][..], &["logs", "desk"], &["ls", "desk"], &["check", "-c", "mesh.toml"]] {
        shown.push(format!("{:?}", site.cli(command).await));
    }
    shown.extend([node.catalogue().await.to_string(), node.stop().await.stderr]);
    shown.push(std::fs::read_to_string(site.path("audit.jsonl")).unwrap());
    for secret in ["0123456789abcdef0123", "in-query", "YW5uOnBhc3M", "pass-word", "key-in-a-file", "team-of-nine"] {
        assert!(!shown.concat().contains(secret), "{secret} is in {shown:#?}");
    }
}

#[tokio::test]
async fn the_proxy_variables_apply() {
    let (proxy, direct, closed) = (Mock::start(|_| None).await, Mock::start(|_| None).await, Port::free());
    let bus = Bus::start().await;
    let site = site().on(&bus).env("http_proxy", proxy.origin()).env("NO_PROXY", "127.0.0.1");
    let site = site.env("HTTPS_PROXY", format!("http://ann:proxy-password@127.0.0.1:{}", closed.number()));

    let urls = [("far", "http://desk.test/mcp"), ("near", &direct.url()), ("secure", "https://desk.test/mcp")];
    let node = site.serve(&urls.map(|(name, url)| format!("[modules.{name}]\nurl = '{url}'\n")).concat()).await;
    node.call("far.echo", json!({})).await.ok();
    node.call("near.echo", json!({})).await.ok();

    assert_eq!(proxy.calls().iter().map(|call| &call.target).collect::<Vec<_>>(), ["http://desk.test/mcp"]);
    assert_eq!(direct.calls().len(), 1);
    let cause = start_error(&node, "secure").await;
    assert_says(&cause, &[&format!("through the proxy http://127.0.0.1:{}", closed.number()), "refused"]);
    assert!(!cause.contains("proxy-password"), "{cause}");
}
