//! `mesh-tools login`, with npm's oidc-provider and another mesh's gateway as the server.

use super::mock::{Mock, holding, next};
use super::{desk, fixture, start_error};
use crate::{assert_says, mesh, site};
use mesh_testkit::{Bus, Node, Port, Running, Site, Value, eventually, json, module, repository};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;
use std::{fs, path::Path};

const LOGIN_FILE: &str = "state/logins/desk.json";

/// A gateway that wants a login, and all that it needs.
struct Guarded {
    url: String,
    _parts: (Running, Bus, Node, [Port; 2]),
}

/// Its access tokens last `life` seconds.
async fn guarded(life: u32) -> Guarded {
    let ports = [Port::free(), Port::free()];
    let (home, [door, login]) = (site(), ports.each_ref().map(Port::number));
    let mut command = home.program("node");
    command.arg(repository().join("crates/cli/tests/it/door/provider.cjs")).args([login.to_string(), life.to_string()]);
    let provider = Running::spawn(
        command.current_dir("/").env("NODE_PATH", repository().join("target/tools/oidc-provider/node_modules")),
    );
    provider.await_stdout(&format!("http://127.0.0.1:{login}")).await;

    let url = format!("http://127.0.0.1:{door}/mcp");
    let oidc = format!("oidc = {{ issuer = 'http://127.0.0.1:{login}', required_scopes = ['mesh'] }}");
    let gateway = format!("[gateway]\nlisten = '127.0.0.1:{door}'\nurl = '{url}'\n{oidc}\n");
    let (bus, node) = mesh(&(gateway + &module("shop", &[], "access = [{ callers = ['sso+ann'] }]"))).await;
    Guarded { url, _parts: (provider, bus, node, ports) }
}

fn stored(site: &Site) -> Value {
    serde_json::from_slice(&fs::read(site.path(LOGIN_FILE)).unwrap()).unwrap()
}

/// Runs the command that a module's error names.
async fn log_in_as_told(site: &Site, error: &str) -> String {
    let words: Vec<_> = error.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    site.clone().env("BROWSER", fixture("browser.cjs")).without("STATE_DIRECTORY").cli(&words).await.ok()
}

#[tokio::test]
async fn a_module_says_how_to_log_in_and_serves_from_then_on() {
    let (server, bus) = (guarded(3600).await, Bus::start().await);
    let site = site().on(&bus);
    let node = site.serve(&desk(&server.url, "")).await;

    let error = start_error(&node, "desk").await;
    assert_says(&error, &["needs a login: run `mesh-tools login desk --config ", "401"]);
    let said = log_in_as_told(&site, &error).await;
    assert_says(&said, &["logged in to desk", "restarted desk on alpha"]);
    assert_eq!(node.call("desk.shop__echo", json!({"n": 1})).await.ok(), json!({"n": 1}));

    let mode = |path: &str| fs::metadata(site.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("state/logins"), mode(LOGIN_FILE)), (0o700, 0o600));
    let token = stored(&site)["issued"]["access_token"].as_str().unwrap().to_owned();
    assert!(!(said + &node.stop().await.stderr).contains(&token));

    let node = site.serve(&desk(&server.url, "")).await;
    node.call("desk.shop__echo", json!({})).await.ok();
    assert_says(site.cli(&["inspect", "-c", "mesh.toml", "--name", "desk"]).await.ok(), &["shop__echo"]);

    // The module's name may come to stand for another server.
    let other = Mock::start(|_| None).await;
    site.write("other.toml", desk(&other.url(), ""));
    site.cli(&["inspect", "-c", "other.toml", "--name", "desk"]).await.ok();
    assert_eq!(other.requests(|request| !request.header("authorization").is_empty()).len(), 0);

    assert_says(site.cli(&["login", "desk", "-c", "mesh.toml", "--forget"]).await.ok(), &["removed", "needs a login"]);
    assert!(!Path::new(&site.path(LOGIN_FILE)).exists());
}

#[tokio::test]
async fn a_redirect_can_be_pasted_where_there_is_no_browser() {
    let (server, site) = (guarded(3600).await, site());
    site.configure(&desk(&server.url, ""));

    let login = site.spawn(&["login", "desk", "--config", "mesh.toml"]);
    let address = login.await_stdout("code_challenge_method=S256").await;
    let redirect =
        Running::spawn(site.program(fixture("browser.cjs")).args([&address, "elsewhere"])).finish().await.ok();

    let mut stdin = login.stdin();
    writeln!(stdin, "{}", redirect.trim().replace("state=", "state=x")).unwrap();
    login.await_stdout("That is not this login's address").await;
    write!(stdin, " \"{}\"\r\n", redirect.trim()).unwrap();

    assert_says(login.finish().await.ok(), &["logged in to desk", "was not reached"]);
    assert_says(site.cli(&["inspect", "-c", "mesh.toml", "--name", "desk"]).await.ok(), &["shop__echo"]);
}

