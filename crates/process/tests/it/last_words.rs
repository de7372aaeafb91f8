//! Last words name the cause, in any language.

use mesh_process::{Tail, printable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

fn tail<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Tail {
    let mut tail = Tail::default();
    pieces.into_iter().for_each(|piece| tail.push(piece));
    tail
}

fn words(text: &str) -> String {
    tail([text.as_bytes()]).last_words().unwrap()
}

#[test]
fn real_crashes_are_told_by_their_cause_whatever_came_before() {
    let mut wrong = Vec::new();
    for file in [include_str!("crashes.json"), include_str!("more-crashes.json")] {
        for case in serde_json::from_str::<Value>(file).unwrap()["cases"].as_array().unwrap() {
            let stderr = case["stderr"].as_str().unwrap();
            let said = words(stderr);
            println!("{}: {said}", case["name"]);
            let mut unwanted =
                ["Traceback", "Node.js v", "RUST_BACKTRACE", "harmless"].into_iter().chain(case["avoid"].as_str());
            let after_noise =
                words(&format!("ERROR harmless\nError: harmless\n    at f (a.js:1:1)\nserving\n{stderr}"));
            let want = case["want"].as_str().unwrap();
            if !said.contains(want) || !after_noise.contains(want) || unwanted.any(|text| after_noise.contains(text)) {
                wrong.push(format!("{}: {after_noise}", case["name"]));
            }
            assert_eq!(words(&stderr.replace('\n', "\r\n")), said);
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_cause_is_kept_through_a_dump_of_any_length() {
    let dump = "goroutine 7 [chan receive]:\nmain.main.func1()\n\t/srv/main.go:4 +0x25\n\n".repeat(5000);
    let tail = tail([b"fatal error: concurrent map writes\n\n", dump.as_bytes()]);
    assert_eq!(tail.last_words().unwrap(), "fatal error: concurrent map writes");
    assert_eq!(tail.text().lines().count(), 40);
}

#[test]
fn a_finalisers_complaint_does_not_replace_the_cause() {
    let traceback =
        |last: &str| format!("Traceback (most recent call last):\n  File \"a.py\", line 1\n    f()\n{last}\n");
    let ignored = format!("Exception ignored in: <function __del__>\n{}", traceback("RuntimeError: loop is closed"));
    assert_eq!(words(&(traceback("KeyError: 'URL'") + &ignored)), "KeyError: 'URL'");
}

#[test]
fn a_message_that_only_resembles_a_frame_is_told() {
    for message in
        ["config.load(path) failed (no file)", "Error: 0x1f is no device", "usage: shop FILE", "at least one key"]
    {
        assert_eq!(words(&format!("serving\n{message}\n")), message);
    }
}

#[test]
fn an_error_long_survived_is_not_blamed() {
    assert_eq!(words(&format!("ERROR cache is cold\n{}", "INFO served\n".repeat(10))), "INFO served");
}

#[test]
fn an_unfinished_line_counts_and_silence_says_nothing() {
    assert_eq!(words("10%\r50%\rout of disk"), "out of disk");
    assert_eq!(words("42\n"), "42");
    assert_eq!(tail([&b" \n\x1b[0m\n"[..]]).last_words(), None);
}

#[test]
fn printable_text_has_no_escapes() {
    let text = b"\x1b[1;31mred\x1b(B\x1b]0;title\x07 \x1b]8;;url\x1b\\link\x1b]8;;\x1b\\\ta\x00\xff\r\n";
    assert_eq!(printable(text), "red link a\u{fffd}");
}

fn logs() -> impl Strategy<Value = Vec<u8>> {
    let parts = vec![
        "\n",
        "\r",
        "  ",
        "\t",
        "\x1b[",
        "\x1b]",
        "KeyError: ",
        "npm error ",
        "at ",
        "INFO ",
        "Caused by: ",
        "é",
        "╰─▶",
        ":",
    ];
    let part = prop_oneof![
        8 => prop::sample::select(parts).prop_map(|part| part.as_bytes().to_vec()),
        4 => prop::collection::vec(any::<u8>(), 0..8),
        1 => (0..1500usize).prop_map(|length| "é".repeat(length).into_bytes()),
    ];
    prop::collection::vec(part, 0..60).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn last_words_are_one_short_clean_line_however_the_log_is_cut(log in logs(), cut in 1..50usize) {
        let (whole, pieces) = (tail([&log[..]]), tail(log.chunks(cut)));
        prop_assert_eq!((whole.last_words(), whole.text()), (pieces.last_words(), pieces.text()));
        prop_assert_eq!(whole.last_words().is_none(), whole.text().is_empty());
        let words = whole.last_words().unwrap_or_default();
        prop_assert!(words.chars().count() <= 500 && !words.contains(char::is_control));
        prop_assert!(!printable(&log).contains(char::is_control));
    }

    #[test]
    fn a_final_exception_is_told_after_any_log(log in logs()) {
        let tail = tail([&log[..], b"\nTraceback (most recent call last):\n  File \"a.py\"\nKeyError: 'URL'\n"]);
        prop_assert_eq!(tail.last_words().unwrap(), "KeyError: 'URL'");
    }
}
