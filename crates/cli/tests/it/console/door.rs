//! Who the console lets in, what it refuses, and what it does with no browser's help.

use super::{Console, markup};
use crate::privilege_roles::{acting_as, every_feature, guarded};
use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{Signal, eventually, module};
use std::io::{Read, Write};

/// Speaks plain HTTP to a console.
struct Visitor {
    host: String,
    cookie: String,
}

impl Visitor {
    fn stranger(console: &Console) -> Self {
        Self { host: console.url.split('/').nth(2).unwrap().to_owned(), cookie: String::new() }
    }

    fn enter(console: &Console) -> Self {
        let mut visitor = Self::stranger(console);
        let response = visitor.get(entry_path(console));
        visitor.cookie = header(&response, "set-cookie").split(';').next().unwrap().to_owned();
        visitor
    }

    /// `headers` replace the usual ones of the same name, and an empty value leaves one out.
    fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> String {
        let (origin, length) = (format!("http://{}", self.host), body.len().to_string());
        let usual = [("Host", &*self.host), ("Origin", &origin), ("Cookie", &self.cookie), ("Content-Length", &length)];
        let kept = usual.into_iter().filter(|(name, _)| headers.iter().all(|(other, _)| other != name));

        let mut request = format!("{line} HTTP/1.0\r\n");
        for (name, value) in kept.chain(headers.iter().copied()).filter(|(_, value)| !value.is_empty()) {
            request += &format!("{name}: {value}\r\n");
        }
        let (mut stream, mut response) = (std::net::TcpStream::connect(&self.host).unwrap(), String::new());
        write!(stream, "{request}\r\n{body}").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn get(&self, path: &str) -> String {
        self.send(&format!("GET {path}"), &[], "")
    }

    fn post(&self, path: &str, form: &str) -> String {
        self.send(&format!("POST {path}"), &[], form)
    }

    async fn await_page(&self, path: &str, text: &str) -> String {
        eventually(text, async || self.get(path).contains(text)).await;
        self.get(path)
    }

    /// Submits a form, and waits until the page that follows has this text.
    async fn submit(&self, path: &str, form: &str, text: &str) -> String {
        self.await_page(header(&self.post(path, form), "location"), text).await
    }
}

fn entry_path(console: &Console) -> &str {
    &console.url[console.url.find("/?token=").unwrap()..]
}

fn status(response: &str) -> &str {
    response.split(' ').nth(1).unwrap()
}

#[track_caller]
fn header<'a>(response: &'a str, name: &str) -> &'a str {
    let value = response.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    value.unwrap_or_else(|| panic!("no {name} in {response}"))
}

#[tokio::test]
async fn the_token_lets_one_browser_in_once_and_a_stranger_learns_nothing() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let stranger = Visitor::stranger(&console);
    for path in ["/", "/?token=", "/?token=guess", "/modules/shop", "/modules/missing", "/calls"] {
        let response = stranger.get(path);
        assert!(status(&response) == "401" && !response.contains("shop"), "{response}");
    }
    assert_eq!(status(&stranger.post("/modules/shop/tool?name=who", "")), "401");
    assert_eq!(status(&stranger.send(&format!("HEAD {}", entry_path(&console)), &[], "")), "401");

    let visitor = Visitor::enter(&console);
    let page = visitor.await_page("/", "/modules/shop").await;
    assert_says(header(&page, "content-security-policy"), &["default-src 'none'", "frame-ancestors 'none'"]);
    assert!(!header(&page, "content-security-policy").contains("unsafe"));

    assert_eq!(status(&stranger.get(entry_path(&console))), "401");
    assert_eq!(header(&visitor.get(entry_path(&console)), "location"), "/");
    let token = entry_path(&console).strip_prefix("/?token=").unwrap();
    let forged = format!("{}={token}", visitor.cookie.split('=').next().unwrap());
    assert_eq!(status(&stranger.send("GET /", &[("Cookie", &forged)], "")), "401");
    assert!(!console.running.log().contains(token) && node.journal("shop").calls("who").is_empty());
}

