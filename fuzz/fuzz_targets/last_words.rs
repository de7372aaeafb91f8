//! Last words are one short printable line, however the bundle's stderr was cut into reads.
#![no_main]

use mesh_process::Tail;

libfuzzer_sys::fuzz_target!(|stderr: &[u8]| {
    let (mut whole, mut cut) = (Tail::default(), Tail::default());
    whole.push(stderr);
    stderr.chunks(1 + stderr.len() % 13).for_each(|chunk| cut.push(chunk));
    let (words, text) = (whole.last_words(), whole.text());
    assert_eq!((&words, &text), (&cut.last_words(), &cut.text()));
    assert!(text.lines().count() <= 40 && !text.contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(words.is_some(), !text.is_empty(), "{text:?}");
    if let Some(words) = words {
        assert!(!words.trim().is_empty() && words.chars().count() <= 500, "{words:?}");
        assert!(!words.contains(char::is_control), "{words:?}");
    }
});
