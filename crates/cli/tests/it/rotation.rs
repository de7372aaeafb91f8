//! Credentials and certificates that are replaced under a running node.

use crate::durable::STREAM;
use crate::gateway_http::{call, exchange, open, session_of};
use crate::observing::get;
use crate::privilege_bus::{certify, issue, jwt};
use crate::stalled_files::{mend, stall};
use crate::{assert_says, site};
use mesh_testkit::{Bus, BusOptions, Port, Running, Signal, Site, eventually, json, module};
use nkeys::KeyPair;

const NODE: &str = "mesh-tools node alpha";
const TLS: &str = "tls = { ca = 'ca.pem', cert = 'node.pem', key = 'node.key' }";

/// An operator with one account, whose users it can revoke.
struct Authority {
    operator: KeyPair,
    system: KeyPair,
    account: KeyPair,
    /// Public keys.
    issued: Vec<String>,
    revoked: Vec<String>,
}

impl Authority {
    fn new() -> Self {
        let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
        Self { operator: KeyPair::new_operator(), system, account, issued: Vec::new(), revoked: Vec::new() }
    }

    /// Writes these files for new users, and revokes all earlier ones.
    fn rotate(&mut self, site: &Site, files: &[&str]) {
        self.revoked.append(&mut self.issued);
        for file in files {
            let seed = issue(site, file, &self.account, json!({}));
            self.issued.push(KeyPair::from_seed(&seed).unwrap().public_key());
        }
    }

    fn server_config(&self) -> String {
        let Self { operator, system, account, .. } = self;
        let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1});
        let revocations: serde_json::Map<_, _> = self.revoked.iter().map(|user| (user.clone(), json!(2))).collect();
        let claims = json!({"type": "account", "limits": limits, "revocations": revocations});
        let known = json!({
            account.public_key(): jwt(operator, account, claims),
            system.public_key(): jwt(operator, system, json!({"type": "account"})),
        });

        let own = jwt(operator, operator, json!({"type": "operator"}));
        let system = system.public_key();
        format!("operator: {own:?}\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload: {known:#}\n")
    }

    async fn start_bus(&self) -> Bus {
        BusOptions { config: self.server_config(), jetstream: true, old: false }.start().await
    }

    async fn resume(&self, bus: &mut Bus) {
        bus.reconfigure(self.server_config());
        bus.resume().await;
    }
}

/// `keys` are those of `[bus]`, and `rest` comes before that table.
fn start(site: &Site, bus: &Bus, keys: &str, rest: &str) -> Running {
    let file = site.configure(&format!("{rest}\n[bus]\nurl = '{}'\n{keys}", bus.url()));
    site.spawn(&["serve", "--config", &file])
}

async fn serve(site: &Site, bus: &Bus, keys: &str, rest: &str) -> Running {
    let serve = start(site, bus, keys, rest);
    serve.await_log("node alpha is ready").await;
    serve
}

/// Waits until a command, with the files as they are now, prints `text`.
async fn await_output(site: &Site, command: &str, text: &str) {
    let words: Vec<_> = command.split(' ').chain(["--config", "mesh.toml"]).collect();
    eventually(&format!("{command} prints {text}"), async || site.cli(&words).await.stdout.contains(text)).await;
}

