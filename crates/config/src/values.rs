//! The small syntaxes of values: durations, sizes, names and subject patterns.

use std::net::SocketAddr;
use std::time::Duration;

use glob::Pattern;

/// Far beyond any real timeout, and far below what overflows an `Instant`.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);
const LARGEST: u64 = 1 << 50;
pub(crate) const LONGEST_NAME: usize = 64;

/// Reads `500ms`, `1.5s`, `10m`, `1h 30m` or `7d`. Zero, and more than 100 years, are refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // humantime reads `10M` as ten months, which is hardly ever what was meant.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} is ambiguous: write m for minutes, or months"));
    }
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Err("must be longer than zero".into()),
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("{text:?} is longer than 100 years")),
        Err(_) => Err(format!("{text:?} is not a duration: write a number and a unit, such as \"500ms\" or \"10s\"")),
    }
}

pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>().map(|size| size.as_u64()) {
        Ok(0) => Err("must be larger than zero".into()),
        Ok(size) if size <= LARGEST => Ok(size),
        Ok(_) => Err(format!("{text:?} is larger than 1PiB")),
        Err(_) => Err(format!("{text:?} is not a size: write a number and a unit, such as \"16MiB\"")),
    }
}

pub(crate) fn parse_flag(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("must be true or false".into()),
    }
}

fn fits_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    if (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(fits_a_name) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a valid name: use 1 to 64 letters, digits, `_` and `-`"))
    }
}

pub(crate) fn parse_caller_name(text: &str) -> Result<String, String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "_.@+-".contains(c);
    if text.len() <= 128 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(fits) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not a caller's name: use a letter or digit, and then up to 127 of those or _ . @ + -"))
    }
}

/// The valid name closest to `text`, or `fallback` if nothing of it can stay.
pub(crate) fn make_name(text: &str, fallback: &str) -> String {
    let words: Vec<_> = text.split(|c| !fits_a_name(c)).filter(|word| !word.is_empty()).collect();
    if words.is_empty() { fallback.to_owned() } else { words.join("-").chars().take(LONGEST_NAME).collect() }
}

pub(crate) fn parse_subject_pattern(text: &str) -> Result<String, String> {
    let literal = |token: &str| {
        !token.is_empty() && !token.contains(|c: char| c.is_whitespace() || c.is_control() || c == '*' || c == '>')
    };
    let mut tokens = text.split('.');
    let last = tokens.next_back().unwrap_or_default();
    if (literal(last) || last == "*" || last == ">") && tokens.all(|token| literal(token) || token == "*") {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "{text:?} is not a subject pattern: write words between dots, `*` for one word, a last `>` for the rest"
        ))
    }
}

pub(crate) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.strip_prefix("localhost:").map_or_else(|| text.to_owned(), |port| format!("127.0.0.1:{port}"));
    address.parse().map_err(|_| format!("{text:?} is not an IP address and a port, such as \"127.0.0.1:9464\""))
}

pub(crate) fn parse_glob(text: &str) -> Result<Pattern, String> {
    Pattern::new(text).map_err(|error| format!("{text:?} is no glob pattern: {}", error.msg))
}