#[tokio::test]
async fn another_site_gets_nothing_done_through_the_users_browser() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let rebound = Visitor::stranger(&console).send(&format!("GET {}", entry_path(&console)), &[("Host", "a.test")], "");
    assert_eq!(status(&rebound), "403");
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "/modules/shop").await;

    let foreign: [&[(&str, &str)]; 6] = [
        &[("Host", "a.test"), ("Origin", "http://a.test")],
        &[("Origin", "http://a.test")],
        &[("Origin", "http://127.0.0.1:1")],
        &[("Origin", "null")],
        &[("Origin", "")],
        &[("Sec-Fetch-Site", "same-site"), ("Sec-Fetch-Dest", "iframe")],
    ];
    for headers in foreign {
        assert_eq!(status(&visitor.send("POST /modules/shop/tool?name=who", headers, "")), "403", "{headers:?}");
    }
    assert!(node.journal("shop").calls("who").is_empty());

    // As through an SSH tunnel, whose port is another.
    let tunnel = [("Host", "localhost:9"), ("Origin", "http://localhost:9")];
    assert_eq!(status(&visitor.send("POST /modules/shop/tool?name=who", &tunnel, "")), "303");
    node.journal("shop").await_calls("who", 1).await;
}

#[tokio::test]
async fn a_read_only_console_refuses_every_action_that_is_sent_to_it_anyway() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &["--read-only"]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "/modules/shop").await;

    for path in ["/modules/shop/tool?name=who", "/modules/shop/restart", "/modules/shop/rollback", "/letters"] {
        assert_says(visitor.post(path, ""), &[" 403 ", "read-only"]);
    }
    assert!(node.journal("shop").calls("who").is_empty());
    assert_eq!(node.entry("shop").await["launches"], 1);
}

