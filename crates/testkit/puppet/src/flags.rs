//! The command line. An unknown flag ends the puppet, so that no test passes by a typing mistake.

use std::{env, sync::LazyLock};

const SWITCHES: &str = "bare brittle library no-tools serial linger ignore-term";
const VALUED: &str = "journal version revision tool many page list say descend delay await announce exit ignore be \
                      crash-after fail while";

pub(crate) static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let inherited = env::var("PUPPET_FLAGS").unwrap_or_default();
    let mut words = inherited.split_whitespace().map(String::from).chain(env::args().skip(1));
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        let name = word.trim_start_matches("--").to_owned();
        let among = |names: &str| names.split(' ').any(|known| known == name);
        assert!(among(SWITCHES) || among(VALUED), "the puppet has no flag {word}");
        let value = if among(VALUED) { words.next().expect("a flag lacks its value") } else { String::new() };
        flags.push((name, value));
    }
    Flags(flags)
});

pub(crate) struct Flags(Vec<(String, String)>);

impl Flags {
    pub(crate) fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |flag| flag.0 == name).map(|flag| flag.1.as_str())
    }

    pub(crate) fn one(&self, name: &'static str) -> Option<&str> {
        self.all(name).last()
    }

    pub(crate) fn has(&self, name: &'static str) -> bool {
        self.one(name).is_some()
    }

    pub(crate) fn number(&self, name: &'static str) -> Option<u64> {
        self.one(name).map(|value| value.parse().expect("a flag's value is no number"))
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.one("revision") == Some(crate::STATELESS)
    }

    pub(crate) fn version(&self) -> &str {
        self.one("version").unwrap_or("1")
    }
}
