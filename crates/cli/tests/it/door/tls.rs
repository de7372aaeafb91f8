//! The gateway's certificate.

use super::client::{Client, http};
use super::team::{TOKENS, Team};
use crate::{assert_says, site};
use mesh_testkit::{Running, Site, eventually};
use std::fs;

/// Writes `<name>.pem` and `<name>.key`: a certificate for 127.0.0.1 that is its own authority.
pub(crate) async fn certificate(site: &Site, name: &str) -> String {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
         -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    );
    Running::spawn(site.program("openssl").args(words.split(' '))).finish().await.ok();
    site.path(&format!("{name}.pem"))
}

pub(super) fn with_tls(cert: &str, key: &str) -> String {
    format!("{TOKENS}tls = {{ cert = '{cert}', key = '{key}' }}\n")
}

#[tokio::test]
async fn a_new_certificate_is_served_once_its_pair_is_whole_and_open_streams_go_on() {
    let site = site();
    let (old, new) = (certificate(&site, "served").await, certificate(&site, "new").await);
    let (trusts_old, trusts_new) = (http(&[&old]), http(&[&new]));
    let team = Team::at(&site, &with_tls("served.pem", "served.key")).await;
    assert!(team.url.starts_with("https://"));

    let ann = Client { http: trusts_old.clone(), ..team.visitor("ann").await };
    let mut stream = ann.listen().await;
    let shakes_hands = async |http: &reqwest::Client| http.get(&team.url).send().await.is_ok();

    let whole = fs::read(&new).unwrap();
    for (content, why) in [(&whole[..whole.len() / 2], "whole certificates"), (&whole[..], "is not the key of")] {
        fs::write(&old, content).unwrap();
        assert_says(team.node.serve.await_log(why).await, &["keeps its old certificate", "served.pem"]);
        assert_eq!((ann.status().await, shakes_hands(&trusts_new).await), (200, false));
    }

    fs::rename(site.path("new.key"), site.path("served.key")).unwrap();
    eventually("the new certificate is served", async || shakes_hands(&trusts_new).await).await;
    assert!(!shakes_hands(&trusts_old).await);

    team.remove_token("ann").await;
    assert!(stream.answer().await["result"].is_object());
}

#[tokio::test]
async fn a_client_that_forgets_tls_is_told_so() {
    let site = site();
    certificate(&site, "served").await;
    let team = Team::at(&site, &with_tls("served.pem", "served.key")).await;

    let response = http(&[]).get(team.url.replace("https:", "http:")).send().await.unwrap();
    assert_eq!(response.status(), 400);
    assert_says(response.text().await.unwrap(), &["use https://"]);
}

#[tokio::test]
async fn a_pair_that_cannot_be_used_fails_the_start() {
    let site = site();
    certificate(&site, "one").await;
    certificate(&site, "other").await;

    for (cert, key, why) in [
        ("one.pem", "other.key", "other.key is not the key of"),
        ("one.key", "one.key", "one.key does not hold whole certificates"),
        ("one.pem", "one.pem", "one.pem does not hold a whole private key"),
        ("one.pem", "missing.key", "missing.key cannot be read"),
    ] {
        assert_says(site.cli(&["serve", "--config", &site.configure(&with_tls(cert, key))]).await.failed(2), &[why]);
    }
}