async fn await_event_accepted(site: &Site, module: &str) {
    await_output(site, &format!("call {module}.publish event=made --json"), r#""result":{}"#).await;
}

/// A node with every kind of connection: for calls, streams, the audit log, a module and the gateway.
fn every_connection() -> String {
    let shop = module("shop", &[], "bus.creds = 'shop.creds'");
    let bank = module("bank", &[], "on = [{ event = 'shop.made', tool = 'who' }]");
    [STREAM, "audit.stream = 'MESH_AUDIT'\ngateway.listen = '127.0.0.1:0'\n", &shop, &bank].concat()
}

async fn assert_every_connection_works(site: &Site, serve: &Running) {
    let reactions = site.journal("bank").calls("who").len();
    await_event_accepted(site, "shop").await;
    site.journal("bank").await_calls("who", reactions + 1).await;

    let line = serve.await_log("MCP is on ").await;
    let url = line.rsplit(' ').next().unwrap();
    let opened = open(url, &[]).await;
    let echo = call(2, "echo", json!({"came": "back"}), json!({}));
    let answers = async || exchange("POST", url, &[session_of(&opened)], &echo).await.contains("back");
    eventually("the gateway calls", answers).await;

    let mark = format!("mark{reactions}");
    site.cli(&["call", &format!("shop.{mark}"), "--config", "mesh.toml"]).await.failed(1);
    await_output(site, "audit", &mark).await;
}

#[tokio::test]
async fn every_connection_comes_back_with_new_creds_when_the_old_are_revoked() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds", "shop.creds"]);
    let mut bus = authority.start_bus().await;
    let serve = serve(&site, &bus, "creds = 'node.creds'", &every_connection()).await;
    assert_every_connection_works(&site, &serve).await;
    std::fs::copy(site.path("node.creds"), site.path("old.creds")).unwrap();

    authority.rotate(&site, &["node.creds", "shop.creds"]);
    bus.kill().await;
    authority.resume(&mut bus).await;

    assert_every_connection_works(&site, &serve).await;
    let with_old = site.env("MESH_TOOLS_BUS__CREDS", "old.creds").cli(&["ls", "--config", "mesh.toml"]).await;
    assert_says(with_old.failed(1), &["authorization violation"]);
}

#[tokio::test]
async fn creds_that_are_missing_half_written_or_stalled_are_logged_once_and_read_again() {
    let (site, mut authority, port) = (site(), Authority::new(), Port::free());
    authority.rotate(&site, &["node.creds"]);
    let mut bus = authority.start_bus().await;
    let rest = format!("http.listen = '127.0.0.1:{}'\n{}", port.number(), module("shop", &[], ""));
    let serve = serve(&site, &bus, "creds = 'node.creds'", &rest).await;

    authority.rotate(&site, &["next.creds"]);
    let next = std::fs::read_to_string(site.path("next.creds")).unwrap();
    std::fs::remove_file(site.path("node.creds")).unwrap();
    bus.kill().await;
    authority.resume(&mut bus).await;
    let await_attempts = async |cause: &str| {
        assert_says(serve.await_log(cause).await, &[NODE, "node.creds"]);
        let attempts = || bus.server().log().matches("authentication error").count();
        let so_far = attempts();
        eventually("it goes on trying", async || attempts() >= so_far + 3).await;
        assert_eq!(serve.log().matches(cause).count(), 1, "{}", serve.log());
    };
    await_attempts("No such file").await;

    mend(&site, "node.creds", &next[..next.len() - 50]);
    await_attempts("no whole seed").await;

    assert!(site.program("mkfifo").arg("pipe").status().unwrap().success());
    std::fs::rename(site.path("pipe"), site.path("node.creds")).unwrap();
    await_attempts("did not answer").await;
    assert_says(get(port.number(), "/metrics"), &["mesh_bus_connected 0"]);

    mend(&site, "node.creds", &next);
    await_event_accepted(&site, "shop").await;
    assert!(!serve.log().contains("SUA"), "{}", serve.log());
}

#[tokio::test]
async fn a_node_whose_creds_file_is_gone_comes_back_with_those_that_it_last_read() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds", "caller.creds"]);
    let mut bus = authority.start_bus().await;
    let _serve = serve(&site, &bus, "creds = 'node.creds'", &module("shop", &[], "")).await;

    std::fs::remove_file(site.path("node.creds")).unwrap();
    bus.restart().await;

    await_event_accepted(&site.env("MESH_TOOLS_BUS__CREDS", "caller.creds"), "shop").await;
}

#[tokio::test]
async fn creds_that_are_half_written_while_a_node_waits_for_its_first_connection_do_not_end_it() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds"]);
    let mut bus = authority.start_bus().await;
    bus.kill().await;
    let serve = start(&site, &bus, "creds = 'node.creds'", &module("shop", &[], ""));
    serve.await_log("waiting for the bus").await;

    site.write("node.creds", "-----BEGIN NATS USER JWT-----\ney");
    assert_says(serve.await_log("node.creds cannot be used").await, &["waiting for the bus"]);

    authority.rotate(&site, &["node.creds"]);
    authority.resume(&mut bus).await;
    serve.await_log("node alpha is ready").await;
}

