//! Every way to get on a guarded bus, and that no credential is ever shown.

use crate::durable::{publish, refused};
use crate::{assert_says, site};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use mesh_testkit::{Bus, BusOptions, Running, Site, Value, json, module};
use nkeys::KeyPair;

async fn guarded(config: String) -> Bus {
    BusOptions { config, ..Default::default() }.start().await
}

fn configure(site: &Site, url: &str, keys: &str) -> String {
    site.configure(&format!("[bus]\nurl = '{url}'\n{keys}\n{}", module("shop", &[], "")))
}

async fn serve(site: &Site) -> Running {
    let serve = site.spawn(&["serve", "--config", "mesh.toml"]);
    serve.await_log("node alpha is ready").await;
    serve
}

/// Serves and calls with these settings, and looks for `secret` wherever it could show.
async fn admitted(site: &Site, url: &str, keys: &str, secret: &str) {
    configure(site, url, keys);
    let (serve, mut shown) = (serve(site).await, String::new());
    for command in ["call shop.env", "ls --json", "status", "check", "logs shop", "config permissions"] {
        let finished = site.cli(&[command.split(' ').collect(), vec!["--config", "mesh.toml"]].concat()).await;
        shown += &(finished.ok() + &finished.stderr);
    }
    for process in serve.process().descendants() {
        shown += &std::fs::read_to_string(format!("/proc/{}/cmdline", process.pid())).unwrap();
    }
    shown += &serve.end(mesh_testkit::Signal::TERM).await.stderr;
    assert!(shown.contains("MESH_MODULE") && !shown.contains(secret), "{shown}");
}

/// Both a node and a command end, with the cause and without `secret`.
async fn turned_away(site: &Site, url: &str, keys: &str, cause: &str, secret: &str) {
    configure(site, url, keys);
    // The server's refusal is a failure; anything else is bad configuration.
    let code = if ["authorization", "certificate", "tls error"].contains(&cause) { 1 } else { 2 };
    if code == 2 {
        let checked = site.cli(&["check", "--config", "mesh.toml"]).await;
        checked.failed(1);
        assert!(checked.stdout.contains(cause) && !checked.stdout.contains(secret), "{checked:?}");
    }
    for command in ["serve", "ls"] {
        let said = site.cli(&[command, "--config", "mesh.toml"]).await.failed(code);
        assert!(said.to_lowercase().contains(cause) && !said.contains(secret), "{said}");
    }
}

#[tokio::test]
async fn a_token_comes_from_a_file_a_variable_or_the_url() {
    let (bus, site) = (guarded("authorization { token: open-sesame }".into()).await, site());
    site.write("token", "open-sesame\r\n");
    admitted(&site, &bus.url(), "token = '${file:token}'", "open-sesame").await;
    let site = site.env("PASS", "open-sesame");
    admitted(&site, &bus.url(), "token = '${PASS}'", "open-sesame").await;
    admitted(&site, &bus.url().replace("//", "//${PASS}@"), "", "open-sesame").await;
    turned_away(&site, &bus.url(), "token = 'open-barley'", "authorization", "open-barley").await;
}

#[tokio::test]
async fn a_user_gets_in_by_its_password() {
    let (bus, site) = (guarded("authorization { user: ann, password: 'p@ss/word' }".into()).await, site());
    admitted(&site, &bus.url(), "user = 'ann'\npassword = 'p@ss/word'", "p@ss/word").await;
    admitted(&site, &bus.url().replace("//", "//ann:p%40ss%2Fword@"), "", "2Fword").await;
    turned_away(&site, &bus.url().replace("//", "//ann:hunter2@"), "", "authorization", "hunter2").await;
}

#[tokio::test]
async fn an_nkey_gets_in_by_its_seed() {
    let (user, stranger, site) = (KeyPair::new_user(), KeyPair::new_user().seed().unwrap(), site());
    let bus = guarded(format!("authorization {{ users: [{{nkey: {}}}] }}", user.public_key())).await;
    site.write("seed", user.seed().unwrap() + "\n");
    admitted(&site, &bus.url(), "nkey = '${file:seed}'", &user.seed().unwrap()).await;
    turned_away(&site, &bus.url(), &format!("nkey = '{stranger}'"), "authorization", &stranger).await;
    turned_away(&site, &bus.url(), &format!("nkey = '{}'", &stranger[..50]), "nkey", &stranger[..50]).await;
}