#[tokio::test]
async fn two_nodes_refresh_one_login_in_turn_until_it_is_refused() {
    let (server, bus) = (guarded(3).await, Bus::start().await);
    let site = site().on(&bus);
    let alpha = site.serve(&desk(&server.url, "")).await;
    log_in_as_told(&site, &start_error(&alpha, "desk").await).await;
    let beta = site.clone().named("beta").serve(&desk(&server.url, "")).await;

    // The provider ends a login whose refresh token is used twice.
    let mut seen = vec![stored(&site)["issued"]["refresh_token"].take()];
    eventually("the login has been refreshed three times", async || {
        let call = |node: &str| beta.request(&format!("mesh.node.{node}.tool.desk.shop__echo"), &[], b"{}");
        for reply in <[_; 2]>::from(tokio::join!(call("alpha"), call("beta"))) {
            reply.ok();
        }
        seen.push(stored(&site)["issued"]["refresh_token"].take());
        seen.dedup();
        seen.len() > 3
    })
    .await;
    alpha.stop().await;
    beta.stop().await;

    let mut spent = stored(&site);
    spent["issued"]["refresh_token"] = seen[0].clone();
    spent["issued"]["issued_at"] = json!(0);
    site.write(LOGIN_FILE, spent.to_string());
    let node = site.serve(&desk(&server.url, "")).await;
    assert_says(start_error(&node, "desk").await, &["needs a login", "invalid_grant", "mesh-tools login desk"]);
}

/// Stores a login whose token is in the last quarter of its life.
fn store_login(site: &Site, server: &Mock) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let endpoint = server.origin() + "/token";
    let client = json!({"issuer": "-", "token_endpoint": endpoint, "resource": server.url(), "id": "c", "is_dynamic": true, "secret_in": "header"});
    let issued = json!({"access_token": "old-access", "refresh_token": "old-refresh", "issued_at": now - 800_000, "expires_in": 1000});
    site.write(LOGIN_FILE, json!({"format": 1, "scopes": [], "client": client, "issued": issued}).to_string());
}

#[tokio::test]
async fn a_command_does_not_exit_in_the_middle_of_a_refresh() {
    let ((server, mut held), site) = (holding(|request| request.target == "/token").await, site());
    site.configure(&desk(&server.url(), ""));
    store_login(&site, &server);

    let inspect = site.spawn(&["inspect", "-c", "mesh.toml", "--name", "desk"]);
    let (_, answer) = next(&mut held).await;
    server.await_requests(1, |request| request.verb == "DELETE").await;
    answer.send(json!({"access_token": "new-access", "refresh_token": "new-refresh"}).to_string()).unwrap();
    drop(answer);

    inspect.finish().await.ok();
    assert_eq!(stored(&site)["issued"]["refresh_token"], "new-refresh");
}

#[tokio::test]
async fn a_scenario_with_credentials_of_its_own_does_not_run_under_the_login() {
    let (server, bus) = (Mock::start(|_| None).await, Bus::start().await);
    let site = site().on(&bus);
    store_login(&site, &server);
    site.write("url", server.url());
    site.write("checks/key", "key-for-tests");
    site.write("checks/scenario.toml", "[bundle]\nheaders.X-Key = '${file:key}'\n[[steps]]\ncall = 'echo'\n");

    let node = site.serve(&desk("${file:url}", "verify = 'checks/scenario.toml'")).await;
    node.call("desk.echo", json!({})).await.ok();
    let used: Vec<_> =
        server.calls().iter().map(|call| [call.header("x-key"), call.header("authorization")].concat()).collect();
    assert_eq!(used, ["key-for-tests", "Bearer old-access"]);
}

#[tokio::test]
async fn a_login_that_cannot_apply_says_why() {
    let site = site();
    let url = format!("http://127.0.0.1:{}/mcp", Port::free().number());
    let modules = desk(&url, "headers.Authorization = 'Bearer abc'") + &module("shop", &[], "");
    site.configure(&format!("include = 'mcp.json'\n{modules}"));
    site.write("mcp.json", json!({"mcpServers": {"desk": {"url": url}}}).to_string());

    let login = async |module: &str, code: i32| site.cli(&["login", module, "-c", "mesh.toml"]).await.failed(code);
    assert_says(login("desk", 1).await, &["header Authorization"]);
    assert_says(login("shop", 2).await, &["only a URL has a login"]);
    assert_says(login("dusk", 2).await, &["the nearest is \"desk\""]);
}
