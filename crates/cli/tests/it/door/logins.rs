//! Logins: a real provider with the official client, and an issuer that signs whatever it is asked to.

use super::client::{Client, http};
use super::team::{TOKENS, Team};
use crate::gateway::{assert_fails, said};
use crate::gateway_clients::SDK_2;
use crate::{assert_says, site};
use futures_util::future::join_all;
use mesh_testkit::{Port, Process, Running, Site, Value, eventually, json, module, repository};
use std::time::{Instant, SystemTime};

/// What the gateway is said to be known by. Nothing is sent there.
const URL: &str = "https://mesh.example/mcp";

fn script(site: &Site, name: &str, packages: &str, arguments: &[&str]) -> Running {
    let mut command = site.program("node");
    command.arg(repository().join("crates/cli/tests/it/door").join(name)).args(arguments);
    Running::spawn(command.env("NODE_PATH", repository().join(packages)))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

struct Issuer {
    url: String,
    http: reqwest::Client,
    _process: Running,
}

impl Issuer {
    /// `tls` is a certificate and its key, or nothing.
    async fn on(site: &Site, port: &Port, tls: &[&str]) -> Self {
        let process = script(site, "issuer.cjs", SDK_2, &[&[port.number().to_string().as_str()], tls].concat());
        Self { url: process.await_stdout("/realm").await, http: http(&tls[..tls.len() / 2]), _process: process }
    }

    /// With a team whose gateway trusts it. `toml` goes on in `[gateway.oidc]`.
    async fn with_team(toml: &str) -> (Self, Team) {
        let site = site();
        let issuer = Self::on(&site, &Port::free(), &[]).await;
        let team = Team::at(&site, &table(&issuer.url, toml)).await;
        (issuer, team)
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.http.post(self.url.replace("/realm", path)).body(body.to_string()).send().await.unwrap();
        serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
    }

    async fn set(&self, state: Value) -> Value {
        self.post("/state", state).await
    }

    /// A good token of Ann's, with these changes to its claims. `null` takes one out.
    async fn sign_with(&self, key: &str, header: Value, changes: Value) -> String {
        let mut claims = json!({"iss": self.url, "aud": URL, "sub": "ann", "exp": now() + 3600});
        let members = claims.as_object_mut().unwrap();
        members.extend(changes.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        self.post("/sign", json!({"key": key, "header": header, "claims": claims})).await.as_str().unwrap().to_owned()
    }

    async fn sign_by(&self, key: &str, changes: Value) -> String {
        self.sign_with(key, json!({"alg": "ES256", "kid": key}), changes).await
    }

    async fn sign(&self, changes: Value) -> String {
        self.sign_by("p256", changes).await
    }
}

fn table(issuer: &str, toml: &str) -> String {
    format!("{TOKENS}url = '{URL}'\n[gateway.oidc]\nissuer = '{issuer}'\n{toml}")
}

async fn knock(team: &Team, token: &str) -> (u16, String) {
    Client::stateless(&team.url, token).knock().await
}

#[tokio::test]
async fn the_official_client_logs_in_at_a_real_provider_and_calls_as_its_user_and_groups() {
    let (site, ports) = (site(), [Port::free(), Port::free()]);
    let provider =
        script(&site, "provider.cjs", "target/tools/oidc-provider/node_modules", &[&ports[0].number().to_string()]);
    let issuer = provider.await_stdout(&format!("http://127.0.0.1:{}", ports[0].number())).await;

    let address = format!("127.0.0.1:{}", ports[1].number());
    let rules = "[[modules.shop.access]]\ncallers = ['group:sso+ops']\ntools = ['echo']\n\
                 [[modules.shop.access]]\ncallers = ['sso+*']\ntools = ['who']";
    let toml = format!(
        "[gateway]\nlisten = '{address}'\nurl = 'http://{address}/mcp'\n\
         oidc = {{ issuer = '{issuer}', required_scopes = ['mesh'] }}\n{}",
        module("shop", &[], rules)
    );
    let team = Team::at(&site, &toml).await;

    for (user, path, stateless, tools, caller) in [
        ("ann", "", false, &["shop__echo", "shop__who"][..], "sso+ann"),
        ("bob|7", "/shop", true, &["who"], "sso+bob+7C7"),
    ] {
        let plan = json!({"url": team.url.clone() + path, "user": user, "stateless": stateless, "tool": tools.last()});
        let report = script(&site, "login.cjs", SDK_2, &[&plan.to_string()]).finish().await.json();
        assert_eq!(report["revision"], if stateless { "2026-07-28" } else { "2025-11-25" });
        assert_eq!(report["tools"], json!(tools));
        assert_eq!(said(&report["result"])["meta"]["mesh/caller"], caller);
    }
}

#[tokio::test]
async fn a_client_without_a_token_is_told_where_to_log_in_for_each_path() {
    let (issuer, team) = Issuer::with_team("scopes = ['mesh', 'offline_access']").await;

    for path in ["/mcp", "/mcp/shop"] {
        let refusal = Client::stateless(&team.url.replace("/mcp", path), "").initialize().await;
        let described = format!("/.well-known/oauth-protected-resource{path}");
        let challenge =
            format!(r#"Bearer resource_metadata="https://mesh.example{described}", scope="mesh offline_access""#);
        assert_eq!(
            (refusal.status().as_u16(), refusal.headers()["www-authenticate"].to_str().unwrap()),
            (401, &*challenge)
        );

        let metadata = http(&[]).get(team.url.replace("/mcp", &described)).send().await.unwrap().bytes().await.unwrap();
        let expected = json!({
            "resource": format!("https://mesh.example{path}"), "authorization_servers": [issuer.url],
            "bearer_methods_supported": ["header"], "scopes_supported": ["mesh", "offline_access"],
        });
        assert_eq!(serde_json::from_slice::<Value>(&metadata).unwrap(), expected);
    }
}

#[tokio::test]
async fn each_public_key_algorithm_passes_and_no_other() {
    let (issuer, team) = Issuer::with_team("").await;
    issuer.set(json!({"published": ["rsa", "p256", "p384", "ed"]})).await;

    let rsa = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"].map(|algorithm| (algorithm, "rsa"));
    for (algorithm, key) in rsa.into_iter().chain([("ES256", "p256"), ("ES384", "p384"), ("EdDSA", "ed")]) {
        for header in [json!({"alg": algorithm, "kid": key}), json!({"alg": algorithm})] {
            assert_eq!(knock(&team, &issuer.sign_with(key, header, json!({})).await).await.0, 200, "{algorithm}");
        }
    }

    let refused = async |(key, header): (&str, Value)| {
        let token = issuer.sign_with(key, header.clone(), json!({})).await;
        assert_eq!(knock(&team, &token).await.0, 401, "{header}");
    };
    let forgeries = [
        ("rsa", json!({"alg": "none", "kid": "rsa"})),
        ("rsa", json!({"alg": "HS256", "kid": "rsa"})),
        ("p256", json!({"alg": "ES384", "kid": "p256"})),
        ("p256", json!({"alg": "ES256", "kid": "p256", "crit": ["unheard-of"]})),
        ("p256-strangers", json!({"alg": "ES256", "kid": "p256"})),
    ];
    join_all(forgeries.map(refused)).await;
}

#[tokio::test]
async fn a_login_is_refused_with_the_claim_that_is_wrong() {
    let (issuer, team) = Issuer::with_team("audience = ['api://mesh']").await;

    for (changes, status, why) in [
        (json!({"aud": ["other", URL]}), 200, ""),
        (json!({"aud": "api://mesh"}), 200, ""),
        (json!({"nbf": now() + 20}), 200, ""),
        (json!({"aud": "https://other.example/mcp"}), 401, "its audience is"),
        (json!({"aud": format!("{URL}x")}), 401, "its audience is"),
        (json!({"aud": format!("{URL}/shop")}), 401, "its audience is"),
        (json!({"aud": null}), 401, "its audience is"),
        (json!({"iss": "https://other.example"}), 401, "its issuer is not"),
        (json!({"iss": null}), 401, "no valid `iss`"),
        (json!({"exp": now() - 1}), 401, "it has expired"),
        (json!({"exp": null}), 401, "no valid `exp`"),
        (json!({"exp": "never"}), 401, "no valid `exp`"),
        (json!({"nbf": now() + 600}), 401, "not valid yet"),
        (json!({"sub": null}), 403, "has no `sub`"),
        (json!({"sub": "a".repeat(125)}), 403, "cannot name a caller"),
    ] {
        let (got, text) = knock(&team, &issuer.sign(changes.clone()).await).await;
        assert!(got == status && text.contains(why), "{changes}: {got} {text}");
    }

    let for_shop = issuer.sign(json!({"aud": format!("{URL}/shop")})).await;
    for (path, status) in [("/shop", 200), ("/mail", 401), ("", 401)] {
        assert_eq!(Client::stateless(&(team.url.clone() + path), &for_shop).status().await, status);
    }
    assert_says(knock(&team, "opaque").await.1, &["nor a JWT"]);
}

#[tokio::test]
async fn a_login_without_a_required_scope_is_told_which() {
    let (issuer, team) = Issuer::with_team("required_scopes = ['mesh']").await;
    for granted in [json!({"scope": "openid mesh"}), json!({"scp": ["mesh"]})] {
        assert_eq!(knock(&team, &issuer.sign(granted).await).await.0, 200);
    }

    let refusal = Client::stateless(&team.url, &issuer.sign(json!({"scope": "meshes"})).await).initialize().await;
    assert_eq!(refusal.status(), 403);
    assert_says(refusal.headers()["www-authenticate"].to_str().unwrap(), &["insufficient_scope", r#"scope="mesh""#]);
}

#[tokio::test]
async fn even_without_a_prefix_no_login_passes_for_a_token_a_delegate_or_an_address_that_it_has_not_proved() {
    let (issuer, team) = Issuer::with_team("prefix = ''\ncaller_claim = 'email'").await;
    team.token("ann").await;

    for (claims, status) in [
        (json!({"email": "ann@example.com", "email_verified": true}), 200),
        (json!({"email": "ann@example.com", "email_verified": false}), 403),
        (json!({"email": "ann"}), 403),
        (json!({"email": "gateway"}), 403),
        (json!({"email": "anonymous"}), 403),
        (json!({"email": "_node"}), 403),
        (json!({"email": "../ann"}), 403),
    ] {
        assert_eq!(knock(&team, &issuer.sign(claims.clone()).await).await.0, status, "{claims}");
    }
}

#[tokio::test]
async fn a_new_key_works_at_once_a_withdrawn_one_stops_and_strangers_cannot_make_the_gateway_fetch_often() {
    let (issuer, team) = Issuer::with_team("").await;
    let old = issuer.sign(json!({})).await;
    assert_eq!(knock(&team, &old).await.0, 200);

    issuer.set(json!({"published": ["p256-next"]})).await;
    assert_eq!(knock(&team, &issuer.sign_by("p256-next", json!({})).await).await.0, 200);

    issuer.set(json!({"fetches": 0})).await;
    let began = Instant::now();
    let answers = join_all([(); 50].map(|()| knock(&team, &old))).await;
    assert!(answers.iter().all(|(status, why)| *status == 401 && why.contains("no key of")), "{answers:?}");
    assert!(issuer.set(json!({})).await["fetches"].as_u64().unwrap() <= 1 + began.elapsed().as_secs() / 2);
}

#[tokio::test]
async fn an_issuer_that_is_down_is_named_and_stops_neither_tokens_nor_known_keys() {
    let (site, port) = (site(), Port::free());
    let url = format!("http://127.0.0.1:{}/realm", port.number());
    let team = Team::at(&site, &table(&url, "")).await;
    assert_says(team.node.serve.await_log("cannot fetch the keys").await, &[&url, "refused"]);
    assert_eq!(team.visitor("bob").await.status().await, 200);

    let issuer = Issuer::on(&site, &port, &[]).await;
    assert_eq!(knock(&team, &issuer.sign(json!({})).await).await.0, 200);

    issuer.set(json!({"isDown": true})).await;
    let (status, why) = knock(&team, &issuer.sign_by("p256-next", json!({})).await).await;
    assert_eq!(status, 503);
    assert_says(why, &[&url, "502"]);
    assert_eq!(knock(&team, &issuer.sign(json!({"sub": "eve"})).await).await.0, 200);
}

#[tokio::test]
async fn an_issuer_is_believed_only_under_a_trusted_certificate_and_its_own_name() {
    let site = site();
    let (own, other) = (super::tls::certificate(&site, "own").await, super::tls::certificate(&site, "other").await);
    let issuer = Issuer::on(&site, &Port::free(), &[&own, "own.key"]).await;
    let token = issuer.sign(json!({})).await;

    for (url, ca, status, why) in [
        (issuer.url.clone(), &own, 200, ""),
        (issuer.url.clone(), &other, 503, "certificate"),
        (issuer.url.clone() + "/", &own, 503, "write exactly that as gateway.oidc.issuer"),
    ] {
        let team = Team::at(&crate::site(), &table(&url, &format!("ca = '{ca}'"))).await;
        let (got, text) = knock(&team, &token).await;
        assert!(got == status && text.contains(why), "{got} {text}");
    }
}

#[tokio::test]
async fn an_expired_login_ends_its_streams_and_the_next_one_finds_its_session() {
    let (issuer, team) = Issuer::with_team("").await;
    let ann = Client::open(&team.url, &issuer.sign(json!({})).await).await;

    let brief = ann.with_token(&issuer.sign(json!({"exp": now() + 4})).await);
    let streams = [brief.listen().await, Client::stateless(&team.url, &brief.token).listen().await];
    join_all(streams.map(|stream| stream.ended())).await;
    assert_eq!(brief.status().await, 401);

    assert_eq!(ann.with_token(&issuer.sign(json!({"jti": "next"})).await).status().await, 200);
    assert_eq!(ann.with_token(&issuer.sign(json!({"sub": "bob"})).await).status().await, 404);
}

#[tokio::test]
async fn the_child_of_a_session_that_only_a_group_was_granted_ends_with_it() {
    let shop = module("shop", &[], "isolate = 'session'\n[[modules.shop.access]]\ncallers = ['group:sso+ops']");
    let (issuer, team) = Issuer::with_team(&shop).await;
    let ann = Client::open(&team.url, &issuer.sign(json!({"groups": "ops"})).await).await;
    let child = Process::living(&said(&ann.call("shop__who", json!({})).await)["pid"]);

    ann.end().await;
    eventually("its child is gone", async || !child.is_alive()).await;
}

#[tokio::test]
async fn a_session_has_the_groups_of_its_latest_login() {
    let shop = module("shop", &[], "[[modules.shop.access]]\ncallers = ['group:sso++2Fops']\ntools = ['who']");
    let (issuer, team) = Issuer::with_team(&format!("groups_claim = 'realm.roles'\n{shop}")).await;
    let ann = Client::open(&team.url, &issuer.sign(json!({"realm": {"roles": ["/ops", "a, b\r\n"]}})).await).await;
    assert_eq!(said(&ann.call("shop__who", json!({})).await)["meta"]["mesh/caller"], "sso+ann");

    let demoted = ann.with_token(&issuer.sign(json!({})).await);
    assert_fails(&demoted.call("shop__who", json!({})).await, &["forbidden: "]);
    assert_eq!(demoted.tools().await, [""; 0]);
    assert_eq!(demoted.listen().await.next().await.unwrap()["method"], "notifications/tools/list_changed");
}
