//! `${…}` references, by example and by property.

use mesh_config::expand;

fn lookup(name: &str) -> Option<String> {
    [("A", "a"), ("EMPTY", ""), ("TRICKY", "${A}}$")].iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string())
}

fn noise(rng: &mut fastrand::Rng) -> String {
    let pieces = ["$", "${", "{", "}", ":-", ":", "A", "env:", "file:", "é", " ", "\\", "\n", "1"];
    (0..rng.usize(..12)).map(|_| rng.choice(pieces).unwrap()).collect()
}

#[test]
fn references_expand_and_other_dollars_stay() {
    for (text, expected) in [
        ("${A}/${env:A}", "a/a"),
        ("${EMPTY}", ""),
        ("${EMPTY:-d}${UNSET:-}", "d"),
        ("${UNSET:-${A}b}", "ab"),
        ("$A $$ $ {}", "$A $$ $ {}"),
        ("$${A}", "${A}"),
        ("${TRICKY}", "${A}}$"),
    ] {
        assert_eq!(expand(text, &lookup).as_deref(), Ok(expected), "{text}");
    }
    assert!(expand("${UNSET}", &lookup).unwrap_err().contains("UNSET"));
    for text in ["${", "${A", "${}", "${1}", "${A-b}", "${A:-b", "${file:x}", &"${A:-".repeat(100_000)] {
        assert!(expand(text, &lookup).is_err(), "{text}");
    }
}

#[test]
fn any_text_survives_escaping() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text = noise(&mut rng);
        assert_eq!(expand(&text.replace("${", "$${"), &lookup), Ok(text));
    }
}

#[test]
fn a_value_is_never_expanded_again() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let value = noise(&mut rng);
        assert_eq!(expand("<${V}|${V}>", &|_| Some(value.clone())), Ok(format!("<{value}|{value}>")));
    }
}

#[test]
fn texts_expand_alike_alone_and_side_by_side() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let (left, right) = (noise(&mut rng), noise(&mut rng));
        if let (Ok(a), Ok(b)) = (expand(&left, &lookup), expand(&right, &lookup)) {
            assert_eq!(expand(&format!("{left} {right}"), &lookup), Ok(format!("{a} {b}")));
        }
    }
}
