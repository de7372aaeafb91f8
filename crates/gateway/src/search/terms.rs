//! Cuts names, descriptions and queries into the terms that are compared.

use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;

/// In bytes. Anything longer is a hash or encoded data.
const LONGEST_WORD: usize = 128;

/// The stems of a text's words, in lower case. A word of several parts, such as `read_file` or `GitHub`, also counts
/// as a whole.
pub(super) fn terms(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let stem = |part: &str| stemmer.stem(&part.to_lowercase()).into_owned();

    let mut terms = Vec::new();
    for word in text.unicode_words().filter(|word| word.len() <= LONGEST_WORD) {
        // A module's name ends at `__`, and a query may name the tool without it.
        for word in word.split("__") {
            let parts = parts(word);
            terms.extend(parts.iter().map(|part| stem(part)));
            if parts.len() > 1 {
                terms.push(stem(&parts.concat()));
            }
        }
    }
    terms
}

/// Splits at punctuation and at capitals: `getHTTPStatus.v2` is `get`, `HTTP`, `Status` and `v2`.
fn parts(word: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for piece in word.split(|letter: char| letter.is_ascii_punctuation()).filter(|piece| !piece.is_empty()) {
        let letters: Vec<_> = piece.char_indices().collect();
        let mut start = 0;

        for (index, &(at, letter)) in letters.iter().enumerate().skip(1) {
            let follows_capital = letters[index - 1].1.is_uppercase();
            let rest = &piece[at + letter.len_utf8()..];
            // The last capital of `URLs` begins no word.
            let begins_word = rest.starts_with(char::is_lowercase) && rest != "s";

            if letter.is_uppercase() && (!follows_capital || begins_word) {
                parts.push(&piece[start..at]);
                start = at;
            }
        }
        parts.push(&piece[start..]);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_are_split_at_underscores_dots_and_capitals() {
        assert_eq!(parts("getHTTPStatus.v2"), ["get", "HTTP", "Status", "v2"]);
        assert_eq!(parts("list_URLs"), ["list", "URLs"]);
        assert_eq!(terms("shop__read_files"), ["shop", "read", "file", "readfil"]);
        assert_eq!(terms("get-tiny-image"), ["get", "tini", "imag"]);
    }

    #[test]
    fn spellings_of_one_word_meet() {
        for (written, asked) in
            [("GitHub", "github"), ("branches", "Branch"), ("GRÖSSE", "grösse"), ("读取文件", "文件")]
        {
            assert!(terms(asked).iter().all(|term| terms(written).contains(term)), "{written} {asked}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn parts_lose_only_punctuation(word in "[aAsßÉé文İ0_.]{0,12}") {
            let parts = parts(&word);
            prop_assert!(parts.iter().all(|part| !part.is_empty()));
            prop_assert_eq!(parts.concat(), word.replace(['_', '.'], ""));
        }
    }
}