#[tokio::test]
async fn it_has_the_rights_of_its_user_and_says_what_they_leave_out() {
    let (bus, node) = guarded(&every_feature("")).await;
    let (caller, operator) = (acting_as(&bus, "caller"), acting_as(&bus, "operator"));

    let console = Console::start(&caller, &[]).await;
    let visitor = Visitor::enter(&console);
    assert_says(visitor.await_page("/", "may not operate the nodes").await, &["/modules/shop"]);
    assert!(!visitor.get("/modules/shop").contains("Restart"));
    visitor.submit("/modules/shop/tool?name=who", "", "&quot;pid&quot;").await;
    visitor.submit("/modules/shop/restart", "", "shop was not restarted on alpha").await;
    assert_eq!(node.entry("shop").await["launches"], 1);

    let console = Console::start(&operator, &[]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/calls", "shop.who").await;
    visitor.submit("/modules/shop/restart", "", "restarted shop on alpha").await;
}

#[tokio::test]
async fn it_calls_under_its_name_and_the_command_to_copy_has_no_password() {
    let (bus, _node) = mesh(&module("shop", &[], "access = [{ callers = ['ann'], tools = ['who'] }]")).await;
    let (home, url) = (site(), bus.url().replace("//", "//someone:hunter2@"));

    let console = Console::start(&home, &["--bus", &url, "--as", "ann"]).await;
    let visitor = Visitor::enter(&console);
    assert!(!visitor.await_page("/modules/shop", "name=who").await.contains("name=echo"));
    let page = visitor.submit("/modules/shop/tool?name=who", "", "mesh/caller&quot;: &quot;ann").await;
    assert_says(&page, &[&format!("mesh-tools call --bus {} --as ann shop.who", bus.url())]);
    assert!(!page.contains("hunter2"));

    let console = Console::start(&home, &["--bus", &url]).await;
    Visitor::enter(&console).await_page("/modules/shop", "--as NAME").await;
}

#[tokio::test]
async fn a_tool_that_must_be_a_task_is_called_as_one() {
    let tools = r#"{"tools":[{"name":"task","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}"#;
    let (_bus, node) = shop(&["--library", "--list", tools], "").await;
    let console = Console::start(&node.site, &[]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "/modules/shop").await;

    let pid = node.bundle("shop").await.pid();
    let done = "mode=json&json=%7B%22done%22:true%7D";
    visitor.submit("/modules/shop/tool?name=task", done, &format!("<pre>{pid}</pre>")).await;

    visitor.post("/modules/shop/tool?name=task", "");
    node.journal("shop").await_received("tasks/result", 2).await;
    visitor.submit("/cancel", "job=2", "cancelled").await;
    node.journal("shop").await_received("tasks/cancel", 1).await;
}

#[tokio::test]
async fn a_double_click_makes_one_call_and_a_second_visit_another() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let (visitor, path) = (Visitor::enter(&console), "/modules/shop/tool?name=who");
    let ticket =
        |page: String| page.split(r#"name="ticket" value=""#).nth(1).unwrap().split('"').next().unwrap().to_owned();

    let form = format!("ticket={}", ticket(visitor.await_page(path, "ticket").await));
    visitor.post(path, &form);
    let page = visitor.submit(path, &form, "&quot;pid&quot;").await;
    assert_eq!(node.journal("shop").calls("who").len(), 1);

    visitor.submit(path, &format!("ticket={}", ticket(page)), "&quot;pid&quot;").await;
    assert_eq!(node.journal("shop").calls("who").len(), 2);
}

#[tokio::test]
async fn listing_resources_launches_no_idle_copy() {
    let (bus, alpha) = shop(&["--library"], "idle_timeout = '10ms'").await;
    let _beta = site().on(&bus).named("beta").serve(&module("shop", &["--library"], "")).await;
    alpha.await_state("shop", "idle").await;
    let console = Console::start(&alpha.site, &[]).await;
    let visitor = Visitor::enter(&console);

    for _ in 0..5 {
        visitor.await_page("/modules/shop/library", "note://a").await;
    }
    assert_eq!(alpha.entry("shop").await["launches"], 1);
}

#[tokio::test]
async fn calls_under_way_are_limited_and_are_cancelled_when_the_console_stops() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "/modules/shop").await;

    let hold = || visitor.post("/modules/shop/tool?name=hold", "mode=json&json=%7B%22key%22:%22never%22%7D");
    for _ in 0..16 {
        assert_eq!(status(&hold()), "303");
    }
    assert_says(hold(), &[" 429 ", "16 calls and changes are under way"]);
    node.journal("shop").await_calls("hold", 16).await;

    console.running.end(Signal::TERM).await.ok();
    node.journal("shop").await_received("notifications/cancelled", 16).await;
}

#[tokio::test]
async fn it_waits_for_a_private_bus_and_finds_it_again_after_a_restart() {
    let home = site();
    let console = Console::start(&home, &[]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "The bus is lost").await;

    for _ in 0..2 {
        let serve = home.spawn(&["serve", "--config", &home.configure(&markup())]);
        visitor.await_page("/modules/markup", "name=draw").await;
        serve.end(Signal::TERM).await.ok();
        visitor.await_page("/", "The bus is lost").await;
    }
}

#[tokio::test]
async fn a_bus_that_has_stopped_answering_is_not_blamed_on_the_nodes() {
    let (bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let visitor = Visitor::enter(&console);
    visitor.await_page("/", "Nothing is wrong").await;

    bus.process().freeze().await;
    visitor.await_page("/", "The bus is lost").await;
    bus.process().thaw();
    visitor.await_page("/", "Nothing is wrong").await;
}

#[tokio::test]
async fn an_address_in_use_and_a_bad_setting_are_named() {
    let (_bus, node) = shop(&[], "").await;
    let console = Console::start(&node.site, &[]).await;
    let taken = Visitor::stranger(&console).host;
    assert_says(node.site.cli(&["console", "--listen", &taken]).await.failed(1), &["cannot listen on", &taken]);
    assert_says(node.site.cli(&["console", "--config", "missing.toml"]).await.failed(2), &["missing.toml"]);
}
