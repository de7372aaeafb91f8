//! An envelope that is accepted cannot break out of its subject or its headers, and its data is untouched.
#![no_main]

use mesh_supervisor::Publication;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let params = String::from_utf8_lossy(bytes);
    let Publication { event, data, id, headers, .. } = match Publication::read(&params) {
        Ok(publication) => publication,
        Err(why) => return assert!(!why.is_empty() && !why.contains(['\r', '\n']) && why.len() < 4096, "{why}"),
    };
    assert!(event.len() <= 255 && event.split('.').all(|word| !word.is_empty()));
    assert!(event.bytes().all(|byte| byte > b' ' && !b"*>\x7f".contains(&byte)));
    assert!(id.iter().all(|id| (1..=255).contains(&id.len()) && id.trim() == id));
    assert!(id.iter().chain(headers.values()).all(|value| !value.contains(['\r', '\n', '\0'])));
    for name in headers.keys().map(|name| name.to_lowercase()) {
        assert!(!name.is_empty() && name.bytes().all(|byte| (33..127).contains(&byte) && byte != b':'));
        assert!(!["mesh-", "nats-", "ce-"].iter().any(|reserved| name.starts_with(reserved)));
    }
    assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&data).is_ok());
    if let Ok(sent) = serde_json::from_str::<BTreeMap<String, &RawValue>>(&params) {
        assert_eq!(serde_json::from_str::<String>(sent["event"].get()).unwrap(), event);
        assert_eq!(sent.get("data").map_or("null", |data| data.get()), data);
    }
});
