//! `[telemetry]`, and the collector's credentials.

use crate::{Site, assert_mentions, variables};

const SHOP: &str = "[modules.shop]\ncommand = 'run'\n";

#[test]
fn a_bad_url_is_refused_with_its_cause_and_is_not_quoted() {
    let site = Site::new(&[]);
    for (url, cause) in [
        ("grpc://hunter2:4317", "must begin with http:// or https://"),
        ("http://hunter2:99999", "invalid port"),
        ("http://hunter2:4318/v1/traces", "leave out /v1/traces"),
    ] {
        let refusal = site.refusal("m.toml", &format!("telemetry.otlp = '{url}'"));
        assert_mentions(&refusal, &["telemetry.otlp", cause]);
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn a_variable_in_the_url_reaches_no_bundle_and_an_empty_url_is_none() {
    let site = Site::new(&[("PASSWORD", "hunter2")]);
    let config = site.load("m.toml", &format!("telemetry.otlp = 'https://ann:${{PASSWORD}}@c.test'\n{SHOP}"));

    assert_eq!(config.telemetry.otlp.as_ref().unwrap().password(), Some("hunter2"));
    assert!(!format!("{config:?} {:?}", variables(&site.launch(&config, "shop"))).contains("hunter2"));
    assert_eq!(site.load("m.toml", "telemetry.otlp = '${COLLECTOR:-}'").telemetry.otlp, None);
}

#[test]
fn secret_headers_that_a_bundle_inherits_are_masked_and_warned_of() {
    let site = Site::new(&[("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hunter2,x-team=a")]);
    let config = site.load("m.toml", &format!("{SHOP}[modules.closed]\ncommand = 'run'\ninherit_env = false"));

    assert_eq!(site.launch(&config, "shop").secrets, ["Bearer%20hunter2", "Bearer hunter2", "hunter2"]);
    assert_eq!(site.launch(&config, "closed").secrets, [""; 0]);
    assert_mentions(&config.warnings().concat(), &["OTEL_EXPORTER_OTLP_HEADERS are inherited by shop:"]);

    let harmless = Site::new(&[("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a")]);
    assert_eq!(harmless.load("m.toml", SHOP).warnings(), [""; 0]);
}
