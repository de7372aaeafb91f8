//! `mesh_mcp::json` says of any text what serde_json says.
#![no_main]

mod oracle;

use mesh_mcp::json;
use serde_json::value::RawValue;

fn decoded(value: &str) -> Option<String> {
    serde_json::from_str(value).ok()
}

fn compare(text: &str, depth: usize) {
    let valid = oracle::is_json(text);
    assert_eq!(json::is_valid(text), valid);
    if valid && text.trim() == text {
        assert_eq!(json::string(text).map(String::from), decoded(text));
        assert_eq!(json::display(text), oracle::string(text).unwrap_or(text.into()));
        assert_eq!(json::one_line(text), oracle::one_line(text));
    }

    let elements = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let elements = elements.map(|all| all.into_iter().map(RawValue::get).collect::<Vec<_>>());
    assert_eq!(json::elements(text), elements);

    let entries = oracle::entries(text);
    assert_eq!(json::entries(text), entries);

    let member = |name: &str| {
        let (_, value) = entries.iter().flatten().rfind(|(key, _)| key == name)?;
        Some(*value).filter(|value| *value != "null")
    };
    let names = ["id", "", "é", "result"];
    assert_eq!(json::members(text, names), entries.as_ref().map(|_| names.map(member)));
    for (name, _) in entries.iter().flatten().take(4) {
        assert_eq!(json::member(Some(text), name), member(name));
    }

    let values = entries.iter().flatten().map(|(_, value)| *value);
    values.chain(elements.into_iter().flatten()).filter(|_| depth < 4).for_each(|value| compare(value, depth + 1));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    compare(&text, 0);
    assert_eq!(decoded(&json::quote(&text)).as_deref(), Some(&*text));
});