pub(crate) fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = json!(2);
    let claims = json!({"jti": "x", "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims].map(|part| BASE64.encode(part.to_string()));
    format!("{}.{}", signed.join("."), BASE64.encode(issuer.sign(signed.join(".").as_bytes()).unwrap()))
}

/// Writes a creds file as `nsc` does, and returns the seed in it.
pub(crate) fn issue(site: &Site, file: &str, account: &KeyPair, publish: Value) -> String {
    let user = KeyPair::new_user();
    let token = jwt(account, &user, json!({"type": "user", "subs": -1, "data": -1, "payload": -1, "pub": publish}));
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    site.write(file, block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap()));
    user.seed().unwrap()
}

async fn operated(account: &KeyPair) -> Bus {
    let operator = KeyPair::new_operator();
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1});
    let own = jwt(&operator, &operator, json!({"type": "operator"}));
    let known = json!({account.public_key(): jwt(&operator, account, json!({"type": "account", "limits": limits}))});
    guarded(format!("operator: {own:?}\nresolver: MEMORY\nresolver_preload: {known:#}")).await
}

#[tokio::test]
async fn a_creds_file_gets_in() {
    let (account, site) = (KeyPair::new_account(), site());
    let (bus, seed) = (operated(&account).await, issue(&site, "node.creds", &account, json!({})));
    admitted(&site, &bus.url(), "creds = 'node.creds'", &seed).await;
    site.write("windows.creds", std::fs::read_to_string(site.path("node.creds")).unwrap().replace('\n', "\r\n"));
    admitted(&site, &bus.url(), "creds = 'windows.creds'", &seed).await;
    site.write("torn.creds", &seed);
    turned_away(&site, &bus.url(), "creds = 'torn.creds'", "torn.creds", &seed).await;
    let seed = issue(&site, "foreign.creds", &KeyPair::new_account(), json!({}));
    turned_away(&site, &bus.url(), "creds = 'foreign.creds'", "authorization", &seed).await;
}

#[tokio::test]
async fn a_module_with_creds_of_its_own_publishes_with_those_rights_alone() {
    let (account, site) = (KeyPair::new_account(), site());
    let bus = operated(&account).await;
    issue(&site, "node.creds", &account, json!({"deny": ["mesh.event.shop.order.>"]}));
    issue(&site, "shop.creds", &account, json!({"allow": ["mesh.event.shop.order.>"]}));
    issue(&site, "bank.creds", &KeyPair::new_account(), json!({}));
    let modules = ["shop", "bank"].map(|name| module(name, &[], &format!("bus.creds = '{name}.creds'"))).concat();
    site.configure(&format!("bus = {{ url = '{}', creds = 'node.creds' }}\n{modules}", bus.url()));
    let _serve = serve(&site).await;
    let publish = async |tool, event| site.cli(&["call", "-c", "mesh.toml", tool, event]).await.json();
    assert_eq!(publish("shop.publish", "event=order.placed").await["result"], json!({}));
    assert_says(publish("shop.publish", "event=refund").await["error"].to_string(), &["Permissions Violation"]);
    assert_says(publish("bank.publish", "event=paid").await["error"].to_string(), &["authorization violation"]);
}

#[tokio::test]
async fn check_reads_a_modules_own_creds_too() {
    let site = site();
    site.write("torn.creds", "not a JWT");
    let checked = site.cli(&["check", "-c", &site.configure(&module("shop", &[], "bus.creds = 'torn.creds'"))]).await;
    checked.failed(1);
    assert_says(&checked.stdout, &["shop: bus: the creds file", "torn.creds"]);
}

#[tokio::test]
async fn publish_limits_a_modules_events() {
    let (_bus, node) = crate::shop(&[], "publish = ['order.>']").await;
    let mut events = node.listen("mesh.event.>").await;
    assert_says(refused(&node, "shop", json!({"event": "refund.made"})).await, &["refund.made", "publish"]);
    publish(&node, "shop", json!({"event": "order.placed"})).await;
    assert_eq!(events.next().await.subject(), "mesh.event.shop.order.placed");
}

/// Makes `NAME.pem` and `NAME.key`, signed by `ca` or else by itself.
pub(crate) async fn certify(site: &Site, name: &str, ca: Option<&str>) {
    let mut words = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}");
    words += &format!(" -keyout {name}.key -out {name}.pem");
    if let Some(ca) = ca {
        words += &format!(" -CA {ca}.pem -CAkey {ca}.key -addext subjectAltName=IP:127.0.0.1");
        words += " -addext basicConstraints=CA:FALSE";
    }
    Running::spawn(site.program("openssl").args(words.split(' '))).finish().await.ok();
}