#[tokio::test]
async fn a_node_leaves_a_server_in_lame_duck_mode_with_its_new_creds() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds"]);
    let config = authority.server_config() + "lame_duck_grace_period: '100s'";
    let first = BusOptions { config, ..Default::default() }.start().await;
    let mut second = authority.start_bus().await;
    second.kill().await;
    let both = site.clone().env("MESH_TOOLS_BUS__URL", format!("{},{}", first.url(), second.url()));
    let serve = serve(&both, &first, "creds = 'node.creds'", &module("shop", &[], "")).await;

    authority.rotate(&site, &["node.creds"]);
    authority.resume(&mut second).await;
    first.process().signal(Signal::USR2);

    serve.await_log("has moved to the server").await;
    await_event_accepted(&site.env("MESH_TOOLS_BUS__URL", second.url()), "shop").await;
}

#[tokio::test]
async fn a_user_and_a_token_are_sent_beside_creds_for_an_auth_callout_to_read() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds"]);
    let config = authority.server_config() + "trace: true";
    let bus = BusOptions { config, ..Default::default() }.start().await;
    let site = site.env("MESH_TOOLS_BUS__URL", bus.url().replace("//", "//ann:p@"));

    let _serve = serve(&site, &bus, "creds = 'node.creds'\ntoken = 'open-sesame'", &module("shop", &[], "")).await;

    assert_says(bus.server().await_log("[CONNECT ").await, &[r#""user":"ann""#, r#""auth_token":""#, r#""jwt":""#]);
}

/// Makes a new authority, and under it new certificates for the server and the node.
async fn certify_all(site: &Site) {
    for (name, ca) in [("ca", None), ("server", Some("ca")), ("node", Some("ca"))] {
        certify(site, name, ca).await;
    }
}

fn mutual_tls(site: &Site) -> String {
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| site.path(file));
    format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true, timeout: 30 }}")
}

#[tokio::test]
async fn every_connection_comes_back_with_new_certificates_under_a_new_authority() {
    let (site, mut authority) = (site(), Authority::new());
    authority.rotate(&site, &["node.creds", "shop.creds"]);
    certify_all(&site).await;
    let config = authority.server_config() + &mutual_tls(&site);
    let mut bus = BusOptions { config, jetstream: true, old: false }.start().await;
    let serve = serve(&site, &bus, &format!("creds = 'node.creds'\n{TLS}"), &every_connection()).await;
    assert_every_connection_works(&site, &serve).await;

    certify_all(&site).await;
    bus.restart().await;

    assert_every_connection_works(&site, &serve).await;
}

#[tokio::test]
async fn a_tls_file_that_is_missing_half_written_mismatched_or_stalled_is_named_once_and_read_again() {
    let (site, port) = (site(), Port::free());
    certify_all(&site).await;
    let mut bus = BusOptions { config: mutual_tls(&site), ..Default::default() }.start().await;
    let rest = format!("http.listen = '127.0.0.1:{}'\n{}", port.number(), module("shop", &[], ""));
    let serve = serve(&site, &bus, TLS, &rest).await;
    let read = |file| std::fs::read_to_string(site.path(file)).unwrap();
    let old_key = read("node.key");

    certify_all(&site).await;
    let (cert, key) = (read("node.pem"), read("node.key"));
    std::fs::remove_file(site.path("node.pem")).unwrap();
    stall(&site, "node.key");
    bus.restart().await;
    assert_says(serve.await_log("No such file").await, &[NODE, "node.pem"]);

    mend(&site, "node.pem", &cert[..cert.len() / 2]);
    assert_says(serve.await_log("its PEM is damaged").await, &["node.pem"]);

    mend(&site, "node.pem", &cert);
    assert_says(serve.await_log("did not answer").await, &["node.key"]);
    assert_says(get(port.number(), "/metrics"), &["mesh_bus_connected 0"]);

    mend(&site, "node.key", &old_key);
    assert_says(serve.await_log("cannot be used with").await, &["node.key", "node.pem"]);

    mend(&site, "node.key", &key);
    await_event_accepted(&site, "shop").await;
    assert_eq!(serve.log().matches("cannot reconnect until").count(), 4, "{}", serve.log());
}