#[tokio::test]
async fn tls_and_mutual_tls_admit_only_whom_they_trust() {
    let site = site();
    for (name, ca) in [("ca", None), ("other", None), ("server", Some("ca")), ("node", Some("ca"))] {
        certify(&site, name, ca).await;
    }
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| site.path(file));
    let tls = |verify| {
        format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, verify: {verify}, timeout: 30 }}")
    };
    let (plain, one_way, mutual) = (Bus::start().await, guarded(tls(false)).await, guarded(tls(true)).await);
    let secret = std::fs::read_to_string(site.path("node.key")).unwrap().lines().nth(2).unwrap().to_owned();
    admitted(&site, &one_way.url().replace("nats:", "tls:"), "tls.ca = 'ca.pem'", &secret).await;
    admitted(&site, &mutual.url(), "tls = { ca = 'ca.pem', cert = 'node.pem', key = 'node.key' }", &secret).await;
    turned_away(&site, &one_way.url(), "tls.ca = 'other.pem'", "certificate", &secret).await;
    turned_away(&site, &one_way.url(), "tls.ca = 'absent.pem'", "absent.pem", &secret).await;
    turned_away(&site, &plain.url(), "tls.required = true", "tls error", &secret).await;

    site.write("empty.pem", "");
    turned_away(&site, &one_way.url(), "tls.ca = 'empty.pem'", "no certificate", &secret).await;
    turned_away(&site, &mutual.url(), "tls = { cert = 'node.pem', key = 'node.pem' }", "no private key", &secret).await;
    turned_away(&site, &mutual.url(), "tls = { cert = 'node.pem', key = 'ca.key' }", "cannot be used with", &secret)
        .await;

    let first = guarded(tls(false).replace("timeout", "handshake_first: true, timeout")).await;
    admitted(&site, &first.url(), "tls = { ca = 'ca.pem', first = true }", &secret).await;

    // The server's alert can be overtaken by its closing the connection, and then the node tries again.
    configure(&site, &mutual.url(), "tls.ca = 'ca.pem'");
    assert_says(site.cli(&["ls", "-c", "mesh.toml"]).await.failed(1), &["cannot reach the bus"]);
    assert_says(site.cli(&["serve", "-c", "mesh.toml"]).await.failed(1), &["CertificateRequired"]);
}

#[tokio::test]
async fn the_token_of_the_private_bus_is_in_no_log_and_on_no_command_line() {
    let node = site().serve(&module("shop", &[], "")).await;
    let url = std::fs::read_to_string(node.site.path("state/bus.url")).unwrap();
    let token = url.trim_start_matches("nats://").split_once('@').unwrap().0;
    let lines = node.process().descendants().into_iter().map(|process| format!("/proc/{}/cmdline", process.pid()));
    let shown: String = lines.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let shown = shown + node.call("shop.env", json!({})).await.text() + &node.stop().await.stderr;
    assert!(shown.contains("nats-server") && !shown.contains(token), "{shown}");
}

#[tokio::test]
async fn a_bundles_secrets_are_masked_in_its_log_its_errors_and_its_last_words() {
    let (bus, site) = (Bus::start().await, site().env("DSN", "from-a-variable"));
    site.write("key", "first-line-of-a-key\nsecond\"line\\of-a-key\n");
    let env = "env = { A = '${file:key}', B = '${DSN}', API_TOKEN = 'written-in-place' }";
    let node = site.on(&bus).serve(&module("shop", &[], env)).await;
    let secrets = ["first-line-of-a-key", "second\"line\\of-a-key", "from-a-variable", "written-in-place"];
    let (text, mut shown) = (format!("error: <{}>", secrets.join(" ")), String::new());
    let mut lifecycle = node.listen("mesh.node.alpha.lifecycle.shop").await;
    node.call("shop.write", json!({"stdout": text, "stderr": text})).await.ok();
    node.call("shop.write", json!({"stderr": json!({"msg": text}).to_string()})).await.ok();
    node.call("shop.log", json!({"level": "error", "data": {"settings": text}})).await.ok();
    shown += &node.call("shop.raw", json!({"error": {"code": 1, "message": text}})).await.failure("tool_error");
    let failure = json!({"result": {"isError": true, "content": [{"type": "text", "text": text}]}});
    shown += &node.call("shop.raw", failure).await.failure("tool_error");
    let words = node.call("shop.crash", json!({"stderr": text})).await.failure("exited");
    assert_says(&words, &["error: <*** *** *** ***>"]);
    shown += lifecycle.next().await.text();
    shown += &(node.catalogue().await.to_string() + &node.site.cli(&["logs", "shop"]).await.ok());
    shown += &node.stop().await.stderr;
    assert!(!["of-a-key", "a-variable", "in-place"].iter().any(|secret| shown.contains(secret)), "{shown}");
}
